use millrace_crds::{Credential, CredentialKind, HasCredentials};
use std::path::Path;

use crate::disk::{DiskError, IoContext};

#[derive(Debug, thiserror::Error)]
pub enum CredentialError {
    #[error(transparent)]
    File(#[from] DiskError),
    #[error("the environment variable {0} is not set")]
    Variable(String),
    #[error("secretKeyRef works in a cluster only; on a host use file or env")]
    NeedsCluster,
}

/// The current value, without the byte order mark and line end that an editor or `echo` adds.
pub fn read(credential: &Credential) -> Result<String, CredentialError> {
    let value = match credential.kind() {
        Ok(CredentialKind::File(path)) => std::fs::read_to_string(path).io_context("read", Path::new(path))?,
        Ok(CredentialKind::Env(name)) => std::env::var(name).map_err(|_| CredentialError::Variable(name.clone()))?,
        _ => return Err(CredentialError::NeedsCluster),
    };
    Ok(value.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).into())
}

/// Fails if one of them is not there.
pub fn check_all(owner: &(impl HasCredentials + Clone)) -> Result<(), CredentialError> {
    owner.credentials().iter().try_for_each(|(_, credential)| match &credential.file {
        // A keytab is not text.
        Some(path) => Ok(std::fs::read(path).map(drop).io_context("read", Path::new(path))?),
        None => read(credential).map(drop),
    })
}
