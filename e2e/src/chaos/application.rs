//! An application that writes numbered events, stops in the middle of lines, and has its log rotated.

use fastrand::Rng;

use super::Collector;
use crate::{ContainerLog, Rig};

const LOG: &str = "logs/app.log";
const MOST_PODS: usize = 12;

fn has_trace(number: usize) -> bool {
    number.is_multiple_of(50)
}

fn event(number: usize) -> String {
    let trace = if has_trace(number) { "\njava.io.IOException: é\n\tat a.B.c(B.java:3)\n\t... 2 more" } else { "" };
    format!("line {number} {}{trace}", "\"päd\" ".repeat(number % 23))
}

/// Which event a message is, if it is one to the byte.
pub fn number_of(message: &str) -> Option<usize> {
    let number = message.split(' ').nth(1)?.parse().ok()?;
    if message == event(number) { Some(number) } else { None }
}

/// The events in the lines of a text file.
pub fn join_traces(lines: Vec<String>) -> Vec<String> {
    let mut events: Vec<String> = Vec::new();
    for line in lines {
        match events.last_mut() {
            Some(event) if !line.starts_with("line ") => *event += &format!("\n{line}"),
            _ => events.push(line),
        }
    }
    events
}

pub struct Application<'a> {
    rig: &'a Rig,
    random: Rng,
    /// For the agent. The first is the one that writes next.
    pods: Vec<ContainerLog>,
    stream: &'static str,
    /// The rest of a line that is half written.
    unflushed: Vec<u8>,
    pub written: usize,
    pub rotations: usize,
}

impl<'a> Application<'a> {
    pub fn new(rig: &'a Rig, collector: Collector, random: Rng) -> Self {
        let mut application =
            Self { rig, random, pods: Vec::new(), stream: "stdout", unflushed: Vec::new(), written: 0, rotations: 0 };
        match collector {
            Collector::Sidecar => rig.write(LOG, ""),
            Collector::Agent => application.add_pod(),
        }
        application
    }

    fn add_pod(&mut self) {
        self.pods.push(ContainerLog::new(self.rig, &format!("shop_cart-{0}_uid{0}", self.pods.len())));
    }

    fn append(&mut self, bytes: Vec<u8>) {
        match self.pods.first_mut() {
            Some(log) => log.write_to(self.stream, bytes),
            None => self.rig.append(LOG, bytes),
        }
    }

    /// Pods write in short turns, so that many share a batch group.
    pub fn write(&mut self, mut count: usize) {
        while !self.pods.is_empty() && count > 0 {
            let turn = count.min(if self.random.u8(..8) == 0 { 2000 } else { 40 });
            self.write_at_once(turn);
            count -= turn;
        }
        self.write_at_once(count);
    }

    fn write_at_once(&mut self, count: usize) {
        let mut bytes = std::mem::take(&mut self.unflushed);
        for number in self.written..self.written + count {
            bytes.extend_from_slice(event(number).as_bytes());
            bytes.push(b'\n');
        }
        self.written += count;
        if count > 0 && !has_trace(self.written - 1) && self.random.bool() {
            self.unflushed = bytes.split_off(bytes.len() - self.random.usize(1..8));
        }
        self.append(bytes);
        if !self.pods.is_empty() {
            self.vary_pods();
        } else if self.unflushed.is_empty() {
            self.maybe_rotate();
        }
    }

    pub fn finish(&mut self) {
        let rest = std::mem::take(&mut self.unflushed);
        self.append(rest);
    }

    /// The kubelet rotates a log within a line too.
    fn vary_pods(&mut self) {
        if self.random.u8(..16) == 0 {
            self.pods[0].rotate(usize::MAX);
            self.rotations += 1;
        }
        if self.unflushed.is_empty() {
            if self.pods.len() < MOST_PODS && self.random.u8(..8) == 0 {
                self.add_pod();
            }
            self.random.shuffle(&mut self.pods);
            self.stream = if self.random.u8(..4) == 0 { "stderr" } else { "stdout" };
        }
    }

    fn maybe_rotate(&mut self) {
        let rotated = format!("{LOG}.{}", self.rotations + 1);
        let script = match self.random.u8(..16) {
            0 | 1 => format!("mv {LOG} {rotated}; touch {LOG}"),
            2 => format!("mv {LOG} {rotated}; gzip -1 {rotated}"),
            3 => format!("cp {LOG} {rotated}; : >{LOG}"),
            _ => return,
        };
        self.rig.shell(&script);
        self.rotations += 1;
    }
}
