//! What a `ClusterLogPipeline` must meet beyond the rules for every pipeline.

use millrace_crds::{
    Collector, LogPipelineSpec, Source,
    validation::{At, Checked, require},
};

pub fn checks(spec: &LogPipelineSpec) -> Vec<Checked> {
    let Some(scope) = &spec.cluster else { return Vec::new() };
    let mut checks = vec![
        crate::selector_terms(&scope.namespace_selector).at("spec.namespaceSelector"),
        require(
            spec.sidecar.resources.is_none(),
            "spec.sidecar",
            "has no use, as a ClusterLogPipeline has no sidecars",
        ),
        // Its autoscaler can only scale the workload itself, and would take volumes away before they are drained.
        require(
            spec.aggregator.autoscaling.is_none() || spec.aggregator.storage.is_none(),
            "spec.aggregator.autoscaling",
            "cannot go with storage in a ClusterLogPipeline; set replicas, or remove storage",
        ),
    ];
    checks.extend(spec.sources.iter().enumerate().map(|(at, it)| source(it).at(format_args!("spec.sources[{at}]"))));
    checks
}

fn source(source: &Source) -> Checked {
    // One without exactly one kind has been reported already.
    let Ok(kind) = source.kind() else { return Ok(()) };
    if let Some(stdout) = &source.stdout {
        let message = "cannot be sidecar, as a ClusterLogPipeline reads through the node agent";
        return require(stdout.collector != Collector::Sidecar, "stdout.collector", message);
    }
    let remedy = if source.listener().is_some() { "set listenOn: aggregator" } else { "use a LogPipeline" };
    let message = format!("needs a sidecar, and a ClusterLogPipeline has none; {remedy}");
    require(!source.runs_on_sidecar(), kind.name(), message)
}

#[cfg(test)]
mod tests {
    use millrace_crds::{validation::Platform, yaml};

    const STDOUT: &str = "sources: [{name: a, stdout: {}}]";

    fn wrong_fields(kind: &str, name: &str, spec: &str) -> Vec<String> {
        let text = format!(
            "{{apiVersion: millrace.dev/v1alpha1, kind: {kind}, metadata: {{name: {name}}},
              spec: {{sinks: [{{name: out, console: {{}}}}], {spec}}}}}"
        );
        let (_, pipeline) = yaml::parse(&text).unwrap().remove(0);
        crate::problems(&pipeline, Platform::Cluster).into_iter().map(|problem| problem.field).collect()
    }

    #[test]
    fn it_takes_only_what_needs_no_sidecar() {
        for (spec, expected) in [
            (STDOUT, None),
            ("sources: [{name: a, http: {port: 8888, listenOn: aggregator}}]", None),
            ("sources: [{name: a, http: {port: 8888}}]", Some("spec.sources[0].http")),
            ("sources: [{name: a, file: {paths: [/logs/a]}}]", Some("spec.sources[0].file")),
            ("sources: [{name: a, stdout: {collector: sidecar}}]", Some("spec.sources[0].stdout.collector")),
            (&format!("{STDOUT}, sidecar: {{resources: {{}}}}"), Some("spec.sidecar")),
            (
                &format!("{STDOUT}, namespaceSelector: {{matchExpressions: [{{key: a, operator: In}}]}}"),
                Some("spec.namespaceSelector.matchExpressions[0].values"),
            ),
            (
                &format!("{STDOUT}, aggregator: {{autoscaling: {{maxReplicas: 4}}, storage: {{size: 1Gi}}}}"),
                Some("spec.aggregator.autoscaling"),
            ),
        ] {
            assert_eq!(wrong_fields("ClusterLogPipeline", "all", spec), Vec::from_iter(expected), "{spec}");
        }
    }

    #[test]
    fn its_objects_names_fit_and_cannot_be_taken() {
        assert!(wrong_fields("ClusterLogPipeline", &"a".repeat(31), STDOUT).is_empty());
        assert_eq!(wrong_fields("ClusterLogPipeline", &"a".repeat(32), STDOUT), ["metadata.name"]);
        let spec = format!("selector: {{}}, {STDOUT}");
        assert!(wrong_fields("LogPipeline", "cluster-all", &spec).is_empty());
        assert_eq!(wrong_fields("LogPipeline", "cluster--all", &spec), ["metadata.name"]);
    }
}
