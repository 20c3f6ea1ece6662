//! From a pipeline's source to the code of its kind.

use millrace_common::credential;
use millrace_crds::{
    Source, SourceKind,
    validation::{At, Checked, Platform, Problem},
};

use crate::{
    contract::{SourceConfig, SourceTask, StartError},
    queue_writer::QueueWriter,
};

fn config(kind: SourceKind<'_>) -> &dyn SourceConfig {
    match kind {
        SourceKind::Avro(config) => config,
        SourceKind::Events(config) => config,
        SourceKind::Exec(config) => config,
        SourceKind::File(config) => config,
        SourceKind::Forward(config) => config,
        SourceKind::Http(config) => config,
        SourceKind::Kafka(config) => config,
        SourceKind::Netcat(config) => config,
        SourceKind::Otlp(config) => config,
        SourceKind::Stdout(config) => config,
        SourceKind::Syslog(config) => config,
    }
}

pub fn validate(source: &Source, platform: Platform) -> Checked {
    let kind = source.kind()?;
    config(kind).validate(platform).at(kind.name())
}

/// Whether [`start`] is for this source.
pub fn runs_as_task(source: &Source) -> bool {
    source.kind().is_ok_and(|kind| config(kind).as_task().is_some())
}

pub fn start(source: &Source, writer: QueueWriter) -> Result<SourceTask, StartError> {
    credential::check_all(source)?;
    config(source.kind()?).as_task().ok_or(Problem::from("is read by a collector"))?.start(writer)
}
