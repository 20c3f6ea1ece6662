//! The `kafka` sink and source, with a real broker, Kafka's own client and a real Flume.

mod faults;
mod sink;
mod source;

use millrace_e2e::{Rig, java::Kafka};
use std::sync::Mutex;

const DELIVERED: &str = "millrace_sink_delivered_events_total";

/// The broker that the tests share. Each has topics of its own.
struct Shared {
    rig: Rig,
    kafka: Mutex<Kafka>,
}

impl Shared {
    fn kafka(&self) -> std::sync::MutexGuard<'_, Kafka> {
        self.kafka.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    /// A rig whose pipeline sends `a.log` to Kafka.
    fn writing(&self, fields: &str, transforms: &str) -> Rig {
        let rig = Rig::optimized();
        let brokers = if fields.contains("brokers") { String::new() } else { self.kafka().brokers() + "," };
        rig.pipeline(&format!(
            "sources: [{{name: app, file: {{paths: [a.log]}}}}], transforms: [{transforms}],
             sinks: [{{name: out, kafka: {{{brokers} {fields}}}}}]"
        ));
        rig
    }

    /// A rig whose pipeline prints what it reads from Kafka.
    fn reading(&self, fields: &str) -> Rig {
        let rig = Rig::optimized();
        let brokers = if fields.contains("brokers") { String::new() } else { self.kafka().brokers() + "," };
        rig.pipeline(&format!(
            "sources: [{{name: in, kafka: {{{brokers} {fields}}}}}], sinks: [{{name: out, console: {{}}}}]"
        ));
        rig
    }
}

#[test]
fn with_a_broker_that_stays_up() {
    let rig = Rig::optimized();
    let shared = &Shared { kafka: Kafka::start(&rig).into(), rig };
    std::thread::scope(|scope| {
        for check in [
            sink::records_have_their_ids_keys_and_order_in_every_compression,
            sink::a_missing_topic_holds_only_its_own_events,
            sink::a_record_too_large_for_its_topic_is_a_dead_letter_and_the_others_pass,
            sink::tls_and_each_login_work_and_a_wrong_password_holds_the_events,
            source::flume_reads_the_sink_and_the_source_reads_flume,
            source::it_starts_at_the_end_only_once_and_names_a_missing_topic_and_deleted_records,
            source::it_commits_nothing_undelivered_and_a_rebalance_doubles_nothing_in_files,
        ] {
            scope.spawn(move || check(shared));
        }
    });
}
