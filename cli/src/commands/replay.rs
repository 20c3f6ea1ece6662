use anyhow::{Context, Result, ensure};
use clap::Args;
use millrace_crds::validation::Platform;
use millrace_sinks::contract::{SinkEnvironment, StoragePlace};

use crate::{
    pipeline_file::PipelineFile,
    process::{self, DataDir},
};

/// Send a pipeline's dead letters to their sinks again, and delete those that are taken
#[derive(Args)]
#[command(
    after_help = "Examples:\n  millrace replay -f pipeline.yaml --data-dir /var/lib/millrace\n  millrace replay -f /run/millrace/config/pipeline.json --data-dir /run/millrace/data    # in a pod"
)]
pub struct Replay {
    #[command(flatten)]
    pipeline: PipelineFile,
    #[command(flatten)]
    data: DataDir,
    /// Only this sink's
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
}

impl Replay {
    pub fn run(self) -> Result<()> {
        let pipeline = self.pipeline.load(Platform::Host)?;
        let folder = self.data.of(pipeline.name(), "aggregator")?;
        let sinks: Vec<_> = pipeline
            .spec
            .sinks
            .iter()
            .filter(|sink| self.sink.as_ref().is_none_or(|name| *name == sink.name))
            .collect();
        ensure!(!sinks.is_empty(), "the pipeline has no sink named {}", self.sink.unwrap_or_default());
        process::on_one_thread(async {
            let mut refused = 0;
            for sink in sinks {
                let name = &sink.name;
                let environment = SinkEnvironment::new(pipeline.name(), name, &folder, StoragePlace::Folder);
                let prepared = millrace_sinks::prepare(sink, &environment).with_context(|| format!("sink {name}"))?;
                let replayed = prepared.replay().await.with_context(|| format!("sink {name}"))?;
                println!("sink {name}: {} delivered, {} still refused", replayed.delivered, replayed.refused.len());
                replayed.refused.iter().take(10).for_each(|(id, reason)| eprintln!("  {id}: {reason}"));
                refused += replayed.refused.len();
            }
            ensure!(refused == 0, "{refused} dead letters are kept for another try");
            Ok(())
        })
    }
}
