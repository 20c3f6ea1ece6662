//! DuckDB's views over what the `s3` and `file` sinks write.

use anyhow::{Result, ensure};
use millrace_crds::{FileCompression, FileFormat, LogPipeline, RollingFiles, S3Sink};
use millrace_sinks::rolling::{extension, paths};
use millrace_transform::template::Template;
use url::Url;

use super::hive::identifier;

pub fn views(pipeline: &LogPipeline) -> Result<String> {
    let mut statements = Vec::new();
    for sink in &pipeline.spec.sinks {
        let name = identifier(&format!("{}_{}", pipeline.name(), sink.name));
        if let Some(s3) = &sink.s3 {
            statements.extend([secret(&name, s3)?, view(&name, "s3://", &s3.objects())]);
        }
        statements.extend(sink.file.as_ref().map(|file| view(&name, "", &file.files())));
    }
    ensure!(!statements.is_empty(), "the pipeline has no s3 or file sink");
    Ok(statements.join("\n") + "\n")
}

fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

/// The reader's own credentials are used, never the sink's.
fn secret(name: &str, sink: &S3Sink) -> Result<String> {
    let mut options = vec!["TYPE s3, PROVIDER credential_chain".to_owned()];
    options.push(format!("SCOPE {}", quoted(&format!("s3://{}/", sink.bucket))));
    options.extend(sink.region.as_deref().map(|region| format!("REGION {}", quoted(region))));
    if let Some(endpoint) = sink.endpoint.as_deref().map(Url::parse).transpose()? {
        let address = quoted(endpoint[url::Position::BeforeHost..].trim_end_matches('/'));
        options.push(format!("ENDPOINT {address}, URL_STYLE 'path', USE_SSL {}", endpoint.scheme() == "https"));
    }
    Ok(format!("CREATE OR REPLACE SECRET \"{name}\" ({});", options.join(", ")))
}

fn view(name: &str, scheme: &str, files: &RollingFiles) -> String {
    let base = paths::fixed_folder(&Template::new(&files.path).expect("the pipeline was validated"));
    let folders = files.path.get(base.len()..).unwrap_or_default().split('/').filter(|folder| !folder.is_empty());
    let is_partitioned = folders.clone().any(|folder| folder.contains('='));
    let folders: String =
        folders.map(|folder| folder.split_once('=').map_or("*/".into(), |(key, _)| format!("{key}=*/"))).collect();
    let suffix = files.file_suffix.as_deref().unwrap_or(extension(files.format, files.compression));
    // Unfinished files begin with a dot.
    let glob = quoted(&format!("{scheme}{base}/{folders}[!.]*{suffix}"));
    let compression = match files.compression {
        FileCompression::None => "uncompressed",
        FileCompression::Gzip => "gzip",
        FileCompression::Zstd => "zstd",
    };
    let (function, options) = match files.format {
        FileFormat::Parquet => ("read_parquet", String::new()),
        FileFormat::Avro => ("read_avro", String::new()),
        FileFormat::Json => ("read_ndjson", format!(", union_by_name = true, compression = '{compression}'")),
        FileFormat::Text => (
            "read_csv",
            format!(
                ", columns = {{'line': 'VARCHAR'}}, header = false, delim = chr(0), quote = '', auto_detect = false, \
                 compression = '{compression}'"
            ),
        ),
    };
    format!(
        "CREATE OR REPLACE VIEW \"{name}\" AS\n  FROM {function}({glob}, hive_partitioning = {is_partitioned}{options});"
    )
}
