//! How far an aggregator's sinks have come in its queue.

use millrace_event::avro::{Malformed, Reader, put_bytes, put_long};
use millrace_queue::Queue;

/// The Avro record `Progress`. Positions count events.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Progress {
    /// Every sink has come this far.
    pub delivered: u64,
    /// Changes whenever any sink moves on.
    pub mark: u64,
    /// Should the aggregator vanish, these need not get again what they had.
    pub sinks_ahead: Vec<(String, u64)>,
}

impl Progress {
    /// That of a version 1 aggregator, which tells only of its slowest sink.
    pub fn of_slowest_sink(delivered: u64) -> Self {
        Self { delivered, mark: delivered, sinks_ahead: Vec::new() }
    }

    /// There is none if the queue has another id by now, as its positions then mean nothing to the sender.
    pub fn of(queue: &Queue, queue_id: u64) -> Self {
        let (now, sinks_ahead) = queue.consumers_ahead();
        if now.queue_id != queue_id {
            return Self::default();
        }
        Self { delivered: now.delivered, mark: now.mark, sinks_ahead }
    }

    /// The sinks that have the events up to `position`, while some do not.
    pub fn sinks_done(&self, position: u64) -> Vec<String> {
        self.sinks_ahead.iter().filter(|(_, done)| *done >= position).map(|(name, _)| name.clone()).collect()
    }

    /// Answers can overtake each other, and a restarted aggregator's sinks can be a little behind where they were.
    pub fn merge(&mut self, other: Self) {
        self.delivered = self.delivered.max(other.delivered);
        self.mark = other.mark;
        for (name, position) in other.sinks_ahead {
            match self.sinks_ahead.iter_mut().find(|(known, _)| *known == name) {
                Some((_, known)) => *known = position.max(*known),
                None => self.sinks_ahead.push((name, position)),
            }
        }
        self.sinks_ahead.retain(|&(_, position)| position > self.delivered);
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        put_long(out, self.delivered.cast_signed());
        put_long(out, self.mark.cast_signed());
        for (name, position) in &self.sinks_ahead {
            put_long(out, 1);
            put_bytes(out, name.as_bytes());
            put_long(out, position.cast_signed());
        }
        out.push(0);
    }

    pub fn read(from: &mut Reader) -> Result<Self, Malformed> {
        let delivered = from.length()? as u64;
        let mark = from.long()?.cast_unsigned();
        let mut sinks_ahead = Vec::new();
        from.items(|entry| {
            sinks_ahead.push((entry.string()?.to_owned(), entry.length()? as u64));
            Ok::<_, Malformed>(())
        })?;
        Ok(Self { delivered, mark, sinks_ahead })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(millrace_common::testing::seeded(64))]

        #[test]
        fn progress_arrives_as_it_was_sent(
            delivered in 0..1u64 << 62,
            mark: u64,
            sinks_ahead in prop::collection::vec((".*", 0..1u64 << 62), 0..4),
        ) {
            let sent = Progress { delivered, mark, sinks_ahead };
            let mut bytes = Vec::new();
            sent.write(&mut bytes);
            prop_assert_eq!(Progress::read(&mut Reader(&bytes)).unwrap(), sent);
            prop_assert!(Progress::read(&mut Reader(&bytes[..bytes.len() - 1])).is_err());
        }
    }
}
