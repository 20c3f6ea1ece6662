//! What a receiver's answer means. Its own words may quote an event, so no fault has them.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use millrace_crds::OtlpProtocol;
use millrace_event::{otlp::GRPC_HEADER, protobuf, time};
use std::time::Duration;

use crate::{
    contract::{ErrorKind, RequestError},
    http::{Response, StatusCode},
};

const CHECK_CREDENTIALS: &str = "check the credentials in headers";
const CHECK_ENDPOINT: &str = "check endpoint and protocol";

#[derive(Debug, PartialEq)]
pub enum Answer {
    Taken { rejected: u64 },
    Invalid(String),
}

pub fn refuses_everything() -> RequestError {
    ErrorKind::Failed
        .because(format_args!("the receiver finds even an empty request invalid; {CHECK_ENDPOINT}, and headers"))
}

/// Where OTLP says to drop a request that is not at fault itself, its events wait.
pub fn read(response: &Response, protocol: OtlpProtocol) -> Result<Answer, RequestError> {
    let status = response.status;
    let fail = |kind: ErrorKind, remedy: &str| {
        let error = kind.because(format!("the receiver answers HTTP {status}; {remedy}"));
        Err(RequestError { retry_after: retry_after(response).unwrap_or_default(), ..error })
    };
    match status {
        _ if protocol == OtlpProtocol::Grpc && response.header("grpc-status").is_some() => read_grpc(response),
        StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => fail(ErrorKind::Failed, CHECK_CREDENTIALS),
        _ if response.error_kind() != ErrorKind::Failed => fail(response.error_kind(), "it is tried again"),
        _ if protocol == OtlpProtocol::Grpc => fail(ErrorKind::Failed, CHECK_ENDPOINT),
        StatusCode::BAD_REQUEST => Ok(invalid("HTTP 400", &response.body)),
        // A page to log in, or a site's front page.
        _ if response.header("content-type").is_some_and(|kind| kind.contains("html")) => {
            fail(ErrorKind::Failed, CHECK_ENDPOINT)
        }
        _ if status.is_success() => Ok(taken(&response.body)),
        _ => fail(ErrorKind::Failed, CHECK_ENDPOINT),
    }
}

fn invalid(code: &str, reason: &[u8]) -> Answer {
    Answer::Invalid(format!("{code}: {:.300}", String::from_utf8_lossy(reason).replace(char::is_control, " ").trim()))
}

/// From `partial_success.rejected_log_records`.
fn taken(message: &[u8]) -> Answer {
    Answer::Taken { rejected: protobuf::single(message, 1).and_then(|it| protobuf::number(it, 1)).unwrap_or(0) }
}

/// Seconds, or a date.
fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.header("retry-after")?;
    let until_date = || u64::try_from(time::parse_instant(text.as_bytes())? - time::now()).ok();
    text.parse().map(Duration::from_secs).ok().or_else(|| until_date().map(Duration::from_nanos))
}

fn read_grpc(response: &Response) -> Result<Answer, RequestError> {
    let code = response.header("grpc-status").unwrap_or_default();
    let message = response.header("grpc-message").unwrap_or_default();
    let pause = retry_info(response);
    let (kind, remedy) = match code {
        "0" => return Ok(taken(response.body.get(GRPC_HEADER..).unwrap_or_default())),
        "3" => return Ok(invalid("gRPC 3", message.as_bytes())),
        // Go's and Java's servers give the first for a message over their limit, and Rust's the second.
        "8" | "11" if pause.is_none() && ["large", "size"].iter().any(|word| message.contains(word)) => {
            (ErrorKind::TooLarge, "the request is too large")
        }
        "8" => (ErrorKind::Overloaded, "it is tried again"),
        "1" | "4" | "10" | "11" | "14" | "15" => (ErrorKind::Unavailable, "it is tried again"),
        "7" | "16" => (ErrorKind::Failed, CHECK_CREDENTIALS),
        _ => (ErrorKind::Failed, CHECK_ENDPOINT),
    };
    let error = kind.because(format_args!("the receiver answers with gRPC's status {code:.3}; {remedy}"));
    Err(RequestError { retry_after: pause.unwrap_or_default(), ..error })
}

/// The `google.rpc.RetryInfo` among the details of a `google.rpc.Status`.
fn retry_info(response: &Response) -> Option<Duration> {
    let status = STANDARD_NO_PAD.decode(response.header("grpc-status-details-bin")?.trim_end_matches('=')).ok()?;
    let is_retry_info =
        |any: &&[u8]| protobuf::single(any, 1).is_ok_and(|name| name.ends_with(b"google.rpc.RetryInfo"));
    let any = protobuf::repeated(&status, 3).flatten().find(is_retry_info)?;
    let delay = protobuf::single(protobuf::single(any, 2).ok()?, 1).ok()?;
    let [seconds, nanoseconds] = [1, 2].map(|field| protobuf::number(delay, field).unwrap_or(0));
    Some(Duration::from_secs(seconds).saturating_add(Duration::from_nanos(nanoseconds)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use millrace_event::protobuf::{Wire, put, put_nested};

    fn grpc(headers: &[(&'static str, &str)]) -> Result<Answer, (ErrorKind, u64)> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let body = [0, 0, 0, 0, 4, 10, 2, 8, 3][..].into();
        let response = Response { status: StatusCode::OK, location: None, headers, body };
        read(&response, OtlpProtocol::Grpc).map_err(|error| (error.kind, error.retry_after.as_secs()))
    }

    #[test]
    fn each_grpc_status_has_its_meaning() {
        let mut details = Vec::new();
        put_nested(&mut details, 3, |out| {
            put(out, 1, Wire::Bytes(b"type.googleapis.com/google.rpc.RetryInfo"));
            put(out, 2, Wire::Bytes(&[10, 2, 8, 30]));
        });
        let details = ("grpc-status-details-bin", &*STANDARD_NO_PAD.encode(details));
        let large = ("grpc-message", "received message larger than max");
        assert_eq!(grpc(&[("grpc-status", "0")]), Ok(Answer::Taken { rejected: 3 }));
        assert_eq!(grpc(&[("grpc-status", "8"), large]), Err((ErrorKind::TooLarge, 0)));
        assert_eq!(grpc(&[("grpc-status", "8"), large, details]), Err((ErrorKind::Overloaded, 30)));
        assert_eq!(grpc(&[("grpc-status", "14"), details]), Err((ErrorKind::Unavailable, 30)));
        assert_eq!(grpc(&[("grpc-status", "16")]), Err((ErrorKind::Failed, 0)));
        assert_eq!(grpc(&[]), Err((ErrorKind::Failed, 0)));
    }
}
