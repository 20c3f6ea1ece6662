//! TLS settings that follow their files: each new connection gets what the files hold now.

use millrace_common::{credential, lock};
use millrace_crds::Credential;
use rustls::{
    ClientConfig, RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::WebPkiClientVerifier,
};
use std::{
    io,
    path::Path,
    sync::{Arc, Mutex},
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{Duplex, HANDSHAKE_TIME, Stream, with_timeout};

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error(transparent)]
    Unreadable(#[from] credential::CredentialError),
    #[error("the TLS {0} is not in PEM form")]
    NotPem(&'static str),
    #[error("unusable TLS certificate or key: {0}")]
    Unusable(String),
}

#[expect(deprecated, reason = "kube and reqwest use ring, and one crypto library is enough")]
fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}

fn unusable(error: impl ToString) -> TlsError {
    TlsError::Unusable(error.to_string())
}

/// The certificate authorities that the other side must be signed by, and our own certificate and key.
#[derive(Clone)]
pub struct Tls {
    sources: Arc<[Option<Credential>; 3]>,
    server: Arc<Cached<ServerConfig>>,
    client: Arc<Cached<ClientConfig>>,
}

type Pems = [Option<String>; 3];
type Cached<T> = Mutex<Option<(Pems, Arc<T>)>>;

impl Tls {
    pub fn new(ca: Option<Credential>, identity: Option<(Credential, Credential)>) -> Self {
        let (certificate, key) = identity.unzip();
        Self { sources: [ca, certificate, key].into(), server: Arc::default(), client: Arc::default() }
    }

    /// Mutual TLS from `ca.crt`, `tls.crt` and `tls.key`, as in a Kubernetes Secret.
    pub fn mutual(folder: &Path) -> Self {
        let file =
            |name| Credential { file: Some(folder.join(name).to_string_lossy().into()), ..Credential::default() };
        Self::new(Some(file("ca.crt")), Some((file("tls.crt"), file("tls.key"))))
    }

    fn current<T>(&self, cached: &Cached<T>, build: fn(&Pems) -> Result<T, TlsError>) -> Result<Arc<T>, TlsError> {
        let [ca, certificate, key] = self.sources.each_ref().map(|it| it.as_ref().map(credential::read).transpose());
        let pems = [ca?, certificate?, key?];
        let mut cached = lock(cached);
        if let Some((_, config)) = cached.as_ref().filter(|(known, _)| *known == pems) {
            return Ok(config.clone());
        }
        let config = Arc::new(build(&pems)?);
        *cached = Some((pems, config.clone()));
        Ok(config)
    }

    pub fn acceptor(&self) -> Result<TlsAcceptor, TlsError> {
        self.current(&self.server, |[ca, certificate, key]| {
            server_config(ca.as_deref(), certificate.as_deref().unwrap_or_default(), key.as_deref().unwrap_or_default())
        })
        .map(TlsAcceptor::from)
    }

    pub fn connector(&self) -> Result<TlsConnector, TlsError> {
        self.current(&self.client, |[ca, certificate, key]| {
            let builder = ClientConfig::builder_with_provider(provider())
                .with_safe_default_protocol_versions()
                .map_err(unusable)?
                .with_root_certificates(roots(ca.as_deref().unwrap_or_default())?);
            match certificate.as_deref().zip(key.as_deref()) {
                Some((chain, key)) => {
                    builder.with_client_auth_cert(certificates(chain)?, private_key(key)?).map_err(unusable)
                }
                None => Ok(builder.with_no_client_auth()),
            }
        })
        .map(TlsConnector::from)
    }

    pub async fn accept(&self, stream: impl Duplex + 'static) -> io::Result<Stream> {
        let acceptor = self.acceptor().map_err(io::Error::other)?;
        Ok(Box::new(with_timeout(HANDSHAKE_TIME, acceptor.accept(stream)).await?))
    }

    /// As [`Self::accept`], and offers HTTP/2, without which gRPC's clients do not go on.
    pub async fn accept_http(&self, stream: impl Duplex + 'static) -> io::Result<Stream> {
        let mut config = ServerConfig::clone(self.acceptor().map_err(io::Error::other)?.config());
        config.alpn_protocols = vec!["h2".into(), "http/1.1".into()];
        Ok(Box::new(with_timeout(HANDSHAKE_TIME, TlsAcceptor::from(Arc::new(config)).accept(stream)).await?))
    }

    pub async fn connect(&self, host: &str, stream: impl Duplex + 'static) -> io::Result<Stream> {
        let name = ServerName::try_from(host.trim_end_matches('.').to_owned()).map_err(io::Error::other)?;
        let connector = self.connector().map_err(io::Error::other)?;
        Ok(Box::new(with_timeout(HANDSHAKE_TIME, connector.connect(name, stream)).await?))
    }
}

/// With a `ca`, clients need a certificate from it.
pub fn server_config(ca: Option<&str>, chain: &str, key: &str) -> Result<ServerConfig, TlsError> {
    let builder =
        ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions().map_err(unusable)?;
    let builder = match ca {
        Some(ca) => {
            let verifier =
                WebPkiClientVerifier::builder_with_provider(roots(ca)?.into(), provider()).build().map_err(unusable)?;
            builder.with_client_cert_verifier(verifier)
        }
        None => builder.with_no_client_auth(),
    };
    builder.with_single_cert(certificates(chain)?, private_key(key)?).map_err(unusable)
}

pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let all = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    all.ok().filter(|all| !all.is_empty()).ok_or(TlsError::NotPem("certificate"))
}

fn private_key(pem: &str) -> Result<PrivateKeyDer<'static>, TlsError> {
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|_| TlsError::NotPem("key"))
}

fn roots(pem: &str) -> Result<RootCertStore, TlsError> {
    let mut store = RootCertStore::empty();
    certificates(pem)?.into_iter().try_for_each(|certificate| store.add(certificate)).map_err(unusable)?;
    Ok(store)
}
