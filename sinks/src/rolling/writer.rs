//! Puts each event in its file, and publishes the files that are due.

use millrace_common::{alarm::Alarm, disk, expiring_fault::ExpiringFault};
use millrace_crds::{FileFormat, RollingFiles, report::Component};
use millrace_event::time;
use std::{
    collections::HashMap,
    path::PathBuf,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    encoder::FileEncoder,
    format::{BlockWriter, extension},
    staging::{Backend, Block, HEARTBEAT, Place, Staging},
    state::{OpenFile, State},
    store::StoreError,
};
use crate::{
    contract::{DiskThreads, NOT_QUEUED, Request, SetupError, SinkEnvironment},
    naming::{self, NameNumbers},
};

/// Past this many unfinished files, those that have been idle longest are published.
const MAX_OPEN: usize = 128;
/// Even with no limit on its age, a file that gets no more events is published.
const IDLE_LIMIT: Duration = Duration::from_secs(3600);
const LONGEST_PREFIX: usize = 180;

pub enum Step<'a> {
    Write(Request<'a, FileEncoder>),
    /// Only publishes what is due.
    Roll,
    Close,
}

pub struct Writer {
    config: RollingFiles,
    /// The fixed part of the sink's path.
    base: String,
    blocks: BlockWriter,
    state: State,
    state_path: PathBuf,
    threads: DiskThreads,
    largest_in_memory: u64,
    address: Option<String>,
    /// For files under an earlier path, those of dead writers, and those in an earlier store. The sink's own alarm is
    /// the driver's.
    left_behind: Alarm,
    unadopted: Alarm,
    stranded: ExpiringFault,
    /// The store is known to agree with `state`.
    is_restored: bool,
    next_heartbeat: Instant,
    /// After an outage the other writers look dead, until they are back too.
    adopt_from: Instant,
}

/// What one request adds to a file.
struct Addition {
    number: u64,
    file: OpenFile,
    /// The events, by their index in the batch.
    indices: Vec<usize>,
}

impl Writer {
    /// The queue has had `queue_end` events so far.
    pub fn open(
        config: RollingFiles,
        base: String,
        state_path: PathBuf,
        environment: &SinkEnvironment,
        queue_end: u64,
    ) -> Result<Self, SetupError> {
        let mut state = State::read(&state_path)?.unwrap_or_else(State::of_new_writer);
        if state.written_to > queue_end {
            // This is another queue than the one that was counted in.
            state.written_to = 0;
        }
        let are_back = state.left_behind.extract_if(.., |_, file| file.base.as_ref() == Some(&base));
        state.open.extend(are_back);
        state_path.parent().map(disk::make_private_folder).transpose()?;
        state.save(&state_path)?;
        let blocks = BlockWriter::new(config.format, config.compression, state.writer);
        let now = Instant::now();
        let alarm =
            || Alarm::new(&environment.pipeline, Component::Other(format!("files of sink {}", environment.name)));
        Ok(Self {
            config,
            base,
            blocks,
            state,
            state_path,
            threads: environment.disk_threads.clone(),
            largest_in_memory: super::largest_in_memory(environment),
            address: None,
            left_behind: alarm(),
            unadopted: alarm(),
            stranded: ExpiringFault::of_loss(alarm()),
            is_restored: false,
            next_heartbeat: now,
            adopt_from: now,
        })
    }

    pub fn next_maintenance(&self) -> Instant {
        let soonest = self.state.open.values().map(|file| self.time_left(file)).min();
        self.next_heartbeat.min(Instant::now() + soonest.unwrap_or(HEARTBEAT).min(HEARTBEAT))
    }

    pub async fn step(&mut self, backend: Arc<impl Backend>, step: Step<'_>) -> Result<(), StoreError> {
        self.address = backend.address();
        let place = Place { base: self.base.clone(), writer: self.state.writer, threads: self.threads.clone() };
        let result = self.try_step(&backend.staging(place), step).await;
        self.is_restored &= result.is_ok();
        result
    }

    pub fn note_outage(&mut self) {
        self.adopt_from = Instant::now() + 3 * HEARTBEAT;
    }

    async fn try_step(&mut self, staging: &impl Staging, step: Step<'_>) -> Result<(), StoreError> {
        if !self.is_restored {
            self.restore(staging).await?;
        }
        match step {
            Step::Write(request) => self.write(staging, &request).await?,
            Step::Roll => {}
            Step::Close => {
                self.publish(staging, self.state.open.keys().copied().collect()).await?;
                self.publish_left_behind(staging).await;
                staging.leave().await;
                return self.save(self.state.clone()).await;
            }
        }
        self.publish(staging, self.due_files(staging)).await?;
        if self.next_heartbeat <= Instant::now() {
            self.next_heartbeat = Instant::now() + HEARTBEAT;
            staging.heartbeat().await?;
            self.publish_left_behind(staging).await;
            if self.adopt_from <= Instant::now() {
                self.unadopted.watch(staging.adopt_abandoned().await?.first().map_or(Ok(()), Err));
            }
        }
        Ok(())
    }

    async fn restore(&mut self, staging: &impl Staging) -> Result<(), StoreError> {
        let lengths = self.state.open.iter().map(|(&number, file)| (number, file.length)).collect();
        let present = staging.restore(&lengths, self.state.next_number).await?;
        // Those under this path and in this store were published by us, or by a writer that took us for dead.
        for (number, file) in self.state.open.extract_if(.., |number, _| !present.contains(number)) {
            if let Some(earlier) = file.address.as_ref().filter(|_| file.address != self.address) {
                let base = file.base.unwrap_or_default();
                self.stranded.raise(format_args!(
                    "unfinished files may be left in {base}/.millrace at {earlier}; any sink that writes there publishes them"
                ));
            } else if file.base.as_ref() != Some(&self.base) {
                self.state.left_behind.insert(number, file);
            }
        }
        self.is_restored = true;
        Ok(())
    }

    async fn save(&mut self, state: State) -> Result<(), StoreError> {
        let path = self.state_path.clone();
        self.state = self.threads.run(move || state.save(&path).map(|()| state)).await?;
        Ok(())
    }

    /// The earlier path may have been given up because it fails, so this holds up nothing else.
    async fn publish_left_behind(&mut self, staging: &impl Staging) {
        let published = staging.publish_from_earlier_paths(&self.state.left_behind).await;
        let describe = |error| format!("cannot publish the files that it began under an earlier path: {error}");
        if self.left_behind.watch(published.map_err(describe)).is_some() {
            self.state.left_behind.clear();
        }
    }

    async fn publish(&mut self, staging: &impl Staging, numbers: Vec<u64>) -> Result<(), StoreError> {
        for number in numbers {
            if let Some(file) = self.state.open.get(&number) {
                staging.publish(number, file).await?;
            }
            self.state.open.remove(&number);
        }
        Ok(())
    }

    fn due_files(&self, staging: &impl Staging) -> Vec<u64> {
        let mut idlest_first: Vec<_> = self.state.open.iter().collect();
        idlest_first.sort_by_key(|(_, file)| file.written_at);
        let excess = idlest_first.len().saturating_sub(MAX_OPEN);
        let ranked = idlest_first.into_iter().enumerate();
        let due = ranked.filter(|&(rank, (&number, file))| rank < excess || self.is_due(staging, number, file));
        due.map(|(_, (&number, _))| number).collect()
    }

    fn is_due(&self, staging: &impl Staging, number: u64, file: &OpenFile) -> bool {
        let fills_memory = file.format == Some(FileFormat::Parquet) && file.length >= self.largest_in_memory;
        self.is_full(file) || self.is_old(file) || fills_memory || staging.is_due(number)
    }

    #[inline]
    fn is_full(&self, file: &OpenFile) -> bool {
        let size = self.config.roll.size.0;
        let count = u64::from(self.config.roll.count);
        size > 0 && file.size >= size || count > 0 && file.events >= count
    }

    fn suffix(&self) -> &str {
        self.config.file_suffix.as_deref().unwrap_or(extension(self.config.format, self.config.compression))
    }

    fn is_old(&self, file: &OpenFile) -> bool {
        let has_other_format = !file.destination.ends_with(self.suffix())
            || file.format.map_or(self.config.file_suffix.is_some(), |format| format != self.config.format)
            || file.compression != self.config.compression;
        has_other_format || self.time_left(file).is_zero()
    }

    /// Until it is published for its age, or for being idle.
    fn time_left(&self, file: &OpenFile) -> Duration {
        let since = |time: i64| Duration::from_nanos((time::now() - time).max(0) as u64);
        let interval = self.config.roll.interval.0;
        let idle = self.config.roll.idle.map_or(IDLE_LIMIT.max(interval), |idle| idle.0);
        let while_idle = idle.saturating_sub(since(file.written_at));
        if interval.is_zero() { while_idle } else { while_idle.min(interval.saturating_sub(since(file.opened_at))) }
    }

    async fn write(&mut self, staging: &impl Staging, request: &Request<'_, FileEncoder>) -> Result<(), StoreError> {
        let mut state = self.state.clone();
        let additions = self.assign(staging, request, &mut state);
        if additions.is_empty() {
            return Ok(());
        }
        let mut blocks = Vec::new();
        for Addition { number, mut file, indices } in additions {
            let events = indices.len() as u64;
            let offset = file.length;
            let bytes = self.blocks.block(request.batch.gather(indices), events, offset);
            file.length += bytes.len() as u64;
            blocks.push(Block { number, offset, bytes, target: file.target() });
            state.open.insert(number, file);
        }
        staging.append(blocks).await?;
        self.save(state).await
    }

    /// Chooses the file of each event that is not yet written, and counts it in `state`.
    fn assign(&self, staging: &impl Staging, request: &Request<'_, FileEncoder>, state: &mut State) -> Vec<Addition> {
        let NameNumbers { names: stems, of_event: stem_of, .. } = &request.batch.encoder.stems;
        let usable = self.state.open.iter().filter(|&(&number, file)| !self.is_due(staging, number, file));
        let mut usable: HashMap<_, _> = usable.map(|(&number, file)| (file.stem.as_bytes(), (number, file))).collect();
        let now = time::now();
        let mut additions = Vec::<Addition>::new();
        // For each stem, the place in `additions` of the file that takes its events.
        let mut current = vec![None; stems.len()];
        for event in request.events().filter(|event| event.position >= self.state.written_to) {
            let stem = stem_of[event.index] as usize;
            let at = *current[stem].get_or_insert_with(|| {
                let (number, file) = match usable.remove(&stems[stem][..]) {
                    Some((number, file)) => (number, file.clone()),
                    None => self.new_file(state, &stems[stem], now),
                };
                additions.push(Addition { number, file: OpenFile { written_at: now, ..file }, indices: Vec::new() });
                additions.len() - 1
            });
            let Addition { file, indices, .. } = &mut additions[at];
            indices.push(event.index);
            file.events += 1;
            file.size += event.bytes.len() as u64;
            if self.is_full(file) {
                current[stem] = None;
            }
            if event.position != NOT_QUEUED {
                state.written_to = event.position + 1;
            }
        }
        additions
    }

    /// Names sort by when their files were opened.
    fn new_file(&self, state: &mut State, stem: &[u8], now: i64) -> (u64, OpenFile) {
        let number = state.next_number;
        state.next_number += 1;
        let stem = String::from_utf8_lossy(stem).into_owned();
        let (folder, prefix) = stem.rsplit_once('/').expect("a slash was put there");
        let mut prefix = prefix.to_owned();
        naming::shorten(&mut prefix, LONGEST_PREFIX);
        let name = format!("{prefix}.{}-{:012x}-{number:06}{}", now / 1_000_000, state.writer, self.suffix());
        let file = OpenFile {
            destination: format!("{}/{name}", folder.trim_end_matches('/')),
            stem,
            base: Some(self.base.clone()),
            address: self.address.clone(),
            format: Some(self.config.format),
            compression: self.config.compression,
            length: 0,
            events: 0,
            size: 0,
            opened_at: now,
            written_at: now,
        };
        (number, file)
    }
}
