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
mod submission;
mod template;

use millrace_crds::{
    ElasticsearchSink,
    validation::{At, Checked, Platform, require},
};
use millrace_transform::template::Template;
use millrace_transport::request_size::Size;

use crate::{
    contract::{Endpoint, Limits, Request, RequestError, Response, SetupError, Sink, SinkEnvironment},
    driver::{PreparedSink, SinkConfig},
    http::{self, Url},
};
use client::{Client, Node};
use dead_letters::DeadLetterIndex;
use encoder::BulkEncoder;
use findings::Findings;
use submission::Submission;
use template::IndexTemplates;

impl SinkConfig for ElasticsearchSink {
    fn validate(&self, _: Platform) -> Checked {
        http::parse_urls(&self.hosts, "hosts")?;
        require(self.username.is_some() == self.password.is_some(), "password", "username and password go together")?;
        require(self.password.is_none() || self.api_key.is_none(), "apiKey", "takes password or apiKey, not both")?;
        let example = Template::new(self.index()).at("index")?.example("x");
        let mut legal = example.clone().into_bytes();
        names::sanitize_index(&mut legal);
        let message = format!(
            "gives {example:?}, but an index's name is lower case, at most 255 bytes, without spaces or any of \\/*?\"<>|,#: and begins with none of _-+."
        );
        require(legal == example.as_bytes(), "index", message)
    }

    fn prepare(&self, environment: &SinkEnvironment) -> Result<PreparedSink, SetupError> {
        let encoder = BulkEncoder::new(Template::new(self.index()).at("index")?, self.backfill);
        let dead_letters = DeadLetterIndex::new(environment, self.index(), encoder.index_prefix());
        let sink = Elasticsearch {
            hosts: http::parse_urls(&self.hosts, "hosts")?,
            client: Client::new(self)?,
            templates: IndexTemplates::new(self, &environment.name),
            findings: Findings::new(self, environment),
            encoder,
        };
        Ok(PreparedSink::with_dead_letter_store(sink, dead_letters, environment))
    }
}

struct Elasticsearch {
    hosts: Vec<Url>,
    client: Client,
    templates: IndexTemplates,
    findings: Findings,
    encoder: BulkEncoder,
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
            max_concurrency: 2 * concurrency,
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

    async fn send(&self, host: Url, request: Request<'_, BulkEncoder>) -> Result<Response, RequestError> {
        Submission::new(self, Node { client: &self.client, host: &host }, request).send().await
    }
}
