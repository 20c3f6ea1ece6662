//! Each sink is a task that takes work from its feed, and finishes it only when the destination has it.

mod avro;
mod console;
pub mod elasticsearch;
mod hbase;
mod rolling;

use futures::{FutureExt, future::BoxFuture};
use millrace_crds::{LogPipeline, Sink, SinkKind};

use crate::{SinkError, deliveries::Surroundings, feed::Feed};

const VALIDATED: &str = "the pipeline was validated";

/// Fails if a credential is not there.
pub fn check(sink: &Sink) -> Result<(), SinkError> {
    for (_, credential) in sink.clone().credentials_mut() {
        millrace_common::credential::read(credential)?;
    }
    Ok(())
}

/// Fails only for what would never work. A destination may be down.
pub fn start(
    pipeline: &LogPipeline,
    sink: &Sink,
    feed: Feed,
    around: &Surroundings,
) -> Result<BoxFuture<'static, ()>, SinkError> {
    check(sink)?;
    let own_folder = around.folder.join("sinks").join(&sink.name);
    // In a cluster, a volume is removed once its queue is empty.
    let is_folder_kept = around.is_persistent && pipeline.metadata.uid.is_none();
    let pipeline = pipeline.name();
    let end = around.queue.end().event;
    Ok(match sink.kind().expect(VALIDATED) {
        SinkKind::Elasticsearch(spec) => {
            elasticsearch::Sink::new(pipeline, &sink.name, spec, is_folder_kept.then_some(own_folder))?
                .run(feed)
                .boxed()
        }
        SinkKind::Hbase(spec) => hbase::Sink::new(pipeline, &sink.name, spec).run(feed).boxed(),
        SinkKind::Avro(spec) => avro::run(spec.clone(), feed).boxed(),
        SinkKind::Console(spec) => console::run(spec.format, feed, around.broken.clone()).boxed(),
        SinkKind::File(spec) => {
            rolling::Writer::open(spec.files(), rolling::Local, &own_folder, end)?.run(feed).boxed()
        }
        SinkKind::Hdfs(spec) => {
            rolling::Writer::open(spec.files(), rolling::WebHdfs::new(spec)?, &own_folder, end)?.run(feed).boxed()
        }
    })
}

/// Whether events that are written twice are stored once.
pub fn repeats_safely(sink: &Sink) -> bool {
    sink.elasticsearch.is_some() || sink.hbase.as_ref().is_some_and(|hbase| hbase.counter.is_none())
}
