//! Tailer, hop and queue together against a model. `MILLRACE_CASES` makes it longer, and `MILLRACE_SEED` another.

use millrace_e2e::{
    MockStore,
    chaos::{Chaos, Collector, Disks, Scenario},
    setting,
};

fn run_model(collector: Collector) {
    let store = MockStore::start();
    let times = setting("MILLRACE_CASES", 1);
    let scenario = Scenario::EphemeralReplaced;
    let chaos = Chaos { collector, scenario, disks: Disks::Shared, events: 6000 * times, faults: 30 * times };
    chaos.run(&crate::rig(), &store.url(), || store.messages());
}

#[test]
fn every_event_is_stored_once_through_random_writes_rotations_crashes_and_outages() {
    run_model(Collector::Sidecar);
}

#[test]
fn so_is_every_event_of_many_pods_through_the_agent() {
    run_model(Collector::Agent);
}
