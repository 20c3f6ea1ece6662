use proptest::prelude::*;

use super::*;
use crate::{
    Event, parse_id,
    testing::{documents, group_of, messages},
};

/// Stores hold these, so they may never change.
#[test]
fn ids_are_as_they_were_released() {
    let mut batch = BatchBuilder::default();
    batch.append(b"order 7 paid");
    batch.end_event(5120, 0);
    let key = StreamKey::of(&[b"a", b"b"]);
    let id = documents(&BatchGroup::of(&mut batch, &Envelope::default().encode(), key).unwrap())[0]["millrace"]["id"]
        .clone();
    assert_eq!(id, "1ptpfUx5y0t1Fk2XAAAAABQAZnQY");
    assert_eq!(parse_id(id.as_str().unwrap().as_bytes()), Some((key, 5120)));
}

proptest! {
    #![proptest_config(millrace_common::testing::seeded(300))]

    #[test]
    fn events_come_out_of_a_group_as_they_went_in(events in prop::collection::vec((".{0,300}", 0..1u64 << 48, 0..i64::MAX, prop::option::of(".*")), 1..20)) {
        let mut batch = BatchBuilder::default();
        for (message, offset, time, field) in &events {
            batch.append(message.as_bytes());
            field.iter().for_each(|value| batch.field(b"k", value.as_bytes(), FieldKind::Text));
            batch.end_event(*offset, *time);
        }
        let group = BatchGroup::decode(BatchGroup::of(&mut batch, &Envelope::default().encode(), StreamKey::default()).unwrap().bytes().clone()).unwrap();
        prop_assert_eq!(messages(&group), events.iter().map(|event| event.0.clone()).collect::<Vec<_>>());
        for (document, (_, offset, time, field)) in documents(&group).iter().zip(&events) {
            let read_time = crate::time::parse_instant(document["@timestamp"].as_str().unwrap().as_bytes());
            prop_assert_eq!((document["millrace"]["offset"].as_u64(), read_time, document["k"].as_str()), (Some(*offset), Some(*time), field.as_deref()));
        }
    }

    #[test]
    fn a_changed_group_gives_an_error_or_lines_but_never_a_panic(is_long: bool, changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4)) {
        let mut bytes = group_of(["one", "two", &"three".repeat(if is_long { 200 } else { 1 })]).bytes().to_vec();
        for (at, byte) in changes {
            *at.get_mut(&mut bytes) = byte;
        }
        let mut event = Event::default();
        let mut out = Vec::new();
        for batch in BatchGroup::decode(bytes.into()).iter().flat_map(BatchGroup::batches) {
            let _ = event.read_batch(&batch, |event| event.write_document(&mut out));
        }
        prop_assert!(!out.contains(&b'\n'));
    }
}
