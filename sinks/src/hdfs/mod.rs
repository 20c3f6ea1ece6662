//! Rolling files in HDFS.

mod avoided;
mod native;
mod webhdfs;

use millrace_crds::{
    HdfsSink,
    validation::{At, Checked, Platform, Problem, require},
};
use millrace_transform::template::Template;
use millrace_transport::net;

use crate::{
    contract::{ErrorKind, SetupError, SinkEnvironment},
    driver::{PreparedSink, SinkConfig},
    http,
    rolling::{Rolling, paths, store::StoreError},
};
use native::Native;
use webhdfs::WebHdfs;

const SCHEME: &str = "hdfs://";
/// The permissions that a file can have from its folder's.
const FILE_PERMISSIONS: u32 = 0o664;

fn is_native(config: &HdfsSink) -> bool {
    config.urls.iter().any(|url| url.starts_with(SCHEME))
}

/// Each as `host:port`.
fn namenodes(config: &HdfsSink) -> Result<Vec<String>, Problem> {
    require(config.urls.len() <= 64, "urls", "needs between 1 and 64 URLs")?;
    let address = |(at, url): (usize, &String)| {
        let host = url
            .strip_prefix(SCHEME)
            .ok_or(Problem::new("urls", "must be all hdfs://, or all HTTP"))?
            .trim_end_matches('/');
        let address = if host.ends_with(']') || !host.contains(':') { format!("{host}:8020") } else { host.into() };
        net::split_address(&address).at(format_args!("urls[{at}]"))?;
        Ok(address)
    };
    config.urls.iter().enumerate().map(address).collect()
}

impl SinkConfig for HdfsSink {
    fn validate(&self, _: Platform) -> Checked {
        if is_native(self) {
            namenodes(self)?;
            require(
                self.tls.is_none() && self.password.is_none(),
                "urls",
                "must be HTTP ones to go with tls or password",
            )?;
        } else {
            http::parse_urls(&self.urls, "urls")?;
        }
        let has_basic_login = self.user.is_some() && self.kerberos.is_none();
        require(self.password.is_none() || has_basic_login, "password", "needs user, and cannot go with kerberos")?;
        self.kerberos.iter().try_for_each(millrace_kerberos::validate).at("kerberos")?;
        let message = "must be a path from the root, like /user/logs; the namenodes go in urls";
        require(self.path.starts_with('/'), "path", message)?;
        let has_colon = Template::new(&self.path).at("path")?.example("x").contains(':');
        require(!has_colon, "path", "gives a name with :, which HDFS does not allow; for a time use %H%M")?;
        paths::validate(&self.files())
    }

    fn prepare(&self, environment: &SinkEnvironment) -> Result<PreparedSink, SetupError> {
        Ok(if is_native(self) {
            PreparedSink::new(
                Rolling::new(self.files(), Native::all(self, namenodes(self)?)?, environment)?,
                environment,
            )
        } else {
            PreparedSink::new(Rolling::new(self.files(), WebHdfs::all(self)?, environment)?, environment)
        })
    }
}

/// For an exception that a namenode has thrown.
fn exception(path: &str, class: &str, message: &str) -> StoreError {
    let class = class.rsplit(['.', '$']).next().unwrap_or_default();
    let message = message.lines().next().unwrap_or_default();
    let remedy = match class {
        _ if message.contains("SIMPLE authentication is not enabled") => millrace_kerberos::LOGIN_NEEDED,
        "AccessControlException" => "; give the sink's user permission to write there, or set user",
        "UnknownCryptoProtocolVersionException" => "; write to an encryption zone through WebHDFS",
        _ => millrace_kerberos::remedy(message),
    };
    let kind = match class {
        "StandbyException" | "ObserverRetryOnActiveException" | "RetriableException" | "SafeModeException" => {
            ErrorKind::Unavailable
        }
        _ => ErrorKind::Failed,
    };
    let error = kind.because(format_args!("{path}: {class}: {message:.300}{remedy}"));
    StoreError { error, is_not_found: class == "FileNotFoundException" }
}

/// The part of a growing file's path that stays as it is renamed.
fn stem(path: &str) -> &str {
    path.rsplit_once('.').map_or(path, |(stem, _)| stem)
}
