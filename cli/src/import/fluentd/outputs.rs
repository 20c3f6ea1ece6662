use millrace_crds::Span;
use serde_json::{Value, json};

use super::{
    directives::{Directive, child, children, list, seconds},
    elasticsearch, kafka_output, loki,
    placeholders::{Dialect, Placeholders},
    records,
    routing::{Stream, grouped},
    s3,
    tags::Tag,
};
use crate::import::{
    Draft, Severity,
    draft::{self, missing, set},
    settings::Section,
    syntax,
};

const TUNING: &str = "buffer_type buffer_path buffer_chunk_limit buffer_queue_limit flush_interval flush_at_shutdown \
    retry_limit retry_wait max_retry_wait disable_retry_limit num_threads time_slice_wait type_name suppress_type_name \
    reload_connections reload_on_failure reconnect_on_error request_timeout include_timestamp httpfs open_timeout \
    read_timeout slow_flush_log_threshold log_es_400_reason log_os_400_reason verify_es_version_at_startup \
    default_elasticsearch_version";

const NO_FORWARD_SINK: &str =
    "Millrace does not send the forward protocol; move the receiving tier first, and send to it with an avro sink";
pub(super) const ONE_DOCUMENT_A_LINE: &str = "each line is one JSON document, with the time inside it";
pub(super) const DAY: u64 = 86_400;

/// What an output does with the events that have one tag.
#[derive(PartialEq)]
struct Translated {
    /// One, or several with a test each.
    sinks: Vec<(Value, draft::Condition)>,
    steps: Vec<Value>,
}

pub(super) fn translate(output: &Directive, streams: &[Stream], draft: &mut Draft) {
    let settings = &output.settings;
    if output.kind() == "prometheus" {
        return output.skip(Severity::NotCarriedOver, "a metrics sink makes counters and histograms");
    }
    let translated = streams.iter().map(|stream| Ok((for_tag(output, &stream.tag)?, stream.when.clone())));
    let Some(translated) = output.ok_or_skip(translated.collect::<Result<Vec<_>, String>>()) else { return };
    let mut sinks = Vec::new();
    let mut steps = Vec::new();
    for (Translated { sinks: own, steps: own_steps }, when) in translated {
        sinks.extend(own.into_iter().map(|(kind, test)| (kind, draft::all([when.clone(), test]))));
        steps.push((own_steps, when));
    }
    if streams.iter().any(|stream| stream.is_copy) {
        steps.iter().flat_map(|(steps, _)| steps).for_each(|step| note_change_to_copies(output, step));
    }
    for (steps, when) in grouped(steps) {
        steps.into_iter().for_each(|step| draft.add_transform(settings, &output.origin(), &when, step));
    }
    for (kind, when) in grouped(sinks) {
        draft.add_sink(settings, &output.origin(), output.id(), when, kind);
    }
    settings.report_tuning(TUNING);
    settings.report(
        "append",
        Severity::Warning,
        "a file is never added to once it is published; roll says when that is",
    );
    for buffer in children(settings, &["buffer"]) {
        buffer.settings.report_unused(Severity::NotNeeded, "the disk queue takes the buffer's place");
    }
    for secondary in children(settings, &["secondary"]) {
        secondary.skip(Severity::NotCarriedOver, "events wait for the first output instead");
    }
}

/// All sinks get the same events, so what one store of a `copy` does to a record shows in the others.
fn note_change_to_copies(store: &Directive, step: &Value) {
    if step.get("remove").is_some() {
        let text = format!("{}: the fields that it removes would go from the other copies too", store.origin());
        store.settings.note(Severity::NeedsWork, text);
    } else {
        store.warn("the fields that it adds or changes are so in the other copies too");
    }
}

fn for_tag(output: &Directive, tag: &Tag) -> Result<Translated, String> {
    let settings = &output.settings;
    let dialect = if output.kind() == "elasticsearch_dynamic" { Dialect::Ruby } else { Dialect::Buffer };
    let mut placeholders = Placeholders::new(tag, dialect);
    let format = child(settings, "format").map(|format| (format.kind(), format.settings));
    let (format, format_settings) = format
        .map_or((settings.any(&["format", "output_data_type"]).map(|it| it.value), settings.clone()), |(kind, own)| {
            (Some(kind), own)
        });
    let mut steps = Vec::new();
    let mut shows_tag = format.is_none();
    let format = match format {
        Some("single_value") => {
            let key = format_settings.text("message_key").filter(|&key| key != "message");
            steps.extend(key.map(|key| json!({"rename": {"fields": {key: "message"}, "keep": true}})));
            Some("text")
        }
        None | Some("json") => None,
        Some(other) if kafka_output::is_one(output) => {
            let text = format!("{}: each record is JSON, which readers of {other} cannot read", output.origin());
            settings.note(Severity::NeedsWork, text);
            None
        }
        Some(other) => {
            output.warn(format_args!("each line is one JSON document, and not {other}"));
            None
        }
    };
    let sinks = match output.kind() {
        "stdout" => {
            if format.is_none() {
                output.warn(ONE_DOCUMENT_A_LINE);
            }
            vec![(json!({"console": {"format": format}}), None)]
        }
        "elasticsearch"
        | "opensearch"
        | "aws-elasticsearch-service"
        | "elasticsearch_dynamic"
        | "elasticsearch_data_stream"
        | "opensearch_data_stream" => {
            shows_tag = false;
            elasticsearch::translate(output, &mut placeholders, &mut steps)?
        }
        _ if kafka_output::is_one(output) => {
            shows_tag = false;
            kafka_output::translate(output, format, &mut placeholders, &mut steps)?
        }
        "loki" => {
            shows_tag = false;
            vec![(loki::translate(output, &mut steps), None)]
        }
        "s3" => vec![(s3::translate(output, format, &mut placeholders)?, None)],
        "webhdfs" => vec![(webhdfs(settings, files(output, format, &mut placeholders)?)?, None)],
        "file" => vec![(json!({"file": files(output, format, &mut placeholders)?}), None)],
        "forward" => return Err(NO_FORWARD_SINK.into()),
        "" => return Err("it has no type".into()),
        _ => return Err("Millrace has nothing of this type".into()),
    };
    steps.splice(..0, placeholders.steps);
    steps.extend(injected(settings, tag, shows_tag));
    steps.extend(settings.get("remove_keys").map(records::removal));
    Ok(Translated { sinks, steps })
}

/// The fields that an output adds. Where its format `shows_tag` beside the record, that takes the place of none.
fn injected(settings: &Section, tag: &Tag, shows_tag: bool) -> Vec<Value> {
    let inject = child(settings, "inject").map(|inject| inject.settings);
    let old_key = Some(settings.text("tag_key").unwrap_or("tag")).filter(|_| settings.is_on("include_tag_key"));
    let key = inject.as_ref().and_then(|inject| inject.text("tag_key")).or(old_key);
    let mut steps = Vec::new();
    match (key, tag.template()) {
        (Some(key), Some(template)) if template != format!("${{{key}}}") => steps.push(set(key, template)),
        (None, Some(template)) if shows_tag && template != "${tag}" => {
            steps.push(json!({"set": {"fields": {"tag": template}}, "when": missing("tag")}));
        }
        (Some(_), None) => settings.note(Severity::NotCarriedOver, "its events' tags are not worked out"),
        _ => {}
    }
    steps.extend(inject.and_then(|inject| inject.text("hostname_key")).map(|key| set(key, "${millrace.host}")));
    steps
}

/// What Fluentd puts into a name that has no time of its own.
pub(super) fn time_slice(timekey: u64) -> &'static str {
    match timekey {
        DAY.. => "%Y%m%d",
        3600.. => "%Y%m%d%H",
        60.. => "%Y%m%d%H%M",
        _ => "%Y%m%d%H%M%S",
    }
}

pub(super) fn zone_of_names(output: &Directive, buffer: &Section, has_times: bool) -> Option<String> {
    let is_utc = buffer.is_on("timekey_use_utc") || output.settings.is_on("utc");
    let zone = buffer.get("timekey_zone").or(output.settings.get("timezone"));
    if has_times && !is_utc && zone.is_none() {
        output.warn("times in names are in UTC, where Fluentd took its host's zone; if that differs, add a zone");
    }
    zone.filter(|_| has_times).and_then(draft::zone)
}

fn files(output: &Directive, format: Option<&str>, placeholders: &mut Placeholders) -> Result<Value, String> {
    let settings = &output.settings;
    let is_local = output.kind() == "file";
    let path = settings.require("path")?;
    let buffer = child(settings, "buffer");
    let has_time_key =
        buffer.as_ref().is_none_or(|it| it.argument.is_empty() || list(it.argument).contains(&"time".into()));
    let buffer = buffer.map_or(settings.clone(), |buffer| buffer.settings);
    let timekey = buffer.get("timekey").and_then(|it| seconds(it.text()).or_else(|| it.reject("it is no time")));
    let mut text = path.value.replace("%{hostname}", "${hostname}").replace("__HOSTNAME__", "${hostname}");
    text = text.replace("%{uuid}", "").replace("%{uuid_flush}", "");
    let own_slice = settings.text("time_slice_format");
    let slice = own_slice.unwrap_or(time_slice(timekey.unwrap_or(DAY)));
    let timekey = timekey.or((is_local && own_slice.is_none()).then_some(DAY)).filter(|_| has_time_key);
    let adds_suffix = is_local && settings.flag("add_path_suffix") != Some(false);
    let mut suffix = settings.text("path_suffix").unwrap_or(if adds_suffix { ".log" } else { "" }).to_owned();
    if let Some((before, after)) = text.clone().split_once('*') {
        text = format!("{before}{}", if has_time_key { slice } else { "" });
        suffix = after.into();
    } else if is_local && has_time_key && !text.contains('%') {
        text = format!("{text}.{slice}");
    } else if let Some((name, extension)) =
        text.clone().rsplit_once('.').filter(|it| !is_local && it.1.chars().all(char::is_alphanumeric))
    {
        (text, suffix) = (name.into(), format!(".{extension}"));
    }
    let template = placeholders.template(&text)?;
    let has_times = syntax::has_times(&template);
    let zone = zone_of_names(output, &buffer, has_times);
    if format.is_none() {
        path.warn(ONE_DOCUMENT_A_LINE);
    }
    let compression = settings.get("compress").and_then(|setting| match setting.value {
        "gz" | "gzip" => Some(("gzip", ".gz")),
        "zstd" => Some(("zstd", ".zstd")),
        "text" => None,
        _ => setting.reject("compression is gzip or zstd, so the files have none"),
    });
    suffix += compression.map_or("", |(_, extension)| extension);
    let (folder, name) = draft::folder_and_prefix(&template);
    let prefix = name.trim_matches(['.', '_']);
    Ok(json!({
        // Holds the first place for `webhdfs`.
        "urls": null,
        "path": folder,
        "filePrefix": Some(prefix).filter(|prefix| !prefix.is_empty()),
        "fileSuffix": Some(suffix).filter(|suffix| !suffix.is_empty()),
        "round": timekey.filter(|&seconds| has_times && seconds > 1).map(Span::seconds),
        "zone": zone,
        "format": format,
        "compression": compression.map(|(name, _)| name),
    }))
}

fn webhdfs(settings: &Section, mut fields: Value) -> Result<Value, String> {
    let scheme = if settings.is_on("ssl") { "https" } else { "http" };
    let active = match settings.text("namenode") {
        Some(address) => address.into(),
        None => format!("{}:{}", settings.require("host")?.value, settings.text("port").unwrap_or("50070")),
    };
    let namenodes = [active.as_str()].into_iter().chain(settings.text("standby_namenode"));
    fields["urls"] = namenodes.map(|address| format!("{scheme}://{address}")).collect();
    fields["user"] = settings.text("username").into();
    if settings.is_on("kerberos") {
        settings.note(Severity::NeedsWork, "write the keytab's principal in kerberos.principal");
        let keytab = settings.text("kerberos_keytab").unwrap_or("/etc/krb5.keytab");
        fields["kerberos"] = json!({"principal": "USER@REALM", "keytab": {"file": keytab}});
    }
    Ok(json!({"hdfs": fields}))
}
