//! Who an output is to AWS.

use serde_json::{Value, json};

use super::{
    directives::{Directive, child, children},
    secrets::credential,
};
use crate::import::{Severity, aws::OWN_IDENTITY, settings::Section};

const NO_ROLES: &str = "Millrace assumes a role only by a web identity; give its own identity the role's rights";
const WEB_IDENTITY: &str = "give Millrace the role as AWS_ROLE_ARN, and the token as AWS_WEB_IDENTITY_TOKEN_FILE";

/// `keys` are the settings of its id and its secret. `name` tells its variables from those of other keys.
fn access_key(settings: &Section, keys: [&str; 2], name: &str) -> Option<Value> {
    let is_given = |key: &&str| settings.take(key).is_some_and(|it| !it.value.is_empty() || it.variable().is_some());
    if keys.iter().filter(|key| is_given(key)).count() < 2 {
        return None;
    }
    let id = credential(settings, keys[0], &format!("{name} access key id"));
    let secret = credential(settings, keys[1], &format!("{name} secret access key"));
    Some(json!({"accessKeyId": id, "secretAccessKey": secret}))
}

pub(super) fn s3_credentials(output: &Directive, bucket: &str) -> Option<Value> {
    let settings = &output.settings;
    if let Some(role) = child(settings, "assume_role_credentials") {
        role.settings.skip(Severity::NeedsWork, "<assume_role_credentials>", NO_ROLES);
    }
    let key = access_key(settings, ["aws_key_id", "aws_sec_key"], &format!("s3 {bucket}"));
    if key.is_some() {
        return key;
    }
    settings.report("aws_profile aws_credential_process aws_iam_retries", Severity::NeedsWork, OWN_IDENTITY);
    for other in children(settings, &["instance_profile_credentials", "shared_credentials"]) {
        other.settings.skip(Severity::NeedsWork, &format!("<{}>", other.name), OWN_IDENTITY);
    }
    match child(settings, "web_identity_credentials") {
        Some(identity) => identity.settings.report_unused(Severity::Warning, WEB_IDENTITY),
        None => output.warn(format_args!("it has no key; {OWN_IDENTITY}")),
    }
    None
}

/// The URLs in an output's `<endpoint>`s, and how to sign for them.
pub(super) fn endpoints(output: &Directive) -> Result<Option<(Vec<String>, Value)>, String> {
    let mut urls = Vec::new();
    let mut signings = Vec::new();
    for Directive { settings, .. } in children(&output.settings, &["endpoint"]) {
        let url = settings.get("url").ok_or("its <endpoint> has no url")?.value.trim_end_matches('/');
        let host = url.split_once("://").map_or(url, |(_, rest)| rest);
        if host.contains('@') {
            return Err("its <endpoint> has a user in its url".into());
        }
        let domain = urls.first().map_or(url, String::as_str).rsplit("//").next().and_then(|it| it.split('.').next());
        signings.push(signing(&settings, domain.unwrap_or_default()));
        urls.push(url.into());
    }
    signings.dedup();
    match signings.pop() {
        Some(_) if !signings.is_empty() => Err("its <endpoint>s must agree on the region and the key".into()),
        None if output.kind() == "aws-elasticsearch-service" => Err("it has no <endpoint>".into()),
        signing => Ok(signing.map(|signing| (urls, signing))),
    }
}

fn signing(settings: &Section, domain: &str) -> Value {
    let key = access_key(settings, ["access_key_id", "secret_access_key"], &format!("es {domain}"));
    if key.is_none() {
        match (settings.take("assume_role_arn"), settings.take("assume_role_web_identity_token_file")) {
            (Some(role), Some(_)) => role.warn(WEB_IDENTITY),
            (Some(role), None) => role.note(Severity::NeedsWork, NO_ROLES),
            (None, _) => settings.note(Severity::Warning, format_args!("<endpoint> has no key; {OWN_IDENTITY}")),
        }
    }
    if let Some(service) = settings.get("aws_service_name").filter(|service| service.value != "es") {
        service
            .note(Severity::NeedsWork, "Millrace signs only for domains, so a serverless collection would refuse it");
    }
    settings.report_tuning("refresh_credentials_interval");
    json!({"region": settings.text("region"), "credentials": key})
}
