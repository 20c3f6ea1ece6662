use anyhow::{Context, Result, bail};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use millrace_common::alarm::Alarm;
use millrace_crds::report::Component;
use millrace_event::limits;
use millrace_transport::{
    balancer::{Balancer, Host},
    flume,
    net::Dialer,
};
use std::{
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::sync::{Notify, mpsc};

use crate::{import::properties, pipeline_file::read_bytes, process};

/// Flume's own time-out.
const GIVE_UP_AFTER: Duration = Duration::from_secs(20);
const DONE_SUFFIX: &str = ".COMPLETED";

/// Send lines to an avro source or a Flume agent, as `flume-ng avro-client` does
#[derive(Args)]
#[command(
    after_help = "Examples:\n  millrace send -H localhost -p 41414 -F app.log\n  echo hello | millrace send -H localhost -p 41414 -R headers.properties"
)]
pub struct Send {
    /// The receiver's host
    #[arg(short = 'H', long, required_unless_present = "rpc_props", requires = "port")]
    host: Option<String>,
    /// The receiver's port
    #[arg(short, long, requires = "host")]
    port: Option<u16>,
    /// Flume's RPC client properties, for several hosts or for compression
    #[arg(short = 'P', long = "rpcProps", value_name = "FILE", conflicts_with = "host")]
    rpc_props: Option<PathBuf>,
    /// The file to send [default: standard input]
    #[arg(short = 'F', long, value_name = "FILE")]
    filename: Option<PathBuf>,
    /// Send each file in this folder, oldest first, and add .COMPLETED to its name
    #[arg(long, value_name = "DIR", conflicts_with = "filename")]
    dirname: Option<PathBuf>,
    /// Headers for every event, as key=value lines
    #[arg(short = 'R', long = "headerFile", value_name = "FILE")]
    header_file: Option<PathBuf>,
    /// The launcher's options, which have no meaning here
    #[arg(short = 'c', long = "conf", short_alias = 'D', hide = true)]
    _ignored: Vec<String>,
}

type Headers = Vec<(String, String)>;

fn read_properties(path: &Path) -> Result<Headers> {
    let entries = properties::parse(&properties::decode(&read_bytes(path)?));
    Ok(entries.into_iter().map(|entry| (entry.key, entry.value)).collect())
}

impl Send {
    pub fn run(self) -> Result<()> {
        let headers = self.header_file.as_deref().map(read_properties).transpose()?.unwrap_or_default();
        let files = self.files()?;
        let size = files
            .iter()
            .map(|file| file.metadata().map(|it| it.len()))
            .sum::<io::Result<u64>>()
            .ok()
            .filter(|&size| size > 0);
        let progress = size.map_or_else(ProgressBar::hidden, ProgressBar::new);
        progress.set_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?);
        process::on_one_thread(async {
            let (hosts, connect_options) = self.receivers()?;
            let alarm = Alarm::new("", Component::Send);
            let mut link = Link {
                sender: flume::Sender::new(
                    Balancer::start(hosts, connect_options, alarm.clone()),
                    Duration::from_secs(1),
                ),
                alarm,
                sent: 0,
            };
            if self.filename.is_none() && self.dirname.is_none() {
                link.send(io::stdin(), &headers).await.context("standard input")?;
            }
            for path in &files {
                let file = std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
                link.send(progress.wrap_read(file), &headers).await.with_context(|| path.display().to_string())?;
                if self.dirname.is_some() {
                    let done = path.with_added_extension(&DONE_SUFFIX[1..]);
                    anyhow::ensure!(
                        !done.exists(),
                        "{} was sent, but cannot be marked: {} exists",
                        path.display(),
                        done.display()
                    );
                    std::fs::rename(path, done)
                        .with_context(|| format!("{} was sent, but cannot be marked", path.display()))?;
                }
            }
            progress.finish_and_clear();
            eprintln!("sent {} events", link.sent);
            Ok(())
        })
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let Some(folder) = &self.dirname else { return Ok(self.filename.iter().cloned().collect()) };
        let names = millrace_common::disk::names(folder)?
            .into_iter()
            .filter(|name| !name.starts_with('.') && !name.ends_with(DONE_SUFFIX));
        let mut files: Vec<_> = names.map(|name| folder.join(name)).filter(|path| path.is_file()).collect();
        files.sort_by_cached_key(|path| (path.metadata().and_then(|it| it.modified()).ok(), path.clone()));
        Ok(files)
    }

    fn receivers(&self) -> Result<(Vec<Host>, millrace_transport::balancer::ConnectOptions)> {
        let settings = self.rpc_props.as_deref().map(read_properties).transpose()?.unwrap_or_default();
        let setting =
            |name: &str| settings.iter().rev().find(|(key, _)| key == name).map_or("", |(_, value)| value.trim());
        let is = |name: &str, value: &str| setting(name).eq_ignore_ascii_case(value);
        anyhow::ensure!(
            !is("ssl", "true") && !is("client.type", "thrift"),
            "the RPC properties ask for ssl or thrift, which send does not have"
        );
        let direct =
            self.host.as_ref().zip(self.port).map(|(host, port)| {
                if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
            });
        let listed = setting("hosts").split_whitespace().map(|name| setting(&format!("hosts.{name}")).to_owned());
        let mut hosts = Vec::new();
        for (place, address) in (0..).zip(direct.into_iter().chain(listed)) {
            let address = process::peer_address(&address).map_err(anyhow::Error::msg)?;
            hosts.push(Host {
                priority: if is("client.type", "default_loadbalance") { 0 } else { -place },
                ..Host::new(address)
            });
        }
        anyhow::ensure!(!hosts.is_empty(), "the RPC properties have no hosts");
        let dialer = Dialer::Tcp { tls: None, deflate: is("compression-type", "deflate") };
        Ok((hosts, flume::connect_options(dialer, Duration::from_secs(1), is("host-selector", "random"))))
    }
}

struct Link {
    sender: flume::Sender,
    alarm: Alarm,
    sent: usize,
}

impl Link {
    async fn send(&mut self, input: impl Read + std::marker::Send + 'static, headers: &Headers) -> Result<()> {
        let (batches, mut received) = mpsc::channel(1);
        let headers = headers.clone();
        let reader = tokio::task::spawn_blocking(move || read_events(input, &headers, &batches));
        while let Some(events) = received.recv().await {
            let progress = Notify::new();
            let report = |result: Result<usize, String>| {
                if let Some(count) = self.alarm.watch(result) {
                    self.sent += count;
                    progress.notify_one();
                }
            };
            let stall = async { while tokio::time::timeout(GIVE_UP_AFTER, progress.notified()).await.is_ok() {} };
            let is_sent = tokio::select! { () = self.sender.send(&events, report) => true, () = stall => false };
            if !is_sent {
                bail!("gave up after {} events: {}", self.sent, self.alarm.cause().unwrap_or("no answer".into()));
            }
        }
        reader.await?
    }
}

/// One event a line. A batch ends where the input pauses, so that a pipe's lines go at once.
fn read_events(input: impl Read, headers: &Headers, batches: &mpsc::Sender<flume::Events>) -> Result<()> {
    let input = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut input = BufReader::with_capacity(limits::BATCH_BYTES, input);
    let mut events = flume::Events::default();
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let length = (&mut input).take(limits::MESSAGE_BYTES as u64 / 2).read_until(b'\n', &mut line)?;
        let is_too_long = length == limits::MESSAGE_BYTES / 2;
        let text = line.strip_suffix(b"\n").unwrap_or(&line);
        if let text @ [_, ..] = text.strip_suffix(b"\r").unwrap_or(text)
            && !is_too_long
        {
            headers.iter().for_each(|(key, value)| events.header(key.as_bytes(), value.as_bytes()));
            events.end_event(text);
        }
        let is_paused = !input.buffer().contains(&b'\n');
        if (is_paused || is_too_long)
            && !events.is_empty()
            && batches.blocking_send(std::mem::take(&mut events)).is_err()
            || length == 0
        {
            break;
        }
        anyhow::ensure!(
            !is_too_long,
            "line {number} is over {} MiB; the lines before it were sent",
            limits::MESSAGE_BYTES >> 21
        );
    }
    Ok(())
}
