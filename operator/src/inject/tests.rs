use json_patch::PatchOperation;

use super::*;
use crate::testing::{pipeline, settings};

/// The patched pod's spec, and the warnings.
fn inject(spec: &str, path: &str) -> (Value, Vec<String>) {
    let mut raw: Value = yaml::from_str(&format!("{{metadata: {{name: cart}}, spec: {{{spec}}}}}")).unwrap();
    let pod = serde_json::from_value(raw.clone()).unwrap();
    let pipeline = pipeline(&format!("sources: [{{name: a, file: {{paths: ['{path}']}}}}]"));
    let (patch, warnings) = patch(&raw, &pod, &[&pipeline], None, &settings());
    assert!(patch.iter().all(|operation| matches!(operation, PatchOperation::Add(_))));
    json_patch::patch(&mut raw, &patch).unwrap();
    assert!(!has_sidecar(&pod) && has_sidecar(&serde_json::from_value(raw.clone()).unwrap()));
    (raw["spec"].take(), warnings)
}

fn mounted(container: &Value) -> Vec<&str> {
    let mounts = container["volumeMounts"].as_array().into_iter().flatten();
    mounts.map(|mount| mount["name"].as_str().unwrap()).filter(|name| !name.starts_with(PRIVATE)).collect()
}

#[test]
fn a_folder_with_no_volume_gets_one_and_unknown_fields_stay() {
    let (spec, warnings) =
        inject("containers: [{name: app, future: 1}], initContainers: [{name: setup}]", "/var/log/app/*.log");
    for container in [&spec["containers"][0], &spec["initContainers"][0], &spec["initContainers"][1]] {
        assert_eq!(mounted(container), ["millrace-shared-0"]);
    }
    assert_eq!(
        (&spec["initContainers"][0]["name"], &spec["containers"][0]["future"], warnings.len()),
        (&json!("millrace"), &json!(1), 0)
    );
}

#[test]
fn only_volumes_that_hold_no_secret_and_nothing_of_the_node_are_shared() {
    for (volume, is_shared) in [
        ("emptyDir: {}", true),
        ("persistentVolumeClaim: {claimName: c}", true),
        ("secret: {secretName: s}", false),
        ("projected: {sources: []}", false),
        ("hostPath: {path: /}", false),
    ] {
        let pod = format!(
            "containers: [{{name: app, volumeMounts: [{{name: v, mountPath: /data}}]}}], volumes: [{{name: v, {volume}}}]"
        );
        let (spec, warnings) = inject(&pod, "/data/logs/*");
        assert_eq!(
            (mounted(&spec["initContainers"][0]) == ["v"], warnings.is_empty()),
            (is_shared, is_shared),
            "{volume}"
        );
    }
}

#[test]
fn a_folder_that_the_application_needs_is_never_covered() {
    for (container, path) in
        [("name: app", "/app/*.log"), ("name: app, command: [/opt/shop/bin/run]", "/opt/shop/*.log")]
    {
        let (spec, warnings) = inject(&format!("containers: [{{{container}}}]"), path);
        assert!(mounted(&spec["containers"][0]).is_empty() && warnings[0].contains("mount one yourself"));
    }
}

#[test]
fn the_sidecar_ends_before_a_mesh_proxy_and_keeps_a_pod_guaranteed() {
    let limits = "resources: {limits: {cpu: '1', memory: 1Gi}}";
    let pod = format!(
        "containers: [{{name: app, {limits}}}], initContainers: [{{name: proxy, restartPolicy: Always, {limits}}}]"
    );
    let sidecar = &inject(&pod, "/logs/*").0["initContainers"][1];
    assert_eq!(
        (&sidecar["name"], &sidecar["resources"]["requests"]),
        (&json!("millrace"), &sidecar["resources"]["limits"])
    );
    assert_eq!(sidecar["resources"]["limits"]["cpu"], "50m");
}

#[test]
fn a_pipelines_text_is_not_expanded_by_kubernetes() {
    let (spec, _) = inject("containers: [{name: app}]", "/logs/$(MILLRACE_POD_NAME).log");
    assert!(spec["initContainers"][0]["env"][4]["value"].as_str().unwrap().contains("/logs/$$(MILLRACE_POD_NAME).log"));
}

#[test]
fn a_sidecar_that_pipelines_share_has_what_each_asks_for() {
    let asking =
        |resources| pipeline(&format!("sources: [{{name: a, stdout: {{}}}}], sidecar: {{resources: {{{resources}}}}}"));
    let small = asking("requests: {cpu: 50m, memory: 16Mi}, limits: {cpu: 100m, memory: 16Mi}");
    let large = asking("requests: {cpu: 200m}, limits: {memory: 512Mi}");
    for both in [[&small, &large], [&large, &small]] {
        assert_eq!(
            json!(resources(&PodSpec::default(), &both, &settings())),
            json!({"requests": {"cpu": "200m", "memory": "16Mi"}, "limits": {"memory": "512Mi"}})
        );
    }
}
