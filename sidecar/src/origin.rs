//! Whose logs are read. Each file set has an origin of its own, so one tailer can read for many pods.

use millrace_crds::SharedFolder;
use millrace_event::batch::{Envelope, Pod};
use std::path::{Path, PathBuf};

/// A pod or a plain host.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub host: String,
    pub pod: Option<Pod>,
    /// Known to a sidecar that runs in the pod.
    pub(crate) pod_uid: Option<String>,
    /// In a pod, the folders that `file` sources can reach. A host has no such bound.
    pub(crate) shared_folders: Option<Vec<SharedFolder>>,
    pub(crate) container_logs: Option<ContainerLogs>,
}

/// Where the output of a pod's containers comes from.
#[derive(Clone, Debug)]
pub enum ContainerLogs {
    /// The kubelet's folder for the pod, which has a folder for each container.
    Folder(PathBuf),
    Api(ApiServer),
}

#[derive(Clone, Debug)]
pub struct ApiServer {
    pub host: String,
    pub port: u16,
    /// The pod's other containers.
    pub containers: Vec<String>,
}

impl Origin {
    pub fn host(host: String) -> Self {
        Self { host, ..Self::default() }
    }

    /// The pod that the kubelet of `host` keeps `folder` for. Its name is `NAMESPACE_POD_UID`.
    pub fn pod_log_folder(host: String, folder: PathBuf) -> Self {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let pod = match name.split('_').collect::<Vec<_>>()[..] {
            [namespace, pod, _uid] => Some(Pod {
                namespace_name: namespace.into(),
                pod_name: pod.into(),
                host: host.clone(),
                ..Pod::default()
            }),
            _ => None,
        };
        Self { host, pod, container_logs: Some(ContainerLogs::Folder(folder)), ..Self::default() }
    }

    pub fn envelope(&self, source: &str) -> Envelope {
        Envelope { source: source.into(), host: self.host.clone(), kubernetes: self.pod.clone(), ..Envelope::default() }
    }

    pub(crate) fn log_api(&self) -> Option<&ApiServer> {
        match &self.container_logs {
            Some(ContainerLogs::Api(server)) => Some(server),
            _ => None,
        }
    }

    /// Where a `stdout` source's files are.
    pub(crate) fn container_log_folder(&self, data_folder: &Path, source: &str) -> Option<PathBuf> {
        match self.container_logs.as_ref()? {
            ContainerLogs::Folder(folder) => Some(folder.clone()),
            ContainerLogs::Api(_) => Some(data_folder.join("output").join(source)),
        }
    }

    /// The innermost shared folder that holds `path`.
    pub(crate) fn shared_folder(&self, path: &Path) -> Option<&SharedFolder> {
        let above = self.shared_folders.iter().flatten().filter(|folder| path.starts_with(&folder.path));
        above.max_by_key(|folder| folder.path.as_os_str().len())
    }

    /// Whether `path` is on a volume that began with the pod.
    pub(crate) fn is_on_ephemeral_volume(&self, path: &Path) -> bool {
        self.shared_folder(path).is_some_and(|folder| folder.claim.is_none())
    }

    pub(crate) fn is_on_claim(&self, path: &Path) -> bool {
        self.shared_folder(path).is_some_and(|folder| folder.claim.is_some())
    }

    /// What sets this file's ids apart from those of a file with the same inode elsewhere. A PersistentVolumeClaim
    /// outlives its pods, and so its files' ids do.
    pub(crate) fn id_scope(&self, pipeline: &str, source: &str, path: &Path) -> Vec<u8> {
        let volume = self.shared_folder(path).and_then(|folder| folder.claim.as_ref());
        let owner = volume.or(self.pod_uid.as_ref()).unwrap_or(&self.host);
        let namespace = self.pod.as_ref().map_or("", |pod| &pod.namespace_name);
        [namespace, pipeline, source, owner].join("\0").into_bytes()
    }
}
