//! A `<parse>` section, or the older `format` with its settings beside it.

use serde_json::{Map, Value, json};

use super::{
    directives::{child, children, list},
    grok,
};
use crate::import::{
    Severity,
    draft::{self, Condition, exists},
    settings::{Section, Setting},
    syntax::ruby_pattern,
};

pub(super) const TAKEN_AS_UTC: &str =
    "the time is taken as UTC, where Fluentd took its host's zone; if that differs, add a zone";
/// Says which pattern of a `multi_format` fits.
const FORMAT_FIELD: &str = "fluentd_format";

/// Text that only looks like one must go on to the next pattern.
const JSON_OBJECT: &str = r#"^\s*(?=\{)(("(?:[^"\\]++|\\.)*+")|-?\d[\d.eE+-]*+|true|false|null|\{\s*(?:(?2)\s*:\s*(?1)\s*(?:,\s*(?!\})|(?=\})))*+\}|\[\s*(?:(?1)\s*(?:,\s*(?!\])|(?=\])))*+\])\s*$"#;

// The built-in parsers' fields, under Fluentd's names.
const REQUEST: &str = r#" \[(?<time>[^\]]*)\] "(?<method>\S+)(?: +(?<path>(?:[^"\\]|\\.)*?)(?: +\S*)?)?" "#;
const NGINX: [&str; 2] = [
    r"^(?<remote>\S*) (?<host>\S*) (?<user>\S*)",
    r#"(?<code>\S*) (?<size>\S*)(?: "(?<referer>[^"]*)" "(?<agent>[^"]*)"(?:\s+"?(?<http_x_forwarded_for>[^"]*)"?)?)?$"#,
];
const APACHE: [&str; 2] =
    [r"^(?<host>\S*) \S* (?<user>\S*)", r#"(?<code>\S*) (?<size>\S*)(?: "(?<referer>[^"]*)" "(?<agent>[^"]*)")?$"#];
/// A dash is no value.
const APACHE_2: [&str; 2] = [
    r"^(?:-|(?<host>\S*)) \S* (?:-|(?<user>\S*))",
    r#"(?<code>\S*) (?<size>\S*)(?: "(?:-|(?<referer>(?:[^"\\]|\\.)*))" "(?:-|(?<agent>(?:[^"\\]|\\.)*))")?$"#,
];
const APACHE_ERROR: &str = r"^\[(?<time>[^\]]*)\] \[(?<level>[^\]]*)\](?: \[pid (?<pid>[^\]]*)\])?(?: \[client (?<client>[^\]]*)\])? (?<message>.*)$";
const RFC_3164: &str =
    r"(?<time>\S+ +\S+ \d+:[\d:.]+) (?<host>\S*) (?<ident>[^ :\[]*)(?:\[(?<pid>\d+)\])?(?:[^:]*:)? *(?<message>.*)";
const RFC_5424: &str = r"(?:\d+ )?(?<time>\d{4}-\S+) (?<host>\S+) (?<ident>\S+) (?<pid>\S+) (?<msgid>\S+) (?<extradata>-|(?:\[(?:[^\]\\]|\\.)*\])+)(?: (?<message>.+))?";

pub(super) struct Options {
    pub field: String,
    pub keeps_field: bool,
    /// The event keeps its time, whatever is parsed.
    pub keeps_time: bool,
    pub when: Condition,
}

impl Default for Options {
    fn default() -> Self {
        Self { field: "message".into(), keeps_field: false, keeps_time: false, when: None }
    }
}

/// The parser's settings, and the one that names its kind.
fn parser<'a>(owner: &Section<'a>) -> (Section<'a>, Option<Setting<'a>>) {
    match child(owner, "parse") {
        Some(parse) => (parse.settings.clone(), parse.settings.any(&["@type", "type"])),
        None => (owner.clone(), owner.get("format")),
    }
}

pub(super) fn kind<'a>(owner: &Section<'a>) -> Option<&'a str> {
    parser(owner).1.map(|kind| kind.value)
}

pub(super) fn translate(owner: &Section, options: &Options) -> Result<Vec<Value>, String> {
    match parser(owner) {
        (settings, Some(kind)) if kind.value == "multi_format" => several(&settings, options),
        (settings, Some(kind)) => steps(&settings, Syntax::of(&settings, kind.value)?, options),
        (_, None) => Ok(Vec::new()),
    }
}

enum Syntax {
    None,
    Json,
    Logfmt,
    Pattern(String),
    /// With the types of its fields.
    Grok(String, Map<String, Value>),
    /// A group for each of these.
    Columns(String, Vec<String>),
}

impl Syntax {
    fn of(settings: &Section, kind: &str) -> Result<Self, String> {
        let access = |[before, after]: [&str; 2]| Self::Pattern([before, REQUEST, after].concat());
        Ok(match kind {
            "none" => Self::None,
            "json" => Self::Json,
            "logfmt" => Self::Logfmt,
            "regexp" => Self::Pattern(ruby_pattern(settings.require("expression")?.value)),
            pattern if pattern.starts_with('/') => Self::Pattern(ruby_pattern(pattern)),
            "multiline" => Self::Pattern(multiline_pattern(settings)),
            "nginx" => access(NGINX),
            "apache" => access(APACHE),
            "apache2" => access(APACHE_2),
            "apache_error" => Self::Pattern(APACHE_ERROR.into()),
            "syslog" => Self::Pattern(syslog_pattern(settings, settings.is_on("with_priority"))),
            "grok" | "multiline_grok" => {
                let (pattern, types) = grok::translate(settings, kind == "multiline_grok")?;
                Self::Grok(pattern, types)
            }
            "csv" | "tsv" => columns(settings, kind)?,
            other => return Err(format!("the parser {other} has no counterpart")),
        })
    }
}

fn syslog_pattern(settings: &Section, has_priority: bool) -> String {
    let rest = match settings.text("message_format") {
        Some("rfc5424") => RFC_5424.into(),
        Some("auto") => format!("(?:{RFC_5424}|{RFC_3164})"),
        _ => RFC_3164.into(),
    };
    format!("(?s)^{}{rest}", if has_priority { r"<(?<pri>\d+)> ?" } else { "" })
}

fn columns(settings: &Section, kind: &str) -> Result<Syntax, String> {
    let keys = settings.require("keys")?;
    let names = list(keys.value);
    let delimiter = settings.get("delimiter").map_or(if kind == "csv" { "," } else { "\t" }, |setting| setting.value);
    let delimiter = format!(r"\Q{delimiter}\E");
    let plain = format!("((?:(?!{delimiter}).)*)");
    let mut groups = vec![plain.clone(); names.len()];
    if kind == "csv" {
        keys.warn("a quote that is doubled within a value stays doubled");
        groups.fill(format!(r#"(?|"((?:[^"]|"")*)"|{plain})"#));
    } else if let Some(last) = groups.last_mut() {
        *last = "(.*)".into();
    }
    let optional: Vec<_> = groups.iter().skip(1).map(|group| format!("(?:{delimiter}{group})?")).collect();
    Ok(Syntax::Columns(format!("(?s)^{}{}", groups.first().ok_or("it has no keys")?, optional.concat()), names))
}

/// The first of its patterns that fits is used.
fn several(settings: &Section, options: &Options) -> Result<Vec<Value>, String> {
    settings.note(Severity::Warning, "a pattern is chosen by the text alone, and also if its time then does not parse");
    let mut choosing = Vec::new();
    let mut parsing = Vec::new();
    for (number, pattern) in children(settings, &["pattern"]).iter().enumerate() {
        let syntax = Syntax::of(&pattern.settings, pattern.settings.require("format")?.value)?;
        let fits = match &syntax {
            Syntax::Json => json!({"field": options.field, "matches": JSON_OBJECT}),
            Syntax::Pattern(pattern) | Syntax::Grok(pattern, _) | Syntax::Columns(pattern, _) => {
                json!({"field": options.field, "matches": pattern})
            }
            Syntax::None | Syntax::Logfmt => exists(&options.field),
        };
        let when = draft::all([options.when.clone(), Some(draft::missing(FORMAT_FIELD)), Some(fits)]);
        choosing.push(json!({"set": {"fields": {FORMAT_FIELD: number}}, "when": when}));
        let when = Some(json!({"field": FORMAT_FIELD, "equals": number}));
        parsing.extend(steps(&pattern.settings, syntax, &Options { field: options.field.clone(), when, ..*options })?);
    }
    Ok([choosing, parsing, vec![json!({"remove": {"fields": [FORMAT_FIELD]}})]].concat())
}

fn steps(settings: &Section, syntax: Syntax, options: &Options) -> Result<Vec<Value>, String> {
    let field = options.field.as_str();
    let time_key = settings.text("time_key");
    let time_key = time_key.or(Some("time").filter(|_| !matches!(syntax, Syntax::Columns(..))));
    let names_time = |pattern: &str| time_key.is_some_and(|key| pattern.contains(&format!("<{key}>")));
    let mut has_time = true;
    let mut numbers = Map::new();
    let (name, mut fields) = match syntax {
        Syntax::None => {
            let key = settings.text("message_key").unwrap_or("message");
            let rename = json!({"rename": {"fields": {field: key}, "keep": options.keeps_field.then_some(true)}, "when": options.when});
            return Ok(Vec::from_iter((key != field).then_some(rename)));
        }
        Syntax::Json => ("json", json!({})),
        Syntax::Logfmt => ("logfmt", json!({})),
        Syntax::Columns(pattern, names) => ("regex", json!({"pattern": pattern, "fields": names})),
        Syntax::Grok(pattern, types) => {
            has_time = names_time(&pattern);
            numbers = types;
            ("regex", json!({"pattern": pattern}))
        }
        Syntax::Pattern(pattern) => {
            has_time = names_time(&pattern);
            let is_local = pattern.contains(RFC_3164) || pattern == APACHE_ERROR;
            if is_local && settings.get("time_format").is_none() && settings.get("timezone").is_none() {
                settings.note(Severity::Warning, TAKEN_AS_UTC);
            }
            let always: &[&str] = if pattern.starts_with(APACHE_2[0]) { &["code", "size"] } else { &["pri"] };
            let is_built_in = pattern.starts_with(APACHE_2[0]) || pattern.starts_with(r"(?s)^<(?<pri>");
            numbers.extend(always.iter().filter(|_| is_built_in).map(|name| (name.to_string(), "int".into())));
            ("regex", json!({"pattern": pattern}))
        }
    };
    if field != "message" {
        fields["field"] = field.into();
    }
    if options.keeps_field {
        fields["keep"] = true.into();
    }
    let mut steps = vec![json!({name: fields})];
    if let Some(key) = time_key.filter(|_| has_time) {
        steps.extend(time(settings, key, options.keeps_time));
    }
    numbers.extend(settings.get("types").map(conversion).unwrap_or_default());
    if !numbers.is_empty() {
        steps.push(json!({"convert": {"fields": numbers}}));
    }
    settings.report_tuning("json_parser parser_type parser_engine stream_buffer_size");
    for step in &mut steps {
        step["when"] = draft::all([options.when.clone(), step.get("when").cloned()]).into();
    }
    Ok(steps)
}

fn multiline_pattern(settings: &Section) -> String {
    let mut whole = String::new();
    for part in (1..=20).filter_map(|number| settings.get(&format!("format{number}"))) {
        whole += part.value.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')).unwrap_or(part.value);
    }
    ruby_pattern(&format!("/{whole}/m"))
}

/// From `types a:integer,b:bool`.
fn conversion(types: Setting) -> Map<String, Value> {
    let mut fields = Map::new();
    for pair in list(types.value) {
        let Some((name, theirs)) = pair.split_once(':') else { continue };
        let ours = match theirs {
            "integer" => Some("int"),
            "float" | "bool" => Some(theirs),
            "string" => None,
            _ => types.reject(format_args!("{name} stays text")),
        };
        if let Some(ours) = ours {
            fields.insert(name.into(), ours.into());
        }
    }
    fields
}

fn time(settings: &Section, key: &str, keeps_events_time: bool) -> Vec<Value> {
    let is_number = settings.text("time_type").is_some_and(|kind| kind != "string");
    let format = settings.get("time_format").filter(|format| format.value != "%iso8601" && !is_number);
    let zone = settings.get("timezone");
    let is_utc = settings.is_on("utc") || settings.flag("localtime") == Some(false);
    let keeps_field = settings.is_on("keep_time_key");
    if keeps_events_time {
        return Vec::from_iter((!keeps_field).then(|| json!({"remove": {"fields": [key]}})));
    }
    let has_offset =
        |format: &Setting| ["%z", "%Z", "%:z", "%s", "Z"].iter().any(|offset| format.value.contains(offset));
    if let Some(format) = format.filter(|format| zone.is_none() && !is_utc && !has_offset(format)) {
        format.warn(TAKEN_AS_UTC);
    }
    let mut steps = Vec::new();
    let mut field = key;
    // `timestamp` removes the field that it reads, so it gets a copy.
    if keeps_field && key != "@timestamp" {
        field = "time_to_parse";
        steps.push(json!({"rename": {"fields": {key: field}, "keep": true}}));
    }
    // Ruby reads a format that is not quite right, and the common spellings need none.
    let format = format.and_then(|format| match millrace_event::time::Format::new(format.value) {
        Ok(_) => Some(format),
        Err(_) => format.reject("the common spellings of a time are read instead"),
    });
    let timestamp =
        json!({"field": field, "format": format.map(|format| format.value), "zone": zone.and_then(draft::zone)});
    // An application's `@timestamp` has that name only until it is read.
    let when = exists(if field == "@timestamp" { "app_@timestamp" } else { field });
    steps.push(json!({"timestamp": timestamp, "when": when}));
    steps
}
