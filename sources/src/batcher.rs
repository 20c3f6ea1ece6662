use millrace_common::is_equal;
use millrace_event::{
    batch::{BatchBuilder, BatchGroup, BatchGroupBuilder, Envelope, Pod, StreamKey},
    limits, parse_id,
};

/// What is over its limit.
#[derive(Debug, thiserror::Error)]
#[error("{0} is over the limit")]
pub struct TooLarge(pub &'static str);

/// Where an event comes from, as another Millrace has told it.
#[derive(Default)]
pub struct Origin<'a> {
    pub host: Option<&'a [u8]>,
    pub file: Option<&'a [u8]>,
    pub stream: Option<&'a [u8]>,
    /// As JSON.
    pub kubernetes: Option<&'a [u8]>,
}

const LARGEST_NAME: usize = 4096;
const LARGEST_POD: usize = 64 << 10;

/// Turns the events of one connection or partition into batch groups.
pub struct Batcher {
    envelope: Envelope,
    encoded_envelope: Vec<u8>,
    /// The host as the connection gave it, before any event named another.
    own_host: String,
    /// What `envelope.kubernetes` was made from. `None` in a pod, whose own it stays.
    relayed_pod: Option<Vec<u8>>,
    /// Mixed into the identities that clients give, so that two sources' cannot collide.
    scope: StreamKey,
    own_stream: StreamKey,
    next_offset: u64,
    stream: StreamKey,
    offset: u64,
    batch: BatchBuilder,
    group: BatchGroupBuilder,
    groups: Vec<BatchGroup>,
    size: usize,
    inflated: usize,
    /// The most that one message may take once inflated.
    pub(crate) room: usize,
}

impl Batcher {
    pub fn new(envelope: Envelope, scope: StreamKey) -> Self {
        let own_stream = StreamKey(millrace_common::random_bytes());
        Self {
            encoded_envelope: envelope.encode(),
            own_host: envelope.host.clone(),
            relayed_pod: envelope.kubernetes.is_none().then(Vec::new),
            envelope,
            scope,
            own_stream,
            next_offset: 0,
            stream: own_stream,
            offset: 0,
            batch: BatchBuilder::default(),
            group: BatchGroupBuilder::default(),
            groups: Vec::new(),
            size: 0,
            inflated: 0,
            room: limits::MESSAGE_BYTES,
        }
    }

    /// The stream for events that a client has named, and will name the same if it sends them again.
    pub fn named_stream(&self, name: &[u8]) -> StreamKey {
        StreamKey::of(&[&self.scope.0, name])
    }

    /// The identity of an event that another Millrace has given this id.
    pub fn relayed(&self, id: &[u8]) -> Option<(StreamKey, u64)> {
        parse_id(id).map(|(stream, offset)| (self.named_stream(&stream.0), offset))
    }

    /// Says where the next events come from. Returns whether their envelope has the origin's pod.
    pub fn set_origin(&mut self, Origin { host, file, stream, kubernetes }: Origin) -> bool {
        let pod = kubernetes.filter(|json| json.len() <= LARGEST_POD).unwrap_or_default();
        let is_same = host.unwrap_or(self.own_host.as_bytes()) == self.envelope.host.as_bytes()
            && file == self.envelope.file.as_deref().map(str::as_bytes)
            && stream == self.envelope.stream.as_deref().map(str::as_bytes)
            && self.relayed_pod.as_ref().is_none_or(|known| is_equal(known, pod));
        if !is_same {
            self.close_batch();
            let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(LARGEST_NAME)]).into_owned();
            self.envelope.host = host.map_or_else(|| self.own_host.clone(), text);
            self.envelope.file = file.map(text);
            self.envelope.stream = stream.map(text);
            if let Some(known) = self.relayed_pod.as_mut().filter(|known| *known != pod) {
                pod.clone_into(known);
                self.envelope.kubernetes = Pod::from_json(pod);
            }
            self.encoded_envelope = self.envelope.encode();
        }
        self.relayed_pod.is_some() && self.envelope.kubernetes.is_some()
    }

    /// Says which pod the next events are about.
    pub fn set_pod(&mut self, pod: Pod) {
        self.close_batch();
        self.envelope.kubernetes = Some(pod);
        self.encoded_envelope = self.envelope.encode();
    }

    /// Begins an event, with the stream and offset that its client gave it or else with new ones.
    #[inline]
    pub fn begin(&mut self, identity: Option<(StreamKey, u64)>) -> &mut BatchBuilder {
        let (stream, offset) = identity.unwrap_or((self.own_stream, self.next_offset));
        self.next_offset += u64::from(identity.is_none());
        if stream != self.stream || self.batch.is_full() {
            self.close_batch();
        }
        self.stream = stream;
        self.offset = offset;
        &mut self.batch
    }

    /// That of the event which was begun.
    #[inline]
    pub fn batch(&mut self) -> &mut BatchBuilder {
        &mut self.batch
    }

    #[inline]
    pub fn end(&mut self, time: i64) -> Result<(), TooLarge> {
        if self.batch.fields() > self.event_room() / limits::BYTES_TO_FIELD {
            return Err(TooLarge("the number of an event's fields (a million)"));
        }
        self.batch.end_event(self.offset, time);
        if self.batch.size() + self.group.raw_length() > self.event_room() + 3 * limits::BATCH_BYTES {
            return Err(TooLarge("the size of an event (32 MiB)"));
        }
        self.check_total(self.size + self.batch.size())
    }

    /// The most that one event may take.
    #[inline]
    pub(crate) fn event_room(&self) -> usize {
        self.room.min(millrace_transport::net::largest_event())
    }

    /// Counts what was decompressed, which may give no event at all.
    pub(crate) fn note_inflated(&mut self, bytes: usize) -> Result<(), TooLarge> {
        self.inflated += bytes;
        self.check_total(self.inflated)
    }

    #[inline]
    fn check_total(&self, bytes: usize) -> Result<(), TooLarge> {
        let is_within = bytes <= limits::EVENTS_TO_MESSAGE * self.room;
        is_within.then_some(()).ok_or(TooLarge("the size of a message's events (128 MiB)"))
    }

    fn close_batch(&mut self) {
        if self.batch.events() > 0 {
            self.size += self.batch.size() + self.encoded_envelope.len();
            self.group.add(&mut self.batch, &self.encoded_envelope, self.stream);
        }
        if self.group.is_full() {
            self.groups.extend(std::mem::take(&mut self.group).finish());
        }
    }

    /// All events since the last call.
    pub fn take(&mut self) -> Vec<BatchGroup> {
        self.close_batch();
        self.groups.extend(std::mem::take(&mut self.group).finish());
        self.inflated = 0;
        // With thousands of connections, each may keep only a little.
        if std::mem::take(&mut self.size) > 4 << 10 {
            self.batch = BatchBuilder::default();
        }
        std::mem::take(&mut self.groups)
    }

    /// Forgets all events since the last [`Self::take`].
    pub fn discard(&mut self) {
        self.batch = BatchBuilder::default();
        self.group = BatchGroupBuilder::default();
        self.groups.clear();
        self.size = 0;
        self.inflated = 0;
    }
}
