//! Events as rows. The key and the cells' time come from the event, so writing a row again changes nothing.

use millrace_crds::{
    HbaseSink,
    validation::{At, Problem},
};
use millrace_event::{Event, FieldPath, time};
use millrace_transform::template::{Piece, Template};

use super::{cells::Cell, counter::Counted};
use crate::contract::Encoder;

const LONGEST_KEY: usize = 32_767;
/// HBase refuses a cell over 10 MiB. A longer value goes on in the columns `NAME.1`, `NAME.2` and so on.
const LARGEST_VALUE: usize = 8 << 20;
/// For a server that has been set to take less.
const LARGEST_RAW_VALUE: usize = 64 << 10;

/// What a row has of its event's metadata, unless `columns` says otherwise.
pub const ORIGIN: [&str; 4] =
    ["millrace.host", "kubernetes.namespace_name", "kubernetes.pod_name", "kubernetes.container_name"];

pub struct RowEncoder {
    layout: Layout,
    key: Vec<u8>,
    pub counted: Counted,
}

#[derive(Clone)]
struct Layout {
    family: Vec<u8>,
    columns: Vec<(Vec<u8>, FieldPath)>,
    key: Template,
    default_key: Template,
}

struct RowWriter<'a> {
    out: &'a mut Vec<u8>,
    key: &'a [u8],
    family: &'a [u8],
    /// Nanoseconds since 1970.
    time: i64,
    largest_value: usize,
}

impl RowWriter<'_> {
    #[inline]
    fn add(&mut self, qualifier: &[u8], value: &[u8]) {
        let (first, rest) = value.split_at(value.len().min(self.largest_value));
        self.add_whole(qualifier, first);
        for (number, piece) in (1..).zip(rest.chunks(self.largest_value)) {
            self.add_whole(&[qualifier, format!(".{number}").as_bytes()].concat(), piece);
        }
    }

    #[inline]
    fn add_whole(&mut self, qualifier: &[u8], value: &[u8]) {
        Cell { row: self.key, family: self.family, qualifier, time: self.time / 1_000_000, value }.write(self.out);
    }

    fn add_line(&mut self, event: &mut Event) {
        let line = event.raw_line();
        self.add(b"message", event.bytes(line));
    }

    #[inline]
    fn add_error(&mut self, event: &Event) {
        if event.has_error() {
            self.add(b"millrace.error", event.error());
        }
    }
}

impl RowEncoder {
    pub fn new(config: &HbaseSink) -> Result<Self, Problem> {
        let column = |(qualifier, field): (&String, &String)| {
            Ok((qualifier.clone().into_bytes(), FieldPath::new(field).at("columns")?))
        };
        Ok(Self::with_layout(Layout {
            family: config.column_family.clone().into(),
            columns: config.columns.iter().map(column).collect::<Result<_, Problem>>()?,
            key: Template::new(&config.row_key).at("rowKey")?,
            default_key: Template::new(&HbaseSink::default_row_key())?,
        }))
    }

    fn with_layout(layout: Layout) -> Self {
        Self { layout, key: Vec::new(), counted: Counted::default() }
    }

    pub fn for_batch(&self) -> Self {
        Self::with_layout(self.layout.clone())
    }

    /// Where a new table is split: at each salt, if keys begin with one.
    pub fn region_splits(&self) -> Vec<Vec<u8>> {
        match self.layout.key.pieces().next() {
            Some(Piece::Field(path)) if path.is_salt() => b"123456789abcdef".map(|salt| vec![salt]).into(),
            _ => Vec::new(),
        }
    }

    #[inline]
    fn render_key(&mut self, event: &mut Event) {
        self.key.clear();
        self.layout.key.render(event, &mut self.key);
        if !(1..=LONGEST_KEY).contains(&self.key.len()) {
            event.note_error("rowKey gave a key that is empty or too long");
            self.key.clear();
            self.layout.default_key.render(event, &mut self.key);
        }
    }
}

impl Encoder for RowEncoder {
    #[inline]
    fn encode(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        self.render_key(event);
        let Layout { family, columns, .. } = &self.layout;
        let start = out.len();
        let mut row = RowWriter { out, key: &self.key, family, time: event.time, largest_value: LARGEST_VALUE };
        let mut has_line = false;
        let mut has_fields = false;
        if columns.is_empty() {
            if let Some(message) = event.message().map(|value| event.text(value)) {
                row.add(b"message", event.bytes(message));
                has_line = true;
            }
            event.for_each_field(|name, value| row.add(name, value));
            has_fields = row.out.len() > start;
            event.for_each_metadata(|name, value| {
                if ORIGIN.iter().any(|origin| origin.as_bytes() == name) {
                    row.add(name, value);
                }
            });
        }
        for (qualifier, path) in columns {
            if let Some(text) = event.get_text(path) {
                row.add(qualifier, event.bytes(text));
                has_fields = true;
                has_line |= path.name() == "message" || qualifier == b"message";
            }
        }
        if !has_fields || event.has_error() && !has_line {
            row.add_line(event);
        }
        row.add_error(event);
    }

    fn encode_raw(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        self.render_key(event);
        // A server can be set to refuse times in the future.
        let time = event.arrival_time().min(time::now());
        let family = &self.layout.family;
        let mut row = RowWriter { out, key: &self.key, family, time, largest_value: LARGEST_RAW_VALUE };
        row.add_line(event);
        row.add_error(event);
    }
}
