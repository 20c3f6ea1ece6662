//! Dead letters for a destination that has no place for them, when the aggregator has none either.
//!
//! What is refused even as a raw line is nearly always too large, or has a time that cannot be. So its document goes to
//! the destination as new events, in pieces that are halved until they are accepted.

use millrace_event::{
    Event,
    batch::{BatchBuilder, BatchGroup, Envelope, StreamKey},
    time,
};
use std::{ops::Range, time::Duration};

use super::{
    delivery::summary,
    sender::{NEVER, Sender},
    store::DeadLetterStore,
};
use crate::{
    contract::{Encoder, ErrorKind, Failure, NOT_QUEUED, RequestError, Sink},
    dead_letters::DeadLetter,
};

const SMALLEST_PIECE: usize = 256;

pub(super) struct InPieces;

fn encode_piece(letter: &DeadLetter, piece: Range<usize>, encoder: &mut impl Encoder, out: &mut Vec<u8>) {
    let document = letter.document.get();
    let original = letter.to_event().ok();
    let envelope = original.as_ref().map_or_else(Envelope::default, |event| event.envelope().clone());
    let mut batch = BatchBuilder::default();
    batch.append(&document.as_bytes()[piece.clone()]);
    batch.end_event(piece.start as u64, original.map_or(i64::MAX, |event| event.time).min(time::now()));
    let stream = StreamKey::of(&[b"dead letter", letter.id.as_bytes()]);
    let group = BatchGroup::of(&mut batch, &envelope.encode(), stream).expect("an event was added");
    let encode = |event: &mut Event| {
        let Range { start, end } = piece;
        let DeadLetter { id, reason, .. } = letter;
        event.note_error(format_args!(
            "dead letter {id}, bytes {start}-{end} of {}: {}",
            document.len(),
            summary(reason)
        ));
        encoder.encode_raw(event, out);
    };
    Event::default().read_batch(&group.batches()[0], encode).expect("the batch was just made");
}

fn halves(text: &str, piece: Range<usize>) -> [Range<usize>; 2] {
    let middle = text.floor_char_boundary(piece.start.midpoint(piece.end));
    [piece.start..middle, middle..piece.end]
}

impl<S: Sink> DeadLetterStore<S> for InPieces {
    type Cursor = ();

    async fn keep(&self, sender: &Sender<S>, letters: &[DeadLetter]) -> Result<String, RequestError> {
        for letter in letters {
            let document = letter.document.get();
            let mut pieces = Vec::from(halves(document, 0..document.len()));
            pieces.reverse();
            while let Some(piece) = pieces.pop() {
                let mut batch = sender.batch(1);
                batch.push(NOT_QUEUED, |encoder, out| encode_piece(letter, piece.clone(), encoder, out));
                match sender.send(&batch.finish(), NEVER).await.map_err(|gave_up| gave_up.error)?.pop() {
                    None => {}
                    Some((_, Failure::Refused(_))) if piece.len() > SMALLEST_PIECE => {
                        pieces.extend(halves(document, piece).into_iter().rev());
                    }
                    Some(_) => return Err(ErrorKind::Failed.because("the destination does not take them in pieces")),
                }
            }
        }
        Ok("the destination itself, in pieces".into())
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
