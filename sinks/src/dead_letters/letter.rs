use millrace_common::disk::IoContext;
use millrace_event::{Event, avro::Malformed};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use std::{
    io::{self, BufReader, Read},
    path::Path,
};

use crate::contract::{Encoder, SetupError};

const VERSION: u32 = 1;

#[derive(Clone, Serialize, Deserialize)]
pub struct DeadLetter {
    pub version: u32,
    /// Where in the store it was to go, for sinks that choose that for each event.
    #[serde(rename = "index", default, skip_serializing_if = "Option::is_none")]
    pub destination: Option<String>,
    /// For a held event: the settings that chose `destination`. Under others it is chosen anew.
    #[serde(rename = "sink", default, skip_serializing_if = "Option::is_none")]
    pub sink_digest: Option<u64>,
    pub id: String,
    pub reason: String,
    /// As the transforms left it.
    pub document: Box<RawValue>,
}

impl DeadLetter {
    pub fn new(event: &mut Event, reason: &str, encoder: &mut impl Encoder) -> Self {
        let mut document = Vec::new();
        let destination = encoder.describe(event, &mut document);
        let text = String::from_utf8_lossy(&document);
        let as_message = |_| to_raw_value(&serde_json::json!({"message": text})).expect("plain data");
        Self {
            version: VERSION,
            destination,
            sink_digest: None,
            id: String::from_utf8_lossy(&event.id()).into(),
            reason: reason.into(),
            document: RawValue::from_string(text.to_string()).unwrap_or_else(as_message),
        }
    }

    /// Up to `count` from the contents of the file at `path`.
    pub fn read_all(from: impl Read, count: usize, path: &Path) -> Result<Vec<Self>, SetupError> {
        let letters = serde_json::Deserializer::from_reader(BufReader::new(from)).into_iter().take(count);
        // The parser's own message can quote an event.
        let place = |error: serde_json::Error| io::Error::other(format!("it is damaged in line {}", error.line()));
        let letters = letters.collect::<Result<Vec<Self>, _>>().map_err(place).io_context("understand", path)?;
        if letters.iter().any(|letter| letter.version > VERSION) {
            return Err(SetupError::Newer(path.into()));
        }
        Ok(letters)
    }

    pub fn to_event(&self) -> Result<Event, Malformed> {
        Event::from_document(&self.id, self.document.get())
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("plain data")
    }

    /// It may have been edited by hand, so nothing in it is trusted.
    pub fn encode(&self, encoder: &mut impl Encoder, out: &mut Vec<u8>) -> Result<(), Malformed> {
        if let Some(destination) = &self.destination
            && encoder.encode_described(destination, &self.id, self.document.get(), out).is_some()
        {
            return Ok(());
        }
        encoder.encode(&mut self.to_event()?, out);
        Ok(())
    }
}
