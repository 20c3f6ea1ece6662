//! What each test has to itself.

use crate::{
    LineCheck, Proxy, Search,
    cluster::{self, Namespace, PodSecurity},
    contains, equal, eventually,
};
use serde_json::{Value, json};
use std::{any::Any, ops::Deref, sync::RwLock};

pub const OUTPUT: &str = "{name: output, stdout: {}}";
/// In a restricted namespace, that is by the pod log API.
pub const OUTPUT_BY_SIDECAR: &str = "{name: output, stdout: {collector: sidecar}}";
pub const FILES: &str = "{name: files, file: {paths: [/var/log/app/*.log]}}";
pub const ONE_AGGREGATOR: &str = "aggregator: {replicas: 1}";
/// Selects those of the pipeline `logs`.
pub const AGGREGATORS: &str = "millrace.dev/pipeline=logs";

/// Most tests share the operator. One that disturbs it has it alone.
static OPERATOR: RwLock<()> = RwLock::new(());

/// A namespace with an index of the same name.
pub struct Tenant {
    namespace: Namespace,
    pub search: Search,
    /// Between the aggregators and `search`.
    pub store: Proxy,
    _operator_guard: Box<dyn Any>,
}

impl Deref for Tenant {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Tenant {
    pub fn privileged(name: &str) -> Self {
        Self::new(name, PodSecurity::Privileged, Box::new(OPERATOR.read()))
    }

    pub fn restricted(name: &str) -> Self {
        Self::new(name, PodSecurity::Restricted, Box::new(OPERATOR.read()))
    }

    /// No other test runs meanwhile.
    pub fn exclusive(name: &str) -> Self {
        Self::new(name, PodSecurity::Privileged, Box::new(OPERATOR.write()))
    }

    pub fn exclusive_and_restricted(name: &str) -> Self {
        Self::new(name, PodSecurity::Restricted, Box::new(OPERATOR.write()))
    }

    /// Another namespace, index and proxy for the same test.
    pub fn neighbour(&self, name: &str, level: PodSecurity) -> Self {
        Self::new(name, level, Box::new(()))
    }

    fn new(name: &str, level: PodSecurity, operator_guard: Box<dyn Any>) -> Self {
        let search = Search::shared();
        let namespace = Namespace::create(name, level);
        let store = Proxy::on(cluster::host(), search.port);
        Self { namespace, search, store, _operator_guard: operator_guard }
    }

    /// For the pods labelled `app: APP`. `more` is further fields of the spec.
    pub fn named_pipeline(&self, name: &str, app: &str, sources: &str, more: &str) -> String {
        let store = format!("{{hosts: ['http://{}'], index: {}}}", self.store.address, self.name);
        let sinks = format!("sinks: [{{name: search, elasticsearch: {store}}}]");
        let selector = format!("selector: {{matchLabels: {{app: {app}}}}}");
        cluster::pipeline(name, &format!("{selector}, sources: [{sources}], {sinks}, {more}"))
    }

    /// The pipeline `logs`, for the pods labelled `app: shop`.
    pub fn pipeline(&self, sources: &str, more: &str) -> String {
        self.named_pipeline("logs", "shop", sources, more)
    }

    /// Applies that pipeline, and waits until it runs.
    #[track_caller]
    pub fn start(&self, sources: &str, more: &str) {
        self.apply(&self.pipeline(sources, more));
        self.until_ready("logs");
    }

    /// Until a condition of `logs` has this text.
    #[track_caller]
    pub fn until_condition(&self, type_: &str, text: &str) {
        eventually(120, || contains(self.condition("logs", type_), text));
    }

    /// The `millrace` container of a pod, or null.
    pub fn sidecar(&self, pod: &str) -> Value {
        let containers = self.get(&format!("pod {pod}"))["spec"]["initContainers"].take();
        containers.as_array().into_iter().flatten().find(|it| it["name"] == "millrace").cloned().unwrap_or_default()
    }

    /// Applies an object that is in no namespace, to go with this one.
    #[track_caller]
    pub fn apply_owned(&self, mut object: Value) {
        let uid = self.get(&format!("namespace {}", self.name))["metadata"]["uid"].take();
        object["metadata"]["name"] = self.name.clone().into();
        object["metadata"]["ownerReferences"] =
            json!([{"apiVersion": "v1", "kind": "Namespace", "name": self.name, "uid": uid}]);
        self.apply(&object);
    }

    pub fn status(&self) -> Value {
        self.get("lp logs")["status"].clone()
    }

    /// What the aggregators of `logs` have taken in. The store's ids would hide lines that were sent again.
    pub fn received(&self) -> u64 {
        self.total_metric(AGGREGATORS, "millrace_sink_received_events_total")
    }

    #[track_caller]
    pub fn until_running(&self, app: &str) {
        eventually(120, || self.try_kubectl(&format!("wait pods -l app={app} --for=condition=Ready --timeout=5s"), ""));
    }

    /// Makes PersistentVolumes, of the class that is named like the namespace. A pod makes their folders on its node.
    pub fn create_volumes(&self, count: usize) {
        let folder = format!("/var/lib/kubelet/millrace-e2e/{}", self.name);
        let script = format!("for n in $(seq {count}); do mkdir -m 777 /volumes/$n; done");
        let mut job = cluster::job("make-volumes", "none", &script);
        let spec = &mut job["spec"]["template"]["spec"];
        spec["volumes"] = json!([{"name": "volumes", "hostPath": {"path": folder, "type": "DirectoryOrCreate"}}]);
        spec["containers"][0]["securityContext"] = json!({});
        spec["containers"][0]["volumeMounts"] = json!([{"name": "volumes", "mountPath": "/volumes"}]);
        self.apply(&job);
        self.until_complete("make-volumes");
        let node = self.pods("job-name=make-volumes")[0]["spec"]["nodeName"].clone();
        let is_that_node = json!({"key": "kubernetes.io/hostname", "operator": "In", "values": [node]});
        for number in 1..=count {
            self.apply(&json!({
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": format!("{}-{number}", self.name)},
                "spec": {
                    "capacity": {"storage": "1Gi"},
                    "accessModes": ["ReadWriteOnce"],
                    "storageClassName": self.name,
                    "hostPath": {"path": format!("{folder}/{number}")},
                    "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [is_that_node]}]}},
                },
            }));
        }
    }

    /// The PersistentVolumeClaim `logs`, on one of those volumes.
    pub fn create_claim(&self) {
        self.apply(&json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "logs"},
            "spec": {
                "accessModes": ["ReadWriteOnce"],
                "storageClassName": self.name,
                "resources": {"requests": {"storage": "1Gi"}},
            },
        }));
    }

    /// Runs a Job to its end in `/var/log/app`, where it has that claim.
    #[track_caller]
    pub fn run_on_claim(&self, name: &str, app: &str, script: &str) {
        let mut job = cluster::job(name, app, &format!("cd /var/log/app; {script}"));
        let spec = &mut job["spec"]["template"]["spec"];
        spec["volumes"] = json!([{"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}}]);
        spec["containers"][0]["volumeMounts"] = json!([{"name": "logs", "mountPath": "/var/log/app"}]);
        self.apply(&job);
        self.until_complete(name);
    }

    /// A pipeline's `aggregator` field, for aggregators on those volumes.
    pub fn with_storage(&self, replicas: usize) -> String {
        let storage = format!("storage: {{size: 1Gi, storageClassName: {}}}", self.name);
        format!("aggregator: {{replicas: {replicas}, queueSize: 64Mi, {storage}}}")
    }

    /// Every aggregator that `selector` picks has received events.
    #[track_caller]
    pub fn until_all_have_load(&self, selector: &str) {
        let pods = self.pod_names(selector);
        assert!(!pods.is_empty());
        for pod in pods {
            eventually(60, || equal(self.metric(&pod, "millrace_sink_received_events_total") > 0, true));
        }
    }

    /// The workload `name` has written `count` numbered lines through `source`, and the store has each once.
    #[track_caller]
    pub fn until_each_once(&self, name: &str, source: &str, count: usize) {
        // Beyond this, fetching the lines on every try would slow their delivery.
        const CHEAP_TO_FETCH: u64 = 20_000;
        let filter = json!([{"prefix": {"kubernetes.pod_name": name}}, {"term": {"millrace.source": source}}]);
        let query = json!({"bool": {"filter": filter}});
        eventually(180, || {
            let found = self.search.count(&self.name, query.clone());
            if found > CHEAP_TO_FETCH && found < count as u64 {
                return Err(format!("{name} has {found} of {count} lines from {source}"));
            }
            LineCheck::of_numbered(count, self.search.messages(&self.name, query.clone())).each_once()
        });
    }
}
