//! Lists the folders that a source's globs reach.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, Metadata},
    io,
    os::unix::fs::{DirEntryExt, MetadataExt},
    path::{Path, PathBuf},
};

use super::{
    identity::FileId,
    rotation,
    set::{FileSet, Glob},
};

const DEEPEST: usize = 32;

/// A file's size and the time of its last change.
pub type Stamp = (u64, i64, i64);

pub fn stamp(metadata: &Metadata) -> Stamp {
    (metadata.len(), metadata.mtime(), metadata.mtime_nsec())
}

pub struct Found {
    pub path: PathBuf,
    pub device: u64,
    pub id: FileId,
    pub stamp: Stamp,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Role {
    Matched,
    /// Named like a rotation of this matching path.
    Rotated(PathBuf),
    /// Of interest only if a known stream has moved into it.
    Other,
}

#[derive(Default)]
pub struct Listing {
    pub files: Vec<Found>,
    /// Where a change could alter the result.
    pub folders: Vec<PathBuf>,
    /// A file at or below one of these may exist although it was not found.
    pub unreadable: Vec<PathBuf>,
    pub failure: Option<String>,
}

/// What is known already, and decides which other files are worth a look.
pub struct Known<'a> {
    pub inodes: HashSet<u64>,
    /// The names of streams that have lost their files.
    pub orphans: Vec<String>,
    /// The sidecar's own folder.
    pub own: &'a Path,
}

struct Walk<'a> {
    set: &'a FileSet,
    known: &'a Known<'a>,
    listing: Listing,
    visited: HashSet<(u64, u64)>,
    /// By the folder of a matching link's target: the target's name and the link.
    targets: BTreeMap<PathBuf, Vec<(String, PathBuf)>>,
}

pub fn list(set: &FileSet, known: &Known) -> Listing {
    let mut walk = Walk { set, known, listing: Listing::default(), visited: HashSet::new(), targets: BTreeMap::new() };
    for glob in &set.globs {
        walk.visited.clear();
        match glob.paths.base.ancestors().find(|folder| folder.is_dir()) {
            Some(base) if base == glob.paths.base => walk.folder(glob, base, 0),
            nearest => {
                walk.listing.folders.extend(nearest.map(PathBuf::from));
                walk.check(fs::metadata(&glob.paths.base), &glob.paths.base);
            }
        }
    }
    // A link's target is rotated where it lies.
    for (folder, targets) in std::mem::take(&mut walk.targets) {
        for entry in walk.entries(&folder) {
            let name = entry.file_name().to_string_lossy().into_owned();
            let link =
                rotation::earlier_names(&name).find_map(|earlier| targets.iter().find(|(target, _)| target == earlier));
            walk.add(&entry, link.map_or(Role::Other, |(_, link)| Role::Rotated(link.clone())));
        }
    }
    walk.listing
}

impl Walk<'_> {
    /// What vanishes between two calls was simply not there.
    fn check<T>(&mut self, result: io::Result<T>, path: &Path) -> Option<T> {
        let is_absent = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory)
                || error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error())
        };
        if let Some(error) = result.as_ref().err().filter(|error| !is_absent(error) && !path.ends_with("lost+found")) {
            self.listing.failure = Some(format!("cannot read {}: {error}", path.display()));
            self.listing.unreadable.push(path.into());
        }
        result.ok()
    }

    fn entries(&mut self, folder: &Path) -> Vec<fs::DirEntry> {
        self.listing.folders.push(folder.into());
        self.check(fs::read_dir(folder).and_then(Iterator::collect), folder).unwrap_or_default()
    }

    fn folder(&mut self, glob: &Glob, folder: &Path, depth: usize) {
        let is_new = depth == 0 || fs::metadata(folder).is_ok_and(|it| self.visited.insert((it.dev(), it.ino())));
        if !is_new || depth > DEEPEST || folder.starts_with(self.known.own) && !self.set.is_cri() {
            return;
        }
        for entry in self.entries(folder) {
            let (path, Ok(kind)) = (entry.path(), entry.file_type()) else { continue };
            let may_enter = || glob.paths.enters(depth, Path::new(&entry.file_name()));
            if kind.is_dir() || kind.is_symlink() && may_enter() && path.is_dir() {
                if may_enter() {
                    self.folder(glob, &path, depth + 1);
                }
            } else if glob.paths.has_files_at(depth) {
                let role = self.role(glob, &path);
                if let Some(target) =
                    (kind.is_symlink() && role == Role::Matched).then(|| path.canonicalize().ok()).flatten()
                {
                    let links = self.targets.entry(target.parent().unwrap_or(&target).into()).or_default();
                    links.push((rotation::file_name(&target).into(), path));
                }
                self.add(&entry, role);
            }
        }
    }

    fn role(&self, glob: &Glob, path: &Path) -> Role {
        if self.set.excludes(path) {
            return Role::Other;
        }
        if glob.matches(path) {
            return Role::Matched;
        }
        let name = rotation::file_name(path);
        let mut earlier = rotation::earlier_names(&name).map(|earlier| path.with_file_name(earlier));
        let is_its = |live: &&PathBuf| {
            live.parent() == path.parent() && rotation::is_stamped_inside(&name, &rotation::file_name(live))
        };
        let live = earlier.find(|live| glob.matches(live) && !self.set.excludes(live));
        live.or_else(|| self.set.stamped_inside.iter().find(is_its).cloned()).map_or(Role::Other, Role::Rotated)
    }

    fn add(&mut self, entry: &fs::DirEntry, role: Role) {
        let path = entry.path();
        let is_wanted = || {
            let name = rotation::file_name(&path);
            self.known.inodes.contains(&entry.ino())
                || self.known.orphans.iter().any(|orphan| rotation::is_related(&name, orphan))
        };
        if (role != Role::Other || is_wanted())
            && let Some(metadata) = self.check(fs::metadata(&path), &path).filter(Metadata::is_file)
        {
            self.listing.files.push(Found {
                path,
                device: metadata.dev(),
                id: FileId::of(&metadata),
                stamp: stamp(&metadata),
                role,
            });
        }
    }
}
