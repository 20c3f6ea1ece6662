//! The sinks of one version of a pipeline, running.

use millrace_common::metrics::OnScrape;
use millrace_crds::{LogPipeline, validation::At};
use millrace_queue::Queue;
use millrace_transform::{Condition, Processor};
use std::{path::Path, sync::Arc, time::Duration};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    Error,
    feed::{Feed, Outlet},
    metrics, sinks,
};

/// How long a sink that would double a repeated chunk gets to finish the one in hand.
const TIME_TO_FINISH: Duration = Duration::from_secs(10);

struct Delivery {
    outlet: Arc<Outlet>,
    repeats_safely: bool,
    stop: CancellationToken,
    task: AbortOnDropHandle<()>,
}

pub struct Deliveries {
    running: Vec<Delivery>,
    _ledgers: OnScrape,
}

/// What outlives a version of the pipeline.
pub struct Surroundings<'a> {
    pub queue: &'a Queue,
    pub folder: &'a Path,
    pub is_persistent: bool,
    pub draining: &'a CancellationToken,
    /// A sink cancels this if going on makes no sense.
    pub broken: &'a CancellationToken,
}

impl Deliveries {
    pub fn start(pipeline: &LogPipeline, around: &Surroundings) -> Result<Self, Error> {
        let name = pipeline.name();
        let spec = &pipeline.spec;
        let processor = Processor::new(&spec.transforms)?;
        let wanted: Vec<_> = spec.sinks.iter().map(|sink| (sink.name.as_str(), sink.when_full)).collect();
        let consumers = around.queue.consumers(&wanted)?;
        let mut running = Vec::new();
        for (sink, consumer) in spec.sinks.iter().zip(&consumers) {
            let when = sink.when.as_ref().map(Condition::new).transpose().at("when")?;
            let outlet = Arc::new(Outlet::new(name, consumer.clone(), processor.clone(), when));
            let stop = CancellationToken::new();
            let feed = Feed::new(outlet.clone(), stop.clone(), around.draining.clone());
            let task =
                sinks::start(pipeline, sink, feed, around).map_err(|error| Error::Sink(sink.name.clone(), error))?;
            running.push(Delivery {
                outlet,
                repeats_safely: sinks::repeats_safely(sink),
                stop,
                task: AbortOnDropHandle::new(tokio::spawn(task)),
            });
        }
        Ok(Self { running, _ledgers: metrics::publish_ledgers(name.into(), consumers) })
    }

    pub fn outlets(&self) -> Vec<Arc<Outlet>> {
        self.running.iter().map(|delivery| delivery.outlet.clone()).collect()
    }

    /// Returns whether every sink closed properly. What they had in hand stays in the queue.
    pub async fn stop(&mut self) -> bool {
        self.stop_those(|_| true).await
    }

    /// Stops the sinks that would store an event twice if a sibling delivered it too. Returns whether there were any.
    pub async fn stop_unrepeatable(&mut self) -> bool {
        let before = self.running.len();
        self.stop_those(|delivery| !delivery.repeats_safely).await;
        self.running.len() < before
    }

    async fn stop_those(&mut self, is_chosen: impl Fn(&mut Delivery) -> bool) -> bool {
        let chosen: Vec<_> = self.running.extract_if(.., is_chosen).collect();
        let stopping = chosen.into_iter().map(|Delivery { outlet, repeats_safely, stop, mut task }| async move {
            stop.cancel();
            let is_failing = outlet.alarm.cause().is_some();
            let patience = if repeats_safely || is_failing { TIME_TO_FINISH / 50 } else { TIME_TO_FINISH };
            let has_closed = tokio::time::timeout(patience, &mut task).await.is_ok();
            if !has_closed {
                task.abort();
                let _ = task.await;
            }
            has_closed
        });
        futures::future::join_all(stopping).await.into_iter().all(|has_closed| has_closed)
    }
}
