//! What the `otlp` source and sink share: the numbers of OTLP's fields, and the event fields that a record's parts are.

pub mod value;

pub const HTTP_PATH: &str = "/v1/logs";
pub const GRPC_PATH: &str = "/opentelemetry.proto.collector.logs.v1.LogsService/Export";
/// gRPC's flag for compression, and a length.
pub const GRPC_HEADER: usize = 5;

/// The fields of `ExportLogsServiceRequest`.
pub mod request {
    pub const RESOURCE_LOGS: u64 = 1;
}

/// The fields of `ResourceLogs`, and alike of `ScopeLogs`.
pub mod group {
    /// The resource, or the scope.
    pub const OWNER: u64 = 1;
    pub const ITEMS: u64 = 2;
    pub const SCHEMA_URL: u64 = 3;
}

pub mod resource {
    pub const ATTRIBUTES: u64 = 1;
}

pub mod scope {
    pub const NAME: u64 = 1;
    pub const VERSION: u64 = 2;
    pub const ATTRIBUTES: u64 = 3;
}

pub mod record {
    pub const TIME: u64 = 1;
    pub const SEVERITY_NUMBER: u64 = 2;
    pub const SEVERITY_TEXT: u64 = 3;
    pub const BODY: u64 = 5;
    pub const ATTRIBUTES: u64 = 6;
    pub const FLAGS: u64 = 8;
    pub const TRACE_ID: u64 = 9;
    pub const SPAN_ID: u64 = 10;
    pub const OBSERVED_TIME: u64 = 11;
    pub const EVENT_NAME: u64 = 12;
}

/// The attribute that has a record's id.
pub const ID: &[u8] = b"log.record.uid";

/// Whether an event's field of this name stands for a part of the record. An attribute of that name gets `app_`.
#[inline]
pub fn is_part(name: &[u8]) -> bool {
    matches!(
        name,
        b"message"
            | b"body"
            | b"level"
            | b"severity_text"
            | b"severity_number"
            | b"trace_id"
            | b"span_id"
            | b"trace_flags"
            | b"event_name"
            | b"resource"
            | b"scope"
    )
}
