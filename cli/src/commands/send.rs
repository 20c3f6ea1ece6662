use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use millrace_common::alarm::Alarm;
use millrace_crds::{AvroCompression, AvroHost, AvroSink, Select, Span, report::Component};
use millrace_event::limits;
use millrace_sinks::{
    avro::Avro,
    contract::{EncodedBatch, SinkEnvironment, StoragePlace},
    driver::{GaveUp, Sender},
};
use millrace_transport::flume::EventWriter;
use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};
use tokio::sync::mpsc;

use crate::{import::properties, pipeline_file::read_bytes, process};

/// Flume's own time-out.
const GIVE_UP_AFTER: Duration = Duration::from_secs(20);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_LINE_BYTES: usize = limits::MESSAGE_BYTES / 2;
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

type Properties = Vec<(String, String)>;

/// Without a file there are none.
fn read_properties(path: Option<&Path>) -> Result<Properties> {
    let Some(path) = path else { return Ok(Vec::new()) };
    let entries = properties::parse(&properties::decode(&read_bytes(path)?));
    Ok(entries.into_iter().map(|entry| (entry.key, entry.value)).collect())
}

/// Flume's RPC client properties.
struct RpcSettings(Properties);

impl RpcSettings {
    /// The last value given, or an empty one.
    fn get(&self, name: &str) -> &str {
        self.0.iter().rfind(|(key, _)| key == name).map_or("", |(_, value)| value.trim())
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.get(name).eq_ignore_ascii_case(value)
    }

    fn addresses(&self) -> impl Iterator<Item = String> {
        self.get("hosts").split_whitespace().map(|name| self.get(&format!("hosts.{name}")).to_owned())
    }
}

/// Hidden unless the files' size is known.
fn progress_bar(files: &[PathBuf]) -> Result<ProgressBar> {
    let size: io::Result<u64> = files.iter().map(|file| Ok(file.metadata()?.len())).sum();
    let bar = match size {
        Ok(size @ 1..) => ProgressBar::new(size),
        _ => ProgressBar::hidden(),
    };
    Ok(bar.with_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes} {eta}")?))
}

fn mark_as_sent(path: &Path) -> Result<()> {
    let done = path.with_added_extension(DONE_SUFFIX.trim_start_matches('.'));
    ensure!(!done.exists(), "{} was sent, but cannot be marked: {} exists", path.display(), done.display());
    fs::rename(path, done).with_context(|| format!("{} was sent, but cannot be marked", path.display()))
}

impl Send {
    pub fn run(self) -> Result<()> {
        let headers = read_properties(self.header_file.as_deref())?;
        let files = self.files()?;
        let progress = progress_bar(&files)?;
        let settings = RpcSettings(read_properties(self.rpc_props.as_deref())?);
        let receivers = self.receivers(&settings)?;
        process::on_one_thread(async {
            let mut client = Client::new(receivers);
            if self.filename.is_none() && self.dirname.is_none() {
                client.send(io::stdin(), &headers).await.context("standard input")?;
            }
            for path in &files {
                let file = File::open(path).with_context(|| format!("cannot read {}", path.display()))?;
                client.send(progress.wrap_read(file), &headers).await.with_context(|| path.display().to_string())?;
                if self.dirname.is_some() {
                    mark_as_sent(path)?;
                }
            }
            progress.finish_and_clear();
            eprintln!("sent {}", super::event_count(client.sent as u64));
            Ok(())
        })
    }

    fn files(&self) -> Result<Vec<PathBuf>> {
        let Some(folder) = &self.dirname else { return Ok(self.filename.iter().cloned().collect()) };
        let mut names = millrace_common::disk::names(folder)?;
        names.retain(|name| !name.starts_with('.') && !name.ends_with(DONE_SUFFIX));
        let mut files: Vec<_> = names.iter().map(|name| folder.join(name)).filter(|path| path.is_file()).collect();
        files.sort_by_cached_key(|path| (path.metadata().and_then(|it| it.modified()).ok(), path.clone()));
        Ok(files)
    }

    /// What `--host` and `--port` name.
    fn address(&self) -> Option<String> {
        let host = self.host.as_ref()?;
        let port = self.port?;
        let is_ipv6 = host.contains(':');
        Some(if is_ipv6 { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
    }

    fn receivers(&self, settings: &RpcSettings) -> Result<AvroSink> {
        ensure!(
            !settings.is("ssl", "true") && !settings.is("client.type", "thrift"),
            "the RPC properties ask for ssl or thrift, which send does not have"
        );
        let balances_load = settings.is("client.type", "default_loadbalance");
        let mut hosts = Vec::new();
        for (index, address) in (0..).zip(self.address().into_iter().chain(settings.addresses())) {
            let address = process::peer_address(&address).map_err(anyhow::Error::msg)?;
            let priority = if balances_load { 0 } else { -index };
            hosts.push(AvroHost { address, weight: 1, priority });
        }
        ensure!(!hosts.is_empty(), "the RPC properties have no hosts");
        Ok(AvroSink {
            hosts,
            select: if settings.is("host-selector", "random") { Select::Random } else { Select::RoundRobin },
            max_backoff: Span(MAX_RETRY_DELAY),
            compression: if settings.is("compression-type", "deflate") {
                AvroCompression::Deflate
            } else {
                AvroCompression::None
            },
            tls: None,
        })
    }
}

/// An `avro` sink with no queue in front of it.
struct Client {
    sender: Arc<Sender<Avro>>,
    sent: usize,
}

impl Client {
    fn new(config: AvroSink) -> Self {
        let alarm = Alarm::new("", Component::Send);
        let environment = SinkEnvironment {
            alarm: alarm.clone(),
            ..SinkEnvironment::new("", "", Path::new(""), StoragePlace::Destination)
        };
        Self { sender: Arc::new(Sender::new(Avro::new(config, alarm), &environment)), sent: 0 }
    }

    async fn send(&mut self, input: impl Read + std::marker::Send + 'static, headers: &Properties) -> Result<()> {
        let (batches, mut received) = mpsc::channel(1);
        let headers = headers.clone();
        let sender = self.sender.clone();
        let reader = tokio::task::spawn_blocking(move || read_events(input, &headers, &sender, &batches));
        while let Some(batch) = received.recv().await {
            let sent = self.sender.send(&batch, GIVE_UP_AFTER).await;
            sent.map_err(|GaveUp { accepted, error }| {
                anyhow!("gave up after {} events: {error}", self.sent + accepted)
            })?;
            self.sent += batch.len();
        }
        reader.await?
    }
}

/// One event a line. A batch ends where the input pauses, so that a pipe's lines go at once.
fn read_events(
    input: impl Read,
    headers: &Properties,
    sender: &Sender<Avro>,
    batches: &mpsc::Sender<EncodedBatch<EventWriter>>,
) -> Result<()> {
    let input = encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut input = BufReader::with_capacity(limits::BATCH_BYTES, input);
    let mut batch = sender.batch(0);
    let mut line = Vec::new();
    for number in 1.. {
        line.clear();
        let length = (&mut input).take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut line)?;
        let is_too_long = length == MAX_LINE_BYTES;
        let text = line.strip_suffix(b"\n").unwrap_or(&line);
        let text = text.strip_suffix(b"\r").unwrap_or(text);
        if !text.is_empty() && !is_too_long {
            batch.push(number, |writer, out| {
                headers.iter().for_each(|(key, value)| writer.header(key.as_bytes(), value.as_bytes()));
                writer.end_event(text, out);
            });
        }
        let is_paused = !input.buffer().contains(&b'\n');
        if is_paused || is_too_long {
            let full = std::mem::replace(&mut batch, sender.batch(0)).finish();
            if batches.blocking_send(full).is_err() || length == 0 {
                break;
            }
        }
        ensure!(!is_too_long, "line {number} is over {} MiB; the lines before it were sent", MAX_LINE_BYTES >> 20);
    }
    Ok(())
}
