//! One namenode's WebHDFS, or an HttpFS gateway.

use bytes::Bytes;
use millrace_common::lock;
use millrace_crds::HdfsSink;
use millrace_kerberos::Login;
use serde_json::Value;
use std::{
    collections::HashSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use super::{FILE_PERMISSIONS, avoided::Avoided, exception, stem};
use crate::{
    contract::{ErrorKind, RequestError, SetupError},
    http::{self, Authentication, Body, Method, Redirects, Response, StatusCode, Url},
    rolling::store::{Entry, Store, StoreError, StoreResult},
};

const NAMENODE_TIMEOUT: Duration = Duration::from_secs(20);
const DATANODE_TIMEOUT: Duration = Duration::from_secs(120);
const API: &str = "/webhdfs/v1";
const OCTETS: &str = "application/octet-stream";
/// The namenode chooses by chance, and cannot be told of a datanode by its URL.
const TRIES_FOR_A_DATANODE: usize = 10;
const FEWER_REPLICAS_FOR: Duration = Duration::from_secs(3600);

pub struct WebHdfs {
    shared: Arc<Shared>,
    namenode: Url,
}

struct Shared {
    with_login: http::Client,
    /// A datanode is shown no password. Its URL has a token.
    without_login: http::Client,
    user: Option<(&'static str, String)>,
    shortage: Mutex<Shortage>,
    avoided: Avoided<url::Origin>,
}

/// A datanode appends to a file with three replicas only while it can find three datanodes. So while it cannot, files
/// are begun with two, and get the usual number as they are closed.
#[derive(Default)]
struct Shortage {
    since: Option<Instant>,
    stems: HashSet<String>,
}

impl Shortage {
    fn lasts(&self) -> bool {
        self.since.is_some_and(|since| since.elapsed() < FEWER_REPLICAS_FOR)
    }
}

/// Hadoop answers 403 for nearly everything, so errors go by their exceptions' names.
fn checked(response: Response, path: &str) -> StoreResult<Response> {
    let status = response.status;
    if status.is_success() || status == StatusCode::TEMPORARY_REDIRECT {
        return Ok(response);
    }
    let remote = &response.json()["RemoteException"];
    if let Some(class) = remote["exception"].as_str().filter(|_| status != StatusCode::UNAUTHORIZED) {
        return Err(exception(path, class, remote["message"].as_str().unwrap_or_default()));
    }
    let remedy = match status {
        StatusCode::UNAUTHORIZED if response.header("www-authenticate") == Some("Negotiate") => {
            millrace_kerberos::LOGIN_NEEDED
        }
        StatusCode::UNAUTHORIZED => "; check user, and for a gateway password",
        StatusCode::FORBIDDEN => millrace_kerberos::TICKET_REFUSED,
        _ => "",
    };
    let kind = if status.is_server_error() { ErrorKind::Unavailable } else { ErrorKind::Failed };
    Err(kind.because(format_args!("{path}: {status}{remedy}")).into())
}

impl WebHdfs {
    /// One for each of the sink's URLs.
    pub fn all(config: &HdfsSink) -> Result<Vec<Self>, SetupError> {
        let basic = config.user.clone().zip(config.password.clone());
        let basic = basic.map(|(user, password)| Authentication::Basic { user, password });
        let spnego = config.kerberos.as_ref().map(|kerberos| Authentication::Spnego(Login::new(kerberos)));
        let options =
            http::Options { tls: config.tls.clone(), redirects: Redirects::Return, ..http::Options::default() };
        let shared = Arc::new(Shared {
            with_login: http::Client::new(http::Options { authentication: basic.or(spnego), ..options.clone() })?,
            without_login: http::Client::new(options)?,
            user: config.user.clone().map(|user| (if config.kerberos.is_some() { "doas" } else { "user.name" }, user)),
            shortage: Mutex::default(),
            avoided: Avoided::new(),
        });
        let at = |mut namenode: Url| {
            let prefix = namenode.path().trim_end_matches('/').trim_end_matches(API).to_owned();
            namenode.set_path(&prefix);
            Self { shared: shared.clone(), namenode }
        };
        Ok(http::parse_urls(&config.urls, "urls")?.into_iter().map(at).collect())
    }

    fn url(&self, path: &str, query: &[(&str, &str)]) -> Url {
        // Hadoop's servers read `;` as the start of a parameter, and some read `+` as a space.
        let encode =
            |part: &str| url::form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>().replace('+', "%20");
        let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).map(encode).collect();
        let mut query = query.to_vec();
        query.extend(self.shared.user.as_ref().map(|(key, user)| (*key, &**user)));
        http::url(&self.namenode, &format!("{API}/{}", parts.join("/")), &query)
    }

    async fn ask(&self, method: Method, path: &str, query: &[(&str, &str)]) -> StoreResult<Response> {
        let body = (method != Method::GET).then(|| Body::new(OCTETS, Bytes::new()));
        checked(self.shared.with_login.send(method, self.url(path, query), body, NAMENODE_TIMEOUT).await?, path)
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
        let avoided = self.shared.avoided.list();
        let mut answer = self.ask(method.clone(), path, query).await?;
        for _ in 1..TRIES_FOR_A_DATANODE {
            if answer.location.as_ref().is_some_and(|url| avoided.contains(&url.origin())) {
                answer = self.ask(method.clone(), path, query).await?;
            }
        }
        let datanode = match answer.location {
            Some(url) => url,
            None if bytes.is_none() => return Ok(answer.body),
            None => return Err(StoreError::new("the answer names no datanode; check urls")),
        };
        let body = bytes.map(|bytes| Body::new(OCTETS, bytes));
        let origin = datanode.origin();
        let is_gateway = origin == self.namenode.origin();
        let client = if is_gateway { &self.shared.with_login } else { &self.shared.without_login };
        let sent = async { checked(client.send(method, datanode, body, DATANODE_TIMEOUT).await?, path) };
        let response = sent.await.map_err(|failed: StoreError| {
            if failed.error.kind == ErrorKind::Unreachable && !is_gateway {
                self.shared.avoided.add(origin);
            }
            // Another namenode would not help.
            StoreError { error: RequestError { kind: ErrorKind::Failed, ..failed.error }, ..failed }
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
        let appended = self.transfer(Method::POST, path, &[("op", "APPEND")], Some(bytes)).await;
        let is_about_datanode = |cause: &str| cause.contains("bad datanode") || cause.starts_with("no answer from");
        if appended.as_ref().is_err_and(|failed| failed.is_refusal() && is_about_datanode(&failed.error.cause)) {
            let mut shortage = lock(&self.shared.shortage);
            shortage.stems.remove(stem(path));
            shortage.since = Some(Instant::now());
        }
        appended.map(drop)
    }

    async fn begin(&self, path: &str, bytes: Bytes) -> StoreResult {
        // An erasure-coded file cannot be appended to or cut. Hadoop 2 has no such call, and no such files.
        let folder = path.rsplit_once('/').map_or(path, |(folder, _)| folder);
        let _ = self.ask(Method::PUT, folder, &[("op", "SETECPOLICY"), ("ecpolicy", "replication")]).await;
        let mut query = vec![("op", "CREATE"), ("overwrite", "true")];
        if lock(&self.shared.shortage).lasts() {
            lock(&self.shared.shortage).stems.insert(stem(path).into());
            query.push(("replication", "2"));
        }
        self.transfer(Method::PUT, path, &query, Some(bytes)).await.map(drop)
    }

    fn can_append(&self, stem: &str) -> bool {
        let shortage = lock(&self.shared.shortage);
        !shortage.lasts() || shortage.stems.contains(stem)
    }

    async fn close(&self, path: &str) -> StoreResult {
        if lock(&self.shared.shortage).since.is_some() {
            self.ask(Method::PUT, path, &[("op", "SETREPLICATION")]).await?;
        }
        lock(&self.shared.shortage).stems.remove(stem(path));
        Ok(())
    }

    async fn follow_folder(&self, path: &str, folder: &str) {
        let Ok(answer) = self.ask_for_json(Method::GET, folder, &[("op", "GETFILESTATUS")]).await else { return };
        let status = |name| answer["FileStatus"][name].as_str().unwrap_or_default();
        let Ok(permissions) = u32::from_str_radix(status("permission"), 8) else { return };
        let permissions = format!("{:o}", permissions & FILE_PERMISSIONS);
        let _ = self.ask(Method::PUT, path, &[("op", "SETPERMISSION"), ("permission", &permissions)]).await;
        let _ = self.ask(Method::PUT, path, &[("op", "SETOWNER"), ("group", status("group"))]).await;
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
