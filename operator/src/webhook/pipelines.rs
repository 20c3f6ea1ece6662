//! Refuses a pipeline that is invalid, or that would give its author a permission that they lack.

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{
    Api, Client, Resource,
    api::PostParams,
    core::{DynamicObject, admission::AdmissionResponse},
};
use millrace_crds::{
    ClusterLogPipeline, HasCredentials, LogPipeline, LogPipelineSpec,
    validation::{Platform, Problem},
    yaml,
};
use serde::de::DeserializeOwned;
use std::{fmt, sync::Arc};

use super::review::{Outcome, Review};
use crate::{error::describe, names, settings::Settings};

pub struct PipelineWebhook {
    client: Client,
    settings: Arc<Settings>,
}

/// What a pipeline does on its author's behalf.
#[derive(Debug, PartialEq)]
enum Permission {
    ReadPodLogs,
    CreatePods,
    ReadSecret(String),
    UseAccount(String),
    List(&'static str),
}

impl Permission {
    /// Where it is needed. `None` is the whole cluster.
    fn namespace(&self, pipeline: &LogPipeline) -> Option<String> {
        let is_cluster_wide = matches!(self, Self::ReadPodLogs | Self::List(_)) && pipeline.spec.cluster.is_some();
        pipeline.metadata.namespace.clone().filter(|_| !is_cluster_wide)
    }

    fn attributes(&self, namespace: Option<String>) -> ResourceAttributes {
        let access = |verb: &str, resource: &str| ResourceAttributes {
            namespace,
            verb: Some(verb.into()),
            resource: Some(resource.into()),
            ..ResourceAttributes::default()
        };
        match self {
            Self::ReadPodLogs => ResourceAttributes { subresource: Some("log".into()), ..access("get", "pods") },
            Self::List(resource) => access("list", resource),
            Self::CreatePods => access("create", "pods"),
            Self::ReadSecret(name) => ResourceAttributes { name: Some(name.clone()), ..access("get", "secrets") },
            Self::UseAccount(name) => {
                ResourceAttributes { name: Some(name.clone()), ..access("impersonate", "serviceaccounts") }
            }
        }
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::ReadPodLogs => f.write_str("read pod logs (get pods/log)"),
            Self::CreatePods => f.write_str("run pods (create pods)"),
            Self::List(resource) => write!(f, "list {resource}"),
            Self::ReadSecret(name) => write!(f, "read the Secret {name}"),
            Self::UseAccount(name) => write!(f, "act as the ServiceAccount {name} (impersonate)"),
        }
    }
}

impl PipelineWebhook {
    pub fn new(client: Client, settings: Arc<Settings>) -> Self {
        Self { client, settings }
    }

    pub async fn admit(&self, review: &Review) -> (Outcome, AdmissionResponse) {
        let mut response = AdmissionResponse::from(review);
        let Some(object) = &review.object else { return (Outcome::Valid, response) };
        // Labels and finalizers can be changed whatever the spec is.
        if review.old_object.as_ref().is_some_and(|old| old.data["spec"] == object.data["spec"]) {
            return (Outcome::Valid, response);
        }
        let pipeline = match self.parse(review, object) {
            Ok(pipeline) => pipeline,
            Err(problem) => return (Outcome::Invalid, response.deny(problem)),
        };
        if let Some(problem) = self.unserved(&pipeline) {
            return (Outcome::Invalid, response.deny(problem));
        }
        let problems =
            tokio::task::block_in_place(|| millrace_validation::problems_at_admission(&pipeline, Platform::Cluster));
        if !problems.is_empty() {
            return (Outcome::Invalid, response.deny(messages(&problems).join("\n")));
        }
        let mut required = required_permissions(&pipeline.spec);
        let old = review.old_object.as_ref().and_then(|old| self.parse(review, old).ok());
        // Otherwise everything is checked, since any edit could send a Secret somewhere else.
        if old.is_some_and(|old| is_only_scaled(&old, &pipeline)) {
            required.retain(|(_, permission)| *permission == Permission::CreatePods);
        }
        for (field, permission) in required {
            if let Err(message) = self.authorize(review, &permission, permission.namespace(&pipeline)).await {
                return (Outcome::Forbidden, response.deny(Problem::new(field, message)));
            }
        }
        response.warnings = Some(messages(&millrace_validation::warnings(&pipeline, Platform::Cluster)));
        (Outcome::Valid, response)
    }

    fn unserved(&self, pipeline: &LogPipeline) -> Option<Problem> {
        let is_served = match pipeline.spec.cluster {
            Some(_) => self.settings.is_cluster_wide(),
            None => self.settings.serves(&names::namespace(pipeline)),
        };
        let served = self.settings.namespaces.join(", ");
        let message = format!("Millrace is installed only for LogPipelines in {served}; see the chart's namespaces");
        (!is_served).then(|| Problem::new("metadata.namespace", message))
    }

    fn parse(&self, review: &Review, object: &DynamicObject) -> Result<LogPipeline, Problem> {
        let mut metadata = object.metadata.clone();
        if review.kind.kind == ClusterLogPipeline::kind(&()) {
            let stored = ClusterLogPipeline { metadata, spec: parse_spec(object)?, status: None };
            return Ok(stored.into_pipeline(Some(self.settings.namespace.clone())));
        }
        metadata.namespace.clone_from(&review.namespace);
        Ok(LogPipeline { metadata, spec: parse_spec(object)?, status: None })
    }

    /// Fails with the message for the author.
    async fn authorize(
        &self,
        review: &Review,
        permission: &Permission,
        namespace: Option<String>,
    ) -> Result<(), String> {
        let user = review.user_info.clone();
        let name = user.username.clone().unwrap_or_default();
        let place = namespace.clone().unwrap_or("the whole cluster".into());
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            groups: user.groups,
            uid: user.uid,
            extra: user.extra,
            resource_attributes: Some(permission.attributes(namespace)),
            ..SubjectAccessReviewSpec::default()
        };
        let request = SubjectAccessReview { spec, ..SubjectAccessReview::default() };
        match Api::all(self.client.clone()).create(&PostParams::default(), &request).await {
            Ok(SubjectAccessReview { status: Some(status), .. }) if status.allowed => Ok(()),
            Ok(_) => Err(format!("{name} may not {permission} in {place}, and so may not have a pipeline do it")),
            Err(error) => Err(format!("cannot check whether {name} may {permission}: {}", describe(&error))),
        }
    }
}

fn messages(problems: &[Problem]) -> Vec<String> {
    problems.iter().map(Problem::to_string).collect()
}

fn parse_spec<S: DeserializeOwned>(object: &DynamicObject) -> Result<S, Problem> {
    serde_path_to_error::deserialize(&object.data["spec"]).map_err(|error| {
        Problem::new(format!("spec.{}", error.path()), yaml::with_suggestion(&error.inner().to_string()))
    })
}

/// Scaling reads nothing and sends nothing anywhere new.
fn is_only_scaled(old: &LogPipeline, new: &LogPipeline) -> bool {
    let mut scaled = old.spec.clone();
    scaled.aggregator.replicas = new.spec.aggregator.replicas;
    scaled == new.spec
}

/// Each with the first field that needs it.
fn required_permissions(spec: &LogPipelineSpec) -> Vec<(String, Permission)> {
    // Aggregators are pods, with claims and connections of their author's choice, and sidecars change others' pods.
    let mut required = vec![("spec".to_owned(), Permission::ReadPodLogs), ("spec".to_owned(), Permission::CreatePods)];
    if let Some(at) = spec.sources.iter().position(|source| source.events.is_some()) {
        required.extend(
            ["events", "pods"].map(|resource| (format!("spec.sources[{at}].events"), Permission::List(resource))),
        );
    }
    if let Some(account) = spec.aggregator.service_account_name.clone() {
        required.push(("spec.aggregator.serviceAccountName".into(), Permission::UseAccount(account)));
    }
    for (field, credential) in spec.clone().credentials_mut() {
        let Some(secret) = credential.secret_key_ref.take() else { continue };
        let permission = Permission::ReadSecret(secret.name);
        if required.iter().all(|(_, known)| *known != permission) {
            required.push((field, permission));
        }
    }
    required
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{cluster_pipeline, pipeline};

    #[test]
    fn a_cluster_pipelines_author_needs_all_logs_and_the_secrets_of_the_operators_namespace() {
        let spec = "sources: [{name: a, stdout: {}}],
            sinks: [{name: b, elasticsearch: {hosts: ['http://e'], apiKey: {secretKeyRef: {name: store, key: k}}}}]";
        let needed = |pipeline: LogPipeline| {
            let all = required_permissions(&pipeline.spec).into_iter();
            all.map(|(_, permission)| (permission.namespace(&pipeline), permission)).collect::<Vec<_>>()
        };
        let system = || Some("system".to_owned());
        let secret = Permission::ReadSecret("store".into());
        let expected = [(None, Permission::ReadPodLogs), (system(), Permission::CreatePods), (system(), secret)];
        assert_eq!(needed(cluster_pipeline(spec)), expected);
        assert!(needed(pipeline(spec)).iter().all(|(namespace, _)| namespace.as_deref() == Some("shop")));
    }
}
