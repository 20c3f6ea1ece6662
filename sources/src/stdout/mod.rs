//! Containers' output. The collector's tailer reads it.

use millrace_crds::{
    StdoutSource,
    validation::{Checked, Platform},
};

use crate::{
    contract::{SourceConfig, TaskSource},
    multiline,
};

impl SourceConfig for StdoutSource {
    fn validate(&self, _: Platform) -> Checked {
        multiline::validate(&self.multiline)
    }

    fn as_task(&self) -> Option<&dyn TaskSource> {
        None
    }
}
