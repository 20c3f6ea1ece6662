//! What the crates' own tests share.

mod decoders;
mod listening;

pub use decoders::{DECODERS, Decoder};
pub use listening::{Conversation, Listening};

use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

use crate::{
    batch::{BatchBuilder, Envelope, Parcel, StreamKey},
    event::Dialect,
    transform::Processor,
};

/// The same cases every time. `MILLRACE_SEED` gives others, and `MILLRACE_CASES` multiplies their number.
pub fn seeded(cases: u32) -> Config {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u32>().expect("a number"));
    Config {
        cases: cases * number("MILLRACE_CASES").unwrap_or(1),
        rng_seed: RngSeed::Fixed(number("MILLRACE_SEED").unwrap_or(1).into()),
        failure_persistence: None,
        max_shrink_time: 20_000,
        ..Config::default()
    }
}

pub fn parcel_of<L: AsRef<[u8]>>(lines: impl IntoIterator<Item = L>) -> Parcel {
    let mut batch = BatchBuilder::default();
    for (offset, line) in (0..).zip(lines) {
        batch.append(line.as_ref());
        batch.end_event(offset, 0, false);
    }
    Parcel::of(&mut batch, &Envelope::default().encode(), StreamKey::default()).expect("there is a line")
}

/// Each event's document, with `millrace.id` added.
pub fn documents(parcel: &Parcel) -> Vec<Value> {
    let (mut processor, mut documents) = (Processor::new(&[]).expect("no transforms are valid"), Vec::new());
    for batch in parcel.batches() {
        let read = processor.process(&batch, |event, _| {
            let mut text = Vec::new();
            event.write_document(&mut text, Dialect::Plain);
            let mut document: Value = serde_json::from_slice(&text).expect("a document is JSON");
            document["millrace"]["id"] = String::from_utf8_lossy(&event.id()).into();
            documents.push(document);
        });
        read.expect("a parcel that we made can be read");
    }
    documents
}

pub fn messages(parcel: &Parcel) -> Vec<String> {
    documents(parcel).iter().map(|document| document["message"].as_str().unwrap_or_default().into()).collect()
}
