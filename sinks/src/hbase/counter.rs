//! The cell that is increased by one for each event.

use millrace_common::random_id;
use millrace_crds::{HbaseCounter, HbaseSink};
use tokio::sync::Mutex;

use super::{
    cells::Cell,
    messages::{INCREMENT, Ignored, Increment, IncrementRequest, Region},
    regions::Regions,
    rpc::{Connections, HbaseError},
};

pub struct Counter {
    cell: HbaseCounter,
    family: String,
    nonce_group: u64,
}

/// What has been counted of one batch, whose rows may be written more than once.
#[derive(Default)]
pub struct Counted(Mutex<Progress>);

#[derive(Default)]
struct Progress {
    /// By the row's index in the batch.
    is_counted: Vec<bool>,
    /// Each amount has a nonce, which lets the server ignore a retry of an increment that it has applied.
    unconfirmed: Vec<(u64, i64)>,
}

impl Counter {
    pub fn new(config: &HbaseSink) -> Option<Self> {
        Some(Self { cell: config.counter.clone()?, family: config.column_family.clone(), nonce_group: random_id() })
    }

    /// Counts those of the `stored` rows that are new, and whatever failed to be counted before.
    pub async fn count(
        &self,
        connections: &Connections,
        regions: &Regions,
        counted: &Counted,
        stored: impl Iterator<Item = usize>,
    ) -> Result<(), HbaseError> {
        let progress = &mut *counted.0.lock().await;
        let mut new = 0;
        for index in stored {
            progress.is_counted.resize(progress.is_counted.len().max(index + 1), false);
            new += i64::from(!progress.is_counted[index]);
            progress.is_counted[index] = true;
        }
        if new > 0 {
            progress.unconfirmed.push((random_id(), new));
        }
        while let Some(&(nonce, amount)) = progress.unconfirmed.last() {
            self.increment(connections, regions, nonce, amount).await?;
            progress.unconfirmed.pop();
        }
        Ok(())
    }

    async fn increment(
        &self,
        connections: &Connections,
        regions: &Regions,
        nonce: u64,
        amount: i64,
    ) -> Result<(), HbaseError> {
        let row = self.cell.row.as_bytes();
        let (region, server) = regions.find(row)?;
        let request = IncrementRequest {
            region: Region::named(&regions.0[region].name),
            increment: Increment { kind: INCREMENT, cells: 1, nonce },
            nonce_group: self.nonce_group,
        };
        let family = self.family.as_bytes();
        let qualifier = self.cell.column.as_bytes();
        let mut block = Vec::new();
        Cell { row, family, qualifier, time: i64::MAX, value: &amount.to_be_bytes() }.write(&mut block);
        connections.call::<Ignored>(server, "Mutate", &request, &block).await.map(drop)
    }
}
