//! Asks the aggregators about closed queues, before a batch group that one of those may have had is sent again.

use futures::future::{BoxFuture, join_all};
use std::time::Duration;
use tokio::time::Instant;

use super::{
    closed::{ClosedQueue, ClosedQueues},
    messages,
};
use crate::balancer::Link;

const TIMEOUT: Duration = Duration::from_secs(3);
/// An aggregator tells its siblings before it closes its connections, so a lost one makes an answer old too.
const FRESH_FOR: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Inquiry {
    pub known: ClosedQueues,
    pub is_under_way: bool,
    /// The links that were asked last, and when they had answered.
    asked: Vec<Link>,
    answered_at: Option<Instant>,
}

impl Inquiry {
    /// Whether `known` is all that these aggregators know.
    pub fn is_current(&self, links: &[Link]) -> bool {
        let is_same = |(old, new): (&Link, &Link)| old.address == new.address && old.client.is_open();
        let is_fresh = self.answered_at.is_some_and(|at| at.elapsed() < FRESH_FOR)
            && self.asked.len() == links.len()
            && self.asked.iter().zip(links).all(is_same);
        is_fresh || !links.iter().any(messages::knows_closed_queues)
    }

    /// `None` if one is under way.
    pub fn begin(&mut self, links: &[Link], sender: u64) -> Option<BoxFuture<'static, Vec<ClosedQueue>>> {
        if std::mem::replace(&mut self.is_under_way, true) {
            return None;
        }
        self.answered_at = None;
        self.asked = links.into();
        let ask = |link: &Link| {
            let client = link.client.clone();
            async move { tokio::time::timeout(TIMEOUT, messages::find_closed_queues(&client, sender)).await.ok()? }
        };
        let calls: Vec<_> = links.iter().filter(|link| messages::knows_closed_queues(link)).map(ask).collect();
        Some(Box::pin(async move { join_all(calls).await.into_iter().flatten().flatten().collect() }))
    }

    pub fn finish(&mut self, queues: Vec<ClosedQueue>) {
        self.is_under_way = false;
        self.answered_at = Some(Instant::now());
        queues.into_iter().for_each(|queue| self.known.add(queue));
    }
}
