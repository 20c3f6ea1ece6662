//! The pods' side: their log files, and the writing.

use fastrand::Rng;
use millrace_e2e::{ContainerLog, Rig, setting};
use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    time::{Duration, Instant},
};

use super::store::now;
use crate::workloads::{Shape, Workload};

/// A faster pod is a flood, and its delays are not of interest.
const TIMED_UP_TO: f64 = 1000.0;

pub struct Pods {
    pub rig: Rig,
    pub folders: Vec<String>,
    logs: Vec<ContainerLog>,
    random: Rng,
    pub written: usize,
    /// Those that say when they were written.
    pub timed: usize,
}

impl Pods {
    pub fn new(count: usize) -> Self {
        let rig = Rig::optimized();
        let mut random = Rng::with_seed(setting("MILLRACE_SEED", 1) as u64);
        let folder = |pod| format!("team-{}_cart-5d8f7c9b4-{pod:05}_{:036x}", pod % 7, random.u128(..));
        let folders: Vec<_> = (0..count).map(folder).collect();
        let logs = folders.iter().map(|folder| ContainerLog::new(&rig, folder)).collect();
        Self { rig, folders, logs, random, written: 0, timed: 0 }
    }

    /// Each pod's lines come as a Poisson process of its rate.
    pub fn write(&mut self, rates: &[f64], period: Duration) {
        let began = Instant::now();
        let pause = |random: &mut Rng, pod: usize| Duration::from_secs_f64(-(1.0 - random.f64()).ln() / rates[pod]);
        let mut due: BinaryHeap<_> = (0..rates.len()).map(|pod| Reverse((pause(&mut self.random, pod), pod))).collect();
        while let Some(Reverse((at, pod))) = due.pop().filter(|Reverse((at, _))| *at < period) {
            std::thread::sleep(at.saturating_sub(began.elapsed()));
            let line = Workload::Json.event(Shape::A, &mut self.random, self.written);
            let is_timed = rates[pod] <= TIMED_UP_TO;
            let key = if is_timed { "sent" } else { "made" };
            self.logs[pod].write(format!("{{\"{key}\":{},{}\n", now().as_micros(), &line[1..]));
            self.written += 1;
            self.timed += usize::from(is_timed);
            due.push(Reverse((at + pause(&mut self.random, pod), pod)));
        }
        std::thread::sleep(period.saturating_sub(began.elapsed()));
    }
}
