//! Lines over TCP.

use millrace_crds::{
    NetcatSource,
    validation::{Checked, Platform},
};

use crate::{
    batcher::Batcher,
    contract::{SourceConfig, SourceTask, StartError, TaskSource},
    listener::{self, Connection, Protocol, Rejection, exchange, message_reader::MessageReader, record::Records},
    queue_writer::QueueWriter,
};

impl SourceConfig for NetcatSource {
    fn validate(&self, platform: Platform) -> Checked {
        listener::validate(self.listener(), platform)
    }

    fn as_task(&self) -> Option<&dyn TaskSource> {
        Some(self)
    }
}

impl TaskSource for NetcatSource {
    fn start(&self, writer: QueueWriter) -> Result<SourceTask, StartError> {
        listener::start(self.listener(), self.clone(), writer)
    }
}

impl Protocol for NetcatSource {
    async fn serve(&self, Connection { stream, peer, context, stop }: Connection<'_>) -> Result<(), Rejection> {
        let (from, to) = tokio::io::split(stream);
        let answer: &[u8] = if self.acknowledge { b"OK\n" } else { b"" };
        let read = |_, lines: &[u8], batcher: &mut Batcher, acks: &mut Vec<u8>| {
            let mut records = Records::new(batcher, b"", None)?;
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', lines) {
                let line = &lines[start..end];
                start = end + 1;
                let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line);
                match line.strip_suffix(b"\r").unwrap_or(line) {
                    b"" => {}
                    line => records.add_text(line, None)?,
                }
                acks.extend_from_slice(answer);
            }
            Ok(())
        };
        exchange::run(MessageReader::new(from, &context.budget, stop).of_lines(), to, peer, context, read).await
    }
}
