//! Sends dead letters again.

use millrace_event::avro::Malformed;
use std::time::Duration;

use super::{sender::Sender, store::DeadLetterStore};
use crate::{
    contract::{NOT_QUEUED, RequestError, SetupError, Sink},
    dead_letters::{DeadLetter, DeadLetterFolder},
};

/// Someone is waiting at a terminal. A connection to a host that is down can take five seconds to fail.
const GIVE_UP_AFTER: Duration = Duration::from_secs(6);

#[derive(Debug, Default, PartialEq)]
pub struct Replayed {
    pub delivered: usize,
    /// Each dead letter that is still refused: its id and why.
    pub refused: Vec<(String, String)>,
}

#[derive(Debug, thiserror::Error)]
pub enum ReplayError {
    #[error(transparent)]
    Folder(#[from] SetupError),
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("the dead letter {0}: {1}")]
    Malformed(String, Malformed),
}

pub(super) async fn replay<S: Sink>(
    sender: &Sender<S>,
    folder: &DeadLetterFolder,
    store: &impl DeadLetterStore<S>,
) -> Result<Replayed, ReplayError> {
    let mut replayed = Replayed::default();
    for file in folder.files()? {
        let refused = resend(sender, file.read()?, &mut replayed).await?;
        file.replace(&refused)?;
    }
    let mut cursor = Default::default();
    while let Some(letters) = store.read(sender, &mut cursor, GIVE_UP_AFTER).await? {
        let refused = resend(sender, letters, &mut replayed).await?;
        store.delete_all_but(sender, &mut cursor, &refused, GIVE_UP_AFTER).await?;
    }
    Ok(replayed)
}

/// Returns the dead letters that were not accepted.
async fn resend<S: Sink>(
    sender: &Sender<S>,
    letters: Vec<DeadLetter>,
    replayed: &mut Replayed,
) -> Result<Vec<DeadLetter>, ReplayError> {
    let mut batch = sender.batch(letters.len());
    for letter in &letters {
        let encoded = batch.push(NOT_QUEUED, |encoder, out| letter.encode(encoder, out));
        encoded.map_err(|error| ReplayError::Malformed(letter.id.clone(), error))?;
    }
    let failures = sender.send(&batch.finish(), GIVE_UP_AFTER).await.map_err(|gave_up| gave_up.error)?;
    replayed.delivered += letters.len() - failures.len();
    let mut refused = Vec::new();
    for (index, failure) in failures {
        let letter = DeadLetter { reason: failure.reason().into(), ..letters[index].clone() };
        replayed.refused.push((letter.id.clone(), letter.reason.clone()));
        refused.push(letter);
    }
    Ok(refused)
}
