//! A name under `kubernetes` that no pod has gives nothing, for every event and without a word.

use millrace_crds::{
    LogPipelineSpec, Source,
    validation::{Checked, Problem},
};
use serde_json::{Value, json};

const PREFIX: &str = "kubernetes.";
const FIELDS: [&str; 10] = [
    "namespace_name",
    "pod_name",
    "pod_id",
    "container_name",
    "container_image",
    "workload_kind",
    "workload_name",
    "host",
    "labels",
    "parser",
];

/// Looks at `${…}` in any text, and at the `field` of conditions and transforms.
pub fn check(spec: &LogPipelineSpec) -> Checked {
    // Another collector's events come with a `kubernetes` of their own.
    let relays = |source: &Source| source.kafka.is_some() || source.listener().is_some() && !source.runs_on_sidecar();
    if spec.sources.iter().any(relays) {
        return Ok(());
    }
    check_value(&json!(spec.transforms), "spec.transforms".into())?;
    check_value(&json!(spec.sinks), "spec.sinks".into())
}

fn check_value(value: &Value, place: String) -> Checked {
    match value {
        Value::Array(items) => {
            items.iter().enumerate().try_for_each(|(at, item)| check_value(item, format!("{place}[{at}]")))
        }
        Value::Object(members) => members.iter().try_for_each(|(key, it)| check_value(it, format!("{place}.{key}"))),
        Value::String(text) => {
            let text = text.replace("$$", "");
            let references = text.split("${").skip(1).filter_map(|rest| rest.split_once('}'));
            let names = references.map(|(inside, _)| inside.split_once(":-").map_or(inside, |(name, _)| name));
            let mut names = names.chain((place.ends_with(".field") || place.ends_with(".by")).then_some(&*text));
            names.try_for_each(|name| check_name(name.trim()).map_err(|message| Problem::new(place.clone(), message)))
        }
        _ => Ok(()),
    }
}

fn check_name(name: &str) -> Result<(), String> {
    match name.strip_prefix(PREFIX) {
        Some(inner) if !FIELDS.contains(&inner) && !inner.starts_with("labels.") => {
            Err(format!("pods have no field {name}; under kubernetes they have {}", FIELDS.join(", ")))
        }
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use millrace_crds::yaml;

    #[test]
    fn a_wrong_name_is_refused_where_all_events_are_of_our_own_collectors() {
        let index = |name| format!("sinks: [{{name: b, elasticsearch: {{hosts: [h], index: '{name}'}}}}]");
        let condition = "sinks: [{name: b, console: {}, when: {not: {field: kubernetes.pod, equals: a}}}]";
        for (source, sinks, expected) in [
            ("stdout: {}", index("a-${kubernetes.namespace:-b}"), Some("spec.sinks[0].elasticsearch.index")),
            ("stdout: {}", condition.into(), Some("spec.sinks[0].when.not.field")),
            ("stdout: {}", index("${kubernetes.namespace_name}-${kubernetes.labels.a.b/c}-$${kubernetes.x}"), None),
            ("forward: {port: 24224, listenOn: aggregator}", index("${kubernetes.docker_id}"), None),
        ] {
            let spec = yaml::from_str(&format!("{{sources: [{{name: a, {source}}}], {sinks}}}")).unwrap();
            assert_eq!(check(&spec).err().map(|problem| problem.field).as_deref(), expected, "{sinks}");
        }
    }
}
