//! Where a pipeline's events come from, and the journal that says how far each input has been read.

use futures::future::OptionFuture;
use millrace_crds::Source;
use millrace_sources::SourceTasks;
use std::{sync::Arc, time::Instant};

use crate::{
    claims::Predecessor,
    error::Error,
    files::{FileSet, ReadMode, Tailer},
    journal::{Change, Journal, NewRange, PendingRange, Range, Reread, SpillLoad},
    settings::{RunMode, Settings},
    source_tasks,
    spool::{self, Spool},
};

pub struct Inputs {
    pub journal: Journal,
    pub tailer: Tailer,
    pub tasks: SourceTasks,
    spool: Option<Spool>,
    /// The file sets on claims are left out until an earlier pod's place in them has been asked for.
    awaits_claims: bool,
    is_spools_turn: bool,
    lost_events_at_start: u64,
}

/// Whether the caller can take new ranges.
#[derive(Clone, Copy, PartialEq)]
pub enum Capacity {
    Available,
    Full,
}

fn file_sets(sources: &[Source], settings: &Settings) -> Vec<Arc<FileSet>> {
    let origin = &settings.environment.origin;
    let mut sets = Vec::new();
    for source in sources {
        match FileSet::new(&source.name, source, origin, &settings.pipeline, &settings.folder) {
            Some(set) => sets.push(set.into()),
            None if source.stdout.is_some() => {
                tracing::warn!("source {}: there is no pod's log folder here, so it reads nothing", source.name);
            }
            None => {}
        }
    }
    sets
}

/// Why events of this range cannot be read again.
pub fn loss_reason(range: &Range) -> &'static str {
    match range {
        Range::File(_) => "no aggregator has answered for them, and their file no longer has them",
        Range::Spool { .. } => spool::DAMAGED,
    }
}

impl Inputs {
    pub fn open(sources: &[Source], settings: &Settings) -> Result<Self, Error> {
        let pipeline = &settings.pipeline;
        let (mut journal, checkpoint) = Journal::open(&settings.folder, pipeline)?;
        let mode = match settings.mode {
            RunMode::Follow => ReadMode::Following,
            RunMode::Once => ReadMode::Finishing,
        };
        let mut sets = file_sets(sources, settings);
        let on_claims: Vec<_> = sets.iter().filter(|set| set.reaches_a_claim()).collect();
        let awaits_claims =
            !on_claims.is_empty() && on_claims.iter().all(|set| !checkpoint.scanned_sets.contains(&set.name));
        sets.retain(|set| !(awaits_claims && set.reaches_a_claim()));
        let tailer = Tailer::start(pipeline, sets, checkpoint, mode, settings.max_open_files, &mut journal);
        let lost_events_at_start = journal.state().totals.lost;
        let mut inputs = Self {
            lost_events_at_start,
            journal,
            tailer,
            tasks: SourceTasks::new(pipeline),
            spool: None,
            awaits_claims,
            is_spools_turn: false,
        };
        inputs.configure_tasks(sources, settings)?;
        Ok(inputs)
    }

    pub fn configure(&mut self, sources: &[Source], settings: &Settings) -> Result<(), Error> {
        let mut sets = file_sets(sources, settings);
        sets.retain(|set| !(self.awaits_claims && set.reaches_a_claim()));
        self.tailer.configure(sets, &mut self.journal);
        self.configure_tasks(sources, settings)
    }

    pub fn awaits_claims(&self) -> bool {
        self.awaits_claims
    }

    /// Begins to read the files on claims.
    pub fn open_claims(&mut self, predecessor: Predecessor, sources: &[Source], settings: &Settings) {
        self.awaits_claims = false;
        self.tailer.configure_with_claims(file_sets(sources, settings), predecessor, &mut self.journal);
    }

    fn configure_tasks(&mut self, sources: &[Source], settings: &Settings) -> Result<(), Error> {
        let folder = settings.folder.join("spool");
        let needs_spool = sources.iter().any(|source| source_tasks::needs_spool(source, settings));
        if self.spool.is_none() && (needs_spool || folder.exists()) {
            self.spool = Some(Spool::open(&folder, &settings.pipeline, &mut self.journal)?);
        }
        self.tasks.want(sources.iter().filter(|source| source_tasks::runs_as_task(source, settings)));
        Ok(())
    }

    /// Starts the tasks that are wanted and not running.
    pub fn start_tasks(&mut self, settings: &Settings) -> Result<(), Error> {
        let spool = self.spool.as_ref().map(Spool::queue);
        let started = self.tasks.start(|source| source_tasks::start(source, spool, settings));
        started.map_err(|(source, error)| Error::Source(source, error))
    }

    /// Returns when there may be something to do. It is safe to cancel.
    pub async fn wait(&mut self, capacity: Capacity) {
        let position = self.journal.state().spool_position();
        let spool = OptionFuture::from(self.spool.as_mut().map(|spool| spool.wait(position)));
        tokio::select! {
            biased;
            () = self.tailer.wait() => {}
            Some(()) = spool, if capacity == Capacity::Available => {}
        }
    }

    /// The files and the spool take turns at being asked first.
    pub fn read(&mut self) -> Option<NewRange> {
        self.is_spools_turn = !self.is_spools_turn;
        if self.is_spools_turn {
            self.read_spool().or_else(|| self.tailer.read(&mut self.journal))
        } else {
            self.tailer.read(&mut self.journal).or_else(|| self.read_spool())
        }
    }

    fn read_spool(&mut self) -> Option<NewRange> {
        self.spool.as_mut()?.read(&mut self.journal)
    }

    pub fn reread(&mut self, range: &Range) -> Reread {
        match range {
            Range::File(range) => self.tailer.reread(range, &mut self.journal),
            Range::Spool { from, to } => self.spool.as_ref().map_or(Reread::Gone, |spool| spool.reread(*from, *to)),
        }
    }

    pub fn settle(&mut self, id: u64) {
        self.close_file_range(id);
        self.journal.record(Change::RangeSettled(id));
    }

    pub fn give_up(&mut self, id: u64, range: &Range) {
        self.close_file_range(id);
        self.journal.lose_range(id, loss_reason(range));
        if let Range::File(range) = range {
            self.tailer.note_lost_range(range, &mut self.journal);
        }
    }

    /// Whether something was lost since the start, cannot be read now, or has ended badly.
    pub fn has_failed(self) -> bool {
        let has_lost_events = self.journal.state().totals.lost > self.lost_events_at_start;
        has_lost_events || self.tailer.has_failures() || !self.tasks.ended_well()
    }

    fn close_file_range(&mut self, id: u64) {
        if let Some(file) = self.journal.state().pending.get(&id).and_then(PendingRange::file) {
            self.tailer.close_range(file);
        }
    }

    /// Returns the spilled ranges that are in memory again.
    pub fn load_spilled(&mut self) -> Vec<(u64, PendingRange)> {
        match self.journal.load_spilled() {
            SpillLoad::Ranges(ranges) => return ranges,
            SpillLoad::Lost => self.tailer.rewind(|file| self.journal.state().ranges_of(file)),
            SpillLoad::Nothing => {}
        }
        Vec::new()
    }

    pub fn write_journal(&mut self) {
        self.journal.write(|| self.tailer.checkpoint());
    }

    pub fn sync_journal(&mut self) {
        self.journal.sync(|| self.tailer.checkpoint());
    }

    pub fn release_spool(&self) {
        if let Some(spool) = &self.spool {
            spool.release(self.journal.state());
        }
    }

    pub fn is_all_read(&self) -> bool {
        !self.awaits_claims
            && self.tailer.is_drained()
            && self.tasks.is_finished()
            && self.spool.as_ref().is_none_or(|spool| spool.is_drained(self.journal.state()))
    }

    pub fn last_write(&self) -> Instant {
        let in_files = self.tailer.last_write();
        self.spool.as_ref().map_or(in_files, |spool| in_files.max(spool.last_write()))
    }
}
