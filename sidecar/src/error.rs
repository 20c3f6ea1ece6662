use millrace_common::disk::DiskError;
use millrace_queue::OpenError;
use millrace_sources::StartError;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot find the API server")]
    ApiServer(#[source] Box<kube::Error>),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Spool(#[from] OpenError),
    #[error("{} was written by a newer release; run that release, or give this one an empty folder", .0.display())]
    NewerJournal(PathBuf),
    #[error("source {0}: {1}")]
    Source(String, StartError),
}
