//! From a pipeline's sink to the code of its kind.

use millrace_common::credential;
use millrace_crds::{
    Sink, SinkKind,
    validation::{At, Checked, Platform, Problem},
};
use millrace_transform::Condition;

use crate::{
    contract::{SetupError, SinkEnvironment},
    driver::{PreparedSink, SinkConfig},
};

fn config(kind: SinkKind<'_>) -> &dyn SinkConfig {
    match kind {
        SinkKind::Avro(config) => config,
        SinkKind::Console(config) => config,
        SinkKind::Elasticsearch(config) => config,
        SinkKind::File(config) => config,
        SinkKind::Hbase(config) => config,
        SinkKind::Hdfs(config) => config,
        SinkKind::Kafka(config) => config,
        SinkKind::Metrics(config) => config,
        SinkKind::Otlp(config) => config,
        SinkKind::S3(config) => config,
    }
}

pub fn validate(sink: &Sink, platform: Platform) -> Checked {
    let kind = sink.kind()?;
    sink.when.as_ref().map(Condition::new).transpose().at("when")?;
    config(kind).validate(platform).at(kind.name())
}

pub fn warnings(sink: &Sink, platform: Platform) -> Vec<Problem> {
    let Ok(kind) = sink.kind() else { return Vec::new() };
    config(kind).warnings(platform).into_iter().map(|warning| warning.inside(kind.name())).collect()
}

pub fn prepare(sink: &Sink, environment: &SinkEnvironment) -> Result<PreparedSink, SetupError> {
    credential::check_all(sink)?;
    config(sink.kind()?).prepare(environment)
}
