//! What the Kafka source and sink share: how librdkafka connects, and what its errors mean for the user.

mod native;

pub use native::{Record, flush};

use base64::{Engine, engine::general_purpose::STANDARD};
use millrace_common::{
    credential::{self, CredentialError},
    lock,
};
use millrace_crds::{
    KafkaConnection, SaslMechanism,
    validation::{At, Checked, require},
};
use millrace_transport::net;
use rdkafka::{
    ClientConfig,
    error::{KafkaError, RDKafkaErrorCode as Code},
};
use std::sync::{LazyLock, Mutex};

pub const LONGEST_TOPIC: usize = 249;

/// The image has no such file for OpenSSL to find.
static PUBLIC_AUTHORITIES: LazyLock<String> = LazyLock::new(|| {
    let pem = |der| format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(der));
    webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter().map(pem).collect()
});

pub fn is_topic_character(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"._-".contains(&byte)
}

pub fn validate_topic(name: &str) -> Checked {
    let is_legal = (1..=LONGEST_TOPIC).contains(&name.len()) && name.bytes().all(is_topic_character);
    let message =
        format!("{name:?} is no topic's name, which is up to 249 of a-z, A-Z, 0-9, dots, dashes and underscores");
    require(is_legal && name != "." && name != "..", "", message)
}

pub fn validate(KafkaConnection { brokers, sasl, tls }: KafkaConnection) -> Checked {
    require((1..=64).contains(&brokers.len()), "brokers", "needs between 1 and 64 addresses")?;
    for (at, broker) in brokers.iter().enumerate() {
        net::split_address(broker).at(format_args!("brokers[{at}]"))?;
    }
    let is_name = |name: &str| !name.is_empty() && !name.contains(char::is_control);
    require(sasl.is_none_or(|sasl| is_name(&sasl.username)), "sasl.username", "must be a name on one line")?;
    require(tls.is_none_or(|tls| tls.cert.is_some() == tls.key.is_some()), "tls.key", "cert and key go together")
}

/// With the credentials as they are now.
pub fn client_config(KafkaConnection { brokers, sasl, tls }: KafkaConnection) -> Result<ClientConfig, CredentialError> {
    let protocol = match (sasl, tls) {
        (None, None) => "plaintext",
        (None, Some(_)) => "ssl",
        (Some(_), None) => "sasl_plaintext",
        (Some(_), Some(_)) => "sasl_ssl",
    };
    let mut config = ClientConfig::new();
    config
        .set("bootstrap.servers", brokers.join(","))
        .set("security.protocol", protocol)
        .set("client.id", "millrace")
        .set("socket.keepalive.enable", "true")
        .set("reconnect.backoff.max.ms", "3000")
        .set("topic.metadata.refresh.interval.ms", "10000")
        .set("enable.metrics.push", "false");
    if let Some(sasl) = sasl {
        let mechanism = match sasl.mechanism {
            SaslMechanism::Plain => "PLAIN",
            SaslMechanism::ScramSha256 => "SCRAM-SHA-256",
            SaslMechanism::ScramSha512 => "SCRAM-SHA-512",
        };
        config.set("sasl.mechanisms", mechanism).set("sasl.username", &sasl.username);
        config.set("sasl.password", credential::read(&sasl.password)?);
    }
    if let Some(tls) = tls {
        config.set("ssl.ca.pem", tls.ca.as_ref().map_or_else(|| Ok(PUBLIC_AUTHORITIES.clone()), credential::read)?);
        if let Some((cert, key)) = tls.cert.as_ref().zip(tls.key.as_ref()) {
            config.set("ssl.certificate.pem", credential::read(cert)?).set("ssl.key.pem", credential::read(key)?);
        }
    }
    Ok(config)
}

/// Of two with the same keys. Their `config_map` would hide a new password.
pub fn differ(left: &ClientConfig, right: &ClientConfig) -> bool {
    left.config_map().keys().any(|key| left.get(key) != right.get(key))
}

/// For a client that cannot be made. The error's own text would quote the setting's value.
pub fn describe_setup(error: &KafkaError) -> String {
    let cause = match error {
        KafkaError::ClientConfig(_, cause, ..) | KafkaError::ClientCreation(cause) => cause.clone(),
        other => other.to_string(),
    };
    if cfg!(feature = "openssl") {
        cause
    } else {
        format!("{cause}; this binary was built without the feature openssl, which TLS and SCRAM need")
    }
}

/// For an error that has to do with one topic.
pub fn describe_for_topic(code: Code, topic: &str) -> String {
    match code {
        Code::UnknownTopic | Code::UnknownTopicOrPartition => format!("the topic {topic} does not exist; create it"),
        Code::TopicAuthorizationFailed => format!("this user may not use the topic {topic}; add an ACL for it"),
        Code::InvalidRecord => format!("the topic {topic} refuses the records; if it is compacted, set key"),
        code => format!("the topic {topic}: {code}"),
    }
}

/// Why librdkafka, which tries again by itself, is getting nowhere.
#[derive(Default)]
pub struct LastError(Mutex<Option<String>>);

impl LastError {
    /// For `ClientContext::error`.
    pub fn note(&self, error: &KafkaError, reason: &str) {
        let code = error.rdkafka_error_code().unwrap_or(Code::Unknown);
        let remedy = match code {
            Code::Authentication | Code::SaslAuthenticationFailed => "; check sasl",
            Code::SSL => "; check tls",
            Code::BrokerTransportFailure | Code::Resolve => "; check brokers, and whether they need tls or sasl",
            Code::GroupAuthorizationFailed | Code::TopicAuthorizationFailed => "; add an ACL for this user",
            _ => "",
        };
        // It ends with timings, which would make each try a new fault.
        let reason = reason.rsplit_once(" (after ").map_or(reason, |(start, _)| start);
        let mut last = lock(&self.0);
        // That follows the error which tells why.
        if code != Code::AllBrokersDown || last.is_none() {
            *last = Some(format!("{reason}{remedy}"));
        }
    }

    pub fn get(&self) -> Option<String> {
        lock(&self.0).clone()
    }

    pub fn clear(&self) {
        *lock(&self.0) = None;
    }
}
