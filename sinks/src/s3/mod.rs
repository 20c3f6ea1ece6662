//! Rolling objects in Amazon S3, or in a store with its API. Paths here begin with their bucket.

mod client;
mod segment;
mod staging;
mod unfinished;

use millrace_crds::{
    S3Sink,
    validation::{Checked, Platform, require},
};

use crate::{
    aws,
    contract::{SetupError, SinkEnvironment},
    driver::{PreparedSink, SinkConfig},
    http,
    rolling::{self, Rolling, paths},
};

impl SinkConfig for S3Sink {
    fn validate(&self, _: Platform) -> Checked {
        let is_edge = |character: char| character.is_ascii_lowercase() || character.is_ascii_digit();
        let is_name = (3..=63).contains(&self.bucket.len())
            && self.bucket.starts_with(is_edge)
            && self.bucket.chars().all(|character| is_edge(character) || ".-_".contains(character));
        require(is_name, "bucket", "must be only the name: 3 to 63 lower-case letters, digits, dots and dashes")?;
        self.endpoint.iter().try_for_each(|endpoint| http::parse_url(endpoint, "endpoint").map(drop))?;
        aws::validate(&self.signing())?;
        let objects = self.objects();
        let is_plain = objects.path.trim_end_matches('/').split('/').all(|part| !["", ".", ".."].contains(&part));
        require(is_plain, "path", "must be a folder within the bucket, like logs/day=%F, without //, . or ..")?;
        paths::validate(&objects)
    }

    fn prepare(&self, environment: &SinkEnvironment) -> Result<PreparedSink, SetupError> {
        let bucket = staging::Bucket::new(client::Client::new(self)?, rolling::largest_in_memory(environment));
        Ok(PreparedSink::new(Rolling::new(self.objects(), vec![bucket], environment)?, environment))
    }
}
