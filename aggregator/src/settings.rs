use millrace_crds::{LogPipeline, Source};
use millrace_queue::AckMode;
use millrace_sinks::contract::StoragePlace;
use millrace_transport::net::Dialer;
use std::{path::PathBuf, time::Duration};
use tokio::sync::watch;

pub struct Settings {
    pub pipeline: watch::Receiver<LogPipeline>,
    pub folder: PathBuf,
    pub storage: Storage,
    /// Which of the sources that run as tasks are this aggregator's.
    pub runs_source: fn(&Source) -> bool,
    /// The other aggregators, each `host:port`, and how to reach them.
    pub siblings: Option<(Vec<String>, Dialer)>,
    pub shutdown_timeout: Duration,
    /// Serves `millrace tap`, which is safe only where the cluster guards this process's log.
    pub has_taps: bool,
}

/// How long the data folder lasts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Storage {
    /// It goes with the process or its pod.
    Ephemeral,
    /// A PersistentVolume, which the operator removes once its queue is empty.
    Volume,
    Host,
}

impl Storage {
    pub(crate) fn ack_mode(self) -> AckMode {
        match self {
            Self::Ephemeral => AckMode::Delivered,
            Self::Volume | Self::Host => AckMode::Stored,
        }
    }

    /// Held events count as pending, so the operator keeps a volume that has some.
    pub(crate) fn held_event_place(self) -> StoragePlace {
        match self {
            Self::Ephemeral => StoragePlace::Destination,
            Self::Volume | Self::Host => StoragePlace::Folder,
        }
    }

    pub(crate) fn dead_letter_place(self) -> StoragePlace {
        match self {
            Self::Ephemeral | Self::Volume => StoragePlace::Destination,
            Self::Host => StoragePlace::Folder,
        }
    }
}

/// What an aggregator that is told to stop does about its backlog.
#[derive(Clone, Copy, PartialEq)]
pub enum Drain {
    /// Delivers it while it shrinks, and then leaves it on a persistent disk or hands it over.
    WhileItMoves,
    /// Delivers all of it, however long that takes.
    Fully,
}
