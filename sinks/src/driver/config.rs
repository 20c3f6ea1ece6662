use millrace_crds::validation::{Checked, Platform, Problem};

use super::PreparedSink;
use crate::contract::{SetupError, SinkEnvironment};

/// Implemented by each kind's type in `crds`.
pub trait SinkConfig {
    /// The first thing that is wrong, short of contacting anything.
    fn validate(&self, platform: Platform) -> Checked;

    /// What is allowed, but probably not meant.
    fn warnings(&self, _platform: Platform) -> Vec<Problem> {
        Vec::new()
    }

    /// Fails only for what would never work, as a destination may be down. It changes nothing and contacts nobody,
    /// since the sink that this one is to replace is still running.
    fn prepare(&self, environment: &SinkEnvironment) -> Result<PreparedSink, SetupError>;
}
