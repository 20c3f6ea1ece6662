//! The HDFS sink, which also writes to local folders and to S3.

use millrace_crds::{Size, Span};
use serde_json::{Value, json};

use super::sinks::{format, kerberos};
use crate::import::{
    Draft, Severity, aws, draft,
    settings::{Section, Setting, variable_name},
    syntax::{flume_template, has_times, literal},
};

struct Hdfs<'a>(&'a Section<'a>);

pub(super) fn translate<'a>(settings: &'a Section<'a>, draft: &Draft) -> Result<Value, String> {
    let sink = Hdfs(settings);
    let path = sink.get("path").ok_or("it has no hdfs.path")?;
    let user = sink.get("proxyUser").map(|setting| setting.text());
    let (scheme, rest) =
        path.text().split_once(':').filter(|it| !it.0.contains(['/', '%'])).unwrap_or(("hdfs", path.text()));
    let is_s3 = ["s3", "s3a", "s3n"].contains(&scheme);
    // A secret key may have a / in it, so the keys go before anything is split off.
    let after_keys = rest.rsplit_once('@').map(|(_, after)| after).filter(|_| is_s3 && has_keys(rest));
    let (namenode, folder) = match after_keys.or(rest.strip_prefix("//")) {
        Some(rest) => rest.split_at(rest.find('/').unwrap_or(rest.len())),
        None => ("", rest),
    };
    let mut folder = folder.to_owned();
    if !folder.starts_with('/') && scheme != "file" && !is_s3 {
        let home = user.map(String::from).or_else(|| std::env::var("HADOOP_USER_NAME").ok()).unwrap_or("flume".into());
        path.warn(format_args!("a relative path is below the home of Flume's user, which is taken to be /user/{home}"));
        folder = format!("/user/{}/{folder}", literal(&home));
    }
    let prefix = sink.get("filePrefix").map_or("FlumeData", |setting| setting.text());
    let whole = flume_template(&format!("{}/{prefix}", folder.trim_end_matches('/')))?;
    let (folder, prefix) = draft::folder_and_prefix(&whole);
    if whole.contains("${") {
        path.warn("a header that is missing gives unknown in a name, and a / in its value gives _");
    }
    let format = format(settings.get("serializer"))?;
    settings.report("hdfs.serializer", Severity::NotNeeded, "Flume passes over it too; it reads serializer");
    if sink.get("fileType").is_none_or(|setting| setting.text().eq_ignore_ascii_case("SequenceFile")) {
        path.warn(format_args!("the files are {format}, not SequenceFiles"));
    }
    let codec = sink.get("codeC");
    let compression = codec.and_then(|codec| match codec.text().to_ascii_lowercase() {
        name if name.contains("gzip") => Some("gzip"),
        name if name.contains("zst") => Some("zstd"),
        _ => codec.reject("compression is gzip or zstd, so the files have none"),
    });
    let suffix = sink.get("fileSuffix").and_then(|suffix| match codec.is_some() == compression.is_some() {
        true => Some(suffix.text()),
        false => suffix.reject("it may name the compression that the files no longer have"),
    });
    let (round, zone) = sink.times(path, has_times(&whole), draft);
    let mut files = json!({
        // These hold the first place, until they are known.
        "urls": null,
        "bucket": null,
        "path": folder,
        "filePrefix": Some(prefix.trim_end_matches(['.', '-'])).filter(|prefix| !prefix.is_empty()),
        "fileSuffix": suffix,
        "round": round,
        "zone": zone,
        "format": format,
        "compression": compression,
        "roll": sink.roll(path),
    });
    if is_s3 {
        files["path"] = aws::folder_in_bucket(folder).into();
        return s3(files, namenode, after_keys.is_some(), path);
    }
    let url = match scheme {
        "file" => return Ok(json!({"file": files})),
        "webhdfs" => format!("http://{namenode}"),
        "swebhdfs" => format!("https://{namenode}"),
        "hdfs" => {
            let namenode = if namenode.is_empty() { "localhost" } else { namenode };
            if !namenode.contains(':') {
                path.warn(format_args!(
                    "the namenode is taken to be {namenode}:8020; for a nameservice, list its namenodes"
                ));
            }
            format!("hdfs://{namenode}")
        }
        other => return Err(format!("Millrace does not write to {other}://")),
    };
    files["urls"] = json!([url]);
    files["user"] = user.into();
    files["kerberos"] = kerberos(sink.get("kerberosPrincipal"), sink.get("kerberosKeytab"))?.into();
    if user.is_none() && files["kerberos"].is_null() {
        path.warn("Flume wrote as the user that it ran as; set user to that one");
    }
    Ok(json!({"hdfs": files}))
}

/// For what follows the scheme in `s3a://ID:SECRET@bucket/folder`.
fn has_keys(url: &str) -> bool {
    url.trim_start_matches('/').split('/').next().is_some_and(|start| start.contains([':', '@']))
}

fn s3(mut files: Value, bucket: &str, has_keys: bool, path: Setting) -> Result<Value, String> {
    if bucket.is_empty() || bucket.contains(['%', '$', ':']) {
        return Err("its path does not begin with the plain name of a bucket".into());
    }
    files["bucket"] = bucket.into();
    path.warn("what core-site.xml says of S3 is not known here; set region, and endpoint for a store not Amazon's");
    if has_keys {
        let [id, secret] = ["access key id", "secret access key"].map(|it| variable_name(&format!("s3 {bucket} {it}")));
        path.warn(format_args!("a pipeline holds no secret; put the keys in the variables {id} and {secret}"));
        files["credentials"] = json!({"accessKeyId": {"env": id}, "secretAccessKey": {"env": secret}});
    } else {
        path.warn(format_args!("it has no key; {}", aws::OWN_IDENTITY));
    }
    Ok(json!({"s3": files}))
}

impl<'a> Hdfs<'a> {
    fn get(&self, key: &str) -> Option<Setting<'a>> {
        self.0.get_or_misspelled(&format!("hdfs.{key}"), key)
    }

    fn number(&self, key: &str) -> Option<u32> {
        self.get(key)?.number()
    }

    fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|setting| setting.text().eq_ignore_ascii_case("true"))
    }

    fn roll(&self, path: Setting) -> Value {
        let size = self.get("rollSize").and_then(|setting| setting.number()).map(Size);
        let count = self.number("rollCount");
        let [interval, idle] = ["rollInterval", "idleTimeout"].map(|key| Some(Span::seconds(self.number(key)?.into())));
        if size.is_none() || count.is_none() || interval.is_none() {
            path.warn("a roll that is not set has Millrace's 128Mi and 10m, not Flume's 1024 bytes, 10 events and 30s");
        }
        json!({"size": size, "count": count, "interval": interval, "idle": idle.filter(|idle| !idle.0.is_zero())})
    }

    /// The rounding and the zone of the times in names.
    fn times(&self, path: Setting, has_times: bool, draft: &Draft) -> (Option<Span>, Option<String>) {
        let value = self.number("roundValue").unwrap_or(1);
        let unit = self.get("roundUnit").map_or(Some(1), |unit| match unit.text().to_ascii_lowercase().as_str() {
            "second" => Some(1),
            "minute" => Some(60),
            "hour" => Some(3600),
            _ => unit.reject("Flume knows no such unit either, and does not round"),
        });
        let round = unit.filter(|_| self.is_on("round")).map(|unit: u64| Span::seconds(unit * u64::from(value)));
        let is_time_of_writing = self.is_on("useLocalTimeStamp");
        let zone = self.get("timeZone");
        if !has_times {
            return (None, None);
        }
        if is_time_of_writing && draft.has_own_times() {
            path.warn("names have each event's own time, where useLocalTimeStamp gave them the time of writing");
        }
        if zone.is_none() {
            path.warn("times in names are in UTC, where Flume took its host's zone; if that differs, add a zone");
        }
        (round, zone.and_then(draft::zone))
    }
}
