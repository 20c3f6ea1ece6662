millrace_common::metrics! {
    pub DELAY: HistogramVec = "millrace_sink_delay_seconds", "From an event's own time on arrival to its delivery, sampled once a request.", ["pipeline", "sink"], [0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 600.0, 3600.0];
    pub RETRIES: IntCounterVec = "millrace_sink_retries_total", "Requests to a sink that failed in whole or in part.", ["pipeline", "sink"];
    pub RESHAPED: IntCounterVec = "millrace_sink_reshaped_events_total", "Delivered events that a sink took only as a raw line.", ["pipeline", "sink"];
    pub FLAGGED: IntCounterVec = "millrace_sink_flagged_events_total", "Events that went to a sink with millrace.error set.", ["pipeline", "sink"];
}
