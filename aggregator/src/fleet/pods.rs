//! The pods of one agent's report. A cluster can have 150,000, so those that nothing lists are kept without their names.

use millrace_crds::report::PodReport;
use std::hash::{DefaultHasher, Hash, Hasher};

const CAUSE_NOT_KEPT: &str = "some of it cannot be read, as with many pods of its node; the agent's log has the cause";

#[derive(Default)]
pub struct Pods {
    all: Box<[Figures]>,
    with_faults: Box<[PodReport]>,
}

struct Figures {
    id: u64,
    unread_bytes: u64,
    lost_bytes: u64,
    files: u32,
    is_throttled: bool,
    has_fault: bool,
}

const _: () = assert!(size_of::<Figures>() == 32, "the manual gives this size");

fn id(namespace: &str, name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (namespace, name).hash(&mut hasher);
    hasher.finish()
}

impl Pods {
    pub fn new(pods: &[PodReport], max_faults: usize) -> Self {
        let figures = |pod: &PodReport| Figures {
            id: id(&pod.namespace, &pod.name),
            unread_bytes: pod.unread_bytes,
            lost_bytes: pod.lost_bytes,
            files: pod.files.try_into().unwrap_or(u32::MAX),
            is_throttled: pod.is_throttled,
            has_fault: pod.fault.is_some(),
        };
        let with_faults = pods.iter().filter(|pod| pod.fault.is_some()).take(max_faults).cloned().collect();
        Self { all: pods.iter().map(figures).collect(), with_faults }
    }

    pub fn count(&self) -> u64 {
        self.all.len() as u64
    }

    /// The first few.
    pub fn with_faults(&self) -> &[PodReport] {
        &self.with_faults
    }

    pub fn find(&self, namespace: &str, name: &str) -> Option<PodReport> {
        if let Some(whole) = self.with_faults.iter().find(|pod| pod.namespace == namespace && pod.name == name) {
            return Some(whole.clone());
        }
        let id = id(namespace, name);
        let figures = self.all.iter().find(|figures| figures.id == id)?;
        Some(PodReport {
            namespace: namespace.into(),
            name: name.into(),
            files: figures.files.into(),
            unread_bytes: figures.unread_bytes,
            lost_bytes: figures.lost_bytes,
            is_throttled: figures.is_throttled,
            fault: figures.has_fault.then(|| CAUSE_NOT_KEPT.into()),
        })
    }
}
