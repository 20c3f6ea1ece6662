//! Sizes, durations and quantities as people write them.

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};
use std::{borrow::Cow, fmt, str::FromStr, time::Duration};

/// A Kubernetes quantity, kept as it was written.
#[derive(Clone, Debug, PartialEq)]
pub struct Quantity {
    text: String,
    value: f64,
}

/// A number of bytes, written as a Kubernetes quantity.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(pub u64);

/// A duration, written like `500ms`, `30s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span(pub Duration);

const QUANTITY_PATTERN: &str = r"^[0-9]+(\.[0-9]+)?(m|k|[MGT]|[KMGT]i)?$";
const BINARY_UNITS: [(&str, u64); 4] = [("Ti", 1 << 40), ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10)];
const DECIMAL_UNITS: [(&str, f64); 6] = [("", 1.0), ("m", 1e-3), ("k", 1e3), ("M", 1e6), ("G", 1e9), ("T", 1e12)];
const MILLISECONDS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000), ("ms", 1)];

impl Quantity {
    pub fn value(&self) -> f64 {
        self.value
    }
}

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

fn split_while(text: &str, test: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|c| !test(c)).unwrap_or(text.len()))
}

impl FromStr for Quantity {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (number, unit) = split_while(text, |c| c.is_ascii_digit() || c == '.');
        let mut units = BINARY_UNITS.map(|(name, bytes)| (name, bytes as f64)).into_iter().chain(DECIMAL_UNITS);
        match (number.parse::<f64>(), units.find(|(name, _)| *name == unit)) {
            (Ok(number), Some((_, factor))) => Ok(Self { text: text.into(), value: number * factor }),
            _ => Err(format!("{text:?} is not a quantity; write a number with Ki, Mi, Gi, k, M, G or m, like 128Mi")),
        }
    }
}

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Some(number) = text.strip_suffix('m') {
            return Err(format!("{text:?} means thousandths of a byte; for megabytes write {number}Mi"));
        }
        Ok(Self(text.parse::<Quantity>()?.value as u64))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let mut rest = text;
            let mut total = 0u64;
            loop {
                let (number, after) = split_while(rest, |c| c.is_ascii_digit());
                let (unit, after) = split_while(after, |c| !c.is_ascii_digit());
                let (_, factor) = MILLISECONDS.into_iter().find(|(name, _)| *name == unit)?;
                total = total.checked_add(u64::from(number.parse::<u32>().ok()?) * factor)?;
                rest = after;
                if rest.is_empty() {
                    return Some(Self(Duration::from_millis(total)));
                }
            }
        };
        parse()
            .ok_or_else(|| format!("{text:?} is not a duration; write whole numbers with ms, s, m, h or d, like 30s"))
    }
}

impl fmt::Display for Quantity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

fn write_in_largest_unit(
    f: &mut fmt::Formatter<'_>,
    value: u64,
    units: &[(&str, u64)],
    otherwise: &str,
) -> fmt::Result {
    match units.iter().find(|(_, factor)| value > 0 && value.is_multiple_of(*factor)) {
        Some((unit, factor)) => write!(f, "{}{unit}", value / factor),
        None => write!(f, "{value}{otherwise}"),
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_in_largest_unit(f, self.0, &BINARY_UNITS, "")
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_in_largest_unit(f, self.0.as_millis() as u64, &MILLISECONDS, "s")
    }
}

/// Reads a string or a bare number. Parsing inside the visitor lets errors carry the field's path.
struct Parsed<T>(std::marker::PhantomData<T>);

impl<T: FromStr<Err = String>> de::Visitor<'_> for Parsed<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a number with a unit")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<T, E> {
        self.visit_str(&number.to_string())
    }
}

macro_rules! written_as_text {
    ($type:ident, $schema:tt) => {
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                deserializer.deserialize_any(Parsed(std::marker::PhantomData))
            }
        }

        impl JsonSchema for $type {
            fn schema_name() -> Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    };
}

written_as_text!(Quantity, {"x-kubernetes-int-or-string": true, "pattern": QUANTITY_PATTERN});
written_as_text!(Size, {"x-kubernetes-int-or-string": true, "pattern": QUANTITY_PATTERN});
written_as_text!(Span, {"type": "string", "pattern": "^([0-9]+(ms|s|m|h|d))+$"});

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_read_as_kubernetes_reads_them() {
        for (text, bytes) in [("128Mi", 128 << 20), ("1.5Gi", 3 << 29), ("2M", 2_000_000), ("77", 77), ("0", 0)] {
            assert_eq!(text.parse(), Ok(Size(bytes)));
            assert_eq!(Size(bytes).to_string().parse(), Ok(Size(bytes)));
        }
        for text in ["", "128MB", "128m", "-1", "Mi"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn durations_add_their_parts() {
        for (text, millis) in [("250ms", 250), ("30s", 30_000), ("1h30m", 5_400_000), ("0s", 0)] {
            let span = Span(Duration::from_millis(millis));
            assert_eq!(text.parse(), Ok(span));
            assert_eq!(span.to_string().parse(), Ok(span));
        }
        for text in ["", "30", "s", "1.5s", "99999999999999999999d"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
