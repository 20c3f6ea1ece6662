//! Hands ranges to the hop's client, and records in the journal what becomes of them.

use millrace_common::alarm::Alarm;
use millrace_crds::report::Component;
use millrace_event::batch::BatchGroup;
use millrace_transport::{
    balancer::Balancer,
    hop::{self, AckEvent, Demand, HopClient},
};
use std::{
    ops::ControlFlow,
    time::{Duration, Instant},
};

use super::inputs::{Inputs, loss_reason};
use crate::{
    journal::{Change, Reread, State},
    metrics,
    settings::{RunMode, Settings},
};

/// After this many, the connections get their turn.
const RANGES_PER_TURN: usize = 16;
const REREAD_AFTER: Duration = Duration::from_millis(500);

pub struct Sender {
    pub client: HopClient,
    pipeline: String,
    /// Ranges whose bytes could not be read just now, and when to try again.
    postponed: Vec<(Instant, u64)>,
}

impl Sender {
    /// Takes up the ranges that were pending when the last process ended.
    pub fn start(settings: &Settings, state: &State) -> Self {
        let pipeline = &settings.pipeline;

        let options = hop::connect_options(settings.dialer.clone(), settings.qualified_name.clone());
        let balancer =
            Balancer::start(settings.aggregators.clone(), options, Alarm::new(pipeline, Component::Aggregators));
        let mut client = HopClient::new(balancer, state.sender, Alarm::new(pipeline, Component::Sending));
        client.confirms = settings.mode == RunMode::Once;
        for (&id, pending) in &state.pending {
            client.restore(id, pending.delivery);
        }
        Self { client, pipeline: pipeline.clone(), postponed: Vec::new() }
    }

    pub fn next_retry(&self) -> Option<Instant> {
        self.postponed.iter().map(|&(due, _)| due).min()
    }

    pub fn record_acks(&mut self, inputs: &mut Inputs) {
        for (id, event) in self.client.take_ack_events() {
            match event {
                AckEvent::Moved(delivery) => inputs.journal.record(Change::DeliveryChanged(id, delivery)),
                AckEvent::Settled => inputs.settle(id),
            }
        }
    }

    /// Gives the client what it has room for. Nothing leaves before the client is next polled.
    pub fn send(&mut self, inputs: &mut Inputs) {
        for (_, id) in self.postponed.extract_if(.., |(due, _)| *due <= Instant::now()) {
            if let Some(pending) = inputs.journal.state().pending.get(&id) {
                self.client.restore(id, pending.delivery);
            }
        }
        for _ in 0..RANGES_PER_TURN {
            match self.client.demand() {
                None => break,
                Some(Demand::Again(id)) => {
                    if self.resend(id, inputs).is_break() {
                        break;
                    }
                }
                Some(Demand::New) => {
                    let Some(range) = inputs.read() else { break };
                    self.client.send(range.id, range.batches);
                }
            }
        }
    }

    /// Breaks if the range takes more turns to reach.
    fn resend(&mut self, id: u64, inputs: &mut Inputs) -> ControlFlow<()> {
        let Some(pending) = inputs.journal.state().pending.get(&id).cloned() else {
            self.client.forget(id, Default::default());
            return ControlFlow::Continue(());
        };
        match inputs.reread(&pending.range) {
            Reread::Batches(batches) => self.send_again(id, batches),
            Reread::Part(batches) => {
                inputs.journal.shorten_range(id, batches.events() as u64, loss_reason(&pending.range));
                self.send_again(id, batches);
            }
            Reread::Seeking => return ControlFlow::Break(()),
            Reread::Later => {
                self.postponed.push((Instant::now() + REREAD_AFTER, id));
                self.client.forget(id, pending.delivery);
            }
            Reread::Gone => {
                inputs.give_up(id, &pending.range);
                self.client.forget(id, pending.delivery);
            }
        }
        ControlFlow::Continue(())
    }

    fn send_again(&mut self, id: u64, batches: BatchGroup) {
        metrics::RESENT.with_label_values(&[&self.pipeline]).inc_by(batches.events() as u64);
        self.client.send(id, batches);
    }

    /// Keeps the number of pending ranges in memory within bounds. The client follows only those.
    pub fn spill_or_load(&mut self, inputs: &mut Inputs) {
        for (id, pending) in inputs.journal.spill() {
            self.client.forget(id, pending.delivery);
        }
        for (id, pending) in inputs.load_spilled() {
            self.client.restore(id, pending.delivery);
        }
    }
}
