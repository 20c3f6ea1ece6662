//! Events as rows. The key and the cells' time come from the event, so writing a row again changes nothing.

use millrace_crds::HbaseSink;
use millrace_event::{Event, FieldPath};
use millrace_transform::template::{Piece, Template};
use std::ops::Range;

use super::cells::Cell;
use crate::sinks::VALIDATED;

const LONGEST_KEY: usize = 32_767;
/// HBase refuses a cell over 10 MiB. A longer value goes on in the columns `NAME.1`, `NAME.2` and so on.
const LARGEST_VALUE: usize = 8 << 20;
/// For a server that has been set to take less.
const LARGEST_PLAIN_VALUE: usize = 64 << 10;

pub struct Row {
    /// Its event's place in the chunk.
    pub place: usize,
    pub bytes: Range<usize>,
    pub cells: i32,
}

#[derive(Default)]
pub struct Rows {
    pub bytes: Vec<u8>,
    pub list: Vec<Row>,
}

impl Rows {
    #[inline]
    pub fn key(&self, row: &Row) -> &[u8] {
        Cell::read(&mut &self.bytes[row.bytes.clone()]).expect("every row has a cell").row
    }
}

#[derive(Clone)]
pub struct Layout {
    family: Vec<u8>,
    columns: Vec<(Vec<u8>, FieldPath)>,
    key: Template,
    plain_key: Template,
    row: Vec<u8>,
}

struct RowWriter<'a> {
    out: &'a mut Vec<u8>,
    row: &'a [u8],
    family: &'a [u8],
    time: i64,
    largest: usize,
    cells: i32,
}

impl RowWriter<'_> {
    #[inline]
    fn add(&mut self, qualifier: &[u8], value: &[u8]) {
        let (first, rest) = value.split_at(value.len().min(self.largest));
        self.add_whole(qualifier, first);
        for (number, piece) in (1..).zip(rest.chunks(self.largest)) {
            self.add_whole(&[qualifier, format!(".{number}").as_bytes()].concat(), piece);
        }
    }

    #[inline]
    fn add_whole(&mut self, qualifier: &[u8], value: &[u8]) {
        Cell { row: self.row, family: self.family, qualifier, time: self.time, value }.write(self.out);
        self.cells += 1;
    }
}

impl Layout {
    pub fn new(spec: &HbaseSink) -> Self {
        let column = |(qualifier, field): (&String, &String)| {
            (qualifier.clone().into_bytes(), FieldPath::new(field).expect(VALIDATED))
        };
        let [key, plain_key] =
            [&spec.row_key, &HbaseSink::default_row_key()].map(|key| Template::new(key).expect(VALIDATED));
        Self {
            family: spec.column_family.clone().into(),
            columns: spec.columns.iter().map(column).collect(),
            key,
            plain_key,
            row: Vec::new(),
        }
    }

    pub fn is_salted(&self) -> bool {
        matches!(self.key.pieces().next(), Some(Piece::Field(path)) if path.is_salt())
    }

    /// With `is_plain`, only the line and the error are written, in a form that no server refuses.
    #[inline]
    pub fn add(&mut self, event: &mut Event, place: usize, is_plain: bool, rows: &mut Rows) {
        self.row.clear();
        self.key.render(event, &mut self.row);
        if !(1..=LONGEST_KEY).contains(&self.row.len()) {
            event.note_error("rowKey gave a key that is empty or too long");
            self.row.clear();
            self.plain_key.render(event, &mut self.row);
        }
        let (time, largest) = if is_plain {
            (event.arrival_time().min(millrace_event::time::now()), LARGEST_PLAIN_VALUE)
        } else {
            (event.time, LARGEST_VALUE)
        };
        let start = rows.bytes.len();
        let mut row = RowWriter {
            out: &mut rows.bytes,
            row: &self.row,
            family: &self.family,
            time: time / 1_000_000,
            largest,
            cells: 0,
        };
        let mut has_line = false;
        if self.columns.is_empty() && !is_plain {
            if let Some(message) = event.message().map(|value| event.text(value)) {
                row.add(b"message", event.bytes(message));
                has_line = true;
            }
            event.for_each_field(|name, value| row.add(name, value));
        }
        for (qualifier, path) in self.columns.iter().filter(|_| !is_plain) {
            if let Some(text) = event.get_text(path) {
                row.add(qualifier, event.bytes(text));
                has_line |= path.name() == "message" || qualifier == b"message";
            }
        }
        if row.cells == 0 || event.has_error() && !has_line {
            let line = event.raw_line();
            row.add(b"message", event.bytes(line));
        }
        if event.has_error() {
            row.add(b"millrace.error", event.error());
        }
        let cells = row.cells;
        rows.list.push(Row { place, bytes: start..rows.bytes.len(), cells });
    }
}
