//! Flume's Avro source: `append` and `appendBatch`, and what Log4j's appenders put in them.

mod events;
mod in_doubt;
mod service;

pub use service::FlumeReceiver;

use millrace_crds::{
    AvroCompression, AvroSource,
    validation::{Checked, Platform},
};
use millrace_transport::{
    net::{self, Stream, tls::Tls},
    rpc,
};
use std::{
    io,
    sync::{Arc, Mutex},
};
use tokio::net::TcpStream;

use crate::{
    contract::{SourceConfig, SourceTask, StartError, TaskSource},
    listener::{self, Connection, Protocol, READ_TIMEOUT, Rejection},
    queue_writer::QueueWriter,
};
use in_doubt::InDoubt;

const TLS_HANDSHAKE: u8 = 0x16;

impl SourceConfig for AvroSource {
    fn validate(&self, platform: Platform) -> Checked {
        listener::validate(self.listener(), platform)
    }

    fn as_task(&self) -> Option<&dyn TaskSource> {
        Some(self)
    }
}

impl TaskSource for AvroSource {
    fn start(&self, writer: QueueWriter) -> Result<SourceTask, StartError> {
        listener::start(self.listener(), Avro::new(self), writer)
    }
}

pub(crate) struct Avro {
    compression: AvroCompression,
    in_doubt: Arc<Mutex<InDoubt>>,
}

impl Avro {
    pub fn new(config: &AvroSource) -> Self {
        Self { compression: config.compression, in_doubt: Arc::default() }
    }
}

impl Protocol for Avro {
    async fn serve(&self, Connection { stream, peer, context, stop }: Connection<'_>) -> Result<(), Rejection> {
        let limits = rpc::Limits { budget: context.budget.clone(), timeout: READ_TIMEOUT, calls: 32 };
        let receiver = FlumeReceiver { context: context.clone(), in_doubt: self.in_doubt.clone() };
        Ok(rpc::serve(stream, receiver.service(peer), &limits, stop).await?)
    }

    fn is_compressed(&self) -> bool {
        self.compression == AvroCompression::Deflate
    }

    async fn open(&self, socket: TcpStream, tls: Option<&Tls>) -> io::Result<Stream> {
        match (tls, self.compression) {
            (None, AvroCompression::None) => Ok(Box::new(socket)),
            (None, AvroCompression::Deflate) => Ok(net::deflate(socket)),
            (Some(tls), AvroCompression::None) => tls.accept(socket).await,
            // Flume 1.9 compresses inside TLS, and 1.11 the other way round.
            (Some(tls), AvroCompression::Deflate) => {
                let mut first = [0];
                socket.peek(&mut first).await?;
                match first {
                    [TLS_HANDSHAKE] => Ok(net::deflate(tls.accept(socket).await?)),
                    _ => tls.accept(net::deflate(socket)).await,
                }
            }
        }
    }
}
