//! Fluentd's configuration.

mod aws;
mod directives;
mod elasticsearch;
mod embedded;
mod filters;
mod grok;
mod inputs;
mod kafka_client;
mod kafka_input;
mod kafka_output;
mod loki;
mod outputs;
mod parsers;
mod placeholders;
mod records;
mod routing;
mod s3;
mod secrets;
mod tags;

use std::path::Path;

use super::{
    Draft, Imported, Severity,
    properties::Entry,
    settings::{Section, Settings},
};
use directives::{Parsed, children};
use inputs::Input;
use routing::{ROOT, Router, Stream};

pub fn import(text: &str, name: &str, folder: &Path) -> Imported {
    let mut parsed = Parsed::default();
    if let Err(error) = parsed.read_main(text, folder) {
        return Imported { drafts: Vec::new(), notes: vec![error], lines: parsed.lines };
    }
    let is_tag_at_risk = parsed.entries.iter().any(may_touch_tag);
    let settings = Settings::new(parsed.entries, parsed.lines.clone());
    let draft = translate(name, &settings.root(), is_tag_at_risk);
    let notes = [parsed.notes, settings.finish()].concat();
    Imported { drafts: vec![draft.with_notes(notes)], notes: Vec::new(), lines: parsed.lines }
}

/// Whether it could read or write a record's own `tag`, or give an event another.
fn may_touch_tag(Entry { key, value, .. }: &Entry) -> bool {
    let names_it =
        value.replace("${tag", "").split(|it: char| !it.is_alphanumeric() && it != '_').any(|word| word == "tag");
    let is_in_filter = key.contains(".filter.") || key.contains(".rule.");
    is_in_filter && (names_it || key.ends_with(".tag") || value == "parser") || key.ends_with("remove_tag_prefix")
}

fn translate(name: &str, root: &Section, is_tag_at_risk: bool) -> Draft {
    let mut draft = Draft::new(name, 1);
    let mut added = Vec::new();
    let mut is_complete = true;
    for source in children(root, &["source"]) {
        match source.ok_or_skip(inputs::translate(&source, is_tag_at_risk, &mut draft)) {
            Some(input) => added.extend(input.map(|input| (source, input))),
            None => is_complete = false,
        }
    }
    // Only once all sources are known can a transform be limited to one.
    let mut by_label = Vec::<(&str, _, Vec<Stream>)>::new();
    for (source, Input { name, steps, tag }) in added {
        draft.add_transforms_for(std::slice::from_ref(&name), &source.settings, &source.origin(), steps);
        let stream = Stream::new(name.clone(), draft.is_from(&[name]), tag);
        let label = source.settings.text("@label").unwrap_or(ROOT);
        match by_label.iter_mut().find(|(known, ..)| *known == label) {
            Some((.., streams)) => streams.push(stream),
            None => by_label.push((label, source, vec![stream])),
        }
    }
    let mut router = Router::new(root.clone(), &mut draft);
    for (label, source, streams) in by_label {
        router.route(label, &source, streams);
    }
    router.finish(is_complete);
    for system in children(root, &["system"]) {
        system.settings.report_unused(Severity::NotNeeded, "this is about Fluentd itself");
    }
    draft
}
