//! What a field's name refers to, worked out once when a pipeline is compiled.

use super::fields::key_bit;
use crate::json;

/// A name such as `level`, `user.id` or `kubernetes.labels.app`.
#[derive(Clone, Debug)]
pub struct FieldPath {
    /// Escaped like the keys that it is compared with.
    pub(super) key: Vec<u8>,
    pub(super) bit: u8,
    pub(super) is_dotted: bool,
    pub(super) metadata: Option<Metadata>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Metadata {
    Time,
    Id,
    Salt,
    Error,
    Source,
    Host,
    File,
    Stream,
    Offset,
    /// `kubernetes` and everything in it.
    Kubernetes,
}

/// The metadata that `remove` has taken out of an event.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct MetadataSet {
    bits: u16,
    /// The `kubernetes` object, once something in it was removed or it was looked into.
    pub kubernetes: Option<super::Span>,
}

impl MetadataSet {
    pub fn insert(&mut self, item: Metadata) {
        self.bits |= 1 << item as u16;
    }

    pub fn contains(&self, item: Metadata) -> bool {
        self.bits >> item as u16 & 1 == 1
    }

    pub fn bits(&self) -> u16 {
        self.bits
    }
}

const OURS: [(&str, Metadata); 8] = [
    ("id", Metadata::Id),
    ("salt", Metadata::Salt),
    ("error", Metadata::Error),
    ("source", Metadata::Source),
    ("host", Metadata::Host),
    ("file", Metadata::File),
    ("stream", Metadata::Stream),
    ("offset", Metadata::Offset),
];

impl FieldPath {
    pub fn new(name: &str) -> Result<Self, String> {
        let (head, rest) = name.split_once('.').unwrap_or((name, ""));
        let metadata = match head {
            _ if name.is_empty() => return Err("a field's name cannot be empty".into()),
            _ if name == "@timestamp" => Some(Metadata::Time),
            "kubernetes" => Some(Metadata::Kubernetes),
            "millrace" => match OURS.iter().find(|(known, _)| *known == rest) {
                Some(&(_, item)) => Some(item),
                None => {
                    let known = OURS.map(|(known, _)| format!("millrace.{known}")).join(", ");
                    return Err(format!("there is no field {name:?}; Millrace's own are {known}"));
                }
            },
            _ => None,
        };
        let mut key = Vec::new();
        json::escape(&mut key, name.as_bytes());
        Ok(Self { bit: key_bit(&key), is_dotted: name.contains('.'), key, metadata })
    }

    pub fn name(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(&self.key)
    }

    pub fn is_dotted(&self) -> bool {
        self.is_dotted
    }

    pub fn is_metadata(&self) -> bool {
        self.metadata.is_some()
    }

    pub fn is_id(&self) -> bool {
        self.metadata == Some(Metadata::Id)
    }

    pub fn is_salt(&self) -> bool {
        self.metadata == Some(Metadata::Salt)
    }

    /// Whether every event has this field, whatever the pipeline does.
    pub fn is_permanent(&self) -> bool {
        matches!(self.metadata, Some(Metadata::Time | Metadata::Id | Metadata::Salt))
    }
}
