//! How fluent-plugin-kafka connects: by its own settings, and by a hash of librdkafka's.

use serde_json::{Map, Value, json};

use super::{
    directives::{Directive, list},
    secrets::credential,
};
use crate::import::{
    Severity, kafka,
    settings::{Section, Setting, variable_name},
};

/// librdkafka's settings that have not been taken yet.
pub(super) struct Options<'a> {
    setting: Option<Setting<'a>>,
    values: Map<String, Value>,
}

impl<'a> Options<'a> {
    /// From `{"a": 1}` or `a:1,b:2`.
    pub fn read(settings: &Section<'a>, key: &str) -> Result<Self, String> {
        let Some(setting) = settings.get(key) else { return Ok(Self { setting: None, values: Map::new() }) };
        let pair = |pair: &str| pair.split_once(':').map(|(key, value)| (key.trim().into(), value.trim().into()));
        let values = match setting.value.starts_with('{') {
            true => serde_json::from_str(setting.value).ok(),
            false => setting.value.split(',').map(pair).collect(),
        };
        Ok(Self { setting: Some(setting), values: values.ok_or_else(|| format!("its {key} is not a plain hash"))? })
    }

    /// The first of these that is set.
    pub fn take(&mut self, keys: &[&str]) -> Option<(String, Setting<'a>)> {
        let (key, value) = keys.iter().find_map(|key| self.values.shift_remove_entry(*key))?;
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        if text.contains("#{") {
            self.setting?.note(Severity::NeedsWork, format_args!("Ruby in {key} is not run; put in its value"));
        }
        Some((text, self.setting?))
    }

    pub fn text(&mut self, keys: &[&str]) -> Option<String> {
        self.take(keys).map(|(text, _)| text)
    }

    fn password(&mut self, name: &str) -> Option<Value> {
        self.values.shift_remove("sasl.password")?;
        let variable = variable_name(name);
        self.setting?.warn(format_args!("a pipeline holds no secret; put sasl.password in the variable {variable}"));
        Some(json!({"env": variable}))
    }

    pub fn report_unused(self) {
        if let Some(setting) = self.setting {
            for key in self.values.keys() {
                setting.note(Severity::NotCarriedOver, format_args!("Millrace has no setting for {key}"));
            }
        }
    }
}

pub(super) fn connection(plugin: &Directive, options: &mut Options) -> Value {
    let settings = &plugin.settings;
    let own = || match (settings.get("zookeeper"), settings.text("host"), settings.text("port")) {
        (Some(zookeeper), ..) => kafka::brokers_beside(zookeeper),
        (_, None, None) => kafka::brokers(&list(settings.text("brokers").unwrap_or("localhost"))),
        (_, host, port) => vec![format!("{}:{}", host.unwrap_or("localhost"), port.unwrap_or("9092"))],
    };
    let servers = options.text(&["bootstrap.servers", "metadata.broker.list"]);
    let brokers = servers.map_or_else(own, |servers| kafka::brokers(&list(&servers)));
    let protocol = options.text(&["security.protocol"]).map(|name| name.to_ascii_uppercase());
    let may_log_in = protocol.as_ref().is_none_or(|name| name.starts_with("SASL"));
    let sasl = if may_log_in { sasl(plugin, options, protocol.is_some()) } else { None };
    let tls = tls(settings, options, protocol.map(|name| name.ends_with("SSL")));
    // It only makes ruby-kafka insist on TLS.
    settings.ignore("sasl_over_ssl");
    json!({"brokers": brokers, "sasl": sasl, "tls": tls})
}

fn sasl(plugin: &Directive, options: &mut Options, is_required: bool) -> Option<Value> {
    let settings = &plugin.settings;
    let refused = |reason: &str| {
        settings.note(Severity::NeedsWork, format_args!("{}: {reason}", plugin.origin()));
        None
    };
    let user = options.text(&["sasl.username"]).or(settings.text("username").map(String::from));
    // The plugins on librdkafka pass over `scram_mechanism`.
    let scram = || settings.text("scram_mechanism").filter(|_| !plugin.kind().starts_with("rd"));
    let named = options.text(&["sasl.mechanisms", "sasl.mechanism"]);
    let mechanism = match &named {
        Some(name) => name,
        None if settings.get("username").is_some() => scram().unwrap_or("PLAIN"),
        None if settings.take("sasl_aws_msk_iam_access_key_id").is_some() => "AWS_MSK_IAM",
        None if is_required || settings.get("principal").is_some() => "GSSAPI",
        None => return None,
    };
    let mechanism = match kafka::mechanism(mechanism) {
        Ok(mechanism) => mechanism,
        Err(reason) => return refused(reason),
    };
    let name = format!("kafka password {}", user.as_deref().unwrap_or_default());
    match (user, options.password(&name).or_else(|| credential(settings, "password", &name))) {
        (Some(user), Some(password)) => Some(json!({"mechanism": mechanism, "username": user, "password": password})),
        _ => refused("it lacks a user or a password to log in with"),
    }
}

/// Unless a protocol says whether it `is_used`, any of its files turns it on.
fn tls(settings: &Section, options: &mut Options, is_used: Option<bool>) -> Option<Value> {
    let mut file = |theirs: &str, own: &str| {
        let files = options.text(&[theirs]).map(|file| vec![file]).or_else(|| Some(list(settings.text(own)?)))?;
        if files.len() > 1 {
            settings.report(own, Severity::NeedsWork, "only the first file is taken; put them all in it");
        }
        Some(json!({"file": files.first()?}))
    };
    let ca = file("ssl.ca.location", "ssl_ca_cert");
    let cert = file("ssl.certificate.location", "ssl_client_cert");
    let key = file("ssl.key.location", "ssl_client_cert_key");
    if !is_used.unwrap_or(settings.is_on("ssl_ca_certs_from_system") || ca.is_some() || cert.is_some()) {
        return None;
    }
    if ca.is_none() {
        settings
            .note(Severity::Warning, "the public authorities are trusted; if the host had another, give it as tls.ca");
    }
    if settings.flag("ssl_verify_hostname") == Some(false) {
        settings.report("ssl_verify_hostname", Severity::NeedsWork, kafka::HOST_IS_CHECKED);
    }
    if options.values.shift_remove("ssl.key.password").is_some()
        || settings.take("ssl_client_cert_key_password").is_some()
    {
        settings.note(Severity::NeedsWork, "the file in tls.key must have no password");
    }
    settings.report("ssl_client_cert_chain", Severity::NeedsWork, "add the chain to the file in tls.cert");
    Some(json!({"ca": ca, "cert": cert, "key": key}))
}
