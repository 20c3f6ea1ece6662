//! A fault that lasts: logged when it begins, now and then while it lasts, and when it ends.

use millrace_crds::report::{Component, Fault, FaultKind};
use prometheus::IntGauge;
use std::{
    fmt::Display,
    sync::{Arc, Mutex, Weak},
    time::{Duration, Instant},
};

use crate::lock;

const REMIND_EVERY: Duration = Duration::from_secs(60);
/// A fault that comes and goes with each request must not fill the log.
const QUIET_FOR: Duration = Duration::from_secs(5);

crate::metrics! {
    FAULT: IntGaugeVec = "millrace_fault", "1 while a part of a pipeline is failing. The log has the cause.", ["pipeline", "part"];
}

#[derive(Clone)]
pub struct Alarm {
    part: Arc<Component>,
    gauge: IntGauge,
    state: Arc<Mutex<State>>,
}

struct State {
    pipeline: String,
    part: Component,
    gauge: IntGauge,
    cause: Option<String>,
    kind: FaultKind,
    logged: Option<(Instant, String)>,
    owes_all_clear: bool,
}

impl Drop for State {
    fn drop(&mut self) {
        if self.cause.is_some() {
            self.gauge.set(0);
        }
    }
}

static ALL: Mutex<Vec<Weak<Mutex<State>>>> = Mutex::new(Vec::new());

/// What is failing now in this process's part of a pipeline.
pub fn faults(pipeline: &str) -> Vec<Fault> {
    let all: Vec<_> = lock(&ALL).iter().filter_map(Weak::upgrade).collect();
    let fault = |state: &State| {
        if state.pipeline != pipeline {
            return None;
        }
        Some(Fault::new(state.part.clone(), state.kind, state.cause.clone()?))
    };
    all.iter().filter_map(|state| fault(&lock(state))).collect()
}

impl Alarm {
    pub fn new(pipeline: &str, part: Component) -> Self {
        let gauge = FAULT.with_label_values(&[pipeline, &part.to_string()]);
        let state = Arc::new(Mutex::new(State {
            pipeline: pipeline.into(),
            part: part.clone(),
            cause: None,
            kind: FaultKind::Other,
            logged: None,
            owes_all_clear: false,
            gauge: gauge.clone(),
        }));
        let mut all = lock(&ALL);
        all.retain(|state| state.strong_count() > 0);
        all.push(Arc::downgrade(&state));
        Self { part: part.into(), gauge, state }
    }

    pub fn raise(&self, cause: impl Display) {
        self.raise_as(FaultKind::Other, cause);
    }

    pub fn raise_as(&self, kind: FaultKind, cause: impl Display) {
        let cause = cause.to_string();
        let mut state = lock(&self.state);
        let is_due = |(at, logged): &(Instant, String)| {
            at.elapsed() >= if *logged == cause && state.owes_all_clear { REMIND_EVERY } else { QUIET_FOR }
        };
        if state.logged.as_ref().is_none_or(is_due) {
            tracing::warn!("{}: {cause}", self.part);
            state.logged = Some((Instant::now(), cause.clone()));
            state.owes_all_clear = true;
        }
        state.cause = Some(cause);
        state.kind = kind;
        self.gauge.set(1);
    }

    pub fn clear(&self) {
        let mut state = lock(&self.state);
        if state.cause.take().is_none() {
            return;
        }
        if std::mem::take(&mut state.owes_all_clear) {
            tracing::info!("{}: working again", self.part);
        }
        self.gauge.set(0);
    }

    /// Raises or clears, and passes on the value.
    pub fn watch<T>(&self, result: Result<T, impl Display>) -> Option<T> {
        match &result {
            Ok(_) => self.clear(),
            Err(cause) => self.raise(cause),
        }
        result.ok()
    }

    pub fn cause(&self) -> Option<String> {
        lock(&self.state).cause.clone()
    }

    pub fn part(&self) -> &Component {
        &self.part
    }
}
