//! Parquet cannot be appended to, and small row groups compress badly. So an unfinished file holds rows, and is
//! converted as it is published.
//!
//! Such a file is a run of blocks, each Avro's `bytes` around LZ4 with its size before it. A row is the time as a `long`
//! and then `bytes` for each of [`TEXT_COLUMNS`], where none stands for null.

use bytes::Bytes;
use millrace_event::{
    Event, FieldPath,
    avro::{Malformed, Reader, put_bytes, put_long, put_text},
};
use parquet::{
    basic::{Compression, ZstdLevel},
    data_type::{ByteArray, ByteArrayType, Int64Type},
    errors::ParquetError,
    file::{
        properties::{EnabledStatistics, WriterProperties},
        writer::{SerializedColumnWriter, SerializedFileWriter},
    },
    schema::parser::parse_message_type,
};
use std::sync::LazyLock;

pub const TIME_COLUMN: &str = "event_time";
/// Unfinished files have them in this order, so one can be added only with a new kind of block.
pub const TEXT_COLUMNS: [&str; 13] = [
    "id",
    "message",
    "level",
    "namespace",
    "pod",
    "container",
    "source",
    "host",
    "file",
    "stream",
    "error",
    "kubernetes",
    "fields",
];
/// Their values seldom repeat, and nobody asks for a range of them.
const FREE_TEXT: [&str; 3] = ["id", "message", "fields"];
/// What the columns from `level` to `stream` hold.
static PATHS: LazyLock<[FieldPath; 8]> = LazyLock::new(|| {
    let names = [
        "level",
        "kubernetes.namespace_name",
        "kubernetes.pod_name",
        "kubernetes.container_name",
        "millrace.source",
        "millrace.host",
        "millrace.file",
        "millrace.stream",
    ];
    names.map(|name| FieldPath::new(name).expect("a built-in name is valid"))
});
const ROW_GROUP_BYTES: usize = 16 << 20;
const VALUES_AT_A_TIME: usize = 1024;

#[derive(Debug, thiserror::Error)]
pub enum ConvertError {
    #[error(transparent)]
    Rows(#[from] Malformed),
    #[error(transparent)]
    Block(#[from] std::io::Error),
    #[error(transparent)]
    Parquet(#[from] ParquetError),
}

#[derive(Clone, Default)]
pub(super) struct RowWriter {
    fields: Vec<u8>,
}

impl RowWriter {
    pub fn write(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        put_long(out, event.time);
        put_bytes(out, &event.id());
        let message = event.message().map(|value| event.text(value)).unwrap_or_default();
        put_text(out, event.bytes(message));
        for path in &*PATHS {
            let text = event.get_text(path).unwrap_or_default();
            put_text(out, event.bytes(text));
        }
        put_text(out, event.error());
        put_bytes(out, event.pod_json());
        self.fields.clear();
        event.write_fields_except(&[b"message", b"level"], &mut self.fields);
        put_text(out, &self.fields);
    }
}

pub(super) fn block(rows: &[u8]) -> Bytes {
    let mut out = Vec::new();
    put_bytes(&mut out, &lz4::block::compress(rows, None, true).expect("a batch is far below LZ4's limit"));
    out.into()
}

/// The Parquet file of the blocks in these parts.
pub(super) fn convert(parts: &[Bytes]) -> Result<Bytes, ConvertError> {
    let mut file = new_file()?;
    let mut group = Vec::new();
    let mut size = 0;
    for part in parts {
        let mut blocks = Reader(part);
        while !blocks.0.is_empty() {
            let rows = lz4::block::decompress(blocks.bytes()?, None)?;
            size += rows.len();
            group.push(Bytes::from(rows));
            if size >= ROW_GROUP_BYTES {
                write_row_group(&mut file, &std::mem::take(&mut group))?;
                size = 0;
            }
        }
    }
    if size > 0 {
        write_row_group(&mut file, &group)?;
    }
    Ok(file.into_inner()?.into())
}

fn new_file() -> Result<SerializedFileWriter<Vec<u8>>, ParquetError> {
    let texts = TEXT_COLUMNS.map(|name| format!("optional binary {name} (STRING);")).concat();
    let schema = format!("message event {{ required int64 {TIME_COLUMN} (TIMESTAMP(MICROS, true)); {texts} }}");
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(3)?))
        .set_statistics_enabled(EnabledStatistics::Chunk)
        .set_column_dictionary_enabled(TIME_COLUMN.into(), false);
    for name in FREE_TEXT {
        properties = properties
            .set_column_dictionary_enabled(name.into(), false)
            .set_column_statistics_enabled(name.into(), EnabledStatistics::None);
    }
    SerializedFileWriter::new(Vec::new(), parse_message_type(&schema)?.into(), properties.build().into())
}

/// A row's next column, and the block that it is in.
type Cursor<'a> = (Reader<'a>, &'a Bytes);

fn write_row_group(file: &mut SerializedFileWriter<Vec<u8>>, blocks: &[Bytes]) -> Result<(), ConvertError> {
    let mut times = Vec::new();
    let mut cursors = Vec::new();
    for rows in blocks {
        let mut rest = Reader(rows);
        while !rest.0.is_empty() {
            times.push(rest.long()?.div_euclid(1000));
            cursors.push((rest, rows));
            TEXT_COLUMNS.iter().try_for_each(|_| rest.bytes().map(drop))?;
        }
    }
    let mut group = file.next_row_group()?;
    if let Some(mut column) = group.next_column()? {
        column.typed::<Int64Type>().write_batch(&times, None, None)?;
        column.close()?;
    }
    while let Some(column) = group.next_column()? {
        write_texts(column, &mut cursors)?;
    }
    group.close()?;
    Ok(())
}

fn write_texts(mut column: SerializedColumnWriter, cursors: &mut [Cursor]) -> Result<(), ConvertError> {
    let mut values = Vec::new();
    let mut levels = Vec::new();
    for cursors in cursors.chunks_mut(VALUES_AT_A_TIME) {
        values.clear();
        levels.clear();
        for (cursor, rows) in cursors {
            let text = cursor.bytes()?;
            levels.push(i16::from(!text.is_empty()));
            values.extend((!text.is_empty()).then(|| ByteArray::from(rows.slice_ref(text))));
        }
        column.typed::<ByteArrayType>().write_batch(&values, Some(&levels), None)?;
    }
    Ok(column.close()?)
}
