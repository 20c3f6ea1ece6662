//! The agents' one certificate, from a certificate authority that signs nothing else.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::{Agent, require_own};
use crate::{
    agent,
    error::Error,
    pki::{Bundle, CertificateRequest, Identity},
};

/// Issues or renews it, and returns the certificate of its CA.
pub async fn ensure(agent: &Agent) -> Result<String, Error> {
    let name = agent::name(&agent.settings);
    let secret = agent.api::<Secret>().get_opt(&name).await?;
    if let Some(secret) = &secret {
        require_own::<Secret>(&secret.metadata)?;
    }
    let now = Timestamp::now();
    let old = match secret.as_ref().and_then(Bundle::from_secret) {
        Some(bundle) if !bundle.is_due(now) => return Ok(bundle.ca_certificate().into()),
        old => old,
    };
    let request = CertificateRequest { identity: Identity::Agent, host: None };
    let bundle = Bundle::issue(old.as_ref(), &[request], agent.settings.certificate_lifetime.0, now)?;
    agent.apply(&bundle.to_secret(agent::metadata(name, &agent.settings))).await?;
    Ok(bundle.ca_certificate().into())
}
