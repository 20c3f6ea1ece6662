//! The formats of rolling files. A file is a run of blocks, each whole by itself, so it can end after any of them.

use apache_avro::{Codec, DeflateSettings, Schema, Writer, ZstandardSettings};
use bytes::Bytes;
use millrace_crds::{FileCompression, FileFormat};
use millrace_event::{
    Event,
    avro::{put_bytes, put_long, put_text},
    batch::StreamKey,
};
use std::io::Write;

use super::parquet::{self, RowWriter};

const IN_MEMORY: &str = "writing to memory";

/// Writes one event at a time.
#[derive(Clone)]
pub struct RecordWriter {
    format: FileFormat,
    entries: Vec<u8>,
    rows: RowWriter,
}

impl RecordWriter {
    pub fn new(format: FileFormat) -> Self {
        Self { format, entries: Vec::new(), rows: RowWriter::default() }
    }

    #[inline]
    pub fn write(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        match self.format {
            FileFormat::Json => event.write_document(out),
            FileFormat::Text => event.write_body(out),
            FileFormat::Avro => return self.write_avro(event, out),
            FileFormat::Parquet => return self.rows.write(event, out),
        }
        out.push(b'\n');
    }

    /// The record of `event.avsc`.
    fn write_avro(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        put_long(out, event.time / 1_000_000);
        put_long(out, event.time);
        put_bytes(out, &event.id());
        let message = event.message().map(|value| event.text(value));
        put_long(out, message.is_some().into());
        if let Some(text) = message {
            put_text(out, event.bytes(text));
        }
        let mut count = 0;
        let mut add = |key: &[u8], value: &[u8]| {
            put_text(&mut self.entries, key);
            put_text(&mut self.entries, value);
            count += 1;
        };
        event.for_each_field(&mut add);
        event.for_each_metadata(&mut add);
        if count > 0 {
            put_long(out, count);
            out.append(&mut self.entries);
        }
        out.push(0);
    }
}

pub fn extension(format: FileFormat, compression: FileCompression) -> &'static str {
    match (format, compression) {
        (FileFormat::Avro, _) => ".avro",
        (FileFormat::Parquet, _) => ".parquet",
        (FileFormat::Json, FileCompression::None) => ".json",
        (FileFormat::Json, FileCompression::Gzip) => ".json.gz",
        (FileFormat::Json, FileCompression::Zstd) => ".json.zst",
        (FileFormat::Text, FileCompression::None) => ".log",
        (FileFormat::Text, FileCompression::Gzip) => ".log.gz",
        (FileFormat::Text, FileCompression::Zstd) => ".log.zst",
    }
}

/// Makes a block of a file from records.
pub struct BlockWriter {
    format: FileFormat,
    compression: FileCompression,
    /// What ends each block of an Avro file.
    marker: [u8; 16],
}

impl BlockWriter {
    pub fn new(format: FileFormat, compression: FileCompression, writer: u64) -> Self {
        let key = StreamKey::of(&[&writer.to_le_bytes()]);
        Self { format, compression, marker: std::array::from_fn(|at| key.0[at % 12]) }
    }

    /// The bytes to append for these records, to a file that is `file_length` long.
    pub fn block(&self, records: Bytes, events: u64, file_length: u64) -> Bytes {
        match (self.format, self.compression) {
            (FileFormat::Avro, _) => self.avro_block(records.to_vec(), events, file_length),
            (FileFormat::Parquet, _) => parquet::block(&records),
            (_, FileCompression::None) => records,
            (_, FileCompression::Zstd) => zstd::bulk::compress(&records, 3).expect(IN_MEMORY).into(),
            (_, FileCompression::Gzip) => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(2));
                encoder.write_all(&records).and_then(|()| encoder.finish()).expect(IN_MEMORY).into()
            }
        }
    }

    fn avro_block(&self, mut bytes: Vec<u8>, events: u64, file_length: u64) -> Bytes {
        let codec = match self.compression {
            FileCompression::None => Codec::Null,
            FileCompression::Gzip => Codec::Deflate(DeflateSettings::default()),
            FileCompression::Zstd => Codec::Zstandard(ZstandardSettings::default()),
        };
        let mut out = Vec::new();
        if file_length == 0 {
            let schema = Schema::parse_str(include_str!("event.avsc")).expect("a built-in schema parses");
            let writer = Writer::builder().schema(&schema).writer(out).codec(codec).marker(self.marker).build();
            out = writer.and_then(Writer::into_inner).expect(IN_MEMORY);
        }
        codec.compress(&mut bytes).expect(IN_MEMORY);
        put_long(&mut out, events as i64);
        put_bytes(&mut out, &bytes);
        out.extend_from_slice(&self.marker);
        out.into()
    }
}
