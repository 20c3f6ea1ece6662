//! Log files. The collector's tailer reads them.

pub mod glob;

use millrace_crds::{
    FileSource, Start, WhenDone, mounts,
    validation::{At, Checked, Platform, require},
};
use std::path::Path;

use crate::{
    contract::{SourceConfig, TaskSource},
    multiline,
};
use glob::PathGlob;

impl SourceConfig for FileSource {
    fn validate(&self, platform: Platform) -> Checked {
        require((1..=64).contains(&self.paths.len()), "paths", "needs between 1 and 64 globs")?;
        for (at, path) in self.paths.iter().enumerate() {
            validate_path(path, platform).at(format_args!("paths[{at}]"))?;
        }
        for (at, path) in self.exclude.iter().enumerate() {
            glob::matcher(path).at(format_args!("exclude[{at}]"))?;
        }
        encoding(&self.encoding).at("encoding")?;
        let is_spool = self.when_done != WhenDone::Keep;
        require(
            !is_spool || platform != Platform::Cluster,
            "whenDone",
            "is for plain hosts; a sidecar may only read its pod's files",
        )?;
        require(
            !is_spool || self.start == Start::Beginning,
            "whenDone",
            "with start: end would take out files that were never read",
        )?;
        multiline::validate(&self.multiline)
    }

    fn as_task(&self) -> Option<&dyn TaskSource> {
        None
    }
}

fn validate_path(path: &str, platform: Platform) -> Checked {
    require(!path.is_empty() && path.trim() == path, "", "is empty, or has a space at one end")?;
    require(!path.starts_with('~'), "", "begins with ~, which only a shell expands; write the whole path")?;
    let glob = PathGlob::new(path, Path::new("."))?;
    if platform == Platform::Cluster {
        require(
            path.starts_with('/') && !path.split('/').any(|part| part == ".."),
            "",
            "must be an absolute path without ..",
        )?;
        require(
            !mounts::is_protected(&glob.base),
            "",
            format!("{} cannot be shared with a sidecar; name a folder that holds only logs", glob.base.display()),
        )?;
    }
    Ok(())
}

/// An encoding by any of its usual names.
pub fn encoding(name: &str) -> Result<&'static encoding_rs::Encoding, String> {
    let spellings = [
        name.to_owned(),
        name.replace('_', "-"),
        name.replace(['-', '_'], ""),
        name.to_lowercase().replace("utf16", "utf-16"),
    ];
    let found = spellings.iter().find_map(|label| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()));
    found.ok_or_else(|| {
        format!("{name:?} is not an encoding; some are utf-8, utf-16le, utf-16be, gbk, shift_jis and latin1")
    })
}
