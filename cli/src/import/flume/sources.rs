use serde_json::{Value, json};

use super::{component::Component, kafka, keystore};
use crate::import::{
    Draft, Severity,
    draft::{self, exists, set},
    settings::{Section, Setting},
    syntax::{literal, literal_glob, name_glob},
};

const TUNING: &str = "batchSize batchTimeout threads logStdErr idleTimeout writePosInterval maxBatchCount \
    backoffSleepIncrement maxBackoffSleep cachePatternMatching trackerDir pollDelay maxBackoff bufferMaxLineLength";

/// One of our sources, and the transforms for its events alone.
struct Translated {
    kind: Value,
    transforms: Vec<Value>,
}

impl Translated {
    fn plain(kind: Value) -> Self {
        Self { kind, transforms: Vec::new() }
    }
}

/// Where a `file` source begins in the files that it finds at first.
#[derive(Clone, Copy)]
enum Start {
    Beginning,
    End,
}

/// Adds one source or several. Returns their names, each with its transforms.
pub(super) fn translate(source: &Component, draft: &mut Draft) -> Result<Vec<(String, Vec<Value>)>, String> {
    let settings = &source.settings;
    let translated = match source.kind.as_str() {
        "avro" | "avrosource" => vec![avro(settings)?],
        "netcat" | "netcatsource" => vec![netcat(settings)?],
        "syslogtcp" | "syslogtcpsource" | "multiport_syslogtcp" => syslog(settings, None, draft)?,
        "syslogudp" | "syslogudpsource" => syslog(settings, Some("udp"), draft)?,
        "http" | "httpsource" => vec![http(settings)?],
        "exec" | "execsource" => vec![Translated::plain(exec(settings)?)],
        "taildir" | "taildirsource" => taildir(settings)?,
        "spooldir" | "spooldirectorysource" => vec![spooldir(settings)?],
        "kafkasource" => vec![kafka::source(settings).map(|(kind, transforms)| Translated { kind, transforms })?],
        "netcatudp" => return Err("only the syslog source listens on UDP".into()),
        _ => return Err(source.unknown_type()),
    };
    settings.report_tuning(TUNING);
    settings.report(
        "max-line-length eventSize deserializer.maxLineLength",
        Severity::Warning,
        "lines are whole up to 1 MiB",
    );
    settings.report(
        "restartThrottle",
        Severity::Warning,
        "the pause grows only while the command keeps ending at once",
    );
    settings.report("positionFile", Severity::Warning, draft::POSITIONS);
    let mut added = Vec::new();
    for Translated { kind, transforms } in translated {
        added.push((draft.add_source(settings, &source.origin, source.name, kind), transforms));
    }
    Ok(added)
}

fn avro(settings: &Section) -> Result<Translated, String> {
    let mut fields = listener(settings, settings.require("port")?.text(), "bind")?;
    fields["compression"] = settings.text("compression-type").map(str::to_ascii_lowercase).into();
    Ok(Translated::plain(json!({"avro": fields})))
}

fn netcat(settings: &Section) -> Result<Translated, String> {
    let mut fields = listener(settings, settings.require("port")?.text(), "bind")?;
    fields["acknowledge"] = settings.flag("ack-every-event").unwrap_or(true).into();
    Ok(Translated::plain(json!({"netcat": fields})))
}

fn syslog(settings: &Section, protocol: Option<&str>, draft: &mut Draft) -> Result<Vec<Translated>, String> {
    let ports = settings.any(&["port", "ports"]).ok_or("it has no port")?;
    ports.warn("events have the names facility and severity, and not the numbers Facility and Severity");
    for header in ["Facility", "Severity"].into_iter().chain(settings.text("portHeader")) {
        draft.note_lacking(ports.line, header);
    }
    ports.warn("the body is only the text; the program and the rest of the header are fields");
    settings.ignore("keepFields");
    let mut sources = Vec::new();
    for port in ports.list() {
        let mut fields = listener(settings, port, "host")?;
        fields["protocol"] = protocol.into();
        sources.push(Translated::plain(json!({"syslog": fields})));
    }
    Ok(sources)
}

fn http(settings: &Section) -> Result<Translated, String> {
    if settings.text("handler").is_some_and(|class| !class.ends_with(".JSONHandler")) {
        return Err("only the JSON handler can be carried over".into());
    }
    let mut kind = json!({"http": listener(settings, settings.require("port")?.text(), "bind")?});
    kind["http"]["alwaysJson"] = true.into();
    let headers = json!({"json": {"field": "headers"}, "when": exists("headers")});
    let body = json!({"rename": {"fields": {"body": "message"}}});
    let time = json!({"timestamp": {"field": "timestamp"}, "when": exists("timestamp")});
    Ok(Translated { kind, transforms: vec![headers, body, time] })
}

fn listener(settings: &Section, port: &str, bind: &str) -> Result<Value, String> {
    let mut fields = draft::listener(draft::port(port)?, settings.get(bind));
    if settings.flag("ssl").or(settings.flag("enableSSL")) == Some(true) {
        let name = settings.text("keystore").unwrap_or("keystore");
        settings.note(Severity::Warning, keystore::advice(name));
        keystore::add_files(name, &mut fields["tls"]);
    }
    Ok(fields)
}

/// Flume makes an event of each line.
fn file(paths: Vec<String>, start: Start) -> Value {
    let start = match start {
        Start::Beginning => None,
        Start::End => Some("end"),
    };
    json!({"file": {"paths": paths, "start": start, "multiline": {"mode": "none"}}})
}

fn exec(settings: &Section) -> Result<Value, String> {
    let command = settings.require("command")?;
    let shell = settings.text("shell");
    let restart = settings.flag("restart");
    if let Some(file) = tailed(command) {
        return Ok(file);
    }
    let arguments: Vec<_> = match shell {
        Some(shell) => shell.split_whitespace().chain([command.value]).collect(),
        None => command.value.split_whitespace().collect(),
    };
    Ok(json!({"exec": {"command": arguments, "restart": restart, "multiline": {"mode": "none"}}}))
}

/// A `file` source, if the command does nothing but follow files.
fn tailed(command: Setting) -> Option<Value> {
    let mut words = command.value.split_whitespace().take_while(|word| !word.starts_with('#'));
    if words.next()?.rsplit('/').next() != Some("tail") {
        return None;
    }
    let mut paths = Vec::new();
    let mut follows = false;
    let mut count = "";
    while let Some(word) = words.next() {
        let value_start = word.find(|character: char| character.is_ascii_digit() || "+=".contains(character));
        let (option, value) = word.split_at(value_start.unwrap_or(word.len()));
        match option {
            _ if word.contains(['|', ';', '&', '>', '<', '$', '`', '\'', '"']) => return None,
            _ if !word.starts_with('-') => paths.push(word),
            "--follow" => follows = true,
            "--retry" | "--quiet" => {}
            "-" | "--lines" | "--bytes" => count = value.trim_start_matches('='),
            _ if option[1..].chars().all(|letter| "fFqnc".contains(letter)) => {
                follows |= option.contains(['f', 'F']);
                if option.ends_with(['n', 'c']) {
                    count = if value.is_empty() { words.next()? } else { value };
                }
            }
            _ => return None,
        }
    }
    if !follows || paths.is_empty() {
        return None;
    }
    if count != "0" && !count.starts_with('+') {
        command.warn(
            "files are read whole at the first start, and not only their last lines; start: end skips what is there",
        );
    }
    let expand = |path: &str| match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => {
            command.warn("~ is taken as the home folder of whoever runs this import");
            home.join(rest).display().to_string()
        }
        None => path.into(),
    };
    let start = if count == "0" { Start::End } else { Start::Beginning };
    Some(file(paths.into_iter().map(expand).collect(), start))
}

fn file_header(settings: &Section) -> Option<Value> {
    let key = settings.text("fileHeaderKey").unwrap_or("file");
    if settings.is_on("fileHeader") { Some(set(key, "${millrace.file}")) } else { None }
}

fn taildir(settings: &Section) -> Result<Vec<Translated>, String> {
    let mut for_every_group = Vec::from_iter(file_header(settings));
    if settings.is_on("byteOffsetHeader") {
        for_every_group.push(set("byteoffset", "${millrace.offset}"));
    }
    let start = if settings.is_on("skipToEnd") { Start::End } else { Start::Beginning };
    let mut sources = Vec::new();
    for group in settings.require("filegroups")?.list() {
        let path = settings.require(&format!("filegroups.{group}"))?.text();
        let (folder, pattern) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        let kind = file(vec![literal_glob(folder) + &name_glob(pattern)?], start);
        let headers = settings.section("headers").section(group);
        let mut transforms = Vec::new();
        for key in headers.keys() {
            if let Some(header) = headers.get(key) {
                transforms.push(set(key, literal(header.value)));
            }
        }
        transforms.extend_from_slice(&for_every_group);
        sources.push(Translated { kind, transforms });
    }
    Ok(sources)
}

fn spooldir(settings: &Section) -> Result<Translated, String> {
    if settings.text("deserializer").is_some_and(|name| !name.eq_ignore_ascii_case("line")) {
        return Err("only the LINE deserializer can be carried over".into());
    }
    let folder = settings.require("spoolDir")?;
    folder.warn("a file named *.tmp is read only once it has been renamed");
    let folder = literal_glob(folder.text().trim_end_matches('/'));
    let depth = if settings.is_on("recursiveDirectorySearch") { "/**" } else { "" };
    let names = name_glob(settings.text("includePattern").unwrap_or(".*"))?;
    let mut kind = file(vec![format!("{folder}{depth}/{names}")], Start::Beginning);
    let fields = &mut kind["file"];
    let excluded = spooldir_exclusions(settings)?;
    if !excluded.is_empty() {
        fields["exclude"] = excluded.into();
    }
    fields["encoding"] = settings.text("inputCharset").into();
    fields["partialLineTimeout"] = "1s".into();
    fields["whenDone"] = spooldir_when_done(settings).into();

    let mut transforms = Vec::from_iter(file_header(settings));
    let key = settings.text("basenameHeaderKey").unwrap_or("basename");
    if settings.is_on("basenameHeader") {
        let basename = json!({"field": "millrace.file", "keep": true, "pattern": "([^/]*)$", "fields": [key]});
        transforms.push(json!({"regex": basename}));
    }
    Ok(Translated { kind, transforms })
}

fn spooldir_exclusions(settings: &Section) -> Result<Vec<String>, String> {
    let mut excluded = Vec::new();
    if let Some(pattern) = settings.text("ignorePattern") {
        excluded.push(name_glob(pattern)?);
    }
    if let Some(suffix) = settings.get("fileSuffix")
        && suffix.text() != ".COMPLETED"
    {
        suffix.warn("files that have it are left out, and finished files get .COMPLETED");
        excluded.push(format!("*{}", literal_glob(suffix.text())));
    }
    Ok(excluded)
}

fn spooldir_when_done(settings: &Section) -> &'static str {
    let is = |key: &str, value: &str| settings.text(key).is_some_and(|text| text.eq_ignore_ascii_case(value));
    if is("deletePolicy", "immediate") {
        "delete"
    } else if is("trackingPolicy", "tracker_dir") {
        "keep"
    } else {
        "rename"
    }
}
