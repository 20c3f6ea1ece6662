//! Every decision about rotation. The functions here are pure: they touch neither the disk nor the clock.
//!
//! | Question | Answered by |
//! |---|---|
//! | Was a known file renamed, moved away, deleted or truncated? | [`known`] |
//! | Is an unknown file new, a rotation, a copy or an archive? Where does reading start? | [`unknown`] |
//! | Do a file's lines have times, so that equal bytes are the same lines? | [`times`] |
//! | When does a copy take over, and when is a file let go? | [`retention`] |

pub mod known;
pub mod names;
mod observations;
pub mod retention;
pub mod times;
pub mod unknown;

pub use observations::{FileStat, FileStatus, FoundFile, Location, ReadMode, Role, Writer};

#[cfg(test)]
mod tests;
