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

pub async fn ensure_certificates(
    context: &Context,
    pipeline: &LogPipeline,
    state: &mut PipelineState,
) -> Result<Change, Error> {
    let name = names::main(pipeline);
    let now = Timestamp::now();
    let cached = context.children.get(Kind::Secret, &name, pipeline);
    let is_due = cached.is_some_and(|secret| pki::is_due(secret.annotations(), now));
    if !is_due && context.children.is_unchanged(Kind::Secret, &name, pipeline, &state.applied) {
        return Ok(Change::Unchanged);
    }
    let secret = names::api::<Secret>(&context.client, pipeline).get_opt(&name).await?;
    let old = secret.as_ref().and_then(Bundle::from_secret);
    if let Some(secret) = &secret
        && is_owned_by(secret, pipeline)
        && old.as_ref().is_some_and(|old| !old.is_due(now))
    {
        state.applied.accept(Kind::Secret, &secret.metadata);
        return Ok(Change::Unchanged);
    }
    let requests = [
        CertificateRequest { identity: Identity::Aggregator, host: Some(names::hop_host(pipeline)) },
        CertificateRequest { identity: Identity::Sidecar, host: None },
    ];
    let bundle = Bundle::issue(old.as_ref(), &requests, context.settings.certificate_lifetime.0, now)?;
    let secret = bundle.to_secret(names::metadata(pipeline, name));
    context.children.apply(&secret.into(), pipeline, &mut state.applied).await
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
