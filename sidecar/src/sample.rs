use millrace_crds::{Multiline, MultilineMode, Source};
use millrace_event::{
    batch::{BatchGroup, Envelope},
    limits,
};
use std::io::{self, Read};

use crate::frame::{Flow, Flush, Joining, Pending};

/// Frames `input` as `source` would its own lines, for `millrace test`.
pub fn read_sample(
    source: &Source,
    envelope: &Envelope,
    input: impl Read,
    mut take: impl FnMut(BatchGroup) -> io::Result<()>,
) -> io::Result<()> {
    let of_lines = [
        source.file.as_ref().map(|it| &it.multiline),
        source.stdout.as_ref().map(|it| &it.multiline),
        source.exec.as_ref().map(|it| &it.multiline),
    ];
    let each_line = Multiline { mode: Some(MultilineMode::None), start: None };
    let mut flow =
        Flow::new(Joining::new(of_lines.into_iter().flatten().next().unwrap_or(&each_line)), envelope.encode());
    let encoding = source
        .file
        .as_ref()
        .and_then(|file| millrace_sources::file::encoding(&file.encoding).ok())
        .filter(|&it| it != encoding_rs::UTF_8);
    let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
    let mut input = decoder.encoding(encoding).utf8_passthru(true).strip_bom(true).bom_override(true).build(input);
    let mut block = vec![0; limits::BATCH_BYTES];
    loop {
        let length = if flow.pending == Pending::More { None } else { Some(input.read(&mut block)?) };
        flow.bytes.extend_from_slice(&block[..length.unwrap_or(0)]);
        flow.cut(if length == Some(0) { Flush::Everything } else { Flush::Nothing }).map_or(Ok(()), &mut take)?;
        if length == Some(0) {
            return Ok(());
        }
    }
}
