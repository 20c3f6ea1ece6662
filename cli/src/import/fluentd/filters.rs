use serde_json::{Value, json};

use super::{
    directives::{Directive, children, field},
    parsers::{self, Options},
    records,
    routing::Stream,
};
use crate::import::{
    Draft, Severity,
    draft::{self, Condition},
    settings::Section,
    syntax::ruby_pattern,
};

pub enum Filtered {
    /// The events that pass this test.
    Drops(Value),
    Steps(Vec<Value>),
}

pub(super) fn translate(filter: &Directive, stream: &Stream, draft: &mut Draft) -> Result<Filtered, String> {
    let settings = &filter.settings;
    settings.report_tuning("@id @log_level log_level");
    match filter.kind() {
        "grep" => return Ok(grep(settings)?.map_or(Filtered::Steps(Vec::new()), Filtered::Drops)),
        "record_transformer" | "record_modifier" => {
            return Ok(Filtered::Steps(records::translate(filter, &stream.tag, draft)));
        }
        "parser" => return parser(filter, draft).map(Filtered::Steps),
        "concat" => concat(filter, stream, draft),
        "stdout" => {
            filter.warn("events are printed as they are after the last transform");
            draft.add_sink(settings, &filter.origin(), filter.id(), stream.when.clone(), json!({"console": {}}));
        }
        "prometheus" => filter.skip(Severity::NotCarriedOver, "a metrics sink makes counters and histograms"),
        "kubernetes_metadata" => {
            filter
                .skip(Severity::NotCarriedOver, "in a cluster, a stdout source in place of the files gives kubernetes");
            draft.note_lacking(settings.line(), "kubernetes");
        }
        _ => return Err("Millrace has nothing of this type".into()),
    }
    Ok(Filtered::Steps(Vec::new()))
}

fn parser(filter: &Directive, draft: &mut Draft) -> Result<Vec<Value>, String> {
    let settings = &filter.settings;
    let field = field(settings.require("key_name")?.value);
    let reserves_data = settings.is_on("reserve_data");
    let removes_field = settings.is_on("remove_key_name_field");
    if !reserves_data {
        filter.warn("the record's other fields are kept, as is an event that does not parse");
    }
    for setting in ["hash_value_field", "inject_key_prefix"].iter().filter_map(|key| settings.get(key)) {
        setting.note(Severity::NotCarriedOver, "the parsed fields stand at the top level, under their own names");
        draft.note_lacking(setting.line, setting.value.trim_end_matches('.'));
    }
    settings.report_tuning("emit_invalid_record_to_error replace_invalid_sequence suppress_parse_error_log");
    let when = Some(draft::exists(&field));
    let options = Options {
        field,
        keeps_field: reserves_data && !removes_field,
        keeps_time: settings.is_on("reserve_time"),
        when: None,
    };
    let mut steps = parsers::translate(settings, &options)?;
    // It is no error for a record to lack the field.
    if let Some(first) = steps.first_mut().filter(|first| first["when"].is_null()) {
        first["when"] = when.into();
    }
    Ok(steps)
}

/// Lines are joined as they are read, so only where a `file` source reads them.
pub(super) fn join_lines(by: &Directive, stream: &Stream, multiline: Value, draft: &mut Draft) {
    match draft.source_mut(&stream.source, "file") {
        Some(file) if file["multiline"] == multiline || file["multiline"]["mode"] == "none" => {
            file["multiline"] = multiline;
            by.warn("lines are joined as they are read, before they are parsed: plain ones, and Docker's JSON");
        }
        _ => by.settings.note(
            Severity::NotCarriedOver,
            format_args!("{}: the events of {} are not joined", by.origin(), stream.source),
        ),
    }
}

fn concat(filter: &Directive, stream: &Stream, draft: &mut Draft) {
    let settings = &filter.settings;
    let is_line = settings.text("key") == Some("message");
    if settings.is_on("use_partial_metadata") {
        filter.skip(Severity::NotNeeded, "the forward source joins Docker's pieces");
    } else if let Some(start) = settings.get("multiline_start_regexp").filter(|_| is_line) {
        join_lines(filter, stream, json!({"start": ruby_pattern(start.value)}), draft);
    } else {
        filter.skip(Severity::NotCarriedOver, "its events are not joined; a file or stdout source has multiline");
    }
}

/// The tests in a section's `<regexp>` or `<exclude>` directives, and in the older `regexp1 KEY PATTERN`.
fn tests(settings: &Section, name: &str) -> Result<Vec<Condition>, String> {
    let test = |key: &str, pattern: &str| {
        let pattern = ruby_pattern(pattern.trim());
        // A missing field is matched as an empty one.
        let takes_empty =
            millrace_transform::pattern::Pattern::new(&pattern).is_ok_and(|mut it| it.is_match(b"").unwrap_or(false));
        let matches = Some(json!({"field": field(key), "matches": pattern}));
        if takes_empty { draft::any([matches, Some(draft::missing(&field(key)))]) } else { matches }
    };
    let mut tests = Vec::new();
    for setting in (1..=20).filter_map(|number| settings.get(&format!("{name}{number}"))) {
        tests.extend(setting.value.split_once(' ').map(|(key, pattern)| test(key, pattern)));
    }
    for Directive { settings, .. } in children(settings, &[name]) {
        tests.push(test(settings.require("key")?.value, settings.require("pattern")?.value));
    }
    Ok(tests)
}

/// The test for the events that it drops. All `<and>` sections are as one, and so are all `<or>` sections.
fn grep(settings: &Section) -> Result<Option<Value>, String> {
    let in_all = |group: &str, name: &str| {
        let groups = children(settings, &[group]).into_iter().map(|group| tests(&group.settings, name));
        groups.collect::<Result<Vec<_>, _>>().map(|tests| tests.concat())
    };
    let mut needed = [tests(settings, "regexp")?, in_all("and", "regexp")?].concat();
    needed.push(draft::any(in_all("or", "regexp")?));
    let mut excluded = [tests(settings, "exclude")?, in_all("or", "exclude")?].concat();
    excluded.extend(
        [draft::all(in_all("and", "exclude")?), draft::all(needed).map(draft::not)].into_iter().flatten().map(Some),
    );
    Ok(draft::any(excluded))
}
