//! Which paths belong to a file set.

use globset::GlobMatcher;
use millrace_sources::file::glob::{self, PathGlob};
use std::path::{Path, PathBuf};

use super::rotation::names;

pub const VALIDATED: &str = "the pipeline was validated";

pub enum Glob {
    Pattern {
        paths: Box<PathGlob>,
        matches_hidden: bool,
        matches_temporary: bool,
    },
    /// `CONTAINER/*.log` in a pod's log folder. The agent has one for each pod, and a compiled pattern is large.
    ContainerLogs {
        folder: PathBuf,
        containers: Containers,
    },
}

pub struct Containers {
    /// All, if it is empty.
    pub wanted: Vec<String>,
    pub skipped: Vec<String>,
}

impl Containers {
    fn include(&self, name: &Path) -> bool {
        let is_among = |names: &[String]| names.iter().any(|other| name == other.as_str());
        (self.wanted.is_empty() || is_among(&self.wanted)) && !is_among(&self.skipped)
    }
}

impl Glob {
    pub fn pattern(glob: &str, relative_to: &Path) -> Self {
        Self::Pattern {
            paths: PathGlob::new(glob, relative_to).expect(VALIDATED).into(),
            matches_hidden: glob.rsplit('/').next().is_some_and(|name| name.starts_with('.')),
            matches_temporary: glob.contains(".tmp"),
        }
    }

    /// The deepest folder that every match is in.
    pub fn base(&self) -> &Path {
        match self {
            Self::Pattern { paths, .. } => &paths.base,
            Self::ContainerLogs { folder, .. } => folder,
        }
    }

    /// As in a shell, `*` does not match hidden files. Nor does it match an archive that is being written.
    pub fn matches(&self, path: &Path) -> bool {
        let name = names::file_name(path);
        match self {
            Self::Pattern { paths, matches_hidden, matches_temporary } => {
                paths.matches(path)
                    && (*matches_hidden || !name.starts_with('.'))
                    && (*matches_temporary || !name.ends_with(".tmp"))
            }
            Self::ContainerLogs { folder, containers } => {
                let container = path.parent().filter(|container| container.parent() == Some(folder));
                name.ends_with(".log")
                    && !name.starts_with('.')
                    && container.and_then(Path::file_name).is_some_and(|name| containers.include(name.as_ref()))
            }
        }
    }

    /// Whether a folder with this name, `depth` levels below those in the base, can hold a match.
    pub fn enters(&self, depth: usize, name: &Path) -> bool {
        match self {
            Self::Pattern { paths, .. } => paths.enters(depth, name),
            Self::ContainerLogs { containers, .. } => depth == 0 && containers.include(name),
        }
    }

    /// Whether folders this far below the base can hold matching files directly.
    pub fn has_files_at(&self, depth: usize) -> bool {
        match self {
            Self::Pattern { paths, .. } => paths.has_files_at(depth),
            Self::ContainerLogs { .. } => depth > 0,
        }
    }
}

pub enum Exclusion {
    Name(GlobMatcher),
    Path(GlobMatcher),
}

impl Exclusion {
    pub fn new(pattern: &str, relative_to: &Path) -> Self {
        let is_path = pattern.contains('/');
        let mut glob = String::new();
        if is_path && !pattern.starts_with(['/', '*']) {
            glob = globset::escape(&format!("{}/", relative_to.display()));
        }
        glob.push_str(pattern.trim_start_matches("./"));
        let matcher = glob::matcher(&glob).expect(VALIDATED);
        if is_path { Self::Path(matcher) } else { Self::Name(matcher) }
    }

    pub fn matches(&self, path: &Path) -> bool {
        match self {
            Self::Name(glob) => glob.is_match(path.file_name().unwrap_or_default()),
            Self::Path(glob) => glob.is_match(path),
        }
    }
}
