//! A Kerberos login from a keytab, and the two ways in which servers ask for it: SASL's GSSAPI, and SPNEGO.
//!
//! The library gets a new ticket with the keytab whenever the last is half spent, so nothing here renews one.

mod gssapi;
mod realms;

pub use realms::prepare_process;

use millrace_crds::{
    Kerberos,
    validation::{Checked, require},
};
use std::{
    ffi::CString,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use gssapi::Context;

/// SASL's protections, as bits.
const AUTHENTICATION: u8 = 1;
const INTEGRITY: u8 = 2;
const PRIVACY: u8 = 4;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("Kerberos needs MIT's {0}; install libgssapi-krb5-2 or krb5-libs")]
    NoLibrary(&'static str),
    #[error("Kerberos: {0}{remedy}", remedy = remedy(.0))]
    Refused(String),
}

/// A Java server does not tell its client why.
pub const TICKET_REFUSED: &str =
    "; for Kerberos, the clocks of this machine, the KDC and the server must agree, and the server's key be current";
pub const LOGIN_NEEDED: &str = "; the cluster demands Kerberos, so set kerberos";

/// For what the library or a server says.
pub fn remedy(message: &str) -> &'static str {
    let says = |words: &str| message.contains(words);
    if says("Clock skew") || says("not yet valid") {
        "; the clocks of this machine, the KDC and the server must agree within five minutes"
    } else if says("GSS initiate failed") {
        TICKET_REFUSED
    } else if says("Cannot find KDC") || says("does not match expectations") || says("Realm not local") {
        "; check the realm in kerberos.principal, and kerberos.kdcs"
    } else if says("Cannot contact any KDC") || says("Cannot resolve") {
        "; check kerberos.kdcs"
    } else if says("Server ") && says("not found in Kerberos database") {
        "; check kerberos.servicePrincipal, and that the server is named as in its principal"
    } else if says("not found in Kerberos database") {
        "; check kerberos.principal"
    } else if says("Preauthentication failed") || says("Password incorrect") || says("integrity check failed") {
        "; the keytab's key is not the principal's current one, so export the keytab again"
    } else if says("No Kerberos credentials")
        || says("No credentials cache")
        || says("Can't find client principal")
        || says("Keytab")
        || says("key table")
    {
        "; the keytab has no key of kerberos.principal, so check both, and the realm"
    } else {
        ""
    }
}

pub fn validate(config: &Kerberos) -> Checked {
    let is_plain = |text: &str, also: &str| {
        !text.is_empty() && text.chars().all(|character| character.is_alphanumeric() || also.contains(character))
    };
    let is_principal = |name: &str| {
        name.split_once('@').is_some_and(|(name, realm)| is_plain(name, "/._-$") && is_plain(realm, "._-"))
    };
    require(is_principal(&config.principal), "principal", "must be a name with its realm, like logs@EXAMPLE.COM")?;
    let message = "must be a name with its realm, like hbase/_HOST@EXAMPLE.COM";
    require(config.service_principal.as_deref().is_none_or(is_principal), "servicePrincipal", message)?;
    require(config.keytab.env.is_none(), "keytab", "is not text, so it must be a file or in a Secret")?;
    let are_addresses = config.kdcs.len() <= 16 && config.kdcs.iter().all(|kdc| is_plain(kdc, "._-:[]"));
    require(are_addresses, "kdcs", "must be up to 16 addresses, each HOST or HOST:PORT")
}

#[derive(Clone)]
pub struct Login {
    config: Kerberos,
    pub keytab: String,
    cache_number: Arc<AtomicU64>,
}

impl Login {
    pub fn new(config: &Kerberos) -> Self {
        let keytab = format!("FILE:{}", config.keytab.file.as_deref().unwrap_or_default());
        Self { config: config.clone(), keytab, cache_number: Arc::new(millrace_common::random_id().into()) }
    }

    /// The name of its tickets' cache.
    pub fn cache(&self) -> String {
        format!("MEMORY:millrace-{:x}", self.cache_number.load(Relaxed))
    }

    pub fn principal(&self) -> &str {
        &self.config.principal
    }

    pub fn service_principal(&self) -> Option<&str> {
        self.config.service_principal.as_deref()
    }

    fn realm(&self) -> &str {
        self.principal().rsplit('@').next().unwrap_or_default()
    }

    /// Returns the context and its first token. `usual` is the service's name unless the pipeline gives one.
    async fn begin(&self, usual: &str, host: &str, mechanism: &'static [u8]) -> Result<(Context, Vec<u8>), Error> {
        let service = self.service_principal().map_or_else(|| format!("{usual}/_HOST@{}", self.realm()), String::from);
        let service = service.replace("_HOST", &host.to_lowercase());
        self.with_ticket(service, mechanism, |mut context| context.step(&[]).map(|(token, _)| (context, token))).await
    }

    async fn with_ticket<T: Send + 'static>(
        &self,
        service: String,
        mechanism: &'static [u8],
        then: impl Fn(Context) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let login = self.clone();
        let work = move || {
            realms::declare(login.realm(), &login.config.kdcs).map_err(refused)?;
            let attempt = || {
                let [keytab, cache] = [login.keytab.clone(), login.cache()].map(CString::new);
                let (keytab, cache) = (keytab.map_err(refused)?, cache.map_err(refused)?);
                then(Context::new(login.principal(), &keytab, &cache, &service, mechanism)?)
            };
            match attempt() {
                // With an old ticket at hand, the library hides why it got no new one, and waits before it asks again.
                Err(Error::Refused(cause)) if cause.contains("expired") => {
                    login.cache_number.fetch_add(1, Relaxed);
                    attempt()
                }
                outcome => outcome,
            }
        };
        tokio::task::spawn_blocking(work).await.map_err(refused)?
    }

    /// For another client of the library, which is given [`Self::keytab`] and [`Self::cache`].
    pub async fn log_in(&self) -> Result<(), Error> {
        self.with_ticket(self.principal().into(), gssapi::KERBEROS, |_| Ok(())).await
    }

    /// What follows `Negotiate` in one request's `Authorization`.
    pub async fn spnego_token(&self, host: &str) -> Result<Vec<u8>, Error> {
        // The library's SPNEGO would hide why it has no ticket.
        self.begin("HTTP", host, gssapi::KERBEROS).await?;
        Ok(self.begin("HTTP", host, gssapi::SPNEGO).await?.1)
    }

    /// Returns the client, and its first message.
    pub async fn sasl(&self, service: &str, host: &str) -> Result<(Sasl, Vec<u8>), Error> {
        let (context, token) = self.begin(service, host, gssapi::KERBEROS).await?;
        Ok((Sasl { context, is_established: false, protection: None }, token))
    }
}

fn refused(cause: impl std::fmt::Display) -> Error {
    Error::Refused(cause.to_string())
}

/// A client of SASL's GSSAPI mechanism, as in RFC 4752. It takes the best protection that the server offers.
pub struct Sasl {
    context: Context,
    is_established: bool,
    protection: Option<u8>,
}

impl Sasl {
    pub fn answer(&mut self, challenge: &[u8]) -> Result<Vec<u8>, Error> {
        if !self.is_established {
            let (token, is_established) = self.context.step(challenge)?;
            self.is_established = is_established;
            return Ok(token);
        }
        let offered = self.context.unwrap(challenge)?.first().copied().unwrap_or(0);
        let best = [PRIVACY, INTEGRITY, AUTHENTICATION].into_iter().find(|bit| offered & bit != 0);
        let protection = *self.protection.insert(best.ok_or_else(|| refused("the server offers no protection"))?);
        let largest_message = if protection == AUTHENTICATION { 0 } else { 0xff };
        self.context.wrap(&[protection, largest_message, largest_message, largest_message], false)
    }

    pub fn is_complete(&self) -> bool {
        self.protection.is_some()
    }

    /// Whether all that follows must be wrapped.
    pub fn protects_messages(&self) -> bool {
        self.protection != Some(AUTHENTICATION)
    }

    pub fn wrap(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Error> {
        self.context.wrap(bytes, self.protection == Some(PRIVACY))
    }

    pub fn unwrap(&mut self, bytes: &[u8]) -> Result<Vec<u8>, Error> {
        self.context.unwrap(bytes)
    }
}
