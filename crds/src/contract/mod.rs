//! The version of what sidecars and aggregators tell each other. It is apart from the CRD's, as sidecars outlive many
//! upgrades. On each connection both sides say which versions they have, and use the highest that they share.
//!
//! | Version | Adds |
//! |---|---|
//! | 1 | The hop, reports, and edits to a sidecar's sources |
//! | 2 | The negotiation itself, the envelope's extension, the kinds of faults, closed queues, each sink's progress, `maxDelay`, flow control, `stdout.collector`, and the `otlp`, `syslog` and `events` sources |
//!
//! `settings.txt` has each setting that a sidecar can be given, with the version that it came in. A new one must be
//! left out of the JSON while it has its default, so that older sidecars go on following pipelines that do not use it.

use serde_json::Value;
use std::{collections::HashMap, fmt, ops::RangeInclusive, sync::LazyLock};

use crate::report::SidecarSources;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub struct ContractVersion(pub u32);

impl ContractVersion {
    pub const OLDEST: Self = Self(1);
    pub const CURRENT: Self = Self(2);

    /// The highest version that both we and a peer with these have.
    pub fn negotiate(theirs: RangeInclusive<Self>) -> Option<Self> {
        let highest = Self::CURRENT.min(*theirs.end());
        (highest >= Self::OLDEST.max(*theirs.start())).then_some(highest)
    }
}

impl fmt::Display for ContractVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A path such as `sources.file.start`, or for one of a fixed list of values `sources.file.start=end`.
struct Settings<'a>(HashMap<&'a str, ContractVersion>);

static SETTINGS: LazyLock<Settings> = LazyLock::new(|| Settings::parse(include_str!("settings.txt")));

impl<'a> Settings<'a> {
    fn parse(table: &'a str) -> Self {
        let entry = |line: &'a str| {
            let (version, path) = line.split_once(' ')?;
            Some((path, ContractVersion(version.parse().ok()?)))
        };
        Self(table.lines().filter_map(entry).collect())
    }

    fn is_newer(&self, path: &str, version: ContractVersion) -> bool {
        self.0.get(path).is_some_and(|&since| since > version)
    }

    fn find_newer(&self, path: &str, value: &Value, version: ContractVersion) -> Option<String> {
        if self.is_newer(path, version) {
            return Some(path.into());
        }
        match value {
            Value::Array(items) => items.iter().find_map(|item| self.find_newer(path, item, version)),
            Value::Object(members) => members.iter().find_map(|(key, value)| {
                self.find_newer(format!("{path}.{key}").trim_start_matches('.'), value, version)
            }),
            Value::String(text) => Some(format!("{path}={text}")).filter(|choice| self.is_newer(choice, version)),
            _ => None,
        }
    }
}

impl SidecarSources {
    /// A setting in here that a sidecar of this version would refuse or ignore.
    pub fn unsupported_setting(&self, version: ContractVersion) -> Option<String> {
        if version >= ContractVersion::CURRENT {
            return None;
        }
        SETTINGS.find_newer("", &serde_json::to_value(self).expect("plain data"), version)
    }
}

#[cfg(test)]
mod tests;
