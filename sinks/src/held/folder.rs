//! Held events in the sink's folder, as `held/DESTINATION.NUMBER.COUNT`, where `DESTINATION` is a hash.
//!
//! A file is zstd frames of dead letters, one to a line. It is renamed after each append, and only its first `COUNT`
//! letters count, so one that is torn by a crash needs no repair.

use millrace_common::{
    disk::{self, DiskError, IoContext},
    lock,
};
use std::{
    collections::{BTreeMap, VecDeque},
    fs::{self, File, OpenOptions},
    io::{self, Write},
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
};
use xxhash_rust::xxh3::xxh3_64;

use super::{Destinations, HeldStore, Reply, Tally};
use crate::{
    contract::{DiskThreads, RequestError, SetupError, Sink, SinkEnvironment},
    dead_letters::DeadLetter,
    driver::Sender,
};

/// Before compression. A file is read whole, and offered whole to its destination.
const FULL_FILE: usize = 512 << 10;

pub struct HeldFolder {
    files: Arc<Mutex<Files>>,
    threads: DiskThreads,
}

#[derive(Clone, Copy, PartialEq)]
pub struct HeldFile {
    destination: u64,
    number: u64,
    count: usize,
    /// What may still be added to it, before compression.
    room: usize,
    length: u64,
}

struct Files {
    folder: PathBuf,
    /// Not before the first use, as the sink's predecessor may still be running.
    is_listed: bool,
    by_destination: BTreeMap<u64, VecDeque<HeldFile>>,
    /// The one that is being sent, and so must not grow.
    in_hand: Option<HeldFile>,
    /// They stay counted, and are tried again after a restart.
    unreadable: Vec<HeldFile>,
    next_number: u64,
}

fn hash(destination: &Option<String>) -> u64 {
    xxh3_64(destination.as_deref().unwrap_or_default().as_bytes())
}

impl HeldFile {
    fn name(&self) -> String {
        format!("{:016x}.{}.{}", self.destination, self.number, self.count)
    }

    fn read(&self, path: &Path) -> Result<Vec<DeadLetter>, SetupError> {
        let frames = File::open(path).and_then(zstd::Decoder::new).io_context("read", path)?;
        let letters = DeadLetter::read_all(frames, self.count, path)?;
        if letters.len() < self.count {
            let cause = io::Error::other(format!("it has only {} of its {} events", letters.len(), self.count));
            Err(cause).io_context("read", path)?
        }
        Ok(letters)
    }

    fn named(name: &str) -> Option<Self> {
        let mut parts = name.splitn(3, '.');
        let destination = u64::from_str_radix(parts.next()?, 16).ok()?;
        let number = parts.next()?.parse().ok()?;
        Some(Self { destination, number, count: parts.next()?.parse().ok()?, room: 0, length: 0 })
    }
}

impl Files {
    fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            is_listed: false,
            by_destination: BTreeMap::new(),
            in_hand: None,
            unreadable: Vec::new(),
            next_number: 0,
        }
    }

    fn list(&mut self) -> Result<(), DiskError> {
        if self.is_listed {
            return Ok(());
        }
        let names = if self.folder.is_dir() { disk::names(&self.folder)? } else { Vec::new() };
        let mut files: Vec<_> = names.iter().filter_map(|name| HeldFile::named(name)).collect();
        files.sort_by_key(|file| file.number);
        self.next_number = files.last().map_or(0, |file| file.number + 1);
        for mut file in files {
            file.length = fs::metadata(self.folder.join(file.name())).map_or(0, |metadata| metadata.len());
            self.by_destination.entry(file.destination).or_default().push_back(file);
        }
        self.is_listed = true;
        Ok(())
    }

    fn all(&self) -> impl Iterator<Item = &HeldFile> {
        self.by_destination.values().flatten().chain(&self.in_hand).chain(&self.unreadable)
    }

    /// Held events take no more than half of the room, as the queue and the rest of the host need some too.
    fn require_room(&self) -> Result<(), DiskError> {
        let disk = rustix::fs::statvfs(&self.folder).io_context("look at", &self.folder)?;
        if self.all().map(|file| file.length).sum::<u64>() < disk.f_bavail.saturating_mul(disk.f_frsize) {
            return Ok(());
        }
        Err(io::Error::other("they have taken half of the disk's free space")).io_context("add to", &self.folder)
    }

    fn add(&mut self, letters: &[DeadLetter]) -> Result<(), DiskError> {
        let mut lines = BTreeMap::<u64, (usize, String)>::new();
        for letter in letters {
            let destination = hash(&letter.destination);
            let (count, text) = lines.entry(destination).or_default();
            *count += 1;
            *text += &(letter.to_json() + "\n");
            if text.len() >= FULL_FILE {
                let (count, text) = lines.remove(&destination).unwrap_or_default();
                self.append(destination, count, &text)?;
            }
        }
        lines.into_iter().try_for_each(|(destination, (count, text))| self.append(destination, count, &text))
    }

    fn append(&mut self, destination: u64, count: usize, lines: &str) -> Result<(), DiskError> {
        let files = self.by_destination.entry(destination).or_default();
        let old = files.pop_back_if(|file| file.room >= lines.len()).unwrap_or_else(|| {
            self.next_number += 1;
            HeldFile { destination, number: self.next_number - 1, count: 0, room: FULL_FILE, length: 0 }
        });
        let mut new = HeldFile { count: old.count + count, room: old.room.saturating_sub(lines.len()), ..old };
        let path = self.folder.join(old.name());
        let mut write = || {
            let frame = zstd::bulk::compress(lines.as_bytes(), 1)?;
            new.length += frame.len() as u64;
            let mut file = OpenOptions::new().append(true).create(old.count == 0).open(&path)?;
            file.write_all(&frame)?;
            file.sync_data()?;
            fs::rename(&path, self.folder.join(new.name()))
        };
        let written = write().io_context("write", &path);
        match written {
            Ok(()) => files.push_back(new),
            Err(_) if old.count == 0 => drop(fs::remove_file(&path)),
            Err(_) => files.push_back(HeldFile { room: 0, ..old }),
        }
        written.and_then(|()| disk::sync_folder(&self.folder))
    }

    fn take(&mut self, blocked: &[u64]) -> Result<Vec<DeadLetter>, SetupError> {
        self.put_back();
        self.by_destination.retain(|_, files| !files.is_empty());
        let mut open = self.by_destination.iter_mut().filter(|(destination, _)| !blocked.contains(destination));
        let Some(file) = open.next().and_then(|(_, files)| files.pop_front()) else { return Ok(Vec::new()) };
        self.in_hand = Some(file);
        let path = self.folder.join(file.name());
        if file.count == 0 {
            return self.replace(&[]).map_err(Into::into).and_then(|()| self.take(blocked));
        }
        file.read(&path).inspect_err(|_| self.unreadable.extend(self.in_hand.take()))
    }

    fn put_back(&mut self) {
        if let Some(file) = self.in_hand.take() {
            self.by_destination.entry(file.destination).or_default().push_back(file);
        }
    }

    /// Leaves only `kept` of the file in hand.
    fn replace(&mut self, kept: &[DeadLetter]) -> Result<(), DiskError> {
        let Some(file) = self.in_hand else { return Ok(()) };
        if !kept.is_empty() && kept.len() == file.count {
            self.put_back();
            return Ok(());
        }
        self.add(kept)?;
        let path = self.folder.join(file.name());
        fs::remove_file(&path).io_context("delete", &path)?;
        self.in_hand = None;
        Ok(())
    }
}

impl HeldFolder {
    pub fn new(environment: &SinkEnvironment) -> Self {
        let files = Files::new(environment.folder.join("held"));
        Self { files: Arc::new(Mutex::new(files)), threads: environment.disk_threads.clone() }
    }

    fn with_files<T: Send + 'static>(
        &self,
        act: impl FnOnce(&mut Files) -> Result<T, RequestError> + Send + 'static,
    ) -> Reply<'_, T> {
        let files = self.files.clone();
        let operation = move || {
            let mut files = lock(&files);
            files.list()?;
            act(&mut files)
        };
        Box::pin(self.threads.run(operation))
    }
}

impl<S: Sink> HeldStore<S> for HeldFolder {
    fn hold(&self, _: &Sender<S>, _: u64, letters: &[DeadLetter]) -> Reply<'_, ()> {
        let letters = letters.to_vec();
        self.with_files(move |files| {
            if !files.folder.is_dir() {
                disk::make_private_folder(&files.folder)?;
                files.folder.ancestors().skip(1).take(3).try_for_each(disk::sync_folder)?;
            }
            files.require_room()?;
            Ok(files.add(&letters)?)
        })
    }

    fn count(&self, _: &Sender<S>, _: u64) -> Reply<'_, Option<Tally>> {
        self.with_files(|files| {
            if !files.folder.try_exists().io_context("look at", &files.folder)? {
                *files = Files::new(files.folder.clone());
                return Ok(None);
            }
            let count = files.all().map(|file| file.count as u64).sum();
            Ok(Some(Tally { own: count, all: count }))
        })
    }

    fn next(&self, _: &Sender<S>, blocked: &Destinations) -> Reply<'_, Vec<DeadLetter>> {
        let blocked: Vec<_> = blocked.iter().map(hash).collect();
        self.with_files(move |files| Ok(files.take(&blocked)?))
    }

    fn remove_all_but(&self, _: &Sender<S>, kept: Vec<DeadLetter>) -> Reply<'_, ()> {
        self.with_files(move |files| Ok(files.replace(&kept)?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn letter(number: usize, index: u8, length: usize) -> DeadLetter {
        let document = serde_json::value::to_raw_value(&"x".repeat(length)).unwrap();
        DeadLetter {
            version: 1,
            destination: Some(index.to_string()),
            sink_digest: None,
            id: number.to_string(),
            reason: "".into(),
            document,
        }
    }

    fn open(folder: &Path) -> Files {
        let mut files = Files::new(folder.into());
        files.list().unwrap();
        files
    }

    #[test]
    fn a_file_that_is_cut_short_is_an_error_and_hides_no_other() {
        let folder = tempfile::tempdir().unwrap();
        let mut files = open(folder.path());
        files.add(&[letter(0, 0, 10)]).unwrap();
        let first = *files.all().next().unwrap();
        files.add(&[letter(1, 0, 10)]).unwrap();
        let path = folder.path().join(files.all().next().unwrap().name());
        OpenOptions::new().write(true).open(path).unwrap().set_len(first.length).unwrap();
        let mut files = open(folder.path());
        files.add(&[letter(2, 0, 10)]).unwrap();

        assert!(files.take(&[]).err().unwrap().to_string().contains("1 of its 2 events"));
        assert_eq!(files.take(&[]).unwrap()[0].id, "2");
        assert_eq!(files.all().map(|file| file.count).sum::<usize>(), 3);
    }

    proptest! {
        #![proptest_config(millrace_common::testing::seeded(12))]

        #[test]
        fn what_was_added_comes_back_once_through_crashes_that_tear_appends(
            steps in prop::collection::vec((0..3u8, prop::sample::select(vec![10, 200_000]), 1..4usize, any::<bool>()), 1..12),
        ) {
            let folder = tempfile::tempdir().unwrap();
            let mut files = open(folder.path());
            let mut added = 0;
            for (index, length, count, crashes) in steps {
                files.add(&(added..added + count).map(|number| letter(number, index, length)).collect::<Vec<_>>()).unwrap();
                added += count;
                if crashes {
                    let torn = &zstd::bulk::compress(b"{\"version\":1,\"id\":\"torn\"}", 1).unwrap()[..15];
                    for file in files.all() {
                        OpenOptions::new().append(true).open(folder.path().join(file.name())).unwrap().write_all(torn).unwrap();
                    }
                    files = open(folder.path());
                }
            }
            let mut found = Vec::new();
            while let [first, rest @ ..] = &files.take(&[]).unwrap()[..] {
                found.push(first.id.parse::<usize>().unwrap());
                files.replace(rest).unwrap();
            }
            found.sort();
            prop_assert_eq!(found, (0..added).collect::<Vec<_>>());
            prop_assert!(disk::names(folder.path()).unwrap().is_empty());
        }
    }
}
