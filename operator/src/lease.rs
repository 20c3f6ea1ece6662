//! Leader election. Only this process's own clock is used, so nodes' clocks may differ.

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{MicroTime, ObjectMeta},
};
use kube::{Api, Client, api::PostParams};
use std::time::Duration;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::{Settings, metrics};

const DURATION: Duration = Duration::from_secs(15);
/// A leader that could not renew for this long stops, well before another may begin.
const RENEW_WITHIN: Duration = Duration::from_secs(10);
const PERIOD: Duration = Duration::from_secs(2);

struct Candidate {
    api: Api<Lease>,
    name: String,
    identity: String,
    /// The lease's version, and since when we have seen it unchanged.
    seen: (Option<String>, Instant),
}

/// Runs `work` whenever this replica holds the lease, until `stop`.
pub async fn lead<F: Future<Output = ()>>(
    client: &Client,
    settings: &Settings,
    stop: &CancellationToken,
    work: impl Fn() -> F,
) {
    let api = Api::namespaced(client.clone(), &settings.namespace);
    let mut candidate = Candidate {
        api,
        name: settings.name.clone(),
        identity: millrace_common::host_name(),
        seen: (None, Instant::now()),
    };
    let is_leader = metrics::LEADER.with_label_values::<&str>(&[]);
    stop.run_until_cancelled(async {
        loop {
            while !candidate.claim().await.is_ok_and(|is_ours| is_ours) {
                sleep(PERIOD).await;
            }
            tracing::info!("this replica is the leader");
            is_leader.set(1);
            tokio::select! { () = work() => {}, () = candidate.keep() => {} }
            is_leader.set(0);
            tracing::warn!("this replica is no longer the leader");
        }
    })
    .await;
    let _ = timeout(PERIOD, candidate.give_up()).await;
}

impl Candidate {
    /// Takes or renews the lease. The version in the update makes sure that only one replica can.
    async fn claim(&mut self) -> kube::Result<bool> {
        let fresh =
            || Lease { metadata: ObjectMeta { name: Some(self.name.clone()), ..ObjectMeta::default() }, spec: None };
        let mut lease = self.api.get_opt(&self.name).await?.unwrap_or_else(fresh);
        if lease.metadata.resource_version != self.seen.0 {
            self.seen = (lease.metadata.resource_version.clone(), Instant::now());
        }
        let holder = lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref());
        if holder.is_some_and(|holder| holder != self.identity) && self.seen.1.elapsed() < DURATION {
            return Ok(false);
        }
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(DURATION.as_secs() as i32),
            renew_time: Some(MicroTime(jiff::Timestamp::now())),
            ..LeaseSpec::default()
        });
        match lease.metadata.resource_version {
            Some(_) => self.api.replace(&self.name, &PostParams::default(), &lease).await.map(|_| true),
            None => self.api.create(&PostParams::default(), &lease).await.map(|_| true),
        }
    }

    /// Returns when the lease is lost, or may be.
    async fn keep(&mut self) {
        let mut deadline = Instant::now() + RENEW_WITHIN;
        loop {
            sleep(PERIOD).await;
            let asked = Instant::now();
            match tokio::time::timeout_at(deadline, self.claim()).await {
                Ok(Ok(true)) => deadline = asked + RENEW_WITHIN,
                Ok(Err(_)) if Instant::now() < deadline => {}
                _ => return,
            }
        }
    }

    async fn give_up(&self) -> kube::Result<()> {
        let mut lease = self.api.get(&self.name).await?;
        if lease.spec.take().is_some_and(|spec| spec.holder_identity.as_ref() == Some(&self.identity)) {
            self.api.replace(&self.name, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}
