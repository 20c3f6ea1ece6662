use std::{sync::Arc, time::Duration};

use super::sender::Sender;
use crate::{
    contract::{RequestError, Sink},
    dead_letters::DeadLetter,
    held::HeldStore,
};

/// A place for dead letters and held events in the destination of the sink `S`.
pub trait DeadLetterStore<S: Sink>: Send + Sync + 'static {
    /// How far a replay has read.
    type Cursor: Default + Send;

    /// For a destination whose dead letters can be read back.
    fn held_store(&self) -> Option<Arc<dyn HeldStore<S>>> {
        None
    }

    /// Tries once. Returns the name of the place.
    fn keep(
        &self,
        sender: &Sender<S>,
        letters: &[DeadLetter],
    ) -> impl Future<Output = Result<String, RequestError>> + Send;

    /// The next few, or `None` after the last.
    fn read(
        &self,
        sender: &Sender<S>,
        cursor: &mut Self::Cursor,
        give_up_after: Duration,
    ) -> impl Future<Output = Result<Option<Vec<DeadLetter>>, RequestError>> + Send;

    /// Deletes those that were last read, but for `kept`.
    fn delete_all_but(
        &self,
        sender: &Sender<S>,
        cursor: &mut Self::Cursor,
        kept: &[DeadLetter],
        give_up_after: Duration,
    ) -> impl Future<Output = Result<(), RequestError>> + Send;
}
