//! The four calls of S3's API that the sink needs.

use bytes::Bytes;
use millrace_crds::S3Sink;
use millrace_event::time;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use std::time::Duration;

use crate::{
    aws,
    contract::{ErrorKind, SetupError},
    http::{self, Authentication, Body, Method, Redirects, Response, Url},
    rolling::store::{Entry, StoreError, StoreResult},
};

const TIMEOUT: Duration = Duration::from_secs(30);
/// An upload gets a further second for this much.
const SLOWEST_BYTES_PER_SECOND: usize = 512 << 10;
const ESCAPED_IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED_IN_QUERY.remove(b'/');

pub struct Client {
    http: http::Client,
    endpoint: Option<Url>,
    region: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    #[serde(default)]
    contents: Vec<Listed>,
    is_truncated: bool,
    next_continuation_token: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listed {
    key: String,
    size: u64,
    last_modified: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refusal {
    code: String,
}

impl Client {
    pub fn new(config: &S3Sink) -> Result<Self, SetupError> {
        let options = http::Options {
            tls: config.tls.clone(),
            authentication: Some(Authentication::Aws(config.signing(), aws::Service::S3)),
            redirects: Redirects::Return,
            ..http::Options::default()
        };
        let endpoint = config.endpoint.as_ref().map(|endpoint| http::parse_url(endpoint, "endpoint")).transpose()?;
        Ok(Self { http: http::Client::new(options)?, endpoint, region: aws::region(&config.signing()) })
    }

    /// A bucket's name is unique in all of Amazon's regions.
    pub fn address(&self) -> String {
        self.endpoint.as_ref().map_or("Amazon S3".into(), Url::to_string)
    }

    fn url(&self, bucket: &str, key: &str) -> StoreResult<Url> {
        let key = utf8_percent_encode(key, ESCAPED_IN_PATH);
        let Self { endpoint, region, .. } = self;
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let text = match endpoint {
            Some(endpoint) => return Ok(http::url(endpoint, &format!("/{bucket}/{key}"), &[])),
            // Amazon's certificate does not cover such a host.
            None if bucket.contains(['.', '_']) => format!("https://s3.{region}.{domain}/{bucket}/{key}"),
            None => format!("https://{bucket}.s3.{region}.{domain}/{key}"),
        };
        text.parse().map_err(|error| StoreError::new(format_args!("the region {region:?} makes no URL: {error}")))
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        query: Option<&str>,
        body: Option<Vec<Bytes>>,
    ) -> StoreResult<Bytes> {
        let (bucket, key) = split(path);
        let mut url = self.url(bucket, key)?;
        url.set_query(query);
        let length = body.iter().flatten().map(Bytes::len).sum::<usize>();
        let timeout = TIMEOUT + Duration::from_secs((length / SLOWEST_BYTES_PER_SECOND) as u64);
        let body =
            body.map(|parts| Body { content_type: "application/octet-stream", parts, compression: Default::default() });
        let response = self.http.send(method.clone(), url, body, timeout).await?;
        if response.status.is_success() { Ok(response.body) } else { Err(error_of(&response, &method, bucket)) }
    }

    pub async fn put(&self, path: &str, parts: Vec<Bytes>) -> StoreResult {
        self.call(Method::PUT, path, None, Some(parts)).await.map(drop)
    }

    pub async fn get(&self, path: &str) -> StoreResult<Bytes> {
        self.call(Method::GET, path, None, None).await
    }

    /// It need not be there.
    pub async fn delete(&self, path: &str) -> StoreResult {
        let deleted = self.call(Method::DELETE, path, None, None).await.map(drop);
        deleted.or_else(|error| if error.is_not_found { Ok(()) } else { Err(error) })
    }

    /// The objects in a folder that has no folders.
    pub async fn list(&self, folder: &str) -> StoreResult<Vec<Entry>> {
        let (bucket, prefix) = split(folder);
        let first_page = format!("list-type=2&prefix={}%2F", utf8_percent_encode(prefix, ESCAPED_IN_QUERY));
        let mut query = first_page.clone();
        let mut entries = Vec::new();
        let not_s3 = || StoreError::new("the answer to a listing is not S3's; check the endpoint");
        loop {
            let page = self.call(Method::GET, bucket, Some(&query), None).await?;
            let page: Listing = quick_xml::de::from_reader(&page[..]).map_err(|_| not_s3())?;
            for Listed { key, size, last_modified } in page.contents {
                let modified = time::parse_instant(last_modified.as_bytes()).ok_or_else(not_s3)? / 1_000_000;
                entries.push(Entry { name: key.rsplit('/').next().unwrap_or_default().into(), length: size, modified });
            }
            if !page.is_truncated {
                return Ok(entries);
            }
            let token = page.next_continuation_token.ok_or_else(not_s3)?;
            query = format!("continuation-token={}&{first_page}", utf8_percent_encode(&token, ESCAPED_IN_QUERY));
        }
    }
}

/// Into the bucket and the key.
fn split(path: &str) -> (&str, &str) {
    path.split_once('/').unwrap_or((path, ""))
}

fn error_of(response: &Response, method: &Method, bucket: &str) -> StoreError {
    let Refusal { mut code } = quick_xml::de::from_reader(&response.body[..]).unwrap_or_default();
    code.retain(|character| character.is_ascii_alphanumeric());
    code.truncate(64);
    let remedy = match code.as_str() {
        "NoSuchBucket" => "; create the bucket, or correct the sink's".into(),
        "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "InvalidToken" | "ExpiredToken" => {
            "; check the sink's credentials".into()
        }
        "AccessDenied" => "; allow s3:PutObject, s3:GetObject, s3:DeleteObject and s3:ListBucket".into(),
        "RequestTimeTooSkewed" => "; set this machine's clock".into(),
        "PermanentRedirect" | "AuthorizationHeaderMalformed" | "IllegalLocationConstraintException" => {
            format!("; set region to {}", response.header("x-amz-bucket-region").unwrap_or("the bucket's"))
        }
        "" if !response.status.is_server_error() => "; check that endpoint names the S3 API".into(),
        _ => String::new(),
    };
    // Another name might be taken where this one is not.
    let is_about_the_key =
        ["AccessDenied", "KeyTooLong", "ObjectName", "InvalidURI"].iter().any(|it| code.contains(it));
    let kind = if is_about_the_key { ErrorKind::Failed } else { ErrorKind::Unavailable };
    let error =
        kind.because(format_args!("{method} in the bucket {bucket}: {} {code}{remedy}", response.status.as_u16()));
    StoreError { error, is_not_found: code == "NoSuchKey" }
}
