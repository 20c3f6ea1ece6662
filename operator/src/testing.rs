use millrace_crds::{LogPipeline, validation::Platform, yaml};

use crate::Settings;

pub fn settings() -> Settings {
    yaml::from_str(
        "{namespace: system, name: millrace, webhookPort: 9443, image: millrace, imagePullPolicy: Never, imagePullSecrets: [],
          sidecarResources: {requests: {cpu: 5m, memory: 16Mi}, limits: {memory: 128Mi}}, aggregatorResources: {},
          aggregatorPodSecurityContext: {}, nodeLogFolder: /var/log/pods, networkPolicies: true, certificateLifetime: 90d}",
    )
    .unwrap()
}

/// `spec` is the inside of a YAML flow map. It goes through admission's checks.
pub fn pipeline(spec: &str) -> LogPipeline {
    let sinks = if spec.contains("sinks:") { "" } else { "sinks: [{name: out, console: {}}]," };
    let heading =
        "apiVersion: millrace.dev/v1alpha1\nkind: LogPipeline\nmetadata: {name: logs, namespace: shop, uid: u}";
    let (_, pipeline) = yaml::parse(&format!("{heading}\nspec: {{selector: {{}}, {sinks} {spec}}}")).unwrap().remove(0);
    assert_eq!(millrace_validation::problems(&pipeline, Platform::Cluster), []);
    pipeline
}
