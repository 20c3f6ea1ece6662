//! The operator has no permission for Secrets at large. For each pipeline it grants itself those for the two that it
//! makes, and the chart's admission policy lets it grant nothing else.

use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding};
use millrace_crds::LogPipeline;
use std::time::Duration;

use crate::{
    error::is_forbidden,
    kinds::{Kind, Object},
    names, rbac,
    settings::Settings,
};

const TRIES: usize = 20;
const RETRY_AFTER: Duration = Duration::from_millis(50);

pub fn objects(pipeline: &LogPipeline, settings: &Settings) -> [Object; 2] {
    let metadata = names::metadata(pipeline, names::secret_access(pipeline));
    let rule = PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec!["secrets".into()]),
        resource_names: Some(vec![names::main(pipeline), names::log_access(pipeline)]),
        verbs: ["get", "create", "patch", "delete"].map(Into::into).into(),
        non_resource_urls: None,
    };
    let binding = RoleBinding {
        metadata: metadata.clone(),
        role_ref: rbac::role_ref(Kind::Role.name(), names::secret_access(pipeline)),
        subjects: Some(vec![rbac::subject(settings.namespace.clone(), settings.name.clone())]),
    };
    [Role { metadata, rules: Some(vec![rule]) }.into(), binding.into()]
}

/// The API server takes a moment to learn of a new binding.
pub async fn once_permitted<T, F: Future<Output = kube::Result<T>>>(request: impl Fn() -> F) -> kube::Result<T> {
    for _ in 1..TRIES {
        match request().await {
            Err(error) if is_forbidden(&error) => {}
            answer => return answer,
        }
        tokio::time::sleep(RETRY_AFTER).await;
    }
    request().await
}
