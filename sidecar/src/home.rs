use millrace_crds::{Injection, SharedFolder, StdoutMode, mounts};
use millrace_event::batch::{Envelope, Pod};
use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use crate::log_api::ApiServer;

/// The pod or host that a sidecar runs on.
#[derive(Clone, Debug, Default)]
pub struct Home {
    pub host: String,
    pub pod: Option<Pod>,
    pod_uid: Option<String>,
    /// In a pod, the folders that `file` sources can reach. A host has no such bound.
    pub shared: Option<Vec<SharedFolder>>,
    /// The folder that holds a folder of logs for each of the pod's containers.
    pod_logs: Option<PathBuf>,
    /// Where to get the containers' output if there is no such folder.
    pub(crate) log_api: Option<ApiServer>,
    /// The application's. The sidecar starts first, and must not take them.
    pub(crate) ports: Vec<i32>,
    /// How long the sidecar may take to end.
    pub deadline: Duration,
}

impl Home {
    /// A plain host. `pod_logs` is a folder of the kubelet's, named `NAMESPACE_POD_UID`.
    pub fn host(pod_logs: Option<PathBuf>) -> Self {
        let host = millrace_common::host_name();
        let folder = pod_logs.as_deref().and_then(Path::file_name).map(|name| name.to_string_lossy());
        let pod = folder.and_then(|name| {
            let [namespace, pod, _uid] = name.split('_').collect::<Vec<_>>()[..] else { return None };
            Some(Pod { namespace_name: namespace.into(), pod_name: pod.into(), host: host.clone(), ..Pod::default() })
        });
        Self { host, pod, pod_logs, deadline: Duration::from_secs(20), ..Self::default() }
    }

    /// A pod, as the webhook and the downward API describe it.
    pub fn pod(injection: &Injection, variable: impl Fn(&str) -> String) -> Self {
        let [namespace_name, pod_name, uid, node] = millrace_crds::POD_VARIABLES.map(|(name, _)| variable(name));
        Self {
            host: pod_name.clone(),
            pod: Some(Pod {
                namespace_name,
                pod_name,
                container_name: None,
                host: node,
                labels: injection.labels.clone(),
            }),
            pod_uid: Some(uid),
            shared: Some(injection.folders.clone()),
            pod_logs: (injection.stdout == Some(StdoutMode::NodeFolder)).then(|| mounts::POD_LOGS.into()),
            log_api: (injection.stdout == Some(StdoutMode::LogApi)).then(|| ApiServer {
                host: variable("KUBERNETES_SERVICE_HOST"),
                port: variable("KUBERNETES_SERVICE_PORT").parse().unwrap_or(443),
                containers: injection.containers.clone(),
            }),
            ports: injection.ports.clone(),
            deadline: Duration::from_secs(injection.grace_seconds.saturating_sub(2).max(2)),
        }
    }

    /// Whether the sidecar's own files go when it does.
    pub fn is_pod(&self) -> bool {
        self.pod_uid.is_some()
    }

    pub fn envelope(&self, source: &str) -> Envelope {
        Envelope { source: source.into(), host: self.host.clone(), kubernetes: self.pod.clone(), ..Envelope::default() }
    }

    /// Where a `stdout` source's files are, for a sidecar whose own folder is `own`.
    pub(crate) fn output_folder(&self, own: &Path, source: &str) -> Option<PathBuf> {
        self.pod_logs.clone().or(self.log_api.as_ref().map(|_| own.join("output").join(source)))
    }

    pub(crate) fn folder_of(&self, path: &Path) -> Option<&SharedFolder> {
        self.shared
            .iter()
            .flatten()
            .filter(|folder| path.starts_with(&folder.path))
            .max_by_key(|folder| folder.path.as_os_str().len())
    }

    /// Whether everything in this file's folder was written in the sidecar's own pod, rotated or not.
    pub(crate) fn begins_with_sidecar(&self, path: &Path) -> bool {
        self.folder_of(path).is_some_and(|folder| folder.claim.is_none())
    }

    /// What sets this file's ids apart from those of a file with the same inode elsewhere. A claim outlives its
    /// pods, and so its files' ids do.
    pub(crate) fn scope(&self, pipeline: &str, source: &str, path: &Path) -> Vec<u8> {
        let claim = self.folder_of(path).and_then(|folder| folder.claim.as_ref());
        let namespace = self.pod.as_ref().map_or("", |pod| &pod.namespace_name);
        [namespace, pipeline, source, claim.or(self.pod_uid.as_ref()).unwrap_or(&self.host)].join("\0").into_bytes()
    }
}
