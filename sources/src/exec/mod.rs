//! A command's output. The collector runs it, and frames it as it does a file.

use millrace_crds::{
    ExecSource,
    validation::{Checked, Platform, require},
};

use crate::{
    contract::{SourceConfig, TaskSource},
    multiline,
};

impl SourceConfig for ExecSource {
    fn validate(&self, platform: Platform) -> Checked {
        require(platform != Platform::Cluster, "", "runs on plain hosts only; in a cluster, use stdout")?;
        require(self.command.first().is_some_and(|program| !program.is_empty()), "command", "needs a program")?;
        multiline::validate(&self.multiline)
    }

    fn as_task(&self) -> Option<&dyn TaskSource> {
        None
    }
}
