//! What Kafka's clients have in common, whichever agent they are in.

use serde_json::{Value, json};

use super::{
    Severity,
    draft::{Condition, exists, missing},
    settings::{Section, Setting},
};

const NO_KERBEROS: &str = "Millrace has no Kerberos (GSSAPI) for Kafka, so the brokers would refuse it";
pub const NO_PATTERNS: &str = "topics cannot be chosen by a pattern; list them, and import again";
pub const NO_PARTITIONS: &str = "only a record's key chooses its partition";
pub const HOST_IS_CHECKED: &str = "each broker's name must be in its certificate";

/// Each as `host:port`. Clients also take a scheme before it, and some a host alone.
pub fn brokers(list: &[impl AsRef<str>]) -> Vec<String> {
    let address = |broker: &str| {
        let broker = broker.split_once("://").map_or(broker, |(_, rest)| rest);
        if broker.contains(':') && !broker.ends_with(']') { broker.into() } else { format!("{broker}:9092") }
    };
    list.iter().map(|broker| broker.as_ref().trim()).filter(|broker| !broker.is_empty()).map(address).collect()
}

/// A guess, for a client that finds its brokers through ZooKeeper.
pub fn brokers_beside(zookeeper: Setting) -> Vec<String> {
    let text = "Millrace does not ask ZooKeeper for the brokers; they are guessed to be on its hosts, so check brokers";
    zookeeper.note(Severity::NeedsWork, text);
    brokers(&zookeeper.list().iter().filter_map(|server| server.split([':', '/']).next()).collect::<Vec<_>>())
}

/// Fails with why the brokers would refuse Millrace.
pub fn mechanism(name: &str) -> Result<&'static str, &'static str> {
    match name.to_ascii_uppercase().as_str() {
        "PLAIN" => Ok("PLAIN"),
        "SCRAM-SHA-256" | "SHA256" => Ok("SCRAM-SHA-256"),
        "SCRAM-SHA-512" | "SHA512" => Ok("SCRAM-SHA-512"),
        "GSSAPI" => Err(NO_KERBEROS),
        _ => Err("Millrace logs in only with PLAIN or SCRAM, so the brokers would refuse it"),
    }
}

pub fn compression(name: &str, from: Setting) -> Option<&'static str> {
    let known = ["gzip", "snappy", "lz4", "zstd"].into_iter().find(|known| name.eq_ignore_ascii_case(known));
    if known.is_none() && !name.eq_ignore_ascii_case("none") {
        return from.reject("compression is gzip, snappy, lz4 or zstd, so the records have none");
    }
    known
}

/// From `auto.offset.reset`.
pub fn start(reset: &str, from: Setting) -> &'static str {
    match reset.to_ascii_lowercase().as_str() {
        "earliest" | "smallest" | "beginning" => "beginning",
        "latest" | "largest" | "end" => "end",
        _ => {
            from.warn("a topic of which the group has no offset is read from its beginning");
            "beginning"
        }
    }
}

pub fn source(connection: Value, topics: &[impl AsRef<str>], group: Option<&str>, start: &str, format: &str) -> Value {
    let mut names = Vec::new();
    for topic in topics.iter().map(AsRef::as_ref) {
        if !names.contains(&topic) {
            names.push(topic);
        }
    }
    with_connection(connection, json!({"topics": names, "group": group, "start": start, "format": format}))
}

/// The brokers come first, and how to log in last.
pub fn with_connection(mut connection: Value, own: Value) -> Value {
    let mut fields = json!({"brokers": connection["brokers"].take()});
    for (key, value) in own.as_object().into_iter().flatten() {
        fields[key] = value.clone();
    }
    for key in ["sasl", "tls"] {
        fields[key] = connection[key].take();
    }
    json!({"kafka": fields})
}

pub fn note_group(settings: &Section, group: &str) {
    let text = format!("it reads on from the offsets of the group {group}, so stop the old agent first");
    settings.note(Severity::Warning, text);
}

/// The templates for a topic that `field` names, or else `fallback`, each with its test. A fallback can only be plain text.
pub fn topics(field: Option<&str>, fallback: String) -> Vec<(String, Condition)> {
    match field {
        None => vec![(fallback, None)],
        Some(field) if !fallback.contains(['$', '%', '}']) => vec![(format!("${{{field}:-{fallback}}}"), None)],
        Some(field) => vec![(format!("${{{field}}}"), Some(exists(field))), (fallback, Some(missing(field)))],
    }
}
