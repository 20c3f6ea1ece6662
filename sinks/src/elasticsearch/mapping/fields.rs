//! The types of an index's fields, and whether a value would be found under its own.

use millrace_event::{Event, Value as FieldValue, json};
use serde_json::Value;
use std::{
    collections::HashMap,
    hash::{BuildHasherDefault, Hasher},
    net::IpAddr,
};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    STORE_FIELDS, rules,
    value::{Element, Scalar, elements, members},
};

/// Whole numbers up to here are exact in a `float`.
const EXACT_IN_FLOAT: f64 = (1 << 24) as f64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Object,
    /// A type whose rules are not known here, or an object whose owner has settled what goes into it.
    Opaque,
    Text {
        longest: usize,
        takes_numbers: bool,
    },
    Long,
    Float,
    Double,
    Boolean,
    Date,
    Address,
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Verdict {
    Fits,
    /// The store takes it without indexing it.
    TooLong,
    /// The store takes it, and then rounds it or compares it as text.
    Inexact,
    /// The store refuses it, unless it ignores what is malformed.
    Malformed,
    /// The store refuses it.
    Clashes,
}

impl Kind {
    #[inline]
    pub fn judge(self, value: Scalar) -> Verdict {
        let fits_if = |condition, otherwise| if condition { Verdict::Fits } else { otherwise };
        match (self, value) {
            (Self::Opaque, _) => Verdict::Fits,
            (Self::Object, _) => Verdict::Clashes,
            (Self::Text { takes_numbers, .. }, Scalar::Number(_)) => {
                fits_if(takes_numbers || value.is_long_integer(), Verdict::Inexact)
            }
            (Self::Text { longest, .. }, _) => fits_if(!value.is_longer_than(longest), Verdict::TooLong),
            (Self::Long | Self::Float | Self::Double, _) => self.judge_as_number(value),
            (Self::Boolean, _) => fits_if(matches!(value.bytes(), b"true" | b"false" | b""), Verdict::Clashes),
            (Self::Date, Scalar::Number(_)) => Verdict::Fits,
            (Self::Date, _) => fits_if(could_be_date(value.bytes()), Verdict::Malformed),
            (Self::Address, _) => fits_if(value.parse::<IpAddr>().is_some(), Verdict::Malformed),
        }
    }

    #[inline]
    fn judge_as_number(self, value: Scalar) -> Verdict {
        let bytes = value.bytes();
        // To the store, an empty string is no value.
        let is_small_integer = bytes.len() < 8 && bytes.iter().all(u8::is_ascii_digit);
        let is_plain_number =
            || matches!(value, Scalar::Number(_)) && bytes.len() <= 15 && !bytes.iter().any(u8::is_ascii_alphabetic);
        if is_small_integer || self == Self::Double && is_plain_number() {
            return Verdict::Fits;
        }
        let Some(number) = value.parse::<f64>().filter(|number| number.is_finite()) else { return Verdict::Malformed };
        match self {
            Self::Long if value.parse::<i64>().is_some() => Verdict::Fits,
            Self::Long if number.abs() >= i64::MAX as f64 => Verdict::Malformed,
            Self::Long if number.fract() != 0.0 => Verdict::Inexact,
            Self::Float if number.abs() > f32::MAX.into() => Verdict::Malformed,
            Self::Float if number.abs() > EXACT_IN_FLOAT => Verdict::Inexact,
            Self::Double if value.is_long_integer() => Verdict::Inexact,
            _ => Verdict::Fits,
        }
    }

    fn of(name: &str, mapping: &Value) -> Self {
        let has_text = |fields: &serde_json::Map<_, Value>| {
            fields.values().any(|field| field["type"].as_str().is_some_and(|kind| kind.ends_with("text")))
        };
        match mapping["type"].as_str().unwrap_or("object") {
            "object" | "nested" if Fields::is_open(mapping) => Self::Object,
            "keyword" | "text" | "match_only_text" => {
                let limit = mapping["ignore_above"].as_u64();
                let limit = limit.filter(|_| !mapping["fields"].as_object().is_some_and(has_text));
                let longest = limit.map_or(usize::MAX, |limit| limit as usize);
                Self::Text { longest, takes_numbers: rules::is_textual(name) }
            }
            "long" | "integer" | "short" | "byte" => Self::Long,
            "float" => Self::Float,
            "double" => Self::Double,
            "boolean" => Self::Boolean,
            "date" | "date_nanos" if mapping["format"].is_null() => Self::Date,
            "ip" => Self::Address,
            _ => Self::Opaque,
        }
    }
}

/// The default format is ISO 8601, or milliseconds.
fn could_be_date(text: &[u8]) -> bool {
    let (date, rest) = text.split_at(text.len().min(10));
    let is_iso = date.iter().all(|byte| byte.is_ascii_digit() || *byte == b'-') && matches!(rest, [] | [b'T', ..]);
    !text.is_empty() && (is_iso || text.iter().all(u8::is_ascii_digit))
}

/// For keys that are hashes already.
#[derive(Default)]
struct Unhashed(u64);

impl Hasher for Unhashed {
    fn finish(&self) -> u64 {
        self.0
    }

    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64(bytes);
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }
}

/// The default has no fields, and leaves every document as it is.
#[derive(Clone, Default)]
pub struct Fields {
    /// By the hash of the dotted path, escaped as in JSON.
    kinds: HashMap<u64, Kind, BuildHasherDefault<Unhashed>>,
    /// Whether a field that is not listed is new. Otherwise it is opaque.
    is_open: bool,
}

impl Fields {
    /// Has only what an application may not take from Millrace, as the second try of any event needs it.
    pub fn reserved() -> Self {
        let mut fields = Self { is_open: true, ..Self::default() };
        let text = Kind::Text { longest: usize::MAX, takes_numbers: false };
        fields.set(b"message", text);
        for object in ["kubernetes", "kubernetes.labels"] {
            fields.set(object.as_bytes(), Kind::Object);
        }
        for name in ["namespace_name", "pod_name", "container_name", "host", "label_list"] {
            fields.set(format!("kubernetes.{name}").as_bytes(), text);
        }
        fields
    }

    /// Whether documents add fields and objects to an object or an index in the usual way.
    pub fn is_open(object: &Value) -> bool {
        let is_on = |setting: &Value| setting.is_null() || *setting == true || *setting == "true";
        ["dynamic", "enabled", "subobjects"].iter().all(|name| is_on(&object[name]))
            && object["disable_objects"] != true
    }

    /// Takes over what an index's mapping says. Returns how many fields the store counts in it.
    pub fn read(&mut self, mappings: &Value) -> usize {
        if !Self::is_open(mappings) {
            *self = Self::default();
            return 0;
        }
        self.read_properties(&mut Vec::new(), mappings)
    }

    fn read_properties(&mut self, path: &mut Vec<u8>, object: &Value) -> usize {
        let parent = path.len();
        let mut count = 0;
        for (name, mapping) in object["properties"].as_object().into_iter().flatten() {
            json::escape(path, name.as_bytes());
            let kind = Kind::of(name, mapping);
            self.set(path, kind);
            path.push(b'.');
            count += 1 + mapping["fields"].as_object().map_or(0, |fields| fields.len());
            count += self.read_properties(path, mapping);
            path.truncate(parent);
        }
        count
    }

    /// Forgets all but `message`.
    pub fn close(&mut self) {
        let message = xxh3_64(b"message");
        self.kinds.retain(|path, _| *path == message);
        self.is_open = false;
    }

    pub fn len(&self) -> usize {
        self.kinds.len()
    }

    /// `None` for a new field.
    #[inline]
    pub(super) fn get(&self, path: &[u8]) -> Option<Kind> {
        self.kinds.get(&xxh3_64(path)).copied().or((!self.is_open).then_some(Kind::Opaque))
    }

    pub(super) fn set(&mut self, path: &[u8], kind: Kind) {
        self.kinds.insert(xxh3_64(path), kind);
    }

    /// Whether each of the event's fields is known, and takes its value. `path` is scratch space.
    #[inline]
    pub fn take_event(&self, event: &Event, path: &mut Vec<u8>) -> bool {
        if self.kinds.is_empty() {
            return !self.is_open;
        }
        event.fields().iter().all(|field| {
            let key = event.bytes(field.key);
            path.clear();
            if key.starts_with(b"_") && STORE_FIELDS.contains(&key) {
                path.extend_from_slice(b"app_");
            }
            path.extend_from_slice(key);
            match field.value {
                FieldValue::Json(json) => self.take(path, event.bytes(json)),
                FieldValue::Text(text) => {
                    self.find(path).is_some_and(|kind| kind.judge(Scalar::Text(event.bytes(text))) == Verdict::Fits)
                }
            }
        })
    }

    /// As [`Self::take_event`], for the JSON of the field at `path`.
    #[inline]
    pub fn take(&self, path: &mut Vec<u8>, json: &[u8]) -> bool {
        let kind = self.find(path);
        elements(json).all(|element| match (kind, element) {
            (Some(Kind::Opaque), _) => true,
            (Some(kind), Element::Scalar(value)) => kind.judge(value) == Verdict::Fits,
            (Some(Kind::Object), Element::Object(object)) => self.take_members(path, object),
            _ => false,
        })
    }

    fn take_members(&self, path: &mut Vec<u8>, object: &[u8]) -> bool {
        let parent = path.len();
        let mut all_fit = true;
        members(object, |key, value| {
            path.push(b'.');
            path.extend_from_slice(key);
            all_fit = all_fit && self.take(path, value);
            path.truncate(parent);
        });
        all_fit
    }

    /// As [`Self::get`], for a key that may have dots, and so may lead through a field that is no object.
    #[inline]
    fn find(&self, path: &[u8]) -> Option<Kind> {
        if let Some(&kind) = self.kinds.get(&xxh3_64(path)) {
            return Some(kind);
        }
        let ends = memchr::memchr_iter(b'.', path).chain([path.len()]);
        let first_leaf = ends.map(|end| self.get(&path[..end])).find(|kind| *kind != Some(Kind::Object));
        first_leaf?.filter(|kind| *kind == Kind::Opaque)
    }
}
