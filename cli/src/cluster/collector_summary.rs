//! What a sidecar or an agent says at its own admin port.

use millrace_crds::report::{PodReport, SidecarReport, ThrottledPod};
use serde::Serialize;
use std::fmt;

use super::text::{self, size, table};

#[derive(Serialize)]
pub struct CollectorSummary(SidecarReport);

impl CollectorSummary {
    pub fn new(mut report: SidecarReport) -> Self {
        report.remove_faults_of_pods();
        Self(report)
    }
}

fn pod_row(pod: &PodReport) -> [String; 4] {
    [pod.qualified_name(), pod.files.to_string(), size(pod.unread_bytes), size(pod.lost_bytes)]
}

impl fmt::Display for CollectorSummary {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let report = &self.0;
        let role = if report.pods.is_some() { "agent" } else { "sidecar" };
        writeln!(f, "{}: the {role} on {}", report.pipeline, report.host)?;
        let sources = report.sources.iter().map(|it| [it.name.clone(), it.files.to_string(), size(it.unread_bytes)]);
        table(f, ["SOURCE", "FILES", "UNREAD"], sources)?;
        if let Some(pods) = &report.pods {
            table(f, ["POD", "FILES", "UNREAD", "LOST"], pods.iter().map(pod_row))?;
        }
        let counts = [report.aggregators as u64, report.read, report.pending, report.lost_events];
        table(f, ["AGGREGATORS", "READ", "PENDING", "LOST"], [counts.map(|count| count.to_string())])?;

        let throttled = report.throttled("");
        let count = throttled.len() as u64;
        text::floods(f, &ThrottledPod::largest(throttled), count)?;
        if report.lost_bytes > 0 {
            writeln!(f, "\n  ! it has lost {} that it never read", size(report.lost_bytes))?;
        }
        for fault in &report.faults {
            writeln!(f, "\n  ! {}: {}", fault.part, fault.cause)?;
        }
        for pod in report.pods.iter().flatten() {
            if let Some(cause) = &pod.fault {
                writeln!(f, "\n  ! {}: {cause}", pod.qualified_name())?;
            }
        }
        Ok(())
    }
}
