//! While a sink is down, stored tickets pile up. The newest go to files named `shelf-N`, and come back in turn.

use millrace_common::disk::{self, IoContext};
use millrace_transport::hop::DeliveryState;
use std::{fs, path::PathBuf};

use super::{Change, Journal, Ticket, read_line, write_line};

const SHELF_TICKETS: usize = 512;
const SHELVE_FROM: usize = 4 * SHELF_TICKETS;

impl Journal {
    fn shelf_path(&self, id: u64) -> PathBuf {
        self.path.with_file_name(format!("shelf-{id}"))
    }

    /// Returns the tickets that it has put away.
    pub fn shelve(&mut self) -> Vec<(u64, Ticket)> {
        if self.state.tickets.len() < SHELVE_FROM || self.file.is_none() {
            return Vec::new();
        }
        let stored = self
            .state
            .tickets
            .iter()
            .rev()
            .filter(|(_, ticket)| matches!(ticket.whereabouts, DeliveryState::Stored { .. }));
        let tickets: Vec<_> = stored.take(SHELF_TICKETS).map(|(&id, ticket)| (id, ticket.clone())).collect();
        if tickets.len() < SHELF_TICKETS {
            return Vec::new();
        }
        let id = self.new_id();
        let mut line = Vec::new();
        write_line(&mut line, &tickets);
        if self.alarm.watch(disk::replace(&self.shelf_path(id), &line)).is_none() {
            self.file = None;
            return Vec::new();
        }
        self.record(Change::Shelved(id, tickets.iter().map(|(id, _)| *id).collect()));
        tickets
    }

    /// Returns the tickets that it has brought back, or `None` if a shelf was damaged and marks have moved back.
    pub fn unshelve(&mut self) -> Option<Vec<(u64, Ticket)>> {
        let oldest = self.state.shelves.keys().next().filter(|_| self.state.tickets.len() < 2 * SHELF_TICKETS);
        let Some(&id) = oldest else { return Some(Vec::new()) };
        let path = self.shelf_path(id);
        let tickets: Option<Vec<(u64, Ticket)>> = match fs::read(&path).io_context("read", &path) {
            Err(error) if !error.is_not_found() => {
                self.alarm.raise(error);
                return Some(Vec::new());
            }
            line => read_line(&line.unwrap_or_default()),
        };
        match &tickets {
            Some(tickets) => {
                self.emptied_shelves.push(id);
                self.record(Change::Unshelved(id, tickets.clone()));
            }
            None => {
                tracing::warn!("{} is damaged; some events will be sent again, under the same ids", path.display());
                self.emptied_shelves.extend(self.state.shelves.keys());
                self.record(Change::ShelfLost(id));
            }
        }
        tickets
    }

    pub(super) fn delete_emptied_shelves(&mut self) {
        for id in std::mem::take(&mut self.emptied_shelves) {
            let _ = fs::remove_file(self.shelf_path(id));
        }
    }
}
