//! Reading, replacing and removing fields by name.

use super::{Event, FieldPath, Reached, Span, Value, nested, path::Metadata};
use crate::json;

impl Event {
    /// A top-level field of exactly this name comes before one inside an object. Null counts as absent.
    #[inline]
    pub fn get(&mut self, path: &FieldPath) -> Option<Value> {
        let value = match self.own_metadata(path) {
            Some(item) => self.get_metadata(item, path)?,
            None => match self.position(&path.key, path.bit) {
                Some(at) => self.fields[at].value,
                None if path.is_dotted => self.get_nested(path)?,
                None => return None,
            },
        };
        (!matches!(value, Value::Json(span) if self.bytes(span) == b"null")).then_some(value)
    }

    #[inline]
    pub fn get_text(&mut self, path: &FieldPath) -> Option<Span> {
        self.get(path).map(|value| self.text(value))
    }

    /// A string's text, or any other JSON value as it is written.
    #[inline]
    pub fn text(&mut self, value: Value) -> Span {
        match value {
            Value::Json(span) => match self.bytes(span) {
                [b'"', inside @ .., b'"'] if !inside.contains(&b'\\') => span.slice(1..span.len() - 1),
                [b'"', ..] => self.store_with(|event, out| json::unquote(out, event.bytes(span))),
                _ => span,
            },
            Value::Text(span) => span,
        }
    }

    /// The same text with U+FFFD for any bytes that are not UTF-8.
    #[inline]
    pub fn valid_text(&mut self, text: Span) -> Span {
        if simdutf8::basic::from_utf8(self.bytes(text)).is_ok() {
            return text;
        }
        self.store_with(|event, out| out.extend_from_slice(String::from_utf8_lossy(event.bytes(text)).as_bytes()))
    }

    #[inline]
    pub fn remove(&mut self, path: &FieldPath) {
        match self.own_metadata(path) {
            Some(Metadata::Kubernetes) if path.is_dotted => {
                let Some(object) = self.kubernetes_object() else { return };
                let inner = nested::below(&path.key, b"kubernetes").unwrap_or_default();
                let rewritten = self.store_with(|event, out| nested::rewrite(out, event.bytes(object), inner, None));
                self.removed_metadata.kubernetes = Some(rewritten);
            }
            Some(Metadata::Error) => self.error.clear(),
            Some(item) => self.removed_metadata.insert(item),
            None => {
                if let Some(at) = self.position(&path.key, path.bit) {
                    self.fields.remove(at);
                }
                if path.is_dotted {
                    self.rewrite_nested(path, None);
                }
            }
        }
    }

    /// Gives a new value to a field that [`Self::get`] finds, wherever it is. Metadata stays as it is.
    pub fn replace(&mut self, path: &FieldPath, value: Value) {
        if self.own_metadata(path).is_some() {
            return;
        }
        if let Some(at) = self.position(&path.key, path.bit) {
            self.fields[at].value = value;
        }
        if path.is_dotted {
            let json = self.store_with(|event, out| event.write_value(out, value));
            self.rewrite_nested(path, Some(json));
        }
    }

    /// Puts all that `path` leads to through `change`, also inside arrays. Metadata stays as it is.
    pub fn map_at(&mut self, path: &FieldPath, mut change: impl FnMut(&mut Self, Value, Reached) -> Option<Value>) {
        for at in 0..self.fields.len() {
            let field = self.fields[at];
            let changed = match (nested::below(&path.key, self.bytes(field.key)), field.value) {
                (None, _) => None,
                (Some([]), value) => change(self, value, Reached::Value),
                (Some(_), Value::Text(_)) => change(self, field.value, Reached::Text),
                (Some(inner), Value::Json(json)) => self.map_inside(json, inner, &mut change).map(Value::Json),
            };
            self.fields[at].value = changed.unwrap_or(field.value);
        }
    }

    fn map_inside(
        &mut self,
        json: Span,
        path: &[u8],
        change: &mut impl FnMut(&mut Self, Value, Reached) -> Option<Value>,
    ) -> Option<Span> {
        let mut found = std::mem::take(&mut self.found);
        let bytes = self.bytes(json);
        nested::find_all(bytes, path, 0, &mut |part, reached| {
            let span = json.of_part(bytes, part);
            found.push((span, reached, Value::Json(span)));
        });
        found.retain_mut(|(_, reached, value)| change(self, *value, *reached).map(|new| *value = new).is_some());
        let rewritten = (!found.is_empty()).then(|| {
            self.store_with(|event, out| {
                let mut rest = json;
                for (old, _, new) in found.drain(..) {
                    out.extend_from_slice(event.bytes(Span { end: old.start, ..rest }));
                    event.write_value(out, new);
                    rest.start = old.end;
                }
                out.extend_from_slice(event.bytes(rest));
            })
        });
        self.found = found;
        rewritten
    }

    /// Without a pod, `kubernetes` is an ordinary field, such as one that another collector added.
    #[inline]
    fn own_metadata(&self, path: &FieldPath) -> Option<Metadata> {
        path.metadata.filter(|&item| item != Metadata::Kubernetes || self.envelope.kubernetes.is_some())
    }

    fn get_nested(&self, path: &FieldPath) -> Option<Value> {
        self.fields.iter().find_map(|field| {
            let Value::Json(object) = field.value else { return None };
            self.find_in(object, nested::below(&path.key, self.bytes(field.key))?)
        })
    }

    fn find_in(&self, object: Span, inner: &[u8]) -> Option<Value> {
        let bytes = self.bytes(object);
        nested::find(bytes, inner).map(|value| Value::Json(object.of_part(bytes, value)))
    }

    fn rewrite_nested(&mut self, path: &FieldPath, replacement: Option<Span>) {
        for at in 0..self.fields.len() {
            let field = self.fields[at];
            let Value::Json(object) = field.value else { continue };
            let Some(inner @ [_, ..]) = nested::below(&path.key, self.bytes(field.key)) else { continue };
            self.fields[at].value = Value::Json(self.store_with(|event, out| {
                nested::rewrite(out, event.bytes(object), inner, replacement.map(|json| event.bytes(json)));
            }));
        }
    }

    pub(super) fn kubernetes_object(&mut self) -> Option<Span> {
        if self.removed_metadata.contains(Metadata::Kubernetes) {
            return None;
        }
        if self.removed_metadata.kubernetes.is_none() {
            let object =
                self.store_with(|event, out| out.extend_from_slice(event.metadata.kubernetes(&event.envelope)));
            self.removed_metadata.kubernetes = Some(object);
        }
        self.removed_metadata.kubernetes
    }

    fn get_metadata(&mut self, item: Metadata, path: &FieldPath) -> Option<Value> {
        if self.removed_metadata.contains(item) {
            return None;
        }
        let start = self.buffer.len();
        let envelope = &*self.envelope;
        let text: &[u8] = match item {
            Metadata::Time => self.clock.format(self.time),
            Metadata::Id => &self.id(),
            Metadata::Salt => &[self.salt()],
            Metadata::Error => Some(&self.error).filter(|error| !error.is_empty())?,
            Metadata::Source => envelope.source.as_bytes(),
            Metadata::Host => envelope.host.as_bytes(),
            Metadata::File => envelope.file.as_ref()?.as_bytes(),
            Metadata::Stream => envelope.stream.as_ref()?.as_bytes(),
            Metadata::Offset => {
                return Some(Value::Json(self.store(itoa::Buffer::new().format(self.offset).as_bytes())));
            }
            Metadata::Kubernetes => {
                let pod = envelope.kubernetes.as_ref().filter(|_| self.removed_metadata.kubernetes.is_none());
                match (pod, nested::below(&path.key, b"kubernetes")?) {
                    (Some(pod), b"namespace_name") => pod.namespace_name.as_bytes(),
                    (Some(pod), b"pod_name") => pod.pod_name.as_bytes(),
                    (Some(pod), b"container_name") => pod.container_name.as_ref()?.as_bytes(),
                    (Some(pod), inner) if inner.starts_with(b"labels.") => {
                        pod.labels.get(str::from_utf8(&inner[b"labels.".len()..]).ok()?)?.as_bytes()
                    }
                    (_, []) => return self.kubernetes_object().map(Value::Json),
                    (_, inner) => return self.kubernetes_object().and_then(|object| self.find_in(object, inner)),
                }
            }
        };
        self.buffer.extend_from_slice(text);
        Some(Value::Text(Span { start, end: self.buffer.len() }))
    }
}
