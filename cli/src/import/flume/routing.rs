//! Channels and their selectors, as the sinks' `when`.

use std::collections::BTreeMap;

use super::component::Component;
use crate::import::{
    Draft, Severity,
    draft::{self, Condition},
    settings::Section,
};

/// Which events each channel gets.
pub struct Routes<'a> {
    channels: Vec<&'a str>,
    inputs: BTreeMap<&'a str, Vec<ChannelInput>>,
    /// The Kafka channels whose events only others read.
    written: Vec<&'a str>,
}

struct ChannelInput {
    /// Those of ours that one of Flume's became.
    sources: Vec<String>,
    selected: Condition,
}

impl<'a> Routes<'a> {
    pub fn new(channels: Vec<&'a str>) -> Self {
        Self { channels, inputs: BTreeMap::new(), written: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    /// Those whose events a sink must take.
    pub fn fed_channels(&self) -> impl Iterator<Item = &'a str> {
        self.inputs.keys().copied().filter(|channel| !self.written.contains(channel))
    }

    pub fn mark_written(&mut self, channel: &'a str) {
        self.written.push(channel);
    }

    pub fn feed_only_from(&mut self, channel: &'a str, source: String) {
        self.inputs.insert(channel, vec![ChannelInput { sources: vec![source], selected: None }]);
    }

    /// `names` are the sources that it became.
    pub fn add_source(&mut self, source: &Component<'a>, names: &[String]) {
        let channels = match source.settings.get_or_misspelled("channels", "channel") {
            Some(setting) => setting.list(),
            None => self.only_channel(source).into_iter().collect(),
        };
        let selector = Selector::read(&source.settings.section("selector"));
        for channel in channels {
            if let Some(selected) = selector.selection(channel) {
                self.inputs.entry(channel).or_default().push(ChannelInput { sources: names.into(), selected });
            }
        }
    }

    /// For a component that names no channel.
    pub fn only_channel(&self, component: &Component) -> Option<&'a str> {
        let [only] = self.channels[..] else { return None };
        component.warn(format_args!("names no channel, so {only} is taken"));
        Some(only)
    }

    /// The test for a channel's events, or `None` if it gets none.
    pub fn events_of(&self, channel: &str, draft: &Draft) -> Option<Condition> {
        let mut whole_sources = Vec::new();
        let mut tests = Vec::new();
        for ChannelInput { sources, selected } in self.inputs.get(channel)? {
            match selected {
                None => whole_sources.extend_from_slice(sources),
                Some(_) => tests.push(draft::all([draft.is_from(sources), selected.clone()])),
            }
        }
        if !whole_sources.is_empty() {
            tests.insert(0, draft.is_from(&whole_sources));
        }
        Some(draft::any(tests))
    }
}

/// Values of a header, each with its channels.
type Mapping<'a> = Vec<(&'a str, Vec<&'a str>)>;

enum Selector<'a> {
    Replicating,
    Multiplexing { header: &'a str, required: Mapping<'a>, optional: Mapping<'a>, default: Vec<&'a str> },
}

impl<'a> Selector<'a> {
    fn read(settings: &Section<'a>) -> Self {
        if let Some(type_) = settings.get("type") {
            let class = type_.text().to_ascii_lowercase();
            if class.contains("multiplexing") {
                return Self::Multiplexing {
                    header: settings.text("header").unwrap_or("flume.selector.header"),
                    required: mapping(&settings.section("mapping")),
                    optional: mapping(&settings.section("optional")),
                    default: settings.list("default"),
                };
            }
            if !class.contains("replicating") {
                type_.note(Severity::NeedsWork, "every channel gets every event instead");
            }
        }
        if let Some(optional) = settings.get("optional") {
            optional.warn("for the same effect, give that channel's sink whenFull: drop");
        }
        Self::Replicating
    }

    /// The test for the events that it puts in a channel, or `None` if it puts none there.
    fn selection(&self, channel: &str) -> Option<Condition> {
        let Self::Multiplexing { header, required, optional, default } = self else { return Some(None) };
        let mut tests = Vec::new();
        let to_channel = required.iter().chain(optional).filter(|(_, channels)| channels.contains(&channel));
        let values: Vec<_> = to_channel.map(|(value, _)| value).collect();
        if !values.is_empty() {
            tests.push(Some(draft::one_of(header, &values)));
        }
        if default.contains(&channel) {
            let mapped: Vec<_> = required.iter().map(|(value, _)| value).collect();
            tests.push(if mapped.is_empty() { None } else { Some(draft::not(draft::one_of(header, &mapped))) });
        }
        if tests.is_empty() { None } else { Some(draft::any(tests)) }
    }
}

fn mapping<'a>(section: &Section<'a>) -> Mapping<'a> {
    section.keys().into_iter().filter_map(|value| Some((value, section.get(value)?.list()))).collect()
}
