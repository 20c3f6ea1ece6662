//! Makes events of a whole message. A small one is decoded where it was read. One that is large, or turns out to be,
//! gets a thread, so that it holds up no other connection, and waits its turn, so that memory stays bounded.

use millrace_common::memory;
use millrace_event::{batch::BatchGroup, json, limits};
use millrace_transport::net::{MemoryBudget, OverBudget, grow, largest_event};
use std::{
    borrow::Cow,
    io::Read,
    sync::{Arc, LazyLock},
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::rejection::Rejection;
use crate::batcher::Batcher;

/// A few milliseconds' work.
const SMALL_MESSAGE: usize = 512 << 10;
/// The memory limit allows one thread for each of these. It works outside the listeners' budget.
const BYTES_FOR_THREAD: usize = 512 << 20;

static THREADS: LazyLock<Arc<Semaphore>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Semaphore::new((memory::share(1, usize::MAX) / BYTES_FOR_THREAD).clamp(1, cores)).into()
});

pub trait Message: Send + Sync + 'static {
    fn size(&self) -> usize;

    /// Adds the events to `batcher`, and the acknowledgements that they ask for to `acks`. It may be called twice.
    /// After an error, `batcher` must have only whole events that are to be stored.
    fn decode(&self, batcher: &mut Batcher, acks: &mut Vec<u8>) -> Result<(), Rejection>;
}

pub struct Decoded {
    pub groups: Vec<BatchGroup>,
    pub acks: Vec<u8>,
    pub outcome: Result<(), Rejection>,
    /// Their room in the budget or, failing that, the turn of the thread that made them.
    pub room: Option<OwnedSemaphorePermit>,
}

fn decode_within(room: usize, message: &impl Message, batcher: &mut Batcher) -> Decoded {
    batcher.room = room;
    let mut acks = Vec::new();
    let outcome = message.decode(batcher, &mut acks);
    let groups = batcher.take();
    let size = groups.iter().map(|group| group.bytes().len()).sum::<usize>() + acks.len();
    Decoded { groups, acks, outcome, room: MemoryBudget::of_listeners().try_hold(size) }
}

/// `None` if it is for [`on_thread`].
pub fn in_place(message: &impl Message, batcher: &mut Batcher) -> Option<Decoded> {
    let decoded = (message.size() <= SMALL_MESSAGE).then(|| decode_within(SMALL_MESSAGE, message, batcher))?;
    (decoded.room.is_some() && !matches!(decoded.outcome, Err(Rejection::TooLarge(_)))).then_some(decoded)
}

pub async fn on_thread(message: Arc<impl Message>, mut batcher: Batcher) -> Decoded {
    let _draining = MemoryBudget::of_listeners().draining();
    let turn = THREADS.clone().acquire_owned().await.ok();
    let decode = move || {
        let room = MemoryBudget::of_listeners().largest_message().min(limits::MESSAGE_BYTES);
        let mut decoded = decode_within(room, &*message, &mut batcher);
        drop((message, batcher));
        if largest_event() < limits::MESSAGE_BYTES && matches!(decoded.outcome, Err(Rejection::TooLarge(_))) {
            decoded.outcome = Err(OverBudget::ForThisLimit(room).into());
        }
        Decoded { room: decoded.room.or(turn), ..decoded }
    };
    match tokio::task::spawn_blocking(decode).await {
        Ok(decoded) => decoded,
        Err(error) => Decoded {
            groups: Vec::new(),
            acks: Vec::new(),
            outcome: Err(std::io::Error::from(error).into()),
            room: None,
        },
    }
}

/// Decompresses into `out`, as far as the batcher has room.
pub fn inflate(decoder: impl Read, out: &mut Vec<u8>, batcher: &mut Batcher) -> Result<(), Rejection> {
    out.clear();
    if batcher.room > SMALL_MESSAGE {
        grow(out, batcher.room);
    }
    let read = decoder.take(batcher.room as u64 + 1).read_to_end(out);
    if out.len() > batcher.room {
        return Err(Rejection::TooLarge("the decompressed size of a message (32 MiB)"));
    }
    batcher.note_inflated(out.len())?;
    read.map(drop).map_err(|error| Rejection::malformed(format!("does not decompress: {error}")))
}

/// With U+FFFD for what is not UTF-8, which takes up to three times the room.
pub fn as_text(bytes: &[u8], room: usize) -> Result<Cow<'_, str>, Rejection> {
    if let Ok(text) = str::from_utf8(bytes) {
        return Ok(text.into());
    }
    if bytes.len() + 2 * json::invalid_sequences(bytes) > room {
        return Err(Rejection::MESSAGE_TOO_LARGE);
    }
    Ok(String::from_utf8_lossy(bytes))
}
