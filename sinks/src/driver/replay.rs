//! Sends dead letters again.

use std::time::Duration;

use super::{
    resend::{Unsent, resend},
    sender::Sender,
    store::DeadLetterStore,
};
use crate::{
    contract::{RequestError, SetupError, Sink},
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
}

pub(super) async fn replay<S: Sink>(
    sender: &Sender<S>,
    folder: &DeadLetterFolder,
    store: &impl DeadLetterStore<S>,
) -> Result<Replayed, ReplayError> {
    let mut replayed = Replayed::default();
    for file in folder.files()? {
        let refused = replay_some(sender, file.read()?, &mut replayed).await?;
        file.replace(&refused)?;
    }
    let mut cursor = Default::default();
    while let Some(letters) = store.read(sender, &mut cursor, GIVE_UP_AFTER).await? {
        let refused = replay_some(sender, letters, &mut replayed).await?;
        store.delete_all_but(sender, &mut cursor, &refused, GIVE_UP_AFTER).await?;
    }
    Ok(replayed)
}

/// Returns the dead letters that were not accepted.
async fn replay_some<S: Sink>(
    sender: &Sender<S>,
    letters: Vec<DeadLetter>,
    replayed: &mut Replayed,
) -> Result<Vec<DeadLetter>, RequestError> {
    let count = letters.len();
    let Unsent { mut refused, held } =
        resend(sender, letters, GIVE_UP_AFTER, |letter, encoder, out| letter.encode(encoder, out)).await?;
    refused.extend(held);
    replayed.delivered += count - refused.len();
    replayed.refused.extend(refused.iter().map(|letter| (letter.id.clone(), letter.reason.clone())));
    Ok(refused)
}
