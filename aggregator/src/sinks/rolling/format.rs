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

const IN_MEMORY: &str = "writing to memory";

pub struct Encoder {
    format: FileFormat,
    compression: FileCompression,
    extension: String,
    /// What ends each block of an Avro file.
    marker: [u8; 16],
    entries: Vec<u8>,
}

impl Encoder {
    pub fn new(format: FileFormat, compression: FileCompression, writer: u64) -> Self {
        let extension = match format {
            FileFormat::Avro => ".avro".into(),
            _ => [[".json", ".log"][format as usize], ["", ".gz", ".zst"][compression as usize]].concat(),
        };
        let key = StreamKey::of(&[&writer.to_le_bytes()]);
        Self { format, compression, extension, marker: std::array::from_fn(|at| key.0[at % 12]), entries: Vec::new() }
    }

    pub fn extension(&self) -> &str {
        &self.extension
    }

    #[inline]
    pub fn write(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        match self.format {
            FileFormat::Json => event.write_document(out),
            FileFormat::Text => event.write_body(out),
            FileFormat::Avro => return self.write_avro(event, out),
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
        message.inspect(|&text| put_text(out, event.bytes(text)));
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

    /// The bytes to append for `events` events. With `is_first`, they begin the file.
    pub fn block(&self, mut bytes: Vec<u8>, events: u64, is_first: bool) -> Bytes {
        if self.format != FileFormat::Avro {
            return match self.compression {
                FileCompression::None => bytes,
                FileCompression::Zstd => zstd::bulk::compress(&bytes, 3).expect(IN_MEMORY),
                FileCompression::Gzip => {
                    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(2));
                    encoder.write_all(&bytes).and_then(|()| encoder.finish()).expect(IN_MEMORY)
                }
            }
            .into();
        }
        let codec = match self.compression {
            FileCompression::None => Codec::Null,
            FileCompression::Gzip => Codec::Deflate(DeflateSettings::default()),
            FileCompression::Zstd => Codec::Zstandard(ZstandardSettings::default()),
        };
        let mut out = Vec::new();
        if is_first {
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
