//! The volumes of sidecars, agents and aggregators, and the credentials that are mounted through them.

use k8s_openapi::api::core::v1::{
    EmptyDirVolumeSource, HostPathVolumeSource, KeyToPath, ProjectedVolumeSource, SecretProjection, Volume,
    VolumeMount, VolumeProjection,
};
use millrace_crds::{Credential, HasCredentials, Sink, Source, mounts};
use std::collections::BTreeSet;

/// What a pod does while a Secret or a key that it mounts is missing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WhenMissing {
    /// It starts without those files, so that logging holds up no application.
    Start,
    /// It waits and says why, and the pods that it is to replace go on running.
    Wait,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecretKey {
    pub secret: String,
    pub key: String,
}

pub type SecretKeys = BTreeSet<SecretKey>;

impl SecretKey {
    /// Within the volume at [`mounts::SECRETS`].
    fn path(&self) -> String {
        format!("{}/{}", self.secret, self.key)
    }
}

/// Points the sources' credentials at the files where their Secrets are mounted, and returns the keys to mount.
pub fn mount_source_credentials<'a>(sources: impl IntoIterator<Item = &'a mut Source>) -> SecretKeys {
    let credentials = sources.into_iter().flat_map(Source::credentials_mut);
    credentials.filter_map(|(_, credential)| mount_credential(credential)).collect()
}

/// The same for sinks.
pub fn mount_sink_credentials(sinks: &mut [Sink]) -> SecretKeys {
    let credentials = sinks.iter_mut().flat_map(Sink::credentials_mut);
    credentials.filter_map(|(_, credential)| mount_credential(credential)).collect()
}

fn mount_credential(credential: &mut Credential) -> Option<SecretKey> {
    let reference = credential.secret_key_ref.take()?;
    let key = SecretKey { secret: reference.name, key: reference.key };
    credential.file = Some(format!("{}/{}", mounts::SECRETS, key.path()));
    Some(key)
}

/// One volume with just these keys.
pub fn secrets(name: &str, keys: &SecretKeys, when_missing: WhenMissing) -> Volume {
    let project = |key: &SecretKey| secret_projection(&key.secret, vec![item(&key.key, key.path())], when_missing);
    projected(name, keys.iter().map(project).collect())
}

pub fn projected(name: &str, sources: Vec<VolumeProjection>) -> Volume {
    let source = ProjectedVolumeSource { sources: Some(sources), default_mode: None };
    Volume { name: name.into(), projected: Some(source), ..Volume::default() }
}

pub fn secret_projection(secret: &str, items: Vec<KeyToPath>, when_missing: WhenMissing) -> VolumeProjection {
    let optional = when_missing == WhenMissing::Start;
    let projection = SecretProjection { name: secret.into(), items: Some(items), optional: Some(optional) };
    VolumeProjection { secret: Some(projection), ..VolumeProjection::default() }
}

pub fn item(key: &str, path: String) -> KeyToPath {
    KeyToPath { key: key.into(), path, mode: None }
}

pub fn empty_dir(name: &str) -> Volume {
    Volume { name: name.into(), empty_dir: Some(EmptyDirVolumeSource::default()), ..Volume::default() }
}

pub fn host_folder(name: &str, path: &str) -> Volume {
    let source = HostPathVolumeSource { path: path.into(), type_: Some("DirectoryOrCreate".into()) };
    Volume { name: name.into(), host_path: Some(source), ..Volume::default() }
}

pub fn mount(volume: &str, path: &str) -> VolumeMount {
    VolumeMount { name: volume.into(), mount_path: path.into(), ..VolumeMount::default() }
}
