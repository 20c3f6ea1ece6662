//! Fluentd's configuration. An event goes through the filters until the first match that takes its tag, so each
//! filter and match gets a `when` of its own pattern without the patterns of the matches before it.

mod directives;
mod filters;
mod inputs;
mod outputs;
mod parsers;
mod secrets;

use serde_json::json;
use std::collections::BTreeMap;

use super::{
    Draft, Imported, Severity,
    draft::{self, Condition},
    settings::{Section, Settings},
    syntax::ruby_pattern,
};
use directives::children;

const NO_LABEL: &str = "";

pub fn import(text: &str, name: &str) -> Imported {
    let entries = match directives::parse(text) {
        Ok(entries) => entries,
        Err(error) => return Imported { drafts: Vec::new(), notes: vec![error] },
    };
    let with_ruby: Vec<_> = entries.iter().filter(|entry| entry.value.contains("#{")).map(|entry| entry.line).collect();
    let settings = Settings::new(entries);
    for line in with_ruby {
        settings.note(line, Severity::Warning, "Ruby in #{} is not run; put in its value");
    }
    let draft = translate(name, &settings.root());
    Imported { drafts: vec![draft.with_notes(settings.finish())], notes: Vec::new() }
}

fn translate(name: &str, root: &Section) -> Draft {
    let mut draft = Draft::new(name, 1);
    let mut added = Vec::new();
    for source in children(root, &["source"]) {
        if let Some((name, transforms)) = source.ok_or_skip(inputs::translate(&source, &mut draft)) {
            added.push((source, name, transforms));
        }
    }
    // Only once all sources are known can a transform be limited to one.
    let mut sources_by_label = BTreeMap::<&str, Vec<String>>::new();
    for (source, name, transforms) in added {
        draft.add_transforms_for(std::slice::from_ref(&name), &source.settings, &source.origin(), transforms);
        sources_by_label.entry(source.settings.text("@label").unwrap_or(NO_LABEL)).or_default().push(name);
    }
    let mut sections = vec![(NO_LABEL, root.clone())];
    sections.extend(children(root, &["label"]).into_iter().map(|label| (label.argument, label.settings)));
    for (label, section) in sections {
        let sources = sources_by_label.get(label).cloned().unwrap_or_default();
        if sources.is_empty() && label != NO_LABEL {
            section.report_unused(Severity::NotCarriedOver, format_args!("no source has the label {label}"));
        } else {
            route(&section, draft.is_from(&sources), &mut draft);
        }
    }
    for system in children(root, &["system"]) {
        system.settings.report_unused(Severity::NotNeeded, "this is about Fluentd itself");
    }
    if let Some(include) = root.any(&["@include", "include"]) {
        include.note(Severity::NotCarriedOver, "join the files into one, and import that");
    }
    draft
}

fn tag_test(pattern: &str) -> Condition {
    match pattern {
        "" | "**" => None,
        _ if pattern.starts_with('/') => Some(json!({"field": "tag", "matches": ruby_pattern(pattern)})),
        _ => Some(json!({"field": "tag", "glob": pattern})),
    }
}

fn route(section: &Section, scope: Condition, draft: &mut Draft) {
    let mut earlier_matches = Vec::<Condition>::new();
    for directive in children(section, &["filter", "match"]) {
        if earlier_matches.last().is_some_and(Option::is_none) {
            directive.settings.skip(&directive.origin(), "an earlier match takes every event");
            continue;
        }
        let own = tag_test(directive.argument);
        let not_taken = draft::any(earlier_matches.clone()).map(draft::not);
        let when = draft::all([scope.clone(), own.clone(), not_taken]);
        if directive.name == "match" {
            outputs::translate(&directive, &when, draft);
            earlier_matches.push(own);
            continue;
        }
        for transform in directive.ok_or_skip(filters::translate(&directive)).unwrap_or_default() {
            draft.add_transform(&directive.settings, &directive.origin(), &when, transform);
        }
    }
}
