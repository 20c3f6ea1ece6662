use millrace_crds::FileFormat;
use millrace_event::Event;
use millrace_transform::template::Template;

use super::{
    format::RecordWriter,
    paths::{NameTime, write_path_part},
};
use crate::{contract::Encoder, naming::NameNumbers};

/// Writes each event's record, and notes its *stem*: the folder and the prefix of the files that it can go in.
#[derive(Clone)]
pub struct FileEncoder {
    folder: Template,
    prefix: Template,
    time: NameTime,
    records: RecordWriter,
    rendered: Vec<u8>,
    pub stems: NameNumbers,
}

impl FileEncoder {
    pub fn new(folder: Template, prefix: Template, time: NameTime, format: FileFormat) -> Self {
        Self {
            folder,
            prefix,
            time,
            records: RecordWriter::new(format),
            rendered: Vec::new(),
            stems: NameNumbers::default(),
        }
    }
}

impl Encoder for FileEncoder {
    #[inline]
    fn encode(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        let own_time = event.time;
        event.time = self.time.of(own_time);
        self.rendered.clear();
        self.folder.render_with(event, &mut self.rendered, write_path_part);
        self.rendered.push(b'/');
        self.prefix.render_with(event, &mut self.rendered, write_path_part);
        event.time = own_time;
        self.stems.push(&self.rendered);
        self.records.write(event, out);
    }
}
