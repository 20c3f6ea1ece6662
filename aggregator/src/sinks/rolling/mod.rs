//! Rolling files, on a local disk or in HDFS.
//!
//! A file grows in the writer's own hidden folder (`staging`) and is published by a rename. Each chunk is appended
//! to its files, and then the writer's `State` is saved with their lengths and the last event written. After any
//! failure or restart the files are cut back to that state, so each event is in them once and no line is torn.

mod format;
mod local;
mod staging;
mod store;
mod webhdfs;

pub use local::Local;
pub use webhdfs::WebHdfs;

use millrace_common::{
    backoff::Backoff,
    disk::{self, IoContext},
};
use millrace_crds::{FileCompression, RollingFiles};
use millrace_event::time;
use millrace_sinks::naming;
use millrace_transform::template::Template;
use serde::{Deserialize, Serialize};
use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use super::VALIDATED;
use crate::{
    SinkError,
    feed::{Feed, RETRY_CAP, Work},
};
use format::Encoder;
use staging::Staging;
use store::{Store, StoreError};

const VERSION: u32 = 1;
/// Past this many unfinished files, those that have been idle longest are published.
const MOST_OPEN: usize = 128;
/// Even with no limit on its age, a file that gets no more events is published.
const IDLE_LIMIT: Duration = Duration::from_secs(3600);
const TICK: Duration = Duration::from_millis(250);
const LONGEST_PREFIX: usize = 180;

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct State {
    version: u32,
    /// Names its staging folder, and makes its files' names unique.
    writer: u64,
    next_number: u64,
    /// The queue's events before this one are in the files.
    written_to: u64,
    open: BTreeMap<u64, OpenFile>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct OpenFile {
    /// The folder and the prefix of the events that go in it.
    stem: String,
    destination: String,
    /// An Avro file's name does not tell.
    compression: FileCompression,
    length: u64,
    events: u64,
    /// Before compression.
    size: u64,
    opened_at: i64,
    written_at: i64,
}

pub struct Writer<S> {
    spec: RollingFiles,
    folder: Template,
    prefix: Template,
    encoder: Encoder,
    staging: Staging<S>,
    state: State,
    state_path: PathBuf,
    /// The store is known to agree with `state`.
    is_restored: bool,
}

impl<S: Store> Writer<S> {
    /// `own_folder` is for the state. The queue has `end` events so far.
    pub fn open(spec: RollingFiles, store: S, own_folder: &Path, end: u64) -> Result<Self, SinkError> {
        disk::make_private_folder(own_folder)?;
        let state_path = own_folder.join("files.json");
        let saved = match std::fs::read(&state_path).io_context("read", &state_path) {
            Err(error) if error.is_not_found() => None,
            bytes => serde_json::from_slice::<State>(&bytes?)
                .inspect_err(|error| tracing::warn!("{} is damaged: {error}", state_path.display()))
                .ok(),
        };
        let fresh = || State {
            version: VERSION,
            writer: millrace_common::random_id() >> 16,
            next_number: 1,
            written_to: 0,
            open: BTreeMap::new(),
        };
        let mut state = saved.unwrap_or_else(fresh);
        if state.version > VERSION {
            return Err(SinkError::Setup(format!("{} was written by a newer release", state_path.display())));
        }
        if state.written_to > end {
            // This is another queue than the one that was counted in.
            state.written_to = 0;
        }
        let folder = Template::new(&spec.path).expect(VALIDATED);
        let prefix = Template::new(&spec.file_prefix).expect(VALIDATED);
        let staging = Staging::new(store, naming::fixed_folder(&folder), state.writer);
        let encoder = Encoder::new(spec.format, spec.compression, state.writer);
        let writer = Self { spec, folder, prefix, encoder, staging, state, state_path, is_restored: false };
        writer.save(&writer.state)?;
        Ok(writer)
    }

    fn save(&self, state: &State) -> Result<(), disk::DiskError> {
        disk::replace(&self.state_path, &serde_json::to_vec(state).expect("plain data")).map(drop)
    }

    pub async fn run(mut self, mut feed: Feed) {
        let outlet = feed.outlet.clone();
        let mut backoff = Backoff::up_to(RETRY_CAP);
        let mut work = None;
        let mut is_closing = false;
        let mut tend_at = Instant::now();
        let mut adopt_from = Instant::now();
        loop {
            let step = async {
                self.step(work.as_mut(), is_closing).await?;
                if tend_at <= Instant::now() && !is_closing {
                    tend_at = Instant::now() + staging::HEARTBEAT;
                    self.staging.tend(adopt_from <= Instant::now()).await?;
                }
                Ok::<_, StoreError>(())
            };
            if let Err(error) = step.await {
                // After an outage the other writers look dead, until they are back too.
                self.is_restored = false;
                adopt_from = Instant::now() + 3 * staging::HEARTBEAT;
                outlet.fail(error);
                backoff.wait().await;
                continue;
            }
            outlet.alarm.clear();
            backoff.reset();
            if let Some(work) = work.take() {
                Work::finish(work);
            }
            if is_closing {
                return self.staging.leave().await;
            }
            let wait = if self.state.open.is_empty() { staging::HEARTBEAT } else { TICK };
            if let Ok(next) = tokio::time::timeout(wait, feed.next(S::CHUNK_WEIGHT, S::PACE)).await {
                is_closing = next.is_none();
                work = next;
            }
        }
    }

    async fn step(&mut self, work: Option<&mut Work>, is_closing: bool) -> Result<(), StoreError> {
        if !self.is_restored {
            let lengths = self.state.open.iter().map(|(&number, file)| (number, file.length)).collect();
            let present = self.staging.restore(&lengths, self.state.next_number).await?;
            // The others were published, by us or by a writer that took us for dead.
            self.state.open.retain(|number, _| present.contains(number));
            self.is_restored = true;
        }
        if let Some(work) = work {
            self.write(work).await?;
        }
        let mut by_idleness: Vec<_> = self.state.open.iter().map(|(&number, file)| (file.written_at, number)).collect();
        by_idleness.sort();
        for (rank, &(_, number)) in by_idleness.iter().enumerate() {
            let file = &self.state.open[&number];
            if is_closing || by_idleness.len() - rank > MOST_OPEN || self.is_full(file) || self.is_old(file) {
                self.staging.publish(number, file.length, &file.destination).await?;
                self.state.open.remove(&number);
            }
        }
        Ok(())
    }

    fn is_full(&self, file: &OpenFile) -> bool {
        let size = self.spec.roll.size.0;
        let count = u64::from(self.spec.roll.count);
        size > 0 && file.size >= size || count > 0 && file.events >= count
    }

    fn is_old(&self, file: &OpenFile) -> bool {
        let since = |time: i64| Duration::from_nanos((time::now() - time).max(0) as u64);
        let interval = self.spec.roll.interval.0;
        let has_other_format =
            !file.destination.ends_with(self.encoder.extension()) || file.compression != self.spec.compression;
        has_other_format
            || !interval.is_zero() && since(file.opened_at) >= interval
            || since(file.written_at) >= IDLE_LIMIT.max(interval)
    }

    async fn write(&mut self, work: &mut Work) -> Result<(), StoreError> {
        let mut state = self.state.clone();
        let additions = self.encode(work, &mut state);
        let (first, count) = work.span();
        state.written_to = state.written_to.max(first + count as u64);
        if additions.is_empty() {
            return Ok(());
        }
        for (number, (events, bytes)) in additions {
            let file = state.open.get_mut(&number).expect("events are added to open files");
            let bytes = self.encoder.block(bytes, events, file.length == 0);
            file.length = self.staging.append(number, file.length, bytes, &file.destination).await?;
        }
        tokio::task::block_in_place(|| self.save(&state))?;
        self.state = state;
        Ok(())
    }

    /// Returns the events and their bytes for each file, which it opens in `state` as needed.
    fn encode(&mut self, work: &mut Work, state: &mut State) -> BTreeMap<u64, (u64, Vec<u8>)> {
        let usable = state.open.iter().filter(|(_, file)| !self.is_full(file) && !self.is_old(file));
        let mut current: HashMap<Vec<u8>, u64> =
            usable.map(|(&number, file)| (file.stem.clone().into_bytes(), number)).collect();
        let mut additions = BTreeMap::<_, (u64, Vec<u8>)>::new();
        let mut stem = Vec::new();
        let mut last = (Vec::new(), None);
        let now = time::now();
        let already = state.written_to.saturating_sub(work.span().0) as usize;
        work.for_each(|event, place| {
            if place < already {
                return;
            }
            stem.clear();
            self.folder.render_with(event, &mut stem, naming::write_path_part);
            stem.push(b'/');
            self.prefix.render_with(event, &mut stem, naming::write_path_part);
            let known = if stem == last.0 { last.1 } else { current.get(&stem).copied() };
            let number = known.unwrap_or_else(|| {
                let number = self.open_file(state, &stem, now);
                current.insert(stem.clone(), number);
                number
            });
            let (events, bytes) = additions.entry(number).or_default();
            let file = state.open.get_mut(&number).expect("it is open");
            let before = bytes.len();
            self.encoder.write(event, bytes);
            (*events, file.events, file.written_at) = (*events + 1, file.events + 1, now);
            file.size += (bytes.len() - before) as u64;
            std::mem::swap(&mut stem, &mut last.0);
            last.1 = Some(number).filter(|_| !self.is_full(file));
            if last.1.is_none() {
                current.remove(&last.0);
            }
        });
        additions
    }

    /// Names sort by when their files were opened.
    fn open_file(&self, state: &mut State, stem: &[u8], now: i64) -> u64 {
        let stem = String::from_utf8_lossy(stem).into_owned();
        let number = state.next_number;
        let (folder, prefix) = stem.rsplit_once('/').expect("a slash was put there");
        let mut prefix = prefix.to_owned();
        naming::shorten(&mut prefix, LONGEST_PREFIX);
        let name =
            format!("{prefix}.{}-{:012x}-{number:06}{}", now / 1_000_000, state.writer, self.encoder.extension());
        let destination = format!("{}/{name}", folder.trim_end_matches('/'));
        state.open.insert(
            number,
            OpenFile {
                stem,
                destination,
                compression: self.spec.compression,
                length: 0,
                events: 0,
                size: 0,
                opened_at: now,
                written_at: now,
            },
        );
        state.next_number += 1;
        number
    }
}
