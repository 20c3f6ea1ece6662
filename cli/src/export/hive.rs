//! Hive's external tables over what the HBase and HDFS sinks write.

use anyhow::{Result, ensure};
use millrace_crds::*;
use millrace_sinks::naming;
use millrace_transform::{Processor, template::Template};

/// A field that a pipeline's events are known to get, and its type if that is not text.
type Field = (String, Option<FieldType>);

pub fn tables(pipeline: &LogPipeline) -> Result<String> {
    let (fields, has_others) = known_fields(pipeline);
    let tables = pipeline.spec.sinks.iter().filter_map(|sink| {
        let name = identifier(&format!("{}_{}", pipeline.name(), sink.name));
        match sink.kind()? {
            SinkKind::Hbase(hbase) => Some(over_hbase(&name, hbase, &fields, has_others)),
            SinkKind::Hdfs(hdfs) => Some(over_hdfs(&name, hdfs, &fields, has_others)),
            _ => None,
        }
    });
    let tables: Vec<_> = tables.collect();
    ensure!(!tables.is_empty(), "the pipeline has no hbase or hdfs sink");
    Ok(tables.join("\n"))
}

/// Also says whether events can have fields that only the data names.
fn known_fields(pipeline: &LogPipeline) -> (Vec<Field>, bool) {
    let (mut fields, mut has_others): (Vec<Field>, _) = (vec![("message".into(), None)], false);
    let add = |fields: &mut Vec<Field>, (name, kind): Field| match fields.iter_mut().find(|(known, _)| *known == name) {
        Some(known) => known.1 = kind,
        None => fields.push((name, kind)),
    };
    for source in pipeline.spec.sources.iter().filter(|source| source.listener().is_some()) {
        let names: &[&str] = if source.avro.is_some() { &["level", "logger"] } else { &["tag"] };
        names.iter().for_each(|&name| add(&mut fields, (name.into(), None)));
        has_others = true;
    }
    for transform in &pipeline.spec.transforms {
        let removed: Vec<&String> = match transform.kind() {
            Some(TransformKind::Rename(rename)) => rename.fields.keys().collect(),
            Some(TransformKind::Remove(remove)) => remove.fields.iter().collect(),
            Some(TransformKind::Timestamp(timestamp)) => vec![&timestamp.field],
            _ => Vec::new(),
        };
        fields.retain(|(name, _)| !removed.contains(&name) || transform.when.is_some());
        let new: Vec<Field> = match transform.kind() {
            Some(TransformKind::Regex(regex)) => {
                Processor::captured_fields(regex).into_iter().map(|name| (name, None)).collect()
            }
            Some(TransformKind::Set(set)) => set.fields.keys().map(|name| (name.clone(), None)).collect(),
            Some(TransformKind::Convert(convert)) => {
                convert.fields.iter().map(|(name, &kind)| (name.clone(), Some(kind))).collect()
            }
            Some(TransformKind::Rename(rename)) => rename.fields.values().map(|to| (to.clone(), None)).collect(),
            kind => {
                has_others |= matches!(kind, Some(TransformKind::Json(_) | TransformKind::Logfmt(_)));
                Vec::new()
            }
        };
        new.into_iter().for_each(|field| add(&mut fields, field));
    }
    (fields, has_others)
}

fn identifier(name: &str) -> String {
    name.to_lowercase().replace(|it: char| !it.is_ascii_alphanumeric(), "_")
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "\\'").replace(';', "\\073").replace('\n', "\\n"))
}

/// Hive's column names ignore case, and may not repeat.
#[derive(Default)]
struct Columns(Vec<(String, String)>);

impl Columns {
    fn has(&self, name: &str) -> bool {
        self.0.iter().any(|(known, _)| known == name)
    }

    fn add(&mut self, mut name: String, kind: &str) {
        while self.has(&name) {
            name.push('_');
        }
        self.0.push((name, kind.into()));
    }

    fn create(&self, table: &str) -> String {
        let lines: Vec<_> = self.0.iter().map(|(name, kind)| format!("  `{name}` {kind}")).collect();
        format!("CREATE EXTERNAL TABLE IF NOT EXISTS `{table}` (\n{}\n)", lines.join(",\n"))
    }
}

fn hive_type(kind: Option<FieldType>) -> &'static str {
    kind.map_or("STRING", |kind| ["BIGINT", "DOUBLE", "BOOLEAN"][kind as usize])
}

fn over_hbase(table: &str, sink: &HbaseSink, fields: &[Field], has_others: bool) -> String {
    let type_of = |field: &String| fields.iter().find(|(name, _)| name == field).and_then(|(_, kind)| *kind);
    let mut qualifiers: Vec<Field> =
        sink.columns.iter().map(|(qualifier, field)| (qualifier.clone(), type_of(field))).collect();
    if sink.columns.is_empty() {
        qualifiers = fields.into();
    } else if !sink.columns.iter().any(|(qualifier, field)| qualifier == "message" || field == "message") {
        qualifiers.push(("message".into(), None));
    }
    qualifiers.push(("millrace.error".into(), None));
    let mut columns = Columns::default();
    let mut mapping = vec![":key".to_owned(), ":timestamp".into()];
    columns.add("row_key".into(), "STRING");
    columns.add("event_time".into(), "TIMESTAMP");
    // Hive's mapping has no way to escape these.
    let needs_map =
        qualifiers.extract_if(.., |(name, _)| name.is_empty() || name.contains([',', ':', '#', '*', ' '])).count() > 0;
    for (qualifier, kind) in qualifiers {
        columns.add(identifier(&qualifier), hive_type(kind));
        mapping.push(format!("{}:{qualifier}", sink.column_family));
    }
    if needs_map || has_others && sink.columns.is_empty() {
        columns.add("fields".into(), "MAP<STRING, STRING>");
        mapping.push(format!("{}:", sink.column_family));
    }
    let counter = sink
        .counter
        .as_ref()
        .map(|it| format!("-- The counter is a row too: leave it out with row_key != {}\n", quoted(&it.row)))
        .unwrap_or_default();
    format!(
        "{counter}{}\nSTORED BY 'org.apache.hadoop.hive.hbase.HBaseStorageHandler'\nWITH SERDEPROPERTIES ('hbase.columns.mapping' = {})\nTBLPROPERTIES ('hbase.table.name' = {});\n",
        columns.create(table),
        quoted(&mapping.join(",")),
        quoted(&sink.table),
    )
}

fn over_hdfs(table: &str, sink: &HdfsSink, fields: &[Field], has_others: bool) -> String {
    let mut columns = Columns::default();
    let mut notes = String::new();
    let storage = match sink.format {
        FileFormat::Text => {
            columns.add("line".into(), "STRING");
            "ROW FORMAT DELIMITED\nSTORED AS TEXTFILE\nLOCATION {}\nTBLPROPERTIES ('serialization.last.column.takes.rest' = 'true')"
        }
        FileFormat::Avro => {
            let all = [
                ("event_time", "TIMESTAMP"),
                ("event_nanos", "BIGINT"),
                ("id", "STRING"),
                ("message", "STRING"),
                ("fields", "MAP<STRING, STRING>"),
            ];
            all.into_iter().for_each(|(name, kind)| columns.add(name.into(), kind));
            "STORED AS AVRO\nLOCATION {}"
        }
        FileFormat::Json => {
            columns.add("@timestamp".into(), "STRING");
            // The SerDe goes by names, so a field whose name cannot be a column's is left out.
            for (name, kind) in fields.iter().filter(|(name, _)| identifier(name) == name.to_lowercase()) {
                if !columns.has(&identifier(name)) {
                    columns.add(identifier(name), hive_type(*kind));
                }
            }
            columns.add("kubernetes".into(), "STRUCT<namespace_name: STRING, pod_name: STRING, container_name: STRING, host: STRING, labels: MAP<STRING, STRING>>");
            columns.add("millrace".into(), "MAP<STRING, STRING>");
            if has_others {
                notes += "-- Events can have further fields. Add a column of the same name for each that you want.\n";
            }
            "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.JsonSerDe'\nSTORED AS TEXTFILE\nLOCATION {}"
        }
    };
    let base = naming::fixed_folder(&Template::new(&sink.path).expect("the pipeline was validated"));
    let levels: Vec<_> =
        sink.path.get(base.len()..).unwrap_or_default().split('/').filter(|level| !level.is_empty()).collect();
    let is_key = |key: &&str| identifier(key) == *key && !columns.has(key);
    let keys: Option<Vec<_>> = levels
        .iter()
        .map(|level| level.split_once('=').map(|(key, _)| key).filter(is_key).map(|key| format!("`{key}` STRING")))
        .collect();
    let create = columns.create(table);
    let storage = storage.replace("{}", &quoted(&base));
    match keys {
        Some(keys) if keys.is_empty() => format!("{notes}{create}\n{storage};\n"),
        Some(keys) => format!(
            "{notes}{create}\nPARTITIONED BY ({})\n{storage};\n-- Run this again as new folders come.\nMSCK REPAIR TABLE `{table}`;\n",
            keys.join(", ")
        ),
        None => format!(
            "{notes}-- Each session needs this to read the folders below the table's. Folders named like day=%F would be partitions instead.\n\
             SET mapreduce.input.fileinputformat.input.dir.recursive=true;\n{create}\n{storage};\n"
        ),
    }
}
