use serde_json::{Value, json};

use super::{
    credential,
    directives::{Directive, child, children, list},
    parsers,
};
use crate::import::{
    Draft,
    draft::{self, set},
    settings::Section,
    syntax::{literal, ruby_pattern},
};

/// Adds the source. Returns its name, and the transforms for its events alone.
pub(super) fn translate(source: &Directive, draft: &mut Draft) -> Result<(String, Vec<Value>), String> {
    let settings = &source.settings;
    let (kind, mut steps) = match source.kind() {
        "tail" => tail(settings)?,
        "forward" => (forward(settings)?, Vec::new()),
        "http" => (json!({"http": listener(settings, 9880)?}), Vec::new()),
        "tcp" => (json!({"netcat": listener(settings, 5170)?}), parsers::translate(settings, "message", false)?),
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
        steps.push(set("tag", literal(tag).replace('*', "${millrace.file}")));
        steps.extend(tag.contains('*').then(|| json!({"redact": {"field": "tag", "pattern": "[./]+", "with": "."}})));
    }
    settings.tuning(
        "pos_file pos_file_compaction_interval refresh_interval rotate_wait enable_watch_timer enable_stat_watcher follow_inodes \
         read_lines_limit multiline_flush_interval emit_unmatched_lines body_size_limit keepalive_timeout chunk_size_limit \
         chunk_size_warn_limit linger_timeout @log_level log_level",
    );
    let name = settings.any(&["@id", "id"]).map_or(source.kind(), |it| it.value);
    Ok((draft.source(settings, &source.origin(), name, kind), steps))
}

fn listener(settings: &Section, usual_port: u16) -> Result<Value, String> {
    let port =
        settings.text("port").map_or(Ok(usual_port), str::parse).map_err(|_| "its port is not a number up to 65535")?;
    let mut fields = draft::listener(port, settings.get("bind"), "0.0.0.0");
    if let Some(Directive { settings, .. }) = child(settings, "transport").filter(|it| it.argument == "tls") {
        fields["tls"] = json!({"cert": {"file": settings.need("cert_path")?.value}, "key": {"file": settings.need("private_key_path")?.value}});
    }
    Ok(fields)
}

fn forward(settings: &Section) -> Result<Value, String> {
    let mut fields = listener(settings, 24224)?;
    if let Some(Directive { settings, .. }) = child(settings, "security") {
        settings.tuning("self_hostname");
        fields["sharedKey"] = credential(settings.need("shared_key")?, "forward shared key");
        let user = |Directive { settings, .. }| {
            let name = settings.need("username")?.value;
            Ok(
                json!({"username": name, "password": credential(settings.need("password")?, &format!("forward password {name}"))}),
            )
        };
        if settings.flag("user_auth") == Some(true) {
            fields["users"] = children(&settings, &["user"]).into_iter().map(user).collect::<Result<_, String>>()?;
        }
    }
    Ok(json!({"forward": fields}))
}

fn tail(settings: &Section) -> Result<(Value, Vec<Value>), String> {
    let path = settings.need("path")?;
    // A file for each day is just another file that matches.
    let glob = |path: &String| {
        let mut parts = path.split('%');
        let first = parts.next().unwrap_or_default().to_owned();
        parts.fold(first, |glob, part| format!("{}*{}", glob.trim_end_matches('*'), part.get(1..).unwrap_or_default()))
    };
    let parser = child(settings, "parse").map_or(settings.clone(), |it| it.settings);
    let start = parser.get("format_firstline").map(|it| ruby_pattern(it.value));
    let file = json!({
        "paths": list(path.value).iter().map(glob).collect::<Vec<_>>(),
        "exclude": settings.get("exclude_path").map(|it| list(it.value)),
        "start": (settings.flag("read_from_head") != Some(true)).then_some("end"),
        "encoding": settings.any(&["from_encoding", "encoding"]).map(|it| it.value),
        "multiline": start.map_or(json!({"mode": "none"}), |start| json!({"start": start})),
    });
    let mut steps = parsers::translate(settings, "message", false)?;
    steps.extend(settings.text("path_key").map(|key| set(key, "${millrace.file}")));
    Ok((json!({"file": file}), steps))
}
