//! What the operator and the containers that it makes agree on.

use serde::{Deserialize, Serialize};
use std::{collections::BTreeMap, path::PathBuf};

use crate::report::SidecarSources;

/// The name of the injected container.
pub const SIDECAR_CONTAINER: &str = "millrace";
/// The variable that holds an [`Injection`] as JSON.
pub const INJECTION_VARIABLE: &str = "MILLRACE_INJECTION";
/// What is not known at admission: each variable and its field in the downward API.
pub const POD_VARIABLES: [(&str, &str); 4] = [
    ("MILLRACE_POD_NAMESPACE", "metadata.namespace"),
    ("MILLRACE_POD_NAME", "metadata.name"),
    ("MILLRACE_POD_UID", "metadata.uid"),
    ("MILLRACE_NODE_NAME", "spec.nodeName"),
];

pub const ADMIN_PORT: u16 = 24680;
pub const HOP_PORT: u16 = 24681;

/// Where things are mounted in Millrace's own containers.
pub mod mounts {
    pub const ROOT: &str = "/run/millrace";
    pub const DATA: &str = "/run/millrace/data";
    pub const CONFIG: &str = "/run/millrace/config";
    pub const POD_LOGS: &str = "/run/millrace/pod-logs";
    /// With a folder for each Secret that a pipeline names.
    pub const SECRETS: &str = "/run/millrace/secrets";
    /// With a folder for each pipeline: `ca.crt`, `tls.crt` and `tls.key`, and for the pod log API `token`
    /// and `cluster.crt`.
    pub const IDENTITY: &str = "/run/millrace/identity";

    /// Folders of a pod that hold tokens, the system, or Millrace's own files, and those above them.
    pub fn is_protected(folder: &std::path::Path) -> bool {
        const PROTECTED: [&str; 15] = [
            "/proc",
            "/sys",
            "/dev",
            "/etc",
            "/bin",
            "/sbin",
            "/lib",
            "/lib64",
            "/run/secrets",
            "/var/run/secrets",
            ROOT,
            "/usr/bin",
            "/usr/lib",
            "/usr/local/bin",
            "/millrace",
        ];
        PROTECTED
            .iter()
            .map(std::path::Path::new)
            .any(|protected| folder.starts_with(protected) || protected.starts_with(folder))
    }
}

/// On a pod, as a label or an annotation, `"false"` keeps the sidecar out.
pub const INJECT: &str = "millrace.dev/inject";
/// The annotation that holds an [`Injected`] as JSON.
pub const INJECTED: &str = "millrace.dev/injected";
/// The annotation that says why a pod that matched got no sidecar.
pub const NOT_INJECTED: &str = "millrace.dev/not-injected";
/// The label of the objects that belong to a pipeline. Its value is the pipeline's name.
pub const PIPELINE_LABEL: &str = "millrace.dev/pipeline";
/// On the pipeline that aggregators are given: those with persistent disks from this ordinal on take no more events.
pub const RETIRE_FROM: &str = "millrace.dev/retire-from";

/// The number at the end of the name of a StatefulSet's pod, or of its PersistentVolumeClaim.
pub fn ordinal(name: &str) -> Option<i32> {
    name.rsplit('-').next()?.parse().ok()
}

/// What the webhook tells a sidecar. It travels in the pod's own spec, so the sidecar waits for no other object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Injection {
    pub pipelines: Vec<InjectedPipeline>,
    pub labels: BTreeMap<String, String>,
    pub folders: Vec<SharedFolder>,
    pub stdout: Option<StdoutMode>,
    /// The pod's other containers, init containers included.
    pub containers: Vec<String>,
    /// The ports that those declare.
    pub ports: Vec<i32>,
    /// The pod's `terminationGracePeriodSeconds`.
    pub grace_seconds: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InjectedPipeline {
    pub name: String,
    #[serde(flatten)]
    pub sources: SidecarSources,
    /// `host:port` of the aggregators' headless Service.
    pub aggregators: String,
}

/// A folder of an application container that the sidecar sees at the same path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SharedFolder {
    pub path: PathBuf,
    /// The container that writes there, if only one can.
    pub container: Option<String>,
    /// The PersistentVolumeClaim behind it. Its files outlive the pod, and so must their events' ids.
    pub claim: Option<String>,
}

/// How a sidecar gets its pod's output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum StdoutMode {
    /// From the pod's own log folder on the node.
    NodeFolder,
    LogApi,
}

/// What a pod was given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Injected {
    /// For each pipeline, what it needed of the pod then. If it needs more now, only a new pod can have that.
    pub pipelines: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stdout: Option<StdoutMode>,
    /// Folders that could not be shared, each with the reason.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}
