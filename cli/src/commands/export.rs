use anyhow::Result;
use clap::{Args, Subcommand};
use millrace_crds::validation::Platform;
use std::io::Write;

use crate::{
    export::{duckdb, hive, kibana, reference, schema},
    pipeline_file::PipelineFile,
};

/// Print files for other tools
#[derive(Args)]
#[command(
    after_help = "Examples:\n  millrace export hive -f pipeline.yaml > tables.sql\n  millrace export kibana -f pipeline.yaml > shop.ndjson\n  millrace export schema > logpipeline.schema.json"
)]
pub struct Export {
    #[command(subcommand)]
    format: Format,
}

#[derive(Subcommand)]
enum Format {
    /// Hive's external tables for a pipeline's HBase, HDFS and S3 sinks
    Hive(PipelineFile),
    /// DuckDB's views over a pipeline's S3 and file sinks
    Duckdb(PipelineFile),
    /// A data view and a starter dashboard for each Elasticsearch sink, for Kibana's import of saved objects
    Kibana(PipelineFile),
    /// The JSON Schema of a pipeline file, for editors
    Schema,
    /// The CustomResourceDefinitions of LogPipeline and ClusterLogPipeline
    Crd,
    /// Every field of a pipeline, as Markdown
    Reference,
}

impl Export {
    pub fn run(self) -> Result<()> {
        let text = match self.format {
            Format::Hive(file) => hive::tables(&file.load(Platform::Either)?)?,
            Format::Duckdb(file) => duckdb::views(&file.load(Platform::Either)?)?,
            Format::Kibana(file) => kibana::saved_objects(&file.load(Platform::Either)?)?,
            Format::Schema => serde_json::to_string_pretty(&schema::for_editors())? + "\n",
            Format::Crd => millrace_crds::yaml::crd(),
            Format::Reference => reference::page(),
        };
        Ok(std::io::stdout().write_all(text.as_bytes())?)
    }
}
