//! Sources that run as tasks, and are started and stopped as a pipeline changes.

use millrace_common::alarm::Alarm;
use millrace_crds::{Source, report::Component};
use std::time::{Duration, Instant};

use crate::contract::{Exit, SourceTask, StartError};

const RETRY_EVERY: Duration = Duration::from_millis(250);

pub struct SourceTasks {
    pipeline: String,
    running: Vec<(Source, SourceTask)>,
    /// Not started yet, as when the port is still in use.
    waiting: Vec<(Source, Alarm)>,
    stopping: Vec<SourceTask>,
    retry_at: Instant,
}

impl SourceTasks {
    pub fn new(pipeline: &str) -> Self {
        Self {
            pipeline: pipeline.into(),
            running: Vec::new(),
            waiting: Vec::new(),
            stopping: Vec::new(),
            retry_at: Instant::now(),
        }
    }

    /// Stops the sources that are not among these, and leaves the rest undisturbed.
    pub fn want<'a>(&mut self, wanted: impl IntoIterator<Item = &'a Source>) {
        let wanted: Vec<_> = wanted.into_iter().collect();
        for (_, running) in self.running.extract_if(.., |(source, _)| !wanted.contains(&&*source)) {
            running.stop();
            self.stopping.push(running);
        }
        let new = wanted.into_iter().filter(|source| self.running.iter().all(|(running, _)| running != *source));
        self.waiting = new
            .map(|source| (source.clone(), Alarm::new(&self.pipeline, Component::Source(source.name.clone()))))
            .collect();
        self.retry_at = Instant::now();
    }

    /// Starts what is wanted and not running. Returns the first failure, which is tried again at [`Self::retry_at`].
    pub fn start(
        &mut self,
        mut start: impl FnMut(&Source) -> Result<SourceTask, StartError>,
    ) -> Result<(), (String, StartError)> {
        let mut result = Ok(());
        if self.retry_at().is_none_or(|at| at > Instant::now()) {
            return result;
        }
        self.stopping.retain(|running| !running.is_finished());
        self.retry_at = Instant::now() + RETRY_EVERY;
        for (source, alarm) in std::mem::take(&mut self.waiting) {
            match start(&source) {
                Ok(running) => {
                    alarm.clear();
                    self.running.push((source, running));
                }
                Err(error) => {
                    // The port may be that of a source that is only just stopping.
                    if self.stopping.is_empty() {
                        alarm.raise(&error);
                    }
                    result = result.and(Err((source.name.clone(), error)));
                    self.waiting.push((source, alarm));
                }
            }
        }
        result
    }

    pub fn retry_at(&self) -> Option<Instant> {
        (!self.waiting.is_empty()).then_some(self.retry_at)
    }

    pub fn is_finished(&self) -> bool {
        self.running.iter().map(|(_, running)| running).chain(&self.stopping).all(|running| running.is_finished())
    }

    /// Whether all that have finished ended well.
    pub fn ended_well(self) -> bool {
        let all = self.running.into_iter().map(|(_, running)| running).chain(self.stopping);
        all.filter_map(SourceTask::exit).all(|exit| exit == Exit::Success)
    }
}
