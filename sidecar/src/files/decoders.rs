//! A decoder and its buffer take megabytes, so only a few archives have one at a time.

use std::io;

use super::{streams::ReadState, table::FileTable};
use crate::content::Content;

const MAX_DECODERS: usize = 2;

/// The files that have one.
#[derive(Default)]
pub struct Decoders(Vec<u64>);

impl Decoders {
    /// Fails with `WouldBlock` while other archives are being read. Taking theirs would make them start over.
    pub fn take_turn(&mut self, table: &mut FileTable, id: u64) -> io::Result<()> {
        if is_archive(table, id) && !self.0.contains(&id) {
            self.free_idle(table);
            if self.0.len() >= MAX_DECODERS {
                return Err(io::ErrorKind::WouldBlock.into());
            }
            self.0.push(id);
        }
        Ok(())
    }

    /// For a range that is read again, which cannot wait for new ones.
    pub fn take_now(&mut self, table: &mut FileTable, id: u64) {
        if is_archive(table, id) && !self.0.contains(&id) {
            self.free_idle(table);
            self.0.push(id);
        }
    }

    pub fn free_idle(&mut self, table: &mut FileTable) {
        self.0.retain(|&id| {
            let Some(file) = table.get_mut(id) else { return false };
            let is_being_read = file.streams.any(ReadState::Ready);
            let Ok(content) = file.content_mut() else { return false };
            if !is_being_read {
                content.free_buffers();
            }
            is_being_read
        });
    }
}

fn is_archive(table: &FileTable, id: u64) -> bool {
    table.get(id).and_then(|file| file.content()).is_some_and(Content::is_archive)
}
