//! What the aggregators of a pipeline with an `events` source may do. Only they have a token.

use k8s_openapi::api::{
    core::v1::ServiceAccount,
    rbac::v1::{PolicyRule, Role, RoleBinding},
};
use millrace_crds::LogPipeline;

use crate::{
    kinds::{Kind, Object},
    names, rbac,
    settings::Settings,
};

/// All are named [`LogPipeline::event_access_name`].
pub const KINDS: [Kind; 3] = [Kind::RoleBinding, Kind::Role, Kind::ServiceAccount];

/// The operator can grant nothing in the whole cluster, so the chart has an account for the cluster pipelines.
pub fn account(pipeline: &LogPipeline, settings: &Settings) -> Option<String> {
    pipeline.reads_events().then(|| match pipeline.spec.cluster {
        Some(_) => format!("{}-events", settings.name),
        None => pipeline.event_access_name(),
    })
}

pub fn objects(pipeline: &LogPipeline, settings: &Settings) -> Vec<Object> {
    let Some(account) = account(pipeline, settings) else { return Vec::new() };
    let name = pipeline.event_access_name();
    let metadata = names::metadata(pipeline, name.clone());
    let texts = |words: &str| words.split(' ').map(String::from).collect::<Vec<_>>();
    let rule = |group, resources, verbs| PolicyRule {
        api_groups: Some(texts(group)),
        resources: Some(texts(resources)),
        verbs: texts(verbs),
        ..PolicyRule::default()
    };
    let own_lease = rule("coordination.k8s.io", "leases", "get create update patch");
    let rules =
        vec![rule("", "events pods", "list watch"), PolicyRule { resource_names: Some(texts(&name)), ..own_lease }];
    let binding = RoleBinding {
        metadata: metadata.clone(),
        role_ref: rbac::role_ref(Kind::Role.name(), name.clone()),
        subjects: Some(vec![rbac::subject(names::namespace(pipeline), account.clone())]),
    };
    let mut objects = vec![Role { metadata: metadata.clone(), rules: Some(rules) }.into(), binding.into()];
    if account == name {
        objects.push(ServiceAccount { metadata, ..ServiceAccount::default() }.into());
    }
    objects
}
