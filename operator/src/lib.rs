//! The operator. Every replica serves the `webhook`s; the one that holds the `lease` also runs the `reconcile`r.
//!
//! What decides is pure: `inject` makes a pod's patch, `reconcile::build` a pipeline's objects, and
//! `reconcile::status` its status. The modules around them fetch and apply.

mod inject;
mod lease;
mod log_access;
mod metrics;
mod names;
mod pki;
mod reconcile;
mod settings;
#[cfg(test)]
mod testing;
mod watch;
mod webhook;

pub use inject::{has_opted_out, needs, unmet};
pub use settings::Settings;

use kube::Client;
use millrace_transport::{admin, net::BindError};
use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};
use tokio_util::sync::CancellationToken;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}", describe(.0))]
    Cluster(#[from] kube::Error),
    #[error("cannot issue a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error(transparent)]
    Tls(#[from] millrace_transport::net::tls::TlsError),
    #[error(transparent)]
    Bind(#[from] BindError),
    #[error("the {kind} {name} exists and is not this pipeline's; delete it, or give the pipeline another name")]
    NameTaken { kind: String, name: String },
}

fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error { status.message.clone() } else { millrace_common::error_chain(error) }
}

fn has_code(error: &kube::Error, code: u16) -> bool {
    matches!(error, kube::Error::Api(status) if status.code == code)
}

pub struct Operator {
    client: Client,
    settings: Arc<Settings>,
    health: Arc<Health>,
}

#[derive(Default)]
struct Health(AtomicBool);

impl admin::Handler for Health {
    fn is_ready(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Operator {
    pub async fn connect(settings: Settings) -> Result<Self, Error> {
        Ok(Self { client: Client::try_default().await?, settings: settings.into(), health: Arc::default() })
    }

    /// Ready once the webhooks can answer for every pipeline.
    pub fn health(&self) -> Arc<dyn admin::Handler> {
        self.health.clone()
    }

    pub async fn run(self, stop: CancellationToken) -> Result<(), Error> {
        let Self { client, settings, health } = self;
        let admit = webhook::serve(client.clone(), settings.clone(), || health.0.store(true, Ordering::Relaxed));
        let lead = async {
            lease::lead(&client, &settings, &stop, || reconcile::run(client.clone(), settings.clone())).await;
            // The API server learns of our going a little later, and a pod that meets no webhook gets no sidecar.
            tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        };
        tokio::select! {
            failed = admit => failed,
            () = lead => Ok(()),
        }
    }
}
