//! The form fields in which Fluentd's clients send events.

use bytes::Bytes;
use futures::FutureExt;

use crate::listener::Rejection;

pub type Fields = Vec<(Vec<u8>, Bytes)>;
const KNOWN_FIELDS: [&[u8]; 4] = [b"json", b"ndjson", b"msgpack", b"time"];

/// A line of logfmt has spaces between its pairs, and a form has none but in JSON that was not encoded.
pub fn is_form(body: &[u8]) -> bool {
    let Some(equals) = body.iter().position(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_') else {
        return false;
    };
    let is_json = matches!(body[equals..], [b'=', b'{' | b'[', ..]);
    equals > 0
        && body[equals] == b'='
        && (is_json
            || !body.trim_ascii_end().iter().any(u8::is_ascii_whitespace)
            || body.starts_with(b"time=") && memchr::memmem::find(body, b"&json=").is_some()
            || body.starts_with(b"msgpack="))
}

pub fn form_fields(form: &[u8]) -> Fields {
    let pairs = form.split(|&byte| byte == b'&').filter_map(|pair| Some(pair.split_at(memchr::memchr(b'=', pair)?)));
    let decode = |value: &[u8]| {
        let spaced: Vec<u8> = value.iter().map(|&byte| if byte == b'+' { b' ' } else { byte }).collect();
        percent_encoding::percent_decode(&spaced).collect::<Vec<u8>>().into()
    };
    pairs
        .filter(|(key, _)| KNOWN_FIELDS.contains(key))
        .take(16)
        .map(|(key, value)| (key.to_vec(), decode(&value[1..])))
        .collect()
}

pub fn multipart_fields(content_type: &str, body: &[u8]) -> Result<Fields, Rejection> {
    let read = async {
        let once = futures::stream::once(std::future::ready(Ok::<_, std::io::Error>(Bytes::copy_from_slice(body))));
        let mut form = multer::Multipart::new(once, multer::parse_boundary(content_type)?);
        let mut fields = Fields::new();
        while let Some(field) = form.next_field().await?.filter(|_| fields.len() < 64) {
            fields.push((field.name().unwrap_or_default().into(), field.bytes().await?));
        }
        Ok(fields)
    };
    // The whole body is there, so nothing waits.
    let read = read.now_or_never().unwrap_or(Err(multer::Error::IncompleteStream));
    read.map_err(|error| Rejection::malformed(error.to_string()))
}
