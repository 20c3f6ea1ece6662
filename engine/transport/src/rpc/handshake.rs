use md5::{Digest, Md5};
use millrace_common::lock;
use millrace_event::avro::Datum;
use serde::{Deserialize, Serialize};
use serde_bytes::{ByteArray, ByteBuf};
use std::{
    collections::{BTreeMap, VecDeque},
    sync::{LazyLock, Mutex},
};

/// What each side says of itself in a handshake. Java ignores keys that it does not know.
pub type Meta = BTreeMap<String, String>;

pub struct Protocol {
    pub(super) text: String,
    pub(super) hash: ByteArray<16>,
    /// The hashes of the protocols that clients have shown.
    known: Mutex<VecDeque<ByteArray<16>>>,
}

impl Protocol {
    const REMEMBERED: usize = 256;

    /// `hash` is for a protocol that its clients know by one; otherwise it is the text's MD5.
    pub fn new(json: &str, hash: Option<[u8; 16]>) -> Self {
        let text = serde_json::from_str::<serde_json::Value>(json).expect("a built-in protocol parses").to_string();
        let hash = hash.unwrap_or_else(|| Md5::digest(&text).into()).into();
        Self { text, hash, known: Mutex::default() }
    }

    /// How far a client's request matches. Messages are told apart by name, so its text need not be read.
    pub(super) fn judge(&self, request: &Request) -> Match {
        let mut known = lock(&self.known);
        if request.client_hash != self.hash && !known.contains(&request.client_hash) {
            if request.client_protocol.is_none() {
                return Match::None;
            }
            known.truncate(Self::REMEMBERED);
            known.push_front(request.client_hash);
        }
        if request.server_hash == self.hash { Match::Both } else { Match::Client }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "HandshakeRequest", rename_all = "camelCase")]
pub(super) struct Request {
    pub client_hash: ByteArray<16>,
    pub client_protocol: Option<String>,
    pub server_hash: ByteArray<16>,
    pub meta: Option<BTreeMap<String, ByteBuf>>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename = "HandshakeResponse", rename_all = "camelCase")]
pub(super) struct Response {
    pub r#match: Match,
    pub server_protocol: Option<String>,
    pub server_hash: Option<ByteArray<16>>,
    pub meta: Option<BTreeMap<String, ByteBuf>>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename = "HandshakeMatch", rename_all = "UPPERCASE")]
pub(super) enum Match {
    Both,
    Client,
    None,
}

pub(super) static REQUEST: LazyLock<Datum<Request>> = LazyLock::new(|| {
    Datum::new(
        r#"{"type": "record", "name": "HandshakeRequest", "fields": [
            {"name": "clientHash", "type": {"type": "fixed", "name": "MD5", "size": 16}},
            {"name": "clientProtocol", "type": ["null", "string"]},
            {"name": "serverHash", "type": "MD5"},
            {"name": "meta", "type": ["null", {"type": "map", "values": "bytes"}]}]}"#,
    )
});

pub(super) static RESPONSE: LazyLock<Datum<Response>> = LazyLock::new(|| {
    Datum::new(
        r#"{"type": "record", "name": "HandshakeResponse", "fields": [
            {"name": "match", "type": {"type": "enum", "name": "HandshakeMatch", "symbols": ["BOTH", "CLIENT", "NONE"]}},
            {"name": "serverProtocol", "type": ["null", "string"]},
            {"name": "serverHash", "type": ["null", {"type": "fixed", "name": "MD5", "size": 16}]},
            {"name": "meta", "type": ["null", {"type": "map", "values": "bytes"}]}]}"#,
    )
});

pub(super) fn to_wire(meta: &Meta) -> Option<BTreeMap<String, ByteBuf>> {
    (!meta.is_empty())
        .then(|| meta.iter().map(|(key, value)| (key.clone(), value.as_bytes().to_vec().into())).collect())
}

pub(super) fn from_wire(meta: Option<BTreeMap<String, ByteBuf>>) -> Meta {
    meta.into_iter().flatten().map(|(key, value)| (key, String::from_utf8_lossy(&value).into())).collect()
}
