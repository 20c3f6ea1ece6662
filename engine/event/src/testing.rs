//! Makes and reads batches, for tests.

use serde_json::Value;

use crate::{
    Event,
    batch::{BatchBuilder, BatchGroup, Envelope, StreamKey},
};

pub fn group_of<L: AsRef<[u8]>>(lines: impl IntoIterator<Item = L>) -> BatchGroup {
    let mut batch = BatchBuilder::default();
    for (offset, line) in (0..).zip(lines) {
        batch.append(line.as_ref());
        batch.end_event(offset, 0);
    }
    BatchGroup::of(&mut batch, &Envelope::default().encode(), StreamKey::default()).expect("there is a line")
}

/// Each event's document, with `millrace.id` added.
pub fn documents(group: &BatchGroup) -> Vec<Value> {
    let mut event = Event::default();
    let mut documents = Vec::new();
    for batch in group.batches() {
        let read = event.read_batch(&batch, |event| {
            let mut text = Vec::new();
            event.write_document(&mut text);
            let mut document: Value = serde_json::from_slice(&text).expect("a document is JSON");
            document["millrace"]["id"] = String::from_utf8_lossy(&event.id()).into();
            documents.push(document);
        });
        read.expect("a batch group that we made can be read");
    }
    documents
}

pub fn messages(group: &BatchGroup) -> Vec<String> {
    documents(group).iter().map(|document| document["message"].as_str().unwrap_or_default().into()).collect()
}
