//! The checkpoint: a [`State`] and the changes since, one to a line in the file `journal`.
//!
//! A line is a CRC-32 in hex, a space, and JSON. The first is `{"version": 1, "state": …}`. Each change is written
//! before what it describes is sent, so a killed process loses none. Syncs come every few seconds: after a power
//! failure the state is a little old, which repeats events under the same ids and loses none.

mod shelf;
mod state;

pub use state::{Change, Range, State, Stream, Ticket};

use millrace_common::{
    alarm::Alarm,
    disk::{self, DiskError, IoContext},
};
use millrace_crds::report::Component;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use crate::Error;

const VERSION: u32 = 1;
const SYNC_EVERY: Duration = Duration::from_secs(5);
const RETRY_EVERY: Duration = Duration::from_secs(1);
const REWRITE_FROM: usize = 1 << 20;

#[derive(Serialize, Deserialize)]
struct Snapshot<S> {
    version: u32,
    state: S,
}

pub struct Journal {
    state: State,
    path: PathBuf,
    /// `None` while the file is behind `state`, after a failed write.
    file: Option<File>,
    unwritten: Vec<u8>,
    /// The bytes that may be appended before the file is rewritten.
    room: usize,
    is_unsynced: bool,
    last_sync: Instant,
    /// There was a state, and it could not be read.
    pub was_lost: bool,
    /// Shelves whose files go once the journal is synced.
    emptied_shelves: Vec<u64>,
    alarm: Alarm,
    _claim: File,
}

fn write_line(out: &mut Vec<u8>, value: &impl Serialize) {
    let start = out.len();
    out.extend_from_slice(b"00000000 ");
    serde_json::to_writer(&mut *out, value).expect("the state is plain data");
    let checksum = crc32fast::hash(&out[start + 9..]);
    write!(&mut out[start..start + 8], "{checksum:08x}").expect("eight digits fit");
    out.push(b'\n');
}

fn read_line<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    let (checksum, json) = line.strip_suffix(b"\n")?.split_at_checked(9)?;
    let checksum = u32::from_str_radix(str::from_utf8(checksum).ok()?.trim_end(), 16).ok()?;
    serde_json::from_slice(json).ok().filter(|_| checksum == crc32fast::hash(json))
}

enum Loaded {
    Absent,
    Damaged,
    State(Box<State>),
}

fn load(path: &Path) -> Result<Loaded, Error> {
    let bytes = match fs::read(path).io_context("read", path) {
        Err(error) if error.is_not_found() => return Ok(Loaded::Absent),
        bytes => bytes?,
    };
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let first = lines.next().unwrap_or_default();
    if read_line::<Snapshot<serde::de::IgnoredAny>>(first).is_some_and(|snapshot| snapshot.version > VERSION) {
        return Err(Error::Newer(path.into()));
    }
    let Some(Snapshot { mut state, .. }) = read_line::<Snapshot<State>>(first) else {
        tracing::warn!("{} is damaged; some events may be sent again, under the same ids", path.display());
        return Ok(Loaded::Damaged);
    };
    for (number, line) in (2..).zip(lines) {
        let Some(change) = read_line(line) else {
            tracing::warn!(
                "{} is damaged from line {number}; some events may be sent again, under the same ids",
                path.display()
            );
            break;
        };
        state.apply(change);
    }
    Ok(Loaded::State(state.into()))
}

impl Journal {
    pub fn open(folder: &Path, pipeline: &str) -> Result<Self, Error> {
        let claim = disk::lock_folder(folder)?;
        let path = folder.join("journal");
        let loaded = match (load(&path)?, path.with_extension("previous")) {
            (Loaded::Absent, previous) => load(&previous)?,
            (Loaded::Damaged, previous) => {
                let _ = fs::rename(&path, path.with_extension("damaged"));
                Some(load(&previous)?).filter(|it| matches!(it, Loaded::State(_))).unwrap_or(Loaded::Damaged)
            }
            (state, _) => state,
        };
        let mut journal = Self {
            was_lost: matches!(loaded, Loaded::Damaged),
            state: match loaded {
                Loaded::State(state) => *state,
                _ => State { sender: millrace_common::random_id().max(1), ..State::default() },
            },
            path,
            file: None,
            unwritten: Vec::new(),
            room: 0,
            is_unsynced: true,
            last_sync: Instant::now(),
            emptied_shelves: Vec::new(),
            alarm: Alarm::new(pipeline, Component::Checkpoint),
            _claim: claim,
        };
        journal.sync();
        Ok(journal)
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn new_id(&mut self) -> u64 {
        self.state.next_id += 1;
        self.state.next_id - 1
    }

    pub fn record(&mut self, change: Change) {
        if self.file.is_some() {
            write_line(&mut self.unwritten, &change);
        }
        self.state.apply(change);
        self.is_unsynced = true;
    }

    /// Changes a stream and records all of it.
    pub fn update(&mut self, id: u64, change: impl FnOnce(&mut Stream)) {
        if let Some(mut stream) = self.state.streams.get(&id).cloned() {
            change(&mut stream);
            self.record(Change::Stream(id, stream));
        }
    }

    /// For changes that are found again if they are lost. They are saved with the stream's next [`Self::update`].
    pub fn unrecorded(&mut self, id: u64) -> &mut Stream {
        self.state.streams.get_mut(&id).expect("the tailer and the journal have the same streams")
    }

    /// Writes what has been recorded. A failure is reported and stops nothing: the logs must still flow.
    pub fn write(&mut self) {
        if let Some(file) = self.file.as_mut().filter(|_| !self.unwritten.is_empty()) {
            self.room = self.room.saturating_sub(self.unwritten.len());
            if self.alarm.watch(file.write_all(&self.unwritten).io_context("write", &self.path)).is_none() {
                self.file = None;
            }
            self.unwritten.clear();
            self.unwritten.shrink_to(16 << 10);
        }
        if self.next_sync().is_some_and(|due| due <= Instant::now()) {
            self.sync();
        }
    }

    pub fn next_sync(&self) -> Option<Instant> {
        self.is_unsynced.then(|| self.last_sync + if self.file.is_some() { SYNC_EVERY } else { RETRY_EVERY })
    }

    pub fn sync(&mut self) {
        let synced = match self.file.take().filter(|_| self.room > 0 && self.unwritten.is_empty()) {
            Some(file) => file.sync_data().io_context("sync", &self.path).map(|()| file),
            None => self.rewrite(),
        };
        self.file = self.alarm.watch(synced);
        self.is_unsynced = self.file.is_none();
        self.last_sync = Instant::now();
        if self.file.is_some() {
            self.delete_emptied_shelves();
        }
    }

    fn rewrite(&mut self) -> Result<File, DiskError> {
        self.unwritten = Vec::new();
        let mut line = Vec::new();
        write_line(&mut line, &Snapshot { version: VERSION, state: &self.state });
        // Where there are no hard links there is no spare copy, and damage costs a longer repeat.
        if self.path.exists() {
            let previous = self.path.with_extension("previous");
            let _ = fs::remove_file(&previous);
            let _ = fs::hard_link(&self.path, previous);
        }
        self.room = REWRITE_FROM.max(2 * line.len());
        disk::replace(&self.path, &line)
    }
}

pub mod as_base64 {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests;
