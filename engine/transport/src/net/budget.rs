//! A bound on the memory that messages take between their first byte and the queue. It follows the container's limit.

use millrace_common::memory;
use millrace_event::limits;
use std::{
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

/// A connection may read this much of a message with no room, so that small ones pass whatever the large ones do.
const SMALL: usize = 16 << 10;
const STEP: usize = 256 << 10;
/// Room that does not come within this is held by peers that have stalled, unless a message is draining or the overdraft is moving.
const LONGEST_WAIT: Duration = Duration::from_secs(5);
pub(crate) const LARGEST_FRAME: usize = limits::RECORD_BYTES + 1024;

/// An event cannot be cut into batches, and on its way to each sink it is in memory several times over.
pub fn largest_event() -> usize {
    memory::share(32, limits::MESSAGE_BYTES)
}

/// Makes room for more of a message. glibc keeps freed blocks of up to 32 MiB for the thread that had them, where they
/// count against the limit. So a large message gets a larger block, of which only what is written is resident.
pub fn grow(buffer: &mut Vec<u8>, more: usize) {
    if buffer.len() + more > 1 << 20 {
        buffer.reserve_exact((LARGEST_FRAME + STEP).saturating_sub(buffer.len()));
    }
    buffer.reserve(more);
}

#[derive(Debug, thiserror::Error)]
pub enum OverBudget {
    #[error("too many large messages are arriving at once")]
    ForNow,
    #[error(
        "this container's memory limit leaves room for a message of {} KiB once inflated, and for an event of {} KiB; \
         send smaller ones, or raise the limit",
        .0 >> 10,
        largest_event() >> 10
    )]
    ForThisLimit(usize),
}

#[derive(Clone)]
pub struct MemoryBudget {
    large: Arc<Semaphore>,
    /// For small messages that are whole, and wait for the queue.
    small: Arc<Semaphore>,
    /// Unfinished messages that hold all the room would wait for each other, so one at a time may go on without any.
    overdraft: Arc<Semaphore>,
    /// Counts the bytes that have arrived on the overdraft.
    progress: Arc<AtomicUsize>,
    total: usize,
    largest_message: usize,
    waits: bool,
    draining: TaskTracker,
}

impl MemoryBudget {
    fn new(total: usize, largest_message: usize) -> Self {
        Self {
            large: Semaphore::new(total).into(),
            small: Semaphore::new(total / 4).into(),
            overdraft: Semaphore::new(1).into(),
            progress: Arc::default(),
            total,
            largest_message,
            waits: false,
            draining: TaskTracker::new(),
        }
    }

    /// For our own peers: a message waits until there is room for all of it.
    pub fn waiting(most: usize) -> Self {
        Self { waits: true, ..Self::new(memory::share(10, most), memory::share(7, LARGEST_FRAME)) }
    }

    /// The one of all listeners. A message takes room only as it arrives, so a slow client holds up no other.
    pub fn of_listeners() -> &'static Self {
        static BUDGET: LazyLock<MemoryBudget> = LazyLock::new(|| {
            MemoryBudget::new(memory::share(6, limits::LISTENER_BYTES), memory::share(15, LARGEST_FRAME))
        });
        &BUDGET
    }

    pub fn largest_message(&self) -> usize {
        self.largest_message
    }

    /// Refuses a message of this size at once, if it could never be taken.
    pub fn check_size(&self, bytes: usize) -> Result<(), OverBudget> {
        if bytes > self.largest_message { Err(OverBudget::ForThisLimit(self.largest_message)) } else { Ok(()) }
    }

    pub fn reserve(&self) -> Reservation {
        Reservation { budget: self.clone(), permit: None, overdraft: None, bytes: 0, draining: None }
    }

    /// Room for something whole, however small.
    pub fn try_hold(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        let take = |pool: &Arc<Semaphore>| pool.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok();
        (bytes <= SMALL).then(|| take(&self.small)).flatten().or_else(|| take(&self.large))
    }

    pub fn is_mostly_free(&self) -> bool {
        self.large.available_permits() > self.total / 2
    }

    /// To be held while a whole message is decoded or waits for the queue. Its room will come back, so others may wait for that.
    pub fn draining(&self) -> TaskTrackerToken {
        self.draining.token()
    }

    async fn wait_for(&self, pool: &Arc<Semaphore>, bytes: usize) -> Result<OwnedSemaphorePermit, OverBudget> {
        let mut acquire = std::pin::pin!(pool.clone().acquire_many_owned(bytes.min(self.total) as u32));
        loop {
            let before = self.progress.load(Relaxed);
            let has_stalled = || self.draining.is_empty() && self.progress.load(Relaxed).wrapping_sub(before) < STEP;
            match tokio::time::timeout(LONGEST_WAIT, acquire.as_mut()).await {
                Ok(permit) => return permit.map_err(|_| OverBudget::ForNow),
                Err(_) if has_stalled() => return Err(OverBudget::ForNow),
                Err(_) => {}
            }
        }
    }
}

/// One message's share, given back when this is dropped.
pub struct Reservation {
    budget: MemoryBudget,
    permit: Option<OwnedSemaphorePermit>,
    /// With the size that it last covered.
    overdraft: Option<(OwnedSemaphorePermit, usize)>,
    bytes: usize,
    draining: Option<TaskTrackerToken>,
}

impl Reservation {
    fn lacks(&self, bytes: usize) -> usize {
        let held = self.permit.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if bytes > SMALL { bytes.min(self.budget.total).saturating_sub(held) } else { 0 }
    }

    fn merge(&mut self, more: OwnedSemaphorePermit) {
        match &mut self.permit {
            Some(permit) => permit.merge(more),
            None => self.permit = Some(more),
        }
    }

    /// Makes it a share of at least `bytes`.
    pub fn try_cover(&mut self, bytes: usize) -> Result<(), OverBudget> {
        if let lacking @ 1.. = self.lacks(bytes) {
            let more = self.budget.large.clone().try_acquire_many_owned(lacking as u32);
            self.merge(more.map_err(|_| OverBudget::ForNow)?);
            self.end_overdraft();
        }
        Ok(())
    }

    /// As [`Self::try_cover`], but it waits for room or for the overdraft. It is safe to cancel.
    pub async fn cover_or_overdraw(&mut self, bytes: usize) -> Result<(), OverBudget> {
        if self.try_cover(bytes).is_ok() {
            return Ok(());
        }
        if let Some((_, covered)) = &mut self.overdraft {
            self.budget.progress.fetch_add(bytes.saturating_sub(*covered), Relaxed);
            *covered = bytes.max(*covered);
            return Ok(());
        }
        let overdraft = self.budget.overdraft.clone();
        tokio::select! {
            biased;
            Ok(turn) = overdraft.acquire_owned() => self.overdraft = Some((turn, bytes)),
            covered = self.cover(bytes) => covered?,
        }
        Ok(())
    }

    /// Whether others may be waiting for what it holds.
    pub fn holds_room(&self) -> bool {
        self.permit.is_some() || self.is_overdrawn()
    }

    pub fn is_overdrawn(&self) -> bool {
        self.overdraft.is_some()
    }

    /// Passes the overdraft on, once the message is out of memory or has room after all.
    pub fn end_overdraft(&mut self) {
        if self.overdraft.take().is_some() {
            self.budget.progress.fetch_add(STEP, Relaxed);
        }
    }

    async fn cover(&mut self, bytes: usize) -> Result<(), OverBudget> {
        if self.try_cover(bytes).is_err() {
            let more = self.budget.wait_for(&self.budget.large, self.lacks(bytes)).await?;
            self.merge(more);
        }
        Ok(())
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        let kept = self.permit.take().filter(|_| bytes > SMALL);
        self.permit = kept.map(|mut permit| permit.split(bytes).unwrap_or(permit));
    }

    /// Makes room for some of the `wanted` bytes that are about to be read, and returns how many.
    pub async fn extend(&mut self, wanted: usize) -> Result<usize, OverBudget> {
        let waits = self.budget.waits;
        self.budget.check_size(self.bytes + wanted).inspect_err(|error| {
            // Our own peers send it again for ever, and show only that their connection was closed.
            if waits {
                tracing::warn!("turned away a batch: {error}");
            }
        })?;
        // A peer gets no room for announcing a length.
        let granted = match SMALL.saturating_sub(self.bytes) {
            0 if waits => wanted,
            0 => wanted.min(STEP).min(self.bytes),
            free => wanted.min(free),
        };
        self.bytes += granted;
        if waits && self.permit.is_none() {
            self.cover(self.bytes).await?
        } else {
            self.try_cover(self.bytes)?
        }
        Ok(granted)
    }

    /// The message is whole. A connection can have many such, so now even a small one needs room.
    pub async fn finish(&mut self) -> Result<(), OverBudget> {
        if self.permit.is_some() {
            self.draining = self.budget.waits.then(|| self.budget.draining());
        } else {
            self.permit = match self.budget.try_hold(self.bytes) {
                None if self.budget.waits => Some(self.budget.wait_for(&self.budget.small, self.bytes).await?),
                held => Some(held.ok_or(OverBudget::ForNow)?),
            };
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::FutureExt;

    #[test]
    fn small_messages_pass_while_large_ones_have_all_the_room_and_are_bounded_too() {
        let budget = MemoryBudget::new(1 << 20, 1 << 20);
        let mut large = budget.reserve();
        large.try_cover(1 << 20).unwrap();
        assert!(budget.reserve().try_cover(SMALL + 1).is_err());
        let small: Vec<_> = std::iter::from_fn(|| budget.try_hold(SMALL)).collect();
        assert_eq!(small.len(), 16);
        large.shrink_to(1 << 19);
        assert!(budget.reserve().try_cover(1 << 19).is_ok());
    }

    #[tokio::test]
    async fn unfinished_messages_that_hold_all_the_room_go_on_one_at_a_time() {
        let budget = MemoryBudget::new(1 << 20, 1 << 20);
        let [mut first, mut second] = [(); 2].map(|()| budget.reserve());
        first.try_cover(1 << 19).unwrap();
        second.try_cover(1 << 19).unwrap();
        for bytes in [3 << 18, 1 << 20] {
            first.cover_or_overdraw(bytes).now_or_never().unwrap().unwrap();
            assert!(second.cover_or_overdraw(bytes).now_or_never().is_none());
        }
        first.end_overdraft();
        second.cover_or_overdraw(1 << 20).now_or_never().unwrap().unwrap();
    }

    #[test]
    fn a_peer_that_only_announces_a_length_holds_no_room() {
        let budget = MemoryBudget { waits: true, ..MemoryBudget::new(1 << 20, 1 << 20) };
        let mut announced = budget.reserve();
        assert_eq!(announced.extend(1 << 20).now_or_never().unwrap().unwrap(), SMALL);
        assert_eq!(budget.large.available_permits(), 1 << 20);
    }
}
