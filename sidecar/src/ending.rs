//! The steps by which a sidecar ends, once it is told to.

use std::time::{Duration, Instant};

/// A pod's sidecar is signalled after its application has gone. A host's writers may be stopping with it.
const QUIET: [Duration; 2] = [Duration::from_millis(1500), Duration::from_millis(500)];
/// How long *delivered* is waited for before *stored* will do.
const DELIVERY_TIME: Duration = Duration::from_secs(5);
/// A host keeps its files and its checkpoint, so it has little to gain by waiting.
const HOST_PATIENCE: Duration = Duration::from_secs(5);
/// The pipeline may have been deleted, and a pod with a long grace period must not be held up for all of it.
const POD_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Phase {
    /// Reads on until the writers have stopped.
    Following,
    /// Listeners, commands and the pod log API hand in their last events.
    Stopping,
    /// Sends unfinished lines too, and waits for *delivered*.
    Flushing,
    /// Waits only for *stored*.
    Settling,
    Done,
}

pub struct Ending {
    began: Instant,
    phase_began: Instant,
    connected_at: Instant,
    deadline: Duration,
    is_pod: bool,
    pub phase: Phase,
}

pub struct Observed {
    pub last_growth: Instant,
    pub is_all_settled: bool,
    pub have_feeders_ended: bool,
    pub is_connected: bool,
    pub holds_deleted_files: bool,
}

impl Ending {
    pub fn new(deadline: Duration, is_pod: bool) -> Self {
        let now = Instant::now();
        Self { began: now, phase_began: now, connected_at: now, deadline, is_pod, phase: Phase::Following }
    }

    /// Returns whether the phase has changed.
    pub fn advance(&mut self, now: &Observed) -> bool {
        let elapsed = self.began.elapsed();
        let keeps_files = !self.is_pod && !now.holds_deleted_files;
        let quiet_for = now.last_growth.max(self.began).elapsed();
        if now.is_connected {
            self.connected_at = Instant::now();
        }
        let is_stranded = keeps_files && !now.is_connected && elapsed >= HOST_PATIENCE
            || self.is_pod && self.connected_at.elapsed() >= POD_PATIENCE;
        let next = match self.phase {
            _ if elapsed >= self.deadline || is_stranded => Phase::Done,
            Phase::Following if quiet_for >= QUIET[usize::from(self.is_pod)] || elapsed >= self.deadline / 2 => {
                Phase::Stopping
            }
            Phase::Stopping if now.have_feeders_ended || self.phase_began.elapsed() >= self.deadline / 4 => {
                Phase::Flushing
            }
            Phase::Flushing | Phase::Settling if now.is_all_settled => Phase::Done,
            Phase::Flushing if self.phase_began.elapsed() >= DELIVERY_TIME.min(self.deadline / 4) => Phase::Settling,
            phase => phase,
        };
        let is_new = std::mem::replace(&mut self.phase, next) != next;
        if is_new {
            self.phase_began = Instant::now();
        }
        is_new
    }
}
