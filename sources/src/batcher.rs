use millrace_event::{
    batch::{BatchBuilder, BatchGroup, BatchGroupBuilder, Envelope, StreamKey},
    limits,
};

/// What is over its limit.
#[derive(Debug, thiserror::Error)]
#[error("{0} is over the limit")]
pub struct TooLarge(pub &'static str);

/// Turns the events of one connection or partition into batch groups.
pub struct Batcher {
    envelope: Envelope,
    encoded_envelope: Vec<u8>,
    /// The host as the connection gave it, before any event named another.
    own_host: String,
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
}

impl Batcher {
    pub fn new(envelope: Envelope, scope: StreamKey) -> Self {
        let own_stream = StreamKey(millrace_common::random_bytes());
        Self {
            encoded_envelope: envelope.encode(),
            own_host: envelope.host.clone(),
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
        }
    }

    /// The stream for events that a client has named, and will name the same if it sends them again.
    pub fn named_stream(&self, name: &[u8]) -> StreamKey {
        StreamKey::of(&[&self.scope.0, name])
    }

    /// Says where the next events come from, for those that another Millrace has passed on.
    pub fn set_origin(&mut self, host: Option<&[u8]>, file: Option<&[u8]>) {
        let is_same = host.unwrap_or(self.own_host.as_bytes()) == self.envelope.host.as_bytes();
        if !is_same || file != self.envelope.file.as_deref().map(str::as_bytes) {
            self.close_batch();
            let text = |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(4096)]).into_owned();
            self.envelope.host = host.map_or_else(|| self.own_host.clone(), text);
            self.envelope.file = file.map(text);
            self.encoded_envelope = self.envelope.encode();
        }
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

    #[inline]
    pub fn end(&mut self, time: i64) -> Result<(), TooLarge> {
        self.batch.end_event(self.offset, time);
        if self.batch.size() + self.group.raw_length() > limits::RECORD_BYTES - limits::BATCH_BYTES {
            return Err(TooLarge("the size of an event (32 MiB)"));
        }
        if self.size + self.batch.size() > limits::MESSAGE_EVENT_BYTES {
            return Err(TooLarge("the size of a message's events (128 MiB)"));
        }
        Ok(())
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
        // With thousands of connections, each may keep only a little.
        if std::mem::take(&mut self.size) > 32 << 10 {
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
    }
}
