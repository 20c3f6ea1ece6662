//! An application that writes numbered events, stops in the middle of lines, and has its log rotated.

use fastrand::Rng;

use crate::Rig;

const LOG: &str = "logs/app.log";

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
    /// The rest of a line that is half written.
    unflushed: Vec<u8>,
    pub written: usize,
    pub rotations: usize,
}

impl<'a> Application<'a> {
    pub fn new(rig: &'a Rig, random: Rng) -> Self {
        rig.write(LOG, "");
        Self { rig, random, unflushed: Vec::new(), written: 0, rotations: 0 }
    }

    pub fn write(&mut self, count: usize) {
        let mut bytes = std::mem::take(&mut self.unflushed);
        for number in self.written..self.written + count {
            bytes.extend_from_slice(event(number).as_bytes());
            bytes.push(b'\n');
        }
        self.written += count;
        if count > 0 && !has_trace(self.written - 1) && self.random.bool() {
            self.unflushed = bytes.split_off(bytes.len() - self.random.usize(1..8));
        }
        self.rig.append(LOG, bytes);
        if self.unflushed.is_empty() {
            self.maybe_rotate();
        }
    }

    pub fn finish(&mut self) {
        self.rig.append(LOG, std::mem::take(&mut self.unflushed));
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
