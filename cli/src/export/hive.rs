//! Hive's external tables over what the `hbase`, `hdfs` and `s3` sinks write.

use anyhow::{Result, ensure};
use millrace_crds::*;
use millrace_sinks::rolling::{parquet, paths};
use millrace_transform::{Processor, template::Template};

const STRING_MAP: &str = "MAP<STRING, STRING>";

/// A field that a pipeline's events are known to get.
#[derive(Clone)]
struct Field {
    name: String,
    /// `None` for text.
    type_: Option<FieldType>,
}

impl Field {
    fn text(name: &str) -> Self {
        Self { name: name.into(), type_: None }
    }

    fn hive_type(&self) -> &'static str {
        match self.type_ {
            None => "STRING",
            Some(FieldType::Int) => "BIGINT",
            Some(FieldType::Float) => "DOUBLE",
            Some(FieldType::Bool) => "BOOLEAN",
        }
    }
}

/// What can be told of a pipeline's events without seeing any.
struct EventSchema {
    fields: Vec<Field>,
    /// Events can also have fields that only the data names.
    is_open: bool,
}

pub fn tables(pipeline: &LogPipeline) -> Result<String> {
    let schema = EventSchema::of(pipeline);
    let mut tables = Vec::new();
    for sink in &pipeline.spec.sinks {
        let name = identifier(&format!("{}_{}", pipeline.name(), sink.name));
        match sink.kind().ok() {
            Some(SinkKind::Hbase(hbase)) => tables.push(hbase_table(&name, hbase, &schema)),
            Some(SinkKind::Hdfs(hdfs)) => tables.push(file_table(&name, "", &hdfs.files(), &schema)),
            Some(SinkKind::S3(s3)) => tables.push(file_table(&name, "s3a://", &s3.objects(), &schema)),
            _ => {}
        }
    }
    ensure!(!tables.is_empty(), "the pipeline has no hbase, hdfs or s3 sink");
    Ok(tables.join("\n"))
}

impl EventSchema {
    fn of(pipeline: &LogPipeline) -> Self {
        let mut schema = Self { fields: vec![Field::text("message")], is_open: false };
        for source in
            pipeline.spec.sources.iter().filter(|source| source.listener().is_some() || source.kafka.is_some())
        {
            let names: &[&str] = match source.kind() {
                Ok(SourceKind::Avro(_)) => &["level", "logger"],
                Ok(SourceKind::Otlp(_)) => &["level", "trace_id", "span_id"],
                Ok(SourceKind::Syslog(_)) => &["level", "facility", "severity", "host", "program"],
                Ok(SourceKind::Kafka(_)) => &[],
                _ => &["tag"],
            };
            schema.add_text(names);
            schema.is_open = true;
        }
        for transform in &pipeline.spec.transforms {
            schema.apply(transform);
        }
        schema
    }

    fn apply(&mut self, transform: &Transform) {
        let Some(kind) = transform.kind().ok() else { return };
        // With a `when`, some events keep what it removes.
        if transform.when.is_none() {
            self.fields.retain(|field| !removes(kind, &field.name));
        }
        match kind {
            TransformKind::Regex(regex) => self.add_text(Processor::captured_fields(regex)),
            TransformKind::Set(set) => self.add_text(set.fields.keys()),
            TransformKind::Rename(rename) => self.add_text(rename.fields.values()),
            TransformKind::Convert(convert) => {
                for (name, &type_) in &convert.fields {
                    self.add(Field { name: name.clone(), type_: Some(type_) });
                }
            }
            TransformKind::Json(_) | TransformKind::Logfmt(_) => self.is_open = true,
            TransformKind::Parse(_) => {
                self.add_text(["level", "logger"]);
                self.is_open = true;
            }
            _ => {}
        }
    }

    fn add(&mut self, field: Field) {
        match self.fields.iter_mut().find(|known| known.name == field.name) {
            Some(known) => *known = field,
            None => self.fields.push(field),
        }
    }

    fn add_text(&mut self, names: impl IntoIterator<Item = impl AsRef<str>>) {
        for name in names {
            self.add(Field::text(name.as_ref()));
        }
    }

    fn type_of(&self, name: &str) -> Option<FieldType> {
        self.fields.iter().find(|field| field.name == name)?.type_
    }
}

fn removes(transform: TransformKind, field: &String) -> bool {
    match transform {
        TransformKind::Rename(rename) => rename.fields.contains_key(field),
        TransformKind::Remove(remove) => remove.fields.contains(field),
        TransformKind::Timestamp(timestamp) => timestamp.field == *field,
        _ => false,
    }
}

pub(super) fn identifier(name: &str) -> String {
    name.to_lowercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_")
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

    fn add(&mut self, name: &str, kind: &str) {
        let mut name = name.to_owned();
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

/// The cells that the sink writes, each named by its qualifier.
fn hbase_cells(sink: &HbaseSink, schema: &EventSchema) -> Vec<Field> {
    let mut cells = Vec::new();
    if sink.columns.is_empty() {
        cells.clone_from(&schema.fields);
        cells.extend(millrace_sinks::hbase::ORIGIN.map(Field::text));
    } else {
        for (qualifier, field) in &sink.columns {
            cells.push(Field { name: qualifier.clone(), type_: schema.type_of(field) });
        }
        if !sink.columns.iter().any(|(qualifier, field)| qualifier == "message" || field == "message") {
            cells.push(Field::text("message"));
        }
    }
    cells.push(Field::text("millrace.error"));
    cells
}

fn hbase_table(table: &str, sink: &HbaseSink, schema: &EventSchema) -> String {
    let family = &sink.column_family;
    let mut columns = Columns::default();
    columns.add("row_key", "STRING");
    columns.add("event_time", "TIMESTAMP");
    let mut mapping = vec![":key".to_owned(), ":timestamp".into()];
    let mut needs_map = schema.is_open && sink.columns.is_empty();
    for cell in hbase_cells(sink, schema) {
        // Hive's mapping has no way to escape these.
        if cell.name.is_empty() || cell.name.contains([',', ':', '#', '*', ' ']) {
            needs_map = true;
            continue;
        }
        columns.add(&identifier(&cell.name), cell.hive_type());
        mapping.push(format!("{family}:{}", cell.name));
    }
    if needs_map {
        columns.add("fields", STRING_MAP);
        mapping.push(format!("{family}:"));
    }
    let mut lines = Vec::new();
    if let Some(counter) = &sink.counter {
        lines.push(format!("-- The counter is a row too: leave it out with row_key != {}", quoted(&counter.row)));
    }
    lines.push(columns.create(table));
    lines.push("STORED BY 'org.apache.hadoop.hive.hbase.HBaseStorageHandler'".into());
    lines.push(format!("WITH SERDEPROPERTIES ('hbase.columns.mapping' = {})", quoted(&mapping.join(","))));
    lines.push(format!("TBLPROPERTIES ('hbase.table.name' = {});", quoted(&sink.table)));
    lines.join("\n") + "\n"
}

fn file_table(table: &str, scheme: &str, sink: &RollingFiles, schema: &EventSchema) -> String {
    let base = paths::fixed_folder(&Template::new(&sink.path).expect("the pipeline was validated"));
    let folders = sink.path.get(base.len()..).unwrap_or_default();
    let mut columns = file_columns(sink.format, schema);
    if sink.format == FileFormat::Parquet && partition_columns(folders, &Columns::default()).is_some() {
        // Its columns are found by name, so a folder can stand for one.
        columns.0.retain(|(name, _)| !folders.contains(&format!("/{name}=")));
    }
    let create = columns.create(table);
    let storage = storage_clause(sink.format, &quoted(&format!("{scheme}{base}")));
    let mut lines = Vec::new();
    if sink.format == FileFormat::Json && schema.is_open {
        lines.push("-- Events can have further fields. Add a column of the same name for each that you want.".into());
    }
    match partition_columns(folders, &columns) {
        Some(partitions) if partitions.is_empty() => lines.extend([create, storage]),
        Some(partitions) => lines.extend([
            create,
            format!("PARTITIONED BY ({})", partitions.join(", ")),
            storage,
            "-- Run this again as new folders come.".into(),
            format!("MSCK REPAIR TABLE `{table}`;"),
        ]),
        None => lines.extend([
            "-- Each session needs this to read the folders below the table's. \
             Folders named like day=%F would be partitions instead."
                .into(),
            "SET mapreduce.input.fileinputformat.input.dir.recursive=true;".into(),
            create,
            storage,
        ]),
    }
    lines.join("\n") + "\n"
}

fn file_columns(format: FileFormat, schema: &EventSchema) -> Columns {
    let mut columns = Columns::default();
    match format {
        FileFormat::Text => columns.add("line", "STRING"),
        FileFormat::Avro => {
            columns.add("event_time", "TIMESTAMP");
            columns.add("event_nanos", "BIGINT");
            columns.add("id", "STRING");
            columns.add("message", "STRING");
            columns.add("fields", STRING_MAP);
        }
        FileFormat::Parquet => {
            // Hive 3 reads only its own kind of timestamp.
            columns.add(parquet::TIME_COLUMN, "BIGINT COMMENT 'microseconds since 1970'");
            parquet::TEXT_COLUMNS.iter().for_each(|name| columns.add(name, "STRING"));
        }
        FileFormat::Json => {
            columns.add("@timestamp", "STRING");
            for field in &schema.fields {
                // The SerDe goes by names, so a field whose name cannot be a column's is left out.
                let name = identifier(&field.name);
                if name == field.name.to_lowercase() && !columns.has(&name) {
                    columns.add(&name, field.hive_type());
                }
            }
            let names = "namespace_name: STRING, pod_name: STRING, container_name: STRING, host: STRING";
            columns.add("kubernetes", &format!("STRUCT<{names}, labels: {STRING_MAP}>"));
            columns.add("millrace", STRING_MAP);
        }
    }
    columns
}

fn storage_clause(format: FileFormat, location: &str) -> String {
    match format {
        FileFormat::Text => format!(
            "ROW FORMAT DELIMITED\nSTORED AS TEXTFILE\nLOCATION {location}\n\
             TBLPROPERTIES ('serialization.last.column.takes.rest' = 'true');"
        ),
        FileFormat::Parquet => format!("STORED AS PARQUET\nLOCATION {location};"),
        FileFormat::Avro => format!("STORED AS AVRO\nLOCATION {location};"),
        FileFormat::Json => format!(
            "ROW FORMAT SERDE 'org.apache.hadoop.hive.serde2.JsonSerDe'\nSTORED AS TEXTFILE\nLOCATION {location};"
        ),
    }
}

/// `None` unless each of these folders is named `KEY=…`, with a key that can be a new column.
fn partition_columns(folders: &str, columns: &Columns) -> Option<Vec<String>> {
    let mut partitions = Vec::new();
    for folder in folders.split('/').filter(|folder| !folder.is_empty()) {
        let (key, _) = folder.split_once('=')?;
        if identifier(key) != key || columns.has(key) {
            return None;
        }
        partitions.push(format!("`{key}` STRING"));
    }
    Some(partitions)
}
