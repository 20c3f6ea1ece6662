//! The settings of the Java client in Flume's Kafka source, sink and channel.

use serde_json::{Value, json};

use super::keystore;
use crate::import::{
    Severity, kafka,
    settings::{Section, variable_name},
};

const TUNING: &str = "acks linger.ms batch.size buffer.memory retries retry.backoff.ms request.timeout.ms timeout.ms \
    delivery.timeout.ms max.block.ms max.request.size max.in.flight.requests.per.connection enable.idempotence \
    enable.auto.commit auto.commit.interval.ms session.timeout.ms heartbeat.interval.ms max.poll.records \
    max.poll.interval.ms fetch.min.bytes fetch.max.bytes fetch.max.wait.ms max.partition.fetch.bytes metadata.max.age.ms \
    reconnect.backoff.ms send.buffer.bytes receive.buffer.bytes";

/// `role` is `producer` or `consumer`.
pub(super) fn connection(settings: &Section, role: &str) -> Result<Value, String> {
    let brokers = match settings.any(&["kafka.bootstrap.servers", "brokerList"]) {
        Some(servers) => {
            settings.ignore("zookeeperConnect");
            kafka::brokers(&servers.list())
        }
        None => kafka::brokers_beside(settings.get("zookeeperConnect").ok_or("it has no kafka.bootstrap.servers")?),
    };
    let client = settings.section("kafka").section(role);
    let protocol = client.text("security.protocol").unwrap_or_default().to_ascii_uppercase();
    let sasl = if protocol.starts_with("SASL") { sasl(&client) } else { None };
    let tls = protocol.ends_with("SSL").then(|| tls(&client));
    for key in ["key.serializer", "value.serializer", "key.deserializer", "value.deserializer", "partitioner.class"] {
        let is_plain = |class: &str| {
            let name = class.rsplit('.').next().unwrap_or_default();
            class.starts_with("org.apache.kafka.")
                && ["String", "ByteArray", "Default"].iter().any(|it| name.starts_with(it))
        };
        if let Some(class) = client.get(key).filter(|class| !is_plain(class.text())) {
            class.note(Severity::NeedsWork, "Millrace runs no Java class");
        }
    }
    client.report_tuning(TUNING);
    Ok(json!({"brokers": brokers, "sasl": sasl, "tls": tls}))
}

fn sasl(client: &Section) -> Option<Value> {
    let mechanism = match kafka::mechanism(client.text("sasl.mechanism").unwrap_or("GSSAPI")) {
        Ok(mechanism) => mechanism,
        Err(reason) => {
            client.report("security.protocol", Severity::NeedsWork, reason);
            return None;
        }
    };
    // Its password is not carried over, so a variable in that need not be set.
    let jaas = client.take("sasl.jaas.config");
    let user = jaas.and_then(|jaas| jaas_user(jaas.value)).filter(|user| !user.contains("${"));
    let variable = variable_name(&format!("kafka password {}", user.unwrap_or_default()));
    let text = format!("a pipeline holds no secret; put the password in the environment variable {variable}");
    client.report("security.protocol", Severity::Warning, &text);
    if user.is_none() {
        let text = "the user's name is not in this file, but perhaps in a JAAS file; put it in sasl.username";
        client.report("security.protocol", Severity::NeedsWork, text);
    }
    Some(json!({"mechanism": mechanism, "username": user.unwrap_or("unknown"), "password": {"env": variable}}))
}

/// Goes through the options in turn, so that no part of a password is taken for the name.
fn jaas_user(mut rest: &str) -> Option<&str> {
    loop {
        let (before, after) = rest.split_once('=')?;
        let after = after.trim_start();
        let (value, after) = match after.chars().next()? {
            quote @ ('"' | '\'') => after[1..].split_once(quote)?,
            _ => after.split_once([' ', '\t', ';']).unwrap_or((after, "")),
        };
        if before.split_whitespace().next_back() == Some("username") {
            return Some(value).filter(|value| !value.is_empty());
        }
        rest = after;
    }
}

fn tls(client: &Section) -> Value {
    let mut tls = json!({});
    let is_pem = client.text("ssl.truststore.type").is_some_and(|kind| kind.eq_ignore_ascii_case("PEM"));
    match client.get("ssl.truststore.location") {
        Some(store) if is_pem => tls["ca"] = json!({"file": store.text()}),
        Some(store) => {
            let file = format!("{}.pem", store.text());
            store.warn(format_args!("TLS needs the authority as PEM, in {file}"));
            tls["ca"] = json!({"file": file});
        }
        None => client.report(
            "security.protocol",
            Severity::Warning,
            "the public authorities are trusted; if the JVM had another, give it as tls.ca",
        ),
    }
    if let Some(store) = client.get("ssl.keystore.location") {
        store.warn(keystore::advice(store.text()));
        keystore::add_files(store.text(), &mut tls);
    }
    let is_unchecked = client.take("ssl.endpoint.identification.algorithm").is_some_and(|it| it.value.is_empty());
    if client.is_on("ssl.disableTLSHostnameVerification") || is_unchecked {
        client.report("security.protocol", Severity::NeedsWork, kafka::HOST_IS_CHECKED);
    }
    let of_stores = "ssl.truststore.password ssl.keystore.password ssl.keystore.type ssl.key.password";
    client.report(of_stores, Severity::NotNeeded, "the PEM files are read without a password");
    tls
}
