//! One answer of `millrace why`.

use serde::Serialize;

/// Scripts match these names in the JSON output.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum Cause {
    Arriving,
    NoMatch,
    OptedOut,
    OlderThanPipeline,
    NotInjected,
    NeedsNewPod,
    FolderNotShared,
    PipelineNotReady,
    SidecarNotRunning,
    NoFileMatches,
    Unreadable,
    SidecarFailing,
    NothingWritten,
    Lost,
    DroppedByTransform,
    NoSinkWantsThem,
    SinkDown,
    AggregatorFailing,
    MappingMismatch,
    Held,
    DeadLetters,
    Unknown,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub pipeline: Option<String>,
    pub cause: Cause,
    pub message: String,
    pub remedy: Option<&'static str>,
}

impl Finding {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { pipeline: None, cause, message: message.into(), remedy: None }
    }

    pub fn with_remedy(self, remedy: &'static str) -> Self {
        Self { remedy: Some(remedy), ..self }
    }
}
