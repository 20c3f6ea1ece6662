//! A short-lived token for the pod log API, which only sidecars mount.
//!
//! A token of the pod's own ServiceAccount would give the application the permission as well. So each pipeline gets
//! an account of its own, once a pod of it needs one.

use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{
        authentication::v1::{TokenRequest, TokenRequestSpec},
        core::v1::{ConfigMapProjection, Secret, ServiceAccount, VolumeProjection},
        rbac::v1::RoleBinding,
    },
};
use kube::{
    Api, Client,
    api::{DynamicObject, Patch, PatchParams, PostParams},
};
use millrace_crds::LogPipeline;
use std::time::Duration;

use crate::{
    error::Error,
    kinds::{Kind, Object},
    metrics, names, pki, rbac, secret_access,
    settings::Settings,
    volumes::{self, WhenMissing},
};

/// With its Secret, they are all named [`names::log_access`].
pub const WATCHED_KINDS: [Kind; 2] = [Kind::RoleBinding, Kind::ServiceAccount];
const TOKEN: &str = "token";

/// Makes the account, its binding and a new token.
pub async fn grant(client: &Client, settings: &Settings, pipeline: &LogPipeline) -> Result<(), Error> {
    apply(client, pipeline, service_account(pipeline).into()).await?;
    apply(client, pipeline, role_binding(pipeline, settings).into()).await?;
    let lifetime = settings.token_lifetime.0;
    let token = request_token(client, pipeline, lifetime).await?;
    // What is left lets the operator be down for a while.
    let renew_at = Timestamp::now() + lifetime / 4;
    apply(client, pipeline, secret(pipeline, token, renew_at).into()).await
}

/// The token and the cluster's certificate authority, in the pipeline's folder of a sidecar's identity volume.
pub fn projections(pipeline: &LogPipeline) -> [VolumeProjection; 2] {
    let items = |key: &str, file: &str| vec![volumes::item(key, format!("{}/{file}", pipeline.name()))];
    let cluster_ca = ConfigMapProjection {
        name: "kube-root-ca.crt".into(),
        items: Some(items("ca.crt", "cluster.crt")),
        optional: Some(true),
    };
    [
        volumes::secret_projection(&names::log_access(pipeline), items(TOKEN, "token"), WhenMissing::Start),
        VolumeProjection { config_map: Some(cluster_ca), ..VolumeProjection::default() },
    ]
}

fn service_account(pipeline: &LogPipeline) -> ServiceAccount {
    ServiceAccount {
        metadata: names::metadata(pipeline, names::log_access(pipeline)),
        automount_service_account_token: Some(false),
        ..ServiceAccount::default()
    }
}

fn role_binding(pipeline: &LogPipeline, settings: &Settings) -> RoleBinding {
    RoleBinding {
        metadata: names::metadata(pipeline, names::log_access(pipeline)),
        role_ref: rbac::role_ref("ClusterRole", format!("{}-log-reader", settings.name)),
        subjects: Some(vec![rbac::subject(names::namespace(pipeline), names::log_access(pipeline))]),
    }
}

fn secret(pipeline: &LogPipeline, token: String, renew_at: Timestamp) -> Secret {
    let mut metadata = names::metadata(pipeline, names::log_access(pipeline));
    metadata.annotations = Some([(pki::RENEW_AT.into(), renew_at.to_string())].into());
    Secret { metadata, data: Some([(TOKEN.into(), ByteString(token.into()))].into()), ..Secret::default() }
}

async fn request_token(client: &Client, pipeline: &LogPipeline, lifetime: Duration) -> Result<String, Error> {
    let spec = TokenRequestSpec { expiration_seconds: Some(lifetime.as_secs() as i64), ..TokenRequestSpec::default() };
    let request = TokenRequest { spec, ..TokenRequest::default() };
    let accounts = names::api::<ServiceAccount>(client, pipeline);
    let issued = accounts.create_token_request(&names::log_access(pipeline), &PostParams::default(), &request).await?;
    Ok(issued.status.map(|status| status.token).unwrap_or_default())
}

/// The webhook calls this too, in replicas that have no cache of the pipeline's objects.
async fn apply(client: &Client, pipeline: &LogPipeline, object: Object) -> Result<(), Error> {
    let kind = object.kind();
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &names::namespace(pipeline), &kind.api_resource());
    if let Some(existing) = secret_access::once_permitted(|| api.get_metadata_opt(object.name())).await?
        && !names::is_managed(&existing.metadata, pipeline)
    {
        return Err(Error::NameTaken { kind: kind.name().into(), name: object.name().into() });
    }
    metrics::count_write(kind.name());
    api.patch_metadata(object.name(), &PatchParams::apply(names::MANAGER).force(), &Patch::Apply(&object)).await?;
    Ok(())
}
