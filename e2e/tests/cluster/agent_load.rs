//! A busy pod in a restricted namespace, through faults of the store and of the agent.
//!
//! `AGENT_LINES=2000000` is the full form. The small one has fewer and longer lines, so that its log still rotates.

use millrace_e2e::{
    ProxyMode,
    cluster::{AGENTS, KEEP_RUNNING, Namespace, on_node, pod, two_nodes},
    equal, eventually, setting, sleep, until_reaches,
};
use serde_json::Value;
use std::time::Instant;

use crate::{
    nodes::NodeShell,
    scripts::PacedLines,
    tenant::{OUTPUT, Tenant},
};

const SMALL_LINES: usize = 40_000;
const FULL_LINES: usize = 2_000_000;
const FULL_RATE: usize = 35_000;
/// More than lies between two of the kubelet's looks for a file to rotate.
const MIN_SECONDS: usize = 16;
/// More than it takes to have a file rotated at each look.
const BYTES_PER_SECOND: usize = 1_500_000;

#[derive(PartialEq)]
enum Disturbs {
    Nobody,
    Agent,
}

struct Load {
    tenant: Tenant,
    node: String,
    lines: PacedLines,
}

impl Load {
    fn prepare(name: &str, disturbs: Disturbs) -> Self {
        let count = setting("AGENT_LINES", SMALL_LINES);
        let per_second = FULL_RATE.min(count / MIN_SECONDS);
        let can_share = disturbs == Disturbs::Nobody && count <= SMALL_LINES;
        let tenant = if can_share { Tenant::restricted(name) } else { Tenant::exclusive_and_restricted(name) };
        tenant.start(OUTPUT, "");
        let [_, node] = two_nodes();
        Self { tenant, node, lines: PacedLines { count, per_second, bytes: BYTES_PER_SECOND / per_second } }
    }

    /// Milliseconds, for what takes these seconds in the full form.
    fn scaled(&self, seconds: usize) -> u64 {
        (1000 * seconds * self.lines.count / self.lines.per_second * FULL_RATE / FULL_LINES) as u64
    }

    fn agent(&self) -> Value {
        let agents = Namespace::system().pods(AGENTS);
        agents.into_iter().find(|agent| agent["spec"]["nodeName"] == self.node).unwrap()
    }

    fn agent_status(&self) -> Value {
        self.agent()["status"]["containerStatuses"][0].clone()
    }

    /// Calls `fault` once the pod has written this percentage of its lines.
    fn run(&self, percentage: usize, fault: impl FnOnce()) {
        let Self { tenant, node, lines } = self;
        tenant.apply(&on_node(pod("busy", "shop", &format!("{}; {KEEP_RUNNING}", lines.script())), node));
        tenant.until_running("shop");
        let began = Instant::now();
        assert!(tenant.get("pod busy")["spec"]["initContainers"].is_null());
        sleep((10 * percentage * lines.count / lines.per_second) as u64);
        fault();
        until_reaches(lines.count as u64, || {
            // Each count makes the store refresh.
            sleep(self.scaled(3));
            tenant.search.total(&tenant.name)
        });
        let stored_after = began.elapsed();
        tenant.until_each_once("busy", "output", lines.count);
        let [first, last] = ["min", "max"].map(|function| tenant.search.figure(&tenant.name, function, "@timestamp"));
        let seconds = (last - first) / 1000.0;
        println!("{} lines were written in {seconds:.1} s, and stored after {stored_after:.1?}", lines.count);
        assert_eq!(tenant.received(), lines.count as u64);
        assert_eq!([&tenant.status()["lostEvents"], &tenant.status()["lostBytes"]], [0, 0]);
    }
}

#[test]
fn each_line_comes_once_with_the_store_up() {
    Load::prepare("up", Disturbs::Nobody).run(0, || {});
}

#[test]
fn each_line_comes_once_through_an_outage_of_the_store() {
    let load = Load::prepare("down", Disturbs::Nobody);
    load.run(5, || {
        load.tenant.store.set(ProxyMode::Closed);
        sleep(load.scaled(120));
        assert!(load.tenant.search.total(&load.tenant.name) < load.lines.count as u64);
        load.tenant.store.set(ProxyMode::Open);
    });
}

#[test]
fn each_line_comes_once_when_the_agent_is_killed() {
    let load = Load::prepare("killed", Disturbs::Agent);
    let shell = NodeShell::start(&load.node);
    load.run(50, || {
        let agent = load.agent_status();
        shell.signal(&agent, "KILL");
        eventually(120, || equal(load.agent_status()["restartCount"].as_u64() > agent["restartCount"].as_u64(), true));
    });
}

#[test]
fn each_line_comes_once_when_the_agent_stands_still() {
    let load = Load::prepare("paused", Disturbs::Agent);
    let shell = NodeShell::start(&load.node);
    load.run(40, || {
        let agent = load.agent_status();
        shell.signal(&agent, "STOP");
        sleep(load.scaled(30));
        shell.signal(&agent, "CONT");
    });
}

#[test]
fn each_line_comes_once_through_a_rollout_of_the_agent() {
    let load = Load::prepare("rollout", Disturbs::Agent);
    let system = Namespace::system();
    load.run(10, || {
        let old = load.agent()["metadata"]["name"].clone();
        let strategy = &system.get("daemonset millrace-agent")["spec"]["updateStrategy"]["rollingUpdate"];
        assert_eq!(strategy["maxUnavailable"], 0, "old and new agents do not overlap");
        system.kubectl("rollout restart daemonset millrace-agent");
        system.kubectl("rollout status daemonset millrace-agent --timeout=180s");
        assert_ne!(load.agent()["metadata"]["name"], old);
    });
}
