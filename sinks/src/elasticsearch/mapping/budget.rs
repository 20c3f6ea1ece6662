//! Shares out an index's fields, so that a stream that invents names without end leaves room for the others.

use std::collections::HashMap;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::value::member;

/// The store's default for `index.mapping.total_fields.limit`.
const DEFAULT_LIMIT: usize = 1000;
/// Kept for Millrace's own fields and the essential ones.
const RESERVE: usize = 50;
const ESSENTIAL: [&[u8]; 5] = [b"level", b"message_text", b"msg", b"trace_id", b"span_id"];

pub struct Budget {
    limit: usize,
    used: usize,
    /// How many fields each stream has made through this process.
    made: HashMap<u64, usize>,
}

impl Default for Budget {
    fn default() -> Self {
        Self { limit: DEFAULT_LIMIT, used: 0, made: HashMap::new() }
    }
}

impl Budget {
    /// From the store, which also knows of other writers' fields.
    pub fn correct(&mut self, limit: Option<usize>, used: usize) {
        self.limit = limit.unwrap_or(DEFAULT_LIMIT);
        self.used = used;
    }

    pub(super) fn limit(&self) -> usize {
        self.limit
    }

    /// Whether `stream` may make a field. One stream gets two fifths of what is free, so that two aggregators that
    /// act at the same moment do not take it all. The last quarter goes in small shares.
    pub(super) fn grant(&mut self, stream: u64, path: &[u8], cost: usize) -> bool {
        let free = self.limit.saturating_sub(self.used + RESERVE.min(self.limit / 4));
        let share = if free > self.limit / 4 { free / 3 * 2 } else { free.div_ceil(8) };
        let made = self.made.get(&stream).copied().unwrap_or(0);
        if ESSENTIAL.contains(&path) {
            self.used += cost;
            return self.used <= self.limit;
        }
        if made >= share || cost > free {
            return false;
        }
        self.made.insert(stream, made + cost);
        self.used += cost;
        true
    }
}

/// Who pays for a document's fields: a container of a workload, else a file, else a listener's client.
pub(super) fn stream_of(document: &[u8]) -> u64 {
    let pod = member(document, "kubernetes");
    let origin = member(document, "millrace");
    let [namespace, pod_name, container] = ["namespace_name", "pod_name", "container_name"].map(|it| member(pod, it));
    let [source, file, host] = ["source", "file", "host"].map(|name| member(origin, name));
    let parts = match (pod_name, file) {
        ([_, name @ .., _], _) => [source, namespace, workload_of(name), container],
        (_, []) => [source, host, &[], &[]],
        _ => [source, file, &[], &[]],
    };
    parts.iter().fold(0, |hash, part| xxh3_64_with_seed(part, hash))
}

/// The parts of a pod's name that Kubernetes makes up have no vowels.
fn workload_of(mut pod_name: &[u8]) -> &[u8] {
    while let Some(dash) = memchr::memrchr(b'-', pod_name)
        && !pod_name[dash..].iter().any(|byte| b"aeiou".contains(byte))
    {
        pod_name = &pod_name[..dash];
    }
    pod_name
}
