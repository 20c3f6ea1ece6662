//! Rolling files in a local folder.

mod local;

use millrace_crds::{
    FileSink, mounts,
    validation::{At, Checked, Platform, Problem, require},
};
use millrace_transform::template::Template;
use std::path::Path;

use crate::{
    contract::{SetupError, SinkEnvironment},
    driver::{PreparedSink, SinkConfig},
    rolling::{Rolling, paths},
};

impl SinkConfig for FileSink {
    fn validate(&self, platform: Platform) -> Checked {
        let base = paths::fixed_folder(&Template::new(&self.path).at("path")?);
        let can_be_mounted = base.starts_with('/') && !base.contains("..") && !mounts::is_protected(Path::new(&base));
        let message = "in a cluster, must be in a folder of its own, such as /out";
        require(can_be_mounted || platform != Platform::Cluster, "path", message)?;
        paths::validate(&self.files())
    }

    fn warnings(&self, platform: Platform) -> Vec<Problem> {
        match platform {
            Platform::Cluster => vec!["in a cluster these files go when their pod does".into()],
            Platform::Host | Platform::Either => Vec::new(),
        }
    }

    fn prepare(&self, environment: &SinkEnvironment) -> Result<PreparedSink, SetupError> {
        let store = local::Local(environment.disk_threads.clone());
        Ok(PreparedSink::new(Rolling::new(self.files(), vec![store], environment)?, environment))
    }
}
