//! Every size limit of the data path. `docs/delivery.md` says what happens past each.

/// A longer line, or group of lines, is split into events of at most this many bytes.
pub const EVENT_BYTES: usize = 1 << 20;
/// The lines that one multiline event may join.
pub const EVENT_LINES: usize = 5000;
/// A batch is closed once it holds this many bytes of events.
pub const BATCH_BYTES: usize = 256 << 10;
/// Or this many events.
pub const BATCH_EVENTS: usize = 4096;
/// One call or request, on the wire and again after it is decompressed.
pub const MESSAGE_BYTES: usize = 32 << 20;
/// A batch or queue record, which one event from a listener can fill.
pub const RECORD_BYTES: usize = MESSAGE_BYTES + (1 << 20);
/// The events of one message can take this many times the room that the message may.
pub const EVENTS_TO_MESSAGE: usize = 4;
/// An event from a listener may have one field for this many of the bytes that it may have. Each takes a sink more.
pub const BYTES_TO_FIELD: usize = 32;
/// The messages that all listeners have in hand, where the memory limit allows it.
pub const LISTENER_BYTES: usize = 512 << 20;
/// Arrays and maps inside each other, in JSON, MessagePack and OTLP.
pub const NESTING: usize = 100;
/// A Fluentd tag, which every event of a message repeats.
pub const TAG_BYTES: usize = 1024;
/// The smallest `queueSize`.
pub const QUEUE_MIN_BYTES: u64 = 1 << 20;
/// The steps that a regular expression may backtrack on one event.
pub const PATTERN_STEPS: u32 = 2_000_000;
/// The same, for a stream whose events keep running into that limit.
pub const THROTTLED_PATTERN_STEPS: u32 = 4_000;
