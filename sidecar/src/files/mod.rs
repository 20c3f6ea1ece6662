//! The tailer: follows the files of `file` and `stdout` sources, whatever is done to them.
//!
//! A `TailedFile` is one life of one file, from its creation or truncation, through renames and compression, to
//! its end. It owns all of that file's state. The journal is written from it, and read only at the start.
//!
//! | Module | Job |
//! |---|---|
//! | `tailer` | The entry point: decides when to scan and whose turn it is to be read |
//! | `set`, `discovery` | Which files a source names for one pod or host, and listing them |
//! | `file`, `table` | One file's state; all files, with their descriptors, watches and `schedule` |
//! | `rotation` | Every decision about rotation, as pure functions |
//! | `scan`, `adopt`, `copies`, `release` | Gather what those decisions need, and carry them out |
//! | `read`, `buffers`, `unfinished` | Turn bytes into batches, for the first time or again |

mod adopt;
mod buffers;
mod copies;
mod discovery;
mod file;
mod losses;
mod read;
mod release;
mod rotation;
mod scan;
mod schedule;
mod set;
mod streams;
mod table;
mod tailer;
mod unfinished;
mod watch;
mod when_done;

pub use rotation::ReadMode;
pub use set::FileSet;
pub use tailer::Tailer;

#[cfg(test)]
mod tests;
