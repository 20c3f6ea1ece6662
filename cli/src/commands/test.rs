use anyhow::{Context, Result};
use clap::Args;
use millrace_crds::{LogPipeline, Source, validation::Platform};
use millrace_event::{
    Event,
    batch::{BatchGroup, Envelope},
};
use millrace_sinks::naming;
use millrace_transform::{Condition, Disposition, Processor, template::Template};
use std::{
    collections::BTreeMap,
    io::{self, Read, Write},
    path::PathBuf,
};

use crate::pipeline_file::PipelineFile;

/// The kinds of error, and the destinations of one sink, that the summary lists.
const LISTED: usize = 20;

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
    flagged: u64,
    dropped: BTreeMap<usize, u64>,
    /// Each reason's count, and the first event that had it.
    errors: BTreeMap<String, (u64, u64)>,
    sinks: Vec<SinkSummary>,
}

struct SinkSummary {
    name: String,
    when: Option<Condition>,
    /// Its index or folder, and whether that is an index.
    place: Option<(Template, bool)>,
    events: u64,
    places: BTreeMap<Vec<u8>, u64>,
}

impl Test {
    pub fn run(self) -> Result<()> {
        let pipeline = self.pipeline.load(Platform::Either)?;
        let source = self.source(&pipeline)?;
        let (name, input): (_, Box<dyn Read>) = match self.sample.as_ref().filter(|path| path.as_os_str() != "-") {
            Some(path) => (
                Some(path.display().to_string()),
                Box::new(std::fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?),
            ),
            None => (None, Box::new(io::stdin().lock())),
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
            return Ok(sources.iter().find(|source| source.listener().is_none()).unwrap_or(&sources[0]));
        };
        let names = || sources.iter().map(|source| source.name.as_str()).collect::<Vec<_>>().join(", ");
        sources
            .iter()
            .find(|source| source.name == *name)
            .with_context(|| format!("there is no source {name}; there are {}", names()))
    }
}

impl Summary {
    fn new(pipeline: &LogPipeline) -> Result<Self> {
        let sinks = pipeline.spec.sinks.iter().map(|sink| {
            let folder = sink.file.as_ref().map(|it| &it.path).or(sink.hdfs.as_ref().map(|it| &it.path));
            let place = sink
                .elasticsearch
                .as_ref()
                .map(|store| (store.index(), true))
                .or(folder.map(|path| (path.as_str(), false)));
            let place = place.and_then(|(template, is_index)| Some((Template::new(template).ok()?, is_index)));
            Ok(SinkSummary {
                name: sink.name.clone(),
                when: sink.when.as_ref().map(Condition::new).transpose()?,
                place,
                events: 0,
                places: BTreeMap::new(),
            })
        });
        Ok(Self { sinks: sinks.collect::<Result<_>>()?, ..Self::default() })
    }

    fn add(&mut self, event: &mut Event, disposition: Disposition, out: &mut Vec<u8>) {
        self.events += 1;
        if let Disposition::Dropped(transform) = disposition {
            return *self.dropped.entry(transform).or_default() += 1;
        }
        event.write_document(out);
        out.push(b'\n');
        if event.has_error() {
            self.flagged += 1;
            let error = String::from_utf8_lossy(event.error());
            // Places within the line would make each error one of its own.
            let kind = error.split(" at line ").next().and_then(|it| it.split(" at byte ").next()).unwrap_or_default();
            if self.errors.len() < LISTED || self.errors.contains_key(kind) {
                self.errors.entry(kind.into()).or_insert((0, self.events)).0 += 1;
            }
        }
        for sink in self
            .sinks
            .iter_mut()
            .filter_map(|sink| sink.when.as_mut().is_none_or(|when| when.admits(event)).then_some(sink))
            .collect::<Vec<_>>()
        {
            sink.events += 1;
            let mut place = Vec::new();
            match &mut sink.place {
                Some((template, true)) => {
                    template.render(event, &mut place);
                    naming::sanitize_index(&mut place);
                }
                Some((template, false)) => template.render_with(event, &mut place, naming::write_path_part),
                None => continue,
            }
            if sink.places.len() < LISTED || sink.places.contains_key(&place) {
                *sink.places.entry(place).or_default() += 1;
            }
        }
    }

    fn print(&self, out: &mut impl Write) -> io::Result<()> {
        let dropped: u64 = self.dropped.values().sum();
        writeln!(
            out,
            "{} events: {} parsed, {} not parsed, {dropped} dropped",
            self.events,
            self.events - self.flagged - dropped,
            self.flagged
        )?;
        for (reason, (count, first)) in &self.errors {
            writeln!(out, "  {count} with {reason} (first: event {first})")?;
        }
        for (transform, count) in &self.dropped {
            writeln!(out, "  {count} dropped by transforms[{transform}]")?;
        }
        for sink in &self.sinks {
            writeln!(out, "sink {} gets {}", sink.name, sink.events)?;
            sink.places
                .iter()
                .try_for_each(|(place, count)| writeln!(out, "  {count} in {}", String::from_utf8_lossy(place)))?;
        }
        Ok(())
    }
}
