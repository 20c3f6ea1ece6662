//! Installs a lean index template for the indices that a sink writes to, unless one of the user's covers them.
//!
//! A template is made for each *family*: the index's name with its fields filled in and its time left open. A
//! pattern with the fields left open too, such as `*-*`, would change other people's indices.

mod contents;
mod install;
mod listing;

use millrace_common::lock;
use millrace_crds::ElasticsearchSink;
use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::{
    client::{Node, tries_used_by},
    mapping::Rules,
};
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

/// Held while a family's template is installed, as other requests would create its index unmapped.
type Turn = Arc<tokio::sync::Mutex<()>>;

enum Family {
    Unsettled { turn: Turn, tries: u32, since: Instant, cause: String },
    Settled { outcome: Outcome, at: Instant },
}

impl Family {
    fn is_given_up(&self) -> bool {
        matches!(self, Self::Unsettled { tries, since, .. } if *tries >= TRIES && since.elapsed() >= TRYING_TIME)
    }
}

enum Lookup {
    Known(Rules),
    /// This caller looks again, while the others go on with these rules.
    Due(Rules),
    Unsettled(Turn),
}

impl IndexTemplates {
    pub fn new(config: &ElasticsearchSink, sink: &str) -> Self {
        Self { sink: sink.into(), is_data_stream: config.data_stream, families: Mutex::default() }
    }

    /// Succeeds once `index` may be written to, with the rules that it gets if it is new.
    pub async fn ensure(&self, node: Node<'_>, pattern: &str, index: &str) -> Result<Rules, RequestError> {
        let installer = Installer { node, pattern, is_data_stream: self.is_data_stream };
        let turn = match self.look_up(pattern) {
            Lookup::Known(rules) => return Ok(rules),
            Lookup::Due(rules) if node.is_silent() => return Ok(rules),
            Lookup::Due(rules) => {
                return Ok(installer.run(index).await.map_or(rules, |outcome| self.settle(pattern, outcome)));
            }
            Lookup::Unsettled(turn) => turn,
        };
        let _turn = node.unless_silent(turn.lock()).await?;
        if let Lookup::Known(rules) | Lookup::Due(rules) = self.look_up(pattern) {
            return Ok(rules);
        }
        match installer.run(index).await {
            Ok(outcome) => Ok(self.settle(pattern, outcome)),
            Err(error) if error.kind == ErrorKind::Unreachable => Err(error),
            Err(error) => self.note_failure(pattern, error),
        }
    }

    /// Failures settle a family only once the store takes its events. Until then they may be an outage.
    pub fn note_delivery(&self, pattern: &str) {
        let cause = match lock(&self.families).get(pattern) {
            Some(family @ Family::Unsettled { cause, .. }) if family.is_given_up() => cause.clone(),
            _ => return,
        };
        self.settle(pattern, Outcome::NotInstalled(cause));
    }

    fn look_up(&self, pattern: &str) -> Lookup {
        let mut families = lock(&self.families);
        let is_full = families.len() >= MAX_FAMILIES;
        match families.get_mut(pattern) {
            None if is_full => Lookup::Known(Rules::Theirs),
            Some(Family::Settled { outcome, at }) if at.elapsed() < LOOK_AGAIN_AFTER => Lookup::Known(outcome.rules()),
            Some(Family::Settled { outcome, at }) => {
                *at = Instant::now();
                Lookup::Due(outcome.rules())
            }
            Some(Family::Unsettled { turn, .. }) => Lookup::Unsettled(turn.clone()),
            None => {
                let turn = Turn::default();
                let family =
                    Family::Unsettled { turn: turn.clone(), tries: 0, since: Instant::now(), cause: String::new() };
                families.insert(pattern.into(), family);
                Lookup::Unsettled(turn)
            }
        }
    }

    fn note_failure(&self, pattern: &str, error: RequestError) -> Result<Rules, RequestError> {
        let mut families = lock(&self.families);
        let Some(family) = families.get_mut(pattern) else { return Err(error) };
        match family {
            Family::Settled { outcome, .. } => return Ok(outcome.rules()),
            Family::Unsettled { tries, since, cause, .. } => {
                if *tries == 0 {
                    *since = Instant::now();
                }
                *tries += tries_used_by(&error);
                cause.clone_from(&error.cause);
            }
        }
        if family.is_given_up() { Ok(Rules::Theirs) } else { Err(error) }
    }

    fn settle(&self, pattern: &str, outcome: Outcome) -> Rules {
        let family = Family::Settled { outcome: outcome.clone(), at: Instant::now() };
        let before = lock(&self.families).insert(pattern.into(), family);
        if !matches!(before, Some(Family::Settled { outcome: before, .. }) if before.template() == outcome.template()) {
            tracing::info!("sink {}: {pattern}: {outcome}", self.sink);
        }
        outcome.rules()
    }
}
