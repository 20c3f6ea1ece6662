//! The webhooks' own certificate. The replicas share it through a Secret, and put its certificate authority in the
//! webhook configurations, which the chart leaves without one.

use hyper::StatusCode;
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{
            MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
        },
        core::v1::Secret,
    },
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
};
use kube::{
    Api, Client, Resource,
    api::{Patch, PatchParams},
};
use millrace_common::alarm::Alarm;
use millrace_crds::report::Component;
use millrace_transport::net::tls;
use serde::de::DeserializeOwned;
use serde_json::json;
use std::{fmt::Debug, sync::Arc, time::Duration};
use tokio::sync::watch;
use tokio_rustls::rustls::ServerConfig;

use crate::{
    error::{Error, status_code},
    names,
    pki::{Bundle, CertificateRequest, Identity},
    settings::Settings,
};

const CHECK_INTERVAL: Duration = Duration::from_secs(10);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

/// The receiver has `None` until there is a certificate that the API server trusts.
pub fn keep_current(client: Client, settings: Arc<Settings>) -> watch::Receiver<Option<Arc<ServerConfig>>> {
    let (current, receiver) = watch::channel(None);
    tokio::spawn(async move {
        let alarm = Alarm::new("", Component::WebhookCertificate);
        loop {
            let wait = match refresh(&client, &settings).await {
                Ok(config) => {
                    alarm.clear();
                    current.send_replace(Some(config.into()));
                    CHECK_INTERVAL
                }
                // The other replica was quicker.
                Err(Error::Cluster(error)) if status_code(&error) == Some(StatusCode::CONFLICT) => RETRY_INTERVAL,
                Err(error) => {
                    alarm.raise(error);
                    RETRY_INTERVAL
                }
            };
            tokio::time::sleep(wait).await;
        }
    });
    receiver
}

async fn refresh(client: &Client, settings: &Settings) -> Result<ServerConfig, Error> {
    let bundle = load_or_issue(client, settings).await?;
    let ca = ByteString(bundle.ca_certificate().into());
    set_ca_bundle::<MutatingWebhookConfiguration>(client, &settings.name, &ca).await?;
    set_ca_bundle::<ValidatingWebhookConfiguration>(client, &settings.name, &ca).await?;
    Ok(tls::server_config(None, bundle.certificate(Identity::Webhook), bundle.key(Identity::Webhook))?)
}

async fn load_or_issue(client: &Client, settings: &Settings) -> Result<Bundle, Error> {
    let secrets = Api::<Secret>::namespaced(client.clone(), &settings.namespace);
    let name = format!("{}-webhook", settings.name);
    let secret = secrets.get(&name).await?;
    let now = Timestamp::now();
    let old = match Bundle::from_secret(&secret) {
        Some(bundle) if !bundle.is_due(now) => return Ok(bundle),
        old => old,
    };
    let host = format!("{}.{}.svc", settings.name, settings.namespace);
    let request = CertificateRequest { identity: Identity::Webhook, host: Some(host) };
    let bundle = Bundle::issue(old.as_ref(), &[request], settings.certificate_lifetime.0, now)?;
    // With the version, only one replica's certificate is stored.
    let metadata = ObjectMeta { resource_version: secret.metadata.resource_version, ..ObjectMeta::default() };
    secrets.patch(&name, &patch_parameters(), &Patch::Merge(bundle.to_secret(metadata))).await?;
    Ok(bundle)
}

fn patch_parameters() -> PatchParams {
    PatchParams { field_manager: Some(names::MANAGER.into()), ..PatchParams::default() }
}

trait WebhookConfiguration: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned {
    /// Each webhook's name, and how the API server calls it.
    fn into_clients(self) -> Vec<(String, WebhookClientConfig)>;
}

impl WebhookConfiguration for MutatingWebhookConfiguration {
    fn into_clients(self) -> Vec<(String, WebhookClientConfig)> {
        self.webhooks.into_iter().flatten().map(|webhook| (webhook.name, webhook.client_config)).collect()
    }
}

impl WebhookConfiguration for ValidatingWebhookConfiguration {
    fn into_clients(self) -> Vec<(String, WebhookClientConfig)> {
        self.webhooks.into_iter().flatten().map(|webhook| (webhook.name, webhook.client_config)).collect()
    }
}

async fn set_ca_bundle<K: WebhookConfiguration>(client: &Client, name: &str, ca: &ByteString) -> Result<(), Error> {
    let api = Api::<K>::all(client.clone());
    let mut changes = Vec::new();
    for (webhook, config) in api.get(name).await?.into_clients() {
        if config.ca_bundle.as_ref() != Some(ca) {
            // Not the typed webhook, whose required fields would overwrite the chart's.
            changes.push(json!({"name": webhook, "clientConfig": {"caBundle": ca}}));
        }
    }
    if !changes.is_empty() {
        api.patch(name, &patch_parameters(), &Patch::Strategic(json!({"webhooks": changes}))).await?;
    }
    Ok(())
}
