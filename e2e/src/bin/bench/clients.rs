//! Clients of the listeners. Their requests are encoded beforehand, and each waits for its answer as real ones do.

use millrace_e2e::connect;
use std::io::{BufRead, BufReader, Read, Write};

#[derive(Clone, Copy, PartialEq)]
pub enum Client {
    Forward,
    Http,
    Flume,
    Log4j,
}

const FLUME_HASH: [u8; 16] = 0x86aa_dae2_c454_74c0_fe93_ffd0_f235_0a65_u128.to_be_bytes();

fn avro_length(length: usize) -> Vec<u8> {
    let mut rest = length << 1;
    let mut out = Vec::new();
    while rest > 127 {
        out.push(rest as u8 | 128);
        rest >>= 7;
    }
    [out, vec![rest as u8]].concat()
}

fn avro_text(text: &str) -> Vec<u8> {
    [&avro_length(text.len()), text.as_bytes()].concat()
}

fn flume_event(body: &str, headers: &[(&str, &str)]) -> Vec<u8> {
    let pairs = headers.iter().flat_map(|(key, value)| [avro_text(key), avro_text(value)]);
    [avro_length(headers.len())].into_iter().chain(pairs).chain([vec![0], avro_text(body)]).flatten().collect()
}

fn sized(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u32).to_be_bytes(), bytes].concat()
}

impl Client {
    pub fn kind(self) -> &'static str {
        ["forward", "http", "avro", "avro"][self as usize]
    }

    /// Each request, after its length.
    pub fn encode(self, events: impl Iterator<Item = String>) -> Vec<u8> {
        let events: Vec<_> = events.collect();
        let chunks = events.chunks([1000, 1000, 100, 1][self as usize]).enumerate();
        chunks.flat_map(|(number, events)| sized(&self.request(number, events))).collect()
    }

    fn request(self, number: usize, events: &[String]) -> Vec<u8> {
        let call = match self {
            Self::Forward => {
                let entry = |event: &String| {
                    [&b"\x92\xd7\0\x6b\x36\xec\x80\0\0\0\x01\x81\xa7message\xdb"[..], &sized(event.as_bytes())].concat()
                };
                let entries = sized(&events.iter().flat_map(entry).collect::<Vec<_>>());
                return [&b"\x93\xa3app\xdb"[..], &entries, b"\x81\xa5chunk\xa8", format!("{number:08}").as_bytes()]
                    .concat();
            }
            Self::Http => {
                let body = events
                    .iter()
                    .map(|event| serde_json::json!({"message": event}))
                    .collect::<serde_json::Value>()
                    .to_string();
                let head =
                    "POST /app HTTP/1.1\r\nHost: localhost\r\nConnection: keep-alive\r\nContent-Type: application/json";
                return format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len()).into();
            }
            Self::Flume => {
                let all = events
                    .iter()
                    .flat_map(|event| flume_event(event, &[("timestamp", "1798761600000"), ("host", "web-1")]));
                [avro_text("appendBatch"), avro_length(events.len()), all.collect(), vec![0]].concat()
            }
            Self::Log4j => {
                let headers = [
                    ("timestamp", "1798761600000"),
                    ("log.level", "20000"),
                    ("logger.name", "com.example.Shop"),
                    ("message.encoding", "UTF8"),
                ];
                let headers = headers.map(|(key, value)| (format!("flume.client.log4j.{key}"), value));
                [
                    avro_text("append"),
                    flume_event(&events[0], &headers.each_ref().map(|(key, value)| (key.as_str(), *value))),
                ]
                .concat()
            }
        };
        let handshake = if number == 0 { [&FLUME_HASH[..], &[0], &FLUME_HASH, &[0]].concat() } else { Vec::new() };
        [&(number as u32).to_be_bytes()[..], &[0, 0, 0, 1], &sized(&[handshake, vec![0], call].concat())].concat()
    }

    pub fn send(self, port: u16, mut requests: &[u8]) {
        let mut server = BufReader::new(connect(port));
        let mut is_first = true;
        while let Some(length) = requests.split_off(..4) {
            let request = requests.split_off(..u32::from_be_bytes(length.try_into().unwrap()) as usize).unwrap();
            server.get_mut().write_all(request).unwrap();
            match self {
                Self::Forward => server.read_exact(&mut [0; 14]).unwrap(),
                Self::Http => {
                    let head: Vec<_> =
                        server.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
                    assert!(head[0].starts_with("HTTP/1.1 20"), "{head:?}");
                }
                Self::Flume | Self::Log4j => {
                    server.read_exact(&mut vec![0; if std::mem::take(&mut is_first) { 19 } else { 15 }]).unwrap()
                }
            }
        }
    }
}
