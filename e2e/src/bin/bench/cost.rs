use millrace_e2e::Process;
use std::time::Instant;

/// What a run took. Each pair is for the sidecar, or Fluent Bit's one process, and then for the aggregator.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub cpu_seconds: [f64; 2],
    pub peak_mib: [f64; 2],
    /// The most that the first had of its own, without the pages of the binary, which all pods of a node share.
    pub anonymous_mib: f64,
    pub seconds: f64,
    /// As the aggregator queued them.
    pub hop_bytes: u64,
}

impl Cost {
    pub fn of(processes: &[Process], began: Instant) -> Self {
        let mut cost = Self { seconds: began.elapsed().as_secs_f64(), ..Self::default() };
        for (tier, process) in processes.iter().take(2).enumerate() {
            cost.cpu_seconds[tier] = process.cpu_seconds();
            cost.peak_mib[tier] = process.memory("VmHWM") as f64 / 1024.0;
        }
        cost
    }

    pub fn cpu(&self) -> f64 {
        self.cpu_seconds.iter().sum()
    }

    /// The run with the median CPU time, but with the median of the clock's times.
    pub fn median(mut runs: Vec<Self>) -> Option<Self> {
        runs.sort_by(|left, right| left.seconds.total_cmp(&right.seconds));
        let seconds = runs.get(runs.len() / 2)?.seconds;
        runs.sort_by(|left, right| left.cpu().total_cmp(&right.cpu()));
        Some(Self { seconds, ..runs[runs.len() / 2] })
    }
}
