//! The type that a new field gets. It goes by the name where that tells more than the first value does.

use serde_json::{Value, json};

use super::{
    fields::{Kind, Verdict},
    value::Scalar,
};
use crate::elasticsearch::names::matches;

/// Of the template, and of the mappings that it gives.
pub const VERSION: u64 = 2;
/// The longest that always fits in a Lucene term.
const LONGEST_KEYWORD: usize = 8191;

/// Names, in which `*` is any text.
struct Names(&'static str);

/// Searched by the word.
const PROSE: Names = Names(
    "log Log msg Msg error Error err Err exception Exception *message *Message *stacktrace *stackTrace *StackTrace \
     *Stacktrace *stack_trace stack Stack traceback Traceback exc_info errorVerbose throwable MESSAGE MSG @m @x",
);
/// Found exactly, whether a logger writes them as numbers or as words.
const IDENTIFIERS: Names = Names(
    "level Level lvl *_level logLevel loglevel severity id Id ID *_id *-id *Id *ID uid code version @version thread",
);
/// Numbers, also where a logger quotes them.
const MEASURES: Names =
    Names("bytes bytes_* *_bytes *_bytes_* *Bytes count *_count *Count *_ms *Ms *_millis *Millis *_seconds *Seconds");
/// Numbers if the first is one in quotes, as from `logfmt`. Some loggers give them a unit, and then they are words.
const QUANTITIES: Names = Names(
    "dur duration *_duration latency *_latency elapsed took size *_size length *_length *_time status_code statusCode",
);
/// Grouped by, and also searched by the word.
const PHRASES: Names = Names(
    "event reason cause description detail details text body type *_text *exception* *Exception* *error* *Error*",
);

impl Names {
    fn has(&self, name: &str) -> bool {
        self.0.split(' ').any(|pattern| matches(pattern, name))
    }

    fn regex(&self) -> String {
        self.0.replace('*', ".*").replace(' ', "|")
    }
}

/// Whose rules an index follows.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Rules {
    Ours,
    /// Someone else's, and after them [`for_numbers`].
    Supplemented,
    Theirs,
}

/// What the store has for text, which depends on its modules.
#[derive(Clone, Copy)]
pub struct TextSupport {
    pub field_type: &'static str,
    pub analysis: Analysis,
}

/// How `NullPointerException` comes to find `java.lang.NullPointerException`.
#[derive(Clone, Copy, PartialEq)]
pub enum Analysis {
    /// The index's analyzer adds the parts of dotted names.
    Analyzer,
    /// A second field has only the runs of letters. It needs no module.
    Subfield,
}

impl TextSupport {
    /// Best first.
    pub const ALL: [Self; 4] = [
        Self { field_type: "match_only_text", analysis: Analysis::Analyzer },
        Self { field_type: "text", analysis: Analysis::Analyzer },
        Self { field_type: "match_only_text", analysis: Analysis::Subfield },
        Self { field_type: "text", analysis: Analysis::Subfield },
    ];

    pub fn mapping(self) -> Value {
        let mut mapping = json!({"type": self.field_type});
        if self.analysis == Analysis::Subfield {
            mapping["fields"] = json!({"words": letter_runs()});
        }
        mapping
    }
}

fn letter_runs() -> Value {
    json!({"type": "text", "analyzer": "simple", "search_analyzer": "standard", "norms": false})
}

pub fn settings(text: TextSupport) -> Value {
    let mut settings = json!({
        "index.refresh_interval": "5s",
        "index.codec": "best_compression",
        "index.mapping.ignore_malformed": true,
    });
    if text.analysis == Analysis::Analyzer {
        // Queries are not split, or an address or a class would find everything that shares a part with it.
        settings["index.analysis"] = json!({
            "filter": {"name_parts": {"type": "pattern_capture", "patterns": [r"(?:^|[.:])(\p{L}[^.:]*)"]}},
            "analyzer": {
                "default": {"tokenizer": "standard", "filter": ["name_parts", "lowercase"]},
                "default_search": {"type": "standard"},
            },
        });
    }
    settings
}

pub fn mappings(text: TextSupport) -> Value {
    let keyword = json!({"type": "keyword"});
    json!({
        "_meta": {"managed_by": "millrace", "version": VERSION},
        "date_detection": false,
        "dynamic_templates": for_all_values(text),
        "properties": {
            "@timestamp": {"type": "date_nanos", "ignore_malformed": false},
            "message": text.mapping(),
            "kubernetes": {"properties": {
                "namespace_name": keyword, "pod_name": keyword, "container_name": keyword, "host": keyword,
                "label_list": keyword,
            }},
            "millrace": {"properties": {
                "source": keyword, "host": keyword, "file": keyword, "stream": keyword, "conflicts": keyword,
                "offset": {"type": "long", "index": false}, "error": {"type": text.field_type},
                "overflow": text.mapping(),
            }},
        },
    })
}

const NUMBERS: &[&str] = &["long", "double"];
const SCALARS: &[&str] = &["string", "boolean", "long", "double"];

/// A dynamic template takes one type of value, so there is one for each.
fn rule(name: &str, names: Option<&Names>, types: &[&str], mapping: &Value) -> Vec<Value> {
    let for_type = |value_type: &&str| {
        let mut rule = json!({"match_mapping_type": value_type, "mapping": mapping});
        if let Some(names) = names {
            rule["match_pattern"] = "regex".into();
            rule["match"] = names.regex().into();
        }
        json!({format!("millrace_{name}_{value_type}"): rule})
    };
    types.iter().map(for_type).collect()
}

/// The dynamic templates of our own indices.
pub fn for_all_values(text: TextSupport) -> Vec<Value> {
    let keyword = json!({"type": "keyword", "ignore_above": LONGEST_KEYWORD});
    let double = json!({"type": "double"});
    let mut phrase = keyword.clone();
    phrase["fields"]["text"] = json!({"type": text.field_type});
    if text.analysis == Analysis::Subfield {
        phrase["fields"]["words"] = letter_runs();
    }
    let pod = json!({"path_match": "kubernetes.*", "match_mapping_type": "string", "mapping": keyword});
    [
        vec![json!({"millrace_pod": pod})],
        rule("prose", Some(&PROSE), SCALARS, &text.mapping()),
        rule("identifier", Some(&IDENTIFIERS), SCALARS, &keyword),
        rule("measure", Some(&MEASURES), &["string"], &double),
        rule("phrase", Some(&PHRASES), &["string"], &phrase),
        rule("word", None, &["string", "boolean"], &keyword),
        rule("number", None, NUMBERS, &double),
    ]
    .concat()
}

/// Dynamic templates to follow someone else's. The store's own choice, `long` or `float` by the first value, cuts off
/// later fractions and rounds large numbers.
pub fn for_numbers() -> Vec<Value> {
    // Queries that were written for the store's own mapping of strings use the subfield.
    let keyword = json!({"type": "keyword", "ignore_above": LONGEST_KEYWORD});
    let mut identifier = keyword.clone();
    identifier["fields"]["keyword"] = keyword;
    [
        rule("prose", Some(&PROSE), NUMBERS, &json!({"type": "text"})),
        rule("identifier", Some(&IDENTIFIERS), NUMBERS, &identifier),
        rule("number", None, NUMBERS, &json!({"type": "double"})),
    ]
    .concat()
}

/// Whether nobody would add up the numbers in a field of this name.
pub fn is_textual(name: &str) -> bool {
    IDENTIFIERS.has(name) || PROSE.has(name)
}

impl Rules {
    /// What the store will make of a new field, and how many fields that takes. Its mapping has the last word.
    pub(super) fn predict(self, path: &str, first: Scalar) -> (Kind, usize) {
        let name = name_in(path);
        let takes_numbers = is_textual(name);
        let keyword = Kind::Text { longest: LONGEST_KEYWORD, takes_numbers };
        let text = Kind::Text { longest: usize::MAX, takes_numbers };
        let is_string = matches!(first, Scalar::Text(_) | Scalar::Quoted(_));
        match (self, first) {
            (Self::Ours, _) if is_string && path.starts_with("kubernetes.") => (keyword, 1),
            (Self::Ours, _) if PROSE.has(name) => (text, 2),
            (Self::Ours, _) if takes_numbers => (keyword, 1),
            (Self::Ours, Scalar::Number(_)) => (Kind::Double, 1),
            (Self::Ours, _) if is_string && MEASURES.has(name) => (Kind::Double, 1),
            (Self::Ours, _) if is_string && PHRASES.has(name) => (text, 3),
            (Self::Ours, _) => (keyword, 1),
            (_, Scalar::Boolean) => (Kind::Boolean, 1),
            (_, Scalar::Text(_) | Scalar::Quoted(_)) => (text, 2),
            (Self::Supplemented, _) if takes_numbers => (text, 2),
            (Self::Supplemented, _) => (Kind::Double, 1),
            (Self::Theirs, _) if first.parse::<i64>().is_some() => (Kind::Long, 1),
            (Self::Theirs, _) => (Kind::Float, 1),
        }
    }

    /// The type that a new field must be given outright, as a dynamic template cannot look at the value.
    pub(super) fn exception(self, path: &str, first: Scalar, predicted: Kind) -> Option<(Kind, &'static str)> {
        let is_quantity = || QUANTITIES.has(name_in(path)) && !path.starts_with("kubernetes.");
        let is_number = || first.parse::<f64>().is_some() && Kind::Double.judge(first) == Verdict::Fits;
        match predicted {
            Kind::Double if first.is_long_integer() && first.parse::<i64>().is_some() => Some((Kind::Long, "long")),
            Kind::Double if first.is_long_integer() => {
                Some((Kind::Text { longest: usize::MAX, takes_numbers: false }, "keyword"))
            }
            Kind::Text { .. } if self == Self::Ours && is_quantity() && is_number() => Some((Kind::Double, "double")),
            _ => None,
        }
    }
}

fn name_in(path: &str) -> &str {
    path.rsplit('.').next().unwrap_or(path)
}
