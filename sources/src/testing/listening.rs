use millrace_crds::{Source, WhenFull, report::Component, yaml};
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

use crate::QueueWriter;

/// A listening source with a real queue, and a pipe in place of each connection.
pub struct Listening {
    source: Source,
    queue_writer: Arc<QueueWriter>,
    consumer: Consumer,
    runtime: Runtime,
    _folder: TempDir,
}

#[derive(Debug)]
pub struct Conversation {
    pub replies: Vec<u8>,
    /// The reason under which the connection was turned away.
    pub rejection: Option<&'static str>,
    pub documents: Vec<Value>,
}

impl Listening {
    /// `kind` is as in a pipeline, such as `avro: {port: 1}`.
    pub fn new(kind: &str) -> Self {
        // In memory, so that a sync costs nothing.
        let folder = TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()).unwrap();
        let queue = Queue::open(folder.path(), 1 << 30, "test", Component::Queue).unwrap();
        Self {
            source: yaml::from_str(&format!("{{name: a, {kind}}}")).unwrap(),
            consumer: queue.consumers(&[("sink", WhenFull::Block)]).unwrap().remove(0),
            queue_writer: QueueWriter::new(queue, AckMode::Stored, "test", Envelope::default()).into(),
            runtime: Builder::new_current_thread().enable_time().build().unwrap(),
            _folder: folder,
        }
    }

    /// Sends `bytes` on a new connection, at most `piece` at a time.
    pub fn serve_stream(&self, bytes: &[u8], piece: usize) -> Conversation {
        let (mut to, requests) = tokio::io::duplex(piece);
        let (mut from, answers) = tokio::io::duplex(1 << 20);
        let server = tokio::io::join(requests, answers);
        let is_deflated = self.source.avro.as_ref().is_some_and(|avro| avro.compression != Default::default());
        let stream = if is_deflated { net::deflate(server) } else { Box::new(server) };
        let mut replies = Vec::new();
        let stop = CancellationToken::new();
        let (ended, ..) = self.runtime.block_on(futures::future::join3(
            crate::serve_stream(&self.source, stream, ([127, 0, 0, 1], 1).into(), &self.queue_writer, &stop),
            async { to.write_all(bytes).await.and(to.shutdown().await) },
            from.read_to_end(&mut replies),
        ));
        let mut documents = Vec::new();
        while let Some(chunk) = self.consumer.next(1 << 20).unwrap() {
            documents.extend(chunk.records.iter().flat_map(|record| millrace_event::testing::documents(&record.group)));
            self.consumer.finish(chunk.from, chunk.to, Counts::default());
        }
        Conversation { replies, rejection: ended.err().map(|rejection| rejection.reason()), documents }
    }
}
