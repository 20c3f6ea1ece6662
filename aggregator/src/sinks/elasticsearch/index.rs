//! The index for each event.

use millrace_event::Event;
use millrace_sinks::naming::{self, STAR, with_open_times};
use millrace_transform::template::{Piece, Template};
use std::collections::BTreeMap;

use super::bulk::Documents;
use crate::sinks::VALIDATED;

#[derive(Clone)]
pub struct Indexer {
    template: Template,
    /// The same with `*` in place of times.
    family: Template,
    rendered: Vec<u8>,
    last: Option<Vec<u8>>,
    /// The last event's index, and the start of its action line.
    pub name: Vec<u8>,
    pub action: Vec<u8>,
    /// Each family that has come up, with one of its indices.
    pub families: BTreeMap<String, String>,
}

impl Indexer {
    pub fn new(index: &str) -> Self {
        let template = Template::new(index).expect(VALIDATED);
        let family = template.map_times(with_open_times);
        Self {
            template,
            family,
            rendered: Vec::new(),
            last: None,
            name: Vec::new(),
            action: Vec::new(),
            families: BTreeMap::new(),
        }
    }

    /// The fixed text that all of the sink's indices begin with.
    pub fn prefix(&self) -> &str {
        match self.template.pieces().next() {
            Some(Piece::Literal(text) | Piece::Time(text)) => text.split('%').next().unwrap_or_default(),
            _ => "",
        }
    }

    #[inline]
    pub fn choose(&mut self, event: &mut Event) {
        self.rendered.clear();
        self.template.render(event, &mut self.rendered);
        if self.last.as_ref() == Some(&self.rendered) {
            return;
        }
        self.name.clone_from(&self.rendered);
        naming::sanitize_index(&mut self.name);
        Documents::action(&self.name, &mut self.action);
        self.last.get_or_insert_default().clone_from(&self.rendered);

        let mut pattern = std::mem::take(&mut self.rendered);
        pattern.clear();
        self.family.render_with(event, &mut pattern, |out, value| {
            out.extend(String::from_utf8_lossy(value).replace(STAR, "_").bytes())
        });
        naming::sanitize_index(&mut pattern);
        let family = String::from_utf8_lossy(&pattern).replace(STAR, "*");
        if !family.starts_with('*') {
            self.families.entry(family).or_insert_with(|| String::from_utf8_lossy(&self.name).into());
        }
        self.rendered = pattern;
    }
}
