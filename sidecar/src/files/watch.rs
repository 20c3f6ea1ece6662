//! Change notifications. They only make things quick: a rescan finds whatever they miss.

use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use std::{
    collections::{HashMap, HashSet},
    fs::File,
    mem::MaybeUninit,
    path::PathBuf,
};
use tokio::net::unix::pipe::Receiver;

use super::content::descriptor_path;

#[derive(Clone, Copy, PartialEq)]
pub enum Notice {
    /// Files have come, gone or moved.
    Folder,
    Written(u64),
    /// A writer has closed the stream's file.
    Closed(u64),
    /// Notices were dropped.
    Overflow,
}

pub struct Watcher {
    /// Not a pipe, but waited for like one.
    inotify: Option<Receiver>,
    folders: HashSet<i32>,
    /// Two sources can follow one file, and the kernel gives both the same number.
    files: HashMap<i32, Vec<u64>>,
    /// Something could not be watched, so changes must be looked for often.
    pub is_partial: bool,
}

impl Watcher {
    pub fn new() -> Self {
        let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC)
            .map_err(Into::into)
            .and_then(Receiver::from_owned_fd_unchecked);
        let inotify = inotify
            .inspect_err(|error| tracing::info!("polling for changes, as inotify is not available: {error}"))
            .ok();
        Self { is_partial: inotify.is_none(), inotify, folders: HashSet::new(), files: HashMap::new() }
    }

    fn add(&mut self, path: impl rustix::path::Arg, flags: WatchFlags) -> Option<i32> {
        let added = inotify::add_watch(self.inotify.as_ref()?, path, flags);
        self.is_partial |= added == Err(rustix::io::Errno::NOSPC);
        added.ok()
    }

    fn remove(&self, watch: i32) {
        let _ = self.inotify.as_ref().map(|inotify| inotify::remove_watch(inotify, watch));
    }

    /// Watches exactly these folders. Returns whether any is new, and so may have changed unwatched.
    pub fn set_folders(&mut self, folders: &[PathBuf]) -> bool {
        let flags =
            WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE | WatchFlags::ATTRIB | WatchFlags::ONLYDIR;
        let now: HashSet<_> = folders.iter().filter_map(|folder| self.add(folder, flags)).collect();
        let before = std::mem::replace(&mut self.folders, now);
        before.difference(&self.folders).for_each(|&watch| self.remove(watch));
        !self.folders.is_subset(&before)
    }

    pub fn watch(&mut self, file: &File, stream: u64) -> Option<i32> {
        let watch = self.add(descriptor_path(file), WatchFlags::MODIFY | WatchFlags::CLOSE_WRITE)?;
        self.files.entry(watch).or_default().push(stream);
        Some(watch)
    }

    pub fn unwatch(&mut self, watch: Option<i32>, stream: u64) {
        let Some((watch, streams)) = watch.and_then(|watch| Some((watch, self.files.get_mut(&watch)?))) else { return };
        streams.retain(|&other| other != stream);
        if streams.is_empty() {
            self.files.remove(&watch);
            self.remove(watch);
        }
    }

    /// Returns when there may be notices.
    pub async fn wait(&self) {
        match &self.inotify {
            Some(inotify) => {
                let _ = inotify.readable().await;
                let _ = inotify.try_io(|| Err::<(), _>(std::io::ErrorKind::WouldBlock.into()));
            }
            None => std::future::pending().await,
        }
    }

    pub fn take_notices(&mut self) -> Vec<Notice> {
        let (Some(inotify), mut notices) = (&self.inotify, Vec::new()) else { return Vec::new() };
        let mut buffer = [MaybeUninit::uninit(); 4096];
        let mut reader = inotify::Reader::new(inotify, &mut buffer);
        // A writer could keep this going for ever.
        for _ in 0..16_384 {
            let Ok(event) = reader.next() else { return notices };
            let flags = event.events();
            match self.files.get(&event.wd()) {
                _ if flags.contains(ReadFlags::QUEUE_OVERFLOW) => break,
                Some(streams) if flags.contains(ReadFlags::MODIFY) => {
                    notices.extend(streams.iter().copied().map(Notice::Written))
                }
                Some(streams) => notices.extend(streams.iter().copied().map(Notice::Closed)),
                None if self.folders.contains(&event.wd()) => notices.push(Notice::Folder),
                None => {}
            }
        }
        notices.push(Notice::Overflow);
        notices
    }
}
