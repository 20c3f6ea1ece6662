//! Any cluster that `kubectl` reaches, with the chart installed.
//!
//! `MILLRACE_E2E_IMAGE` and `MILLRACE_E2E_BUSYBOX` name images that it has, and `MILLRACE_E2E_HOST` is an address
//! of this machine that its pods can reach.

use serde_json::{Value, json};
use std::{
    io::Write,
    net::IpAddr,
    process::{Command, Stdio},
    sync::Once,
};

use crate::{equal, eventually, metrics, repository};

pub const SYSTEM: &str = "millrace-system";

fn setting(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run this suite with `make e2e`"))
}

pub fn host() -> IpAddr {
    setting("MILLRACE_E2E_HOST").parse().unwrap()
}

/// Standard output, or standard error if the command fails.
pub fn output_of(command: &mut Command, input: &str) -> Result<String, String> {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    });
    let [out, err] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
    if output.status.success() { Ok(out) } else { Err(err) }
}

pub fn helm(arguments: &str) -> String {
    output_of(
        Command::new("helm").args(arguments.split(' ')).args(["--namespace", SYSTEM]).current_dir(repository()),
        "",
    )
    .unwrap()
}

pub fn install(flags: &str) {
    let image = setting("MILLRACE_E2E_IMAGE");
    let (name, tag) = image.rsplit_once(':').unwrap();
    helm(format!("upgrade --install millrace charts/millrace --wait --set image.repository={name} --set image.tag={tag} {flags}").trim());
}

pub struct Namespace {
    pub name: String,
}

impl Namespace {
    pub fn existing(name: &str) -> Self {
        Self { name: name.into() }
    }

    /// A new one at this Pod Security level. The first call installs the chart, in a restricted namespace.
    pub fn create(name: &str, level: &str) -> Self {
        static INSTALL: Once = Once::new();
        let create = |name: &str, level: &str| {
            let namespace = Self::existing(name);
            namespace.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": {"pod-security.kubernetes.io/enforce": level}}}));
            eventually(30, || namespace.try_kubectl("get serviceaccount/default configmap/kube-root-ca.crt", ""));
            namespace
        };
        INSTALL.call_once(|| {
            create(SYSTEM, "restricted");
            install("");
        });
        create(&format!("{name}-{}", fastrand::u16(1000..10_000)), level)
    }

    /// `arguments` are split at spaces.
    pub fn try_kubectl(&self, arguments: &str, input: &str) -> Result<String, String> {
        output_of(Command::new("kubectl").args(["--namespace", &self.name]).args(arguments.split(' ')), input)
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.try_kubectl(arguments, "").unwrap_or_else(|error| panic!("kubectl {arguments}: {error}"))
    }

    #[track_caller]
    pub fn apply(&self, object: &impl ToString) {
        self.try_kubectl("apply -f -", &object.to_string()).unwrap();
    }

    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))).unwrap()
    }

    /// The pods with these labels that are not being deleted.
    pub fn pods(&self, selector: &str) -> Vec<Value> {
        let all = self.get(&format!("pods -l {selector}"))["items"].as_array().unwrap().clone();
        all.into_iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).collect()
    }

    pub fn pod_names(&self, selector: &str) -> Vec<String> {
        self.pods(selector).iter().map(|pod| pod["metadata"]["name"].as_str().unwrap().into()).collect()
    }

    /// A condition of a pipeline's current generation, as `True/Running: message`.
    pub fn condition(&self, pipeline: &str, kind: &str) -> String {
        let pipeline = self.get(&format!("lp {pipeline}"));
        let conditions = pipeline["status"]["conditions"].as_array().into_iter().flatten();
        let current = conditions
            .filter(|it| it["observedGeneration"] == pipeline["metadata"]["generation"])
            .find(|it| it["type"] == kind);
        current
            .map(|it| ["status", "reason", "message"].map(|key| it[key].as_str().unwrap()))
            .map(|[status, reason, message]| format!("{status}/{reason}: {message}"))
            .unwrap_or_default()
    }

    #[track_caller]
    pub fn until_ready(&self, pipeline: &str) {
        eventually(180, || crate::contains(self.condition(pipeline, "Ready"), "True/"));
    }

    #[track_caller]
    pub fn until_complete(&self, job: &str) {
        eventually(180, || equal(self.get(&format!("job {job}"))["status"]["succeeded"].clone(), json!(1)));
    }

    /// As [`crate::Process::metric`], for a pod.
    pub fn metric(&self, pod: &str, selector: &str) -> u64 {
        let request = format!("get --raw /api/v1/namespaces/{}/pods/{pod}:24680/proxy/metrics", self.name);
        eventually(60, || metrics::sum(&self.kubectl(&request), selector))
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if self.name == SYSTEM {
            return;
        }
        if std::thread::panicking() {
            for command in [
                "get pods -o wide",
                "get lp -o yaml",
                "logs -l millrace.dev/pipeline --prefix",
                "logs -l millrace.dev/sidecar -c millrace --prefix",
                "events --types=Warning",
            ] {
                eprintln!(
                    "--- kubectl {command}\n{:.6000}",
                    self.try_kubectl(command, "").unwrap_or_else(|error| error)
                );
            }
        }
        let _ = self.try_kubectl("delete pods --all --force --grace-period=0 --wait=false", "");
        let _ = self.try_kubectl(&format!("delete namespace {} --wait=false", self.name), "");
    }
}

/// `spec` is the inside of a YAML flow map.
pub fn pipeline(name: &str, spec: &str) -> String {
    format!("apiVersion: millrace.dev/v1alpha1\nkind: LogPipeline\nmetadata: {{name: {name}}}\nspec: {{{spec}}}\n")
}

/// A `Pod`, `Job` or `Deployment` labelled `app: APP` that runs a shell script and passes Pod Security `restricted`.
pub fn workload(kind: &str, name: &str, app: &str, script: &str) -> Value {
    let security = json!({
        "runAsUser": 1000, "runAsNonRoot": true, "allowPrivilegeEscalation": false,
        "capabilities": {"drop": ["ALL"]}, "seccompProfile": {"type": "RuntimeDefault"},
    });
    // containerd 1.6 drops what is still in a container's pipe when it exits, before it reaches any log file.
    let script = format!("trap 'exit 0' TERM\n{script}\nsleep 2");
    let container = json!({"name": "app", "image": setting("MILLRACE_E2E_BUSYBOX"), "command": ["sh", "-c", script], "securityContext": security});
    let labels = json!({"app": app, "app.kubernetes.io/name": name});
    let pod = json!({"metadata": {"labels": labels}, "spec": {"containers": [container], "restartPolicy": if kind == "Job" { "Never" } else { "Always" }}});
    match kind {
        "Pod" => {
            json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name, "labels": labels}, "spec": pod["spec"]})
        }
        "Job" => {
            json!({"apiVersion": "batch/v1", "kind": kind, "metadata": {"name": name}, "spec": {"backoffLimit": 0, "template": pod}})
        }
        _ => {
            json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, "template": pod}})
        }
    }
}

/// Ends a script that is to keep its pod running.
pub const STAY: &str = "while :; do sleep 3600 & wait; done";
