use millrace_crds::report::SidecarSources;
use millrace_transport::net::Dialer;
use std::path::PathBuf;
use tokio::sync::watch;

use crate::environment::Environment;

/// What one pipeline's forwarder is started with.
pub struct Settings {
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
    pub mode: RunMode,
    pub max_open_files: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum RunMode {
    /// Runs until it is told to stop.
    Follow,
    /// Reads what is there, and ends once that is delivered.
    Once,
}
