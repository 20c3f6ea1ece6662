//! What the collector has lost. The count outlasts the process, and so does the fault that tells of the latest loss.

use millrace_common::alarm::Alarm;
use millrace_crds::report::{Component, FaultKind, LOSS_SHOWN_FOR};
use serde::{Deserialize, Serialize};
use std::time::{Duration, Instant, SystemTime};

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Losses {
    /// Of files, before they were read.
    pub bytes: u64,
    pub latest: Option<Loss>,
}

impl Losses {
    pub fn is_empty(&self) -> bool {
        self.latest.is_none()
    }
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Loss {
    /// Seconds since 1970.
    time: u64,
    part: Component,
    cause: String,
}

impl Loss {
    pub fn new(part: Component, cause: String) -> Self {
        Self { time: unix_seconds(), part, cause }
    }
}

pub fn unix_seconds() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub struct LossFault {
    pipeline: String,
    /// With the time at which it ends.
    raised: Option<(Alarm, Instant)>,
}

impl LossFault {
    pub fn new(pipeline: &str) -> Self {
        Self { pipeline: pipeline.into(), raised: None }
    }

    pub fn raise(&mut self, loss: &Loss) {
        let age = Duration::from_secs(unix_seconds().saturating_sub(loss.time));
        let Some(remaining) = LOSS_SHOWN_FOR.checked_sub(age) else { return };
        let alarm = match self.raised.take() {
            Some((alarm, _)) if *alarm.part() == loss.part => alarm,
            _ => Alarm::new(&self.pipeline, loss.part.clone()),
        };
        alarm.raise_as(FaultKind::Loss, &loss.cause);
        self.raised = Some((alarm, Instant::now() + remaining));
    }

    pub fn end(&self) -> Option<Instant> {
        self.raised.as_ref().map(|(_, end)| *end)
    }

    pub fn expire(&mut self) {
        self.raised.take_if(|(_, end)| *end <= Instant::now());
    }
}
