use serde_json::{Value, json};

use super::{
    directives::{Directive, child, children, list},
    kafka_input,
    parsers::{self, Options},
    secrets::credential,
    tags::{OWN_FIELD, Tag},
};
use crate::import::{
    Draft, Severity,
    draft::{self, missing, set},
    settings::Section,
    syntax::{literal, ruby_pattern},
};

const TUNING: &str = "pos_file_compaction_interval refresh_interval rotate_wait enable_watch_timer enable_stat_watcher \
    follow_inodes read_lines_limit multiline_flush_interval body_size_limit keepalive_timeout chunk_size_limit \
    chunk_size_warn_limit linger_timeout skip_refresh_on_startup open_on_every_update @log_level log_level";

/// A source that has been added.
pub struct Input {
    pub name: String,
    /// For its events alone.
    pub steps: Vec<Value>,
    pub tag: Tag,
}

/// `None` for one that gives no events.
pub(super) fn translate(source: &Directive, is_tag_at_risk: bool, draft: &mut Draft) -> Result<Option<Input>, String> {
    let settings = &source.settings;
    let own_tag = || settings.text("tag").unwrap_or_default();
    let mut steps = Vec::new();
    let (kind, tag) = match source.kind() {
        "tail" => {
            steps = parsers::translate(settings, &Options::default())?;
            (tail(settings, &mut steps)?, tail_tag(own_tag(), &mut steps))
        }
        "forward" => (forward(settings)?, clients_tag(settings, is_tag_at_risk, &mut steps)),
        "http" => {
            let is_parsed = child(settings, "parse").is_some() || settings.get("format").is_some();
            let tag = clients_tag(settings, is_tag_at_risk || is_parsed, &mut steps);
            // The listener has read JSON already.
            let options = Options { when: Some(draft::exists("message")), ..Options::default() };
            if !parsers::kind(settings).is_some_and(|kind| ["json", "msgpack", "default"].contains(&kind)) {
                steps.extend(parsers::translate(settings, &options)?);
            }
            let mut fields = listener(settings, 9880)?;
            fields["alwaysJson"] = (parsers::kind(settings) == Some("json")).then_some(true).into();
            let text = "Millrace sends no CORS headers, so browsers on other origins cannot post";
            settings.report("cors_allow_origins", Severity::NeedsWork, text);
            source.warn(
                "a record that begins with a date such as 1700000000.5 gets that as its time, as Fluent Bit means it",
            );
            if settings.is_on("add_remote_addr") {
                steps.push(set("REMOTE_ADDR", "${millrace.host}"));
            }
            (json!({"http": fields}), tag)
        }
        "tcp" => {
            steps = parsers::translate(settings, &Options::default())?;
            (json!({"netcat": listener(settings, 5170)?}), Tag::Known(own_tag().into()))
        }
        "syslog" => {
            steps = syslog_steps(settings)?;
            let tag = Tag::from_template(&format!("{}.${{facility}}.${{severity}}", literal(own_tag())), &mut steps);
            let mut fields = listener(settings, 5140)?;
            fields["protocol"] = (!is_over_tcp(settings)).then_some("udp").into();
            (json!({"syslog": fields}), tag)
        }
        "kafka" | "kafka_group" | "rdkafka_group" => kafka_input::translate(source, &mut steps)?,
        "udp" => return Err("only the syslog source listens on UDP".into()),
        kind if kind.starts_with("prometheus")
            || ["monitor_agent", "debug_agent"].contains(&kind) && own_tag().is_empty() =>
        {
            source.skip(Severity::NotCarriedOver, "--admin serves Millrace's own metrics");
            return Ok(None);
        }
        "" => return Err("it has no type".into()),
        _ => return Err("Millrace has nothing of this type".into()),
    };
    for key in ["source_address_key", "source_hostname_key"].iter().filter_map(|key| settings.text(key)) {
        steps.push(set(key, "${millrace.host}"));
    }
    settings.report_tuning(TUNING);
    settings.report("pos_file", Severity::Warning, draft::POSITIONS);
    settings.ignore("emit_unmatched_lines");
    if steps.iter().any(|step| ["json", "logfmt", "regex"].iter().any(|parser| step.get(parser).is_some())) {
        source.warn("a line that does not parse is not dropped, but goes on as message");
    }
    Ok(Some(Input { name: draft.add_source(settings, &source.origin(), source.id(), kind), steps, tag }))
}

/// The source has parsed the header. These give its fields Fluentd's names.
fn syslog_steps(settings: &Section) -> Result<Vec<Value>, String> {
    if parsers::kind(settings).is_some_and(|kind| kind != "syslog") {
        return Err("the syslog source takes no other parser".into());
    }
    let parser = child(settings, "parse").map_or(settings.clone(), |parse| parse.settings);
    parser.report_tuning("message_format with_priority parser_type parser_engine support_octet_counted_frame");
    settings.report_tuning("frame_type");
    let text = "events also have level, facility, severity and priority, and a time without an offset is taken as UTC";
    settings.note(Severity::Warning, text);
    let names = json!({"program": "ident", "message_id": "msgid", "structured_data": "extradata"});
    let mut steps = vec![json!({"rename": {"fields": names}})];
    for (setting, field) in [("severity_key", "severity"), ("priority_key", "severity"), ("facility_key", "facility")] {
        steps.extend(settings.text(setting).map(|key| set(key, format!("${{{field}}}"))));
    }
    Ok(steps)
}

fn is_over_tcp(settings: &Section) -> bool {
    let transport = child(settings, "transport").map(|transport| transport.argument);
    matches!(transport.or(settings.text("protocol_type")), Some("tcp" | "tls"))
}

/// A listener puts the client's tag in `tag`, and a record's own in `app_tag`.
fn clients_tag(settings: &Section, is_at_risk: bool, steps: &mut Vec<Value>) -> Tag {
    let prefix = settings.text("add_tag_prefix").map(|prefix| format!("{prefix}.")).unwrap_or_default();
    let fixed = settings.text("tag");
    if !is_at_risk && prefix.is_empty() && fixed.is_none() {
        return Tag::InField { field: "tag", start: String::new() };
    }
    steps.push(json!({"rename": {"fields": {"tag": OWN_FIELD, "app_tag": "tag"}}}));
    match fixed {
        Some(tag) => Tag::Known(prefix + tag),
        None if prefix.is_empty() => Tag::InField { field: OWN_FIELD, start: prefix },
        None => Tag::from_template(&format!("{}${{{OWN_FIELD}}}", literal(&prefix)), steps),
    }
}

/// A `*` is the file's path, with dots for its slashes.
fn tail_tag(tag: &str, steps: &mut Vec<Value>) -> Tag {
    let tag = Tag::from_template(&literal(tag).replace('*', "${millrace.file}"), steps);
    if let Tag::InField { field, .. } = tag {
        steps.push(json!({"redact": {"field": field, "pattern": "^[./]+|(?<=[./])[./]+", "with": ""}}));
        steps.push(json!({"redact": {"field": field, "pattern": "/", "with": "."}}));
    }
    tag
}

fn listener(settings: &Section, default_port: u16) -> Result<Value, String> {
    let port = settings.text("port").map_or(Ok(default_port), draft::port)?;
    let mut fields = draft::listener(port, settings.get("bind"));
    if let Some(Directive { argument: "tls", settings, .. }) = child(settings, "transport") {
        let certificate = settings.require("cert_path")?.value;
        let key = settings.require("private_key_path")?.value;
        let text = "Millrace reads no encrypted key; decrypt it with openssl pkey";
        settings.report("private_key_passphrase", Severity::NeedsWork, text);
        fields["tls"] = json!({"cert": {"file": certificate}, "key": {"file": key}});
    }
    Ok(fields)
}

fn forward(settings: &Section) -> Result<Value, String> {
    let mut fields = listener(settings, 24224)?;
    if let Some(Directive { settings, .. }) = child(settings, "security") {
        settings.report_tuning("self_hostname");
        fields["sharedKey"] =
            credential(&settings, "shared_key", "forward shared key").ok_or("it has no shared_key")?;
        if settings.is_on("user_auth") {
            fields["users"] = children(&settings, &["user"]).iter().map(user).collect::<Result<_, _>>()?;
        }
    }
    Ok(json!({"forward": fields}))
}

fn user(directive: &Directive) -> Result<Value, String> {
    let name = directive.settings.require("username")?.value;
    let password = credential(&directive.settings, "password", &format!("forward password {name}"))
        .ok_or("a user has no password")?;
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

fn tail(settings: &Section, steps: &mut Vec<Value>) -> Result<Value, String> {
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
    if let Some(key) = settings.text("path_key") {
        steps.push(json!({"set": {"fields": {key: "${millrace.file}"}}, "when": missing(key)}));
    }
    Ok(json!({"file": file}))
}
