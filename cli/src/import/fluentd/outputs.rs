use serde_json::{Value, json};

use super::{
    credential,
    directives::{Directive, child, children, list},
};
use crate::import::{Draft, Weight, draft::Test, settings::Section};

const TUNING: &str = "@log_level log_level buffer_type buffer_path buffer_chunk_limit buffer_queue_limit flush_interval \
    flush_at_shutdown retry_limit retry_wait max_retry_wait disable_retry_limit num_threads time_slice_wait type_name \
    suppress_type_name reload_connections reload_on_failure reconnect_on_error request_timeout include_timestamp \
    include_tag_key append httpfs open_timeout read_timeout";

pub(super) fn translate(output: &Directive, when: &Test, draft: &mut Draft) {
    let settings = &output.settings;
    let kind = match output.kind() {
        "copy" => return children(settings, &["store"]).iter().for_each(|store| translate(store, when, draft)),
        "null" => return,
        "stdout" => Ok(json!({"console": {}})),
        "elasticsearch" | "opensearch" | "elasticsearch_data_stream" | "opensearch_data_stream" => Ok(elasticsearch(settings)),
        "webhdfs" => webhdfs(settings),
        "file" => files(settings).map(|files| json!({"file": files})),
        "forward" => Err("Millrace does not send the forward protocol; move the receiving tier first, and send to it with an avro sink".into()),
        "" => Err("it has no type".into()),
        _ => Err("Millrace has nothing of this type".into()),
    };
    let Some(kind) = output.or_give_up(kind) else { return };
    settings.tuning(TUNING);
    for buffer in children(settings, &["buffer"]) {
        buffer.settings.give_up(Weight::NotNeeded, "the disk queue takes the buffer's place");
    }
    let name = settings.any(&["@id", "id"]).map_or(output.kind(), |it| it.value);
    draft.sink(settings, &output.origin(), name, when.clone(), kind);
}

fn elasticsearch(settings: &Section) -> Value {
    let scheme = settings.text("scheme").unwrap_or("http");
    let port = settings.text("port").unwrap_or("9200");
    let url = |host: &String| match host {
        _ if host.contains("://") => host.clone(),
        _ if host.contains(':') => format!("{scheme}://{host}"),
        _ => format!("{scheme}://{host}:{port}"),
    };
    let hosts = list(settings.any(&["hosts", "host"]).map_or("localhost", |it| it.value));
    let stream = settings.text("data_stream_name");
    let index = match settings.flag("logstash_format") {
        Some(true) => {
            [("logstash_prefix", "logstash"), ("logstash_prefix_separator", "-"), ("logstash_dateformat", "%Y.%m.%d")]
                .map(|(key, usual)| settings.text(key).unwrap_or(usual))
                .concat()
        }
        _ => stream.or(settings.text("index_name")).unwrap_or("fluentd").into(),
    };
    json!({"elasticsearch": {
        "hosts": hosts.iter().map(url).collect::<Vec<_>>(),
        "index": index.replace("${$.", "${"),
        "dataStream": stream.map(|_| true),
        "username": settings.text("user"),
        "password": settings.get("password").map(|it| credential(it, "elasticsearch password")),
        "tls": settings.text("ca_file").map(|file| json!({"ca": {"file": file}})),
    }})
}

fn files(settings: &Section) -> Result<Value, String> {
    let path = settings.need("path")?;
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
        .map(|it| it.kind())
        .or(settings.any(&["format", "output_data_type"]).map(|it| it.value));
    if !matches!(format, Some("json" | "single_value")) {
        path.warn("each line is one JSON document, with the time and the tag inside it");
    }
    let compression = settings.get("compress").and_then(|it| match it.value {
        "gz" | "gzip" => Some("gzip"),
        "zstd" => Some("zstd"),
        "text" => None,
        _ => it.refuse("compression is gzip or zstd"),
    });
    Ok(json!({
        "urls": null,
        "path": folder,
        "filePrefix": Some(name.trim_matches(['.', '_', '*'])).filter(|name| !name.is_empty()),
        "format": format.filter(|it| *it == "single_value").map(|_| "text"),
        "compression": compression,
    }))
}

fn webhdfs(settings: &Section) -> Result<Value, String> {
    let mut fields = files(settings)?;
    let scheme = if settings.flag("ssl") == Some(true) { "https" } else { "http" };
    let active = match settings.text("namenode") {
        Some(address) => address.into(),
        None => format!("{}:{}", settings.need("host")?.value, settings.text("port").unwrap_or("50070")),
    };
    fields["urls"] = [active.as_str()]
        .into_iter()
        .chain(settings.text("standby_namenode"))
        .map(|it| format!("{scheme}://{it}"))
        .collect();
    fields["user"] = settings.text("username").into();
    Ok(json!({"hdfs": fields}))
}
