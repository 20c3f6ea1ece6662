//! One namenode's WebHDFS, or an HttpFS gateway.

use bytes::Bytes;
use serde_json::Value;
use std::{sync::Arc, time::Duration};

use crate::{
    contract::{ErrorKind, RequestError},
    http::{self, Body, Method, Response, StatusCode, Url},
    rolling::store::{Entry, Store, StoreError, StoreResult},
};

const NAMENODE_TIMEOUT: Duration = Duration::from_secs(20);
const DATANODE_TIMEOUT: Duration = Duration::from_secs(120);
const API: &str = "/webhdfs/v1";
const OCTETS: &str = "application/octet-stream";

pub struct WebHdfs {
    http: Arc<http::Client>,
    namenode: Url,
    user: Option<String>,
}

/// Hadoop answers 403 for nearly everything, so errors go by their exceptions' names.
fn checked(response: Response, path: &str) -> StoreResult<Response> {
    let status = response.status;
    if status.is_success() || status == StatusCode::TEMPORARY_REDIRECT {
        return Ok(response);
    }
    let remote = &response.json()["RemoteException"];
    let exception = remote["exception"].as_str().unwrap_or_default();
    let message = remote["message"].as_str().and_then(|message| message.lines().next()).unwrap_or_default();
    let remedy = match exception {
        _ if status == StatusCode::UNAUTHORIZED => {
            "; set user, or if the cluster demands Kerberos, which is not supported, use a gateway"
        }
        "AccessControlException" => "; give the sink's user permission to write there, or set user",
        _ => "",
    };
    let kind = match exception {
        "StandbyException" | "ObserverRetryOnActiveException" => ErrorKind::Unavailable,
        "" if status.is_server_error() => ErrorKind::Unavailable,
        _ => ErrorKind::Failed,
    };
    let error = kind.because(format_args!("{path}: {status} {exception}: {message:.300}{remedy}"));
    Err(StoreError { error, is_not_found: exception == "FileNotFoundException" })
}

impl WebHdfs {
    pub fn new(http: Arc<http::Client>, url: Url, user: Option<String>) -> Self {
        let mut namenode = url.clone();
        namenode.set_path(url.path().trim_end_matches('/').trim_end_matches(API));
        Self { http, namenode, user }
    }

    fn url(&self, path: &str, query: &[(&str, &str)]) -> Url {
        // Hadoop's servers read `;` as the start of a parameter, and some read `+` as a space.
        let encode =
            |part: &str| url::form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>().replace('+', "%20");
        let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).map(encode).collect();
        let mut query = query.to_vec();
        query.extend(self.user.as_deref().map(|user| ("user.name", user)));
        http::url(&self.namenode, &format!("{API}/{}", parts.join("/")), &query)
    }

    async fn ask(&self, method: Method, path: &str, query: &[(&str, &str)]) -> StoreResult<Response> {
        let body = (method != Method::GET).then(|| Body::new(OCTETS, Bytes::new()));
        checked(self.http.send(method, self.url(path, query), body, NAMENODE_TIMEOUT).await?, path)
    }

    async fn ask_for_json(&self, method: Method, path: &str, query: &[(&str, &str)]) -> StoreResult<Value> {
        let body = self.ask(method, path, query).await?.body;
        serde_json::from_slice(&body).map_err(|_| StoreError::new("the answer is not that of WebHDFS; check urls"))
    }

    /// The namenode says which datanode takes or has the bytes.
    async fn transfer(
        &self,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        bytes: Option<Bytes>,
    ) -> StoreResult<Bytes> {
        let answer = self.ask(method.clone(), path, query).await?;
        let datanode = match answer.location {
            Some(url) => url,
            None if bytes.is_none() => return Ok(answer.body),
            None => return Err(StoreError::new("the answer names no datanode; check urls")),
        };
        let body = bytes.map(|bytes| Body::new(OCTETS, bytes));
        let sent = async { checked(self.http.send(method, datanode, body, DATANODE_TIMEOUT).await?, path) };
        // Another namenode would not help.
        let response = sent.await.map_err(|failed: StoreError| StoreError {
            error: RequestError { kind: ErrorKind::Failed, ..failed.error },
            ..failed
        })?;
        if !response.status.is_success() {
            return Err(StoreError::new(format_args!("{path}: the datanode answered {}", response.status)));
        }
        Ok(response.body)
    }

    async fn change(&self, method: Method, path: &str, query: &[(&str, &str)], if_false: &str) -> StoreResult {
        let is_done = self.ask_for_json(method, path, query).await?["boolean"] == true;
        if is_done { Ok(()) } else { Err(StoreError::new(format!("{path}: {if_false}"))) }
    }
}

impl Store for WebHdfs {
    /// Each append is several calls to the namenode.
    const BATCH_INTERVAL: Duration = Duration::from_secs(2);
    /// Even a small append takes half a second, so this trades memory for rate.
    const BATCH_BYTES: usize = 24 << 20;

    async fn create(&self, path: &str, bytes: Bytes) -> StoreResult {
        self.transfer(Method::PUT, path, &[("op", "CREATE"), ("overwrite", "true")], Some(bytes)).await.map(drop)
    }

    async fn append(&self, path: &str, bytes: Bytes) -> StoreResult {
        self.transfer(Method::POST, path, &[("op", "APPEND")], Some(bytes)).await.map(drop)
    }

    /// While a file is open its listed length is stale, and this fails until the namenode has taken the lease back.
    async fn truncate(&self, path: &str, length: u64) -> StoreResult {
        self.change(
            Method::POST,
            path,
            &[("op", "TRUNCATE"), ("newlength", &length.to_string())],
            "its last block is being recovered",
        )
        .await
    }

    async fn rename(&self, from: &str, to: &str) -> StoreResult {
        self.change(Method::PUT, from, &[("op", "RENAME"), ("destination", to)], &format!("cannot be renamed to {to}"))
            .await
    }

    async fn make_folder(&self, path: &str) -> StoreResult {
        self.change(Method::PUT, path, &[("op", "MKDIRS")], "cannot be made").await
    }

    async fn read(&self, path: &str) -> StoreResult<Bytes> {
        self.transfer(Method::GET, path, &[("op", "OPEN")], None).await
    }

    async fn list(&self, folder: &str) -> StoreResult<Vec<Entry>> {
        let listing = match self.ask_for_json(Method::GET, folder, &[("op", "LISTSTATUS")]).await {
            Err(error) if error.is_not_found => return Ok(Vec::new()),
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

    async fn delete(&self, path: &str) -> StoreResult {
        self.ask_for_json(Method::DELETE, path, &[("op", "DELETE"), ("recursive", "false")]).await.map(drop)
    }
}
