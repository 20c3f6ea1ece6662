use anyhow::{Context, Result};
use clap::Args;
use millrace_crds::{LogPipeline, Sink, Source, validation::Platform};
use millrace_event::{
    Event,
    batch::{BatchGroup, Envelope},
};
use millrace_sinks::{
    elasticsearch::names::sanitize_index,
    rolling::paths::{NameTime, write_path_part},
};
use millrace_transform::{Condition, Disposition, Processor, template::Template};
use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Read, Write},
    path::PathBuf,
};

use crate::pipeline_file::PipelineFile;

/// The kinds of error, and the destinations of one sink, that the summary lists.
const MAX_LISTED: usize = 20;

/// Put a sample through a pipeline's transforms and print the documents. No sink is contacted
#[derive(Args)]
#[command(
    after_help = "Examples:\n  millrace test -f pipeline.yaml app.log\n  kubectl logs deploy/shop | millrace test -f pipeline.yaml --source output | jq .level"
)]
pub struct Test {
    #[command(flatten)]
    pipeline: PipelineFile,
    /// A log file [default: standard input]
    sample: Option<PathBuf>,
    /// The source that the sample stands for [default: the first that reads lines]
    #[arg(long, value_name = "NAME")]
    source: Option<String>,
}

#[derive(Default)]
struct Summary {
    events: u64,
    with_errors: u64,
    /// It notes no error for a line that fits nothing.
    has_parse: bool,
    /// By the index of the transform that dropped them.
    dropped: BTreeMap<usize, u64>,
    errors: BTreeMap<String, ErrorSummary>,
    sinks: Vec<SinkSummary>,
}

struct ErrorSummary {
    count: u64,
    first_event: u64,
}

struct SinkSummary {
    name: String,
    when: Option<Condition>,
    destination: Option<Destination>,
    events: u64,
    by_destination: BTreeMap<Vec<u8>, u64>,
}

enum Destination {
    Index(Template),
    Folder(Template, NameTime),
}

impl Test {
    pub fn run(self) -> Result<()> {
        let pipeline = self.pipeline.load(Platform::Either)?;
        let source = self.source(&pipeline)?;
        let path = self.sample.as_ref().filter(|path| path.as_os_str() != "-");
        let name = path.map(|path| path.display().to_string());
        let input: Box<dyn Read> = match path {
            Some(path) => Box::new(File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
            None => Box::new(io::stdin().lock()),
        };
        let envelope = Envelope {
            source: source.name.clone(),
            host: millrace_common::host_name(),
            file: name.clone(),
            ..Envelope::default()
        };
        let mut processor = Processor::new(&pipeline.spec.transforms)?;
        let mut summary = Summary::new(&pipeline)?;
        let mut out = Vec::new();
        let print = |group: BatchGroup| {
            for batch in group.batches() {
                processor
                    .process(&batch, |event, disposition| summary.add(event, disposition, &mut out))
                    .map_err(io::Error::other)?;
            }
            io::stdout().write_all(&std::mem::take(&mut out))
        };
        millrace_sidecar::read_sample(source, &envelope, input, print)
            .with_context(|| name.unwrap_or("standard input".into()))?;
        Ok(summary.print(&mut io::stderr().lock())?)
    }

    fn source<'p>(&self, pipeline: &'p LogPipeline) -> Result<&'p Source> {
        let sources = &pipeline.spec.sources;
        let Some(name) = &self.source else {
            let reads_lines = sources.iter().find(|source| source.listener().is_none());
            return reads_lines.or(sources.first()).context("the pipeline has no source");
        };
        let names = || sources.iter().map(|source| source.name.as_str()).collect::<Vec<_>>().join(", ");
        sources
            .iter()
            .find(|source| source.name == *name)
            .with_context(|| format!("there is no source {name}; there are {}", names()))
    }
}

impl Destination {
    fn of(sink: &Sink) -> Option<Self> {
        if let Some(elasticsearch) = &sink.elasticsearch {
            return Template::new(elasticsearch.index()).ok().map(Self::Index);
        }
        let files = sink.file.as_ref().map(|file| file.files()).or(sink.hdfs.as_ref().map(|hdfs| hdfs.files()));
        let files = files.or(sink.s3.as_ref().map(|s3| s3.objects()))?;
        Some(Self::Folder(Template::new(&files.path).ok()?, NameTime::new(&files).ok()?))
    }

    fn render(&mut self, event: &mut Event) -> Vec<u8> {
        let mut name = Vec::new();
        match self {
            Self::Index(template) => {
                template.render(event, &mut name);
                sanitize_index(&mut name);
            }
            Self::Folder(template, time) => {
                let own_time = event.time;
                event.time = time.of(own_time);
                template.render_with(event, &mut name, write_path_part);
                event.time = own_time;
            }
        }
        name
    }
}

impl SinkSummary {
    fn new(sink: &Sink) -> Result<Self> {
        Ok(Self {
            name: sink.name.clone(),
            when: sink.when.as_ref().map(Condition::new).transpose()?,
            destination: Destination::of(sink),
            events: 0,
            by_destination: BTreeMap::new(),
        })
    }

    fn add(&mut self, event: &mut Event) {
        if self.when.as_mut().is_some_and(|when| !when.admits(event)) {
            return;
        }
        self.events += 1;
        let Some(destination) = &mut self.destination else { return };
        let name = destination.render(event);
        if self.by_destination.len() < MAX_LISTED || self.by_destination.contains_key(&name) {
            *self.by_destination.entry(name).or_default() += 1;
        }
    }
}

fn is_as_read(event: &Event) -> bool {
    event.fields().len() == 1 && event.message() == Some(millrace_event::Value::Text(event.content()))
}

/// Positions within the line would make each error one of its own.
fn without_position(error: &str) -> &str {
    let start = [" at line ", " at byte "].into_iter().filter_map(|marker| error.find(marker)).min();
    &error[..start.unwrap_or(error.len())]
}

impl Summary {
    fn new(pipeline: &LogPipeline) -> Result<Self> {
        let sinks = pipeline.spec.sinks.iter().map(SinkSummary::new).collect::<Result<_>>()?;
        let has_parse = pipeline.spec.transforms.iter().any(|transform| transform.parse.is_some());
        Ok(Self { sinks, has_parse, ..Self::default() })
    }

    fn add(&mut self, event: &mut Event, disposition: Disposition, out: &mut Vec<u8>) {
        self.events += 1;
        if let Disposition::Dropped(transform) = disposition {
            *self.dropped.entry(transform).or_default() += 1;
            return;
        }
        event.write_document(out);
        out.push(b'\n');
        if event.has_error() {
            self.add_error(without_position(&String::from_utf8_lossy(event.error())));
        } else if self.has_parse && is_as_read(event) {
            self.add_error("a form that parse does not know");
        }
        for sink in &mut self.sinks {
            sink.add(event);
        }
    }

    fn add_error(&mut self, reason: &str) {
        self.with_errors += 1;
        if self.errors.len() < MAX_LISTED || self.errors.contains_key(reason) {
            let first = ErrorSummary { count: 0, first_event: self.events };
            self.errors.entry(reason.into()).or_insert(first).count += 1;
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let dropped: u64 = self.dropped.values().sum();
        let parsed = self.events - self.with_errors - dropped;
        let events = super::event_count(self.events);
        writeln!(out, "{events}: {parsed} parsed, {} not parsed, {dropped} dropped", self.with_errors)?;
        for (reason, ErrorSummary { count, first_event }) in &self.errors {
            writeln!(out, "  {count} with {reason} (first: event {first_event})")?;
        }
        for (transform, count) in &self.dropped {
            writeln!(out, "  {count} dropped by transforms[{transform}]")?;
        }
        for sink in &self.sinks {
            writeln!(out, "sink {} gets {}", sink.name, sink.events)?;
            for (name, count) in &sink.by_destination {
                writeln!(out, "  {count} in {}", String::from_utf8_lossy(name))?;
            }
        }
        Ok(())
    }
}
