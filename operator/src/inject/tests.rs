use json_patch::PatchOperation;
use millrace_crds::yaml;

use super::*;
use crate::testing::{pipeline, settings};

fn raw_pod(spec: &str) -> Value {
    yaml::from_str(&format!("{{metadata: {{name: cart}}, spec: {{{spec}}}}}")).unwrap()
}

fn typed(raw: &Value) -> Pod {
    serde_json::from_value(raw.clone()).unwrap()
}

/// The patched pod's spec, and the warnings.
fn inject(spec: &str, path: &str) -> (Value, Vec<String>) {
    let mut raw = raw_pod(spec);
    assert!(!has_sidecar(&typed(&raw)));
    let pipeline = pipeline(&format!("sources: [{{name: a, file: {{paths: ['{path}']}}}}]"));
    let Mutation { patch, warnings } = with_sidecar(&raw, &typed(&raw), &[&pipeline], None, &settings());
    assert!(patch.iter().all(|operation| matches!(operation, PatchOperation::Add(_))));
    json_patch::patch(&mut raw, &patch).unwrap();
    assert!(has_sidecar(&typed(&raw)));
    (raw["spec"].take(), warnings)
}

fn shared_mounts(container: &Value) -> Vec<&str> {
    let mounts = container["volumeMounts"].as_array().into_iter().flatten();
    let names = mounts.map(|mount| mount["name"].as_str().unwrap());
    names.filter(|name| !name.starts_with(sidecar::VOLUME_PREFIX)).collect()
}

#[test]
fn a_folder_with_no_volume_gets_one_and_unknown_fields_stay() {
    let (spec, warnings) =
        inject("containers: [{name: app, future: 1}], initContainers: [{name: setup}]", "/var/log/app/*.log");
    for container in [&spec["containers"][0], &spec["initContainers"][0], &spec["initContainers"][1]] {
        assert_eq!(shared_mounts(container), ["millrace-shared-0"]);
    }
    assert_eq!(spec["initContainers"][0]["name"], "millrace");
    assert_eq!(spec["containers"][0]["future"], 1);
    assert!(warnings.is_empty(), "{warnings:?}");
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
        let container = "{name: app, volumeMounts: [{name: v, mountPath: /data}]}";
        let pod = format!("containers: [{container}], volumes: [{{name: v, {volume}}}]");
        let (spec, warnings) = inject(&pod, "/data/logs/*");
        assert_eq!(shared_mounts(&spec["initContainers"][0]) == ["v"], is_shared, "{volume}");
        assert_eq!(warnings.is_empty(), is_shared, "{volume}");
    }
}

#[test]
fn a_folder_that_the_application_needs_is_never_covered() {
    for (container, path) in
        [("name: app", "/app/*.log"), ("name: app, command: [/opt/shop/bin/run]", "/opt/shop/*.log")]
    {
        let (spec, warnings) = inject(&format!("containers: [{{{container}}}]"), path);
        assert!(shared_mounts(&spec["containers"][0]).is_empty());
        assert!(warnings[0].contains("mount one yourself"));
    }
}

#[test]
fn the_sidecar_ends_before_a_mesh_proxy_and_keeps_a_pod_guaranteed() {
    let limits = "resources: {limits: {cpu: '1', memory: 1Gi}}";
    let pod = format!(
        "containers: [{{name: app, {limits}}}], initContainers: [{{name: proxy, restartPolicy: Always, {limits}}}]"
    );
    let (spec, _) = inject(&pod, "/logs/*");
    let sidecar = &spec["initContainers"][1];
    assert_eq!(sidecar["name"], "millrace");
    assert_eq!(sidecar["resources"]["requests"], sidecar["resources"]["limits"]);
    assert_eq!(sidecar["resources"]["limits"]["cpu"], "50m");
}

#[test]
fn a_pipelines_text_is_not_expanded_by_kubernetes() {
    let (spec, _) = inject("containers: [{name: app}]", "/logs/$(MILLRACE_POD_NAME).log");
    let injection = spec["initContainers"][0]["env"][4]["value"].as_str().unwrap();
    assert!(injection.contains("/logs/$$(MILLRACE_POD_NAME).log"));
}

#[test]
fn a_sidecar_that_pipelines_share_has_what_each_asks_for() {
    let asking =
        |resources| pipeline(&format!("sources: [{{name: a, stdout: {{}}}}], sidecar: {{resources: {{{resources}}}}}"));
    let small = asking("requests: {cpu: 50m, memory: 16Mi}, limits: {cpu: 100m, memory: 16Mi}");
    let large = asking("requests: {cpu: 200m}, limits: {memory: 512Mi}");
    for both in [[&small, &large], [&large, &small]] {
        assert_eq!(
            json!(resources::for_sidecar(&PodSpec::default(), &both, &settings())),
            json!({"requests": {"cpu": "200m", "memory": "16Mi"}, "limits": {"memory": "512Mi"}})
        );
    }
}

#[test]
fn pods_that_cannot_have_a_sidecar_are_recognised() {
    for (spec, expected) in [
        ("containers: [{name: app}]", None),
        ("containers: [{name: app}], os: {name: windows}", Some(Obstacle::Windows)),
        ("containers: [{name: app}], nodeSelector: {kubernetes.io/os: windows}", Some(Obstacle::Windows)),
        ("containers: [{name: millrace}]", Some(Obstacle::ContainerNameTaken)),
        ("containers: [{name: app}], volumes: [{name: millrace-own-data}]", Some(Obstacle::VolumeNameTaken)),
    ] {
        assert_eq!(obstacle(&typed(&raw_pod(spec))), expected, "{spec}");
    }
}
