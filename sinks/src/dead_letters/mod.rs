//! Events that a destination refused in both forms. They are kept where they outlive the aggregator: in files on a
//! host's disk, and otherwise in the destination itself.

mod folder;
mod letter;

pub use folder::DeadLetterFolder;
pub use letter::DeadLetter;
