//! What the long-running roles share: runtimes, signals, the data folder, the admin port and the hop's security.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use millrace_common::memory;
use millrace_sidecar::{Outcome, RunMode};
use millrace_transport::{
    admin,
    net::{self, tls::Tls},
};
use std::{
    net::{SocketAddr, ToSocketAddrs},
    path::PathBuf,
    sync::Arc,
};
use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

const MEMORY_FOR_THREAD: usize = 64 << 20;

/// Does not wait for threads that are stuck on a disk or a pipe.
fn block_on<T>(mut runtime: Builder, work: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(work);
    runtime.shutdown_background();
    result
}

pub fn on_one_thread<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    block_on(Builder::new_current_thread(), work)
}

pub fn on_all_cores<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    // Each thread keeps a heap of its own, and a small container can be on a node with a hundred cores.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut runtime = Builder::new_multi_thread();
    runtime.worker_threads((memory::share(1, usize::MAX) / MEMORY_FOR_THREAD).clamp(1, cores));
    block_on(runtime, work)
}

/// Cancelled by SIGTERM or SIGINT. A further SIGINT, as from an impatient Ctrl-C, ends the process at once.
pub fn stop_signal() -> Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let stop = CancellationToken::new();
    let guard = stop.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        tracing::info!("ending");
        drop(guard);
        interrupt.recv().await;
        std::process::exit(130);
    });
    Ok(stop)
}

/// Each pipeline's share of the descriptors. It leaves some for connections and for the sidecar's own files.
pub fn max_open_files(limit: u64, pipelines: usize) -> usize {
    let limit = limit.min(1 << 16) as usize;
    (limit.saturating_sub(32 + limit / 4) / pipelines.max(1)).max(8)
}

pub fn check_outcome(mode: RunMode, outcome: Outcome) -> Result<()> {
    let is_success = mode == RunMode::Follow || outcome == Outcome::AllSent;
    ensure!(is_success, "not everything was read and sent; the lines above say why");
    Ok(())
}

/// `HOST:PORT`, or `:PORT` for every address.
pub fn listen_address(text: &str) -> Result<SocketAddr, String> {
    let text = if text.starts_with(':') { format!("0.0.0.0{text}") } else { text.into() };
    let addresses = text.to_socket_addrs().map_err(|error| format!("{error}; write HOST:PORT"))?;
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the name has no address".into())
}

pub fn peer_address(text: &str) -> Result<String, String> {
    let address = text.trim();
    net::split_address(address)?;
    Ok(address.into())
}

#[derive(Args)]
pub struct DataDir {
    /// Where checkpoints and the queue are kept [default: ~/.local/state/millrace/PIPELINE]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl DataDir {
    /// Each tier has a folder of its own in it, so the two can share one.
    pub fn of(&self, pipeline: &str, tier: &str) -> Result<PathBuf> {
        if let Some(folder) = &self.data_dir {
            return Ok(folder.join(tier));
        }
        let state = state_home().context("there is no home folder to keep state in; give --data-dir")?;
        Ok(state.join("millrace").join(pipeline).join(tier))
    }
}

fn state_home() -> Option<PathBuf> {
    match std::env::var_os("XDG_STATE_HOME") {
        Some(folder) => Some(folder.into()),
        None => Some(std::env::home_dir()?.join(".local/state")),
    }
}

#[derive(Args)]
pub struct Admin {
    /// Serves /metrics, /healthz, /readyz and /status here
    #[arg(long, value_name = "ADDR", value_parser = listen_address)]
    admin: Option<SocketAddr>,
}

impl Admin {
    pub fn serve(&self, parts: Vec<Arc<dyn admin::Handler>>) -> Result<()> {
        if let Some(address) = self.admin {
            tokio::spawn(admin::serve(net::bind(address)?, parts));
        }
        Ok(())
    }
}

#[derive(Args)]
pub struct HopSecurity {
    /// Mutual TLS between the tiers, from ca.crt, tls.crt and tls.key in this folder. They are read again as they change
    #[arg(long, value_name = "DIR")]
    tls_dir: Option<PathBuf>,
    /// Allows the hop to go beyond loopback with no encryption and no authentication
    #[arg(long, conflicts_with = "tls_dir")]
    plaintext: bool,
}

impl HopSecurity {
    /// The TLS to use for these hosts, if any.
    pub fn tls<'a>(&self, mut hosts: impl Iterator<Item = &'a str>) -> Result<Option<Tls>> {
        if let Some(folder) = &self.tls_dir {
            let tls = Tls::mutual(folder);
            tls.connector().context("cannot use --tls-dir")?;
            return Ok(Some(tls));
        }
        if !self.plaintext
            && let Some(host) = hosts.find(|host| !net::is_loopback(host))
        {
            bail!("{host} is not loopback, so the hop needs --tls-dir, or --plaintext to go without");
        }
        Ok(None)
    }
}

pub fn hosts(addresses: &[String]) -> impl Iterator<Item = &str> {
    addresses.iter().filter_map(|address| Some(net::split_address(address).ok()?.0))
}
