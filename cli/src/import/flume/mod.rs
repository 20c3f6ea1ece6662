//! Flume's agents. Channels disappear: what a source put in a sink's channel becomes the sink's `when`.

mod component;
mod hdfs;
mod interceptors;
mod kafka;
mod kafka_client;
mod keystore;
mod routing;
mod sinks;
mod sources;
mod variables;

use std::collections::BTreeMap;

use super::{
    Draft, Imported, Lines, Severity,
    properties::{self, Entry},
    settings::{Section, Settings},
};
use component::Component;
use routing::Routes;
use sinks::SinkGroup;

pub fn import(text: &str) -> Imported {
    let mut agents = BTreeMap::<String, Vec<Entry>>::new();
    for entry in properties::parse(text) {
        let name = entry.key.split('.').next().unwrap_or_default().to_owned();
        agents.entry(name).or_default().push(variables::expand(entry));
    }
    let mut agents: Vec<_> = agents.into_iter().collect();
    agents.sort_by_key(|(_, entries)| entries[0].line);
    let mut imported = Imported { drafts: Vec::new(), notes: Vec::new(), lines: Lines::default() };
    for (name, entries) in agents {
        let settings = Settings::new(entries, Lines::default());
        let agent = settings.root().section(&name);
        if ["sources", "sinks"].iter().all(|list| agent.get(list).is_none() && !agent.section(list).exists()) {
            let reason = format!("passed over, as there is no agent {name} with sources or sinks");
            settings.root().report_unused(Severity::Warning, reason);
            imported.notes.extend(settings.finish());
            continue;
        }
        let draft = translate(&name, &agent);
        imported.drafts.push(draft.with_notes(settings.finish()));
    }
    imported
}

/// The names that an agent lists. Flume ignores any others, unless it is the list itself that was forgotten.
fn listed<'a>(agent: &Section<'a>, list: &str) -> Vec<&'a str> {
    let section = agent.section(list);
    let configured = section.names();
    let Some(names) = agent.get(list).map(|setting| setting.list()) else {
        if !configured.is_empty() {
            section.note(Severity::Warning, format_args!("the agent does not list its {list}, so all are taken"));
        }
        return configured;
    };
    // Flume goes on without these.
    let is_passed_over = |name: &&str| list == "sinks" && !section.section(name).exists() && section.exists();
    let (undefined, names): (Vec<_>, Vec<_>) = names.into_iter().partition(is_passed_over);
    for name in undefined {
        section.note(Severity::Warning, format_args!("the sink {name} is passed over, as it has no settings"));
    }
    for name in configured {
        if !names.iter().any(|listed| listed.eq_ignore_ascii_case(name)) {
            let reason = format!("passed over, as {name} is not among the agent's {list}");
            section.section(name).report_unused(Severity::Warning, reason);
        }
    }
    names
}

fn translate(name: &str, agent: &Section) -> Draft {
    let mut draft = Draft::new(name, agent.line());
    let channels = listed(agent, "channels");
    let mut kafka_channels = Vec::new();
    for channel in channels.iter().map(|name| Component::new(agent, "channel", name)) {
        match channel.kind.as_str() {
            "kafkachannel" => {
                let takes_from_it = |sink: &str| {
                    channel_of(&Component::new(agent, "sink", sink))
                        .map_or(channels.len() == 1, |it| it == channel.name)
                };
                let has_sink = listed(agent, "sinks").into_iter().any(takes_from_it);
                kafka_channels.extend(kafka::Channel::new(channel, has_sink, &mut draft));
            }
            _ => channel.settings.report_unused(Severity::NotNeeded, "the disk queue takes the channel's place"),
        }
    }
    let mut routes = Routes::new(channels);
    add_sources(agent, &mut routes, &mut draft);
    for channel in kafka_channels {
        channel.connect(&mut routes, &mut draft);
    }
    add_sinks(agent, &routes, &mut draft);
    draft.remove_unread_kafka_headers();
    draft
}

fn add_sources<'a>(agent: &Section<'a>, routes: &mut Routes<'a>, draft: &mut Draft) {
    let mut added = Vec::new();
    for name in listed(agent, "sources") {
        let source = Component::new(agent, "source", name);
        if let Some(ours) = source.ok_or_skip(sources::translate(&source, draft)) {
            added.push((source, ours));
        }
    }
    // Only once all sources are known can a transform be limited to some.
    for (source, ours) in added {
        let mut names = Vec::new();
        for (name, transforms) in ours {
            draft.add_transforms_for(std::slice::from_ref(&name), &source.settings, &source.origin, transforms);
            names.push(name);
        }
        for name in source.settings.list("interceptors") {
            let interceptor = Component::new(&source.settings, "interceptor", name);
            if let Some(transforms) = interceptor.ok_or_skip(interceptors::translate(&interceptor, draft)) {
                draft.add_transforms_for(&names, &interceptor.settings, &interceptor.origin, transforms);
            }
        }
        routes.add_source(&source, &names);
    }
}

fn add_sinks(agent: &Section, routes: &Routes, draft: &mut Draft) {
    let mut drained_channels = Vec::new();
    for group in sink_groups(agent) {
        let Some(first) = group.members.first() else { continue };
        let channel = group.members.iter().filter_map(channel_of).min().or_else(|| routes.only_channel(first));
        match channel.and_then(|channel| routes.events_of(channel, draft)) {
            Some(when) => {
                let shares_events = drained_channels.contains(&channel);
                drained_channels.push(channel);
                sinks::translate(&group, when, shares_events, draft);
            }
            None if routes.is_empty() => sinks::translate(&group, None, false, draft),
            None => {
                for sink in &group.members {
                    sink.skip(Severity::NotCarriedOver, "no source feeds its channel");
                }
            }
        }
    }
    for channel in routes.fed_channels().filter(|channel| !drained_channels.contains(&Some(*channel))) {
        let text = format!("no sink takes from the channel {channel}, so its events would be discarded");
        agent.section("channels").section(channel).note(Severity::NeedsWork, text);
    }
}

fn channel_of<'a>(sink: &Component<'a>) -> Option<&'a str> {
    sink.settings.get_or_misspelled("channel", "channels").map(|setting| setting.text())
}

/// Every sink is in exactly one.
fn sink_groups<'a>(agent: &Section<'a>) -> Vec<SinkGroup<'a>> {
    let mut ungrouped: Vec<_> =
        listed(agent, "sinks").into_iter().map(|name| Component::new(agent, "sink", name)).collect();
    let mut groups = Vec::new();
    for name in listed(agent, "sinkgroups") {
        let settings = agent.section("sinkgroups").section(name);
        let names = settings.list("sinks");
        let members = ungrouped.extract_if(.., |sink| names.contains(&sink.name)).collect();
        groups.push(SinkGroup { name, members, processor: settings.section("processor") });
    }
    // Avro sinks that share a channel share its events, as if they were a group.
    while let Some(first) = ungrouped.first().cloned() {
        let shares_events = |sink: &mut Component| {
            sink.name == first.name
                || sinks::is_avro(sink) && sinks::is_avro(&first) && channel_of(sink) == channel_of(&first)
        };
        let members = ungrouped.extract_if(.., shares_events).collect();
        groups.push(SinkGroup { name: first.name, members, processor: agent.section("no group") });
    }
    groups
}
