use millrace_crds::{Source, SourceKind, WhenFull, report::Component, yaml};
use millrace_event::batch::Envelope;
use millrace_queue::{AckMode, Consumer, Counts, Queue};
use millrace_transport::net;
use serde_json::Value;
use std::sync::Arc;
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    runtime::{Builder, Runtime},
};
use tokio_util::sync::CancellationToken;

use crate::{
    avro::Avro,
    listener::{Connection, ListenerContext, Protocol, Rejection},
    queue_writer::QueueWriter,
};

/// A listening source with a real queue, and a pipe in place of each connection.
pub struct TestListener {
    source: Source,
    context: Arc<ListenerContext>,
    consumer: Consumer,
    runtime: Runtime,
    _folder: TempDir,
}

#[derive(Debug)]
pub struct Exchange {
    pub replies: Vec<u8>,
    /// The reason under which the connection was turned away.
    pub rejection: Option<&'static str>,
    pub documents: Vec<Value>,
}

impl TestListener {
    /// `kind` is as in a pipeline, such as `avro: {port: 1}`.
    pub fn new(kind: &str) -> Self {
        // In memory, so that a sync costs nothing.
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let queue = Queue::open(folder.path(), 1 << 30, "test", Component::Queue).unwrap();
        Self {
            source: yaml::from_str(&format!("{{name: a, {kind}}}")).unwrap(),
            consumer: queue.consumers(&[("sink", WhenFull::Block)]).unwrap().remove(0),
            context: ListenerContext::new(QueueWriter::new(queue, AckMode::Stored, "test", Envelope::default())).into(),
            runtime: Builder::new_current_thread().enable_time().build().unwrap(),
            _folder: folder,
        }
    }

    async fn serve(&self, connection: Connection<'_>) -> Result<(), Rejection> {
        match self.source.kind().unwrap() {
            SourceKind::Avro(config) => Avro::new(config).serve(connection).await,
            SourceKind::Forward(config) => config.serve(connection).await,
            SourceKind::Http(config) => config.serve(connection).await,
            SourceKind::Netcat(config) => config.serve(connection).await,
            other => panic!("{} does not listen", other.name()),
        }
    }

    /// Sends `bytes` on a new connection, at most `piece` at a time.
    pub fn exchange(&self, bytes: &[u8], piece: usize) -> Exchange {
        let (mut to, requests) = tokio::io::duplex(piece);
        let (mut from, answers) = tokio::io::duplex(1 << 20);
        let server = tokio::io::join(requests, answers);
        let is_deflated = self.source.avro.as_ref().is_some_and(|avro| avro.compression != Default::default());
        let stream = if is_deflated { net::deflate(server) } else { Box::new(server) };
        let mut replies = Vec::new();
        let stop = CancellationToken::new();
        let (ended, ..) = self.runtime.block_on(futures::future::join3(
            self.serve(Connection { stream, peer: ([127, 0, 0, 1], 1).into(), context: &self.context, stop: &stop }),
            async { to.write_all(bytes).await.and(to.shutdown().await) },
            from.read_to_end(&mut replies),
        ));
        let mut documents = Vec::new();
        while let Some(chunk) = self.consumer.next(1 << 20).unwrap() {
            documents.extend(chunk.records.iter().flat_map(|record| millrace_event::testing::documents(&record.group)));
            self.consumer.finish(chunk.from, chunk.to, Counts::default());
        }
        Exchange { replies, rejection: ended.err().map(|rejection| rejection.reason()), documents }
    }
}
