//! Events that a destination cannot take yet, as while their index is blocked.
//!
//! They are set aside where they survive the loss of this process, so that the queue and *delivered* move on. Each has
//! the form of a dead letter, but the driver sends them again by itself.

mod count;
mod folder;

pub use count::HeldCount;
pub use folder::HeldFolder;

use futures::future::BoxFuture;
use millrace_common::disk::{self, DiskError, IoContext};
use std::{collections::BTreeSet, path::Path};

use crate::{
    contract::{RequestError, Sink},
    dead_letters::DeadLetter,
    driver::Sender,
};

/// As in [`DeadLetter::destination`].
pub type Destinations = BTreeSet<Option<String>>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tally {
    /// Those that this aggregator set aside.
    pub own: u64,
    /// With those of other aggregators, where they share the place.
    pub all: u64,
}

pub type Reply<'a, T> = BoxFuture<'a, Result<T, RequestError>>;

/// A place for the held events of the sink `S`. Each call tries once. `keeper` stands for this aggregator's queue.
pub trait HeldStore<S: Sink>: Send + Sync + 'static {
    fn hold<'a>(&'a self, sender: &'a Sender<S>, keeper: u64, letters: &'a [DeadLetter]) -> Reply<'a, ()>;

    /// `None` if the place is not there, as before the first event or after someone has deleted it.
    fn count<'a>(&'a self, sender: &'a Sender<S>, keeper: u64) -> Reply<'a, Option<Tally>>;

    /// The events that were passed over are to be read again.
    fn rewind(&self) {}

    /// A few events that are not for any of `blocked`, or none if there are no more.
    fn next<'a>(&'a self, sender: &'a Sender<S>, blocked: &'a Destinations) -> Reply<'a, Vec<DeadLetter>>;

    /// Deletes those that were last read, but for `kept`.
    fn remove_all_but<'a>(&'a self, sender: &'a Sender<S>, kept: Vec<DeadLetter>) -> Reply<'a, ()>;
}

/// Gives the held events of a sink that has been removed to a new one, as for a change of name.
pub fn transfer(from_folder: &Path, to_folder: &Path) -> Result<(), DiskError> {
    disk::make_private_folder(to_folder)?;
    for name in disk::names(from_folder)?.into_iter().filter(|name| name.starts_with("held")) {
        let from = from_folder.join(&name);
        std::fs::rename(&from, to_folder.join(name)).io_context("move", &from)?;
    }
    disk::sync_folder(to_folder)
}
