//! The cluster's nodes themselves.

use millrace_e2e::{
    cluster::{KEEP_RUNNING, Namespace, PodSecurity, on_node, pod, two_nodes},
    equal, eventually,
};
use serde_json::{Value, json};

use crate::tenant::Tenant;

/// A pod that sees its node's processes. From within, a container's first process cannot be stopped or killed.
pub struct NodeShell(Namespace);

impl NodeShell {
    pub fn start(node: &str) -> Self {
        let namespace = Namespace::create("shell", PodSecurity::Privileged);
        let mut shell = on_node(pod("shell", "none", KEEP_RUNNING), node);
        shell["spec"]["hostPID"] = true.into();
        shell["spec"]["containers"][0]["securityContext"] = json!({"privileged": true});
        namespace.apply(&shell);
        namespace.kubectl("wait pod/shell --for=condition=Ready --timeout=120s");
        Self(namespace)
    }

    /// Sends a signal to the processes of the container that has this status.
    #[track_caller]
    pub fn signal(&self, container: &Value, signal: &str) {
        let (_runtime, id) = container["containerID"].as_str().unwrap().split_once("://").unwrap();
        let script = format!("kill -{signal} $(grep -ls {id} /proc/[0-9]*/cgroup | cut -d/ -f3)");
        self.0.try_kubectl("exec -i shell -- sh", &script).unwrap();
    }
}

/// Otherwise a test could pass with an agent that reads the other node's files, or that never crosses the network.
#[test]
fn each_node_has_only_its_own_logs_and_reaches_the_others_pods() {
    let tenant = Tenant::privileged("nodes");
    let names = ["first", "second"];
    for (name, node) in names.iter().zip(two_nodes()) {
        let script = format!("echo {name} >/tmp/index.html; httpd -p 8080 -h /tmp; {KEEP_RUNNING}");
        let mut pod = on_node(pod(name, "web", &script), &node);
        pod["spec"]["volumes"] = json!([{"name": "logs", "hostPath": {"path": "/var/log/pods"}}]);
        pod["spec"]["containers"][0]["securityContext"] = json!({});
        pod["spec"]["containers"][0]["volumeMounts"] =
            json!([{"name": "logs", "mountPath": "/logs", "readOnly": true}]);
        tenant.apply(&pod);
        tenant.kubectl(&format!("expose pod {name} --port 8080"));
    }
    tenant.until_running("web");
    for [own, other] in [names, [names[1], names[0]]] {
        let folders = tenant.kubectl(&format!("exec {own} -- ls /logs"));
        assert_eq!([own, other].map(|pod| folders.contains(&format!("{}_{pod}_", tenant.name))), [true, false]);
        let pod_address = tenant.get(&format!("pod {other}"))["status"]["podIP"].clone();
        let service_address = tenant.get(&format!("service {other}"))["spec"]["clusterIP"].clone();
        for address in [pod_address, service_address] {
            let get = format!("exec {own} -- timeout 5 wget -qO- {}:8080", address.as_str().unwrap());
            eventually(30, || equal(tenant.try_kubectl(&get, "")?.trim(), other));
        }
    }
}
