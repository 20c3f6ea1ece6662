//! HBase's native RPC, with simple authentication or Kerberos. Each connection has one call at a time.

use bytes::{BufMut, Bytes};
use millrace_common::lock;
use millrace_kerberos::Login;
use millrace_transport::net;
use prost::Message;
use std::{collections::HashMap, io, sync::Mutex, time::Duration};

use super::messages::{CellBlock, ConnectionHeader, Exception, RequestHeader, ResponseHeader, User};
use crate::hadoop::{Channel, Protection};

/// With the protocol's version. The kind of authentication follows.
const PREAMBLE: &[u8] = b"HBas\0";
const SIMPLE: u8 = 80;
const KERBEROS: u8 = 81;
/// In place of a SASL message's length.
const SWITCH_TO_SIMPLE: i32 = -88;
const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, thiserror::Error)]
pub enum HbaseError {
    #[error("no answer from {0}")]
    Unreachable(String),
    #[error("{class}: {message}{}", remedy(class, message))]
    Refused { class: String, message: String },
    #[error("{0}")]
    Setup(String),
    #[error("the event is older than the family's TTL")]
    Expired,
}

fn remedy(class: &str, message: &str) -> &'static str {
    match class {
        "NoSuchColumnFamilyException" => "; add the family to the table, or correct columnFamily",
        "NotServingRegionException" => "; if this lasts, see whether the table is disabled",
        _ if message.contains("Authentication is required") => millrace_kerberos::LOGIN_NEEDED,
        "AccessDeniedException" => "; grant the sink's user write access to the table",
        _ => millrace_kerberos::remedy(message),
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
        matches!(self, Self::Expired)
            || matches!(self, Self::Refused { class, message } if class == "FailedSanityCheckException" || message.contains("exceeds limit"))
    }
}

/// Whom the sink connects as.
#[derive(Clone)]
pub enum Identity {
    User(String),
    Kerberos(Login),
}

pub struct Connections {
    pub identity: Identity,
    service: &'static str,
    idle: Mutex<HashMap<String, Vec<Channel>>>,
}

impl Connections {
    pub fn new(identity: Identity, service: &'static str) -> Self {
        Self { identity, service, idle: Mutex::default() }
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
            let idle = std::iter::from_fn(|| lock(&self.idle).get_mut(server)?.pop()).find(Channel::is_open);
            let mut stream = match idle {
                Some(stream) => stream,
                None => match self.connect(server).await? {
                    Ok(stream) => stream,
                    Err(refusal) => return Ok(Err(refusal)),
                },
            };
            // A server that refuses us says why and closes, so its answer matters more than a failed write.
            let written = stream.write(&head, cells).await;
            let mut body = stream.read_frame().await.map_err(|error| written.err().unwrap_or(error))?;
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

    async fn connect(&self, server: &str) -> io::Result<Result<Channel, HbaseError>> {
        let mut channel = Channel::connect(server).await?;
        let user = match &self.identity {
            Identity::User(name) => {
                channel.write(PREAMBLE, &[SIMPLE]).await?;
                Some(User { name: name.clone() })
            }
            Identity::Kerberos(login) => match authenticate(&mut channel, login, server).await? {
                Ok(()) => None,
                Err(refusal) => return Ok(Err(refusal)),
            },
        };
        let cell_codec = "org.apache.hadoop.hbase.codec.KeyValueCodec".into();
        write_frame(&mut channel, &ConnectionHeader { user, service: self.service.into(), cell_codec }.encode_to_vec())
            .await?;
        Ok(Ok(channel))
    }

    /// Closes the connections to servers that are no longer of use.
    pub fn keep_only(&self, is_used: impl Fn(&str) -> bool) {
        lock(&self.idle).retain(|server, _| is_used(server));
    }
}

async fn write_frame(channel: &mut Channel, bytes: &[u8]) -> io::Result<()> {
    channel.write(&(bytes.len() as u32).to_be_bytes(), bytes).await
}

async fn authenticate(channel: &mut Channel, login: &Login, server: &str) -> io::Result<Result<(), HbaseError>> {
    let host = server.rsplit_once(':').map_or(server, |(host, _)| host);
    let (mut sasl, first) = match login.sasl("hbase", host).await {
        Ok(begun) => begun,
        Err(error) => return Ok(Err(HbaseError::Setup(error.to_string()))),
    };
    channel.write(PREAMBLE, &[KERBEROS]).await?;
    write_frame(channel, &first).await?;
    while !sasl.is_complete() {
        if channel.read_u32().await? != 0 {
            let class = String::from_utf8_lossy(&channel.read_frame().await?).into();
            return Ok(Err((&Exception { class, trace: channel.read_frame().await?.into() }).into()));
        }
        let length = channel.read_u32().await?;
        if length as i32 == SWITCH_TO_SIMPLE {
            return Ok(Err(HbaseError::Setup(format!("{server} does not use Kerberos; remove kerberos"))));
        }
        let answer = sasl.answer(&channel.read(length as usize).await?).map_err(io::Error::other)?;
        write_frame(channel, &answer).await?;
    }
    if sasl.protects_messages() {
        channel.protection = Protection::Kerberos(sasl);
    }
    Ok(Ok(()))
}
