//! Counts and shows what is stored, but not where people will look for it. Names of fields are events' text, so they
//! are left to a query.

use millrace_common::{alarm::Alarm, lock, metrics::prometheus::IntCounter};
use millrace_crds::{
    ElasticsearchSink,
    report::{Component, FaultKind},
};
use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use super::{index::Presence, mapping::Misfit};
use crate::contract::SinkEnvironment;

/// A fault ends with the first request that comes this long after it was last raised.
const SHOWN_FOR: Duration = Duration::from_secs(600);
/// Its cause names an index, and each change of that would be a line in the log.
const CAUSE_KEPT_FOR: Duration = Duration::from_secs(60);

millrace_common::metrics! {
    MISFITS: IntCounterVec = "millrace_sink_misfit_events_total", "Delivered events with a value that a search does not find under its own field.", ["pipeline", "sink", "reason"];
    MISDATED: IntCounterVec = "millrace_sink_misdated_events_total", "Delivered events whose own time was too odd to choose their index.", ["pipeline", "sink"];
}

pub struct Findings {
    wants_data_stream: bool,
    conflicts: IntCounter,
    overflows: IntCounter,
    pub misdated: IntCounter,
    field_types: Fault,
    field_limits: Fault,
    indices: Fault,
}

struct Fault {
    alarm: Alarm,
    raised_at: Mutex<Option<Instant>>,
}

impl Fault {
    fn new(environment: &SinkEnvironment, what: &str) -> Self {
        let part = Component::Other(format!("{what} of sink {}", environment.name));
        Self { alarm: Alarm::new(&environment.pipeline, part), raised_at: Mutex::default() }
    }

    fn raise(&self, cause: String) {
        let mut raised_at = lock(&self.raised_at);
        if raised_at.is_none_or(|at| at.elapsed() >= CAUSE_KEPT_FOR) {
            *raised_at = Some(Instant::now());
            self.alarm.raise_as(FaultKind::Mapping, cause);
        }
    }

    fn clear_if_over(&self) {
        let mut raised_at = lock(&self.raised_at);
        if raised_at.take_if(|at| at.elapsed() >= SHOWN_FOR).is_some() {
            self.alarm.clear();
        }
    }
}

impl Findings {
    pub fn new(config: &ElasticsearchSink, environment: &SinkEnvironment) -> Self {
        let misfits = |reason| MISFITS.with_label_values(&[&*environment.pipeline, &environment.name, reason]);
        Self {
            wants_data_stream: config.data_stream,
            conflicts: misfits("conflict"),
            overflows: misfits("overflow"),
            misdated: MISDATED.with_label_values(&[&environment.pipeline, &environment.name]),
            field_types: Fault::new(environment, "field types"),
            field_limits: Fault::new(environment, "field limits"),
            indices: Fault::new(environment, "indices"),
        }
    }

    pub fn count(&self, misfit: Misfit) {
        match misfit {
            Misfit::Conflict => self.conflicts.inc(),
            Misfit::Overflow => self.overflows.inc(),
        }
    }

    pub fn show(&self, misfit: Misfit, index: &str) {
        match misfit {
            Misfit::Conflict => self.field_types.raise(format!(
                "in the index {index}, some values do not suit their field's type, and are found under its name with \
                 _text, _number or _object; millrace.conflicts lists the fields: rename or convert them"
            )),
            Misfit::Overflow => self.field_limits.raise(format!(
                "in the index {index}, some values are too long or have no field, and are found only as text in \
                 millrace.overflow; remove the fields that a stream keeps inventing, or raise \
                 index.mapping.total_fields.limit"
            )),
        }
    }

    pub fn note_presence(&self, index: &str, presence: &Presence) {
        if self.wants_data_stream && *presence == Presence::Plain {
            self.indices.raise(format!(
                "dataStream is set, but {index} is a plain index, which events go to meanwhile; give its index template \
                 data_stream and use a name that is not taken, or take dataStream out"
            ));
        }
    }

    pub fn clear_what_is_over(&self) {
        self.field_types.clear_if_over();
        self.field_limits.clear_if_over();
        self.indices.clear_if_over();
    }
}
