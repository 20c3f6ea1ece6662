use serde::{Deserialize, Serialize};
use std::fmt;

/// The part of a process that a fault is in. Its spelling is fixed: reports and the `part` label of metrics carry it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Component {
    Source(String),
    Sink(String),
    /// An edit that is valid, and cannot run.
    Pipeline,
    /// An edit that is not valid.
    PipelineFile,
    Queue,
    /// Events have been lost, or are about to be.
    Ledger,
    /// That of one of the pods that an agent reads.
    Output,
    Spool,
    Checkpoint,
    /// A collector's connections to its aggregators.
    Aggregators,
    /// Backpressure: the aggregators are reached, and take no events.
    Sending,
    /// The connections of an aggregator that is shutting down to the others.
    Siblings,
    Handover,
    Starting,
    /// `millrace send`
    Send,
    WebhookCertificate,
    /// One that a newer release has named.
    Other(String),
}

const SPELLINGS: [(Component, &str); 14] = [
    (Component::Pipeline, "pipeline"),
    (Component::PipelineFile, "pipeline file"),
    (Component::Queue, "queue"),
    (Component::Ledger, "ledger"),
    (Component::Output, "output"),
    (Component::Spool, "spool"),
    (Component::Checkpoint, "checkpoint"),
    (Component::Aggregators, "aggregators"),
    (Component::Sending, "sending"),
    (Component::Siblings, "siblings"),
    (Component::Handover, "handover"),
    (Component::Starting, "starting"),
    (Component::Send, "send"),
    (Component::WebhookCertificate, "webhook certificate"),
];

impl Default for Component {
    fn default() -> Self {
        Self::Other(String::new())
    }
}

impl fmt::Display for Component {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Source(name) => write!(f, "source {name}"),
            Self::Sink(name) => write!(f, "sink {name}"),
            Self::Other(spelling) => f.write_str(spelling),
            fixed => {
                f.write_str(SPELLINGS.iter().find(|(known, _)| known == fixed).map_or("", |(_, spelling)| spelling))
            }
        }
    }
}

impl From<Component> for String {
    fn from(component: Component) -> Self {
        component.to_string()
    }
}

impl From<String> for Component {
    fn from(spelling: String) -> Self {
        match spelling.split_once(' ') {
            Some(("source", name)) => Self::Source(name.into()),
            Some(("sink", name)) => Self::Sink(name.into()),
            _ => match SPELLINGS.into_iter().find(|(_, known)| *known == spelling) {
                Some((component, _)) => component,
                None => Self::Other(spelling),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn components_read_back_from_their_released_spellings() {
        let named = [
            (Component::Source("sink".into()), "source sink"),
            (Component::Sink("search".into()), "sink search"),
            (Component::Other("from the future".into()), "from the future"),
        ];
        for (component, spelling) in SPELLINGS.into_iter().chain(named) {
            assert_eq!(serde_json::to_value(&component).unwrap(), spelling);
            assert_eq!(serde_json::from_value::<Component>(spelling.into()).unwrap(), component);
        }
    }
}
