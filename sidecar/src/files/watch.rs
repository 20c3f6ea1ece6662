//! Change notifications. They only make things quick: a scan finds whatever they miss.

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use std::{
    collections::HashMap,
    ffi::OsStr,
    fs::File,
    io,
    mem::MaybeUninit,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};
use tokio::net::unix::pipe::Receiver;

use crate::content::descriptor_path;

/// A writer could keep the events coming for ever.
const MAX_EVENTS_AT_ONCE: usize = 65_536;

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
    FolderChanged,
    Written(u64),
    /// A writer has closed this file.
    Closed(u64),
    /// Events were dropped.
    Overflow,
}

pub struct Watcher {
    /// Not a pipe, but waited for like one.
    inotify: Option<Receiver>,
    /// Links can give a folder several paths.
    folders: HashMap<i32, Vec<PathBuf>>,
    /// Two sources can follow one file, and the kernel gives both the same watch.
    files_by_watch: HashMap<i32, Vec<u64>>,
    watch_by_file: HashMap<u64, i32>,
    needs_polling: bool,
}

fn open_inotify() -> io::Result<Receiver> {
    Receiver::from_owned_fd_unchecked(inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)?)
}

impl Watcher {
    pub fn new() -> Self {
        let inotify = open_inotify();
        if let Err(error) = &inotify {
            tracing::info!("polling for changes, as inotify is not available: {error}");
        }
        Self {
            needs_polling: inotify.is_err(),
            inotify: inotify.ok(),
            folders: HashMap::new(),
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

    /// Watches exactly these folders. Returns whether any is new, and so may have changed unwatched.
    pub fn set_folders<'a>(&mut self, folders: impl Iterator<Item = &'a Path>) -> bool {
        let flags =
            WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE | WatchFlags::ATTRIB | WatchFlags::ONLYDIR;
        let mut watches: HashMap<_, Vec<PathBuf>> = HashMap::new();
        for folder in folders {
            let Some(watch) = self.add(folder, flags) else { continue };
            let paths = watches.entry(watch).or_default();
            if !paths.iter().any(|path| path == folder) {
                paths.push(folder.into());
            }
        }
        let before = std::mem::replace(&mut self.folders, watches);
        for &watch in before.keys().filter(|watch| !self.folders.contains_key(watch)) {
            self.remove(watch);
        }
        self.folders.keys().any(|watch| !before.contains_key(watch))
    }

    /// Replaces the watch of the tailed file `id`. With `None` it has none.
    pub fn set_file(&mut self, id: u64, file: Option<&File>) {
        self.unwatch(id);
        let flags = WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE;
        if let Some(watch) = file.and_then(|file| self.add(descriptor_path(file), flags)) {
            self.files_by_watch.entry(watch).or_default().push(id);
            self.watch_by_file.insert(id, watch);
        }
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
                match name_change(flags).zip(name) {
                    Some((change, name)) => {
                        events.extend(folders.iter().map(|it| WatchEvent::Name(change, it.join(name))))
                    }
                    None => events.push(WatchEvent::FolderChanged),
                }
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
