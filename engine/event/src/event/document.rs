//! An event as a JSON document, or as text.

use super::{Event, Field, Key, Span, Value, nested, path::Metadata};
use crate::{batch::Envelope, json};

/// The parts of a document that a batch's events share.
#[derive(Clone, Default)]
pub(super) struct RenderedMetadata {
    kubernetes: Vec<u8>,
    /// The start of the `millrace` object, and the removed fields that it leaves out.
    millrace: Vec<u8>,
    millrace_without: u16,
}

impl RenderedMetadata {
    #[inline]
    pub fn kubernetes(&mut self, envelope: &Envelope) -> &[u8] {
        if self.kubernetes.is_empty()
            && let Some(pod) = &envelope.kubernetes
        {
            let out = &mut self.kubernetes;
            out.push(b'{');
            member(out, "namespace_name", Some(&pod.namespace_name));
            member(out, "pod_name", Some(&pod.pod_name));
            member(out, "container_name", pod.container_name.as_ref());
            member(out, "host", Some(&pod.host).filter(|host| !host.is_empty()));
            for (key, value) in &pod.more {
                member(out, key, Some(value));
            }
            out.extend_from_slice(b"\"labels\":{");
            for (key, value) in &pod.labels {
                member(out, key, Some(value));
            }
            close(out);
            out.push(b'}');
        }
        &self.kubernetes
    }
}

fn member(out: &mut Vec<u8>, key: &str, value: Option<&String>) {
    if let Some(value) = value {
        json::quote(out, key.as_bytes());
        out.push(b':');
        json::quote(out, value.as_bytes());
        out.push(b',');
    }
}

/// Ends an object whose members each end with a comma.
#[inline]
fn close(out: &mut Vec<u8>) {
    out.pop_if(|last| *last == b',');
    out.push(b'}');
}

#[inline]
fn write_pod(out: &mut Vec<u8>, pod: &[u8]) {
    if !pod.is_empty() {
        out.extend_from_slice(b"\"kubernetes\":");
        out.extend_from_slice(pod);
        out.push(b',');
    }
}

impl Event {
    /// Appends the event as one line of JSON, without a line end.
    pub fn write_document(&mut self, out: &mut Vec<u8>) {
        self.open_document(out);
        self.write_fields(out, &[]);
        write_pod(out, self.pod_json());
        self.close_document(out);
    }

    /// As [`Self::write_document`], for a store with rules about names. The `reserved` ones, each of which begins with
    /// `_`, get the prefix `app_`, and `pod` stands for [`Self::pod_json`].
    pub fn write_document_with(&mut self, reserved: &[&[u8]], pod: &[u8], out: &mut Vec<u8>) {
        self.open_document(out);
        self.write_fields(out, reserved);
        write_pod(out, pod);
        self.close_document(out);
    }

    /// The document's `kubernetes` object. Empty if it has none.
    #[inline]
    pub fn pod_json(&mut self) -> &[u8] {
        if self.envelope.kubernetes.is_none() || self.removed_metadata.contains(Metadata::Kubernetes) {
            return &[];
        }
        match self.removed_metadata.kubernetes {
            Some(object) => self.bytes(object),
            None => self.metadata.kubernetes(&self.envelope),
        }
    }

    /// Appends a document with no names but Millrace's own: the line as it was read, and metadata in which
    /// the pod's labels are a list of `key=value`.
    pub fn write_plain_document(&mut self, out: &mut Vec<u8>) {
        self.open_document(out);
        let text = self.raw_line();
        out.extend_from_slice(b"\"message\":");
        self.write_value(out, Value::Text(text));
        out.push(b',');
        if let Ok(mut pod) = serde_json::from_slice::<serde_json::Map<_, _>>(self.pod_json()) {
            if let Some(serde_json::Value::Object(labels)) = pod.shift_remove("labels") {
                let pairs = labels.iter().map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
                pod.insert("label_list".into(), pairs.collect());
            }
            write_pod(out, &serde_json::to_vec(&pod).expect("plain data"));
        }
        self.close_document(out);
    }

    /// The event for formats without fields: its `message`, else the line as it was read, else its fields as JSON.
    pub fn body(&mut self) -> Span {
        match self.message() {
            Some(value) => self.text(value),
            None => self.raw_line(),
        }
    }

    #[inline]
    pub fn write_body(&mut self, out: &mut Vec<u8>) {
        let body = self.body();
        out.extend_from_slice(self.bytes(body));
    }

    /// The fields other than `message`, with their values as text.
    pub fn for_each_field(&mut self, mut visit: impl FnMut(&[u8], &[u8])) {
        let mut name = Vec::new();
        for at in 0..self.fields.len() {
            let Field { key, value } = self.fields[at];
            if self.bytes(key) != b"message" && !matches!(value, Value::Json(json) if self.bytes(json) == b"null") {
                let text = self.text(value);
                visit(json::key_text(self.bytes(key), &mut name), self.bytes(text));
            }
        }
    }

    /// Appends the fields but those named as a JSON object, or nothing if there are none.
    pub fn write_fields_except(&self, names: &[&[u8]], out: &mut Vec<u8>) {
        let start = out.len();
        out.push(b'{');
        for &field in self.fields.iter().filter(|field| !names.contains(&self.bytes(field.key))) {
            self.write_field(out, field, &[]);
        }
        if out.len() == start + 1 { out.truncate(start) } else { close(out) }
    }

    /// As [`Self::for_each_metadata`], without the pod.
    #[inline]
    pub fn for_each_own_metadata(&self, mut visit: impl FnMut(&[u8], &[u8])) {
        let envelope = &*self.envelope;
        let removed = &self.removed_metadata;
        for (key, item, value) in [
            ("millrace.source", Metadata::Source, Some(&envelope.source)),
            ("millrace.host", Metadata::Host, Some(&envelope.host)),
            ("millrace.file", Metadata::File, envelope.file.as_ref()),
            ("millrace.stream", Metadata::Stream, envelope.stream.as_ref()),
        ] {
            if let Some(value) = value
                && !removed.contains(item)
            {
                visit(key.as_bytes(), value.as_bytes());
            }
        }
        if self.has_error() {
            visit(b"millrace.error", &self.error);
        }
    }

    /// The metadata that is left, under dotted names, for stores without nested values.
    pub fn for_each_metadata(&self, mut visit: impl FnMut(&[u8], &[u8])) {
        self.for_each_own_metadata(&mut visit);
        let removed = &self.removed_metadata;
        let Some(pod) = self.envelope.kubernetes.as_ref().filter(|_| !removed.contains(Metadata::Kubernetes)) else {
            return;
        };
        let is_left =
            |key: &[u8]| removed.kubernetes.is_none_or(|object| nested::find(self.bytes(object), key).is_some());
        for (key, value) in [
            ("kubernetes.namespace_name", Some(&pod.namespace_name)),
            ("kubernetes.pod_name", Some(&pod.pod_name)),
            ("kubernetes.container_name", pod.container_name.as_ref()),
            ("kubernetes.host", Some(&pod.host)),
            ("kubernetes.container_image", pod.more.get("container_image")),
            ("kubernetes.pod_id", pod.more.get("pod_id")),
            ("kubernetes.workload_kind", pod.more.get("workload_kind")),
            ("kubernetes.workload_name", pod.more.get("workload_name")),
        ] {
            if let Some(value) = value
                && is_left(&key.as_bytes()["kubernetes.".len()..])
            {
                visit(key.as_bytes(), value.as_bytes());
            }
        }
    }

    pub fn message(&self) -> Option<Value> {
        self.position(b"message", Key::MESSAGE.bit).map(|at| self.fields[at].value)
    }

    /// The line as it was read. If there was none, or it must not be shown, the fields stand for it.
    pub fn raw_line(&mut self) -> Span {
        match (self.line, self.message(), self.fields.len()) {
            (Some(line), ..) => line,
            (_, Some(value), 1) => self.text(value),
            _ => self.store_with(|event, out| {
                out.push(b'{');
                event.write_fields(out, &[]);
                close(out);
            }),
        }
    }

    #[inline]
    fn open_document(&mut self, out: &mut Vec<u8>) {
        out.extend_from_slice(b"{\"@timestamp\":\"");
        out.extend_from_slice(self.clock.format(self.time));
        out.extend_from_slice(b"\",");
    }

    #[inline]
    fn write_fields(&self, out: &mut Vec<u8>, reserved: &[&[u8]]) {
        for &field in &self.fields {
            self.write_field(out, field, reserved);
        }
    }

    #[inline(always)]
    fn write_field(&self, out: &mut Vec<u8>, Field { key, value }: Field, reserved: &[&[u8]]) {
        if self.write_short_field(out, key, value).is_some() {
            return;
        }
        out.push(b'"');
        let name = self.bytes(key);
        if name.first() == Some(&b'_') && reserved.contains(&name) {
            out.extend_from_slice(b"app_");
        }
        self.copy(out, key);
        out.extend_from_slice(b"\":");
        self.write_value(out, value);
        out.push(b',');
    }

    /// Most keys and values are short and plain, and then copies of fixed length into one stretch of room do.
    #[inline(always)]
    fn write_short_field(&self, out: &mut Vec<u8>, key: Span, value: Value) -> Option<()> {
        const SHORT: usize = 32;
        let (Value::Text(span) | Value::Json(span)) = value;
        let quotes = usize::from(matches!(value, Value::Text(_)));
        let padded = |span: Span| self.buffer[span.start..].first_chunk::<SHORT>().filter(|_| span.len() <= SHORT);
        let name = padded(key)?;
        let text = padded(span)?;
        if name[0] == b'_' || quotes == 1 && !json::is_plain(text, span.len()) {
            return None;
        }
        let start = out.len();
        let text_at = key.len() + 3 + quotes;
        out.extend_from_slice(&[b'"'; 2 * SHORT + 16]);
        let room = &mut out[start..];
        room[1..][..SHORT].copy_from_slice(name);
        room[1 + key.len()..][..3].copy_from_slice(b"\":\"");
        room[text_at..][..SHORT].copy_from_slice(text);
        room[text_at + span.len()] = b'"';
        room[text_at + span.len() + quotes] = b',';
        out.truncate(start + text_at + span.len() + quotes + 1);
        Some(())
    }

    #[inline]
    pub(super) fn write_value(&self, out: &mut Vec<u8>, value: Value) {
        match value {
            Value::Json(span) => self.copy(out, span),
            Value::Text(span) => {
                out.push(b'"');
                json::escape_prefix(out, &self.buffer[span.start..], span.len());
                out.push(b'"');
            }
        }
    }

    /// A copy of fixed length needs no call.
    #[inline]
    fn copy(&self, out: &mut Vec<u8>, span: Span) {
        match self.buffer[span.start..].first_chunk::<32>() {
            Some(chunk) if span.len() <= chunk.len() => {
                out.extend_from_slice(chunk);
                out.truncate(out.len() - chunk.len() + span.len());
            }
            _ => out.extend_from_slice(self.bytes(span)),
        }
    }

    #[inline]
    fn close_document(&mut self, out: &mut Vec<u8>) {
        let removed = &self.removed_metadata;
        let rendered = &mut self.metadata;
        if rendered.millrace.is_empty() || rendered.millrace_without != removed.bits() {
            rendered.millrace_without = removed.bits();
            rendered.millrace.clear();
            rendered.millrace.extend_from_slice(b"\"millrace\":{");
            for (key, item, value) in [
                ("source", Metadata::Source, Some(&self.envelope.source)),
                ("host", Metadata::Host, Some(&self.envelope.host)),
                ("file", Metadata::File, self.envelope.file.as_ref()),
                ("stream", Metadata::Stream, self.envelope.stream.as_ref()),
            ] {
                member(&mut rendered.millrace, key, value.filter(|_| !removed.contains(item)));
            }
        }
        out.extend_from_slice(&rendered.millrace);
        if !removed.contains(Metadata::Offset) {
            out.extend_from_slice(b"\"offset\":");
            out.extend_from_slice(itoa::Buffer::new().format(self.offset).as_bytes());
            out.push(b',');
        }
        if !self.error.is_empty() {
            out.extend_from_slice(b"\"error\":");
            json::quote(out, &self.error);
        }
        close(out);
        out.push(b'}');
    }
}
