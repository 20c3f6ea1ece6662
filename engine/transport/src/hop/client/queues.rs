//! Follows stored batch groups to *delivered*: in their queue, in those that it handed them over to, or by sending them
//! again once it is gone.

use futures::FutureExt;
use tokio::time::Instant;

use super::{AckEvent, DeliveryState, HopClient, Reply, Waiting, queue_of};
use crate::{
    balancer::Link,
    hop::{
        closed::Fate,
        messages,
        stored::{GRACE, Stored},
    },
};

impl HopClient {
    pub(super) fn follow_queues(&mut self, links: &[Link]) {
        self.forget_given_up_queues();
        let is_over = |stored: &Stored| stored.is_given_up && stored.undelivered.is_empty();
        let linked: Vec<_> = links.iter().filter_map(queue_of).collect();
        let followed = self.stored.iter().filter(|(queue, stored)| !is_over(stored) || linked.contains(queue));
        let queues: Vec<_> = followed.map(|(&queue, _)| queue).collect();
        for &queue in &queues {
            self.process_queue(queue, links);
        }
        for queue in queues {
            if self.inquiry.known.get(queue).is_some() && !linked.contains(&queue) {
                self.process_closed_queue(queue, &linked);
            }
        }
    }

    fn process_queue(&mut self, queue: u64, links: &[Link]) {
        let stored = self.stored.get_mut(&queue).expect("the queue was just listed");
        let link = links.iter().find(|link| queue_of(link) == Some(queue));
        let is_enough = link.is_some() && self.accepts_stored;
        let settled = stored.take_up_to(if is_enough { u64::MAX } else { stored.progress.delivered });
        self.ack_events.extend(settled.map(|id| (id, AckEvent::Settled)));
        let is_awaited = !stored.undelivered.is_empty()
            || stored.progress.delivered < stored.awaited_for_others
            || self.confirms && stored.progress.delivered < stored.newest;
        if let Some(link) = link {
            stored.missing_since = None;
            stored.is_given_up = false;
            stored.address = Some(link.address);
            // The answer to a batch group that is under way tells as much.
            let is_told_anyway = messages::is_past_version_1(link)
                && self.windows.get(&link.address).is_some_and(|window| !window.is_empty());
            if is_awaited && !is_told_anyway && !std::mem::replace(&mut stored.is_polled, true) {
                let link = link.clone();
                let known = stored.progress.clone();
                self.calls.push(Box::pin(async move {
                    let progress = messages::await_progress(&link, &known).await.inspect_err(|_| link.client.close());
                    Reply::Progress { queue, progress: progress.ok() }
                }));
            }
            return;
        }
        if self.inquiry.known.get(queue).is_some() {
            return;
        }
        // Until some aggregator can take them, there is no reason to give up on this one. One that is out of reach for
        // a moment may be the only one to know what became of it.
        let is_replaced =
            links.iter().any(|link| Some(link.address) == stored.address) && self.balancer.has_all_links();
        let missing_for = stored.missing_since.get_or_insert_with(Instant::now).elapsed();
        let grace = if self.is_shutting_down { GRACE / 10 } else { GRACE };
        if (is_replaced || !links.is_empty() && missing_for >= grace)
            && (!is_awaited || self.knows_closed_queues(links))
        {
            let stored = self.stored.get_mut(&queue).expect("the queue was just listed");
            stored.is_given_up = true;
            for (position, id) in std::mem::take(&mut stored.undelivered) {
                self.send_again(id, self.stored[&queue].progress.sinks_done(position));
            }
        }
    }

    /// Follows its batch groups to the queues that they were handed over to.
    fn process_closed_queue(&mut self, queue: u64, linked: &[u64]) {
        while let Some(&(position, id)) = self.stored[&queue].undelivered.first() {
            match self.fate(queue, position, linked) {
                Fate::Awaits(_) => return,
                Fate::Delivered => self.ack_events.push((id, AckEvent::Settled)),
                Fate::Dropped { done } => self.send_again(id, done),
            }
            self.stored.entry(queue).or_default().undelivered.pop_first();
        }
        self.stored.entry(queue).or_default().is_given_up = true;
    }

    /// What a closed queue has told, with what its successors have done since. They are followed from now on.
    fn fate(&mut self, queue: u64, position: u64, linked: &[u64]) -> Fate {
        let mut awaited = match self.inquiry.known.fate(queue, position) {
            Fate::Awaits(successors) => successors,
            fate => return fate,
        };
        awaited.retain(|(successor, position)| {
            let stored = self.stored.entry(*successor).or_default();
            if stored.awaited_for_others < *position {
                stored.awaited_for_others = *position;
                self.changes.mark_changed();
            }
            stored.progress.delivered < *position && !(self.accepts_stored && linked.contains(successor))
        });
        if awaited.iter().any(|(successor, _)| self.stored[successor].is_given_up) {
            return Fate::Dropped { done: self.inquiry.known.sinks_done(queue, position) };
        }
        if awaited.is_empty() { Fate::Delivered } else { Fate::Awaits(awaited) }
    }

    /// They are kept for as long as a closed queue's batch groups may depend on them.
    fn forget_given_up_queues(&mut self) {
        const KEPT: usize = 64;
        if self.stored.values().filter(|stored| stored.is_given_up).count() > KEPT {
            let oldest = self.stored.iter().filter(|(_, stored)| stored.is_given_up && stored.undelivered.is_empty());
            if let Some((&queue, _)) = oldest.min_by_key(|(_, stored)| stored.missing_since) {
                self.stored.remove(&queue);
            }
        }
    }

    fn send_again(&mut self, id: u64, done: Vec<String>) {
        if !done.is_empty() {
            self.sinks_done.entry(id).or_default().extend(done);
        }
        self.waiting.insert(id, Waiting::default());
        self.ack_events.push((id, AckEvent::Moved(DeliveryState::Unsent)));
    }

    /// If what is known of them may be out of date, asks for it.
    pub(super) fn knows_closed_queues(&mut self, links: &[Link]) -> bool {
        if self.inquiry.is_current(links) {
            return true;
        }
        if let Some(call) = self.inquiry.begin(links, self.sender) {
            self.calls.push(call.map(Reply::ClosedQueues).boxed());
        }
        false
    }
}
