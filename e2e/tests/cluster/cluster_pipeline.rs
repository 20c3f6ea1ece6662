//! A `ClusterLogPipeline`: one object for the pods of all namespaces.

use millrace_e2e::{
    Guide,
    cluster::{AGENTS, Namespace, PodSecurity, SYSTEM, deployment, millrace, on_node, two_nodes},
    contains, equal, eventually,
};
use serde_json::{Value, json};

use crate::{agent::expect_pod_fields, scripts::print_lines, tenant::Tenant};

const LINES: usize = 500;
const PASSWORD: &str = "only-for-the-platform";

/// Deletes what the test has made outside its own namespaces.
struct Cleanup<'a>(&'a str);

impl Drop for Cleanup<'_> {
    fn drop(&mut self) {
        let _ = Namespace::system().try_kubectl(&format!("delete clp,secret {} --wait=false", self.0), "");
        let _ = Namespace::kube_system().try_kubectl(&format!("delete deployments -l app={}", self.0), "");
    }
}

#[test]
fn pods_that_are_running_anywhere_arrive_after_one_apply() {
    let team = Tenant::restricted("team");
    // It names the pipeline, its Secret and its index, and labels the pods, so that no other test's are taken.
    let name = team.name.as_str();
    let _cleanup = Cleanup(name);
    let others = ["second", "third"].map(|prefix| Namespace::create(prefix, PodSecurity::Privileged));
    let namespaces = [&*team, &others[0], &others[1], &Namespace::kube_system()];
    let script = format!("{}; echo; while sleep 0.5; do [ -e /tmp/chat ] && echo chat; done", print_lines(LINES));
    for namespace in namespaces {
        for (workload, node) in ["web", "api"].iter().zip(two_nodes()) {
            let mut deployment = on_node(deployment(workload, name, &script), &node);
            deployment["metadata"]["labels"] = json!({"app": name});
            // No team can keep itself out.
            deployment["spec"]["template"]["metadata"]["annotations"] = json!({"millrace.dev/inject": "false"});
            namespace.apply(&deployment);
        }
    }
    for namespace in namespaces {
        namespace.kubectl("wait deployment/web deployment/api --for=condition=Available --timeout=120s");
    }
    let pods = || team.list(&format!("pods --all-namespaces -l app={name}"));
    let before = pods();
    assert_eq!(before.len(), 8);

    let system = Namespace::system();
    system.kubectl(&format!("create secret generic {name} --from-literal=password={PASSWORD}"));
    let changes = [
        ("name: all\nspec:", &*format!("name: {name}\nspec:\n  selector: {{matchLabels: {{app: {name}}}}}")),
        ("https://opensearch.logging:9200", &format!("http://{}", team.store.address)),
        ("pods-%Y.%m.%d", name),
        ("name: opensearch", &format!("name: {name}")),
    ];
    let pipeline = Guide::read("cluster-to-opensearch", &changes).block("yaml").to_owned();
    system.apply(&pipeline);

    eventually(180, || equal(team.search.total(name), 8 * LINES as u64));
    let documents = team.search.documents(name);
    for pod in &before {
        team.until_each_once(pod["metadata"]["name"].as_str().unwrap(), "output", LINES);
        expect_pod_fields(&documents, pod["metadata"]["labels"]["app.kubernetes.io/name"].as_str().unwrap(), pod);
    }
    assert_eq!(pods(), before, "a pod was changed or restarted");

    expect_commands_to_cover(&team);
    expect_credentials_to_be_hidden(&team, &pipeline);

    system.kubectl(&format!("delete clp {name} --timeout=120s"));
    let kinds = "deployments,pods,services,configmaps,secrets,networkpolicies,poddisruptionbudgets";
    eventually(90, || equal(system.kubectl(&format!("get {kinds} -o name")).contains(&format!("--{name}")), false));
}

fn expect_commands_to_cover(team: &Tenant) {
    let name = &team.name;
    team.until_ready(&format!("clp/{name}"));
    let table = eventually(60, || {
        let table = team.kubectl(&format!("get clp {name} --no-headers"));
        equal(&table.split_whitespace().collect::<Vec<_>>()[1..4], ["True", "True", "8/8"]).map(|()| table)
    });
    let pod = team.pod_names("app.kubernetes.io/name=web").remove(0);
    team.kubectl(&format!("exec {pod} -- touch /tmp/chat"));
    eventually(90, || {
        let findings: Vec<Value> = serde_json::from_str(&millrace(team, &format!("why {pod} -o json"))?).unwrap();
        equal(findings.iter().map(|finding| &finding["cause"]).collect::<Vec<_>>(), ["Arriving"])
    });
    let status: Value = serde_json::from_str(&millrace(team, &format!("status clp/{name} -o json")).unwrap()).unwrap();
    assert_eq!(status[0]["pods"], "8/8");
    let tapped = eventually(60, || millrace(team, &format!("tap clp/{name} --limit 1 -o json")));
    let event: Value = serde_json::from_str(&tapped).unwrap();
    assert_eq!([&event["message"], &event["kubernetes"]["pod_name"]], ["chat", &pod]);
    let [status, why] = [format!("status clp/{name}"), format!("why {pod}")].map(|it| millrace(team, &it).unwrap());
    print!("{table}{status}{why}");
}

fn expect_credentials_to_be_hidden(team: &Tenant, pipeline: &str) {
    let name = &team.name;
    let system = Namespace::system();
    let secret = system.get(&format!("secret {name}"));
    let encoded = secret["data"]["password"].as_str().unwrap();
    let has_password = |text: String| text.contains(PASSWORD) || text.contains(encoded);
    team.kubectl("create rolebinding admin --clusterrole=admin --user=ann");
    let everything = "get all,secrets,configmaps,events --as=ann -o json";
    assert!(!has_password(eventually(30, || team.try_kubectl(everything, ""))));
    assert!(!has_password(system.kubectl("get clp,configmaps,daemonsets,pods -o json")));
    assert!(!has_password(system.kubectl("get secret millrace-agent -o json")));
    assert!(!system.pods(AGENTS)[0].to_string().contains(name), "the agent mounts something of the pipeline's");
    for user in ["ann", &format!("system:serviceaccount:{SYSTEM}:millrace-agent")] {
        contains(system.try_kubectl(&format!("get secret {name} --as={user}"), "").unwrap_err(), "Forbidden").unwrap();
    }
    let own = pipeline.replacen(name, "anns", 1);
    contains(team.try_kubectl("create --as=ann --dry-run=server -f -", &own).unwrap_err(), "Forbidden").unwrap();
    assert!(millrace(team, &format!("tap clp/{name} --as=ann --limit 1")).is_err());
}
