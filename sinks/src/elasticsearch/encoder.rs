//! Each event as a bulk item, in the index that is chosen for it.

use millrace_common::is_equal;
use millrace_crds::Span;
use millrace_event::{Event, json, parse_id, time};
use millrace_transform::template::{Piece, Template};
use std::{collections::HashMap, sync::Arc};

use super::{
    bulk::Action,
    index::{Index, Indices},
    index_time::IndexTime,
    mapping::{Fields, STORE_FIELDS, write_pod},
    names::{STAR, sanitize_index, with_open_times},
};
use crate::contract::Encoder;

#[derive(Clone)]
pub struct BulkEncoder {
    template: Template,
    /// The same with `*` in place of times.
    family: Template,
    index_time: Option<IndexTime>,
    indices: Arc<Indices>,
    rendered: Vec<u8>,
    rendered_time: i64,
    /// The place in `targets` for each name, as it was rendered.
    places: HashMap<Vec<u8>, usize>,
    /// The last event's name as it was rendered, and its place.
    last: Option<(Vec<u8>, usize)>,
    pod: Pod,
    path: Vec<u8>,
    pub targets: Vec<Target>,
    /// One for each event that was encoded. A batch of items that were written in another way has none.
    pub items: Vec<Item>,
}

/// An index that some of the batch goes to.
#[derive(Clone)]
pub struct Target {
    pub index: Arc<Index>,
    /// The pattern of the indices that differ from it only in their time.
    pub family: Option<String>,
    /// One that gives its name.
    pub time: i64,
    action: Action,
    fields: Option<Arc<Fields>>,
    /// The number of the pod that was last checked against them, and whether it fits.
    checked_pod: Option<(u64, bool)>,
}

#[derive(Clone, Copy)]
pub struct Item {
    /// Its place in `targets`.
    pub target: u32,
    /// A dead letter's may have been edited.
    pub has_own_id: bool,
    /// Whether the index is known to take all its values as they are.
    pub fits: bool,
    pub dating: Dating,
}

/// Where the time in the name of an event's index is from.
#[derive(Clone, Copy, PartialEq)]
pub enum Dating {
    /// From the event, or there is none.
    Own,
    /// Not from the event's own time, which is odd.
    Diverted,
}

/// The last event's `kubernetes` object, which its neighbours mostly share.
#[derive(Clone, Default)]
struct Pod {
    original: Vec<u8>,
    written: Vec<u8>,
    /// Counts its changes.
    number: u64,
}

impl BulkEncoder {
    pub fn new(template: Template, backfill: Option<Span>) -> Self {
        Self {
            family: template.map_times(with_open_times),
            index_time: IndexTime::new(&template, backfill),
            template,
            indices: Arc::default(),
            rendered: Vec::new(),
            rendered_time: 0,
            places: HashMap::new(),
            last: None,
            pod: Pod::default(),
            path: Vec::new(),
            targets: Vec::new(),
            items: Vec::new(),
        }
    }

    pub fn for_batch(&self) -> Self {
        let now = time::now();
        Self { index_time: self.index_time.map(|rule| rule.at(now)), rendered_time: now, ..self.clone() }
    }

    /// The fixed text that all of the sink's indices begin with.
    pub fn index_prefix(&self) -> &str {
        match self.template.pieces().next() {
            Some(Piece::Literal(text) | Piece::Time(text)) => text.split('%').next().unwrap_or_default(),
            _ => "",
        }
    }

    /// Returns the index's place in `targets`.
    #[inline]
    fn choose_index(&mut self, event: &mut Event) -> (usize, Dating) {
        let own_time = event.time;
        let dating = match self.index_time.map(|rule| rule.choose(own_time, event.arrival_time())) {
            Some(time) if time != own_time => {
                event.time = time;
                Dating::Diverted
            }
            _ => Dating::Own,
        };
        self.rendered.clear();
        self.template.render(event, &mut self.rendered);
        self.rendered_time = event.time;
        event.time = own_time;
        match &self.last {
            Some((rendered, place)) if *rendered == self.rendered => (*place, dating),
            _ => (self.find_target(|encoder| encoder.family_of(event)), dating),
        }
    }

    /// For the name in `self.rendered`.
    fn find_target(&mut self, family: impl FnOnce(&mut Self) -> Option<String>) -> usize {
        let place = self.places.get(&self.rendered).copied().unwrap_or(self.targets.len());
        if place == self.targets.len() {
            let mut name = self.rendered.clone();
            sanitize_index(&mut name);
            let index = self.indices.get(&String::from_utf8_lossy(&name));
            let family = family(self);
            self.targets.push(Target {
                action: Action::for_index(&name),
                fields: index.fields(),
                checked_pod: None,
                time: self.rendered_time,
                index,
                family,
            });
            self.places.insert(self.rendered.clone(), place);
        }
        let last = self.last.get_or_insert_default();
        last.0.clone_from(&self.rendered);
        last.1 = place;
        place
    }

    fn family_of(&mut self, event: &mut Event) -> Option<String> {
        let mut pattern = Vec::new();
        self.family.render_with(event, &mut pattern, |out, value| {
            out.extend(String::from_utf8_lossy(value).replace(STAR, "_").bytes())
        });
        sanitize_index(&mut pattern);
        Some(String::from_utf8_lossy(&pattern).replace(STAR, "*")).filter(|family| !family.starts_with('*'))
    }

    #[inline]
    fn note_pod(&mut self, event: &mut Event) {
        let original = event.pod_json();
        if !is_equal(original, &self.pod.original) {
            original.clone_into(&mut self.pod.original);
            self.pod.written.clear();
            write_pod(&mut self.pod.written, original);
            self.pod.number += 1;
        }
    }

    #[inline]
    fn fits(&mut self, target: usize, event: &Event) -> bool {
        let Target { fields: Some(fields), checked_pod, .. } = &mut self.targets[target] else { return false };
        checked_pod.take_if(|(number, _)| *number != self.pod.number);
        let (_, pod_fits) = *checked_pod.get_or_insert_with(|| {
            b"kubernetes"[..].clone_into(&mut self.path);
            (self.pod.number, fields.take(&mut self.path, &self.pod.written))
        });
        pod_fits && fields.take_event(event, &mut self.path)
    }
}

impl Encoder for BulkEncoder {
    #[inline]
    fn encode(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        let (target, dating) = self.choose_index(event);
        self.note_pod(event);
        let id = event.id();
        let fits = self.fits(target, event);
        self.items.push(Item { target: target as u32, has_own_id: true, fits, dating });
        let pod = &self.pod.written;
        self.targets[target].action.write(&id, out, |out| event.write_document_with(STORE_FIELDS, pod, out));
    }

    fn encode_raw(&mut self, event: &mut Event, out: &mut Vec<u8>) {
        let (target, dating) = self.choose_index(event);
        let id = event.id();
        self.items.push(Item { target: target as u32, has_own_id: true, fits: false, dating });
        self.targets[target].action.write(&id, out, |out| event.write_plain_document(out));
    }

    fn describe(&mut self, event: &mut Event, document: &mut Vec<u8>) -> Option<String> {
        let (target, _) = self.choose_index(event);
        self.note_pod(event);
        event.write_document_with(STORE_FIELDS, &self.pod.written, document);
        Some(self.targets[target].index.name.clone())
    }

    fn encode_described(&mut self, index: &str, id: &str, document: &str, out: &mut Vec<u8>) -> Option<()> {
        index.as_bytes().clone_into(&mut self.rendered);
        let target = self.find_target(|_| None);
        let has_own_id = parse_id(id.as_bytes()).is_some();
        self.items.push(Item { target: target as u32, has_own_id, fits: false, dating: Dating::Own });
        let mut escaped_id = Vec::new();
        json::escape(&mut escaped_id, id.as_bytes());
        self.targets[target].action.write(&escaped_id, out, |out| json::on_one_line(out, document.as_bytes()));
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_pods_labels_are_written_without_dots() {
        let mut encoder = BulkEncoder::new(Template::new("logs").unwrap(), None).for_batch();
        for pod in ["a", "b"] {
            let labels = format!(r#""labels":{{"app":"x","app.kubernetes.io/name":"{pod}"}}"#);
            let kubernetes = format!(r#""kubernetes":{{"namespace_name":"n","pod_name":"{pod}",{labels}}}"#);
            let document = format!(r#"{{"@timestamp":"2027-01-01T00:00:00Z",{kubernetes}}}"#);
            let mut event = Event::from_document("1ptpfUx5y0t1Fk2XAAAAABQAZnQY", &document).unwrap();
            let mut out = Vec::new();
            encoder.encode(&mut event, &mut out);
            let written = String::from_utf8(out).unwrap();
            assert!(written.contains(&kubernetes.replace(".kubernetes.", "_kubernetes_")), "{written}");
        }
    }
}
