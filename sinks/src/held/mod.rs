//! Events that a destination cannot take yet, as while their index is blocked.
//!
//! They are set aside where they survive the loss of this process, so that the queue and *delivered* move on. Each has
//! the form of a dead letter, but the driver sends them again by itself.

mod count;
mod folder;

pub use count::HeldCount;
pub use folder::HeldFolder;

use std::collections::BTreeSet;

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

/// A place for the held events of the sink `S`. Each call tries once. `keeper` stands for this aggregator's queue.
pub trait HeldStore<S: Sink>: Send + Sync + 'static {
    /// What one pass over the events remembers.
    type Pass: Default + Send;

    fn hold(
        &self,
        sender: &Sender<S>,
        keeper: u64,
        letters: &[DeadLetter],
    ) -> impl Future<Output = Result<(), RequestError>> + Send;

    fn count(&self, sender: &Sender<S>, keeper: u64) -> impl Future<Output = Result<Tally, RequestError>> + Send;

    /// A few events that are not for any of `blocked`, or none if there are no more.
    fn next(
        &self,
        sender: &Sender<S>,
        pass: &mut Self::Pass,
        blocked: &Destinations,
    ) -> impl Future<Output = Result<Vec<DeadLetter>, RequestError>> + Send;

    /// Deletes those that were last read, but for `kept`.
    fn remove_all_but(
        &self,
        sender: &Sender<S>,
        pass: &mut Self::Pass,
        kept: Vec<DeadLetter>,
    ) -> impl Future<Output = Result<(), RequestError>> + Send;
}
