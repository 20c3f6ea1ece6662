//! The envelopes of recent batches, decoded and rendered. A quiet pod's batch has few events to share that cost.

use std::{collections::HashMap, sync::Arc};

use super::{Event, document::RenderedMetadata};
use crate::{avro::Malformed, batch::Envelope};

/// Encoded. That is some thousands of containers.
const KEPT_BYTES: usize = 512 << 10;

#[derive(Clone, Default)]
pub(super) struct Envelopes {
    /// That of the event's own envelope, which is not in `others`.
    current: Vec<u8>,
    others: HashMap<Vec<u8>, (Arc<Envelope>, RenderedMetadata)>,
    bytes: usize,
}

impl Event {
    pub(super) fn load_envelope(&mut self, encoded: &[u8]) -> Result<(), Malformed> {
        let Envelopes { current, others, bytes } = &mut self.envelopes;
        if !current.is_empty() && current == encoded {
            return Ok(());
        }
        let (key, (envelope, metadata)) = match others.remove_entry(encoded) {
            Some(known) => known,
            None => {
                *bytes += encoded.len();
                (encoded.to_vec(), (Envelope::decode(encoded)?.into(), RenderedMetadata::default()))
            }
        };
        let previous =
            (std::mem::replace(&mut self.envelope, envelope), std::mem::replace(&mut self.metadata, metadata));
        let previous_key = std::mem::replace(current, key);
        if *bytes > KEPT_BYTES {
            others.clear();
            *bytes = 0;
        } else if !previous_key.is_empty() {
            others.insert(previous_key, previous);
        }
        Ok(())
    }
}
