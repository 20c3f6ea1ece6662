//! HBase, by its native RPC. Each request becomes one call to each region server that has rows of it.

mod cells;
mod counter;
mod master;
mod messages;
mod put;
mod regions;
mod rows;
mod rpc;

pub use rows::ORIGIN;

use millrace_crds::{
    HbaseSink,
    validation::{At, Checked, Platform, Problem, require},
};
use millrace_event::{FieldPath, time};
use millrace_transform::template::{Piece, Template};
use millrace_transport::{net, request_size::Size};

use crate::{
    contract::{
        Endpoint, ErrorKind, Failure, Limits, Request, RequestError, Response, SetupError, Sink, SinkEnvironment,
    },
    driver::{PreparedSink, SinkConfig},
};
use counter::Counter;
use master::Ttl;
use regions::{Locator, Regions};
use rows::RowEncoder;
use rpc::HbaseError;

impl SinkConfig for HbaseSink {
    fn validate(&self, _: Platform) -> Checked {
        require((1..=64).contains(&self.zookeeper.len()), "zookeeper", "needs between 1 and 64 servers")?;
        for (at, server) in self.zookeeper_servers().iter().enumerate() {
            net::split_address(server).at(format_args!("zookeeper[{at}]"))?;
        }
        self.kerberos.iter().try_for_each(millrace_kerberos::validate).at("kerberos")?;
        require(self.znode.starts_with('/'), "znode", "must begin with /")?;
        let (namespace, table) = self.table_name();
        let is_part = |part: &str| {
            !part.is_empty()
                && !part.starts_with(['.', '-'])
                && part.chars().all(|it| it.is_alphanumeric() || "_-.".contains(it))
        };
        require(
            is_part(namespace) && is_part(table),
            "table",
            "must be NAME or NAMESPACE:NAME, of letters, digits and _-.",
        )?;
        let family = &self.column_family;
        let is_family = (1..=127).contains(&family.len())
            && !family.starts_with('.')
            && !family.contains(|it: char| it.is_control() || ":/\\".contains(it));
        require(is_family, "columnFamily", "must be 1 to 127 bytes without any of :/\\ and not begin with a dot")?;
        require(!Template::new(&self.row_key).at("rowKey")?.example("x").is_empty(), "rowKey", "is empty")?;
        for (qualifier, field) in &self.columns {
            FieldPath::new(field).at(format_args!("columns.{qualifier}"))?;
        }
        require(
            self.counter.as_ref().is_none_or(|counter| (1..=32_767).contains(&counter.row.len())),
            "counter.row",
            "must be 1 to 32767 bytes",
        )
    }

    fn warnings(&self, _: Platform) -> Vec<Problem> {
        let has_id = |key: Template| key.pieces().any(|piece| matches!(piece, Piece::Field(path) if path.is_id()));
        if Template::new(&self.row_key).is_ok_and(has_id) {
            return Vec::new();
        }
        let message = "has no ${millrace.id}, so two events can get the same key, and then the later hides the earlier";
        vec![Problem::new("rowKey", message)]
    }

    fn prepare(&self, environment: &SinkEnvironment) -> Result<PreparedSink, SetupError> {
        let encoder = RowEncoder::new(self)?;
        let sink = Hbase {
            locator: Locator::new(self, encoder.region_splits()),
            counter: Counter::new(self),
            ttl: Ttl::default(),
            encoder,
        };
        Ok(PreparedSink::new(sink, environment))
    }
}

struct Hbase {
    encoder: RowEncoder,
    locator: Locator,
    counter: Option<Counter>,
    ttl: Ttl,
}

impl Sink for Hbase {
    type Encoder = RowEncoder;
    /// The cluster itself says where each row goes.
    type Target = ();

    fn limits(&self) -> Limits {
        let concurrency = tokio::runtime::Handle::current().metrics().num_workers().max(4);
        Limits {
            batch_bytes: 2 << 20,
            // A region server warns of more rows in one call, and can be set to refuse them.
            request: Size { events: 5000, ..Size::UNLIMITED },
            // A quota refuses any call that has more rows than it allows in a second.
            min_request_bytes: 1 << 10,
            concurrency,
            max_concurrency: 2 * concurrency,
            // Regions split and move all the time, and a few tries see that through.
            quiet_retries: 3,
            ..Limits::default()
        }
    }

    fn is_idempotent(&self) -> bool {
        self.counter.is_none()
    }

    fn encoder(&self) -> RowEncoder {
        self.encoder.for_batch()
    }

    fn endpoints(&self) -> Vec<Endpoint<()>> {
        Endpoint::all_equal([()])
    }

    async fn send(&self, (): (), request: Request<'_, RowEncoder>) -> Result<Response, RequestError> {
        let regions = self.locator.regions().await?;
        let written = self.write(&regions, &request).await;
        let may_have_moved = match &written {
            Ok(failures) => failures.iter().any(|(_, failure)| matches!(failure, Failure::Retry(_))),
            Err(_) => true,
        };
        if may_have_moved {
            self.locator.invalidate(&regions).await;
        }
        Ok(written?)
    }
}

impl Hbase {
    async fn write(&self, regions: &Regions, request: &Request<'_, RowEncoder>) -> Result<Response, HbaseError> {
        let connections = &self.locator.connections;
        // A table that is only being created has no settings yet.
        let ttl = if regions.0.is_empty() { None } else { self.ttl.seconds(&self.locator).await };
        let oldest =
            ttl.map_or(i64::MIN, |seconds| (time::now() / time::SECOND).saturating_sub(seconds).saturating_mul(1000));
        let mut failures = put::put(connections, regions, request, oldest).await;
        if failures.len() == request.indices.len() && !failures.iter().any(|(_, error)| error.is_about_row()) {
            return Err(failures.swap_remove(0).1);
        }
        if let Some(counter) = &self.counter {
            let is_stored = |at: &usize| failures.binary_search_by_key(at, |(failed, _)| *failed).is_err();
            let stored = (0..request.indices.len()).filter(is_stored).map(|at| request.indices[at]);
            counter.count(connections, regions, &request.batch.encoder.counted, stored).await?;
        }
        let failure = |error: HbaseError| {
            if error.is_about_row() { Failure::Refused(error.to_string()) } else { Failure::Retry(error.to_string()) }
        };
        Ok(failures.into_iter().map(|(at, error)| (at, failure(error))).collect())
    }
}

impl From<HbaseError> for RequestError {
    fn from(error: HbaseError) -> Self {
        let kind = if error.is_overload() { ErrorKind::Overloaded } else { ErrorKind::Failed };
        kind.because(error)
    }
}
