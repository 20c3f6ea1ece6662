//! Reads a pipeline file, says where its problems are, and follows it as it is edited.

use anyhow::{Context, Result, bail};
use clap::Args;
use millrace_common::alarm::Alarm;
use millrace_crds::{
    LogPipeline,
    report::Component,
    validation::{Platform, Problem},
    yaml,
};
use std::{
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};
use tokio::sync::watch;

const LARGEST: u64 = 16 << 20;
const LOOK_EVERY: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct PipelineFile {
    /// The LogPipeline, as YAML or JSON; - for standard input
    #[arg(short, long, value_name = "FILE")]
    pub file: PathBuf,
}

pub fn read_bytes(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let read = match path == Path::new("-") {
        true => std::io::stdin().take(LARGEST + 1).read_to_end(&mut bytes),
        false => std::fs::File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes)),
    };
    if read.with_context(|| format!("cannot read {}", path.display()))? as u64 > LARGEST {
        bail!("{} is over {} MiB, which is too large for a configuration", path.display(), LARGEST >> 20);
    }
    Ok(bytes)
}

impl PipelineFile {
    pub fn text(&self) -> Result<String> {
        let bytes = read_bytes(&self.file)?;
        let name = self.file.display();
        match encoding_rs::UTF_8.decode(&bytes) {
            (text, _, false) => Ok(text.into()),
            (text, _, true) => {
                let line = text.lines().position(|line| line.contains('\u{fffd}')).unwrap_or(0) + 1;
                bail!("{name}:{line}: is not UTF-8; save the file in that encoding")
            }
        }
    }

    /// `FILE:LINE: FIELD: MESSAGE`
    pub fn describe(&self, text: &str, document: usize, problem: &Problem) -> String {
        let line = yaml::line_of(text, document, &problem.field).map(|line| format!(":{line}")).unwrap_or_default();
        format!("{}{line}: {problem}", self.file.display())
    }

    /// Every pipeline in the file, each with the number of its document, or an error with every problem.
    pub fn parse_all(&self, text: &str, place: Platform) -> Result<Vec<(usize, LogPipeline)>> {
        let pipelines = yaml::parse(text).map_err(|error| {
            anyhow::anyhow!(
                "{}{}: {}",
                self.file.display(),
                error.line.map(|line| format!(":{line}")).unwrap_or_default(),
                error.message
            )
        })?;
        let mut problems = Vec::new();
        for (at, (document, pipeline)) in pipelines.iter().enumerate() {
            let mut found = millrace_validation::problems(pipeline, place);
            if pipelines[..at].iter().any(|(_, other)| {
                (other.name(), &other.metadata.namespace) == (pipeline.name(), &pipeline.metadata.namespace)
            }) {
                found.push(Problem::new("metadata.name", format!("{:?} is used twice", pipeline.name())));
            }
            problems.extend(found.iter().map(|problem| self.describe(text, *document, problem)));
        }
        if !problems.is_empty() {
            bail!("{}", problems.join("\nerror: "));
        }
        Ok(pipelines)
    }

    fn parse_one(&self, text: &str, place: Platform) -> Result<LogPipeline> {
        match <[_; 1]>::try_from(self.parse_all(text, place)?) {
            Ok([(_, pipeline)]) => Ok(pipeline),
            Err(all) => {
                let names: Vec<_> = all.iter().map(|(_, pipeline)| pipeline.name()).collect();
                bail!(
                    "{} holds the pipelines {}; a process runs one, so give each a file of its own",
                    self.file.display(),
                    names.join(", ")
                )
            }
        }
    }

    pub fn load(&self, place: Platform) -> Result<LogPipeline> {
        self.parse_one(&self.text()?, place)
    }

    /// The pipeline now, and again after each edit that is valid. A bad edit leaves the last good one running.
    pub fn follow(self) -> Result<watch::Receiver<LogPipeline>> {
        let mut applied = self.text()?;
        let (sender, receiver) = watch::channel(self.parse_one(&applied, Platform::Host)?);
        let name = receiver.borrow().name().to_owned();
        let alarm = Alarm::new(&name, Component::PipelineFile);
        if self.file.is_file() {
            tokio::spawn(async move {
                loop {
                    tokio::time::sleep(LOOK_EVERY).await;
                    let look = async {
                        let Some(text) = self.text().map(|text| Some(text).filter(|text| *text != applied))? else {
                            return Ok(());
                        };
                        // An editor may be halfway through saving, and half a pipeline can be valid.
                        tokio::time::sleep(LOOK_EVERY / 10).await;
                        let pipeline = self.parse_one(&text, Platform::Host)?;
                        anyhow::ensure!(pipeline.name() == name, "a pipeline's name cannot change while it runs");
                        if self.text()? == text {
                            tracing::info!("applying the changes to {}", self.file.display());
                            sender.send_replace(pipeline);
                            applied = text;
                        }
                        Ok(())
                    };
                    alarm.watch(look.await.map_err(|error| format!("running as before: {error:#}")));
                }
            });
        }
        Ok(receiver)
    }
}
