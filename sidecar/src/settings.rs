use millrace_crds::report::SidecarSources;
use millrace_transport::net::Dialer;
use std::{path::PathBuf, sync::Arc};
use tokio::sync::watch;

use crate::{environment::Environment, origin::Origin};

/// What one pipeline's forwarder is started with.
#[derive(Clone)]
pub struct Settings {
    /// As in metrics. For the agent it is the qualified name.
    pub pipeline: String,
    /// `namespace/name`, where there is a namespace.
    pub qualified_name: Option<String>,
    /// The sources that run on the sidecar, as they change.
    pub sources: watch::Sender<SidecarSources>,
    /// Each is `host:port`.
    pub aggregators: Vec<String>,
    pub dialer: Dialer,
    pub folder: PathBuf,
    pub environment: Environment,
    /// For the agent: whose output is read, in place of the environment's own.
    pub pods: Option<Pods>,
    pub mode: RunMode,
    pub max_open_files: usize,
}

/// The pods of a node that one pipeline reads, as they come and go.
#[derive(Clone)]
pub struct Pods {
    /// It has a folder for each pod.
    pub(crate) folder: PathBuf,
    pub(crate) origins: watch::Receiver<Vec<Arc<Origin>>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunMode {
    /// Runs until it is told to stop.
    Follow,
    /// Reads what is there, and ends once that is delivered.
    Once,
}
