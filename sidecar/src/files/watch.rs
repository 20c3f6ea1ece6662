//! Change notifications. They only make things quick: a scan finds whatever they miss.

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use std::{
    collections::{HashMap, HashSet},
    ffi::OsStr,
    fs::File,
    io,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
};
use tokio::net::unix::pipe::Receiver;

use crate::content::descriptor_path;

/// A writer could keep the events coming for ever.
const MAX_EVENTS_AT_ONCE: usize = 65_536;
/// A user may have as few as 128, and the agent shares its user with the kubelet.
const MAX_INSTANCES: usize = 32;
const FILE_FLAGS: WatchFlags = WatchFlags::MODIFY.union(WatchFlags::CLOSE_WRITE);

static INSTANCES: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, PartialEq)]
pub enum NameChange {
    /// Also by a move to this name.
    Created,
    MovedAway,
    Deleted,
}

pub enum WatchEvent {
    /// Of a file in a watched folder.
    Name(NameChange, PathBuf),
    /// Something else has happened in one.
    FolderChanged(PathBuf),
    Written(u64),
    /// A writer has closed this file.
    Closed(u64),
    /// Events were dropped.
    Overflow,
}

pub struct Watcher {
    /// Not a pipe, but waited for like one.
    inotify: Option<Receiver>,
    /// Links can give a folder several paths. Each is listed once for each owner that has it.
    folders: HashMap<i32, Vec<PathBuf>>,
    folders_by_owner: HashMap<String, Vec<(i32, PathBuf)>>,
    /// Two sources can follow one file, and the kernel gives both the same watch.
    files_by_watch: HashMap<i32, Vec<u64>>,
    watch_by_file: HashMap<u64, i32>,
    needs_polling: bool,
}

impl Drop for Watcher {
    fn drop(&mut self) {
        INSTANCES.fetch_sub(self.inotify.is_some().into(), Relaxed);
    }
}

fn open_inotify() -> io::Result<Receiver> {
    if INSTANCES.load(Relaxed) >= MAX_INSTANCES {
        return Err(io::Error::other("this process has its share of instances"));
    }
    Receiver::from_owned_fd_unchecked(inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?)
}

impl Watcher {
    pub fn new() -> Self {
        let inotify = open_inotify();
        if let Err(error) = &inotify {
            tracing::info!("polling for changes, as inotify is not available: {error}");
        }
        INSTANCES.fetch_add(inotify.is_ok().into(), Relaxed);
        Self {
            needs_polling: inotify.is_err(),
            inotify: inotify.ok(),
            folders: HashMap::new(),
            folders_by_owner: HashMap::new(),
            files_by_watch: HashMap::new(),
            watch_by_file: HashMap::new(),
        }
    }

    /// Whether something could not be watched.
    pub fn needs_polling(&self) -> bool {
        self.needs_polling
    }

    fn add(&mut self, path: impl rustix::path::Arg, flags: WatchFlags) -> Option<i32> {
        let added = inotify::add_watch(self.inotify.as_ref()?, path, flags);
        self.needs_polling |= added == Err(rustix::io::Errno::NOSPC);
        added.ok()
    }

    fn remove(&self, watch: i32) {
        if let Some(inotify) = &self.inotify {
            let _ = inotify::remove_watch(inotify, watch);
        }
    }

    /// Watches exactly these folders for `owner`. Returns whether any is new to it, and so may have changed unwatched.
    pub fn set_folders<'a>(&mut self, owner: &str, folders: impl Iterator<Item = &'a Path>) -> bool {
        let flags =
            WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE | WatchFlags::ATTRIB | WatchFlags::ONLYDIR;
        let watches: Vec<_> =
            folders.filter_map(|folder| Some((self.add(folder, flags)?, folder.to_owned()))).collect();
        for (watch, path) in &watches {
            self.folders.entry(*watch).or_default().push(path.clone());
        }
        let before = self.folders_by_owner.remove(owner).unwrap_or_default();
        let known: HashSet<_> = before.iter().map(|&(watch, _)| watch).collect();
        for (watch, path) in before {
            let Some(paths) = self.folders.get_mut(&watch) else { continue };
            paths.iter().position(|other| *other == path).map(|at| paths.remove(at));
            if paths.is_empty() {
                self.folders.remove(&watch);
                self.remove(watch);
            }
        }
        let has_new = watches.iter().any(|(watch, _)| !known.contains(watch));
        if !watches.is_empty() {
            self.folders_by_owner.insert(owner.into(), watches);
        }
        has_new
    }

    /// Replaces the watch of the tailed file `id`. With `None` it has none.
    pub fn set_file(&mut self, id: u64, file: Option<&File>) {
        self.unwatch(id);
        if let Some(watch) = file.and_then(|file| self.add(descriptor_path(file), FILE_FLAGS)) {
            self.files_by_watch.entry(watch).or_default().push(id);
            self.watch_by_file.insert(id, watch);
        }
    }

    /// Its closing is reported either way. A watch that two sources share goes on reporting all.
    pub fn report_writes(&mut self, id: u64, file: &File, are_reported: bool) {
        let Some(sharers) = self.watch_by_file.get(&id).and_then(|watch| self.files_by_watch.get(watch)) else {
            return;
        };
        let is_muted = !are_reported && sharers.len() == 1;
        self.add(descriptor_path(file), if is_muted { WatchFlags::CLOSE_WRITE } else { FILE_FLAGS });
    }

    pub fn unwatch(&mut self, id: u64) {
        let Some(watch) = self.watch_by_file.remove(&id) else { return };
        let Some(files) = self.files_by_watch.get_mut(&watch) else { return };
        files.retain(|&other| other != id);
        if files.is_empty() {
            self.files_by_watch.remove(&watch);
            self.remove(watch);
        }
    }

    /// Returns when there may be events.
    pub async fn wait(&self) {
        let Some(inotify) = &self.inotify else { return std::future::pending().await };
        let _ = inotify.readable().await;
        // This clears the readiness, since `take_events` reads past the runtime.
        let _ = inotify.try_io(|| Err::<(), _>(io::ErrorKind::WouldBlock.into()));
    }

    pub fn take_events(&mut self) -> Vec<WatchEvent> {
        let mut events = Vec::new();
        let Some(inotify) = &self.inotify else { return events };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        for _ in 0..MAX_EVENTS_AT_ONCE {
            let Ok(event) = reader.next() else { return events };
            let flags = event.events();
            if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
                break;
            }
            if let Some(files) = self.files_by_watch.get(&event.wd()) {
                let kind = if flags.contains(ReadFlags::MODIFY) { WatchEvent::Written } else { WatchEvent::Closed };
                events.extend(files.iter().copied().map(kind));
            } else if let Some(folders) = self.folders.get(&event.wd()) {
                let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
                let distinct = folders.iter().enumerate().filter(|&(at, folder)| !folders[..at].contains(folder));
                events.extend(distinct.map(|(_, folder)| match name_change(flags).zip(name) {
                    Some((change, name)) => WatchEvent::Name(change, folder.join(name)),
                    None => WatchEvent::FolderChanged(folder.clone()),
                }));
            }
        }
        events.push(WatchEvent::Overflow);
        events
    }
}

fn name_change(flags: ReadFlags) -> Option<NameChange> {
    match flags {
        ReadFlags::CREATE | ReadFlags::MOVED_TO => Some(NameChange::Created),
        ReadFlags::MOVED_FROM => Some(NameChange::MovedAway),
        ReadFlags::DELETE => Some(NameChange::Deleted),
        _ => None,
    }
}
