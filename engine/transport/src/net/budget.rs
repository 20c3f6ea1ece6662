//! A bound on the memory that unfinished messages take, over all connections of one listener.

use std::sync::Arc;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Debug, thiserror::Error)]
#[error("too many large messages are arriving at once")]
pub struct OverBudget;

#[derive(Clone)]
pub struct MemoryBudget {
    bytes: Arc<Semaphore>,
    total: usize,
    waits: bool,
}

impl MemoryBudget {
    /// For our own peers: a message waits until there is room for all of it.
    pub fn waiting(total: usize) -> Self {
        Self { bytes: Arc::new(Semaphore::new(total)), total, waits: true }
    }

    /// For anyone's clients: a message takes room only as it arrives, so a slow one holds up no other.
    pub fn refusing(total: usize) -> Self {
        Self { waits: false, ..Self::waiting(total) }
    }

    pub fn reserve(&self) -> Reservation {
        Reservation { budget: self.clone(), permit: None, bytes: 0 }
    }
}

/// One message's share, given back when this is dropped.
pub struct Reservation {
    budget: MemoryBudget,
    permit: Option<OwnedSemaphorePermit>,
    bytes: usize,
}

impl Reservation {
    /// Small messages need no room, so that they pass whatever the large ones do.
    const FREE: usize = 16 << 10;
    const STEP: usize = 256 << 10;

    /// Makes room for some of the `wanted` bytes that are about to be read, and returns how many.
    pub async fn extend(&mut self, wanted: usize) -> Result<usize, OverBudget> {
        let granted = if self.budget.waits { wanted } else { wanted.min(Self::STEP) };
        if self.budget.waits && self.permit.is_none() && self.bytes + granted > Self::FREE {
            let bytes = granted.min(self.budget.total) as u32;
            self.permit = self.budget.bytes.clone().acquire_many_owned(bytes).await.ok();
            self.bytes += granted;
            return Ok(granted);
        }
        self.add(granted).map(|()| granted)
    }

    /// Counts bytes that are in memory already.
    pub fn add(&mut self, bytes: usize) -> Result<(), OverBudget> {
        self.bytes += bytes;
        if self.bytes > Self::FREE {
            let more = self.budget.bytes.clone().try_acquire_many_owned(bytes as u32).map_err(|_| OverBudget)?;
            match &mut self.permit {
                Some(permit) => permit.merge(more),
                None => self.permit = Some(more),
            }
        }
        Ok(())
    }
}
