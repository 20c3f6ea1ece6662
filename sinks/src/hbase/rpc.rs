//! HBase's native RPC, with simple authentication. Each connection has one call at a time.

use bytes::{Buf, BufMut, Bytes};
use millrace_common::lock;
use millrace_transport::net;
use prost::Message;
use std::{collections::HashMap, io, sync::Mutex, time::Duration};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::messages::{CellBlock, ConnectionHeader, Exception, RequestHeader, ResponseHeader, User};

/// The version, and then simple authentication.
const PREAMBLE: &[u8] = b"HBas\x00\x50";
const TIMEOUT: Duration = Duration::from_secs(60);
const LARGEST_RESPONSE: usize = 256 << 20;

#[derive(Clone, Debug, thiserror::Error)]
pub enum HbaseError {
    #[error("no answer from {0}")]
    Unreachable(String),
    #[error("{class}: {message}{}", remedy(class, message))]
    Refused { class: String, message: String },
    #[error("{0}")]
    Setup(String),
}

fn remedy(class: &str, message: &str) -> &'static str {
    match class {
        "NoSuchColumnFamilyException" => "; add the family to the table, or correct columnFamily",
        "NotServingRegionException" => "; if this lasts, see whether the table is disabled",
        _ if message.contains("Authentication is required") => {
            "; the cluster demands Kerberos, which Millrace does not support"
        }
        "AccessDeniedException" => "; grant the sink's user write access to the table",
        _ => "",
    }
}

impl From<&Exception> for HbaseError {
    fn from(exception: &Exception) -> Self {
        let trace = String::from_utf8_lossy(&exception.trace);
        let first = trace.lines().next().unwrap_or_default();
        let message = first.rsplit_once("Exception: ").map_or(first, |(_, message)| message);
        Self::Refused {
            class: exception.class.rsplit('.').next().unwrap_or_default().into(),
            message: format!("{message:.250}"),
        }
    }
}

impl HbaseError {
    pub fn is_overload(&self) -> bool {
        const CLASSES: [&str; 3] = ["RegionTooBusyException", "CallQueueTooBigException", "RpcThrottlingException"];
        matches!(self, Self::Refused { class, .. } if CLASSES.contains(&class.as_str()))
    }

    /// Whether it is about a row's own size or time, so that waiting would not help.
    pub fn is_about_row(&self) -> bool {
        matches!(self, Self::Refused { class, message } if class == "FailedSanityCheckException" || message.contains("exceeds limit"))
    }
}

pub struct Connections {
    user: String,
    service: &'static str,
    idle: Mutex<HashMap<String, Vec<TcpStream>>>,
}

impl Connections {
    pub fn new(user: &str, service: &'static str) -> Self {
        Self { user: user.into(), service, idle: Mutex::default() }
    }

    /// Returns the answer and its cells.
    pub async fn call<R: Message + Default>(
        &self,
        server: &str,
        method: &str,
        request: &impl Message,
        cells: &[u8],
    ) -> Result<(R, Bytes), HbaseError> {
        let block = (!cells.is_empty()).then_some(CellBlock { length: cells.len() as u32 });
        let header = RequestHeader {
            call_id: 1,
            method: method.into(),
            has_parameter: true,
            cells: block,
            timeout_ms: TIMEOUT.as_millis() as u32,
        };
        let mut head = vec![0; 4];
        header
            .encode_length_delimited(&mut head)
            .and_then(|()| request.encode_length_delimited(&mut head))
            .expect("writing to memory");
        let length = head.len() - 4 + cells.len();
        (&mut head[..4]).put_u32(length as u32);
        let exchange = async {
            // A server closes idle connections, which shows only when one is read.
            let is_open = |stream: &TcpStream| {
                stream.try_read(&mut [0]).is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
            };
            let idle = std::iter::from_fn(|| lock(&self.idle).get_mut(server)?.pop()).find(is_open);
            let mut stream = match idle {
                Some(stream) => stream,
                None => self.connect(server).await?,
            };
            // A server that refuses us says why and closes, so its answer matters more than a failed write.
            let written = stream.write_all_buf(&mut Buf::chain(&head[..], cells)).await;
            let mut body = read_frame(&mut stream).await.map_err(|error| written.err().unwrap_or(error))?;
            let header = ResponseHeader::decode_length_delimited(&mut body)?;
            if let Some(exception) = &header.exception {
                return Ok(Err(exception.into()));
            }
            let response = R::decode_length_delimited(&mut body)?;
            lock(&self.idle).entry(server.into()).or_default().push(stream);
            Ok::<_, io::Error>(Ok((response, body)))
        };
        net::with_timeout(TIMEOUT, exchange)
            .await
            .map_err(|error| HbaseError::Unreachable(format!("{server}: {error}")))?
    }

    async fn connect(&self, server: &str) -> io::Result<TcpStream> {
        let mut stream = net::with_timeout(net::HANDSHAKE_TIME, TcpStream::connect(server)).await?;
        stream.set_nodelay(true)?;
        let user = User { name: self.user.clone() };
        let cell_codec = "org.apache.hadoop.hbase.codec.KeyValueCodec".into();
        let header = ConnectionHeader { user, service: self.service.into(), cell_codec }.encode_to_vec();
        stream.write_all(&[PREAMBLE, &(header.len() as u32).to_be_bytes(), &header].concat()).await?;
        Ok(stream)
    }

    /// Closes the connections to servers that are no longer of use.
    pub fn keep_only(&self, is_used: impl Fn(&str) -> bool) {
        lock(&self.idle).retain(|server, _| is_used(server));
    }
}

async fn read_frame(stream: &mut TcpStream) -> io::Result<Bytes> {
    let length = stream.read_u32().await? as usize;
    if length > LARGEST_RESPONSE {
        return Err(io::Error::other("the answer is not that of an HBase server"));
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    Ok(body.into())
}
