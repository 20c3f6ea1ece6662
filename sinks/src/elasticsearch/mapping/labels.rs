//! To a store, the label `app.kubernetes.io/name` makes `app` an object, which then cannot be a label itself.

use std::collections::HashSet;
use xxhash_rust::xxh3::xxh3_64;

use super::value::{close, members, write_key};

/// Appends a `kubernetes` object with `_` for each dot in the names of its labels and annotations.
pub fn write_pod(out: &mut Vec<u8>, pod: &[u8]) {
    let start = out.len();
    out.push(b'{');
    let read = members(pod, |key, value| {
        write_key(out, key);
        if matches!(key, b"labels" | b"annotations") && has_dotted_name(value) {
            write_labels(out, value);
        } else {
            out.extend_from_slice(value);
        }
        out.push(b',');
    });
    close(out, b'}');
    if read.is_none() {
        out.truncate(start);
        out.extend_from_slice(pod);
    }
}

fn has_dotted_name(labels: &[u8]) -> bool {
    let mut found = false;
    labels.contains(&b'.') && members(labels, |key, _| found |= key.contains(&b'.')).is_some() && found
}

fn write_labels(out: &mut Vec<u8>, labels: &[u8]) {
    let mut taken = HashSet::new();
    members(labels, |key, _| taken.extend([xxh3_64(key)]));
    let mut name = Vec::new();
    out.push(b'{');
    members(labels, |key, value| {
        name.clear();
        name.extend(key.iter().map(|&byte| if byte == b'.' { b'_' } else { byte }));
        // A store refuses a document that has one key twice.
        while name != key && !taken.insert(xxh3_64(&name)) {
            name.push(b'_');
        }
        write_key(out, &name);
        out.extend_from_slice(value);
        out.push(b',');
    });
    close(out, b'}');
}
