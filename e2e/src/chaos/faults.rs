//! The faults, and which of them each scenario has.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fault {
    KillCollector,
    KillAggregator,
    /// It is told to stop, and killed if it takes long.
    StopAggregator,
    /// As `KillAggregator`, and its disk goes with it.
    KillAndWipeAggregator,
    /// As `StopAggregator`, and its disk goes with it.
    StopAndWipeAggregator,
    /// An orderly rollout: it is told to stop and has the time to. Without `storage` its disk goes with it.
    ReplaceAggregator,
    /// An edit that is valid, and whose sink cannot start.
    BadEdit,
    /// A sink is taken out of the pipeline, and put back.
    RemoveSink,
    CutHop,
    StallHop,
    LoseHopReplies,
    TooManyRequests,
    StoreUnavailable,
    StallStore,
    LoseStoreReplies,
    /// The index is made read-only.
    BlockIndex,
    FillDisk,
}

const AT_STORE: [Fault; 4] =
    [Fault::TooManyRequests, Fault::StoreUnavailable, Fault::StallStore, Fault::LoseStoreReplies];

impl Fault {
    pub fn is_at_store(self) -> bool {
        AT_STORE.contains(&self) || self == Self::BlockIndex
    }

    /// How many places it can strike: each aggregator, and for a full disk the sidecar too.
    pub fn targets(self) -> usize {
        if self == Self::FillDisk { 3 } else { 2 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Scenario {
    /// Aggregators on an emptyDir, which end with a backlog and lose their disks.
    EphemeralReplaced,
    /// Aggregators on an emptyDir, which end only in orderly rollouts while all else fails.
    EphemeralOrderly,
    /// Aggregators with `storage`, which are killed and stopped, and come back to their disks.
    Persistent,
}

impl Scenario {
    pub(super) fn faults(self) -> Vec<Fault> {
        let of_aggregators: &[Fault] = match self {
            Self::EphemeralReplaced => {
                &[Fault::KillAggregator, Fault::KillAndWipeAggregator, Fault::StopAndWipeAggregator]
            }
            Self::EphemeralOrderly => &[],
            Self::Persistent => &[Fault::KillAggregator, Fault::StopAggregator],
        };
        let of_senders = [Fault::KillCollector, Fault::CutHop, Fault::StallHop, Fault::LoseHopReplies];
        let of_people = [Fault::ReplaceAggregator, Fault::BadEdit, Fault::RemoveSink];
        [of_aggregators, &of_senders, &of_people, &AT_STORE].concat()
    }

    /// A `file` sink can double when an aggregator without `storage` is killed and loses its disk.
    pub(super) fn may_double_in_files(self) -> bool {
        self == Self::EphemeralReplaced
    }
}
