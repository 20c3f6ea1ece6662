//! Where the sidecar itself runs.

use millrace_crds::{InjectedPipeline, Injection, StdoutMode, mounts};
use millrace_event::batch::Pod;
use std::{path::PathBuf, sync::Arc, time::Duration};

use crate::origin::{ApiServer, ContainerLogs, Origin, further_fields, own_container};

const HOST_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placement {
    /// The sidecar's own files go when it does.
    Pod,
    /// The next start finds the files and the checkpoint.
    Host,
}

#[derive(Clone, Debug)]
pub struct Environment {
    pub origin: Arc<Origin>,
    pub(crate) placement: Placement,
    /// The sidecar starts first, and must not take these.
    pub(crate) application_ports: Vec<i32>,
    pub(crate) shutdown_timeout: Duration,
}

impl Environment {
    /// A plain host. `pod_logs` is a folder of the kubelet's, named `NAMESPACE_POD_UID`.
    pub fn host(pod_logs: Option<PathBuf>) -> Self {
        let host = millrace_common::host_name();
        Self::outside_pod(match pod_logs {
            Some(folder) => Origin::pod_log_folder(host, folder),
            None => Origin::host(host),
        })
    }

    pub(crate) fn outside_pod(origin: Origin) -> Self {
        Self {
            origin: origin.into(),
            placement: Placement::Host,
            application_ports: Vec::new(),
            shutdown_timeout: HOST_SHUTDOWN_TIMEOUT,
        }
    }

    /// A pod, as the webhook and the downward API describe it.
    pub fn pod(injection: &Injection, pipeline: &InjectedPipeline, variable: impl Fn(&str) -> String) -> Self {
        let [namespace_name, pod_name, uid, node] = millrace_crds::POD_VARIABLES.map(|(name, _)| variable(name));
        let container_logs = injection.stdout.filter(|_| !pipeline.leaves_output_to_agent).map(|mode| match mode {
            StdoutMode::NodeFolder => ContainerLogs::Folder(mounts::POD_LOGS.into()),
            StdoutMode::LogApi => ContainerLogs::Api(ApiServer {
                host: variable("KUBERNETES_SERVICE_HOST"),
                port: variable("KUBERNETES_SERVICE_PORT").parse().unwrap_or(443),
                containers: injection.containers.clone(),
                init_containers: injection.init_containers.clone(),
            }),
        });
        let labels = injection.labels.clone();
        let more = further_fields(&uid, injection.workload.as_ref());
        let origin = Origin {
            host: pod_name.clone(),
            pod: Some(Pod { namespace_name, pod_name, host: node, labels, more, ..Pod::default() }),
            pod_uid: Some(uid),
            shared_folders: Some(injection.folders.clone()),
            container_logs,
            images: injection.images.clone(),
            skipped_containers: own_container(),
        };
        Self {
            origin: origin.into(),
            placement: Placement::Pod,
            application_ports: injection.ports.clone(),
            // It must have ended by itself before the kubelet kills it.
            shutdown_timeout: Duration::from_secs(injection.grace_seconds.saturating_sub(2).max(2)),
        }
    }
}
