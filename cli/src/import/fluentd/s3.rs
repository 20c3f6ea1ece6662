//! The output `s3`.

use millrace_crds::Span;
use serde_json::{Value, json};

use super::{
    aws,
    directives::{Directive, child, field, list, seconds},
    outputs::{DAY, ONE_DOCUMENT_A_LINE, time_slice, zone_of_names},
    placeholders::Placeholders,
};
use crate::import::{Severity, aws::folder_in_bucket, draft, settings::Section, syntax};

const TUNING: &str = "check_apikey_on_start check_bucket hex_random_length index_format overwrite force_path_style";
/// They keep names apart, as the part that Millrace adds does.
const UNIQUE_PARTS: [&str; 5] = ["%{index}", "%{hex_random}", "%{uuid_flush}", "%{hms_slice}", "${chunk_id}"];

pub(super) fn translate(
    output: &Directive,
    format: Option<&str>,
    placeholders: &mut Placeholders,
) -> Result<Value, String> {
    let settings = &output.settings;
    let bucket = settings.require("s3_bucket")?.value;
    if bucket.contains('$') {
        return Err("its bucket has a placeholder in it".into());
    }
    let stored = Stored::read(settings);
    let format = stored.format.or(format);
    if format.is_none() {
        output.warn(ONE_DOCUMENT_A_LINE);
    }
    let buffer = Buffer::read(settings);
    let (name, suffix) = object_name(output, &buffer, stored.extension.unwrap_or(format.map_or("json", |_| "txt")))?;
    let template = without_empty_parts(output, &placeholders.template(&name)?);
    let (folder, prefix) = draft::folder_and_prefix(&template);
    if template.starts_with('/') || template.contains("//") {
        output.warn("names have no / at their start and no //");
    }
    let has_times = syntax::has_times(&template);
    let zone = zone_of_names(output, &buffer.settings, has_times);
    report_differences(output);
    let endpoint = |url: &str| if url.contains("://") { url.into() } else { format!("https://{url}") };
    if settings.text("s3_endpoint").is_some_and(|url| url.contains('@')) {
        return Err("its s3_endpoint has a user in it".into());
    }
    Ok(json!({"s3": {
        "bucket": bucket,
        "endpoint": settings.text("s3_endpoint").map(endpoint),
        "region": settings.text("s3_region"),
        "path": folder_in_bucket(folder),
        "filePrefix": Some(prefix.trim_matches(['.', '_', '-'])).filter(|prefix| !prefix.is_empty()),
        "fileSuffix": suffix,
        "round": buffer.timekey.filter(|&seconds| has_times && seconds > 1).map(Span::seconds),
        "zone": zone,
        "format": format,
        "compression": stored.compression,
        "credentials": aws::s3_credentials(output, bucket),
        "tls": settings.text("ssl_ca_bundle").map(|file| json!({"ca": {"file": file}})),
    }}))
}

/// What `store_as` says.
struct Stored {
    format: Option<&'static str>,
    compression: Option<&'static str>,
    /// `None` where the old one would lie.
    extension: Option<&'static str>,
}

impl Stored {
    fn read(settings: &Section) -> Self {
        let (format, compression, extension) = match settings.text("store_as").unwrap_or("gzip") {
            "gzip" | "gzip_command" => (None, Some("gzip"), Some("gz")),
            "zstd" => (None, Some("zstd"), Some("zst")),
            "json" => (None, None, Some("json")),
            "text" => (None, None, Some("txt")),
            "parquet" => {
                settings.report("store_as", Severity::Warning, "the columns are Millrace's, and not the schema's");
                (Some("parquet"), None, Some("parquet"))
            }
            _ => {
                let text = "compression is gzip or zstd, so the objects have none";
                settings.report("store_as", Severity::NotCarriedOver, text);
                (None, None, None)
            }
        };
        Self { format, compression, extension }
    }
}

struct Buffer<'a> {
    settings: Section<'a>,
    chunk_keys: Vec<String>,
    /// `None` if chunks are not cut by time.
    timekey: Option<u64>,
}

impl<'a> Buffer<'a> {
    fn read(output: &Section<'a>) -> Self {
        let Some(Directive { settings, argument, .. }) = child(output, "buffer") else {
            // In the old syntax, the slice's finest part is its length.
            let slice = output.text("time_slice_format").unwrap_or_default();
            let finest = [("%S", 1), ("%M", 60), ("%H", 3600)].into_iter().find(|(part, _)| slice.contains(part));
            let timekey = Some(finest.map_or(DAY, |(_, seconds)| seconds));
            return Self { settings: output.clone(), chunk_keys: Vec::new(), timekey };
        };
        let chunk_keys: Vec<_> = list(argument).iter().map(|key| field(key)).collect();
        let is_by_time = argument.is_empty() || chunk_keys.iter().any(|key| key == "time");
        let timekey = settings.get("timekey").and_then(|it| seconds(it.text()).or_else(|| it.reject("it is no time")));
        Self { settings, chunk_keys, timekey: is_by_time.then_some(timekey.unwrap_or(DAY)) }
    }
}

/// An object's whole name, still with Fluentd's `${…}`, and apart from it the suffix.
fn object_name(output: &Directive, buffer: &Buffer, extension: &str) -> Result<(String, String), String> {
    let settings = &output.settings;
    let by_default = match settings.flag("check_object") {
        Some(false) => "%{path}/%{time_slice}_%{hms_slice}.%{file_extension}",
        _ => "%{path}%{time_slice}_%{index}.%{file_extension}",
    };
    let own_slice = settings.text("time_slice_format");
    let slice = buffer.timekey.map_or("", |timekey| own_slice.unwrap_or(time_slice(timekey)));
    let mut name = settings.text("s3_object_key_format").unwrap_or(by_default).to_owned();
    for (part, text) in [("%{path}", settings.text("path").unwrap_or_default()), ("%{file_extension}", extension)] {
        name = name.replace(part, text);
    }
    let last_part = name.rfind(['/', '}', '%']).map_or(0, |at| at + 1);
    let suffix = name.split_off(name[last_part..].find('.').map_or(name.len(), |dot| last_part + dot));
    if UNIQUE_PARTS.iter().any(|part| draft::folder_and_prefix(&name).0.contains(part)) {
        output.warn("folders have no random part or number; only the objects' own names do");
    }
    name = UNIQUE_PARTS.iter().fold(name, |name, part| name.replace(part, ""));
    name = name.replace("%{time_slice}", slice).replace("%{date_slice}", slice).replace("%{hostname}", "${hostname}");
    if name.contains("%{") {
        return Err("a %{…} in its objects' names has no counterpart".into());
    }
    let is_filled = |code: &str| {
        let key = if code.starts_with("tag[") { "tag".into() } else { field(code) };
        code == "hostname" || buffer.chunk_keys.contains(&key)
    };
    let mut codes = name.split("${").skip(1).filter_map(|rest| rest.split('}').next());
    if !codes.all(is_filled) || buffer.timekey.is_none() && name.contains('%') {
        output
            .warn("every placeholder in a name is filled in, where Fluentd left those that its buffer has no key for");
    }
    Ok((name, suffix))
}

/// A field that is a whole folder must not leave it without a name.
fn without_empty_parts(output: &Directive, template: &str) -> String {
    let named = |part: &str| match part.strip_prefix("${").and_then(|rest| rest.strip_suffix(":-}")) {
        Some(field) if !field.contains('}') => {
            output.warn("a field that is missing gives unknown as a folder's name");
            format!("${{{field}}}")
        }
        _ => part.into(),
    };
    template.split('/').map(named).collect::<Vec<_>>().join("/")
}

fn report_differences(output: &Directive) {
    let settings = &output.settings;
    if settings.flag("auto_create_bucket") != Some(false) {
        output.warn("the bucket must exist, as Millrace does not create it");
    }
    if settings.flag("ssl_verify_peer") == Some(false) {
        output.warn("the store's certificate is checked; give its authority as tls.ca");
    }
    let encryption =
        "objects get only the bucket's default encryption, and a policy that demands more would refuse them";
    settings.report("use_server_side_encryption ssekms_key_id sse_customer_key", Severity::NeedsWork, encryption);
    settings.report("proxy_uri", Severity::NeedsWork, "a sink has no proxy of its own");
    settings.report_tuning(TUNING);
}
