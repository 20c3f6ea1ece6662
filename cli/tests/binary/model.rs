//! Tailer, hop and queue together against a model. `MILLRACE_CASES` makes it longer, and `MILLRACE_SEED` another.

use millrace_e2e::{
    MockStore,
    chaos::{Chaos, Disks, Scenario},
    setting,
};

#[test]
fn every_event_is_stored_once_through_random_writes_rotations_crashes_and_outages() {
    let store = MockStore::start();
    let times = setting("MILLRACE_CASES", 1);
    let chaos =
        Chaos { scenario: Scenario::EphemeralReplaced, disks: Disks::Shared, events: 6000 * times, faults: 30 * times };
    chaos.run(&crate::rig(), &store.url(), || store.messages());
}
