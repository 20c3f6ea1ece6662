use millrace_common::disk::DiskError;
use millrace_crds::validation::Problem;
use millrace_queue::OpenError;
use millrace_sinks::contract::SetupError;
use millrace_sources::StartError;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Queue(#[from] OpenError),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error(transparent)]
    Invalid(#[from] Problem),
    #[error("source {0}: {1}")]
    Source(String, StartError),
    #[error("sink {0}: {1}")]
    Sink(String, SetupError),
    #[error("a sink could not go on; what it has not written stays in the queue")]
    SinkFailed,
    #[error("{0} events were not delivered")]
    Undelivered(u64),
    #[error("{0} events cannot be written yet; they are set aside, and the next run sends them")]
    Held(u64),
    #[error("a sink could not finish its files")]
    Unfinished,
}
