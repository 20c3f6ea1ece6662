//! `status`, `why` and `tap`.

use millrace_e2e::{
    Passage, Rig,
    cluster::{STAY, output_of, workload},
    contains, equal, eventually, sleep,
};
use serde_json::{Value, json};

use crate::{AGGREGATORS, FILES, OUTPUT, Tenant};

/// Runs as `kubectl millrace`.
fn millrace(tenant: &Tenant, arguments: &str) -> Result<String, String> {
    let rig = Rig::released();
    std::os::unix::fs::symlink(rig.command("").get_program(), rig.path("kubectl-millrace")).unwrap();
    let mut command = std::process::Command::new("kubectl");
    command.env("PATH", format!("{}:{}", rig.path("").display(), std::env::var("PATH").unwrap()));
    output_of(command.arg("millrace").args(arguments.split(' ')).args(["-n", &tenant.name]), "")
}

#[test]
fn why_names_each_cause() {
    let tenant = Tenant::new("why", "privileged");
    tenant.apply(&workload("Pod", "old", "shop", STAY));
    tenant.start(FILES, "transforms: [{drop: {}, when: {field: message, equals: noise}}], aggregator: {replicas: 1}");
    let pod =
        |name: &str, app: &str, script: &str| workload("Pod", name, app, &format!("cd /var/log/app; {script}; {STAY}"));
    let mut shy = pod("shy", "shop", ":");
    let mut private = pod("private", "shop", "umask 077; echo secret >a.log");
    shy["metadata"]["annotations"] = json!({"millrace.dev/inject": "false"});
    private["spec"]["containers"][0]["securityContext"] = json!({});
    for pod in [
        shy,
        private,
        pod("other", "other", ":"),
        pod("elsewhere", "shop", "echo a >a.txt"),
        pod("noisy", "shop", "echo noise >a.log"),
    ] {
        tenant.apply(&pod);
    }
    tenant.apply(&pod("well", "shop", "while sleep 0.5; do date >>a.log; done"));
    let until_causes = |pod: &str, expected: &str| {
        eventually(90, || {
            let findings: Vec<Value> =
                serde_json::from_str(&millrace(&tenant, &format!("why {pod} -o json"))?).unwrap();
            equal(findings.iter().map(|it| it["cause"].as_str().unwrap()).collect::<Vec<_>>().join(" "), expected)
        });
        print!("{}", millrace(&tenant, &format!("why {pod}")).unwrap());
    };
    until_causes("other", "NoMatch");
    until_causes("old", "OlderThanPipeline");
    until_causes("shy", "OptedOut");
    until_causes("elsewhere", "NoFileMatches");
    until_causes("private", "Unreadable");
    until_causes("noisy", "DroppedByTransform");
    until_causes("well", "Arriving");
    tenant.store.set(Passage::Closed);
    until_causes("well", "SinkDown");

    sleep(2000);
    let status = millrace(&tenant, "status").unwrap();
    print!("{status}{}", tenant.kubectl("get lp"));
    contains(&status, "! sink search: no answer from").unwrap();
    let status: Value = serde_json::from_str(&millrace(&tenant, "status logs -o json").unwrap()).unwrap();
    assert!(
        status[0]["sinks"][0]["backlog"].as_u64() > Some(0) && status[0]["sinks"][0]["lagSeconds"].as_f64() > Some(1.0)
    );
    assert_eq!(status[0]["pods"], "4/5");
}

#[test]
fn tap_shows_filtered_events_only_to_those_who_may_read_pod_logs() {
    let tenant = Tenant::new("tap", "privileged");
    tenant.start(OUTPUT, "transforms: [{logfmt: {}}, {redact: {preset: email}}]");
    tenant.apply(&workload(
        "Pod",
        "cart",
        "shop",
        "while sleep 0.1; do echo level=info; echo level=error user=ann@example.com; done",
    ));
    for (role, rule) in
        [("look", "--verb=get,list --resource=pods,logpipelines"), ("proxy", "--verb=get --resource=pods/proxy")]
    {
        tenant.kubectl(&format!("create role {role} {rule}"));
        tenant.kubectl(&format!("create rolebinding {role} --role={role} --user=ann"));
    }
    let tap = || millrace(&tenant, "tap --as=ann --where level=error --limit 3 -o json");
    eventually(10, || {
        contains(tap().err().unwrap_or_default(), "tap needs the right to read this namespace's pod logs")
    });
    let direct = format!(
        "get --as=ann --raw /api/v1/namespaces/{}/pods/{}:24680/proxy/tap",
        tenant.name,
        tenant.pod_names(AGGREGATORS)[0]
    );
    contains(tenant.try_kubectl(&direct, "").unwrap_err(), "a tap needs a key").unwrap();

    tenant.kubectl("create role logs --verb=get --resource=pods/log");
    tenant.kubectl("create rolebinding logs --role=logs --user=ann");
    let events: Vec<Value> = eventually(60, tap).lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(
        events.iter().map(|it| [it["level"].clone(), it["user"].clone()]).collect::<Vec<_>>(),
        [["error", "[redacted]"]; 3]
    );
}
