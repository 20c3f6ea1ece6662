//! The calls of librdkafka that the `rdkafka` crate does not offer in a form that serves.

use rdkafka::{
    ClientContext, Message,
    bindings::{rd_kafka_flush, rd_kafka_header_get_all, rd_kafka_message_headers},
    client::Client,
    message::{BorrowedMessage, Headers, OwnedMessage},
};
use std::{ffi::CStr, ptr, slice, time::Duration};

/// Sends what is queued at once, and waits until all is acknowledged or reported as failed. The crate's own `flush` gives
/// up before librdkafka's threads have seen it.
#[expect(unsafe_code)]
pub fn flush(client: &Client<impl ClientContext>, timeout: Duration) -> bool {
    // SAFETY: the client is alive while it is borrowed, and any thread may call this.
    unsafe { rd_kafka_flush(client.native_ptr(), timeout.as_millis() as i32) as i32 == 0 }
}

/// A record's headers as bytes. The crate panics on a key that is not UTF-8, which any producer can write.
pub trait Record: Message {
    /// A null value is shown as empty.
    fn for_each_header(&self, visit: impl FnMut(&[u8], &[u8]));
}

impl Record for BorrowedMessage<'_> {
    #[expect(unsafe_code)]
    fn for_each_header(&self, mut visit: impl FnMut(&[u8], &[u8])) {
        let mut headers = ptr::null_mut();
        // SAFETY: the message is alive while it is borrowed.
        if unsafe { rd_kafka_message_headers(self.ptr(), &mut headers) } as i32 != 0 {
            return;
        }
        for index in 0.. {
            let mut key = ptr::null();
            let mut value = ptr::null();
            let mut length = 0;
            // SAFETY: the message owns `headers`. On success, `key` ends with a NUL and `value` is null or `length` long.
            unsafe {
                if rd_kafka_header_get_all(headers, index, &mut key, &mut value, &mut length) as i32 != 0 {
                    return;
                }
                let value = if value.is_null() { &[] } else { slice::from_raw_parts(value.cast(), length) };
                visit(CStr::from_ptr(key).to_bytes(), value);
            }
        }
    }
}

/// Its keys were given as text.
impl Record for OwnedMessage {
    fn for_each_header(&self, mut visit: impl FnMut(&[u8], &[u8])) {
        for header in self.headers().into_iter().flat_map(Headers::iter) {
            visit(header.key.as_bytes(), header.value.unwrap_or_default());
        }
    }
}
