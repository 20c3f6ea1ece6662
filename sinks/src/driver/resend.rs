//! Sends events that have been kept as dead letters or as held events.

use millrace_event::avro::Malformed;
use std::time::Duration;

use super::sender::Sender;
use crate::{
    contract::{Failure, NOT_QUEUED, RequestError, Sink},
    dead_letters::DeadLetter,
};

/// Those that were not accepted, each with its new reason.
#[derive(Default)]
pub(super) struct Unsent {
    /// With those that cannot be encoded.
    pub refused: Vec<DeadLetter>,
    /// They may be accepted another time.
    pub held: Vec<DeadLetter>,
}

pub(super) async fn resend<S: Sink>(
    sender: &Sender<S>,
    letters: Vec<DeadLetter>,
    give_up_after: Duration,
    encode: impl Fn(&DeadLetter, &mut S::Encoder, &mut Vec<u8>) -> Result<(), Malformed>,
) -> Result<Unsent, RequestError> {
    let mut unsent = Unsent::default();
    let mut batch = sender.batch(letters.len());
    let mut sent = Vec::with_capacity(letters.len());
    for letter in letters {
        match batch.try_push(NOT_QUEUED, |encoder, out| encode(&letter, encoder, out)) {
            Ok(()) => sent.push(letter),
            Err(error) => unsent.refused.push(DeadLetter { reason: format!("it is damaged: {error}"), ..letter }),
        }
    }
    for (index, failure) in sender.send(&batch.finish(), give_up_after).await.map_err(|gave_up| gave_up.error)? {
        let letter = DeadLetter { reason: failure.reason().into(), ..sent[index].clone() };
        match failure {
            Failure::Refused(_) => unsent.refused.push(letter),
            Failure::Retry(_) | Failure::Later(_) | Failure::Hold(_) => unsent.held.push(letter),
        }
    }
    Ok(unsent)
}
