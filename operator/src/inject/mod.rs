//! The patch that gives a pod its sidecar. It only adds, so fields that this release does not know are safe.

mod folders;

use k8s_openapi::api::core::v1::{Container, Pod, PodSpec};
use kube::ResourceExt;
use millrace_crds::*;
use millrace_sources::file::glob::PathGlob;
use serde_json::{Value, json};
use std::{collections::BTreeMap, path::Path};

use crate::{Settings, log_access, names, pki};

/// Volumes that only the sidecar may mount. The chart's admission policy holds later containers to that too.
const PRIVATE: &str = "millrace-own-";
const SIDECAR_LABEL: &str = "millrace.dev/sidecar";
const NOBODY: i64 = 65532;

pub fn has_opted_out(labels: &BTreeMap<String, String>, annotations: &BTreeMap<String, String>) -> bool {
    [labels, annotations].iter().any(|map| map.get(INJECT).is_some_and(|value| value.eq_ignore_ascii_case("false")))
}

fn containers(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.init_containers.iter().flatten().chain(&spec.containers)
}

pub fn has_sidecar(pod: &Pod) -> bool {
    let is_ours =
        |container: &Container| container.env.iter().flatten().any(|variable| variable.name == INJECTION_VARIABLE);
    pod.spec.iter().flat_map(containers).any(is_ours)
}

/// Why a pod that matches cannot have a sidecar.
pub fn obstacle(pod: &Pod) -> Option<&'static str> {
    let spec = pod.spec.as_ref()?;
    let is_windows = spec.os.as_ref().is_some_and(|os| os.name == "windows")
        || spec
            .node_selector
            .as_ref()
            .and_then(|labels| labels.get("kubernetes.io/os"))
            .is_some_and(|os| os == "windows");
    let mounted =
        containers(spec).flat_map(|container| container.volume_mounts.iter().flatten()).map(|mount| &mount.name);
    let mut volumes = spec.volumes.iter().flatten().map(|volume| &volume.name).chain(mounted);
    [
        (is_windows, "it runs on Windows"),
        (pod.annotations().contains_key("kubernetes.io/config.mirror"), "it is a static pod"),
        (containers(spec).any(|container| container.name == SIDECAR_CONTAINER), "it has a container named millrace"),
        (
            volumes.any(|name| name.starts_with(PRIVATE) || name.starts_with(folders::VOLUME)),
            "it uses a volume name that is kept for the sidecar",
        ),
    ]
    .into_iter()
    .find_map(|(holds, reason)| holds.then_some(reason))
}

pub fn reads_stdout(pipeline: &LogPipeline) -> bool {
    pipeline.spec.sources.iter().any(|source| source.stdout.is_some())
}

fn file_globs(pipeline: &LogPipeline) -> impl Iterator<Item = PathGlob> {
    let paths = pipeline.spec.sources.iter().filter_map(|source| source.file.as_ref()).flat_map(|file| &file.paths);
    paths.filter_map(|path| PathGlob::new(path, Path::new("/")).ok())
}

/// What a pipeline needs of a pod's spec, which cannot change once the pod exists.
pub fn needs(pipeline: &LogPipeline) -> Vec<String> {
    let secrets = names::mount_credentials(&mut pipeline.sidecar_sources().sources, &mut []);
    let mut needs: Vec<_> = file_globs(pipeline).map(|glob| format!("the folder {}", glob.base.display())).collect();
    needs.extend(reads_stdout(pipeline).then(|| "stdout".into()));
    needs.extend(secrets.into_iter().map(|(secret, key)| format!("the key {key} of the Secret {secret}")));
    needs.extend(
        pipeline.spec.sidecar.resources.as_ref().map(|resources| format!("the resources {}", json!(resources))),
    );
    needs.sort();
    needs.dedup();
    needs
}

/// The first of `needed` that a pod which was given `given` lacks.
pub fn unmet<'a>(needed: &'a [String], given: &[String]) -> Option<&'a String> {
    let covers = |given: &String, need: &str| {
        given == need || given.starts_with("the folder ") && need.starts_with(&format!("{given}/"))
    };
    needed.iter().find(|need| !given.iter().any(|given| covers(given, need)))
}

/// Additions to one pod, as a JSON patch.
struct Patch<'a> {
    pod: &'a Value,
    operations: Vec<Value>,
    made: Vec<String>,
}

impl Patch<'_> {
    /// Adds `value` under `key` to the list or map at `parent`, which is made if the pod has none.
    fn add(&mut self, parent: &str, key: &str, value: Value) {
        if self.pod.pointer(parent).is_none_or(Value::is_null) && !self.made.iter().any(|made| made == parent) {
            let empty = if key == "-" || key.parse::<usize>().is_ok() { json!([]) } else { json!({}) };
            self.operations.push(json!({"op": "add", "path": parent, "value": empty}));
            self.made.push(parent.into());
        }
        self.operations.push(json!({"op": "add", "path": format!("{parent}/{}", key.replace('~', "~0").replace('/', "~1")), "value": value}));
    }

    fn finish(self) -> json_patch::Patch {
        serde_json::from_value(self.operations.into()).expect("additions are valid operations")
    }
}

/// Only says on the pod why it has no sidecar.
pub fn refusal(raw: &Value, reason: &str) -> json_patch::Patch {
    let mut patch = Patch { pod: raw, operations: Vec::new(), made: Vec::new() };
    patch.add("/metadata/annotations", NOT_INJECTED, format!("{reason:.500}").into());
    patch.finish()
}

/// One sidecar for all of `pipelines`. `raw` is `pod` as it came. Also returns what its author should be told.
pub fn patch(
    raw: &Value,
    pod: &Pod,
    pipelines: &[&LogPipeline],
    stdout: Option<StdoutMode>,
    settings: &Settings,
) -> (json_patch::Patch, Vec<String>) {
    let spec = &pod.spec.clone().unwrap_or_default();
    let mut patch = Patch { pod: raw, operations: Vec::new(), made: Vec::new() };
    let mut shared = folders::share(
        spec,
        pipelines.iter().flat_map(|pipeline| file_globs(pipeline)).map(|glob| glob.base).collect(),
    );
    if spec.host_network == Some(true) && spec.dns_policy.as_deref() != Some("ClusterFirstWithHostNet")
        || spec.dns_policy.as_deref() == Some("Default")
    {
        shared.warnings.push("the sidecar cannot find its aggregators without the cluster's DNS; set dnsPolicy to ClusterFirst, or ClusterFirstWithHostNet".into());
    }
    let mut injection = Injection {
        pipelines: pipelines
            .iter()
            .map(|it| InjectedPipeline {
                name: it.name().into(),
                sources: it.sidecar_sources(),
                aggregators: names::hop_address(it),
            })
            .collect(),
        labels: pod.labels().clone(),
        folders: shared.folders.clone(),
        stdout,
        containers: containers(spec).map(|container| container.name.clone()).collect(),
        ports: containers(spec).flat_map(|it| it.ports.iter().flatten()).map(|port| port.container_port).collect(),
        grace_seconds: spec.termination_grace_period_seconds.map_or(30, |seconds| seconds.max(0) as u64),
    };
    let secrets =
        names::mount_credentials(injection.pipelines.iter_mut().flat_map(|it| &mut it.sources.sources), &mut []);
    let (volumes, mounts): (Vec<_>, Vec<_>) = own_volumes(pipelines, stdout, &secrets, settings).into_iter().unzip();
    let mut sidecar = container(spec, pipelines, &injection, settings);
    sidecar["volumeMounts"] =
        mounts.into_iter().chain(shared.sidecar_mounts.iter().map(|mount| json!(mount))).collect();
    sidecar["env"]
        .as_array_mut()
        .expect("it was made a list")
        .extend(shared.variables.iter().map(|variable| json!(variable)));

    for (list, index, mount) in &shared.application_mounts {
        patch.add(&format!("/spec/{list}/{index}/volumeMounts"), "-", json!(mount));
    }
    for volume in volumes.into_iter().chain(shared.new_volumes.iter().map(|name| json!({"name": name, "emptyDir": {}})))
    {
        patch.add("/spec/volumes", "-", volume);
    }
    // Sidecars end in reverse order, and a mesh's proxy must outlast our last flush. Otherwise, the earlier the better.
    let after_others = spec
        .init_containers
        .iter()
        .flatten()
        .collect::<Vec<_>>()
        .iter()
        .rposition(|it| it.restart_policy.as_deref() == Some("Always"));
    patch.add("/spec/initContainers", &after_others.map_or(0, |last| last + 1).to_string(), sidecar);
    for secret in settings
        .image_pull_secrets
        .iter()
        .filter(|secret| !spec.image_pull_secrets.iter().flatten().any(|own| secret["name"] == own.name))
    {
        patch.add("/spec/imagePullSecrets", "-", secret.clone());
    }
    let given = pipelines.iter().map(|pipeline| (pipeline.name().into(), needs(pipeline))).collect();
    patch.add(
        "/metadata/annotations",
        INJECTED,
        json!(Injected { pipelines: given, stdout, warnings: shared.warnings.clone() }).to_string().into(),
    );
    patch.add("/metadata/labels", SIDECAR_LABEL, "true".into());
    (patch.finish(), shared.warnings)
}

/// Each volume with its mount. All that can be missing are optional, so that none holds up the pod.
fn own_volumes(
    pipelines: &[&LogPipeline],
    stdout: Option<StdoutMode>,
    secrets: &names::SecretKeys,
    settings: &Settings,
) -> Vec<(Value, Value)> {
    let mut identity = Vec::new();
    for pipeline in pipelines {
        identity.push(pki::projection(&names::main(pipeline), "sidecar", pipeline.name()));
        let item = |key: &str, file: &str| json!([{"key": key, "path": format!("{}/{file}", pipeline.name())}]);
        if stdout == Some(StdoutMode::LogApi) && reads_stdout(pipeline) {
            identity.push(json!({"secret": {"name": names::log_access(pipeline), "optional": true, "items": item(log_access::TOKEN, "token")}}));
            identity.push(json!({"configMap": {"name": "kube-root-ca.crt", "optional": true, "items": item("ca.crt", "cluster.crt")}}));
        }
    }
    let mounted = |name: &str, mut volume: Value, path: &str| {
        volume["name"] = format!("{PRIVATE}{name}").into();
        let mount = json!({"name": volume["name"], "mountPath": path, "readOnly": path != mounts::DATA});
        (volume, mount)
    };
    let mut all = vec![
        mounted("data", json!({"emptyDir": {}}), mounts::DATA),
        mounted("identity", json!({"projected": {"sources": identity}}), mounts::IDENTITY),
        // Kubernetes mounts the application's token in every container that has nothing here.
        mounted("no-token", json!({"emptyDir": {}}), "/var/run/secrets/kubernetes.io/serviceaccount"),
    ];
    all.extend((!secrets.is_empty()).then(|| mounted("secrets", names::secrets_volume("", secrets), mounts::SECRETS)));
    if let Some(folder) = settings.node_log_folder.as_ref().filter(|_| stdout == Some(StdoutMode::NodeFolder)) {
        let (volume, mut mount) =
            mounted("pod-logs", json!({"hostPath": {"path": folder, "type": "DirectoryOrCreate"}}), mounts::POD_LOGS);
        let [(namespace, _), (name, _), (uid, _), _] = POD_VARIABLES;
        mount["subPathExpr"] = format!("$({namespace})_$({name})_$({uid})").into();
        all.push((volume, mount));
    }
    all
}

/// It has no probes: a sidecar's would count towards the application's readiness.
fn container(spec: &PodSpec, pipelines: &[&LogPipeline], injection: &Injection, settings: &Settings) -> Value {
    let from_pod =
        POD_VARIABLES.map(|(name, field)| json!({"name": name, "valueFrom": {"fieldRef": {"fieldPath": field}}}));
    // Kubernetes expands $(NAME) in a value, and $$ to $.
    let own = json!({"name": INJECTION_VARIABLE, "value": json!(injection).to_string().replace('$', "$$")});
    let mut security = names::restricted();
    // The application's user can read its private files, and group 0 the runtime's logs.
    let of_container = spec.containers.iter().find_map(|container| container.security_context.as_ref()?.run_as_user);
    let user = of_container.or(spec.security_context.as_ref().and_then(|context| context.run_as_user));
    security["runAsUser"] = user.filter(|&user| user != 0).unwrap_or(NOBODY).into();
    let group = spec.containers.iter().find_map(|container| container.security_context.as_ref()?.run_as_group);
    let group = group.or(spec.security_context.as_ref().and_then(|context| context.run_as_group));
    security["runAsGroup"] = group.filter(|_| injection.stdout != Some(StdoutMode::NodeFolder)).unwrap_or(0).into();
    let mut container = json!({
        "name": SIDECAR_CONTAINER,
        "image": settings.image,
        "imagePullPolicy": settings.image_pull_policy,
        "restartPolicy": "Always",
        "args": ["sidecar", "--injected"],
        "env": from_pod.into_iter().chain([own]).collect::<Vec<_>>(),
        "resources": resources(spec, pipelines, settings),
        "securityContext": security,
    });
    if spec.host_network != Some(true) && !injection.ports.contains(&ADMIN_PORT.into()) {
        container["args"] = json!(["sidecar", "--injected", format!("--admin=:{ADMIN_PORT}")]);
        container["ports"] = json!([{"name": "millrace-admin", "containerPort": ADMIN_PORT}]);
    }
    container
}

/// Keeps a pod Guaranteed if it was, and sets a CPU limit where the application has one, as a quota may demand.
fn resources(spec: &PodSpec, pipelines: &[&LogPipeline], settings: &Settings) -> Resources {
    if let Some(chosen) = pipelines.iter().filter_map(|pipeline| pipeline.spec.sidecar.resources.clone()).reduce(larger)
    {
        return chosen;
    }
    let mut ours = settings.sidecar_resources.clone();
    let limit = |container: &Container, name: &str| container.resources.as_ref()?.limits.as_ref()?.get(name).cloned();
    let request =
        |container: &Container, name: &str| container.resources.as_ref()?.requests.as_ref()?.get(name).cloned();
    let is_pinned = |container: &Container, name| {
        limit(container, name).is_some_and(|limit| request(container, name).is_none_or(|it| it == limit))
    };
    let is_guaranteed = containers(spec).all(|container| is_pinned(container, "cpu") && is_pinned(container, "memory"));
    if spec.containers.iter().all(|container| limit(container, "cpu").is_some()) {
        ours.limits
            .entry("cpu".into())
            .or_insert_with(|| if is_guaranteed { "50m" } else { "250m" }.parse().expect("a valid quantity"));
    }
    if is_guaranteed {
        ours.requests.extend(ours.limits.clone());
    }
    ours
}

/// What satisfies both.
fn larger(mut one: Resources, other: Resources) -> Resources {
    one.limits.retain(|name, _| other.limits.contains_key(name));
    let limits = other.limits.into_iter().filter(|(name, _)| one.limits.contains_key(name)).collect();
    for (ours, theirs) in [(&mut one.requests, other.requests), (&mut one.limits, limits)] {
        for (name, amount) in theirs {
            if ours.get(&name).is_none_or(|ours| ours.value() < amount.value()) {
                ours.insert(name, amount);
            }
        }
    }
    one
}

#[cfg(test)]
mod tests;
