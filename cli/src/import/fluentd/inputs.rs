use serde_json::{Value, json};

use super::{
    directives::{Directive, child, children, list},
    parsers::{self, Original},
    secrets::credential,
};
use crate::import::{
    Draft,
    draft::{self, set},
    settings::Section,
    syntax::{literal, ruby_pattern},
};

const TUNING: &str = "pos_file pos_file_compaction_interval refresh_interval rotate_wait enable_watch_timer \
    enable_stat_watcher follow_inodes read_lines_limit multiline_flush_interval emit_unmatched_lines body_size_limit \
    keepalive_timeout chunk_size_limit chunk_size_warn_limit linger_timeout @log_level log_level";

/// Adds the source. Returns its name, and the transforms for its events alone.
pub(super) fn translate(source: &Directive, draft: &mut Draft) -> Result<(String, Vec<Value>), String> {
    let settings = &source.settings;
    let (kind, mut transforms) = match source.kind() {
        "tail" => tail(settings)?,
        "forward" => (forward(settings)?, Vec::new()),
        "http" => (json!({"http": listener(settings, 9880)?}), Vec::new()),
        "tcp" => {
            (json!({"netcat": listener(settings, 5170)?}), parsers::translate(settings, "message", Original::Remove)?)
        }
        "udp" | "syslog" => {
            return Err("Millrace does not listen on UDP, which loses lines; use tcp with the syslog parser".into());
        }
        "monitor_agent" | "debug_agent" | "prometheus" | "prometheus_monitor" => {
            return Err("--admin serves Millrace's own metrics".into());
        }
        "" => return Err("it has no type".into()),
        _ => return Err("Millrace has nothing of this type".into()),
    };
    if let Some(tag) = settings.text("tag") {
        transforms.push(set("tag", literal(tag).replace('*', "${millrace.file}")));
        if tag.contains('*') {
            transforms.push(json!({"redact": {"field": "tag", "pattern": "[./]+", "with": "."}}));
        }
    }
    settings.report_tuning(TUNING);
    Ok((draft.add_source(settings, &source.origin(), source.id(), kind), transforms))
}

fn listener(settings: &Section, default_port: u16) -> Result<Value, String> {
    let port = settings.text("port").map_or(Ok(default_port), draft::port)?;
    let mut fields = draft::listener(port, settings.get("bind"));
    if let Some(Directive { argument: "tls", settings, .. }) = child(settings, "transport") {
        let certificate = settings.require("cert_path")?.value;
        let key = settings.require("private_key_path")?.value;
        fields["tls"] = json!({"cert": {"file": certificate}, "key": {"file": key}});
    }
    Ok(fields)
}

fn forward(settings: &Section) -> Result<Value, String> {
    let mut fields = listener(settings, 24224)?;
    if let Some(Directive { settings, .. }) = child(settings, "security") {
        settings.report_tuning("self_hostname");
        fields["sharedKey"] = credential(settings.require("shared_key")?, "forward shared key");
        if settings.is_on("user_auth") {
            fields["users"] = children(&settings, &["user"]).iter().map(user).collect::<Result<_, _>>()?;
        }
    }
    Ok(json!({"forward": fields}))
}

fn user(directive: &Directive) -> Result<Value, String> {
    let name = directive.settings.require("username")?.value;
    let password = credential(directive.settings.require("password")?, &format!("forward password {name}"));
    Ok(json!({"username": name, "password": password}))
}

/// A file for each day is just another file that matches, so each `%Y` or the like becomes `*`.
fn path_glob(path: &str) -> String {
    let mut parts = path.split('%');
    let mut glob = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let after_letter = part.get(1..).unwrap_or_default();
        glob = format!("{}*{after_letter}", glob.trim_end_matches('*'));
    }
    glob
}

fn tail(settings: &Section) -> Result<(Value, Vec<Value>), String> {
    let path = settings.require("path")?;
    let parser = child(settings, "parse").map_or(settings.clone(), |parse| parse.settings);
    let start = parser.get("format_firstline").map(|setting| ruby_pattern(setting.value));
    let file = json!({
        "paths": list(path.value).iter().map(|path| path_glob(path)).collect::<Vec<_>>(),
        "exclude": settings.get("exclude_path").map(|setting| list(setting.value)),
        "start": if settings.is_on("read_from_head") { None } else { Some("end") },
        "encoding": settings.any(&["from_encoding", "encoding"]).map(|setting| setting.value),
        "multiline": start.map_or(json!({"mode": "none"}), |start| json!({"start": start})),
    });
    let mut transforms = parsers::translate(settings, "message", Original::Remove)?;
    transforms.extend(settings.text("path_key").map(|key| set(key, "${millrace.file}")));
    Ok((json!({"file": file}), transforms))
}
