//! What a kind of source says: how it is validated, and how it is started.
//!
//! A source that is pushed to and one that pulls do the same with their [`QueueWriter`]: store events, wait until
//! they are safe, and only then acknowledge them or commit an offset.

use futures::FutureExt;
use millrace_common::credential::CredentialError;
use millrace_crds::validation::{Checked, Platform, Problem};
use millrace_transport::net::{BindError, tls::TlsError};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::queue_writer::QueueWriter;

/// Implemented by each kind's type in `crds`.
pub trait SourceConfig {
    /// The first thing that is wrong, short of contacting anything.
    fn validate(&self, platform: Platform) -> Checked;

    /// `None` for the kinds whose text the collector reads and frames itself.
    fn as_task(&self) -> Option<&dyn TaskSource>;
}

pub trait TaskSource {
    /// If it fails, the source's alarm is raised and it is tried again.
    fn start(&self, writer: QueueWriter) -> Result<SourceTask, StartError>;
}

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Invalid(#[from] Problem),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error("a container of this pod declares port {0}, so the sidecar leaves it alone; choose another")]
    ApplicationsPort(u16),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Exit {
    /// It was stopped, or came to its end.
    Success,
    Failure,
}

/// A running source. Dropping it aborts it.
pub struct SourceTask {
    stop: CancellationToken,
    task: AbortOnDropHandle<Exit>,
}

impl SourceTask {
    /// The token tells the task to take no more events. It still acknowledges those that it has.
    pub fn spawn<F: Future<Output = Exit> + Send + 'static>(task: impl FnOnce(CancellationToken) -> F) -> Self {
        let stop = CancellationToken::new();
        Self { task: AbortOnDropHandle::new(tokio::spawn(task(stop.clone()))), stop }
    }

    pub fn stop(&self) {
        self.stop.cancel();
    }

    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    /// `None` if it is still running.
    pub fn exit(self) -> Option<Exit> {
        Some(self.task.now_or_never()?.unwrap_or(Exit::Failure))
    }
}
