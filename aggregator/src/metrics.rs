use millrace_common::metrics::{OnScrape, on_scrape, raise_to};
use millrace_event::time;
use millrace_queue::Consumer;

millrace_common::metrics! {
    RECEIVED: IntCounterVec = "millrace_sink_received_events_total", "Events queued for a sink. Equals delivered + pending + filtered + dead-lettered + lost.", ["pipeline", "sink"];
    DELIVERED: IntCounterVec = "millrace_sink_delivered_events_total", "Events that a sink has.", ["pipeline", "sink"];
    PENDING: IntGaugeVec = "millrace_sink_pending_events", "Events that wait for a sink.", ["pipeline", "sink"];
    FILTERED: IntCounterVec = "millrace_sink_filtered_events_total", "Events that a drop transform or the sink's when left out.", ["pipeline", "sink"];
    DEAD_LETTERED: IntCounterVec = "millrace_sink_dead_lettered_events_total", "Events that a sink refused in every shape, and that are kept for replay.", ["pipeline", "sink"];
    LOST: IntCounterVec = "millrace_sink_lost_events_total", "Events that a sink will never get from this queue.", ["pipeline", "sink", "reason"];
    AGE: GaugeVec = "millrace_sink_backlog_age_seconds", "How long the oldest pending event has been queued.", ["pipeline", "sink"];
    QUEUE_BYTES: IntGaugeVec = "millrace_queue_bytes", "Bytes in the queue that some sink still needs.", ["pipeline"];
    QUEUE_CAPACITY: IntGaugeVec = "millrace_queue_capacity_bytes", "The queue's size limit.", ["pipeline"];
    pub SIDECARS: IntGaugeVec = "millrace_aggregator_connections", "Sidecars that are connected.", ["pipeline"];
    pub TURNED_AWAY: IntCounterVec = "millrace_aggregator_rejected_connections_total", "Connections to the hop's port that were ended for a fault.", ["pipeline", "reason"];
}

/// Seconds that the oldest pending event has waited.
pub fn backlog_age(consumer: &Consumer) -> f64 {
    consumer.oldest().map_or(0.0, |stored_at| (time::now() - stored_at).max(0) as f64 / 1e9)
}

/// The queue keeps the ledger, so that it lasts through restarts.
pub fn publish_ledgers(pipeline: String, consumers: Vec<Consumer>) -> OnScrape {
    on_scrape(move || {
        for consumer in &consumers {
            let ledger = consumer.ledger();
            let labels = [pipeline.as_str(), consumer.name()];
            raise_to(&RECEIVED.with_label_values(&labels), ledger.received);
            raise_to(&DELIVERED.with_label_values(&labels), ledger.done.delivered);
            raise_to(&FILTERED.with_label_values(&labels), ledger.done.filtered);
            raise_to(&DEAD_LETTERED.with_label_values(&labels), ledger.done.dead_lettered);
            raise_to(&LOST.with_label_values(&[labels[0], labels[1], "queue_full"]), ledger.done.lost_to_full_queue);
            raise_to(&LOST.with_label_values(&[labels[0], labels[1], "queue_damaged"]), ledger.done.lost_to_damage);
            PENDING.with_label_values(&labels).set(ledger.pending as i64);
            AGE.with_label_values(&labels).set(backlog_age(consumer));
            let (bytes, capacity) = consumer.queue().fill();
            QUEUE_BYTES.with_label_values(&[&pipeline]).set(bytes as i64);
            QUEUE_CAPACITY.with_label_values(&[&pipeline]).set(capacity as i64);
        }
    })
}

/// Drops the gauges of a sink that has left the pipeline, which would otherwise stay at their last values.
pub fn forget_sink(pipeline: &str, sink: &str) {
    let _ = PENDING.remove_label_values(&[pipeline, sink]);
    let _ = AGE.remove_label_values(&[pipeline, sink]);
}
