//! Random writes, rotations, crashes and outages, checked against `docs/delivery.md`.
//!
//! Events go to two sinks. The store must hold each once whatever happens, but its ids would hide a batch that came
//! twice. So they also go to a `file` sink, which has no ids and promises the same under all faults but a few.

mod application;
mod faults;
mod small_disk;
mod system;

pub use faults::Scenario;
pub use small_disk::SmallDisk;

use fastrand::Rng;
use std::collections::BTreeMap;

use crate::{LineCheck, Rig, eventually, setting, sleep};
use application::Application;
use faults::Fault;
use system::System;

#[derive(Clone, Copy, PartialEq)]
pub enum Disks {
    /// The data folders are on the machine's own disk, which is never filled.
    Shared,
    /// Each is a small file system of its own, to be filled. That needs permission to mount.
    Small,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Collector {
    /// It reads a file.
    Sidecar,
    /// It reads the output of a dozen pods.
    Agent,
}

pub struct Chaos {
    pub collector: Collector,
    pub scenario: Scenario,
    pub disks: Disks,
    pub events: usize,
    pub faults: usize,
}

impl Chaos {
    pub fn index(&self) -> String {
        format!("chaos-{:?}-{:?}", self.collector, self.scenario).to_lowercase()
    }

    /// The events go to [`Self::index`] at `store_url`, and `stored_messages` reads them back.
    pub fn run(&self, rig: &Rig, store_url: &str, stored_messages: impl Fn() -> Vec<String>) {
        let seed = setting("MILLRACE_SEED", 1);
        let mut random = Rng::with_seed(seed as u64);
        let _disks = match self.disks {
            Disks::Shared => Vec::new(),
            Disks::Small => system::data_folders(self.collector).map(|folder| SmallDisk::mount(rig, folder)).into(),
        };
        let mut application = Application::new(rig, self.collector, random.fork());
        let mut system = System::start(rig, self, store_url);
        let injected = self.inject_faults(&mut system, &mut application, &mut random);
        application.finish();
        system.restore_store();
        system.until_delivered(self.events);
        println!("{}, seed {seed}: {} events, {} rotations", self.index(), self.events, application.rotations);
        println!("  faults: {injected:?}");

        // What a wiped aggregator had set aside is in no ledger, and another finds it within a minute.
        let in_store = eventually(120, || {
            let check = LineCheck::of(self.events, stored_messages(), application::number_of);
            if check.lost == 0 { Ok(check) } else { Err(format!("{check:?}")) }
        });
        println!("  in the store: {in_store:?}");
        in_store.each_once().unwrap();
        system.check_counters(self.events);

        let events = application::join_traces(system.stop_and_read_files());
        let in_files = LineCheck::of(self.events, events, application::number_of);
        println!("  in files: {in_files:?}");
        if self.scenario.may_double_in_files() {
            in_files.each_at_least_once().unwrap();
        } else {
            in_files.each_once().unwrap();
        }
    }

    /// Of each fault's share of the events, a third is written before it, a third while it lasts, and the rest after.
    fn inject_faults(
        &self,
        system: &mut System,
        application: &mut Application,
        random: &mut Rng,
    ) -> BTreeMap<Fault, usize> {
        let mut faults = self.scenario.faults();
        if self.disks == Disks::Small {
            faults.push(Fault::FillDisk);
        }
        if system.has_real_store() {
            faults.push(Fault::BlockIndex);
        }
        let mut injected = BTreeMap::new();
        let mut upcoming = Vec::new();
        for round in 1..=self.faults {
            // Drawn without replacement, so that even a short run has every kind.
            if upcoming.is_empty() {
                upcoming = faults.repeat(2);
                random.shuffle(&mut upcoming);
            }
            let fault = upcoming.pop().unwrap();
            *injected.entry(fault).or_default() += 1;
            let target = random.usize(..fault.targets());
            let share = self.events * round / self.faults - application.written;

            application.write(share / 3);
            sleep(random.u64(..40));
            system.inject(fault, target);
            application.write(share / 3);
            sleep(random.u64(30..400));
            // Trouble at the store often lasts into the next fault, which is when an early answer would lose lines.
            if !fault.is_at_store() {
                system.recover(fault, target);
                system.restore_store();
            }
            application.write(share - 2 * (share / 3));
            if !fault.is_at_store() {
                sleep(random.u64(..300));
            }
        }
        injected
    }
}
