//! The operator. Every replica serves the `webhook`s; the one that holds the lease also runs the `reconcile`r.
//!
//! What decides is pure: `inject` makes a pod's patch, `reconcile::build` a pipeline's objects, and
//! `reconcile::status` its status. The modules around them fetch and apply.

mod agent;
mod conditions;
mod constraints;
mod container;
mod ended_pods;
mod error;
mod event_access;
mod inject;
mod kinds;
mod log_access;
mod mesh;
mod metrics;
mod names;
mod pending_pods;
mod pki;
mod rbac;
mod reconcile;
mod requirements;
mod secret_access;
mod settings;
mod stored;
#[cfg(test)]
mod testing;
mod uninstall;
mod volumes;
mod watch;
mod webhook;

pub use conditions::{ConditionType, Reason, is_true};
pub use error::Error;
pub use requirements::{first_unmet, requirements};
pub use settings::Settings;
pub use uninstall::mark_pipelines as mark_uninstalled;

use kube::Client;
use millrace_transport::admin;
use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};
use tokio::sync::watch::Receiver;
use tokio_util::sync::CancellationToken;

use constraints::ConstraintCache;
use ended_pods::EndedPods;
use pending_pods::PendingPods;

/// The API server learns a little late that a replica is going, and a pod that meets no webhook gets no sidecar.
const SHUTDOWN_DELAY: Duration = Duration::from_secs(5);

pub struct Operator {
    client: Client,
    settings: Arc<Settings>,
    health: Arc<Health>,
}

/// What each replica knows of the cluster, for the webhooks and the reconciler alike.
#[derive(Clone)]
struct Cluster {
    client: Client,
    settings: Arc<Settings>,
    agent: Receiver<agent::Availability>,
    constraints: ConstraintCache,
    pending_pods: PendingPods,
    ended_pods: EndedPods,
}

#[derive(Default)]
struct Health {
    is_ready: AtomicBool,
}

impl admin::Handler for Health {
    fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }
}

impl Operator {
    pub async fn connect(settings: Settings) -> Result<Self, Error> {
        let client = Client::try_default().await?;
        Ok(Self { client, settings: settings.into(), health: Arc::default() })
    }

    /// Ready once the webhooks can answer for every pipeline.
    pub fn health(&self) -> Arc<dyn admin::Handler> {
        self.health.clone()
    }

    pub async fn run(self, stop: CancellationToken) -> Result<(), Error> {
        let Self { client, settings, health } = self;
        let on_ready = || health.is_ready.store(true, Ordering::Relaxed);
        let (agent, constraints, pending_pods) = tokio::join!(
            agent::watch_availability(client.clone(), settings.clone()),
            ConstraintCache::start(&client, &settings),
            PendingPods::start(&client, &settings),
        );
        let ended_pods = EndedPods::watch(&client, &settings);
        let cluster = Cluster { client, settings, agent, constraints, pending_pods, ended_pods };
        let webhooks = webhook::serve(cluster.clone(), on_ready);
        let reconciler = async {
            metrics::LEADER.with_label_values::<&str>(&[]).set(0);
            let api = kube::Api::namespaced(cluster.client.clone(), &cluster.settings.namespace);
            let lease = kube::core::ObjectMeta { name: Some(cluster.settings.name.clone()), ..Default::default() };
            let lead = || async {
                let _leading = metrics::Leading::begin();
                reconcile::run(cluster.clone()).await;
            };
            millrace_common::lease::Election::new(api, lease, millrace_common::host_name()).run(&stop, lead).await;
            tokio::time::sleep(SHUTDOWN_DELAY).await;
        };
        tokio::select! {
            failed = webhooks => failed,
            () = reconciler => Ok(()),
        }
    }
}
