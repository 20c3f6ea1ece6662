//! HBase, by its native RPC. Each chunk becomes one call to each region server that has rows of it.

mod cells;
mod messages;
mod regions;
mod rows;
mod rpc;

use futures::future::join_all;
use millrace_common::{backoff::Backoff, metrics::prometheus::IntCounter, random_id};
use millrace_crds::{HbaseCounter, HbaseSink};
use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use crate::{
    feed::{Feed, Outlet, RETRY_CAP, Work},
    metrics,
};
use cells::Cell;
use messages::*;
use regions::{Locator, Regions};
use rows::{Layout, Rows};
use rpc::HbaseError;

const CHUNK_WEIGHT: usize = 2 << 20;
/// A region server warns of more in one call, and can be set to refuse them.
const MOST_ROWS: usize = 5000;
const CHUNKS_AT_ONCE: usize = 4;
/// Regions split and move all the time, and a few tries see that through.
const QUIET_TRIES: usize = 3;

pub struct Sink {
    layout: Layout,
    locator: Locator,
    family: String,
    counter: Option<HbaseCounter>,
    reshaped: IntCounter,
}

/// Rows, by their index, that were not stored.
type Failures = Vec<(usize, HbaseError)>;

/// Retries with the regions read afresh.
struct Tries<'a> {
    outlet: &'a Outlet,
    backoff: Backoff,
    count: usize,
    stale: Option<Arc<Regions>>,
}

impl<'a> Tries<'a> {
    fn new(outlet: &'a Outlet) -> Self {
        Self { outlet, backoff: Backoff::up_to(RETRY_CAP), count: 0, stale: None }
    }

    async fn regions(&mut self, locator: &Locator) -> Arc<Regions> {
        loop {
            match locator.regions(self.stale.as_ref()).await {
                Ok(regions) => return self.stale.insert(regions).clone(),
                Err(error) => self.fail(&error).await,
            }
        }
    }

    async fn fail(&mut self, error: &HbaseError) {
        self.count += 1;
        if self.count > QUIET_TRIES {
            self.outlet.fail(error)
        } else {
            self.outlet.count_retry()
        }
        self.backoff.wait().await;
    }
}

fn no_server() -> HbaseError {
    HbaseError::Setup("a region of the table has no server yet".into())
}

impl Sink {
    pub fn new(pipeline: &str, name: &str, spec: &HbaseSink) -> Self {
        let layout = Layout::new(spec);
        let reshaped = metrics::RESHAPED.with_label_values(&[pipeline, name]);
        Self {
            locator: Locator::new(spec, layout.is_salted()),
            layout,
            family: spec.column_family.clone(),
            counter: spec.counter.clone(),
            reshaped,
        }
    }

    pub async fn run(self, feed: Feed) {
        let sink = Arc::new(self);
        let at_once = CHUNKS_AT_ONCE.max(tokio::runtime::Handle::current().metrics().num_workers());
        let deliver = |work, slot| {
            let sink = sink.clone();
            async move {
                sink.deliver(work).await;
                drop(slot);
            }
        };
        feed.spread(at_once, CHUNK_WEIGHT, || Duration::ZERO, deliver).await;
    }

    async fn deliver(&self, mut work: Work) {
        let mut layout = self.layout.clone();
        let mut rows = Rows::default();
        let outlet = work.outlet.clone();
        work.for_each(|event, place| layout.add(event, place, false, &mut rows));
        let count = rows.list.len();
        let refused = self.put(&rows, true, &outlet).await;
        if !refused.is_empty() {
            let reasons: HashMap<_, _> =
                refused.into_iter().map(|(row, error)| (rows.list[row].place, error)).collect();
            rows = Rows::default();
            work.for_each(|event, place| {
                if let Some(reason) = reasons.get(&place) {
                    event.note_error(format_args!("the store refused the parsed event: {reason}"));
                    layout.add(event, place, true, &mut rows);
                }
            });
            self.put(&rows, false, &outlet).await;
            self.reshaped.inc_by(reasons.len() as u64);
        }
        if let Some(counter) = self.counter.as_ref().filter(|_| count > 0) {
            self.count(counter, count as i64, &outlet).await;
        }
        outlet.alarm.clear();
        work.finish();
    }

    /// Tries until each row is stored or, if that is allowed, refused for what it is.
    async fn put(&self, rows: &Rows, may_refuse: bool, outlet: &Outlet) -> Failures {
        let mut waiting = (0..rows.list.len()).collect::<Vec<_>>();
        let mut refused = Failures::new();
        let mut tries = Tries::new(outlet);
        while !waiting.is_empty() {
            let regions = tries.regions(&self.locator).await;
            let mut by_region = vec![Vec::new(); regions.0.len()];
            let mut failures = Failures::new();
            for row in waiting.drain(..waiting.len().min(MOST_ROWS)) {
                match regions.find(rows.key(&rows.list[row])) {
                    Some((region, _)) => by_region[region].push(row),
                    None => failures.push((row, no_server())),
                }
            }
            let mut by_server = BTreeMap::<&str, Vec<_>>::new();
            for (region, its_rows) in regions.0.iter().zip(by_region).filter(|(_, its_rows)| !its_rows.is_empty()) {
                by_server
                    .entry(region.server.as_deref().unwrap_or_default())
                    .or_default()
                    .push((&region.name[..], its_rows));
            }
            failures.extend(
                join_all(by_server.iter().map(|(server, regions)| self.put_to(server, regions, rows)))
                    .await
                    .into_iter()
                    .flatten(),
            );
            refused.extend(failures.extract_if(.., |(_, error)| may_refuse && error.is_about_row()));
            waiting.extend(failures.iter().map(|(row, _)| *row));
            if let Some((_, error)) = failures.first() {
                tries.fail(error).await;
            }
        }
        refused
    }

    async fn put_to(&self, server: &str, regions: &[(&[u8], Vec<usize>)], rows: &Rows) -> Failures {
        let all = || regions.iter().flat_map(|(_, its_rows)| its_rows).copied();
        let mut cells = Vec::with_capacity(all().map(|row| rows.list[row].bytes.len()).sum());
        all().for_each(|row| cells.extend_from_slice(&rows.bytes[rows.list[row].bytes.clone()]));
        let actions = regions.iter().map(|(name, its_rows)| {
            let actions = (0..)
                .zip(its_rows)
                .map(|(index, &row)| Action { index, put: Put { kind: PUT, cells: rows.list[row].cells } });
            RegionActions { region: Region::named(name), actions: actions.collect() }
        });
        let response = match self
            .locator
            .connections
            .call::<MultiResponse>(server, "Multi", &MultiRequest { regions: actions.collect() }, &cells)
            .await
        {
            Ok((response, _)) => response,
            Err(error) => return all().map(|row| (row, error.clone())).collect(),
        };
        let mut failures = Failures::new();
        for (at, (_, its_rows)) in regions.iter().enumerate() {
            // A row counts as stored only if the server says so of that very row.
            let results = response.regions.get(at);
            let mut outcomes = vec![None; its_rows.len()];
            for result in results.iter().flat_map(|results| &results.results) {
                outcomes
                    .get_mut(result.index as usize)
                    .into_iter()
                    .for_each(|outcome| *outcome = Some(result.exception.as_deref()));
            }
            let of_region = || {
                results
                    .and_then(|it| it.exception.as_ref())
                    .map_or(HbaseError::Setup(format!("{server} left rows unanswered")), Into::into)
            };
            let failed = its_rows.iter().zip(outcomes).filter(|(_, outcome)| !matches!(outcome, Some(None)));
            failures.extend(failed.map(|(&row, outcome)| (row, outcome.flatten().map_or_else(of_region, Into::into))));
        }
        failures
    }

    /// The nonce lets the server ignore a retry of an increment that it has applied.
    async fn count(&self, counter: &HbaseCounter, events: i64, outlet: &Outlet) {
        let row = counter.row.as_bytes();
        let mut cell = Vec::new();
        Cell {
            row,
            family: self.family.as_bytes(),
            qualifier: counter.column.as_bytes(),
            time: i64::MAX,
            value: &events.to_be_bytes(),
        }
        .write(&mut cell);
        let nonce_group = random_id();
        let increment = Increment { kind: INCREMENT, cells: 1, nonce: random_id() };
        let mut tries = Tries::new(outlet);
        loop {
            let regions = tries.regions(&self.locator).await;
            let add = async {
                let (region, server) = regions.find(row).ok_or_else(no_server)?;
                let request = IncrementRequest {
                    region: Region::named(&regions.0[region].name),
                    increment: increment.clone(),
                    nonce_group,
                };
                self.locator.connections.call::<Ignored>(server, "Mutate", &request, &cell).await
            };
            match add.await {
                Ok(_) => return,
                Err(error) => tries.fail(&error).await,
            }
        }
    }
}
