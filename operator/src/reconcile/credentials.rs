//! Issues and renews what a pipeline's pods prove themselves with: the hop's certificates and the pod log token.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use millrace_crds::{LogPipeline, StdoutMode};

use super::{
    children::Change,
    context::{Context, PipelineState},
};
use crate::{
    error::Error,
    kinds::Kind,
    log_access, names,
    pki::{self, Bundle, CertificateRequest, Identity},
    requirements::reads_stdout,
};

/// What a pipeline's Secret was last seen to hold.
#[derive(Clone)]
pub struct Trust {
    pub ca_certificate: String,
    agent_ca: Option<String>,
}

pub async fn ensure_certificates(
    context: &Context,
    pipeline: &LogPipeline,
    state: &mut PipelineState,
) -> Result<(Trust, Change), Error> {
    let name = names::main(pipeline);
    let now = Timestamp::now();
    let agent = context.agent.state().await;
    let uses_agent = context.settings.agent.enabled && pipeline.for_agent().is_some();
    // While the agent's Secret cannot be read, the agents that are trusted stay so.
    let agent_ca =
        |trusted: Option<&str>| agent.ca_certificate.clone().or(trusted.map(Into::into)).filter(|_| uses_agent);
    let cached = context.children.get(Kind::Secret, &name, pipeline);
    let is_due = cached.is_some_and(|secret| pki::is_due(secret.annotations(), now));
    if let Some(trust) = &state.trust
        && !is_due
        && trust.agent_ca == agent_ca(trust.agent_ca.as_deref())
        && context.children.is_unchanged(Kind::Secret, &name, pipeline, &state.applied)
    {
        return Ok((trust.clone(), Change::Unchanged));
    }

    let secret = names::api::<Secret>(&context.client, pipeline).get_opt(&name).await?;
    let old = secret.as_ref().and_then(Bundle::from_secret);
    let own = secret.filter(|secret| is_owned_by(secret, pipeline));
    let agent_ca = agent_ca(old.as_ref().and_then(Bundle::trusted_agent));
    let bundle = match &old {
        Some(old) if own.is_some() && !old.is_due(now) => old.clone(),
        _ => Bundle::issue(old.as_ref(), &requests(pipeline), context.settings.certificate_lifetime.0, now)?,
    };
    let bundle = bundle.trusting_agent(agent_ca.as_deref());
    let change = match own {
        Some(secret) if old.as_ref() == Some(&bundle) => {
            state.applied.accept(Kind::Secret, &secret.metadata);
            Change::Unchanged
        }
        _ => {
            let secret = bundle.to_secret(names::metadata(pipeline, name));
            context.children.apply(&secret.into(), pipeline, &mut state.applied).await?
        }
    };
    let trust = Trust { ca_certificate: bundle.ca_certificate().into(), agent_ca };
    Ok((state.trust.insert(trust).clone(), change))
}

fn requests(pipeline: &LogPipeline) -> [CertificateRequest; 2] {
    [
        CertificateRequest { identity: Identity::Aggregator, host: Some(names::hop_host(pipeline)) },
        CertificateRequest { identity: Identity::Sidecar, host: None },
    ]
}

/// By this very pipeline, and not by an earlier one of its name.
fn is_owned_by(secret: &Secret, pipeline: &LogPipeline) -> bool {
    names::is_managed(&secret.metadata, pipeline)
        && secret.owner_references().iter().any(|owner| Some(&owner.uid) == pipeline.metadata.uid.as_ref())
}

pub async fn ensure_log_access(
    context: &Context,
    pipeline: &LogPipeline,
    state: &mut PipelineState,
) -> Result<(), Error> {
    let name = names::log_access(pipeline);
    if !reads_stdout(pipeline) {
        for kind in log_access::KINDS {
            context.children.delete(kind, &name, pipeline, &mut state.applied).await?;
        }
        return Ok(());
    }
    let secret = context.children.get(Kind::Secret, &name, pipeline);
    // A token is renewed whether or not a pod uses it now, since the next Job's may come at any time.
    let is_needed = secret.is_some() || state.coverage.stdout.contains(&StdoutMode::LogApi);
    let is_complete = log_access::KINDS.iter().all(|&kind| context.children.get(kind, &name, pipeline).is_some());
    let is_due = secret.is_some_and(|secret| pki::is_due(secret.annotations(), Timestamp::now()));
    if is_needed && (is_due || !is_complete) {
        log_access::grant(&context.client, &context.settings, pipeline).await?;
    }
    Ok(())
}
