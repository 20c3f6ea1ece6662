//! Follows each source's events as Fluentd's router would: through the filters, to the first match that takes their tag,
//! and from the top again where that match emits them anew. Each step and sink gets a `when` of the events that reach it.

use serde_json::{Value, json};

use super::{
    directives::{Directive, children, field},
    filters::{self, Filtered},
    outputs,
    placeholders::{Dialect, Placeholders},
    tags::{Match, Tag},
};
use crate::import::{
    Draft, Severity,
    draft::{self, Condition},
    settings::Section,
    syntax::ruby_pattern,
};

pub const ROOT: &str = "@ROOT";
/// Says which way an event has gone, once its tag or its fields no longer tell.
const ROUTE_FIELD: &str = "fluentd_route";
/// The times that events may be emitted anew, in all. No pipeline has room for more.
const MAX_ROUTES: usize = 200;

/// Events that have come the same way.
#[derive(Clone)]
pub struct Stream {
    pub source: String,
    pub when: Condition,
    pub tag: Tag,
    /// The lines of the matches that have emitted them anew.
    emitted_by: Vec<usize>,
    /// A copy of them goes another way too. Transforms would change both.
    pub is_copy: bool,
}

impl Stream {
    pub fn new(source: String, when: Condition, tag: Tag) -> Self {
        Self { source, when, tag, emitted_by: Vec::new(), is_copy: false }
    }

    fn narrowed(&self, test: Condition) -> Self {
        Self { when: draft::all([self.when.clone(), test]), ..self.clone() }
    }
}

pub struct Router<'a, 'd> {
    pub root: Section<'a>,
    pub draft: &'d mut Draft,
    /// Each output with the events that reach it.
    outputs: Vec<(Directive<'a>, Vec<Stream>)>,
    reached: Vec<usize>,
    routes: usize,
}

impl<'a, 'd> Router<'a, 'd> {
    pub fn new(root: Section<'a>, draft: &'d mut Draft) -> Self {
        Self { root, draft, outputs: Vec::new(), reached: Vec::new(), routes: 0 }
    }

    fn section(&self, label: &str) -> Option<Section<'a>> {
        let named = children(&self.root, &["label"]).into_iter().find(|it| it.argument == label);
        if label == ROOT { Some(self.root.clone()) } else { named.map(|it| it.settings) }
    }

    /// `from` is the directive that sends them there.
    pub fn route(&mut self, label: &'a str, from: &Directive, mut streams: Vec<Stream>) {
        let Some(section) = self.section(label) else {
            return from.skip(Severity::NeedsWork, format_args!("there is no <label {label}> for its events"));
        };
        let mut has_output = false;
        for directive in children(&section, &["filter", "match"]) {
            let is_match = directive.name == "match";
            let mut taken = Vec::new();
            let mut rest = Vec::new();
            for stream in streams {
                // Fluentd would go round for ever.
                let has_passed = stream.emitted_by.contains(&directive.settings.line());
                let matched = if has_passed { Ok(Match::Never) } else { stream.tag.matches(directive.argument) };
                match directive.ok_or_skip(matched).unwrap_or(Match::Never) {
                    Match::Never => rest.push(stream),
                    Match::When(test) => {
                        taken.push(stream.narrowed(test.clone()));
                        rest.extend(if is_match {
                            test.map(|test| stream.narrowed(Some(draft::not(test))))
                        } else {
                            Some(stream)
                        });
                    }
                }
            }
            streams = rest;
            if taken.is_empty() {
                continue;
            }
            self.reached.push(directive.settings.line());
            has_output |= is_match;
            if is_match {
                self.output(directive, label, taken, &mut streams);
            } else {
                self.filter(&directive, &taken, &mut streams);
            }
        }
        let is_unmatched = |stream: &Stream| !has_output || matches!(stream.tag, Tag::Known(_));
        if streams.iter().any(is_unmatched) {
            from.warn("no match takes some of its events, so they are discarded, as in Fluentd");
        }
    }

    /// Streams that get the same steps share them.
    fn add_steps(&mut self, directive: &Directive, steps: Vec<(Vec<Value>, Condition)>) {
        for (steps, when) in grouped(steps) {
            for step in steps {
                self.draft.add_transform(&directive.settings, &directive.origin(), &when, step);
            }
        }
    }

    fn filter(&mut self, filter: &Directive, taken: &[Stream], all: &mut [Stream]) {
        let mut steps = Vec::new();
        for stream in taken {
            match filter.ok_or_skip(filters::translate(filter, stream, self.draft)) {
                Some(Filtered::Drops(test)) if stream.is_copy => {
                    let kept = draft::all([stream.when.clone(), Some(test)]).map(draft::not);
                    for same in all.iter_mut().filter(|it| it.source == stream.source && it.tag == stream.tag) {
                        *same = same.narrowed(kept.clone());
                    }
                }
                Some(Filtered::Drops(test)) => {
                    steps.push((vec![json!({"drop": {}, "when": test})], stream.when.clone()))
                }
                Some(Filtered::Steps(own)) => {
                    if stream.is_copy && !own.is_empty() {
                        filter
                            .settings
                            .note(Severity::NeedsWork, "this filter would change the other copies of its events too");
                    }
                    steps.push((own, stream.when.clone()));
                }
                None => {}
            }
        }
        self.add_steps(filter, steps);
    }

    /// `others` are the streams that go on past it.
    fn output(&mut self, output: Directive<'a>, label: &'a str, streams: Vec<Stream>, others: &mut [Stream]) {
        let settings = output.settings.clone();
        settings.report_tuning("@log_level log_level");
        let next_label = || settings.text("@label").unwrap_or(label);
        match output.kind() {
            "copy" => {
                let stores = children(&settings, &["store"]);
                let is_copy = stores.iter().filter(|store| !["null", "prometheus"].contains(&store.kind())).count() > 1;
                for store in stores {
                    if store.argument.contains("ignore_if_prev_success") {
                        store.skip(Severity::NotCarriedOver, "events wait for the store before it instead");
                        continue;
                    }
                    let copies = streams.iter().map(|it| Stream { is_copy: is_copy || it.is_copy, ..it.clone() });
                    self.output(store, label, copies.collect(), others);
                }
            }
            "null" => output.settings.ignore("@id"),
            "relabel" => {
                self.emit(&output, next_label(), streams.into_iter().map(|it| (it, Vec::new())).collect(), others)
            }
            "detect_exceptions" => {
                let emitted = streams.into_iter().map(|stream| {
                    filters::join_lines(&output, &stream, json!({"mode": "auto"}), self.draft);
                    let mut steps = Vec::new();
                    let tag =
                        settings.text("remove_tag_prefix").map(|prefix| stream.tag.without_prefix(prefix, &mut steps));
                    (Stream { tag: tag.unwrap_or(stream.tag.clone()), ..stream }, steps)
                });
                let emitted = emitted.collect();
                settings.report_tuning(
                    "message stream languages max_lines max_bytes multiline_flush_interval force_line_breaks",
                );
                self.emit(&output, next_label(), emitted, others);
            }
            "rewrite_tag_filter" => self.rewrite_tags(&output, next_label(), &streams, others),
            _ => match self.outputs.iter_mut().find(|(known, _)| known.settings.line() == settings.line()) {
                Some((_, known)) => known.extend(streams),
                None => self.outputs.push((output, streams)),
            },
        }
    }

    /// The first rule that fits gives the new tag. An event that fits none is discarded.
    fn rewrite_tags(&mut self, output: &Directive<'a>, label: &'a str, streams: &[Stream], others: &mut [Stream]) {
        let mut emitted = Vec::new();
        let mut earlier_rules = Vec::new();
        let rules = children(&output.settings, &["rule"]);
        if rules.is_empty() {
            output.skip(Severity::NeedsWork, "it has no <rule>, so its events would be discarded");
        }
        for rule in rules {
            let Some((key, pattern, tag)) = output.ok_or_skip(rule_settings(&rule.settings)) else { return };
            let fits = json!({"all": [{"field": key, "matches": pattern}, {"field": key, "matches": "(?s)."}]});
            let fits = if rule.settings.is_on("invert") { draft::not(fits) } else { fits };
            let test = draft::all([Some(fits.clone()), draft::any(earlier_rules.clone()).map(draft::not)]);
            earlier_rules.push(Some(fits));
            let mut own = Vec::new();
            for stream in streams {
                let Some((tag, steps)) = output.ok_or_skip(new_tag(&output.settings, &stream.tag, &key, &pattern, tag))
                else {
                    return;
                };
                own.push(self.marked(output, stream.narrowed(test.clone()), tag, steps, others));
            }
            emitted.push((rule.settings.text("label").unwrap_or(label), own));
        }
        // Only now, as a later step may change what the rules have gone by.
        for (label, streams) in emitted {
            self.emit(output, label, streams, others);
        }
    }

    /// Makes a stream's condition independent of its tag and its fields.
    fn marked(
        &mut self,
        by: &Directive,
        stream: Stream,
        tag: Tag,
        steps: Vec<Value>,
        others: &mut [Stream],
    ) -> (Stream, Vec<Value>) {
        if stream.is_copy {
            by.settings.note(Severity::NeedsWork, "a copy of events cannot be given a tag of its own");
            return (Stream { tag, ..stream }, steps);
        }
        self.routes += 1;
        let mark = draft::set(ROUTE_FIELD, self.routes);
        self.draft.add_transform(&by.settings, &by.origin(), &stream.when, mark);
        let is_marked = json!({"field": ROUTE_FIELD, "equals": self.routes});
        for other in others.iter_mut().filter(|other| other.source == stream.source) {
            *other = other.narrowed(Some(json!({"any": [draft::missing(ROUTE_FIELD), {"field": ROUTE_FIELD, "in": Vec::from_iter(0..self.routes)}]})));
        }
        (Stream { when: Some(is_marked), tag, ..stream }, steps)
    }

    /// Each stream comes with the steps that give it its new tag.
    fn emit(&mut self, by: &Directive, label: &'a str, emitted: Vec<(Stream, Vec<Value>)>, others: &mut [Stream]) {
        self.routes += 1;
        if self.routes > MAX_ROUTES {
            return by.skip(Severity::NeedsWork, "events are emitted anew too often to be followed");
        }
        let mut steps = Vec::new();
        let mut streams = Vec::new();
        for (mut stream, own) in emitted {
            let is_marked = stream.when.as_ref().is_some_and(|when| when["field"] == ROUTE_FIELD);
            let goes_by_tag = stream.when.as_ref().is_some_and(|when| when.to_string().contains("tag\""));
            if !own.is_empty() && !is_marked && goes_by_tag {
                stream = self.marked(by, stream.clone(), stream.tag.clone(), Vec::new(), others).0;
            }
            stream.emitted_by.push(by.settings.line());
            steps.push((own, stream.when.clone()));
            streams.push(stream);
        }
        self.add_steps(by, steps);
        self.route(label, by, streams);
    }

    /// Adds the sinks, and reports what no event reaches.
    pub fn finish(self, is_complete: bool) {
        for (output, streams) in &self.outputs {
            outputs::translate(output, streams, self.draft);
        }
        let labels = children(&self.root, &["label"]).into_iter().map(|label| (label.argument, label.settings));
        for (label, section) in labels.chain([(ROOT, self.root.clone())]) {
            for directive in children(&section, &["filter", "match"]) {
                match label {
                    _ if self.reached.contains(&directive.settings.line()) => {}
                    "@FLUENT_LOG" => directive.skip(Severity::NotNeeded, "it is for Fluentd's own log"),
                    "@ERROR" => directive
                        .skip(Severity::NotCarriedOver, "an event that a step fails on goes on, with millrace.error"),
                    _ if is_complete => directive.skip(Severity::NotNeeded, "no source's events reach it"),
                    _ => directive.skip(Severity::NotCarriedOver, "no events reach it from what is carried over"),
                }
            }
        }
    }
}

/// Joins the conditions of equal values.
pub fn grouped<T: PartialEq>(all: Vec<(T, Condition)>) -> Vec<(T, Condition)> {
    let mut groups = Vec::<(T, Vec<Condition>)>::new();
    for (value, when) in all {
        match groups.iter_mut().find(|(known, _)| *known == value) {
            Some((_, conditions)) => conditions.push(when),
            None => groups.push((value, vec![when])),
        }
    }
    groups.into_iter().map(|(value, conditions)| (value, draft::any(conditions))).collect()
}

fn rule_settings<'a>(rule: &Section<'a>) -> Result<(String, String, &'a str), String> {
    Ok((field(rule.require("key")?.value), ruby_pattern(rule.require("pattern")?.value), rule.require("tag")?.value))
}

/// `$1` and its like are the groups of the rule's pattern.
fn new_tag(output: &Section, old: &Tag, key: &str, pattern: &str, text: &str) -> Result<(Tag, Vec<Value>), String> {
    let mut steps = Vec::new();
    let old = output.text("remove_tag_prefix").map_or(old.clone(), |prefix| old.without_prefix(prefix, &mut steps));
    let mut text = text.replace("__TAG__", "${tag}").replace("__HOSTNAME__", "${hostname}");
    let groups =
        millrace_transform::pattern::Pattern::new(pattern)?.names().iter().skip(1).filter(|it| it.is_none()).count();
    let mut names = Vec::new();
    for group in 1..=groups {
        let is_used = text.contains(&format!("${group}"));
        names.push(if is_used { format!("fluentd_group_{group}") } else { String::new() });
        text = text.replace(&format!("${group}"), &format!("${{record['fluentd_group_{group}']}}"));
    }
    if names.iter().any(|name| !name.is_empty()) {
        steps.push(json!({"regex": {"field": key, "keep": true, "pattern": pattern, "fields": names}}));
    }
    let mut placeholders = Placeholders { steps, ..Placeholders::new(&old, Dialect::Ruby) };
    let template = placeholders.template(&text)?;
    let mut steps = placeholders.steps;
    Ok((Tag::from_template(&template, &mut steps), steps))
}
