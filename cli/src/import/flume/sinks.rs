use millrace_crds::Span;
use serde_json::{Map, Value, json};
use std::{cmp::Reverse, time::Duration};

use super::{
    component::{self, Component},
    hdfs, kafka,
};
use crate::import::{
    Draft, Severity,
    draft::{self, ANY_AGE, Condition},
    settings::{Section, Setting},
    syntax::{flume_template, java_date, literal},
};

const TUNING: &str = "batchSize batch-size connect-timeout request-timeout reset-connection-interval compression-level \
    maxIoWorkers coalesceIncrements timeout sink.batchSize hdfs.batchSize hdfs.callTimeout hdfs.maxOpenFiles \
    hdfs.threadsPoolSize hdfs.rollTimerPoolSize hdfs.minBlockReplicas hdfs.inUsePrefix hdfs.inUseSuffix hdfs.closeTries \
    hdfs.retryInterval hdfs.writeFormat clusterName indexType typeName";

pub(super) fn is_avro(sink: &Component) -> bool {
    matches!(sink.kind.as_str(), "avro" | "avrosink")
}

/// Sinks that share a channel's events, and become one sink.
pub(super) struct SinkGroup<'a> {
    pub name: &'a str,
    pub members: Vec<Component<'a>>,
    pub processor: Section<'a>,
}

struct Member<'a> {
    sink: &'a Component<'a>,
    /// Only in a failover group.
    priority: Option<i32>,
}

impl SinkGroup<'_> {
    fn by_priority(&self) -> Vec<Member<'_>> {
        let is_failover =
            self.processor.text("type").is_some_and(|kind| kind.to_ascii_lowercase().contains("failover"));
        let mut members = Vec::new();
        for (index, sink) in self.members.iter().enumerate() {
            let mut priority = None;
            if is_failover {
                let configured = self.processor.number(&format!("priority.{}", sink.name));
                priority = Some(configured.unwrap_or(-1 - index as i32));
            }
            members.push(Member { sink, priority });
        }
        members.sort_by_key(|member| Reverse(member.priority));
        members
    }
}

/// With `shares_events`, an earlier sink takes from the same channel.
pub(super) fn translate(group: &SinkGroup, when: Condition, shares_events: bool, draft: &mut Draft) {
    let mut members = group.by_priority();
    let Some(&Member { sink: first, .. }) = members.first() else { return };
    for other in members.extract_if(1.., |other| !is_avro(first) || !is_avro(other.sink)) {
        other.sink.skip(
            Severity::NotCarriedOver,
            format_args!("only avro sinks can share events, so {} gets them all", first.name),
        );
    }
    let settings = &first.settings;
    let only = |kind| vec![(kind, None)];
    let sinks = match first.kind.as_str() {
        _ if is_avro(first) => avro(&members, &group.processor).map(only),
        "logger" | "loggersink" => Ok(only(json!({"console": {"format": "flume"}}))),
        "file_roll" | "rollingfilesink" => file_roll(settings).map(only),
        "hdfs" | "hdfseventsink" => hdfs::translate(settings, draft).map(only),
        "hbase" | "hbase2" | "asynchbase" | "hbasesink" | "hbase2sink" | "asynchbasesink" => {
            hbase(first, &when, draft).map(only)
        }
        "elasticsearch" | "elasticsearchsink" => elasticsearch(settings).map(only),
        // Flume's own speaks only to the oldest stores, so most agents have another's.
        kind if kind.ends_with(".elasticsearchsink") => {
            first.warn("this class is not Flume's own, and is read as if it were; compare the documents");
            elasticsearch(settings).map(only)
        }
        "kafkasink" => kafka::sinks(first, &when, draft),
        "null" | "nullsink" => return first.skip(Severity::NotNeeded, "what no sink takes is discarded anyway"),
        _ => Err(first.unknown_type()),
    };
    for (kind, test) in first.ok_or_skip(sinks).unwrap_or_default() {
        if shares_events && draft.has_sink_to(&kind) {
            return first
                .skip(Severity::NotNeeded, "it shared the events of another sink to that place, which now gets all");
        } else if shares_events {
            first.warn(
                "shares its channel with another sink, so in Flume each got some of the events; here each gets all",
            );
        }
        let origins: Vec<_> = members.iter().map(|member| member.sink.origin.as_str()).collect();
        draft.add_sink(settings, &origins.join(", "), group.name, draft::all([when.clone(), test]), kind);
    }
    for sink in &group.members {
        sink.settings.report_tuning(TUNING);
    }
    group.processor.report_tuning("backoff");
}

fn avro(members: &[Member], processor: &Section) -> Result<Value, String> {
    let mut hosts = Vec::new();
    let mut connections = Vec::new();
    for Member { sink: Component { settings, .. }, priority } in members {
        let host = settings.get_or_misspelled("hostname", "host").ok_or("it has no hostname")?.text();
        let port = settings.require("port")?.text();
        let address = if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        hosts.push(json!({"address": address, "priority": priority}));
        let compression = settings.text("compression-type").filter(|&name| name != "none");
        connections.push((compression.map(str::to_ascii_lowercase), avro_tls(settings)));
    }
    connections.dedup();
    let [(compression, tls)] = &connections[..] else {
        return Err("the hosts of one sink must agree on compression and TLS".into());
    };
    let select = processor.text("selector").map(str::to_ascii_lowercase).filter(|name| name == "random");
    let penalty = processor.any(&["maxpenalty", "selector.maxTimeOut"]).and_then(|setting| setting.number::<u32>());
    let max_backoff = penalty.map(|milliseconds| Span(Duration::from_millis(milliseconds.max(100).into())));
    Ok(json!({"avro": {
        "hosts": hosts,
        "select": select,
        "maxBackoff": max_backoff,
        "compression": compression,
        "tls": tls,
    }}))
}

fn avro_tls(settings: &Section) -> Option<Value> {
    if !settings.is_on("ssl") {
        return None;
    }
    let file = format!("{}.pem", settings.text("truststore").unwrap_or("truststore"));
    let text = format!("TLS needs the authority as PEM, in {file}, and the host's name in its certificate");
    settings.note(Severity::Warning, text);
    Some(json!({"ca": {"file": file}}))
}

pub(super) fn format(serializer: Option<Setting>) -> Result<&'static str, String> {
    let Some(serializer) = serializer else { return Ok("text") };
    let format = match component::without_flumes_package(serializer.text()).to_ascii_lowercase().as_str() {
        "text" => return Ok("text"),
        "header_and_text" => "json",
        name if name.contains("avro") && !name.contains('.') => "avro",
        _ => return Err("its serializer has no counterpart".into()),
    };
    serializer.warn(format_args!("the files are Millrace's {format} format"));
    Ok(format)
}

pub(super) fn kerberos(principal: Option<Setting>, keytab: Option<Setting>) -> Result<Option<Value>, String> {
    let Some(principal) = principal else { return Ok(None) };
    let keytab = keytab.ok_or("it has a kerberosPrincipal, but no kerberosKeytab")?;
    let mut name = principal.text().to_owned();
    if name.contains("_HOST") {
        principal.note(Severity::NeedsWork, "write the host's name in place of _HOST");
    }
    if !name.contains('@') {
        principal.note(Severity::NeedsWork, "write the realm in place of REALM");
        name += "@REALM";
    }
    Ok(Some(json!({"principal": name, "keytab": {"file": keytab.text()}})))
}

fn file_roll(settings: &Section) -> Result<Value, String> {
    let folder = settings.get_or_misspelled("sink.directory", "directory").ok_or("it has no sink.directory")?.text();
    let interval = Span::seconds(settings.number::<u32>("sink.rollInterval").unwrap_or(30).into());
    let prefix = settings.text("sink.pathManager.prefix").map(literal);
    let suffix = settings.text("sink.pathManager.extension").map(|extension| format!(".{extension}"));
    let format = format(settings.get("sink.serializer"))?;
    let roll = json!({"interval": interval});
    Ok(
        json!({"file": {"path": literal(folder), "filePrefix": prefix, "fileSuffix": suffix, "format": format, "roll": roll}}),
    )
}

fn hbase(sink: &Component, when: &Condition, draft: &mut Draft) -> Result<Value, String> {
    let settings = &sink.settings;
    let zookeeper = match settings.get("zookeeperQuorum") {
        Some(quorum) => quorum.list(),
        None => {
            sink.warn("has no zookeeperQuorum, so localhost is taken; see hbase-site.xml");
            vec!["localhost:2181"]
        }
    };
    let table = settings.require("table")?.text();
    let family = settings.require("columnFamily")?.text();
    let mut fields =
        json!({"zookeeper": zookeeper, "znode": settings.text("znodeParent"), "table": table, "columnFamily": family});
    fields["kerberos"] = kerberos(settings.get("kerberosPrincipal"), settings.get("kerberosKeytab"))?.into();
    let serializer = settings.section("serializer");
    let class = settings.text("serializer").and_then(|class| class.rsplit('.').next()).unwrap_or("Simple");
    if class.starts_with("Simple") {
        simple_serializer(&serializer, &mut fields);
    } else if class.starts_with("Regex") {
        let transform = regex_serializer(&serializer, &mut fields);
        sink.warn("a line that does not match is stored raw, where Flume dropped it");
        draft.add_transform(&serializer, &sink.origin, when, transform);
    } else {
        return Err("its serializer is neither the simple one nor the regex one".into());
    }
    Ok(json!({"hbase": fields}))
}

fn simple_serializer(settings: &Section, fields: &mut Value) {
    if let Some(suffix) = settings.get("suffix") {
        suffix.warn("the event's id takes its place, so that no two rows collide");
    }
    fields["rowKey"] = (literal(settings.text("rowPrefix").unwrap_or("default")) + "${millrace.id}").into();
    fields["columns"] = json!({settings.text("payloadColumn").unwrap_or("pCol"): "message"});
    let row = settings.text("incrementRow").unwrap_or("incRow");
    let column = settings.text("incrementColumn").unwrap_or("iCol");
    fields["counter"] = json!({"row": row, "column": column});
}

/// Returns the transform that makes the columns' fields.
fn regex_serializer(settings: &Section, fields: &mut Value) -> Value {
    let names: Vec<_> = settings.text("colNames").unwrap_or("payload").split(',').map(str::trim).collect();
    let key = settings.number::<usize>("rowKeyIndex").and_then(|index| names.get(index));
    if let Some(name) = key {
        fields["rowKey"] = format!("${{{name}}}").into();
    }
    if !settings.is_on("depositHeaders") {
        let columns = names.iter().filter(|&name| Some(name) != key);
        fields["columns"] = columns.map(|&name| (name.into(), name.into())).collect::<Map<_, _>>().into();
    }
    let flags = if settings.is_on("regexIgnoreCase") { "si" } else { "s" };
    let regex = settings.get("regex").map_or("(.*)", |setting| setting.value);
    json!({"regex": {"pattern": format!("\\A(?{flags}:{regex})\\z"), "fields": names, "keep": true}})
}

fn elasticsearch(settings: &Section) -> Result<Value, String> {
    let hosts = settings.require("hostNames")?;
    let url = |host: &str| match host.rsplit_once(':') {
        _ if host.contains("://") => host.into(),
        Some((_, port)) if port != "9300" => format!("http://{host}"),
        split => {
            hosts.warn("HTTP on port 9200 takes the place of the transport port");
            format!("http://{}:9200", split.map_or(host, |(name, _)| name))
        }
    };
    let mut index = flume_template(&settings.text("indexName").unwrap_or("flume").replace("${", "%{"))?;
    if !index.contains('%') && !settings.text("indexNameBuilder").is_some_and(|class| class.contains("Simple")) {
        index += &format!("-{}", java_date(settings.text("indexNameBuilder.dateFormat").unwrap_or("yyyy-MM-dd"))?);
    }
    if let Some(serializer) = settings.get("serializer") {
        serializer.warn("documents have message and the headers at their top level");
    }
    let hosts: Vec<String> = hosts.list().into_iter().map(url).collect();
    Ok(json!({"elasticsearch": {"hosts": hosts, "index": index, "backfill": index.contains('%').then_some(ANY_AGE)}}))
}
