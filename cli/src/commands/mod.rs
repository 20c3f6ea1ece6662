pub mod agent;
pub mod aggregator;
pub mod check;
pub mod export;
pub mod import;
pub mod operator;
pub mod replay;
pub mod run;
pub mod send;
pub mod sidecar;
pub mod status;
pub mod tap;
pub mod test;
pub mod why;

/// `1 event`, `2 events`.
fn event_count(count: u64) -> String {
    format!("{count} {}", if count == 1 { "event" } else { "events" })
}
