//! Fluentd's configuration. An event goes through the filters until the first match that takes its tag, so each
//! filter and match gets a `when` of its own pattern without the patterns of the matches before it.

mod directives;
mod filters;
mod inputs;
mod outputs;
mod parsers;

use serde_json::{Value, json};

use super::{
    Draft, Imported, Weight,
    draft::{self, Test},
    settings::{Section, Settings},
};
use directives::children;

pub fn import(text: &str, name: &str) -> Imported {
    let entries = match directives::parse(text) {
        Ok(entries) => entries,
        Err(error) => return Imported { drafts: Vec::new(), notes: vec![error] },
    };
    let with_ruby: Vec<_> = entries.iter().filter(|entry| entry.value.contains("#{")).map(|entry| entry.line).collect();
    let settings = Settings::new(entries);
    with_ruby
        .into_iter()
        .for_each(|line| settings.note(line, Weight::Warning, "Ruby in #{} is not run; put in its value"));
    let root = settings.root();
    let mut draft = Draft::new(name, 1);
    let sources = children(&root, &["source"]);
    let sources: Vec<_> =
        sources.iter().filter_map(|it| Some((it, it.or_give_up(inputs::translate(it, &mut draft))?))).collect();
    for (source, (name, steps)) in &sources {
        let when = draft.is_from(std::slice::from_ref(name));
        steps.iter().for_each(|step| draft.transform(&source.settings, &source.origin(), &when, step.clone()));
    }
    let labels = children(&root, &["label"]).into_iter().map(|label| (label.argument, label.settings));
    for (label, section) in [("", root.clone())].into_iter().chain(labels) {
        let own = sources.iter().filter(|(source, _)| source.settings.text("@label").unwrap_or_default() == label);
        match &own.map(|(_, (name, _))| name.clone()).collect::<Vec<_>>()[..] {
            [] if !label.is_empty() => {
                section.give_up(Weight::NotCarriedOver, format_args!("no source has the label {label}"))
            }
            names => route(&section, draft.is_from(names), &mut draft),
        }
    }
    for system in children(&root, &["system"]) {
        system.settings.give_up(Weight::NotNeeded, "this is about Fluentd itself");
    }
    root.any(&["@include", "include"])
        .inspect(|it| it.note(Weight::NotCarriedOver, "join the files into one, and import that"));
    Imported { drafts: vec![draft.with_notes(settings.finish())], notes: Vec::new() }
}

fn tag_test(pattern: &str) -> Test {
    match pattern {
        "" | "**" => None,
        _ if pattern.starts_with('/') => Some(json!({"field": "tag", "matches": super::syntax::ruby_pattern(pattern)})),
        _ => Some(json!({"field": "tag", "glob": pattern})),
    }
}

fn route(section: &Section, scope: Test, draft: &mut Draft) {
    let mut taken = Vec::<Value>::new();
    let mut is_all_taken = false;
    for directive in children(section, &["filter", "match"]) {
        if is_all_taken {
            directive.or_give_up::<()>(Err("an earlier match takes every event".into()));
            continue;
        }
        let own = tag_test(directive.argument);
        let earlier = draft::any(taken.iter().cloned().map(Some));
        let when = draft::all([scope.clone(), own.clone(), earlier.map(|earlier| json!({"not": earlier}))]);
        if directive.name == "match" {
            outputs::translate(&directive, &when, draft);
            is_all_taken = own.is_none();
            taken.extend(own);
            continue;
        }
        for step in directive.or_give_up(filters::translate(&directive)).unwrap_or_default() {
            draft.transform(&directive.settings, &directive.origin(), &when, step);
        }
    }
}

/// A variable of the environment stands for a secret, which a pipeline never holds.
fn credential(setting: super::settings::Setting, name: &str) -> Value {
    let variable = name.to_uppercase().replace(|it: char| !it.is_ascii_alphanumeric(), "_");
    setting.warn(format_args!("a pipeline holds no secret; put it in the environment variable {variable}"));
    json!({"env": variable})
}
