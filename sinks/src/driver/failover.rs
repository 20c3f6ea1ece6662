//! Chooses the endpoint for each request, and passes over those that have just failed.

use millrace_common::backoff::Backoff;
use std::{collections::HashMap, time::Duration};
use tokio::time::Instant;

use crate::contract::{Endpoint, Selection};

pub struct Failover {
    selection: Selection,
    max_backoff: Duration,
    health: HashMap<u64, Health>,
    last_chosen: Option<u64>,
}

struct Health {
    /// Until then it is used only if all others have failed too.
    suspended_until: Instant,
    backoff: Backoff,
    /// For smooth weighted round-robin.
    credit: i64,
}

impl Failover {
    pub fn new(selection: Selection, max_backoff: Duration) -> Self {
        Self { selection, max_backoff, health: HashMap::new(), last_chosen: None }
    }

    fn health(&mut self, id: u64, now: Instant) -> &mut Health {
        let backoff = Backoff::up_to(self.max_backoff);
        self.health.entry(id).or_insert(Health { suspended_until: now, backoff, credit: 0 })
    }

    pub fn is_healthy(&self, id: u64, now: Instant) -> bool {
        self.health.get(&id).is_none_or(|health| health.suspended_until <= now)
    }

    /// `None` only if there are no endpoints.
    pub fn choose<T>(&mut self, endpoints: Vec<Endpoint<T>>, now: Instant) -> Option<Endpoint<T>> {
        // One whose connection was lost may be back in a moment, and no better.
        let is_listed = |id: &u64| endpoints.iter().any(|endpoint| endpoint.id == *id);
        self.health.retain(|id, health| is_listed(id) || now < health.suspended_until + self.max_backoff);
        let (mut healthy, suspended): (Vec<_>, Vec<_>) =
            endpoints.into_iter().partition(|endpoint| self.is_healthy(endpoint.id, now));
        let chosen = match healthy.iter().map(|endpoint| endpoint.priority).max() {
            Some(highest) => {
                healthy.retain(|endpoint| endpoint.priority == highest);
                let at = self.choose_among(&healthy, now);
                healthy.swap_remove(at)
            }
            None => suspended.into_iter().min_by_key(|endpoint| self.health(endpoint.id, now).suspended_until)?,
        };
        self.last_chosen = Some(chosen.id);
        Some(chosen)
    }

    fn choose_among<T>(&mut self, endpoints: &[Endpoint<T>], now: Instant) -> usize {
        let total: i64 = endpoints.iter().map(|endpoint| i64::from(endpoint.weight)).sum();
        match self.selection {
            Selection::Sticky => endpoints.iter().position(|it| Some(it.id) == self.last_chosen).unwrap_or(0),
            Selection::Random => {
                let mut draw = fastrand::i64(0..total.max(1));
                let is_drawn = |endpoint: &Endpoint<T>| {
                    draw -= i64::from(endpoint.weight);
                    draw < 0
                };
                endpoints.iter().position(is_drawn).unwrap_or(0)
            }
            Selection::RoundRobin => {
                let mut best = (0, i64::MIN);
                for (at, endpoint) in endpoints.iter().enumerate() {
                    let health = self.health(endpoint.id, now);
                    health.credit += i64::from(endpoint.weight);
                    if health.credit > best.1 {
                        best = (at, health.credit);
                    }
                }
                self.health(endpoints[best.0].id, now).credit -= total;
                best.0
            }
        }
    }

    pub fn note_success(&mut self, id: u64, now: Instant) {
        let health = self.health(id, now);
        health.backoff.reset();
        health.suspended_until = now;
    }

    /// Passes over the endpoint for longer after each failure in a row, and for `at_least`.
    pub fn suspend(&mut self, id: u64, at_least: Duration, now: Instant) {
        let health = self.health(id, now);
        health.suspended_until = now + health.backoff.step().max(at_least);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// Each endpoint is a weight and a priority.
    fn choices(failover: &mut Failover, endpoints: &[(u32, i32)], now: Instant, count: usize) -> Vec<u64> {
        let list =
            || (0..).zip(endpoints).map(|(id, &(weight, priority))| Endpoint { id, target: (), weight, priority });
        (0..count).map(|_| failover.choose(list().collect(), now).unwrap().id).collect()
    }

    #[test]
    fn turns_follow_the_weights() {
        let mut failover = Failover::new(Selection::RoundRobin, MINUTE);
        assert_eq!(choices(&mut failover, &[(2, 0), (1, 0)], Instant::now(), 6), [0, 1, 0, 0, 1, 0]);
        let mut failover = Failover::new(Selection::Random, MINUTE);
        let second: u64 = choices(&mut failover, &[(3, 0), (1, 0)], Instant::now(), 4000).into_iter().sum();
        assert!((750..1250).contains(&second), "{second}");
    }

    #[test]
    fn a_standby_is_used_only_while_those_above_it_are_suspended() {
        let mut failover = Failover::new(Selection::RoundRobin, MINUTE);
        let endpoints = [(1, 0), (1, 5)];
        let now = Instant::now();
        assert_eq!(choices(&mut failover, &endpoints, now, 2), [1, 1]);
        failover.suspend(1, MINUTE, now);
        assert_eq!(choices(&mut failover, &endpoints, now, 2), [0, 0]);
        assert_eq!(choices(&mut failover, &endpoints, now + MINUTE, 2), [1, 1]);
    }

    #[test]
    fn a_suspension_outlasts_a_lost_connection() {
        let mut failover = Failover::new(Selection::RoundRobin, MINUTE);
        let now = Instant::now();
        failover.suspend(1, MINUTE, now);
        assert_eq!(choices(&mut failover, &[(1, 0)], now, 1), [0]);
        assert_eq!(choices(&mut failover, &[(1, 0), (1, 5)], now, 1), [0]);
    }

    #[test]
    fn when_all_are_suspended_the_one_that_is_due_first_is_tried() {
        let mut failover = Failover::new(Selection::RoundRobin, MINUTE);
        let now = Instant::now();
        failover.suspend(0, 2 * MINUTE, now);
        failover.suspend(1, MINUTE, now);
        assert_eq!(choices(&mut failover, &[(1, 0), (1, 0)], now, 2), [1, 1]);
    }

    #[test]
    fn a_sticky_choice_stays_when_the_failed_endpoint_is_due_again() {
        let mut failover = Failover::new(Selection::Sticky, MINUTE);
        let endpoints = [(1, 0), (1, 0)];
        let now = Instant::now();
        assert_eq!(choices(&mut failover, &endpoints, now, 2), [0, 0]);
        failover.suspend(0, MINUTE, now);
        assert_eq!(choices(&mut failover, &endpoints, now, 1), [1]);
        assert_eq!(choices(&mut failover, &endpoints, now + 2 * MINUTE, 2), [1, 1]);
    }
}
