//! Flume's agents. Channels disappear: what a source put in a sink's channel becomes the sink's `when`.

mod interceptors;
mod sinks;
mod sources;

use serde_json::{Value, json};
use std::collections::BTreeMap;

use super::{
    Draft, Imported, Weight,
    draft::{self, Test},
    properties::{self, Entry},
    settings::{Section, Settings},
};

const LISTS: [&str; 4] = ["sources", "channels", "sinks", "sinkgroups"];

/// A source, a sink or an interceptor.
#[derive(Clone)]
struct Component<'a> {
    name: &'a str,
    /// Its alias or its class without the package, in lower case.
    kind: String,
    /// Such as `avro source r1`.
    origin: String,
    settings: Section<'a>,
}

impl<'a> Component<'a> {
    fn new(parent: &Section<'a>, role: &str, name: &'a str) -> Self {
        let settings = parent.within(&format!("{role}s")).within(name);
        let class = settings.text("type").unwrap_or_default().trim_end_matches("$Builder");
        let class = class.rsplit('.').next().unwrap_or_default();
        Self {
            name,
            kind: class.to_ascii_lowercase(),
            origin: format!("{class} {role} {name}").trim().into(),
            settings,
        }
    }

    fn unknown(&self) -> String {
        if self.kind.is_empty() { "it has no type" } else { "Millrace has nothing of this type" }.into()
    }

    fn or_give_up<T>(&self, result: Result<T, String>) -> Option<T> {
        self.settings.or_give_up(&self.origin, result)
    }
}

pub fn import(text: &str) -> Imported {
    let mut agents = BTreeMap::<String, Vec<Entry>>::new();
    for entry in properties::parse(text) {
        let name = entry.key.split('.').next().unwrap_or_default().to_owned();
        agents.entry(name).or_default().push(Entry { value: entry.value.trim().into(), ..entry });
    }
    let mut agents: Vec<_> = agents.into_iter().collect();
    agents.sort_by_key(|(_, entries)| entries[0].line);
    let mut imported = Imported { drafts: Vec::new(), notes: Vec::new() };
    for (name, entries) in agents {
        let variables = entries.iter().filter(|it| ["${env:", "${sys:"].iter().any(|start| it.value.contains(start)));
        let variables: Vec<_> = variables.map(|entry| entry.line).collect();
        let settings = Settings::new(entries);
        let agent = settings.root().within(&name);
        if ["sources", "sinks"].iter().all(|list| agent.get(list).is_none() && !agent.within(list).exists()) {
            settings.root().give_up(
                Weight::Warning,
                format_args!("passed over, as there is no agent {name} with sources or sinks"),
            );
            imported.notes.extend(settings.finish());
            continue;
        }
        variables
            .into_iter()
            .for_each(|line| settings.note(line, Weight::Warning, "a variable is not expanded; put in its value"));
        let draft = translate(&name, &agent);
        imported.drafts.push(draft.with_notes(settings.finish()));
    }
    imported
}

/// The names that an agent lists. Flume ignores any others, unless it is the list itself that was forgotten.
fn listed<'a>(agent: &Section<'a>, list: &str) -> Vec<&'a str> {
    let configured = agent.within(list).names();
    let Some(names) = agent.get(list).map(|it| it.list()) else {
        if !configured.is_empty() {
            agent
                .within(list)
                .note(Weight::Warning, format_args!("the agent does not list its {list}, so all are taken"));
        }
        return configured;
    };
    for name in configured.iter().filter(|name| !names.iter().any(|it| it.eq_ignore_ascii_case(name))) {
        agent
            .within(list)
            .within(name)
            .give_up(Weight::Warning, format_args!("passed over, as {name} is not among the agent's {list}"));
    }
    names
}

fn translate(name: &str, agent: &Section) -> Draft {
    let mut draft = Draft::new(name, agent.line());
    let [sources, channels, sinks, groups] = LISTS.map(|list| listed(agent, list));
    for channel in channels.iter().map(|name| Component::new(agent, "channel", name)) {
        match channel.kind.as_str() {
            "kafkachannel" => channel.settings.give_up(Weight::NotCarriedOver, "events will not pass through Kafka"),
            _ => channel.settings.give_up(Weight::NotNeeded, "the disk queue takes the channel's place"),
        }
    }
    let sources = sources.into_iter().map(|name| Component::new(agent, "source", name));
    let sources: Vec<_> =
        sources.filter_map(|it| Some((it.or_give_up(sources::translate(&it, &mut draft))?, it))).collect();
    let mut routes = BTreeMap::<&str, Vec<(Vec<String>, Test)>>::new();
    for (made, source) in sources {
        for (name, steps) in &made {
            let when = draft.is_from(std::slice::from_ref(name));
            steps.iter().for_each(|step| draft.transform(&source.settings, &source.origin, &when, step.clone()));
        }
        let names: Vec<_> = made.into_iter().map(|(name, _)| name).collect();
        for name in source.settings.get("interceptors").map(|it| it.list()).unwrap_or_default() {
            let interceptor = Component::new(&source.settings, "interceptor", name);
            let when = draft.is_from(&names);
            for step in interceptor.or_give_up(interceptors::translate(&interceptor)).unwrap_or_default() {
                draft.transform(&interceptor.settings, &interceptor.origin, &when, step);
            }
        }
        for (channel, test) in selections(&source, &channels) {
            routes.entry(channel).or_default().push((names.clone(), test));
        }
    }
    let mut sinks: Vec<_> = sinks.into_iter().map(|name| Component::new(agent, "sink", name)).collect();
    let mut teams = Vec::new();
    for name in groups {
        let group = agent.within("sinkgroups").within(name);
        let members = group.get("sinks").map(|it| it.list()).unwrap_or_default();
        teams.push((name, sinks.extract_if(.., |sink| members.contains(&sink.name)).collect::<Vec<_>>(), group));
    }
    // Avro sinks that share a channel share its events, as if they were a group.
    let channel_of = |sink: &Component| sink.settings.or_slip("channel", "channels").map(|it| it.word().to_owned());
    while let Some(first) = sinks.first().cloned() {
        let is_mate = |sink: &mut Component| {
            sink.name == first.name
                || sinks::is_avro(sink) && sinks::is_avro(&first) && channel_of(sink) == channel_of(&first)
        };
        teams.push((first.name, sinks.extract_if(.., is_mate).collect(), agent.within("no group")));
    }
    let mut taken = Vec::new();
    for (name, members, group) in teams {
        let Some(first) = members.first() else { continue };
        let channel =
            members.iter().filter_map(channel_of).min().or_else(|| only_channel(first, &channels).map(String::from));
        let Some(feeds) = channel.as_deref().and_then(|channel| routes.get(channel)) else {
            if !routes.is_empty() {
                members
                    .iter()
                    .for_each(|sink| sink.or_give_up(Err("no source feeds its channel".into())).unwrap_or(()));
                continue;
            }
            sinks::translate(name, &members, &group, None, &mut draft);
            continue;
        };
        if taken.contains(&channel) {
            let text =
                "shares its channel with another sink, so in Flume each got some of the events; here each gets all";
            first.settings.note(Weight::Warning, format_args!("{}: {text}", first.origin));
        }
        taken.push(channel);
        let when = route(feeds, &draft);
        sinks::translate(name, &members, &group, when, &mut draft);
    }
    draft
}

fn only_channel<'a>(component: &Component, channels: &[&'a str]) -> Option<&'a str> {
    let &[only] = channels else { return None };
    component
        .settings
        .note(Weight::Warning, format_args!("{}: names no channel, so {only} is taken", component.origin));
    Some(only)
}

fn route(feeds: &[(Vec<String>, Test)], draft: &Draft) -> Test {
    let always: Vec<_> = feeds.iter().filter(|(_, test)| test.is_none()).flat_map(|(names, _)| names.clone()).collect();
    let selected = feeds
        .iter()
        .filter(|(_, test)| test.is_some())
        .map(|(names, test)| draft::all([draft.is_from(names), test.clone()]));
    draft::any((!always.is_empty()).then(|| draft.is_from(&always)).into_iter().chain(selected))
}

/// Each channel that a source feeds, and with which events.
fn selections<'a>(source: &Component<'a>, channels: &[&'a str]) -> Vec<(&'a str, Test)> {
    let own = source.settings.or_slip("channels", "channel").map(|it| it.list());
    let own = own.unwrap_or_else(|| only_channel(source, channels).into_iter().collect());
    let selector = source.settings.within("selector");
    let kind = selector.get("type");
    let is = |name: &str| kind.is_some_and(|it| it.word().to_ascii_lowercase().contains(name));
    if !is("multiplexing") {
        kind.filter(|_| !is("replicating"))
            .inspect(|it| it.note(Weight::NotCarriedOver, "every channel gets every event instead"));
        selector.get("optional").inspect(|it| it.warn("for the same effect, give that channel's sink whenFull: drop"));
        return own.into_iter().map(|channel| (channel, None)).collect();
    }
    let header = selector.text("header").unwrap_or("flume.selector.header");
    let table = |name: &str| {
        let section = selector.within(name);
        Vec::from_iter(section.rests().into_iter().filter_map(|value| Some((value, section.get(value)?.list()))))
    };
    let required = table("mapping");
    let optional = table("optional");
    let by_default = selector.get("default").map(|it| it.list()).unwrap_or_default();
    let test = |channel: &str| {
        let values: Vec<_> =
            required.iter().chain(&optional).filter(|(_, to)| to.contains(&channel)).map(|(value, _)| *value).collect();
        let mapped: Vec<_> = required.iter().map(|(value, _)| *value).collect();
        let others = (!mapped.is_empty()).then(|| json!({"not": draft::one_of(header, &mapped)}));
        let tests: Vec<Option<Value>> = (!values.is_empty())
            .then(|| Some(draft::one_of(header, &values)))
            .into_iter()
            .chain(by_default.contains(&channel).then_some(others))
            .collect();
        (!tests.is_empty()).then(|| draft::any(tests))
    };
    own.into_iter().filter_map(|channel| Some((channel, test(channel)?))).collect()
}
