use millrace_crds::{Size, Span};
use serde_json::{Map, Value, json};

use super::Component;
use crate::import::{
    Draft, Weight,
    draft::Test,
    settings::Section,
    syntax::{flume_template, java_date, literal},
};

const TUNING: &str = "batchSize batch-size connect-timeout request-timeout reset-connection-interval compression-level \
    maxIoWorkers coalesceIncrements timeout sink.batchSize hdfs.batchSize hdfs.idleTimeout hdfs.callTimeout hdfs.maxOpenFiles \
    hdfs.threadsPoolSize hdfs.rollTimerPoolSize hdfs.minBlockReplicas hdfs.inUsePrefix hdfs.inUseSuffix hdfs.closeTries \
    hdfs.retryInterval hdfs.writeFormat hdfs.useLocalTimeStamp clusterName indexType typeName";

pub(super) fn is_avro(sink: &Component) -> bool {
    matches!(sink.kind.as_str(), "avro" | "avrosink")
}

/// Adds one sink for `members`, which shared a channel's events.
pub(super) fn translate(name: &str, members: &[Component], group: &Section, when: Test, draft: &mut Draft) {
    let processor = group.within("processor");
    let is_failover = processor.text("type").is_some_and(|kind| kind.to_ascii_lowercase().contains("failover"));
    let priority = |(at, sink): (usize, &Component)| {
        is_failover.then(|| processor.number(&format!("priority.{}", sink.name)).unwrap_or(-1 - at as i32))
    };
    let mut ranked: Vec<_> = members.iter().enumerate().map(priority).zip(members).collect();
    ranked.sort_by_key(|(priority, _)| std::cmp::Reverse(*priority));
    let first = ranked[0].1;
    for (_, other) in ranked.extract_if(1.., |(_, other)| !is_avro(first) || !is_avro(other)) {
        other.or_give_up::<()>(Err(format!("only avro sinks can share events, so {} gets them all", first.name)));
    }
    let settings = &first.settings;
    let kind = match first.kind.as_str() {
        _ if is_avro(first) => avro(&ranked, &processor),
        "logger" | "loggersink" => Ok(json!({"console": {"format": "flume"}})),
        "file_roll" | "rollingfilesink" => file_roll(settings),
        "hdfs" | "hdfseventsink" => hdfs(settings),
        "hbase" | "hbase2" | "asynchbase" | "hbasesink" | "hbase2sink" | "asynchbasesink" => hbase(first, &when, draft),
        "elasticsearch" | "elasticsearchsink" => elasticsearch(settings),
        "null" | "nullsink" => Err("what no sink takes is discarded anyway".into()),
        _ => Err(first.unknown()),
    };
    if let Some(kind) = first.or_give_up(kind) {
        let origins: Vec<_> = ranked.iter().map(|(_, sink)| sink.origin.as_str()).collect();
        draft.sink(settings, &origins.join(", "), name, when, kind);
    }
    members.iter().for_each(|sink| sink.settings.tuning(TUNING));
    processor.tuning("backoff");
}

fn avro(ranked: &[(Option<i32>, &Component)], processor: &Section) -> Result<Value, String> {
    let mut hosts = Vec::new();
    let mut shared = Vec::new();
    for (priority, Component { settings, .. }) in ranked {
        let host = settings.or_slip("hostname", "host").ok_or("it has no hostname")?.word();
        let host = if host.contains(':') { format!("[{host}]") } else { host.into() };
        hosts.push(json!({"address": format!("{host}:{}", settings.need("port")?.word()), "priority": priority}));
        let tls = settings.flag("ssl").filter(|&is_on| is_on).map(|_| {
            let file = format!("{}.pem", settings.text("truststore").unwrap_or("truststore"));
            settings.note(
                Weight::Warning,
                format_args!("TLS needs the authority as PEM, in {file}, and the host's name in its certificate"),
            );
            json!({"ca": {"file": file}})
        });
        shared.push((settings.text("compression-type").filter(|it| *it != "none").map(str::to_ascii_lowercase), tls));
    }
    if shared.iter().any(|it| *it != shared[0]) {
        return Err("the hosts of one sink must agree on compression and TLS".into());
    }
    let backoff = processor.any(&["maxpenalty", "selector.maxTimeOut"]).and_then(|it| it.number::<u32>());
    let select = processor.text("selector").filter(|it| it.eq_ignore_ascii_case("random")).map(str::to_ascii_lowercase);
    let backoff = backoff.map(|milliseconds| Span(std::time::Duration::from_millis(milliseconds.max(100).into())));
    Ok(
        json!({"avro": {"hosts": hosts, "select": select, "maxBackoff": backoff, "compression": shared[0].0, "tls": shared[0].1}}),
    )
}

fn format(serializer: Option<&str>) -> Result<&'static str, String> {
    match serializer.unwrap_or("text").to_ascii_lowercase().as_str() {
        "text" => Ok("text"),
        "header_and_text" => Ok("json"),
        name if name.contains("avro") => Ok("avro"),
        _ => Err("its serializer has no counterpart".into()),
    }
}

fn file_roll(settings: &Section) -> Result<Value, String> {
    let folder = settings.or_slip("sink.directory", "directory").ok_or("it has no sink.directory")?.word();
    let interval = Span::seconds(settings.number::<u32>("sink.rollInterval").unwrap_or(30).into());
    let prefix = settings.text("sink.pathManager.prefix").map(literal);
    let format = format(settings.text("sink.serializer"))?;
    Ok(
        json!({"file": {"path": literal(folder), "filePrefix": prefix, "format": format, "roll": {"interval": interval}}}),
    )
}

fn hdfs(settings: &Section) -> Result<Value, String> {
    let get = |key: &str| settings.or_slip(&format!("hdfs.{key}"), key);
    let path = get("path").ok_or("it has no hdfs.path")?;
    let (scheme, rest) = path.word().split_once("://").unwrap_or(("hdfs", path.word()));
    let (namenode, folder) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let folder = flume_template(folder)?;
    let prefix = flume_template(get("filePrefix").map_or("FlumeData", |it| it.word()))?;
    if (folder.clone() + &prefix).contains('%')
        && !get("timeZone").is_some_and(|zone| ["UTC", "GMT", "Etc/UTC"].contains(&zone.word()))
    {
        path.warn("times in names are in UTC");
    }
    let serializer = settings.or_slip("serializer", "hdfs.serializer");
    let format = format(serializer.map(|it| it.word()))?;
    serializer
        .filter(|_| format != "text")
        .inspect(|it| it.warn(format_args!("the files are Millrace's {format} format")));
    if get("fileType").is_none_or(|it| it.word().eq_ignore_ascii_case("SequenceFile")) {
        path.warn(format_args!("the files are {format}, not SequenceFiles"));
    }
    let compression = get("codeC").and_then(|codec| match codec.word().to_ascii_lowercase() {
        name if name.contains("gzip") => Some("gzip"),
        name if name.contains("zst") => Some("zstd"),
        _ => codec.refuse("compression is gzip or zstd"),
    });
    let roll = json!({
        "size": get("rollSize").and_then(|it| it.number()).map(Size),
        "count": get("rollCount").and_then(|it| it.number::<u32>()),
        "interval": get("rollInterval").and_then(|it| it.number::<u32>()).map(|seconds| Span::seconds(seconds.into())),
    });
    let prefix = prefix.trim_end_matches(['.', '-']);
    let mut files = json!({"urls": null, "path": folder, "filePrefix": prefix, "format": format, "compression": compression, "roll": roll});
    let host = Some(namenode.split(':').next().unwrap_or_default()).filter(|it| !it.is_empty()).unwrap_or("localhost");
    let url = match scheme {
        "file" => return Ok(json!({"file": files})),
        "webhdfs" => format!("http://{namenode}"),
        "hdfs" => {
            path.warn(format_args!("WebHDFS is taken to be at http://{host}:9870; check it, and set user"));
            format!("http://{host}:9870")
        }
        other => return Err(format!("Millrace does not write to {other}://")),
    };
    files["urls"] = json!([url]);
    files["user"] = get("proxyUser").map(|it| it.word()).into();
    Ok(json!({"hdfs": files}))
}

fn hbase(sink: &Component, when: &Test, draft: &mut Draft) -> Result<Value, String> {
    let settings = &sink.settings;
    let serializer = sink.settings.within("serializer");
    let warn = |text: &str| settings.note(Weight::Warning, format_args!("{}: {text}", sink.origin));
    let zookeeper = settings.get("zookeeperQuorum").map(|it| it.list()).unwrap_or_else(|| {
        warn("has no zookeeperQuorum, so localhost is taken; see hbase-site.xml");
        vec!["localhost:2181"]
    });
    let table = settings.need("table")?.word();
    let family = settings.need("columnFamily")?.word();
    let mut fields =
        json!({"zookeeper": zookeeper, "znode": settings.text("znodeParent"), "table": table, "columnFamily": family});
    match settings.text("serializer").and_then(|class| class.rsplit('.').next()).unwrap_or("Simple") {
        class if class.starts_with("Simple") => {
            serializer
                .get("suffix")
                .inspect(|it| it.warn("the event's id takes its place, so that no two rows collide"));
            fields["rowKey"] = (literal(serializer.text("rowPrefix").unwrap_or("default")) + "${millrace.id}").into();
            fields["columns"] = json!({serializer.text("payloadColumn").unwrap_or("pCol"): "message"});
            let row = serializer.text("incrementRow").unwrap_or("incRow");
            let column = serializer.text("incrementColumn").unwrap_or("iCol");
            fields["counter"] = json!({"row": row, "column": column});
        }
        class if class.starts_with("Regex") => {
            let names: Vec<_> = serializer.text("colNames").unwrap_or("payload").split(',').map(str::trim).collect();
            let case = if serializer.flag("regexIgnoreCase") == Some(true) { "i" } else { "" };
            let pattern = format!("\\A(?s{case}:{})\\z", serializer.get("regex").map_or("(.*)", |it| it.value));
            let key = serializer.number::<usize>("rowKeyIndex").and_then(|at| names.get(at));
            let columns: Map<_, _> =
                names.iter().filter(|name| Some(*name) != key).map(|&name| (name.into(), name.into())).collect();
            fields["rowKey"] = key.map(|name| format!("${{{name}}}")).into();
            fields["columns"] = (serializer.flag("depositHeaders") != Some(true)).then_some(columns).into();
            warn("a line that does not match is stored raw, where Flume dropped it");
            draft.transform(
                &serializer,
                &sink.origin,
                when,
                json!({"regex": {"pattern": pattern, "fields": names, "keep": true}}),
            );
        }
        _ => return Err("its serializer is neither the simple one nor the regex one".into()),
    }
    Ok(json!({"hbase": fields}))
}

fn elasticsearch(settings: &Section) -> Result<Value, String> {
    let hosts = settings.need("hostNames")?;
    let url = |host: &str| match host.rsplit_once(':') {
        _ if host.contains("://") => host.into(),
        Some((_, port)) if port != "9300" => format!("http://{host}"),
        split => {
            hosts.warn("HTTP on port 9200 takes the place of the transport port");
            format!("http://{}:9200", split.map_or(host, |(name, _)| name))
        }
    };
    let mut index = flume_template(settings.text("indexName").unwrap_or("flume"))?;
    if !index.contains('%') && !settings.text("indexNameBuilder").is_some_and(|class| class.contains("Simple")) {
        index += &format!("-{}", java_date(settings.text("indexNameBuilder.dateFormat").unwrap_or("yyyy-MM-dd"))?);
    }
    settings.get("serializer").inspect(|it| it.warn("documents have message and the headers at their top level"));
    Ok(json!({"elasticsearch": {"hosts": hosts.list().into_iter().map(url).collect::<Vec<String>>(), "index": index}}))
}
