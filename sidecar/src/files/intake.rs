//! Takes delivered files out of a spool folder.

use millrace_crds::WhenDone;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use std::{fs, io, path::Path};

use super::{
    Tailer,
    content::Content,
    discovery,
    followed::{Followed, Place},
};
use crate::journal::Journal;

/// As Flume marks them.
pub(super) const COMPLETED: &str = "COMPLETED";

impl Tailer {
    /// With `--once`, a file's end is its end, so nothing needs to be quiet first.
    pub fn take_out_all(&mut self, journal: &mut Journal) {
        let is_done = |(id, it): &(&u64, &Followed)| it.is_caught_up() && journal.state().streams[id].unsettled == 0;
        for id in self.streams.iter().filter(is_done).map(|(&id, _)| id).collect::<Vec<_>>() {
            self.take_out(id, journal);
        }
    }

    /// The stream is read to its end and settled.
    pub(super) fn take_out(&mut self, id: u64, journal: &mut Journal) {
        let followed = &self.streams[&id];
        let set = &self.sets[followed.set];
        let is_unchanged = || fs::metadata(&followed.path).is_ok_and(|now| discovery::stamp(&now) == followed.stamp);
        let is_named = matches!(followed.place, Place::Live | Place::Rotated) && followed.is_matched;
        let taken = match set.when_done {
            _ if followed.content.as_ref().is_some_and(Content::is_broken) => return,
            _ if set.when_done == WhenDone::Keep || !is_named || set.is_removed || !is_unchanged() => return,
            WhenDone::Delete => fs::remove_file(&followed.path),
            _ => mark_completed(&followed.path, id),
        };
        match taken {
            Ok(()) => self.end(id, journal),
            Err(error) => set.alarm.raise(format_args!("cannot take out {}: {error}", followed.path.display())),
        }
    }
}

/// An earlier file of the same name is not replaced.
fn mark_completed(path: &Path, id: u64) -> io::Result<()> {
    let rename =
        |ending: &str| renameat_with(CWD, path, CWD, path.with_added_extension(ending), RenameFlags::NOREPLACE);
    let numbered = || fs::rename(path, path.with_added_extension(format!("{id}.{COMPLETED}")));
    match rename(COMPLETED) {
        // NFS knows no flags.
        Err(rustix::io::Errno::EXIST | rustix::io::Errno::INVAL) => numbered(),
        result => Ok(result?),
    }
}
