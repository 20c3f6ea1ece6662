//! HDFS through WebHDFS or HttpFS.

use bytes::Bytes;
use millrace_common::{credential, error_chain};
use millrace_crds::HdfsSink;
use reqwest::{
    Method, Response, StatusCode, Url,
    header::{CONTENT_LENGTH, CONTENT_TYPE, LOCATION},
};
use serde_json::Value;
use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use super::store::{Done, Entry, Store, StoreError};
use crate::{SinkError, sinks::VALIDATED};

const NAMENODE_TIMEOUT: Duration = Duration::from_secs(20);
const DATANODE_TIMEOUT: Duration = Duration::from_secs(120);

pub struct WebHdfs {
    http: reqwest::Client,
    namenodes: Vec<Url>,
    /// The one that last answered as the active one.
    active: AtomicUsize,
    user: Option<String>,
}

/// Hadoop's name for what went wrong, and the error to show.
struct Refusal(String, StoreError);

impl From<Refusal> for StoreError {
    fn from(refusal: Refusal) -> Self {
        refusal.1
    }
}

impl From<reqwest::Error> for Refusal {
    fn from(error: reqwest::Error) -> Self {
        let host = error.url().map(|url| url.origin().ascii_serialization()).unwrap_or_default();
        Self(
            "Unreachable".into(),
            StoreError::new(format!("no answer from {host}: {}", error_chain(&error.without_url()))),
        )
    }
}

/// Hadoop answers 403 for nearly everything, so errors go by their names.
async fn checked(response: Response, path: &str) -> Result<Response, Refusal> {
    let status = response.status();
    if status.is_success() || status == StatusCode::TEMPORARY_REDIRECT {
        return Ok(response);
    }
    let body: Value = serde_json::from_slice(&response.bytes().await?).unwrap_or_default();
    let [name, message] = ["exception", "message"].map(|key| body["RemoteException"][key].as_str().unwrap_or_default());
    let remedy = match name {
        _ if status == StatusCode::UNAUTHORIZED => {
            "; set user, or if the cluster demands Kerberos, which is not supported, use a gateway"
        }
        "AccessControlException" => "; give the sink's user the right to write there, or set user",
        _ => "",
    };
    let cause = format!("{path}: {status} {name}: {:.300}{remedy}", message.lines().next().unwrap_or_default());
    let name = if name.is_empty() && status.is_server_error() { "Unreachable" } else { name };
    Err(Refusal(name.into(), StoreError { cause, is_not_found: name == "FileNotFoundException" }))
}

impl WebHdfs {
    pub fn new(spec: &HdfsSink) -> Result<Self, SinkError> {
        let unusable = |error: reqwest::Error| SinkError::Setup(error_chain(&error));
        let mut builder = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(5));
        if let Some(tls) = &spec.tls {
            let authorities =
                reqwest::Certificate::from_pem_bundle(credential::read(&tls.ca)?.as_bytes()).map_err(unusable)?;
            builder = authorities.into_iter().fold(builder, reqwest::ClientBuilder::add_root_certificate);
        }
        let namenodes = spec
            .urls
            .iter()
            .map(|url| Url::parse(url.trim_end_matches('/').trim_end_matches("/webhdfs/v1")).expect(VALIDATED));
        Ok(Self {
            http: builder.build().map_err(unusable)?,
            namenodes: namenodes.collect(),
            active: AtomicUsize::new(0),
            user: spec.user.clone(),
        })
    }

    fn url(&self, namenode: usize, path: &str, query: &[(&str, &str)]) -> Url {
        let mut url = self.namenodes[namenode].clone();
        // Hadoop's servers read `;` as the start of a parameter, and some read `+` as a space.
        let encode =
            |part: &str| url::form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>().replace('+', "%20");
        let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).map(encode).collect();
        url.set_path(&format!("{}/webhdfs/v1/{}", url.path().trim_end_matches('/'), parts.join("/")));
        url.query_pairs_mut().extend_pairs(query).extend_pairs(self.user.iter().map(|user| ("user.name", user)));
        url
    }

    /// Asks each namenode in turn until one is the active one.
    async fn ask(&self, method: Method, path: &str, query: &[(&str, &str)]) -> Result<Response, Refusal> {
        let mut tries = self.namenodes.len();
        loop {
            let namenode = self.active.load(Relaxed);
            let request = self.http.request(method.clone(), self.url(namenode, path, query)).timeout(NAMENODE_TIMEOUT);
            let request = if method == Method::GET {
                request
            } else {
                request.header(CONTENT_LENGTH, 0).header(CONTENT_TYPE, "application/octet-stream")
            };
            let answer = async { checked(request.send().await?, path).await }.await;
            tries -= 1;
            match answer {
                Err(Refusal(ref name, _))
                    if matches!(
                        name.as_str(),
                        "Unreachable" | "StandbyException" | "ObserverRetryOnActiveException"
                    ) =>
                {
                    self.active.store((namenode + 1) % self.namenodes.len(), Relaxed);
                    if tries == 0 {
                        return answer;
                    }
                }
                answer => return answer,
            }
        }
    }

    async fn ask_for_json(&self, method: Method, path: &str, query: &[(&str, &str)]) -> Result<Value, Refusal> {
        let body = self.ask(method, path, query).await?.bytes().await?;
        serde_json::from_slice(&body)
            .map_err(|_| Refusal(String::new(), StoreError::new("the answer is not that of WebHDFS; check urls")))
    }

    /// The namenode says which datanode takes or has the bytes.
    async fn transfer(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        bytes: Option<Bytes>,
    ) -> Result<Bytes, Refusal> {
        let answer = self.ask(method.clone(), path, query).await?;
        let location =
            answer.headers().get(LOCATION).and_then(|location| answer.url().join(location.to_str().ok()?).ok());
        let request = match (location.filter(|_| answer.status().is_redirection()), bytes) {
            (None, None) => return Ok(answer.bytes().await?),
            (None, Some(_)) => {
                return Err(Refusal(String::new(), StoreError::new("the answer names no datanode; check urls")));
            }
            (Some(url), None) => self.http.request(method, url),
            (Some(url), Some(bytes)) => self
                .http
                .request(method, url)
                .header(CONTENT_TYPE, "application/octet-stream")
                .header(CONTENT_LENGTH, bytes.len())
                .body(bytes),
        };
        let response = checked(request.timeout(DATANODE_TIMEOUT).send().await?, path).await?;
        if !response.status().is_success() {
            return Err(Refusal(
                String::new(),
                StoreError::new(format!("{path}: the datanode answered {}", response.status())),
            ));
        }
        Ok(response.bytes().await?)
    }

    async fn change(&self, method: Method, path: &str, query: &[(&str, &str)], if_false: &str) -> Done {
        let is_done = self.ask_for_json(method, path, query).await?["boolean"] == true;
        if is_done { Ok(()) } else { Err(StoreError::new(format!("{path}: {if_false}"))) }
    }
}

impl Store for WebHdfs {
    /// Each append is several calls to the namenode.
    const PACE: Duration = Duration::from_secs(2);
    /// Even a small append takes half a second, so this trades memory for rate.
    const CHUNK_WEIGHT: usize = 24 << 20;

    async fn create(&self, path: &str, bytes: Bytes) -> Done {
        Ok(self.transfer(Method::PUT, path, &[("op", "CREATE"), ("overwrite", "true")], Some(bytes)).await.map(drop)?)
    }

    async fn append(&self, path: &str, bytes: Bytes) -> Done {
        Ok(self.transfer(Method::POST, path, &[("op", "APPEND")], Some(bytes)).await.map(drop)?)
    }

    /// While a file is open its listed length is stale, and this fails until the namenode has taken the lease back.
    async fn truncate(&self, path: &str, length: u64) -> Done {
        self.change(
            Method::POST,
            path,
            &[("op", "TRUNCATE"), ("newlength", &length.to_string())],
            "its last block is being recovered",
        )
        .await
    }

    async fn rename(&self, from: &str, to: &str) -> Done {
        self.change(Method::PUT, from, &[("op", "RENAME"), ("destination", to)], &format!("cannot be renamed to {to}"))
            .await
    }

    async fn make_folder(&self, path: &str) -> Done {
        self.change(Method::PUT, path, &[("op", "MKDIRS")], "cannot be made").await
    }

    async fn read(&self, path: &str) -> Done<Bytes> {
        Ok(self.transfer(Method::GET, path, &[("op", "OPEN")], None).await?)
    }

    async fn list(&self, folder: &str) -> Done<Vec<Entry>> {
        let listing = match self.ask_for_json(Method::GET, folder, &[("op", "LISTSTATUS")]).await {
            Err(Refusal(_, error)) if error.is_not_found => return Ok(Vec::new()),
            listing => listing?,
        };
        let entry = |status: &Value| {
            Some(Entry {
                name: status["pathSuffix"].as_str()?.into(),
                length: status["length"].as_u64()?,
                modified: status["modificationTime"].as_i64()?,
            })
        };
        let entries = listing["FileStatuses"]["FileStatus"].as_array().and_then(|all| all.iter().map(entry).collect());
        entries.ok_or_else(|| StoreError::new("the listing is not that of WebHDFS; check urls"))
    }

    async fn delete(&self, path: &str) -> Done {
        Ok(self.ask_for_json(Method::DELETE, path, &[("op", "DELETE"), ("recursive", "false")]).await.map(drop)?)
    }
}
