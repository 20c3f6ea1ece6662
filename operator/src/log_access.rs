//! A short-lived token for the pod log API, which only sidecars mount.
//!
//! A token of the pod's own account would give the application the right as well. So each pipeline gets an account
//! of its own, once a pod of it needs one.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::{
    ByteString,
    api::{
        authentication::v1::{TokenRequest, TokenRequestSpec},
        core::v1::{Secret, ServiceAccount},
        rbac::v1::RoleBinding,
    },
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    core::NamespaceResourceScope,
};
use millrace_crds::LogPipeline;
use serde_json::{Value, json};

use crate::{Error, Settings, metrics, names, reconcile::is_ours};

const LIFETIME: SignedDuration = SignedDuration::from_hours(1);
/// What is left lets the operator be down for a while.
const RENEW_AFTER: SignedDuration = SignedDuration::from_mins(15);
pub const TOKEN: &str = "token";

async fn apply<K>(client: &Client, pipeline: &LogPipeline, mut object: Value) -> Result<K, Error>
where
    K: Resource<DynamicType = (), Scope = NamespaceResourceScope>
        + Clone
        + std::fmt::Debug
        + serde::de::DeserializeOwned,
{
    let api = Api::<K>::namespaced(client.clone(), &pipeline.namespace().unwrap_or_default());
    let name = names::log_access(pipeline);
    if api.get_metadata_opt(&name).await?.is_some_and(|existing| !is_ours(existing.meta(), pipeline)) {
        return Err(Error::NameTaken { kind: K::kind(&()).into(), name });
    }
    let annotations = object["annotations"].take();
    object.as_object_mut().map(|members| members.remove("annotations"));
    object["apiVersion"] = K::api_version(&()).into();
    object["kind"] = K::kind(&()).into();
    object["metadata"] = names::metadata(pipeline, name.clone());
    object["metadata"]["annotations"] = annotations;
    metrics::WRITES.with_label_values(&[&K::kind(&())]).inc();
    Ok(api.patch(&name, &PatchParams::apply(names::MANAGER).force(), &Patch::Apply(object)).await?)
}

/// Makes the account, its binding and a new token.
pub async fn grant(client: &Client, settings: &Settings, pipeline: &LogPipeline) -> Result<(), Error> {
    let namespace = pipeline.namespace().unwrap_or_default();
    let name = names::log_access(pipeline);
    apply::<ServiceAccount>(client, pipeline, json!({"automountServiceAccountToken": false})).await?;
    let role = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": format!("{}-log-reader", settings.name)});
    let binding =
        json!({"roleRef": role, "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": namespace}]});
    apply::<RoleBinding>(client, pipeline, binding).await?;
    let spec = TokenRequestSpec { expiration_seconds: Some(LIFETIME.as_secs()), ..TokenRequestSpec::default() };
    let request = TokenRequest { spec, ..TokenRequest::default() };
    let issued = Api::<ServiceAccount>::namespaced(client.clone(), &namespace)
        .create_token_request(&name, &PostParams::default(), &request)
        .await?;
    let token: Option<String> = issued.status.and_then(|status| status.token.into());
    let annotations = json!({"millrace.dev/renew-at": (Timestamp::now() + RENEW_AFTER).to_string()});
    let secret = json!({"annotations": annotations, "data": {TOKEN: ByteString(token.unwrap_or_default().into())}});
    apply::<Secret>(client, pipeline, secret).await.map(drop)
}
