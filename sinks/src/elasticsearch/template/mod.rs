//! Installs a lean index template for the indices that a sink writes to, unless one of the user's covers them.
//!
//! A template is made for each *family*: the index's name with its fields filled in and its time left open. A
//! pattern with the fields left open too, such as `*-*`, would change other people's indices.

mod install;
mod listing;

use millrace_crds::ElasticsearchSink;
use std::{
    collections::HashMap,
    time::{Duration, Instant},
};
use tokio::sync::Mutex;

use super::{client::Node, mapping::Rules};
use crate::contract::{ErrorKind, RequestError};
use install::{Installer, Outcome};

/// Further families get the store's own mapping.
const MAX_FAMILIES: usize = 256;
/// Events wait for their template through this many failures, and for this long. Then they go without it.
const TRIES: u32 = 5;
const TRYING_TIME: Duration = Duration::from_secs(1);
/// The user may add a template, or take one away.
const LOOK_AGAIN_AFTER: Duration = Duration::from_secs(60);

pub struct IndexTemplates {
    sink: String,
    is_data_stream: bool,
    /// By pattern.
    families: Mutex<HashMap<String, Family>>,
}

enum Family {
    Failing { tries: u32, since: Instant },
    Settled { outcome: Outcome, at: Instant },
}

impl IndexTemplates {
    pub fn new(config: &ElasticsearchSink, sink: &str) -> Self {
        Self { sink: sink.into(), is_data_stream: config.data_stream, families: Mutex::default() }
    }

    /// Succeeds once `index` may be written to, with the rules that it gets if it is new. Other requests wait
    /// meanwhile, or they would create it unmapped.
    pub async fn ensure(&self, node: Node<'_>, pattern: &str, index: &str) -> Result<Rules, RequestError> {
        let mut families = self.families.lock().await;
        let family = families.get(pattern);
        match family {
            None if families.len() >= MAX_FAMILIES => return Ok(Rules::Theirs),
            Some(Family::Settled { outcome, at }) if at.elapsed() < LOOK_AGAIN_AFTER => return Ok(outcome.rules()),
            _ => {}
        }
        let installer = Installer { node, pattern, is_data_stream: self.is_data_stream };
        let outcome = match (installer.run(index).await, family) {
            (Ok(outcome), _) => outcome,
            (Err(error), _) if error.kind == ErrorKind::Unreachable => return Err(error),
            (Err(_), Some(Family::Settled { outcome, .. })) => outcome.clone(),
            (Err(error), _) => {
                let (tries, since) = match family {
                    Some(Family::Failing { tries, since }) => (tries + 1, *since),
                    _ => (1, Instant::now()),
                };
                if tries < TRIES || since.elapsed() < TRYING_TIME {
                    families.insert(pattern.into(), Family::Failing { tries, since });
                    return Err(error);
                }
                Outcome::NotInstalled(error.cause)
            }
        };
        if !matches!(family, Some(Family::Settled { outcome: before, .. }) if before.template() == outcome.template()) {
            tracing::info!("sink {}: {pattern}: {outcome}", self.sink);
        }
        let rules = outcome.rules();
        families.insert(pattern.into(), Family::Settled { outcome, at: Instant::now() });
        Ok(rules)
    }
}
