//! `ClusterLogPipeline`. All but storing it is done with the [`LogPipeline`] that stands for it.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    CustomResourceExt, Resource,
    core::{ClusterResourceScope, ObjectMeta},
};
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{self, DeserializeSeed, MapAccess, Visitor, value},
};
use serde_json::json;
use std::{borrow::Cow, fmt};

use crate::{ClusterScope, LogPipeline, LogPipelineSpec, LogPipelineStatus};

/// Begins the name of the [`LogPipeline`] that stands for a `ClusterLogPipeline`, and that of no other in a cluster.
pub const CLUSTER_PREFIX: &str = "cluster--";
const NAMESPACE_SELECTOR: &str = "namespaceSelector";
const ALLOW_OPT_OUT: &str = "allowOptOut";

#[derive(Clone, Debug, Deserialize)]
pub struct ClusterLogPipeline {
    pub metadata: ObjectMeta,
    pub spec: ClusterLogPipelineSpec,
    pub status: Option<LogPipelineStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ClusterLogPipelineSpec {
    #[serde(flatten)]
    pub scope: ClusterScope,
    #[serde(flatten)]
    pub shared: LogPipelineSpec,
}

impl ClusterLogPipeline {
    /// The pipeline that stands for it. `namespace` is that of its aggregators, which is the operator's.
    pub fn into_pipeline(self, namespace: Option<String>) -> LogPipeline {
        let name = format!("{CLUSTER_PREFIX}{}", self.metadata.name.as_deref().unwrap_or_default());
        LogPipeline {
            metadata: ObjectMeta { name: Some(name), namespace, ..self.metadata },
            spec: LogPipelineSpec { cluster: Some(self.spec.scope), ..self.spec.shared },
            status: self.status,
        }
    }

    /// From its status, so `None` until the operator has seen it.
    pub fn aggregator_namespace(&self) -> Option<String> {
        self.status.as_ref()?.aggregator_namespace.clone()
    }

    /// That of `LogPipeline`, with what differs.
    pub fn crd() -> CustomResourceDefinition {
        let mut crd = json!(LogPipeline::crd());
        crd["metadata"]["name"] = format!("{}.{}", Self::plural(&()), Self::group(&())).into();
        crd["spec"]["scope"] = "Cluster".into();
        crd["spec"]["names"] = json!({
            "kind": Self::kind(&()),
            "plural": Self::plural(&()),
            "singular": Self::kind(&()).to_lowercase(),
            "shortNames": ["clp"],
        });
        let schema = &mut crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        schema["title"] = Self::kind(&()).into();
        schema["description"] = "Collects the output of pods in all namespaces and delivers it to its sinks.".into();
        let fields = &mut schema["properties"]["spec"]["properties"];
        fields[NAMESPACE_SELECTOR] = fields["selector"].clone();
        fields[NAMESPACE_SELECTOR]["description"] = "The namespaces whose pods are read. Default: all of them.".into();
        fields["selector"]["description"] = "The pods that are read in those namespaces. Default: all of them.".into();
        fields[ALLOW_OPT_OUT] = json!({
            "type": "boolean",
            "default": false,
            "description": "Lets a pod keep itself out, with the label or annotation `millrace.dev/inject: \"false\"`.",
        });
        serde_json::from_value(crd).expect("a definition with fields of the same types")
    }
}

impl LogPipeline {
    /// The kind of the object that it is, or stands for.
    pub fn resource_kind(&self) -> Cow<'static, str> {
        if self.spec.cluster.is_some() { ClusterLogPipeline::kind(&()) } else { Self::kind(&()) }
    }

    /// The name of that object, which is the one that people type.
    pub fn resource_name(&self) -> &str {
        let own = self.name().strip_prefix(CLUSTER_PREFIX).filter(|_| self.spec.cluster.is_some());
        own.unwrap_or(self.name())
    }

    /// The `spec` of that object.
    pub fn resource_spec(&self) -> serde_json::Value {
        match self.spec.cluster.clone() {
            Some(scope) => json!(ClusterLogPipelineSpec { scope, shared: self.spec.clone() }),
            None => json!(self.spec),
        }
    }
}

impl Resource for ClusterLogPipeline {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "ClusterLogPipeline".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        LogPipeline::group(&())
    }

    fn version((): &()) -> Cow<'_, str> {
        <LogPipeline as Resource>::version(&())
    }

    fn plural((): &()) -> Cow<'_, str> {
        "clusterlogpipelines".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

/// `#[serde(flatten)]` would let unknown fields pass, and take the place out of every error.
impl<'de> Deserialize<'de> for ClusterLogPipelineSpec {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(SpecVisitor)
    }
}

struct SpecVisitor;

impl<'de> Visitor<'de> for SpecVisitor {
    type Value = ClusterLogPipelineSpec;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the fields of a ClusterLogPipeline")
    }

    fn visit_map<M: MapAccess<'de>>(self, map: M) -> Result<Self::Value, M::Error> {
        let mut scope = ClusterScope::default();
        let fields = SharedFields { map, scope: &mut scope };
        let shared = LogPipelineSpec::deserialize(value::MapAccessDeserializer::new(fields))?;
        Ok(ClusterLogPipelineSpec { scope, shared })
    }
}

/// A map without the fields of a [`ClusterScope`], which go to `scope` as they come by.
struct SharedFields<'a, M> {
    map: M,
    scope: &'a mut ClusterScope,
}

impl<'de, M: MapAccess<'de>> MapAccess<'de> for SharedFields<'_, M> {
    type Error = M::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(&mut self, mut seed: S) -> Result<Option<S::Value>, M::Error> {
        loop {
            seed = match self.map.next_key_seed(KeySeed(seed))? {
                None => return Ok(None),
                Some(Key::Shared(key)) => return Ok(Some(key)),
                Some(Key::NamespaceSelector(unused)) => {
                    self.scope.namespace_selector = self.map.next_value::<Option<_>>()?.unwrap_or_default();
                    unused
                }
                Some(Key::AllowOptOut(unused)) => {
                    self.scope.allow_opt_out = self.map.next_value()?;
                    unused
                }
            };
        }
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, M::Error> {
        self.map.next_value_seed(seed)
    }
}

/// Wraps the seed for a key of [`LogPipelineSpec`], and gives it back if the key is not for it.
struct KeySeed<S>(S);

enum Key<S, K> {
    NamespaceSelector(S),
    AllowOptOut(S),
    Shared(K),
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for KeySeed<S> {
    type Value = Key<S, S::Value>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<'de, S: DeserializeSeed<'de>> Visitor<'de> for KeySeed<S> {
    type Value = Key<S, S::Value>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a field's name")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<Self::Value, E> {
        match name {
            NAMESPACE_SELECTOR => Ok(Key::NamespaceSelector(self.0)),
            ALLOW_OPT_OUT => Ok(Key::AllowOptOut(self.0)),
            _ => match self.0.deserialize(value::StrDeserializer::<value::Error>::new(name)) {
                Ok(key) => Ok(Key::Shared(key)),
                // It ends in the list of the known fields.
                Err(unknown) => Err(E::custom(format_args!("{unknown}, `{NAMESPACE_SELECTOR}`, `{ALLOW_OPT_OUT}`"))),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::yaml;

    fn parse(fields: &str) -> Result<LogPipeline, yaml::Error> {
        let text = format!(
            "apiVersion: millrace.dev/v1alpha1\nkind: ClusterLogPipeline\nmetadata: {{name: all}}\nspec:\n  \
             sources: [{{name: a, stdout: {{}}}}]\n  {fields}\n  sinks: [{{name: b, console: {{}}}}]"
        );
        Ok(yaml::parse(&text)?.remove(0).1)
    }

    #[test]
    fn the_pipeline_that_stands_for_one_has_all_of_it_under_another_name() {
        let pipeline = parse("allowOptOut: true\n  namespaceSelector: {matchLabels: {tier: prod}}").unwrap();
        assert_eq!([pipeline.name(), pipeline.resource_name()], ["cluster--all", "all"]);
        assert_eq!(pipeline.resource_kind(), "ClusterLogPipeline");
        let scope = pipeline.spec.cluster.clone().unwrap();
        assert!(scope.allow_opt_out);
        assert_eq!(scope.namespace_selector.match_labels["tier"], "prod");

        let spec = serde_json::from_value(pipeline.resource_spec()).unwrap();
        let stored = ClusterLogPipeline { metadata: ObjectMeta::default(), spec, status: None };
        assert_eq!(stored.into_pipeline(None).spec, pipeline.spec);
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (fields, expected) in [
            ("namespaceSelecter: {}", "did you mean `namespaceSelector`?"),
            ("transform: []", "did you mean `transforms`?"),
            ("namespaceSelector: {matchLabel: {}}", "spec.namespaceSelector: unknown field `matchLabel`"),
            ("aggregator: {replicas: many}", "spec.aggregator.replicas: invalid type"),
        ] {
            let error = parse(fields).unwrap_err();
            assert!(error.message.contains(expected), "{error}");
            assert_eq!(error.line, Some(6), "{error}");
        }
    }

    #[test]
    fn its_definition_has_every_field_that_is_written() {
        let crd = json!(ClusterLogPipeline::crd());
        let fields = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
        for name in parse("maxDelay: 0s").unwrap().resource_spec().as_object().unwrap().keys() {
            assert!(fields[name]["description"].is_string(), "{name}");
        }
        assert_eq!(crd["metadata"]["name"], "clusterlogpipelines.millrace.dev");
    }
}
