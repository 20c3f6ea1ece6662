//! The globs of a `file` source.

use globset::{GlobBuilder, GlobMatcher};
use std::path::{Path, PathBuf};

#[derive(Clone, Debug)]
pub struct PathGlob {
    /// The deepest folder that every match is in.
    pub base: PathBuf,
    /// The glob for each level of folders below `base`, up to any `**`.
    folders: Vec<GlobMatcher>,
    is_deep: bool,
    whole: GlobMatcher,
}

pub fn matcher(glob: &str) -> Result<GlobMatcher, String> {
    let glob = GlobBuilder::new(glob).literal_separator(true).empty_alternates(true).build();
    glob.map(|glob| glob.compile_matcher()).map_err(|error| format!("is not a valid glob: {}", error.kind()))
}

impl PathGlob {
    /// A relative glob begins at `within`.
    pub fn new(glob: &str, within: &Path) -> Result<Self, String> {
        if glob.ends_with('/') || glob.contains('\0') {
            return Err(format!("must name files, not a folder; for all files in one, write {glob}*"));
        }
        let mut base = PathBuf::from(if glob.starts_with('/') { Path::new("/") } else { within });
        let mut parts: Vec<_> = glob.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        let fixed = parts.iter().take(parts.len().saturating_sub(1));
        let fixed = fixed.take_while(|part| !part.contains(['*', '?', '[', '{', '\\'])).count();
        base.extend(parts.drain(..fixed));
        let prefix = globset::escape(base.to_string_lossy().trim_end_matches('/'));
        let whole = matcher(&format!("{prefix}/{}", parts.join("/")))?;
        // Braces may hold a slash, and then the levels do not parse on their own.
        let levels = parts.iter().take(parts.len().saturating_sub(1)).take_while(|part| **part != "**");
        let folders: Vec<_> = levels.map_while(|part| matcher(part).ok()).collect();
        let is_deep = folders.len() + 1 < parts.len() || parts.last() == Some(&"**");
        Ok(Self { base, folders, is_deep, whole })
    }

    pub fn matches(&self, path: &Path) -> bool {
        self.whole.is_match(path)
    }

    /// Whether a folder with this name, `depth` levels below those in `base`, can hold a match.
    pub fn enters(&self, depth: usize, name: &Path) -> bool {
        self.folders.get(depth).map_or(self.is_deep, |folder| folder.is_match(name))
    }

    /// Whether folders this far below `base` can hold matching files directly.
    pub fn has_files_at(&self, depth: usize) -> bool {
        depth >= self.folders.len()
    }
}
