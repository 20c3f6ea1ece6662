//! The webhooks' own certificate. The replicas share it through a Secret, and put its authority in the
//! webhook configurations, which the chart leaves without one.

use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Secret,
    },
};
use kube::{
    Api, Client, Resource,
    api::{Patch, PatchParams},
};
use millrace_common::alarm::Alarm;
use millrace_crds::report::Component;
use millrace_transport::net::tls;
use serde_json::{Value, json};
use std::{sync::Arc, time::Duration};
use tokio::sync::watch;
use tokio_rustls::rustls::ServerConfig;

use crate::{
    Error, Settings, has_code, names,
    pki::{self, Bundle, Holder},
};

const CHECK_EVERY: Duration = Duration::from_secs(10);
const RETRY_EVERY: Duration = Duration::from_millis(500);

pub fn keep(client: Client, settings: Arc<Settings>) -> watch::Receiver<Option<Arc<ServerConfig>>> {
    let (current, receiver) = watch::channel(None);
    tokio::spawn(async move {
        let alarm = Alarm::new("", Component::WebhookCertificate);
        loop {
            let config = match refresh(&client, &settings).await {
                // The other replica was quicker.
                Err(Error::Cluster(error)) if has_code(&error, 409) => None,
                result => alarm.watch(result),
            };
            let wait = if config.is_some() { CHECK_EVERY } else { RETRY_EVERY };
            config.map(|config| current.send_replace(Some(config.into())));
            tokio::time::sleep(wait).await;
        }
    });
    receiver
}

async fn refresh(client: &Client, settings: &Settings) -> Result<ServerConfig, Error> {
    let secrets = Api::<Secret>::namespaced(client.clone(), &settings.namespace);
    let name = format!("{}-webhook", settings.name);
    let now = Timestamp::now();
    let secret = secrets.get(&name).await?;
    let bundle = match Bundle::read(&secret) {
        Some(bundle) if !bundle.is_due(now) => bundle,
        old => {
            let holder = Holder { name: "tls", host: Some(format!("{}.{}.svc", settings.name, settings.namespace)) };
            let bundle = Bundle::issue(old.as_ref(), &[holder], settings.certificate_lifetime.0, now)?;
            let change = bundle.secret(json!({"resourceVersion": secret.metadata.resource_version}));
            secrets.patch(&name, &parameters(), &Patch::Merge(change)).await?;
            bundle
        }
    };
    let pem = |key: &str| bundle.pems.get(key).map_or("", String::as_str);
    let authority = json!(ByteString(pem(pki::AUTHORITY).into()));
    trust::<MutatingWebhookConfiguration>(client, &settings.name, &authority).await?;
    trust::<ValidatingWebhookConfiguration>(client, &settings.name, &authority).await?;
    Ok(tls::server_config(None, pem("tls.crt"), pem("tls.key"))?)
}

fn parameters() -> PatchParams {
    PatchParams { field_manager: Some(names::MANAGER.into()), ..PatchParams::default() }
}

async fn trust<K>(client: &Client, name: &str, authority: &Value) -> Result<(), Error>
where
    K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned + serde::Serialize,
{
    let api = Api::<K>::all(client.clone());
    let configuration = json!(api.get(name).await?);
    let behind = configuration["webhooks"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|webhook| webhook["clientConfig"]["caBundle"] != *authority);
    let changes: Vec<_> =
        behind.map(|webhook| json!({"name": webhook["name"], "clientConfig": {"caBundle": authority}})).collect();
    if !changes.is_empty() {
        api.patch(name, &parameters(), &Patch::Strategic(json!({"webhooks": changes}))).await?;
    }
    Ok(())
}
