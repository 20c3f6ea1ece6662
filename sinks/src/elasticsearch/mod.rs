//! Elasticsearch and OpenSearch. Each event is a `create` under its own id, so sending it twice stores it once.

mod bulk;
mod client;
mod dead_letters;
mod encoder;
mod findings;
mod index;
mod index_time;
mod mapping;
pub mod names;
mod repeats;
mod retention;
mod submission;
mod template;

use millrace_crds::{
    ElasticsearchSink,
    validation::{At, Checked, Platform, require},
};
use millrace_transform::template::Template;
use millrace_transport::request_size::Size;
use std::sync::{Arc, OnceLock};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    contract::{Endpoint, Limits, Request, RequestError, Response, SetupError, Sink, SinkEnvironment},
    driver::{PreparedSink, SinkConfig},
    http::{self, Url},
};
use client::{Client, Node};
use dead_letters::DeadLetterIndex;
use encoder::BulkEncoder;
use findings::Findings;
use retention::Retention;
use submission::Submission;
use template::IndexTemplates;

impl SinkConfig for ElasticsearchSink {
    fn validate(&self, _: Platform) -> Checked {
        http::parse_urls(&self.hosts, "hosts")?;
        require(self.username.is_some() == self.password.is_some(), "password", "username and password go together")?;
        require(self.password.is_none() || self.api_key.is_none(), "apiKey", "takes password or apiKey, not both")?;
        let has_login = self.password.is_some() || self.api_key.is_some();
        require(self.aws.is_none() || !has_login, "aws", "cannot go with password or apiKey")?;
        self.aws.iter().try_for_each(crate::aws::validate).at("aws")?;
        let name = Template::new(self.index()).at("index")?;
        if let Some(retention) = self.retention {
            require(retention.0.as_secs() > 0, "retention", "must be at least 1s")?;
            require(
                !self.data_stream,
                "retention",
                "cannot go with dataStream; give the stream's template a lifecycle",
            )?;
            let message = "deletes whole indices, so index needs a date with its year, such as %Y.%m.%d";
            require(retention::period(&name).is_some(), "retention", message)?;
        }
        let example = name.example("x");
        let mut legal = example.clone().into_bytes();
        names::sanitize_index(&mut legal);
        let message = format!(
            "gives {example:?}, but an index's name is lower case, at most 255 bytes, without spaces or any of \\/*?\"<>|,#: and begins with none of _-+."
        );
        require(legal == example.as_bytes(), "index", message)
    }

    fn prepare(&self, environment: &SinkEnvironment) -> Result<PreparedSink, SetupError> {
        let name = Template::new(self.index()).at("index")?;
        let retention = Retention::new(self, &name, environment).map(Arc::new);
        let encoder = BulkEncoder::new(name, self.backfill);
        let dead_letters = DeadLetterIndex::new(environment, self.index(), encoder.index_prefix());
        let sink = Elasticsearch {
            hosts: http::parse_urls(&self.hosts, "hosts")?,
            client: Client::new(self)?.into(),
            templates: IndexTemplates::new(self, &environment.name),
            findings: Findings::new(self, environment),
            encoder,
            retention,
            applying_retention: OnceLock::new(),
        };
        Ok(PreparedSink::with_dead_letter_store(sink, dead_letters, environment))
    }
}

struct Elasticsearch {
    hosts: Vec<Url>,
    client: Arc<Client>,
    templates: IndexTemplates,
    findings: Findings,
    encoder: BulkEncoder,
    retention: Option<Arc<Retention>>,
    applying_retention: OnceLock<AbortOnDropHandle<()>>,
}

impl Sink for Elasticsearch {
    type Encoder = BulkEncoder;
    type Target = Url;

    fn limits(&self) -> Limits {
        let concurrency = (tokio::runtime::Handle::current().metrics().num_workers() * 3 / 2).max(6);
        Limits {
            batch_bytes: 2 << 20,
            request: Size { bytes: 8 << 20, ..Size::UNLIMITED },
            min_request_bytes: 64 << 10,
            concurrency,
            max_concurrency: 4 * concurrency,
            ..Limits::default()
        }
    }

    fn is_idempotent(&self) -> bool {
        true
    }

    fn encoder(&self) -> BulkEncoder {
        self.encoder.for_batch()
    }

    fn endpoints(&self) -> Vec<Endpoint<Url>> {
        Endpoint::all_equal(self.hosts.clone())
    }

    fn start(&self, _: u64) {
        let Some(retention) = self.retention.clone() else { return };
        let client = self.client.clone();
        let hosts = self.hosts.clone();
        let applying = async move { retention.keep_applying(&client, &hosts).await };
        self.applying_retention.get_or_init(|| AbortOnDropHandle::new(tokio::spawn(applying)));
    }

    async fn send(&self, host: Url, request: Request<'_, BulkEncoder>) -> Result<Response, RequestError> {
        Submission::new(self, Node { client: &self.client, host: &host }, request).send().await
    }
}
