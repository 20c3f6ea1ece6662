//! Each event as a bulk item, in the index that is chosen for it.

use millrace_event::{Event, json};
use millrace_transform::template::{Piece, Template};
use std::collections::BTreeMap;

use super::{
    bulk::Action,
    names::{STAR, sanitize_index, with_open_times},
};
use crate::contract::Encoder;

/// The store's own fields, which no document may have.
const STORE_FIELDS: &[&[u8]] = &[
    b"_id",
    b"_index",
    b"_type",
    b"_source",
    b"_routing",
    b"_version",
    b"_seq_no",
    b"_primary_term",
    b"_ignored",
    b"_field_names",
    b"_doc_count",
    b"_size",
    b"_tier",
    b"_nested_path",
    b"_data_stream_timestamp",
    b"_feature",
];

#[derive(Clone)]
pub struct BulkEncoder {
    template: Template,
    /// The same with `*` in place of times.
    family: Template,
    rendered: Vec<u8>,
    last_rendered: Option<Vec<u8>>,
    /// The last event's.
    index: Vec<u8>,
    action: Action,
    /// Each family of indices that has come up, with one of its indices.
    pub families: BTreeMap<String, String>,
}

impl BulkEncoder {
    pub fn new(template: Template) -> Self {
        Self {
            family: template.map_times(with_open_times),
            template,
            rendered: Vec::new(),
            last_rendered: None,
            index: Vec::new(),
            action: Action::default(),
            families: BTreeMap::new(),
        }
    }

    /// The fixed text that all of the sink's indices begin with.
    pub fn index_prefix(&self) -> &str {
        match self.template.pieces().next() {
            Some(Piece::Literal(text) | Piece::Time(text)) => text.split('%').next().unwrap_or_default(),
            _ => "",
        }
    }

    #[inline]
    fn choose_index(&mut self, event: &mut Event) {
        self.rendered.clear();
        self.template.render(event, &mut self.rendered);
        if self.last_rendered.as_ref() == Some(&self.rendered) {
            return;
        }
        self.last_rendered.get_or_insert_default().clone_from(&self.rendered);
        self.index.clone_from(&self.rendered);
        sanitize_index(&mut self.index);
        self.action.set_index(&self.index);
        self.note_family(event);
    }

    fn note_family(&mut self, event: &mut Event) {
        let pattern = &mut self.rendered;
        pattern.clear();
        self.family.render_with(event, pattern, |out, value| {
            out.extend(String::from_utf8_lossy(value).replace(STAR, "_").bytes())
        });
        sanitize_index(pattern);
        let family = String::from_utf8_lossy(pattern).replace(STAR, "*");
        if !family.starts_with('*') {
            self.families.entry(family).or_insert_with(|| String::from_utf8_lossy(&self.index).into());
        }
    }
}

impl Encoder for BulkEncoder {
    #[inline]
    fn encode(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        self.choose_index(event);
        self.action.write(&event.id(), out, |out| event.write_document_avoiding(STORE_FIELDS, out));
    }

    fn encode_raw(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        self.choose_index(event);
        self.action.write(&event.id(), out, |out| event.write_plain_document(out));
    }

    fn describe(&mut self, event: &mut Event, document: &mut Vec<u8>) -> Option<String> {
        self.choose_index(event);
        event.write_document_avoiding(STORE_FIELDS, document);
        Some(String::from_utf8_lossy(&self.index).into())
    }

    fn encode_described(&mut self, index: &str, id: &str, document: &str, out: &mut Vec<u8>) -> Option<()> {
        let mut escaped_id = Vec::new();
        json::escape(&mut escaped_id, id.as_bytes());
        Action::for_index(index.as_bytes()).write(&escaped_id, out, |out| json::on_one_line(out, document.as_bytes()));
        Some(())
    }
}
