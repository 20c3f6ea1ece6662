//! A fault that lasts: logged when it begins, now and then while it lasts, and when it ends.

use millrace_crds::report::{Component, Fault, FaultKind};
use prometheus::IntGauge;
use std::{
    collections::BTreeMap,
    fmt::{self, Display},
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use crate::lock;

const REMIND_EVERY: Duration = Duration::from_secs(60);
/// A fault that comes and goes with each request must not fill the log.
const QUIET_FOR: Duration = Duration::from_secs(5);

crate::metrics! {
    FAULT: IntGaugeVec = "millrace_fault", "1 while a part of a pipeline is failing. The log has the cause.", ["pipeline", "part"];
}

/// Many can have one pipeline and part, as an agent's pods do. The gauge is 1 while any of them is raised.
#[derive(Clone)]
pub struct Alarm(Arc<Shared>);

struct Shared {
    /// In the order in which they were made.
    id: u64,
    labels: Labels,
    part: Component,
    gauge: IntGauge,
    state: Mutex<State>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Labels {
    pipeline: String,
    part: String,
}

/// As a line of the log begins. Only an agent's pipelines have a namespace in their names, and it has many.
impl Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.pipeline.contains('/') {
            write!(f, "pipeline {}: ", self.pipeline)?;
        }
        f.write_str(&self.part)
    }
}

#[derive(Default)]
struct State {
    cause: Option<String>,
    logged: Option<(Instant, String)>,
    owes_all_clear: bool,
}

static NEXT_ID: AtomicU64 = AtomicU64::new(0);
/// The faults of those that are raised, by id. The gauges change only under this lock.
static RAISED: Mutex<BTreeMap<Labels, BTreeMap<u64, Fault>>> = Mutex::new(BTreeMap::new());

impl Shared {
    fn list(&self, fault: Fault) {
        let mut raised = lock(&RAISED);
        raised.entry(self.labels.clone()).or_default().insert(self.id, fault);
        self.gauge.set(1);
    }

    fn unlist(&self) {
        let mut raised = lock(&RAISED);
        let Some(faults) = raised.get_mut(&self.labels) else { return };
        faults.remove(&self.id);
        if faults.is_empty() {
            raised.remove(&self.labels);
            self.gauge.set(0);
        }
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        if lock(&self.state).cause.is_some() {
            self.unlist();
        }
    }
}

/// What is failing now in this process's part of a pipeline. The first of each part and kind comes before any
/// second, so that a list that is cut short has every kind of trouble.
pub fn faults(pipeline: &str) -> Vec<Fault> {
    let mut all = Vec::new();
    for (_, faults) in lock(&RAISED).iter().filter(|(labels, _)| labels.pipeline == pipeline) {
        let mut kinds = Vec::new();
        for (&id, fault) in faults {
            let is_repeat = kinds.contains(&fault.kind());
            if !is_repeat {
                kinds.push(fault.kind());
            }
            all.push(((is_repeat, id), fault.clone()));
        }
    }
    all.sort_by_key(|(order, _)| *order);
    all.into_iter().map(|(_, fault)| fault).collect()
}

impl Alarm {
    pub fn new(pipeline: &str, part: Component) -> Self {
        let labels = Labels { pipeline: pipeline.into(), part: part.to_string() };
        let gauge = FAULT.with_label_values(&[pipeline, &labels.part]);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Shared { id, labels, part, gauge, state: Mutex::default() }))
    }

    pub fn raise(&self, cause: impl Display) {
        self.raise_as(FaultKind::Other, cause);
    }

    pub fn raise_as(&self, kind: FaultKind, cause: impl Display) {
        let cause = cause.to_string();
        let mut state = lock(&self.0.state);
        let is_due = |(at, logged): &(Instant, String)| {
            at.elapsed() >= if *logged == cause && state.owes_all_clear { REMIND_EVERY } else { QUIET_FOR }
        };
        if state.logged.as_ref().is_none_or(is_due) {
            tracing::warn!("{}: {cause}", self.0.labels);
            state.logged = Some((Instant::now(), cause.clone()));
            state.owes_all_clear = true;
        }
        self.0.list(Fault::new(self.0.part.clone(), kind, cause.clone()));
        state.cause = Some(cause);
    }

    pub fn clear(&self) {
        let mut state = lock(&self.0.state);
        if state.cause.take().is_none() {
            return;
        }
        if std::mem::take(&mut state.owes_all_clear) {
            tracing::info!("{}: working again", self.0.labels);
        }
        self.0.unlist();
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
        lock(&self.0.state).cause.clone()
    }

    pub fn part(&self) -> &Component {
        &self.0.part
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn output(pipeline: &str) -> Alarm {
        Alarm::new(pipeline, Component::Source("output".into()))
    }

    #[test]
    fn the_gauge_is_one_while_any_alarm_of_its_part_is_raised() {
        let gauge = || FAULT.with_label_values(&["shop/gauge", "source output"]).get();
        let [cleared, dropped, last] = std::array::from_fn(|_| output("shop/gauge"));
        for alarm in [&cleared, &dropped, &last, &last] {
            alarm.raise("cannot read");
        }
        cleared.clear();
        assert_eq!(gauge(), 1);
        drop(dropped);
        assert_eq!(gauge(), 1);
        assert_eq!(faults("shop/gauge").len(), 1);
        last.clear();
        assert_eq!(gauge(), 0);
        assert_eq!(faults("shop/gauge"), []);
    }

    #[test]
    fn the_faults_of_many_pods_crowd_out_no_other() {
        let pods: Vec<_> = (0..50).map(|_| output("shop/crowd")).collect();
        pods.iter().for_each(|alarm| alarm.raise("pod"));
        let loss = output("shop/crowd");
        loss.raise_as(FaultKind::Loss, "loss");
        let checkpoint = Alarm::new("shop/crowd", Component::Checkpoint);
        checkpoint.raise("checkpoint");
        let causes: Vec<_> = faults("shop/crowd").into_iter().map(|fault| fault.cause).collect();
        assert_eq!(causes[..4], ["pod", "loss", "checkpoint", "pod"]);
    }

    #[test]
    fn the_log_names_only_a_pipeline_that_has_a_namespace() {
        assert_eq!(output("shop/logs").0.labels.to_string(), "pipeline shop/logs: source output");
        assert_eq!(output("logs").0.labels.to_string(), "source output");
    }
}
