use serde_json::{Value, json};

use super::Component;
use crate::import::{
    Weight,
    draft::{exists, set},
    settings::Section,
    syntax::{java_date, literal},
};

pub(super) fn translate(interceptor: &Component) -> Result<Vec<Value>, String> {
    let settings = &interceptor.settings;
    let warn = |text: &str| settings.note(Weight::Warning, format_args!("{}: {text}", interceptor.origin));
    let header = |name: &str, template: &str, preserves_by_default: bool| {
        let mut step = set(name, template);
        step["when"] =
            exists(name, false).filter(|_| settings.flag("preserveExisting").unwrap_or(preserves_by_default)).into();
        vec![step]
    };
    Ok(match interceptor.kind.trim_end_matches("interceptor") {
        "timestamp" => match settings.text("headerName").filter(|name| *name != "timestamp") {
            Some(name) => header(name, "%s%3f", false),
            None => {
                settings.get("preserveExisting");
                settings.note(
                    Weight::NotNeeded,
                    format_args!("{}: every event has a time, its sender's or that of reading", interceptor.origin),
                );
                Vec::new()
            }
        },
        "host" => {
            settings.get("useIP");
            warn("gives the name of the host that read the line, or the address of a listener's client");
            header(settings.text("hostHeader").unwrap_or("host"), "${millrace.host}", false)
        }
        "static" => header(
            settings.text("key").unwrap_or("key"),
            &literal(settings.get("value").map_or("value", |it| it.value)),
            true,
        ),
        "uuid" => {
            warn("gives the event's id, which is not spelled as a UUID");
            header(
                settings.text("headerName").unwrap_or("id"),
                &(literal(settings.text("prefix").unwrap_or_default()) + "${millrace.id}"),
                true,
            )
        }
        "regex_filter" | "regexfiltering" => {
            let matches = json!({"field": "message", "matches": settings.get("regex").map_or(".*", |it| it.value)});
            vec![
                json!({"drop": {}, "when": if settings.flag("excludeEvents") == Some(true) { matches } else { json!({"not": matches}) }}),
            ]
        }
        "regex_extractor" | "regexextractor" => extractor(settings)?,
        "search_replace" | "searchandreplace" => {
            let with = settings.get("replaceString").map_or("", |it| it.value).replace("\\$", "$$");
            if ["$0", "${"].iter().any(|group| with.replace("$$", "").contains(group)) {
                return Err("a replacement can use only the groups $1 to $9".into());
            }
            vec![
                json!({"redact": {"field": "message", "pattern": settings.need("searchPattern")?.value, "with": with}}),
            ]
        }
        "remove_header" | "removeheader" => {
            let names: Vec<_> =
                ["withName", "fromList"].iter().filter_map(|key| settings.get(key)).flat_map(|it| it.list()).collect();
            Vec::from_iter((!names.is_empty()).then(|| json!({"remove": {"fields": names}})))
        }
        _ => return Err(interceptor.unknown()),
    })
}

fn extractor(settings: &Section) -> Result<Vec<Value>, String> {
    let pattern = settings.need("regex")?.value;
    let mut names = Vec::new();
    let mut times = Vec::new();
    for serializer in
        settings.need("serializers")?.list().into_iter().map(|name| settings.within("serializers").within(name))
    {
        let name = serializer.need("name")?.word();
        if serializer.text("type").is_some_and(|class| class.ends_with("MillisSerializer")) && name == "timestamp" {
            let pattern = serializer.need("pattern")?;
            pattern.warn("the time is taken as UTC; if it is not, add a zone");
            times.push(
                json!({"timestamp": {"field": name, "format": java_date(pattern.value)?}, "when": exists(name, true)}),
            );
        }
        names.push(name);
    }
    // In Flume it is no error for a line not to match.
    let step = json!({"regex": {"pattern": pattern, "fields": names, "keep": true}, "when": {"field": "message", "matches": pattern}});
    Ok([step].into_iter().chain(times).collect())
}
