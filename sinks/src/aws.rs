//! AWS Signature Version 4, with a key from the pipeline or with the identity of the pod or process.

use bytes::Bytes;
use millrace_common::{credential, error_chain};
use millrace_crds::{
    AccessKey, AwsSigning,
    validation::{Checked, require},
};
use reqsign_aws_v4::{
    AssumeRoleWithWebIdentityCredentialProvider, Credential, ECSCredentialProvider, EnvCredentialProvider,
    PercentEncodingMode, RequestSigner, constants::X_AMZ_CONTENT_SHA_256,
};
use reqsign_core::{Context, FileRead, HttpSend, OsEnv, ProvideCredential, SignRequest, crypto::CryptoProvider};
use ring::{digest, hmac};
use std::time::Duration;

use crate::contract::{ErrorKind, RequestError, SetupError};

const IDENTITY_TIMEOUT: Duration = Duration::from_secs(10);
const NO_IDENTITY: &str = "there is no AWS identity; give the sink credentials, or in a cluster set \
    aggregator.serviceAccountName to an account that has a role";

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    S3,
    OpenSearch,
}

pub fn validate(config: &AwsSigning) -> Checked {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_".contains(&byte);
    let is_name = |region: &String| (1..=63).contains(&region.len()) && region.bytes().all(is_plain);
    require(config.region.iter().all(is_name), "region", "must be a name like eu-west-1")
}

pub fn region(config: &AwsSigning) -> String {
    config.region.clone().or_else(|| std::env::var("AWS_REGION").ok()).unwrap_or("us-east-1".into())
}

pub struct Signer {
    service: Service,
    key: Option<AccessKey>,
    context: Context,
    signer: RequestSigner,
    /// It keeps the identity's credentials until they are about to expire.
    identity: reqsign_core::Signer<Credential>,
}

impl Signer {
    pub fn new(config: &AwsSigning, service: Service) -> Result<Self, SetupError> {
        let client = reqwest::Client::builder().no_proxy().timeout(IDENTITY_TIMEOUT).build();
        let client = client.map_err(|error| SetupError::Unusable(error_chain(&error)))?;
        let context =
            Context::new().with_env(OsEnv).with_file_read(Files).with_http_send(Http(client)).with_crypto(Ring);
        let region = region(config);
        let signer = || match service {
            Service::S3 => RequestSigner::new("s3", &region),
            Service::OpenSearch => {
                RequestSigner::new("es", &region).with_percent_encoding_mode(PercentEncodingMode::Double)
            }
        };
        let identity = reqsign_core::Signer::new(context.clone(), Identity { region: region.clone() }, signer());
        Ok(Self { service, key: config.credentials.clone(), context, signer: signer(), identity })
    }

    async fn credential(&self) -> Result<Credential, RequestError> {
        let Some(key) = &self.key else {
            return self
                .identity
                .credential_for(None)
                .await
                .map_err(|error| ErrorKind::Unavailable.because(error_chain(&error)));
        };
        let read = |part| {
            credential::read(part).map(|text| text.trim().to_owned()).map_err(|it| ErrorKind::Unavailable.because(it))
        };
        let access_key_id = read(&key.access_key_id)?;
        Ok(Credential { access_key_id, secret_access_key: read(&key.secret_access_key)?, ..Credential::default() })
    }

    pub async fn sign(&self, request: &mut reqwest::Request, body: &[Bytes]) -> Result<(), RequestError> {
        let cannot_sign =
            |error: &dyn std::error::Error| ErrorKind::Failed.because(format_args!("cannot sign: {error}"));
        // As it is signed, so that no server need agree on what these stand for.
        let query = request.url().query().map(|query| query.replace('*', "%2A").replace('+', "%20"));
        request.url_mut().set_query(query.as_deref());
        // TLS protects the body, and S3 lets that do.
        let hash = if self.service == Service::S3 && request.url().scheme() == "https" {
            "UNSIGNED-PAYLOAD".into()
        } else {
            let mut hash = digest::Context::new(&digest::SHA256);
            body.iter().for_each(|part| hash.update(part));
            hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect::<String>()
        };
        let head = http::Request::builder().method(request.method()).uri(request.url().as_str());
        let (mut head, ()) =
            head.header(X_AMZ_CONTENT_SHA_256, hash).body(()).map_err(|error| cannot_sign(&error))?.into_parts();
        let credential = self.credential().await?;
        let signed = self.signer.sign_request(&self.context, &mut head, Some(&credential), None).await;
        signed.map_err(|error| cannot_sign(&error))?;
        request.headers_mut().extend(head.headers);
        Ok(())
    }
}

/// What the environment names: a key, a web identity (IRSA), or an agent (EKS Pod Identity, ECS). The node's own role is
/// not looked for, since any author of a pipeline would then have it.
#[derive(Debug)]
struct Identity {
    region: String,
}

impl ProvideCredential for Identity {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> reqsign_core::Result<Option<Credential>> {
        if let Some(key) = EnvCredentialProvider::new().provide_credential(context).await? {
            return Ok(Some(key));
        }
        if context.env_var("AWS_WEB_IDENTITY_TOKEN_FILE").is_some() {
            let provider = AssumeRoleWithWebIdentityCredentialProvider::new().with_region(self.region.clone());
            return provider.with_regional_sts_endpoint().provide_credential(context).await;
        }
        let found = ECSCredentialProvider::new().provide_credential(context).await?;
        found.map(Some).ok_or_else(|| reqsign_core::Error::config_invalid(NO_IDENTITY))
    }
}

#[derive(Debug)]
struct Files;

impl FileRead for Files {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        Ok(tokio::fs::read(path).await?)
    }
}

#[derive(Debug)]
struct Http(reqwest::Client);

impl HttpSend for Http {
    async fn http_send(&self, request: http::Request<Bytes>) -> reqsign_core::Result<http::Response<Bytes>> {
        let exchange = async {
            let response = self.0.execute(request.try_into()?).await?;
            let status = response.status();
            let mut answer = http::Response::new(response.bytes().await?);
            *answer.status_mut() = status;
            Ok(answer)
        };
        // The URL may hold the token.
        exchange
            .await
            .map_err(|error: reqwest::Error| reqsign_core::Error::unexpected(error_chain(&error.without_url())))
    }
}

#[derive(Debug)]
struct Ring;

fn sized<const N: usize>(hash: impl AsRef<[u8]>) -> reqsign_core::Result<[u8; N]> {
    Ok(hash.as_ref().try_into().expect("each algorithm has one length"))
}

impl CryptoProvider for Ring {
    fn sha1(&self, input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> reqsign_core::Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }
}
