use anyhow::Result;
use clap::Args;
use futures::FutureExt;
use millrace_aggregator::{Drain, Settings, Storage};
use millrace_common::disk;
use millrace_crds::Span;
use millrace_transport::net::{self, Dialer};
use std::net::SocketAddr;

use crate::{
    pipeline_file::PipelineFile,
    process::{self, Admin, DataDir, HopSecurity},
};

/// Take events from sidecars and listeners, and deliver them to a pipeline's sinks
#[derive(Args)]
#[command(
    after_help = "Examples:\n  millrace aggregator -f pipeline.yaml --listen 127.0.0.1:24681\n  millrace aggregator -f pipeline.yaml --listen :24681 --tls-dir /etc/millrace/tls"
)]
pub struct Aggregator {
    #[command(flatten)]
    pipeline: PipelineFile,
    /// Where sidecars connect
    #[arg(long, value_name = "ADDR", value_parser = process::listen_address)]
    listen: SocketAddr,
    #[command(flatten)]
    data: DataDir,
    /// The data folder dies with the process, so senders must keep their events until the sinks have them
    #[arg(long)]
    ephemeral: bool,
    /// The data folder is a PersistentVolume, which is removed once its queue is empty
    #[arg(long, hide = true, conflicts_with = "ephemeral")]
    volume: bool,
    /// With --ephemeral: the aggregators that get this one's backlog when it shuts down
    #[arg(long, value_name = "HOST:PORT", value_delimiter = ',', value_parser = process::peer_address)]
    siblings: Vec<String>,
    /// How long shutting down may take
    #[arg(long, value_name = "DURATION", default_value = "20s")]
    drain_timeout: Span,
    #[command(flatten)]
    security: HopSecurity,
    #[command(flatten)]
    admin: Admin,
    /// Serve `millrace tap` on the admin port, to whoever can read this process's log
    #[arg(long, hide = true)]
    tap: bool,
}

impl Aggregator {
    pub fn run(self) -> Result<()> {
        disk::raise_descriptor_limit();
        process::on_all_cores(async move {
            let stop = process::stop_signal()?;
            let pipeline = self.pipeline.follow()?;
            let own = self.listen.ip().to_string();
            let tls = self.security.tls(process::hosts(&self.siblings).chain([own.as_str()]))?;
            let folder = self.data.of(pipeline.borrow().name(), "aggregator")?;
            let storage = if self.ephemeral {
                Storage::Ephemeral
            } else if self.volume {
                Storage::Volume
            } else {
                Storage::Host
            };
            let settings = Settings {
                pipeline,
                folder,
                storage,
                runs_source: |source| !source.runs_on_sidecar(),
                siblings: (!self.siblings.is_empty())
                    .then(|| (self.siblings, Dialer::Tcp { tls: tls.clone(), deflate: false })),
                shutdown_timeout: self.drain_timeout.0,
                has_taps: self.tap,
            };
            let aggregator = millrace_aggregator::Aggregator::open(settings, Drain::WhileItMoves)?;
            let listener = net::bind(self.listen)?;
            tracing::info!("listening for sidecars on {}", listener.local_addr()?);
            aggregator.listen(listener, tls);
            self.admin.serve(vec![aggregator.status()])?;
            Ok(aggregator.run(stop.cancelled().map(|()| Drain::WhileItMoves), stop.clone()).await?)
        })
    }
}
