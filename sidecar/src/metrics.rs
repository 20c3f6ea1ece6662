millrace_common::metrics! {
    pub READ: IntCounterVec = "millrace_sidecar_read_events_total", "Events read. Equals settled + pending + lost.", ["pipeline"];
    pub SETTLED: IntCounterVec = "millrace_sidecar_settled_events_total", "Events that aggregators have answered for.", ["pipeline"];
    pub PENDING: IntGaugeVec = "millrace_sidecar_pending_events", "Events that are read and not yet settled.", ["pipeline"];
    pub LOST: IntCounterVec = "millrace_sidecar_lost_events_total", "Events that had to be sent again when their file was gone.", ["pipeline"];
    pub RESENT: IntCounterVec = "millrace_sidecar_resent_events_total", "Events that were read again to be sent again.", ["pipeline"];
    pub SPLIT: IntCounterVec = "millrace_sidecar_split_events_total", "Events that are pieces of one over the size limit.", ["pipeline"];
    pub AGGREGATORS: IntGaugeVec = "millrace_sidecar_connected_aggregators", "Aggregators that the sidecar is connected to.", ["pipeline"];
    pub THROTTLED: IntGaugeVec = "millrace_sidecar_throttled_pods", "Pods whose lines wait in their files, as they write faster than a sink takes events.", ["pipeline"];
    pub PODS: IntGaugeVec = "millrace_agent_pods", "Pods whose output the agent reads.", ["pipeline"];
    pub HELD_BYTES: IntGaugeVec = "millrace_sidecar_held_bytes", "The size of the deleted files that are held open.", ["pipeline"];
    pub HELD_FILES: IntGaugeVec = "millrace_sidecar_held_files", "Deleted and moved files that are held open.", ["pipeline"];
    pub SPOOL_BYTES: IntGaugeVec = "millrace_sidecar_spool_bytes", "Bytes of listeners' and commands' events that are not yet settled.", ["pipeline"];
    pub FILES: IntGaugeVec = "millrace_source_files", "Live files that a source follows.", ["pipeline", "source"];
    pub UNREAD: IntGaugeVec = "millrace_source_unread_bytes", "Bytes in a source's files that have not been read.", ["pipeline", "source"];
    pub GAPS: IntCounterVec = "millrace_source_gaps_total", "Times that the pod log API could not resume where it had stopped.", ["pipeline", "source"];
    pub LOST_FILES: IntCounterVec = "millrace_source_lost_files_total", "Files of which some or all was not read.", ["pipeline", "source", "reason"];
    pub LOST_BYTES: IntCounterVec = "millrace_source_lost_bytes_total", "Bytes that were gone before they could be read.", ["pipeline", "source", "reason"];
}

/// For a pipeline that the agent no longer runs, whose last backlog would otherwise be shown for ever.
pub fn forget_gauges(pipeline: &str, sources: &[millrace_crds::Source]) {
    for gauge in [&PENDING, &AGGREGATORS, &THROTTLED, &PODS, &HELD_BYTES, &HELD_FILES] {
        let _ = gauge.remove_label_values(&[pipeline]);
    }
    for (gauge, source) in sources.iter().flat_map(|source| [(&FILES, source), (&UNREAD, source)]) {
        let _ = gauge.remove_label_values(&[pipeline, &source.name]);
    }
}
