//! What a forwarder says of its files.

use millrace_crds::report::{PodReport, SidecarReport, SourceReport};
use std::sync::atomic::Ordering::Relaxed;

use crate::files::SetBacklog;

/// Sums the sets up by source, and by pod if `report` lists pods. A pod's sets follow each other.
pub fn add_backlog<'a>(report: &mut SidecarReport, backlog: impl Iterator<Item = SetBacklog<'a>>) {
    for SetBacklog { set, live_files, unread_bytes, is_throttled } in backlog {
        let at = report.sources.iter().position(|source| source.name == set.source).unwrap_or_else(|| {
            report.sources.push(SourceReport { name: set.source.clone(), ..SourceReport::default() });
            report.sources.len() - 1
        });
        report.sources[at].files += live_files;
        report.sources[at].unread_bytes += unread_bytes;
        report.is_throttled |= is_throttled;

        let (Some(pods), Some(own)) = (&mut report.pods, &set.origin.pod) else { continue };
        let earlier = pods.pop_if(|pod| pod.name == own.pod_name && pod.namespace == own.namespace_name);
        let mut pod = earlier.unwrap_or_else(|| PodReport {
            namespace: own.namespace_name.clone(),
            name: own.pod_name.clone(),
            ..PodReport::default()
        });
        pod.files += live_files;
        pod.unread_bytes += unread_bytes;
        pod.lost_bytes += set.lost_bytes.load(Relaxed);
        pod.is_throttled |= is_throttled;
        pod.fault = pod.fault.or_else(|| set.alarm.cause());
        pods.push(pod);
    }
}
