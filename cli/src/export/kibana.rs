//! Kibana's saved objects, in the form of 7.10: later Kibanas migrate that, and OpenSearch Dashboards began with it.

use anyhow::{Result, ensure};
use millrace_crds::LogPipeline;
use millrace_transform::template::{Piece, Template};
use serde_json::{Value, json};

const DATA_VIEW_REFERENCE: &str = "kibanaSavedObjectMeta.searchSourceJSON.index";

pub fn saved_objects(pipeline: &LogPipeline) -> Result<String> {
    let mut lines = String::new();
    for sink in &pipeline.spec.sinks {
        let Some(store) = &sink.elasticsearch else { continue };
        let objects = SavedObjects { pipeline: pipeline.name(), sink: &sink.name };
        for object in objects.all(&index_pattern(store.index())) {
            lines += &format!("{object}\n");
        }
    }
    ensure!(!lines.is_empty(), "the pipeline has no elasticsearch sink");
    Ok(lines)
}

fn index_pattern(index: &str) -> String {
    let template = Template::new(index)
        .expect("the pipeline was validated")
        .map_times(millrace_sinks::elasticsearch::names::with_open_times);
    let pieces = template.pieces().map(|piece| if let Piece::Literal(text) = piece { text } else { "*" });
    pieces.collect::<String>().replace(millrace_sinks::elasticsearch::names::STAR, "*")
}

/// Makes the objects for one sink.
struct SavedObjects<'a> {
    pipeline: &'a str,
    sink: &'a str,
}

/// An object on the dashboard, with its place on a grid that is 48 wide.
struct Panel {
    object: Value,
    x: u8,
    y: u8,
    width: u8,
    height: u8,
}

impl SavedObjects<'_> {
    fn all(&self, index_pattern: &str) -> Vec<Value> {
        let rate = self.counts("rate", "Events over time", "histogram", over_time());
        let hosts = self.counts("hosts", "Events by pod or host", "table", top_values("millrace.host"));
        let sources = self.counts("sources", "Events by source", "table", top_values("millrace.source"));
        let panels = [
            Panel { object: rate, x: 0, y: 0, width: 24, height: 12 },
            Panel { object: hosts, x: 24, y: 0, width: 12, height: 12 },
            Panel { object: sources, x: 36, y: 0, width: 12, height: 12 },
            Panel { object: self.latest_events(), x: 0, y: 12, width: 48, height: 24 },
        ];
        let dashboard = self.dashboard(&panels);
        let mut all = vec![self.data_view(index_pattern)];
        all.extend(panels.map(|panel| panel.object));
        all.push(dashboard);
        all
    }

    fn id(&self, name: &str) -> String {
        format!("millrace-{}-{}-{name}", self.pipeline, self.sink)
    }

    fn object(&self, type_: &str, name: &str, version: &str, attributes: Value, references: Vec<Value>) -> Value {
        json!({
            "type": type_,
            "id": self.id(name),
            "attributes": attributes,
            "references": references,
            "migrationVersion": {type_: version},
        })
    }

    fn data_view(&self, index_pattern: &str) -> Value {
        let attributes = json!({"title": index_pattern, "timeFieldName": "@timestamp"});
        self.object("index-pattern", "view", "7.6.0", attributes, Vec::new())
    }

    /// An object that shows all the events of the data view.
    fn over_data_view(&self, type_: &str, name: &str, version: &str, mut attributes: Value) -> Value {
        let mut search = empty_search();
        search["indexRefName"] = DATA_VIEW_REFERENCE.into();
        attributes["kibanaSavedObjectMeta"] = json!({"searchSourceJSON": search.to_string()});
        let reference = json!({"name": DATA_VIEW_REFERENCE, "type": "index-pattern", "id": self.id("view")});
        self.object(type_, name, version, attributes, vec![reference])
    }

    fn counts(&self, name: &str, title: &str, chart: &str, mut buckets: Value) -> Value {
        buckets["id"] = "2".into();
        buckets["enabled"] = true.into();
        let count = json!({"id": "1", "enabled": true, "type": "count", "schema": "metric", "params": {}});
        let state = json!({"title": title, "type": chart, "params": {}, "aggs": [count, buckets]});
        let attributes = json!({
            "title": format!("{title} ({})", self.pipeline),
            "visState": state.to_string(),
            "uiStateJSON": "{}",
            "version": 1,
        });
        self.over_data_view("visualization", name, "7.10.0", attributes)
    }

    fn latest_events(&self) -> Value {
        let attributes = json!({
            "title": format!("Latest events ({})", self.pipeline),
            "columns": ["millrace.host", "message"],
            "sort": [["@timestamp", "desc"]],
            "version": 1,
        });
        self.over_data_view("search", "latest", "7.9.3", attributes)
    }

    fn dashboard(&self, panels: &[Panel]) -> Value {
        let mut layout = Vec::new();
        let mut references = Vec::new();
        for (index, panel) in panels.iter().enumerate() {
            let name = format!("panel_{index}");
            layout.push(json!({
                "version": "7.10.0",
                "panelIndex": name,
                "panelRefName": name,
                "gridData": {"x": panel.x, "y": panel.y, "w": panel.width, "h": panel.height, "i": name},
                "embeddableConfig": {},
            }));
            references.push(json!({"name": name, "type": panel.object["type"], "id": panel.object["id"]}));
        }
        let attributes = json!({
            "title": format!("Millrace: {} ({})", self.pipeline, self.sink),
            "panelsJSON": json!(layout).to_string(),
            "optionsJSON": json!({"useMargins": true}).to_string(),
            "version": 1,
            "timeRestore": false,
            "kibanaSavedObjectMeta": {"searchSourceJSON": empty_search().to_string()},
        });
        self.object("dashboard", "dashboard", "7.9.3", attributes, references)
    }
}

fn empty_search() -> Value {
    json!({"query": {"query": "", "language": "kuery"}, "filter": []})
}

fn over_time() -> Value {
    let params = json!({"field": "@timestamp", "interval": "auto", "min_doc_count": 1});
    json!({"type": "date_histogram", "schema": "segment", "params": params})
}

fn top_values(field: &str) -> Value {
    let params = json!({"field": field, "size": 10, "orderBy": "1", "order": "desc"});
    json!({"type": "terms", "schema": "bucket", "params": params})
}
