use serde_json::{Value, json};

use super::{
    directives::{Directive, child, children, list},
    secrets::credential,
};
use crate::import::{Draft, Severity, draft::Condition, settings::Section};

const TUNING: &str = "@log_level log_level buffer_type buffer_path buffer_chunk_limit buffer_queue_limit flush_interval \
    flush_at_shutdown retry_limit retry_wait max_retry_wait disable_retry_limit num_threads time_slice_wait type_name \
    suppress_type_name reload_connections reload_on_failure reconnect_on_error request_timeout include_timestamp \
    include_tag_key append httpfs open_timeout read_timeout";

const NO_FORWARD_SINK: &str =
    "Millrace does not send the forward protocol; move the receiving tier first, and send to it with an avro sink";

pub(super) fn translate(output: &Directive, when: &Condition, draft: &mut Draft) {
    let settings = &output.settings;
    let kind = match output.kind() {
        "copy" => {
            for store in children(settings, &["store"]) {
                translate(&store, when, draft);
            }
            return;
        }
        "null" => return,
        "stdout" => Ok(json!({"console": {}})),
        "elasticsearch" | "opensearch" | "elasticsearch_data_stream" | "opensearch_data_stream" => {
            Ok(elasticsearch(settings))
        }
        "webhdfs" => webhdfs(settings),
        "file" => files(settings).map(|files| json!({"file": files})),
        "forward" => Err(NO_FORWARD_SINK.into()),
        "" => Err("it has no type".into()),
        _ => Err("Millrace has nothing of this type".into()),
    };
    let Some(kind) = output.ok_or_skip(kind) else { return };
    settings.report_tuning(TUNING);
    for buffer in children(settings, &["buffer"]) {
        buffer.settings.report_unused(Severity::NotNeeded, "the disk queue takes the buffer's place");
    }
    draft.add_sink(settings, &output.origin(), output.id(), when.clone(), kind);
}

fn elasticsearch(settings: &Section) -> Value {
    let scheme = settings.text("scheme").unwrap_or("http");
    let port = settings.text("port").unwrap_or("9200");
    let url = |host: &String| match host {
        _ if host.contains("://") => host.clone(),
        _ if host.contains(':') => format!("{scheme}://{host}"),
        _ => format!("{scheme}://{host}:{port}"),
    };
    let hosts = list(settings.any(&["hosts", "host"]).map_or("localhost", |setting| setting.value));
    let stream = settings.text("data_stream_name");
    let index = if settings.is_on("logstash_format") {
        let prefix = settings.text("logstash_prefix").unwrap_or("logstash");
        let separator = settings.text("logstash_prefix_separator").unwrap_or("-");
        let date = settings.text("logstash_dateformat").unwrap_or("%Y.%m.%d");
        format!("{prefix}{separator}{date}")
    } else {
        stream.or(settings.text("index_name")).unwrap_or("fluentd").into()
    };
    json!({"elasticsearch": {
        "hosts": hosts.iter().map(url).collect::<Vec<_>>(),
        "index": index.replace("${$.", "${"),
        "dataStream": stream.is_some().then_some(true),
        "username": settings.text("user"),
        "password": settings.get("password").map(|setting| credential(setting, "elasticsearch password")),
        "tls": settings.text("ca_file").map(|file| json!({"ca": {"file": file}})),
    }})
}

fn files(settings: &Section) -> Result<Value, String> {
    let path = settings.require("path")?;
    let mut template = path.value.to_owned();
    for host in ["${hostname}", "%{hostname}", "__HOSTNAME__", "#{Socket.gethostname}"] {
        template = template.replace(host, "${millrace.host}");
    }
    for unique in ["%{uuid}", "%{uuid_flush}", "${chunk_id}"] {
        template = template.replace(unique, "");
    }
    if template.contains('%') {
        path.warn("times in names are in UTC");
    }
    let (folder, name) = template.rsplit_once('/').ok_or("its path has no folder")?;
    let format = child(settings, "format")
        .map(|format| format.kind())
        .or(settings.any(&["format", "output_data_type"]).map(|setting| setting.value));
    if !matches!(format, Some("json" | "single_value")) {
        path.warn("each line is one JSON document, with the time and the tag inside it");
    }
    let compression = settings.get("compress").and_then(|setting| match setting.value {
        "gz" | "gzip" => Some("gzip"),
        "zstd" => Some("zstd"),
        "text" => None,
        _ => setting.reject("compression is gzip or zstd"),
    });
    let prefix = name.trim_matches(['.', '_', '*']);
    Ok(json!({
        // Holds the first place for `webhdfs`.
        "urls": null,
        "path": folder,
        "filePrefix": if prefix.is_empty() { None } else { Some(prefix) },
        "format": if format == Some("single_value") { Some("text") } else { None },
        "compression": compression,
    }))
}

fn webhdfs(settings: &Section) -> Result<Value, String> {
    let mut fields = files(settings)?;
    let scheme = if settings.is_on("ssl") { "https" } else { "http" };
    let active = match settings.text("namenode") {
        Some(address) => address.into(),
        None => format!("{}:{}", settings.require("host")?.value, settings.text("port").unwrap_or("50070")),
    };
    let mut urls = vec![format!("{scheme}://{active}")];
    if let Some(standby) = settings.text("standby_namenode") {
        urls.push(format!("{scheme}://{standby}"));
    }
    fields["urls"] = urls.into();
    fields["user"] = settings.text("username").into();
    Ok(json!({"hdfs": fields}))
}
