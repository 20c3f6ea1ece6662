//! Kubernetes events and OOM kills. The aggregator that holds a Lease reads them, and keeps its place in that Lease.

mod checkpoint;
mod objects;
mod reader;

use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::OwnerReference};
use kube::{Api, Client, core::ObjectMeta};
use millrace_common::{alarm::Alarm, error_chain, lease::Election};
use millrace_crds::{
    EventsSource, LogPipeline,
    validation::{Checked, Platform, Problem},
};
use std::time::Duration;
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use crate::{
    contract::{Exit, SourceConfig, SourceTask, StartError, TaskSource},
    queue_writer::QueueWriter,
};
use checkpoint::CheckpointStore;
use reader::Reader;

const RETRY_AFTER: Duration = Duration::from_secs(2);

impl SourceConfig for EventsSource {
    fn validate(&self, _: Platform) -> Checked {
        Ok(())
    }

    fn as_task(&self) -> Option<&dyn TaskSource> {
        Some(self)
    }
}

impl TaskSource for EventsSource {
    fn start(&self, writer: QueueWriter) -> Result<SourceTask, StartError> {
        let definition = writer.definition().cloned().ok_or(Problem::from("runs only on aggregators"))?;
        Ok(SourceTask::spawn(|stop| async move {
            let alarm = writer.alarm();
            if let Some(client) = stop.run_until_cancelled(connect(&alarm)).await {
                take_turns(client, &writer, definition, alarm, &stop).await;
            }
            Exit::Success
        }))
    }
}

async fn connect(alarm: &Alarm) -> Client {
    loop {
        let describe = |error| format!("there is no way to a Kubernetes API server: {}", error_chain(&error));
        match alarm.watch(Client::try_default().await.map_err(describe)) {
            Some(client) => return client,
            None => tokio::time::sleep(RETRY_AFTER).await,
        }
    }
}

async fn take_turns(
    client: Client,
    writer: &QueueWriter,
    definition: watch::Receiver<LogPipeline>,
    alarm: Alarm,
    stop: &CancellationToken,
) {
    let pipeline = definition.borrow().clone();
    let namespace = pipeline.metadata.namespace.clone().unwrap_or_else(|| client.default_namespace().into());
    let leases = Api::<Lease>::namespaced(client.clone(), &namespace);
    // Blocking its owner's deletion would take a further permission.
    let owner = pipeline.owner_reference().map(|it| vec![OwnerReference { block_owner_deletion: None, ..it }]);
    let name = pipeline.event_access_name();
    let metadata = ObjectMeta { name: Some(name.clone()), owner_references: owner, ..ObjectMeta::default() };
    let election = Election::new(leases.clone(), metadata, millrace_common::host_name()).with_alarm(alarm.clone());
    let namespace = Some(namespace).filter(|_| pipeline.spec.cluster.is_none());
    let reader = Reader { client, namespace, definition, writer, store: CheckpointStore { leases, name }, alarm };

    // The Lease is given up only once the place is saved, so that the next reader repeats nothing.
    let reading = Mutex::new(());
    let has_finished = CancellationToken::new();
    let read = || async {
        let term = reading.lock().await;
        while !stop.is_cancelled() {
            if reader.alarm.watch(reader.read(stop).await).is_none() {
                stop.run_until_cancelled(tokio::time::sleep(RETRY_AFTER)).await;
            }
        }
        drop(term);
        std::future::pending().await
    };
    let finish = async {
        stop.cancelled().await;
        drop(reading.lock().await);
        has_finished.cancel();
    };
    tokio::join!(election.run(&has_finished, read), finish);
}
