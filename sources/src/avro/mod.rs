//! Flume's Avro source: `append` and `appendBatch`, and what Log4j's appenders put in them.

pub(crate) mod events;
mod in_doubt;
mod service;

pub use service::FlumeReceiver;

use millrace_crds::{AvroCompression, AvroSource};
use millrace_transport::{
    net::{self, Accepted, MemoryBudget, Stream, tls::Tls},
    rpc,
};
use std::{
    io,
    sync::{Arc, Mutex},
};

use crate::listener::{Connection, Protocol, READ_TIMEOUT, Rejection};
use in_doubt::InDoubt;

const TLS_HANDSHAKE: u8 = 0x16;

impl Protocol for AvroSource {
    type State = Arc<Mutex<InDoubt>>;

    async fn serve(
        &self,
        Connection { stream, peer, context, state, stop }: Connection<'_, Self>,
    ) -> Result<(), Rejection> {
        let limits = rpc::Limits { budget: MemoryBudget::of_listeners().clone(), timeout: READ_TIMEOUT, calls: 32 };
        let receiver = FlumeReceiver { context: context.clone(), in_doubt: state.clone() };
        Ok(rpc::serve(stream, receiver.service_until(peer, stop.clone()), &limits, stop).await?)
    }

    fn is_compressed(&self) -> bool {
        self.compression == AvroCompression::Deflate
    }

    async fn open(&self, socket: Accepted, tls: Option<&Tls>) -> io::Result<Stream> {
        match (tls, self.compression) {
            (None, AvroCompression::None) => Ok(Box::new(socket)),
            (None, AvroCompression::Deflate) => Ok(net::deflate(socket)),
            (Some(tls), AvroCompression::None) => tls.accept(socket).await,
            // Flume 1.9 compresses inside TLS, and 1.11 the other way round.
            (Some(tls), AvroCompression::Deflate) => match socket.peek().await? {
                Some(TLS_HANDSHAKE) => Ok(net::deflate(tls.accept(socket).await?)),
                _ => tls.accept(net::deflate(socket)).await,
            },
        }
    }
}
