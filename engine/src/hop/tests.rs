//! The hop's encoding. Its behaviour under faults is tested through the binary.

use apache_avro::{Schema, reader::datum::GenericDatumReader, types::Value};
use proptest::prelude::*;

use crate::{
    batch::{BatchBuilder, Envelope, FieldKind, Parcel, ParcelBuilder, StreamKey},
    event::{Dialect, parse_id},
    testing::{documents, messages, parcel_of},
    transform::Processor,
};

#[test]
fn a_parcel_is_the_record_that_the_protocol_declares() {
    let protocol: serde_json::Value = serde_json::from_str(include_str!("protocol.avpr")).unwrap();
    let schema = Schema::parse(protocol["types"][2].clone()).unwrap();
    let mut joined = ParcelBuilder::default();
    joined.join(&parcel_of(["short"]));
    joined.join(&parcel_of(["long enough to be compressed".repeat(100)]));
    let parcel = joined.finish().unwrap().skipping(&["search"]);
    let mut bytes = &parcel.bytes()[..];
    let Value::Record(fields) = GenericDatumReader::builder(&schema).build().unwrap().read_value(&mut bytes).unwrap()
    else {
        panic!()
    };
    assert!(bytes.is_empty() && !parcel.is_for("search") && parcel.is_for("other"));
    assert_eq!(fields[0].1, Value::Array(vec!["search".into()]));
    let Value::Array(batches) = &fields[1].1 else { panic!() };
    let codec = |batch: &Value| if let Value::Record(fields) = batch { fields[5].1.clone() } else { Value::Null };
    assert_eq!(
        batches.iter().map(codec).collect::<Vec<_>>(),
        [Value::Enum(0, "none".into()), Value::Enum(1, "lz4".into())]
    );
}

/// Stores hold these, so they may never change.
#[test]
fn ids_are_as_they_were_released() {
    let mut batch = BatchBuilder::default();
    batch.append(b"order 7 paid");
    batch.end_event(5120, 0, false);
    let key = StreamKey::of(&[b"a", b"b"]);
    let id =
        documents(&Parcel::of(&mut batch, &Envelope::default().encode(), key).unwrap())[0]["millrace"]["id"].clone();
    assert_eq!(id, "1ptpfUx5y0t1Fk2XAAAAABQAZnQY");
    assert_eq!(parse_id(id.as_str().unwrap().as_bytes()), Some((key, 5120)));
}

proptest! {
    #![proptest_config(crate::testing::seeded(300))]

    #[test]
    fn events_come_out_of_a_parcel_as_they_went_in(events in prop::collection::vec((".{0,300}", 0..1u64 << 48, 0..i64::MAX, prop::option::of(".*")), 1..20)) {
        let mut batch = BatchBuilder::default();
        for (message, offset, time, field) in &events {
            batch.append(message.as_bytes());
            field.iter().for_each(|value| batch.field(b"k", value.as_bytes(), FieldKind::Text));
            batch.end_event(*offset, *time, false);
        }
        let parcel = Parcel::decode(Parcel::of(&mut batch, &Envelope::default().encode(), StreamKey::default()).unwrap().bytes().clone()).unwrap();
        prop_assert_eq!(messages(&parcel), events.iter().map(|event| event.0.clone()).collect::<Vec<_>>());
        for (document, (_, offset, time, field)) in documents(&parcel).iter().zip(&events) {
            let read_time = crate::time::parse_instant(document["@timestamp"].as_str().unwrap().as_bytes());
            prop_assert_eq!((document["millrace"]["offset"].as_u64(), read_time, document["k"].as_str()), (Some(*offset), Some(*time), field.as_deref()));
        }
    }

    #[test]
    fn a_changed_parcel_gives_an_error_or_lines_but_never_a_panic(is_long: bool, changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
        let mut bytes = parcel_of(["one", "two", &"three".repeat(if is_long { 200 } else { 1 })]).bytes().to_vec();
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        let (mut processor, mut out) = (Processor::new(&[]).unwrap(), Vec::new());
        for batch in Parcel::decode(bytes.into()).iter().flat_map(Parcel::batches) {
            let _ = processor.process(&batch, |event, _| event.write_document(&mut out, Dialect::Plain));
        }
        prop_assert!(!out.contains(&b'\n'));
    }
}
