use anyhow::{Context, Result};
use clap::Args;
use futures::FutureExt;
use millrace_aggregator::{Aggregator, Drain, Storage};
use millrace_common::disk;
use millrace_crds::{LogPipeline, report::SidecarSources};
use millrace_sidecar::{Environment, Forwarder};
use std::time::Duration;
use tokio::sync::oneshot;

use super::sidecar::{self, HostOptions};
use crate::{
    pipeline_file::PipelineFile,
    process::{self, Admin, DataDir},
};

/// Run both tiers of a pipeline in one process
#[derive(Args)]
#[command(
    after_help = "Examples:\n  millrace run -f pipeline.yaml\n  millrace run -f pipeline.yaml --once    # deliver what is in the files now, and exit"
)]
pub struct Run {
    #[command(flatten)]
    pipeline: PipelineFile,
    #[command(flatten)]
    data: DataDir,
    #[command(flatten)]
    host: HostOptions,
    #[command(flatten)]
    admin: Admin,
}

/// Listeners write straight to the queue, which is as near to their clients as a spool would be.
fn without_listeners(pipeline: &LogPipeline) -> SidecarSources {
    let mut all = pipeline.sidecar_sources();
    all.sources.retain(|source| !millrace_sources::runs_as_task(source));
    all
}

impl Run {
    pub fn run(self) -> Result<()> {
        let descriptors = disk::raise_descriptor_limit();
        process::on_all_cores(async move {
            let stop = process::stop_signal()?;
            let pipeline = self.pipeline.follow()?;
            let once = self.host.once;
            let mode = self.host.mode();
            let name = pipeline.borrow().name().to_owned();
            let drain = if once { Drain::Fully } else { Drain::WhileItMoves };
            let settings = millrace_aggregator::Settings {
                pipeline: pipeline.clone(),
                folder: self.data.of(&name, "aggregator")?,
                storage: Storage::Host,
                runs_source: if once { |_| false } else { |_| true },
                siblings: None,
                shutdown_timeout: Duration::from_secs(20),
                has_taps: false,
            };
            let aggregator = Aggregator::open(settings, drain)?;
            let settings = millrace_sidecar::Settings {
                sources: sidecar::follow_sources(pipeline, without_listeners),
                qualified_name: None,
                aggregators: vec!["aggregator:0".into()],
                dialer: aggregator.in_process_dialer(),
                folder: self.data.of(&name, "sidecar")?,
                environment: Environment::host(self.host.pod_logs),
                pods: None,
                mode,
                max_open_files: process::max_open_files(descriptors, 1),
                pipeline: name,
            };
            // The sidecar reads files without yielding, so it gets a thread of its own.
            let (opened, status) = oneshot::channel();
            let (ended, sidecar_ended) = oneshot::channel::<()>();
            let sidecar_stop = stop.clone();
            let sidecar = std::thread::Builder::new().name("sidecar".into()).spawn(move || {
                let _ended = ended;
                process::on_one_thread(async {
                    let forwarder = Forwarder::open(settings)?;
                    let _ = opened.send(forwarder.status());
                    Ok(forwarder.run(sidecar_stop).await)
                })
            })?;
            self.admin.serve(status.await.into_iter().chain([aggregator.status()]).collect())?;
            aggregator.run(sidecar_ended.map(|_| drain), stop).await?;
            process::check_outcome(mode, sidecar.join().ok().context("the sidecar's thread failed")??)
        })
    }
}
