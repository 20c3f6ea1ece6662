//! Frames a sample as a source would its own lines, for `millrace test`.

use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;
use millrace_crds::{Source, SourceKind};
use millrace_event::{
    batch::{BatchGroup, Envelope},
    limits,
};
use std::io::{self, Read};

use crate::frame::{Flush, MultilineRule, PipeFramer, Remainder};

fn multiline_rule(source: &Source) -> MultilineRule {
    match source.kind().ok() {
        Some(SourceKind::File(file)) => MultilineRule::new(&file.multiline),
        Some(SourceKind::Stdout(stdout)) => MultilineRule::new(&stdout.multiline),
        Some(SourceKind::Exec(exec)) => MultilineRule::new(&exec.multiline),
        _ => MultilineRule::None,
    }
}

/// `None` for UTF-8, whose invalid bytes are passed on as they are.
fn encoding_to_decode(source: &Source) -> Option<&'static Encoding> {
    let encoding = millrace_sources::file::encoding(&source.file.as_ref()?.encoding).ok()?;
    (encoding != UTF_8).then_some(encoding)
}

pub fn read_sample(
    source: &Source,
    envelope: &Envelope,
    input: impl Read,
    mut on_batches: impl FnMut(BatchGroup) -> io::Result<()>,
) -> io::Result<()> {
    let mut framer = PipeFramer::new(multiline_rule(source), envelope.encode());
    let mut input = DecodeReaderBytesBuilder::new()
        .encoding(encoding_to_decode(source))
        .utf8_passthru(true)
        .strip_bom(true)
        .bom_override(true)
        .build(input);
    let mut block = vec![0; limits::BATCH_BYTES];
    let mut flush = Flush::Nothing;
    while flush != Flush::Everything {
        if framer.remainder() != Remainder::NextBatch {
            match input.read(&mut block)? {
                0 => flush = Flush::Everything,
                length => framer.buffer.extend_from_slice(&block[..length]),
            }
        }
        if let Some(batches) = framer.next_batch(flush) {
            on_batches(batches)?;
        }
    }
    Ok(())
}
