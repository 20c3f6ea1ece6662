//! The HTTP client of every sink that speaks HTTP. It reads credentials and certificate authorities as they are now.

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use millrace_common::{credential, error_chain, lock};
use millrace_crds::{
    AwsSigning, ClientTls, Credential, Header, RequestCompression,
    validation::{Problem, require},
};
use millrace_transport::net::HANDSHAKE_TIME;
use reqwest::{
    Certificate,
    header::{ACCEPT, AUTHORIZATION, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderValue, LOCATION},
    redirect,
};
use std::{convert::Infallible, io::Write, sync::Mutex, time::Duration};

pub use reqwest::{Method, StatusCode, Url, header::HeaderName};

use crate::{
    aws,
    contract::{ErrorKind, RequestError, SetupError},
};

#[derive(Clone, Default)]
pub struct Options {
    pub tls: Option<ClientTls>,
    pub authentication: Option<Authentication>,
    pub headers: Vec<(HeaderName, Header)>,
    pub redirects: Redirects,
    /// Otherwise it is HTTP/1.
    pub is_http2: bool,
}

#[derive(Clone)]
pub enum Authentication {
    Basic {
        user: String,
        password: Credential,
    },
    /// Encoded, or as `id:key`.
    ApiKey(Credential),
    Aws(AwsSigning, aws::Service),
    Spnego(millrace_kerberos::Login),
}

#[derive(Clone, Copy, Default)]
pub enum Redirects {
    #[default]
    Follow,
    /// The response has the location.
    Return,
}

pub struct Body {
    pub content_type: &'static str,
    /// Sent back to back.
    pub parts: Vec<Bytes>,
    pub compression: RequestCompression,
}

impl Body {
    pub fn new(content_type: &'static str, bytes: impl Into<Bytes>) -> Self {
        Self { content_type, parts: vec![bytes.into()], compression: RequestCompression::None }
    }
}

pub struct Response {
    pub status: StatusCode,
    /// Where a redirect leads.
    pub location: Option<Url>,
    /// With any trailers.
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Response {
    /// Null if the body is not JSON.
    pub fn json(&self) -> serde_json::Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// What the status usually means, for a request that has failed.
    pub fn error_kind(&self) -> ErrorKind {
        match self.status {
            StatusCode::PAYLOAD_TOO_LARGE => ErrorKind::TooLarge,
            StatusCode::TOO_MANY_REQUESTS => ErrorKind::Overloaded,
            status if status.is_server_error() => ErrorKind::Unavailable,
            _ => ErrorKind::Failed,
        }
    }
}

pub struct Client {
    options: Options,
    signer: Option<aws::Signer>,
    /// With the certificate authorities that it was built for.
    current: Mutex<(Option<String>, reqwest::Client)>,
}

impl Client {
    pub fn new(options: Options) -> Result<Self, SetupError> {
        options.headers()?;
        let certificates = options.certificates()?;
        let client = options.build(certificates.as_deref())?;
        let signer = match &options.authentication {
            Some(Authentication::Aws(config, service)) => Some(aws::Signer::new(config, *service)?),
            _ => None,
        };
        Ok(Self { options, signer, current: Mutex::new((certificates, client)) })
    }

    fn current(&self) -> Result<reqwest::Client, SetupError> {
        let certificates = self.options.certificates()?;
        let mut current = lock(&self.current);
        if current.0 != certificates {
            let client = self.options.build(certificates.as_deref())?;
            *current = (certificates, client);
        }
        Ok(current.1.clone())
    }

    /// Fails only if no answer comes.
    pub async fn send(
        &self,
        method: Method,
        url: Url,
        body: Option<Body>,
        timeout: Duration,
    ) -> Result<Response, RequestError> {
        let origin = url.origin();
        let mut headers = self.options.headers()?;
        if let Some(Authentication::Spnego(login)) = &self.options.authentication {
            let token = login.spnego_token(url.host_str().unwrap_or_default()).await;
            let token = STANDARD.encode(token.map_err(|error| ErrorKind::Unavailable.because(error))?);
            headers.insert(AUTHORIZATION, format!("Negotiate {token}").try_into().expect("it is printable ASCII"));
        }
        let mut request = self.current()?.request(method, url).timeout(timeout).headers(headers);
        let mut sent = Vec::new();
        if let Some(Body { content_type, parts, compression }) = body {
            sent = parts;
            if compression == RequestCompression::Gzip {
                request = request.header(CONTENT_ENCODING, "gzip");
                sent = sent.iter().map(|part| gzip(part)).collect();
            }
            let length: usize = sent.iter().map(Bytes::len).sum();
            request = request.header(CONTENT_TYPE, content_type).header(CONTENT_LENGTH, length).body(body_of(&sent));
        }
        let (client, mut request) = request.build_split();
        if let (Some(signer), Ok(request)) = (&self.signer, &mut request) {
            signer.sign(request, &sent).await?;
        }
        let exchange = async {
            let mut response = client.execute(request?).await?;
            let status = response.status();
            let location = response.headers().get(LOCATION).filter(|_| status.is_redirection());
            let location = location.and_then(|location| response.url().join(location.to_str().ok()?).ok());
            let mut headers = std::mem::take(response.headers_mut());
            let body = reqwest::Body::from(response).collect().await?;
            headers.extend(body.trailers().cloned().unwrap_or_default());
            Ok(Response { status, location, headers, body: body.to_bytes() })
        };
        exchange.await.map_err(|error: reqwest::Error| {
            let kind = match &error {
                error if error.is_connect() => ErrorKind::Unreachable,
                error if error.is_timeout() => ErrorKind::TimedOut,
                _ => ErrorKind::Unavailable,
            };
            let error = error.without_url();
            let root = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
            kind.because(format_args!("no answer from {}: {}", origin.ascii_serialization(), root.unwrap_or(&error)))
        })
    }
}

fn body_of(parts: &[Bytes]) -> reqwest::Body {
    // Only such a body can follow a redirect.
    if let [whole] = parts {
        return whole.clone().into();
    }
    let frames: Vec<_> = parts.iter().map(|part| Ok::<_, Infallible>(Frame::data(part.clone()))).collect();
    reqwest::Body::wrap(StreamBody::new(futures::stream::iter(frames)))
}

pub fn gzip(bytes: &[u8]) -> Bytes {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("writing to memory").into()
}

impl Options {
    fn certificates(&self) -> Result<Option<String>, SetupError> {
        Ok(self.tls.as_ref().map(|tls| credential::read(&tls.ca)).transpose()?)
    }

    fn build(&self, certificates: Option<&str>) -> Result<reqwest::Client, SetupError> {
        let redirects = match self.redirects {
            Redirects::Follow => redirect::Policy::default(),
            Redirects::Return => redirect::Policy::none(),
        };
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(redirects)
            .connect_timeout(HANDSHAKE_TIME)
            .user_agent(concat!("millrace/", env!("CARGO_PKG_VERSION")));
        builder = if self.is_http2 { builder.http2_prior_knowledge() } else { builder.http1_only() };
        if let Some(pem) = certificates {
            let all = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            if all.is_empty() {
                return Err(SetupError::Unusable("tls.ca holds no PEM certificate".into()));
            }
            builder = all.into_iter().fold(builder, reqwest::ClientBuilder::add_root_certificate);
        }
        builder.build().map_err(|error| SetupError::Unusable(error_chain(&error)))
    }

    fn headers(&self) -> Result<HeaderMap, SetupError> {
        let mut headers = HeaderMap::from_iter([(ACCEPT, HeaderValue::from_static("application/json, */*"))]);
        headers.extend(self.authorization()?.map(|value| (AUTHORIZATION, value)));
        for (name, header) in &self.headers {
            let value = match header {
                Header::Text(text) => HeaderValue::try_from(text),
                Header::Credential(credential) => HeaderValue::try_from(credential::read(credential)?.trim()),
            };
            let mut value =
                value.map_err(|_| SetupError::Unusable(format!("the header {name} has a control character")))?;
            value.set_sensitive(matches!(header, Header::Credential(_)));
            headers.insert(name, value);
        }
        Ok(headers)
    }

    fn authorization(&self) -> Result<Option<HeaderValue>, SetupError> {
        let text = match &self.authentication {
            None | Some(Authentication::Aws(..) | Authentication::Spnego(_)) => return Ok(None),
            Some(Authentication::Basic { user, password }) => {
                format!("Basic {}", STANDARD.encode(format!("{user}:{}", credential::read(password)?)))
            }
            Some(Authentication::ApiKey(key)) => match credential::read(key)?.trim() {
                key if !key.bytes().all(|byte| byte.is_ascii_graphic()) => {
                    return Err(SetupError::Unusable("the API key has characters that none has".into()));
                }
                key if key.contains(':') => format!("ApiKey {}", STANDARD.encode(key)),
                key => format!("ApiKey {key}"),
            },
        };
        let mut header = HeaderValue::try_from(text).expect("it is printable ASCII");
        header.set_sensitive(true);
        Ok(Some(header))
    }
}

/// `list` is the field that holds them.
pub fn parse_urls(urls: &[String], list: &str) -> Result<Vec<Url>, Problem> {
    require((1..=64).contains(&urls.len()), list, "needs between 1 and 64 URLs")?;
    urls.iter().enumerate().map(|(at, text)| parse_url(text, &format!("{list}[{at}]"))).collect()
}

pub fn parse_url(text: &str, field: &str) -> Result<Url, Problem> {
    require(!text.contains('@'), field, "must not hold a user or a password; those have fields of their own")?;
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") && url.query().is_none() => Ok(url),
        _ => Err(Problem::new(field, format!("{text:?} is not a URL like http://host:9200"))),
    }
}

/// `path` begins with a slash, is percent-encoded, and goes after any path that `base` has.
pub fn url(base: &Url, path: &str, query: &[(&str, &str)]) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}{path}", base.path().trim_end_matches('/')));
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(query);
    }
    url
}
