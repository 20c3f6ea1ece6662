//! Kibana's saved objects, in the form of 7.10: later Kibanas migrate that, and OpenSearch Dashboards began with it.

use anyhow::{Result, ensure};
use millrace_crds::LogPipeline;
use millrace_transform::template::{Piece, Template};
use serde_json::{Value, json};

const INDEX: &str = "kibanaSavedObjectMeta.searchSourceJSON.index";

pub fn saved_objects(pipeline: &LogPipeline) -> Result<String> {
    let stores = pipeline.spec.sinks.iter().filter_map(|sink| Some((&sink.name, sink.elasticsearch.as_ref()?)));
    let objects: Vec<_> =
        stores.flat_map(|(sink, store)| for_sink(pipeline.name(), sink, &index_pattern(store.index()))).collect();
    ensure!(!objects.is_empty(), "the pipeline has no elasticsearch sink");
    Ok(objects.iter().map(|object| format!("{object}\n")).collect())
}

fn index_pattern(index: &str) -> String {
    let template =
        Template::new(index).expect("the pipeline was validated").map_times(millrace_sinks::naming::with_open_times);
    let pieces = template.pieces().map(|piece| if let Piece::Literal(text) = piece { text } else { "*" });
    pieces.collect::<String>().replace(millrace_sinks::naming::STAR, "*")
}

fn for_sink(pipeline: &str, sink: &str, pattern: &str) -> Vec<Value> {
    let id = |part: &str| format!("millrace-{pipeline}-{sink}-{part}");
    let object = |kind: &str, part: &str, version: &str, attributes: Value, references: Vec<Value>| json!({"type": kind, "id": id(part), "attributes": attributes, "references": references, "migrationVersion": {kind: version}});
    let view = || vec![json!({"name": INDEX, "type": "index-pattern", "id": id("view")})];
    let everything = json!({"searchSourceJSON": json!({"query": {"query": "", "language": "kuery"}, "filter": [], "indexRefName": INDEX}).to_string()});
    let count_by = |part: &str, title: &str, kind: &str, mut bucket: Value| {
        bucket["id"] = "2".into();
        bucket["enabled"] = true.into();
        let state = json!({"title": title, "type": kind, "params": {}, "aggs": [{"id": "1", "enabled": true, "type": "count", "schema": "metric", "params": {}}, bucket]});
        let attributes = json!({"title": format!("{title} ({pipeline})"), "visState": state.to_string(), "uiStateJSON": "{}", "version": 1, "kibanaSavedObjectMeta": everything});
        object("visualization", part, "7.10.0", attributes, view())
    };
    let top = |field: &str| json!({"type": "terms", "schema": "bucket", "params": {"field": field, "size": 10, "orderBy": "1", "order": "desc"}});
    let over_time = json!({"type": "date_histogram", "schema": "segment", "params": {"field": "@timestamp", "interval": "auto", "min_doc_count": 1}});
    let latest = json!({"title": format!("Latest events ({pipeline})"), "columns": ["millrace.host", "message"], "sort": [["@timestamp", "desc"]], "version": 1, "kibanaSavedObjectMeta": everything});
    // Each with its place on a grid that is 48 wide.
    let panels = [
        (count_by("rate", "Events over time", "histogram", over_time), [0, 0, 24, 12]),
        (count_by("hosts", "Events by pod or host", "table", top("millrace.host")), [24, 0, 12, 12]),
        (count_by("sources", "Events by source", "table", top("millrace.source")), [36, 0, 12, 12]),
        (object("search", "latest", "7.9.3", latest, view()), [0, 12, 48, 24]),
    ];
    let placed = panels.iter().enumerate().map(|(at, (panel, [x, y, w, h]))| {
        let name = format!("panel_{at}");
        let place = json!({"version": "7.10.0", "panelIndex": name, "panelRefName": name, "gridData": {"x": x, "y": y, "w": w, "h": h, "i": name}, "embeddableConfig": {}});
        (place, json!({"name": name, "type": panel["type"], "id": panel["id"]}))
    });
    let (places, references): (Vec<_>, Vec<_>) = placed.unzip();
    let unfiltered =
        json!({"searchSourceJSON": json!({"query": {"query": "", "language": "kuery"}, "filter": []}).to_string()});
    let dashboard = json!({"title": format!("Millrace: {pipeline} ({sink})"), "panelsJSON": json!(places).to_string(), "optionsJSON": "{\"useMargins\":true}", "version": 1, "timeRestore": false, "kibanaSavedObjectMeta": unfiltered});
    let first =
        object("index-pattern", "view", "7.6.0", json!({"title": pattern, "timeFieldName": "@timestamp"}), Vec::new());
    [first]
        .into_iter()
        .chain(panels.map(|(panel, _)| panel))
        .chain([object("dashboard", "dashboard", "7.9.3", dashboard, references)])
        .collect()
}
