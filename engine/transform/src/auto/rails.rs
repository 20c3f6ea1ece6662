//! What Rails adds to a message: the request's id before each line, and a line of spaces before an error.

use millrace_event::{Event, Span};

/// `[REQUEST-ID] `
const TAG_LENGTH: usize = 39;

pub struct Message {
    pub request_id: Option<Span>,
    pub text: Span,
    pub is_error: bool,
}

#[inline]
fn has_tag(line: &[u8]) -> bool {
    matches!(line.get(..TAG_LENGTH), Some([b'[', id @ .., b']', b' '])
        if id[8] == b'-' && id.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-'))
}

#[inline]
pub fn is_marked(line: &[u8]) -> bool {
    has_tag(line) || line.starts_with(b"  \n")
}

/// The summary of a request, as pairs or as JSON.
pub fn is_lograges(text: &[u8]) -> bool {
    text.starts_with(b"method=") || text.starts_with(b"{\"method\":")
}

pub fn read(event: &mut Event, message: Span) -> Message {
    let request_id = has_tag(event.bytes(message)).then(|| message.slice(1..TAG_LENGTH - 2));
    let text = match request_id {
        None => message,
        Some(_) => event.store_with(|event, out| {
            let bytes = event.bytes(message);
            for line in bytes.split_inclusive(|&byte| byte == b'\n') {
                out.extend_from_slice(line.strip_prefix(&bytes[..TAG_LENGTH]).unwrap_or(line));
            }
        }),
    };
    let is_error = event.bytes(text).starts_with(b"  \n");
    let text = if is_error { text.slice(3..event.bytes(text).trim_ascii_end().len().max(3)) } else { text };
    Message { request_id, text, is_error }
}
