use std::time::Duration;

use super::sender::Sender;
use crate::{
    contract::{ErrorKind, RequestError, Sink},
    dead_letters::DeadLetter,
};

/// A place for dead letters in the destination of the sink `S`.
pub trait DeadLetterStore<S: Sink>: Send + Sync + 'static {
    /// How far a replay has read.
    type Cursor: Default + Send;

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

pub(super) struct NoStore;

impl<S: Sink> DeadLetterStore<S> for NoStore {
    type Cursor = ();

    async fn keep(&self, _: &Sender<S>, _: &[DeadLetter]) -> Result<String, RequestError> {
        Err(ErrorKind::Failed.because("this aggregator's disk is not kept, and the destination has no place for them"))
    }

    async fn read(&self, _: &Sender<S>, (): &mut (), _: Duration) -> Result<Option<Vec<DeadLetter>>, RequestError> {
        Ok(None)
    }

    async fn delete_all_but(
        &self,
        _: &Sender<S>,
        (): &mut (),
        _: &[DeadLetter],
        _: Duration,
    ) -> Result<(), RequestError> {
        Ok(())
    }
}
