//! Sends rows to their region servers.

use futures::future::join_all;
use std::collections::BTreeMap;

use super::{
    cells::{self, Cell},
    messages::{Action, MultiRequest, MultiResponse, PUT, Put, Region, RegionActions, RegionResults},
    regions::{Location, Regions},
    rpc::{Connections, HbaseError},
};
use crate::contract::Request;

/// Rows that were not stored, by their place in the request.
type Failures = Vec<(usize, HbaseError)>;

/// A row's place in the request, and its cells.
type Row<'a> = (usize, &'a [u8]);

/// The failures are in order. A row from before `oldest`, in milliseconds, is refused.
///
/// For one cell that is too large, HBase refuses all rows that came with it for that region. So rows that are refused
/// together are sent again in halves, until only those are left that are refused by themselves.
pub async fn put<E>(connections: &Connections, regions: &Regions, request: &Request<'_, E>, oldest: i64) -> Failures {
    let rows: Vec<Row> = request.events().map(|row| row.bytes).enumerate().collect();
    let is_expired = |&&(_, cells): &&Row| Cell::read(&mut { cells }).is_some_and(|cell| cell.time < oldest);
    let mut failures: Failures = rows.iter().filter(is_expired).map(|&(at, _)| (at, HbaseError::Expired)).collect();
    let mut groups: Vec<Vec<Row>> = vec![rows.iter().filter(|row| !is_expired(row)).copied().collect()];
    while let Some(group) = groups.pop() {
        let failed = put_once(connections, regions, &group).await;
        let (refused, others): (Failures, Failures) = failed.into_iter().partition(|(_, error)| error.is_about_row());
        failures.extend(others);
        if refused.len() > 1 {
            let halves = refused.chunks(refused.len().div_ceil(2));
            groups.extend(halves.map(|half| half.iter().map(|(at, _)| rows[*at]).collect()));
        } else {
            failures.extend(refused);
        }
    }
    failures.sort_by_key(|(at, _)| *at);
    failures
}

async fn put_once(connections: &Connections, regions: &Regions, rows: &[Row<'_>]) -> Failures {
    let mut failures = Failures::new();
    let mut by_region = vec![Vec::new(); regions.0.len()];
    for &(at, cells) in rows {
        let key = Cell::read(&mut { cells }).expect("every row has a cell").row;
        match regions.find(key) {
            Ok((region, _)) => by_region[region].push((at, cells)),
            Err(error) => failures.push((at, error)),
        }
    }
    let mut by_server = BTreeMap::<&str, Vec<_>>::new();
    for (region, rows) in regions.0.iter().zip(by_region).filter(|(_, rows)| !rows.is_empty()) {
        by_server.entry(region.server.as_deref().unwrap_or_default()).or_default().push((region, rows));
    }
    let calls = by_server.iter().map(|(server, regions)| put_to(connections, server, regions));
    failures.extend(join_all(calls).await.into_iter().flatten());
    failures
}

async fn put_to(connections: &Connections, server: &str, regions: &[(&Location, Vec<Row<'_>>)]) -> Failures {
    let all_rows = || regions.iter().flat_map(|(_, rows)| rows);
    let mut block = Vec::with_capacity(all_rows().map(|(_, cells)| cells.len()).sum());
    all_rows().for_each(|(_, cells)| block.extend_from_slice(cells));
    let request = MultiRequest { regions: regions.iter().map(|(region, rows)| actions(region, rows)).collect() };
    match connections.call::<MultiResponse>(server, "Multi", &request, &block).await {
        Ok((response, _)) => {
            let regions = regions.iter().enumerate();
            regions.flat_map(|(at, (_, rows))| failures_of(rows, response.regions.get(at), server)).collect()
        }
        Err(error) => all_rows().map(|&(at, _)| (at, error.clone())).collect(),
    }
}

fn actions(region: &Location, rows: &[Row]) -> RegionActions {
    let action = |(index, (_, row)): (u32, &Row)| Action { index, put: Put { kind: PUT, cells: cells::count(row) } };
    RegionActions { region: Region::named(&region.name), actions: (0..).zip(rows).map(action).collect() }
}

/// A row counts as stored only if the server says so of that very row.
fn failures_of(rows: &[Row], results: Option<&RegionResults>, server: &str) -> Failures {
    let mut answers = vec![None; rows.len()];
    for result in results.iter().flat_map(|results| &results.results) {
        if let Some(answer) = answers.get_mut(result.index as usize) {
            *answer = Some(result);
        }
    }
    let unanswered = || match results.and_then(|results| results.exception.as_ref()) {
        Some(exception) => exception.into(),
        None => HbaseError::Setup(format!("{server} left rows unanswered")),
    };
    let failures = rows.iter().zip(answers).filter_map(|(&(at, _), answer)| match answer {
        Some(result) => Some((at, result.exception.as_deref()?.into())),
        None => Some((at, unanswered())),
    });
    failures.collect()
}
