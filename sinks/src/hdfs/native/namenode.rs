//! Calls to one namenode.

use hadoop_native::{
    HadoopError,
    config::Configuration,
    rpc::{RpcConnection, RpcConnectionSettings},
    security::{ClientAuth, KerberosCredentials, KerberosServerPrincipal},
};
use millrace_crds::HdfsSink;
use millrace_kerberos::Login;
use prost::Message;
use std::sync::Arc;
use tokio::{runtime::Handle, sync::Mutex};

use super::messages::{Defaults, DefaultsResponse, Empty};
use crate::{
    contract::{ErrorKind, SetupError},
    hdfs::exception,
    rolling::store::{StoreError, StoreResult},
};

const PROTOCOL: &str = "org.apache.hadoop.hdfs.protocol.ClientProtocol";

pub struct Namenode {
    address: String,
    user: Option<String>,
    pub login: Option<Login>,
    settings: Configuration,
    session: Mutex<Option<Arc<Session>>>,
}

pub struct Session {
    connection: RpcConnection<()>,
    pub defaults: Defaults,
}

impl Namenode {
    pub fn new(address: String, config: &HdfsSink, login: Option<Login>) -> Result<Self, SetupError> {
        let settings = [
            ("hadoop.security.authentication", if login.is_some() { "kerberos" } else { "simple" }),
            // Whichever the cluster has.
            ("hadoop.rpc.protection", "privacy,integrity,authentication"),
            ("ipc.client.connect.timeout", "10000"),
            ("ipc.client.rpc-timeout.ms", "20000"),
        ];
        // Given no folder, it would read the files of a Hadoop that is installed on the host.
        let settings = Configuration::new(
            Some("/proc/self/none".into()),
            Some(settings.map(|(key, value)| (key.into(), value.into())).into()),
        );
        Ok(Self {
            address,
            user: config.user.clone().or(login.is_none().then(|| "millrace".into())),
            login,
            settings: settings.map_err(|error| SetupError::Unusable(error.to_string()))?,
            session: Mutex::default(),
        })
    }

    pub async fn session(&self) -> StoreResult<Arc<Session>> {
        let mut session = self.session.lock().await;
        match session.as_ref().filter(|session| session.connection.is_alive()) {
            Some(session) => Ok(session.clone()),
            None => Ok(session.insert(self.connect().await?.into()).clone()),
        }
    }

    async fn connect(&self) -> StoreResult<Session> {
        if let Some(login) = &self.login {
            login.log_in().await.map_err(|error| ErrorKind::Unavailable.because(error))?;
        }
        let credentials = |login: &Login| KerberosCredentials {
            principal: Some(login.principal().into()),
            keytab: Some(login.keytab.clone()),
            cache: Some(login.cache()),
        };
        let server = |login: &Login| match login.service_principal() {
            Some(principal) => KerberosServerPrincipal::Configured(principal.into()),
            None => KerberosServerPrincipal::Pattern("*".into()),
        };
        let options = RpcConnectionSettings {
            protocol: PROTOCOL,
            token_kind: "HDFS_DELEGATION_TOKEN",
            token_service: &self.address,
            effective_user: self.user.clone(),
            auth: self.login.as_ref().map(credentials).map(ClientAuth::new),
            token_service_aliases: &[],
            token: None,
            server_principal: self.login.as_ref().map(server),
        };
        let connection = RpcConnection::connect(&self.address, options, None, &self.settings, &Handle::current()).await;
        let connection = connection.map_err(|error| self.error(&self.address, error))?;
        let DefaultsResponse { defaults } =
            self.call_on(&connection, "getServerDefaults", &self.address, Empty {}).await?;
        Ok(Session { connection, defaults })
    }

    /// `path` is for the error.
    pub async fn call<R: Message + Default>(&self, method: &str, path: &str, request: impl Message) -> StoreResult<R> {
        let answer = self.call_on(&self.session().await?.connection, method, path, request).await;
        if answer.as_ref().is_err_and(|failed| failed.error.kind == ErrorKind::Unreachable) {
            *self.session.lock().await = None;
        }
        answer
    }

    async fn call_on<R: Message + Default>(
        &self,
        connection: &RpcConnection<()>,
        method: &str,
        path: &str,
        request: impl Message,
    ) -> StoreResult<R> {
        let answer = connection.call(method, &request.encode_length_delimited_to_vec()).await;
        let answer = answer.map_err(|error| self.error(path, error.into_error()))?;
        R::decode_length_delimited(answer).map_err(|error| self.error(path, error.into()))
    }

    fn error(&self, path: &str, error: HadoopError) -> StoreError {
        let address = &self.address;
        match error {
            HadoopError::RPCError(class, message) | HadoopError::FatalRPCError(class, message) => {
                exception(path, &class, &message)
            }
            HadoopError::GSSAPIError(_, _, message) => {
                ErrorKind::Unavailable.because(millrace_kerberos::Error::Refused(message)).into()
            }
            HadoopError::IOError(error) => {
                ErrorKind::Unreachable.because(format_args!("no answer from {address}: {error}")).into()
            }
            error => ErrorKind::Unavailable.because(format_args!("{address}: {error}")).into(),
        }
    }
}
