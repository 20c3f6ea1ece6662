//! Seeded events that compress about as well as real ones do.

mod shape_a;
mod shape_b;

use fastrand::Rng;

#[derive(Clone, Copy, PartialEq)]
pub enum Workload {
    Plain,
    Json,
    Haproxy,
    Java,
    /// Plain, JSON and HAProxy, by chance.
    Mixed,
    PlainInContainer,
    JsonInContainer,
    Tiny,
    Huge,
    Escapes,
}

/// Each workload comes in two, so that no figure rests on one kind of text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    A,
    B,
}

type Generator = fn(&mut Rng, usize) -> String;

impl Workload {
    pub fn event(self, shape: Shape, random: &mut Rng, number: usize) -> String {
        let generators: [Generator; 2] = match self {
            Self::Plain => [shape_a::plain, shape_b::plain],
            Self::Json => [shape_a::structured, shape_b::structured],
            Self::Haproxy => [shape_a::haproxy, shape_b::haproxy],
            Self::Java => [shape_a::java, shape_b::java],
            Self::Tiny => [shape_a::tiny, shape_b::tiny],
            Self::Huge => [shape_a::huge, shape_b::huge],
            Self::Escapes => [shape_a::escapes, shape_b::escapes],
            Self::Mixed => {
                return [Self::Plain, Self::Json, Self::Haproxy][random.usize(..3)].event(shape, random, number);
            }
            Self::PlainInContainer => {
                let nanoseconds = random.u32(..1_000_000);
                let line = Self::Plain.event(shape, random, number);
                return format!("2027-01-01T{}{nanoseconds:06}Z stdout F {line}", clock(number));
            }
            Self::JsonInContainer => {
                return format!("2027-01-01T00:00:00Z stdout F {}", Self::Json.event(shape, random, number));
            }
        };
        generators[shape as usize](random, number)
    }
}

const WORDS: [&str; 32] = [
    "order",
    "payment",
    "cart",
    "customer",
    "session",
    "request",
    "cache",
    "invoice",
    "shipment",
    "stock",
    "accepted",
    "rejected",
    "created",
    "updated",
    "expired",
    "retrying",
    "completed",
    "queued",
    "for",
    "from",
    "after",
    "with",
    "upstream",
    "database",
    "timeout",
    "connection",
    "warehouse",
    "discount",
    "address",
    "token",
    "the",
    "of",
];
const LEVELS: [&str; 8] = ["INFO", "INFO", "INFO", "INFO", "INFO", "DEBUG", "WARN", "ERROR"];

fn pick<'a>(random: &mut Rng, from: &[&'a str]) -> &'a str {
    from[random.usize(..from.len())]
}

fn words(random: &mut Rng, from: &[&str], count: std::ops::Range<usize>) -> String {
    (0..random.usize(count)).map(|_| pick(random, from)).collect::<Vec<_>>().join(" ")
}

/// A millisecond passes between events.
fn clock(number: usize) -> String {
    format!("{:02}:{:02}:{:02}.{:03}", number / 3_600_000 % 24, number / 60_000 % 60, number / 1000 % 60, number % 1000)
}
