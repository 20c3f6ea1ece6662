//! Rewrites a document so that each of its values can be found.
//!
//! A value that its field's type cannot hold goes under the field's name with `_text`, `_number` or `_object`, and the
//! field is named in `millrace.conflicts`. One that can have no field goes into `millrace.overflow` as `name=value`.
//! Either also stays where it was, if the store takes it there.

use millrace_event::json;
use std::collections::{BTreeMap, HashSet};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Budget, Fields, Rules, STORE_FIELDS,
    budget::stream_of,
    fields::{Kind, Verdict},
    labels::write_pod,
    value::{Element, Scalar, close, elements, members, write_key},
};

/// The store's default for `index.mapping.depth.limit`.
const DEEPEST: usize = 20;
const LONGEST_PATH: usize = 1024;
/// Whole paths would let one long key multiply a document's size. Past this many bytes in their list, conflicts go
/// unnamed, and values in the overflow have only their own key.
const ROOM_FOR_PATHS: usize = 64 << 10;

/// Why a document has a value that is not found under its own name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Misfit {
    Conflict,
    Overflow,
}

/// Fits documents to one index, and adds their new fields to what is known of it.
pub struct Fitter<'a> {
    fields: &'a mut Fields,
    budget: &'a mut Budget,
    rules: Rules,
    /// The worst that the store takes without refusing the document.
    tolerated: Verdict,
    /// New fields that the rules would give the wrong type, with the right one.
    pub to_declare: BTreeMap<String, &'static str>,
    document: &'a [u8],
    /// Not worked out until a field is new, as that reads the whole document.
    stream: Option<u64>,
    is_in_pod: bool,
    pod: Vec<u8>,
    /// Of the field in hand, escaped as in JSON.
    path: Vec<u8>,
    /// JSON strings, each with a comma.
    conflicts: Vec<u8>,
    overflow: Vec<u8>,
    /// The hashes of the paths in `conflicts`.
    named: HashSet<u64>,
}

/// The keys of the object in hand. A store refuses a document that has one twice.
struct Keys<'a> {
    object: &'a [u8],
    /// Hashes, which are not made until a key is renamed.
    taken: HashSet<u64>,
}

impl<'a> Keys<'a> {
    fn of(object: &'a [u8]) -> Self {
        Self { object, taken: HashSet::new() }
    }

    fn claim(&mut self, key: &[u8]) -> Result<(), NoField> {
        if self.taken.is_empty() {
            members(self.object, |key, _| self.taken.extend([xxh3_64(key)]));
        }
        if self.taken.insert(xxh3_64(key)) { Ok(()) } else { Err(NoField) }
    }

    fn rename(&mut self, from: &[u8], to: &[u8]) -> Result<(), NoField> {
        if from == to { Ok(()) } else { self.claim(to) }
    }
}

/// There is no field for a value, and none can be made.
struct NoField;

impl<'a> Fitter<'a> {
    pub fn new(fields: &'a mut Fields, budget: &'a mut Budget, rules: Rules) -> Self {
        Self {
            fields,
            budget,
            rules,
            tolerated: Verdict::Inexact,
            to_declare: BTreeMap::new(),
            document: &[],
            stream: None,
            is_in_pod: false,
            pod: Vec::new(),
            path: Vec::new(),
            conflicts: Vec::new(),
            overflow: Vec::new(),
            named: HashSet::new(),
        }
    }

    /// For an index with `ignore_malformed`.
    pub fn leave_malformed_in_place(&mut self) {
        self.tolerated = Verdict::Malformed;
    }

    pub fn fit(&mut self, document: &'a [u8], out: &mut Vec<u8>) -> Option<Misfit> {
        let start = out.len();
        self.document = document;
        self.stream = None;
        self.conflicts.clear();
        self.overflow.clear();
        self.named.clear();
        let keys = &mut Keys::of(document);
        let mut origin = &b"{}"[..];
        out.push(b'{');
        let read = members(document, |key, value| match key {
            b"@timestamp" => write_member(out, key, value),
            b"millrace" if value.starts_with(b"{") => origin = value,
            b"kubernetes" => {
                let mut pod = std::mem::take(&mut self.pod);
                pod.clear();
                write_pod(&mut pod, value);
                self.is_in_pod = true;
                self.fit_member(out, keys, key, &pod);
                self.is_in_pod = false;
                self.pod = pod;
            }
            _ => self.fit_member(out, keys, key, value),
        });
        if read.is_none() {
            out.truncate(start);
            out.extend_from_slice(document);
            return None;
        }
        self.write_origin(out, origin);
        out.push(b'}');
        let overflow = (!self.overflow.is_empty()).then_some(Misfit::Overflow);
        overflow.or((!self.conflicts.is_empty()).then_some(Misfit::Conflict))
    }

    fn write_origin(&self, out: &mut Vec<u8>, origin: &[u8]) {
        out.extend_from_slice(b"\"millrace\":{");
        members(origin, |key, value| write_member(out, key, value));
        for (name, list) in [("conflicts", &self.conflicts), ("overflow", &self.overflow)] {
            if !list.is_empty() {
                write_key(out, name.as_bytes());
                out.push(b'[');
                out.extend_from_slice(list);
                close(out, b']');
                out.push(b',');
            }
        }
        close(out, b'}');
    }

    fn stream(&mut self) -> u64 {
        let stream = *self.stream.get_or_insert_with(|| stream_of(self.document));
        // The pod's labels do not pay for its application's fields.
        if self.is_in_pod { !stream } else { stream }
    }

    /// `self.path` is that of the member's object, with a dot, or empty.
    fn fit_member(&mut self, out: &mut Vec<u8>, keys: &mut Keys, key: &[u8], value: &[u8]) {
        let parent = self.path.len();
        if self.place(out, keys, key, value).is_err() {
            self.path.truncate(parent);
            self.add_to_overflow(key, value);
        }
        self.path.truncate(parent);
    }

    fn place(&mut self, out: &mut Vec<u8>, keys: &mut Keys, key: &[u8], value: &[u8]) -> Result<(), NoField> {
        let parent = self.path.len();
        let has_objects = elements(value).any(|element| matches!(element, Element::Object(_)));
        let has_scalars = scalars(value).next().is_some();
        let mut rest = Some(key);
        while let Some(names) = rest {
            let end = memchr::memchr(b'.', names);
            let name = &names[..end.unwrap_or(names.len())];
            rest = end.map(|end| &names[end + 1..]);
            self.path.extend_from_slice(name);
            let kind = self.fields.get(&self.path);
            if kind == Some(Kind::Opaque) || rest.is_none() && !has_objects && !has_scalars && !name.is_empty() {
                self.path.extend_from_slice(&names[name.len()..]);
                keys.rename(key, &self.path[parent..])?;
                write_member(out, &self.path[parent..], value);
                return Ok(());
            }
            if name.trim_ascii().is_empty() || has_objects && has_scalars {
                return Err(NoField);
            }
            if rest.is_none() && has_scalars {
                keys.rename(key, &self.path[parent..])?;
                return self.place_scalars(out, keys, parent, value);
            }
            self.enter_object()?;
            self.path.push(b'.');
        }
        let new_key = &self.path[parent..self.path.len() - 1];
        keys.rename(key, new_key)?;
        write_key(out, new_key);
        self.write_objects(out, value);
        out.push(b',');
        Ok(())
    }

    /// Makes `self.path` that of an object.
    fn enter_object(&mut self) -> Result<(), NoField> {
        if self.fields.get(&self.path).is_some_and(|kind| kind != Kind::Object) {
            self.note_conflict();
            self.path.extend_from_slice(b"_object");
        }
        match self.fields.get(&self.path) {
            Some(Kind::Object | Kind::Opaque) => Ok(()),
            Some(_) => Err(NoField),
            None if memchr::memchr_iter(b'.', &self.path).count() + 2 > DEEPEST => Err(NoField),
            None => self.add_field(Kind::Object, 1),
        }
    }

    fn write_objects(&mut self, out: &mut Vec<u8>, value: &[u8]) {
        let is_array = value.starts_with(b"[");
        out.extend(is_array.then_some(b'['));
        for element in elements(value) {
            if let Element::Object(object) = element {
                out.push(b'{');
                let keys = &mut Keys::of(object);
                members(object, |key, value| self.fit_member(out, keys, key, value));
                close(out, b'}');
                out.extend(is_array.then_some(b','));
            }
        }
        if is_array {
            close(out, b']');
        }
    }

    fn place_scalars(
        &mut self,
        out: &mut Vec<u8>,
        keys: &mut Keys,
        parent: usize,
        value: &[u8],
    ) -> Result<(), NoField> {
        let verdict = self.judge(value)?;
        if self.path == b"message" && verdict != Verdict::Clashes {
            // As a number, it would decide a type that no line can have. Any other type is its owner's choice.
            write_key(out, b"message");
            write_as(out, if verdict == Verdict::Inexact { Form::Text } else { Form::Original }, value);
            return Ok(());
        }
        if verdict <= self.tolerated {
            write_member(out, &self.path[parent..], value);
        }
        match verdict {
            Verdict::Fits => Ok(()),
            Verdict::TooLong => Err(NoField),
            _ => self.place_in_sibling(out, keys, parent, value),
        }
    }

    fn place_in_sibling(
        &mut self,
        out: &mut Vec<u8>,
        keys: &mut Keys,
        parent: usize,
        value: &[u8],
    ) -> Result<(), NoField> {
        self.note_conflict();
        let is_double = |scalar| matches!(scalar, Scalar::Number(_)) && Kind::Double.judge(scalar) == Verdict::Fits;
        let form = if scalars(value).all(is_double) { Form::Original } else { Form::Text };
        self.path.extend_from_slice(if form == Form::Text { b"_text" } else { b"_number" });
        keys.claim(&self.path[parent..])?;
        let start = out.len();
        write_key(out, &self.path[parent..]);
        let value_start = out.len();
        write_as(out, form, value);
        if !matches!(self.judge(&out[value_start..out.len() - 1]), Ok(Verdict::Fits)) {
            out.truncate(start);
            return Err(NoField);
        }
        Ok(())
    }

    /// The worst for any of the values, in the field at `self.path`, which is made if it is new.
    fn judge(&mut self, value: &[u8]) -> Result<Verdict, NoField> {
        let kind = match self.fields.get(&self.path) {
            Some(kind) => kind,
            None => self.add_scalar_field(scalars(value).next().ok_or(NoField)?)?,
        };
        Ok(scalars(value).map(|scalar| kind.judge(scalar)).max().unwrap_or(Verdict::Fits))
    }

    fn add_scalar_field(&mut self, first: Scalar) -> Result<Kind, NoField> {
        // Asking the rules is slow, and a stream that is over its share asks with every line.
        let stream = self.stream();
        if !self.budget.grant(stream, &self.path, 0) {
            return Err(NoField);
        }
        let path = String::from_utf8_lossy(&self.path);
        let (predicted, cost) = self.rules.predict(&path, first);
        let Some((kind, name)) = self.rules.exception(&path, first, predicted) else {
            return self.add_field(predicted, cost).map(|()| predicted);
        };
        self.add_field(kind, 1)?;
        self.to_declare.insert(String::from_utf8_lossy(json::key_text(&self.path, &mut Vec::new())).into(), name);
        Ok(kind)
    }

    fn add_field(&mut self, kind: Kind, cost: usize) -> Result<(), NoField> {
        let stream = self.stream();
        // Fields that the store never made count here, though not in the budget.
        let has_room = self.fields.len() < 4 * self.budget.limit();
        let is_legal = self.path.len() <= LONGEST_PATH && !STORE_FIELDS.contains(&&self.path[..]);
        if !(has_room && is_legal && self.budget.grant(stream, &self.path, cost)) {
            return Err(NoField);
        }
        self.fields.set(&self.path, kind);
        Ok(())
    }

    fn note_conflict(&mut self) {
        if self.conflicts.len() > ROOM_FOR_PATHS || !self.named.insert(xxh3_64(&self.path)) {
            return;
        }
        self.conflicts.push(b'"');
        self.conflicts.extend_from_slice(&self.path);
        self.conflicts.extend_from_slice(b"\",");
    }

    fn add_to_overflow(&mut self, key: &[u8], value: &[u8]) {
        self.overflow.push(b'"');
        if self.overflow.len() <= ROOM_FOR_PATHS {
            self.overflow.extend_from_slice(&self.path);
        }
        self.overflow.extend_from_slice(key);
        self.overflow.push(b'=');
        match value {
            [b'"', escaped @ .., b'"'] => self.overflow.extend_from_slice(escaped),
            _ => json::escape(&mut self.overflow, value),
        }
        self.overflow.extend_from_slice(b"\",");
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Original,
    Text,
}

fn scalars(value: &[u8]) -> impl Iterator<Item = Scalar<'_>> {
    elements(value).filter_map(|element| if let Element::Scalar(scalar) = element { Some(scalar) } else { None })
}

/// Appends the value and a comma. As text, anything but a string is put in quotes.
fn write_as(out: &mut Vec<u8>, form: Form, value: &[u8]) {
    if form == Form::Text && !scalars(value).all(|scalar| matches!(scalar, Scalar::Quoted(_))) {
        json::quote(out, value);
    } else {
        out.extend_from_slice(value);
    }
    out.push(b',');
}

fn write_member(out: &mut Vec<u8>, key: &[u8], value: &[u8]) {
    write_key(out, key);
    out.extend_from_slice(value);
    out.push(b',');
}
