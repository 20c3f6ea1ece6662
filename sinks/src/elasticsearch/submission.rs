//! One try of a request: what must be known before it, the bulk call, and what is learnt from it.

use bytes::Bytes;
use std::{collections::BTreeMap, ops::Range, time::Duration};

use super::{
    Elasticsearch,
    bulk::{self, Action, split_item},
    client::Node,
    encoder::{BulkEncoder, Dating, Item, Target},
    index::{Presence, State},
    mapping::{Misfit, Rules},
};
use crate::contract::{Failure, Request, RequestError, Response};

/// How old the copy of a mapping may be, when documents fit it and when they do not.
const MAX_AGE: Duration = Duration::from_secs(30);
const MAX_AGE_FOR_FITTING: Duration = Duration::from_secs(5);

/// Events go by their place in the request.
pub struct Submission<'a> {
    sink: &'a Elasticsearch,
    node: Node<'a>,
    request: Request<'a, BulkEncoder>,
    /// The items that differ from their encoded form, as parts of `buffer`.
    rewritten: BTreeMap<usize, Range<usize>>,
    buffer: Vec<u8>,
    misfits: BTreeMap<usize, Misfit>,
}

/// The events for one index.
struct Group<'a> {
    target: &'a Target,
    events: Vec<usize>,
    expected: Rules,
    /// The store is about to choose types, which may not be the predicted ones.
    is_unsettled: bool,
}

impl Group<'_> {
    fn is_accepted(&self, failures: &BTreeMap<usize, Failure>) -> bool {
        self.events.iter().any(|event| !failures.contains_key(event))
    }
}

impl<'a> Submission<'a> {
    pub fn new(sink: &'a Elasticsearch, node: Node<'a>, request: Request<'a, BulkEncoder>) -> Self {
        Self { sink, node, request, rewritten: BTreeMap::new(), buffer: Vec::new(), misfits: BTreeMap::new() }
    }

    pub async fn send(mut self) -> Result<Response, RequestError> {
        let mut is_repeat = vec![false; self.request.indices.len()];
        let mut groups = self.groups();
        for group in &mut groups {
            let presence = self.prepare(group).await?;
            self.mark_repeats(group, &presence, &mut is_repeat).await?;
        }
        let mut unsent: Vec<_> = (0..is_repeat.len()).collect();
        if is_repeat.contains(&true) {
            unsent.retain(|&event| !is_repeat[event]);
        }
        let response = self.bulk(&unsent).await;
        let note_outage = |_: &RequestError| groups.iter().for_each(|group| group.target.index.note_bulk(false));
        let mut failures: BTreeMap<_, _> = response.inspect_err(note_outage)?.into_iter().collect();

        let mut refitted = Vec::new();
        for group in &groups {
            let is_accepted = group.is_accepted(&failures);
            group.target.index.note_bulk(is_accepted);
            if is_accepted && let Some(pattern) = &group.target.family {
                self.sink.templates.note_delivery(pattern);
            }
            refitted.extend(self.settle(group, &failures).await);
        }
        // The rest is stored, so a failure here must not fail the request.
        let second = self.bulk(&refitted).await.unwrap_or_else(|error| {
            refitted.iter().map(|&event| (event, Failure::Retry(error.cause.clone()))).collect()
        });
        for event in &refitted {
            failures.remove(event);
        }
        failures.extend(second);
        self.report(&groups, |event| !is_repeat[event] && !failures.contains_key(&event));
        Ok(failures.into_iter().collect())
    }

    fn groups(&self) -> Vec<Group<'a>> {
        let encoder = &self.request.batch.encoder;
        let group = |target| Group { target, events: Vec::new(), expected: Rules::Theirs, is_unsettled: false };
        let mut groups: Vec<_> = encoder.targets.iter().map(group).collect();
        let events = 0..self.request.indices.len();
        match &mut groups[..] {
            _ if encoder.items.len() != self.request.batch.len() => {}
            [only] => only.events.extend(events),
            groups => events.for_each(|event| groups[self.item(event).target as usize].events.push(event)),
        }
        groups.retain(|group| !group.events.is_empty());
        groups
    }

    fn item(&self, event: usize) -> &'a Item {
        &self.request.batch.encoder.items[self.request.indices[event]]
    }

    fn encoded(&self, event: usize) -> &'a [u8] {
        self.request.batch.event(self.request.indices[event]).bytes
    }

    fn id(&self, event: usize) -> Option<[u8; 28]> {
        Action::id_in(split_item(self.encoded(event)).0).filter(|_| self.item(event).has_own_id)
    }

    fn current(&self, event: usize) -> &[u8] {
        self.rewritten.get(&event).map_or(self.encoded(event), |range| &self.buffer[range.clone()])
    }

    fn unfit(&self, group: &Group) -> Vec<usize> {
        group.events.iter().copied().filter(|&event| !self.item(event).fits).collect()
    }

    async fn prepare(&mut self, group: &mut Group<'a>) -> Result<Presence, RequestError> {
        let Target { index, family, .. } = group.target;
        if let Some(pattern) = family {
            group.expected = self.sink.templates.ensure(self.node, pattern, &index.name).await?;
        }
        let unfit = self.unfit(group);
        let mut state = index.state.lock().await;
        let max_age = if unfit.is_empty() { MAX_AGE } else { MAX_AGE_FOR_FITTING };
        if state.presence == Presence::Absent || state.is_older_than(max_age) {
            index.refresh(&mut state, self.node, group.expected).await?;
        }
        self.fit(group.target, &mut state, &unfit).await;
        self.sink.findings.note_presence(&index.name, &state.presence);
        group.is_unsettled = state.presence == Presence::Absent || !unfit.is_empty() && index.has_new_fields(&state);
        Ok(state.presence.clone())
    }

    async fn fit(&mut self, target: &Target, state: &mut State, events: &[usize]) {
        let mut fitter = state.fitter();
        for &event in events {
            let encoded = self.encoded(event);
            let (action, document) = split_item(encoded);
            let start = self.buffer.len();
            self.buffer.extend_from_slice(action);
            if let Some(misfit) = fitter.fit(document, &mut self.buffer) {
                self.misfits.insert(event, misfit);
            }
            self.buffer.push(b'\n');
            if self.buffer[start..] == *encoded {
                self.buffer.truncate(start);
                self.rewritten.remove(&event);
            } else {
                self.rewritten.insert(event, start..self.buffer.len());
            }
        }
        let types = fitter.to_declare;
        target.index.declare(state, self.node, types).await;
    }

    async fn mark_repeats(
        &self,
        group: &Group<'_>,
        presence: &Presence,
        is_repeat: &mut [bool],
    ) -> Result<(), RequestError> {
        let Presence::Rolling(indices) = presence else { return Ok(()) };
        let ids: Vec<_> = group.events.iter().filter_map(|&event| self.id(event)).collect();
        let found = group.target.index.repeats.find(self.node, indices, &ids).await?;
        if !found.is_empty() {
            for &event in &group.events {
                is_repeat[event] = self.id(event).is_some_and(|id| found.contains(&id));
            }
        }
        Ok(())
    }

    async fn bulk(&self, events: &[usize]) -> Result<Response, RequestError> {
        if events.is_empty() {
            return Ok(Response::new());
        }
        let body: Bytes = if self.rewritten.is_empty() {
            self.request.batch.gather(events.iter().map(|&event| self.request.indices[event]))
        } else {
            events.iter().map(|&event| self.current(event)).collect::<Vec<_>>().concat().into()
        };
        let response = self.node.client.bulk(self.node.host, body, self.request.timeout).await?;
        let failures = bulk::read_response(&response, events.len(), |at| self.encoded(events[at]))?;
        Ok(failures.into_iter().map(|(at, failure)| (events[at], failure)).collect())
    }

    /// Learns the types that the store chose, as another writer's document may have come first. Returns the refused
    /// events that those give another form.
    async fn settle(&mut self, group: &Group<'a>, failures: &BTreeMap<usize, Failure>) -> Vec<usize> {
        let is_refused = |event: &usize| matches!(failures.get(event), Some(Failure::Refused(_)));
        if !group.is_unsettled && (failures.is_empty() || !group.events.iter().any(is_refused)) {
            return Vec::new();
        }
        let index = &group.target.index;
        let mut state = index.state.lock().await;
        if index.refresh(&mut state, self.node, group.expected).await.is_err() {
            return Vec::new();
        }
        // It has taken events, so the 404 is from a proxy that passes only those.
        if state.presence == Presence::Absent && group.is_accepted(failures) {
            state.presence = Presence::Unknown;
        }
        self.sink.findings.note_presence(&index.name, &state.presence);
        let mut events = group.events.clone();
        events.retain(|event| is_refused(event) || !self.item(*event).fits);
        let refused = events.iter().copied().filter(is_refused);
        let before: Vec<_> = refused.map(|event| (event, self.current(event).to_vec())).collect();
        self.fit(group.target, &mut state, &events).await;
        before.into_iter().filter(|(event, sent)| self.current(*event) != sent).map(|(event, _)| event).collect()
    }

    fn report(&self, groups: &[Group], is_stored: impl Fn(usize) -> bool) {
        let findings = &self.sink.findings;
        let mut one_of_each = BTreeMap::new();
        for (&event, &misfit) in self.misfits.iter().filter(|(event, _)| is_stored(**event)) {
            findings.count(misfit);
            one_of_each.insert(misfit, self.item(event).target as usize);
        }
        for (misfit, target) in one_of_each {
            findings.show(misfit, &self.request.batch.encoder.targets[target].index.name);
        }
        let events = groups.iter().flat_map(|group| &group.events);
        let misdated = events.filter(|&&event| self.item(event).dating == Dating::Diverted && is_stored(event));
        findings.misdated.inc_by(misdated.count() as u64);
        findings.clear_what_is_over();
    }
}
