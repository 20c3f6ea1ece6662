//! Pipeline files. This is the only module that uses the YAML library.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use kube::{CustomResourceExt, Resource};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny},
};
use std::fmt;

use crate::{ClusterLogPipeline, LogPipeline};

#[derive(Debug, thiserror::Error)]
#[error("{}{message}", line.map(|line| format!("line {line}: ")).unwrap_or_default())]
pub struct Error {
    pub line: Option<usize>,
    pub message: String,
}

impl Error {
    fn new(error: &serde_yaml::Error, text: &str) -> Self {
        let line = error.location().map(|at| at.line());
        let message = error.to_string();
        let place =
            error.location().map(|at| format!(" at line {} column {}", at.line(), at.column())).unwrap_or_default();
        let mut message = with_suggestion(&message.replacen(&place, "", 1));
        let indentation = |line: &str| line[..line.len() - line.trim_start().len()].to_owned();
        if line.and_then(|line| text.lines().nth(line - 1)).is_some_and(|line| indentation(line).contains('\t')) {
            message = "this line is indented with a tab, and YAML allows only spaces".into();
        }
        if line.and_then(|line| text.lines().nth(line - 1)).is_some_and(|line| line.contains('\u{a0}')) {
            message += "; this line has a no-break space, which YAML takes for a letter";
        }
        Self { line, message }
    }
}

/// Adds the nearest name to serde's "unknown field `x`, expected one of `a`, `b`".
pub fn with_suggestion(message: &str) -> String {
    let Some((_, names)) = message.split_once("unknown field ").or(message.split_once("unknown variant ")) else {
        return message.into();
    };
    let mut names = names.split('`').skip(1).step_by(2);
    let plain = |name: &str| name.to_lowercase().replace(['_', '-'], "");
    let given = plain(names.next().unwrap_or_default());
    let nearest = names.map(|name| (strsim::damerau_levenshtein(&given, &plain(name)), name)).min();
    match nearest.filter(|&(distance, _)| distance <= given.len().div_ceil(3)) {
        Some((_, name)) => format!("{message}; did you mean `{name}`?"),
        None => message.into(),
    }
}

/// The derived type would ignore a misplaced top-level field.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Document<S> {
    #[serde(rename = "apiVersion")]
    _api_version: String,
    #[serde(rename = "kind")]
    _kind: IgnoredAny,
    metadata: ObjectMeta,
    spec: S,
    #[serde(default, rename = "status")]
    _status: IgnoredAny,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a LogPipeline, which begins with apiVersion and kind")]
struct Heading {
    api_version: Option<String>,
    kind: Option<String>,
}

/// The pipelines in a YAML or JSON file, each with the number of its document. Other resources are passed over.
/// A `ClusterLogPipeline` comes as the pipeline that stands for it.
pub fn parse(text: &str) -> Result<Vec<(usize, LogPipeline)>, Error> {
    let version = LogPipeline::api_version(&());
    let kind = LogPipeline::kind(&());
    let cluster_kind = ClusterLogPipeline::kind(&());
    let documents = serde_yaml::Deserializer::from_str(text).zip(serde_yaml::Deserializer::from_str(text));
    let mut pipelines = Vec::new();
    for (number, (for_heading, whole)) in documents.enumerate() {
        let Some(heading) = Option::<Heading>::deserialize(for_heading).map_err(|error| Error::new(&error, text))?
        else {
            continue;
        };
        let wrong = |field: &str, wanted: &str| Error {
            line: line_of(text, number, field),
            message: format!("{field}: must be {wanted}"),
        };
        let is_foreign = heading.api_version.as_ref().is_some_and(|it| !it.to_lowercase().contains("millrace"));
        let is_miswritten = |found: &str| [&kind, &cluster_kind].iter().any(|kind| found.eq_ignore_ascii_case(kind));
        let pipeline = match heading.kind {
            Some(found) if found == kind => Document::deserialize(whole)
                .map(|Document { metadata, spec, .. }| LogPipeline { metadata, spec, status: None }),
            Some(found) if found == cluster_kind => {
                Document::deserialize(whole).map(|Document { metadata, spec, .. }| {
                    let namespace = metadata.namespace.clone();
                    ClusterLogPipeline { metadata, spec, status: None }.into_pipeline(namespace)
                })
            }
            Some(found) if is_foreign && !is_miswritten(&found) => continue,
            _ => return Err(wrong("kind", &format!("{kind} or {cluster_kind}"))),
        };
        let pipeline = pipeline.map_err(|error| Error::new(&error, text))?;
        if heading.api_version.as_deref() != Some(&version) {
            return Err(wrong("apiVersion", &version));
        }
        pipelines.push((number, pipeline));
    }
    if pipelines.is_empty() {
        return Err(Error { line: None, message: format!("holds no {kind}") });
    }
    Ok(pipelines)
}

/// The line of a field such as `spec.sinks[0].name` or, if the file leaves it out, of the nearest one above it.
pub fn line_of(text: &str, document: usize, field: &str) -> Option<usize> {
    let steps: Vec<_> = field.split(['.', '[']).map(|step| step.trim_end_matches(']')).collect();
    (1..=steps.len()).rev().find_map(|length| {
        let error =
            Seek(&steps[..length]).deserialize(serde_yaml::Deserializer::from_str(text).nth(document)?).err()?;
        Some(error.location().filter(|_| error.to_string().contains(Seek::FOUND))?.line())
    })
}

/// Fails on purpose at the end of a path, since only errors carry a place.
struct Seek<'a>(&'a [&'a str]);

impl Seek<'_> {
    const FOUND: &'static str = "the field that was sought";
}

impl<'de> DeserializeSeed<'de> for Seek<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> de::Visitor<'de> for Seek<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.0.is_empty() { Self::FOUND } else { "something to look into" })
    }

    fn visit_map<M: de::MapAccess<'de>>(self, mut map: M) -> Result<(), M::Error> {
        let (wanted, rest) = self.0.split_first().ok_or_else(|| de::Error::custom(Self::FOUND))?;
        while let Some(key) = map.next_key::<String>()? {
            if key == *wanted { map.next_value_seed(Seek(rest))? } else { map.next_value::<IgnoredAny>().map(drop)? }
        }
        Ok(())
    }

    fn visit_seq<S: de::SeqAccess<'de>>(self, mut items: S) -> Result<(), S::Error> {
        let (wanted, rest) = self.0.split_first().ok_or_else(|| de::Error::custom(Self::FOUND))?;
        for _ in 0..wanted.parse().unwrap_or(0) {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Seek(rest)).map(drop)
    }
}

/// Reads any YAML document.
pub fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    serde_yaml::from_str(text).map_err(|error| Error::new(&error, text))
}

pub fn to_string(value: &impl Serialize) -> String {
    serde_yaml::to_string(value).expect("plain data")
}

/// The CustomResourceDefinitions of both kinds, as two documents.
pub fn crd() -> String {
    [LogPipeline::crd(), ClusterLogPipeline::crd()].map(|crd| to_string(&crd)).join("---\n")
}
