use serde_json::{Value, json};

use super::Component;
use crate::import::{
    Draft,
    draft::{self, exists, set},
    settings::{Section, Setting},
    syntax::{literal, literal_glob, name_glob},
};

/// A source's kind, and the transforms for its events alone.
type Made = (Value, Vec<Value>);

/// Adds one source or several. Returns their names, each with its transforms.
pub(super) fn translate(source: &Component, draft: &mut Draft) -> Result<Vec<(String, Vec<Value>)>, String> {
    let settings = &source.settings;
    let made = match source.kind.as_str() {
        "avro" | "avrosource" => {
            let mut avro = listener(settings, settings.need("port")?.word(), "bind")?;
            avro["compression"] = settings.text("compression-type").map(str::to_ascii_lowercase).into();
            vec![(json!({"avro": avro}), Vec::new())]
        }
        "netcat" | "netcatsource" => {
            let mut netcat = listener(settings, settings.need("port")?.word(), "bind")?;
            netcat["acknowledge"] = settings.flag("ack-every-event").unwrap_or(true).into();
            vec![(json!({"netcat": netcat}), Vec::new())]
        }
        "syslogtcp" | "syslogtcpsource" | "multiport_syslogtcp" => {
            let ports = settings.any(&["port", "ports"]).ok_or("it has no port")?;
            ports.warn("the fields are those of the syslog preset, with priority in place of Facility and Severity");
            let steps =
                vec![json!({"regex": {"preset": "syslog"}}), json!({"timestamp": {}, "when": exists("time", true)})];
            let each = |port| Ok((json!({"netcat": listener(settings, port, "host")?}), steps.clone()));
            ports.list().into_iter().map(each).collect::<Result<_, String>>()?
        }
        "http" | "httpsource" if settings.text("handler").is_some_and(|it| !it.ends_with(".JSONHandler")) => {
            return Err("only the JSON handler can be carried over".into());
        }
        "http" | "httpsource" => {
            let headers = json!({"json": {"field": "headers"}, "when": exists("headers", true)});
            let steps = vec![headers, json!({"rename": {"fields": {"body": "message"}}})];
            vec![(json!({"http": listener(settings, settings.need("port")?.word(), "bind")?}), steps)]
        }
        "exec" | "execsource" => vec![(exec(settings)?, Vec::new())],
        "taildir" | "taildirsource" => taildir(settings)?,
        "spooldir" | "spooldirectorysource" => vec![spooldir(settings)?],
        "netcatudp" | "syslogudp" => return Err("Millrace does not listen on UDP, which loses lines; use TCP".into()),
        _ => return Err(source.unknown()),
    };
    settings.tuning(
        "batchSize batchTimeout threads max-line-length eventSize logStdErr restartThrottle positionFile idleTimeout \
         writePosInterval maxBatchCount backoffSleepIncrement maxBackoffSleep cachePatternMatching trackerDir pollDelay \
         maxBackoff bufferMaxLineLength deserializer.maxLineLength",
    );
    Ok(made
        .into_iter()
        .map(|(kind, steps)| (draft.source(settings, &source.origin, source.name, kind), steps))
        .collect())
}

fn listener(settings: &Section, port: &str, bind: &str) -> Result<Value, String> {
    let port = port.parse().map_err(|_| "its port is not a number up to 65535")?;
    let mut fields = draft::listener(port, settings.get(bind), "0.0.0.0");
    if settings.flag("ssl").or(settings.flag("enableSSL")) == Some(true) {
        let keystore = settings.get("keystore");
        let name = keystore.map_or("keystore", |it| it.word());
        settings.note(
            crate::import::Weight::Warning,
            format_args!("TLS needs PEM files: export the keystore as {name}.crt and {name}.key"),
        );
        fields["tls"] = json!({"cert": {"file": format!("{name}.crt")}, "key": {"file": format!("{name}.key")}});
    }
    Ok(fields)
}

/// Flume makes an event of each line.
fn file(paths: Vec<String>, is_from_end: bool) -> Value {
    json!({"file": {"paths": paths, "start": is_from_end.then_some("end"), "multiline": {"mode": "none"}}})
}

fn exec(settings: &Section) -> Result<Value, String> {
    let command = settings.need("command")?;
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
    words.next().filter(|program| program.rsplit('/').next() == Some("tail"))?;
    let mut paths = Vec::new();
    let mut follows = false;
    let mut count = "";
    while let Some(word) = words.next() {
        let (option, value) =
            word.split_at(word.find(|it: char| it.is_ascii_digit() || "+=".contains(it)).unwrap_or(word.len()));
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
    Some(file(paths.into_iter().map(expand).collect(), count == "0"))
}

fn file_header(settings: &Section) -> Option<Value> {
    let key = settings.text("fileHeaderKey").unwrap_or("file");
    settings.flag("fileHeader")?.then(|| set(key, "${millrace.file}"))
}

fn taildir(settings: &Section) -> Result<Vec<Made>, String> {
    let offset =
        settings.flag("byteOffsetHeader").filter(|&is_on| is_on).map(|_| set("byteoffset", "${millrace.offset}"));
    let shared = [file_header(settings), offset];
    let is_from_end = settings.flag("skipToEnd") == Some(true);
    let group = |name: &str| {
        let path = settings.need(&format!("filegroups.{name}"))?.word();
        let (folder, pattern) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
        let headers = settings.within("headers").within(name);
        let steps = headers.rests().into_iter().filter_map(|key| Some(set(key, literal(headers.get(key)?.value))));
        Ok((
            file(vec![literal_glob(folder) + &name_glob(pattern)?], is_from_end),
            steps.chain(shared.iter().flatten().cloned()).collect(),
        ))
    };
    settings.need("filegroups")?.list().into_iter().map(group).collect()
}

fn spooldir(settings: &Section) -> Result<Made, String> {
    if settings.text("deserializer").is_some_and(|it| !it.eq_ignore_ascii_case("line")) {
        return Err("only the LINE deserializer can be carried over".into());
    }
    let folder = literal_glob(settings.need("spoolDir")?.word().trim_end_matches('/'));
    let depth = if settings.flag("recursiveDirectorySearch") == Some(true) { "/**" } else { "" };
    let mut source =
        file(vec![format!("{folder}{depth}/{}", name_glob(settings.text("includePattern").unwrap_or(".*"))?)], false);
    let mut left_out = Vec::from_iter(settings.text("ignorePattern").map(name_glob).transpose()?);
    if let Some(suffix) = settings.get("fileSuffix").filter(|it| it.word() != ".COMPLETED") {
        suffix.warn("files that have it are left out, and finished files get .COMPLETED");
        left_out.push(format!("*{}", literal_glob(suffix.word())));
    }
    let is = |key: &str, value: &str| settings.text(key).is_some_and(|it| it.eq_ignore_ascii_case(value));
    let when_done = [("deletePolicy", "immediate", "delete"), ("trackingPolicy", "tracker_dir", "keep")]
        .into_iter()
        .find(|(key, value, _)| is(key, value));
    let fields = &mut source["file"];
    fields["exclude"] = Some(left_out).filter(|it| !it.is_empty()).into();
    fields["encoding"] = settings.text("inputCharset").into();
    fields["partialLineTimeout"] = "1s".into();
    fields["whenDone"] = when_done.map_or("rename", |(.., what)| what).into();
    let key = settings.text("basenameHeaderKey").unwrap_or("basename");
    let basename = json!({"regex": {"field": "millrace.file", "keep": true, "pattern": "([^/]*)$", "fields": [key]}});
    Ok((
        source,
        file_header(settings)
            .into_iter()
            .chain(settings.flag("basenameHeader").filter(|&is_on| is_on).map(|_| basename))
            .collect(),
    ))
}
