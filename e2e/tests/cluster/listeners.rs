//! OTLP and syslog, from a pod.

use millrace_e2e::{cluster::pod, equal, eventually};
use serde_json::json;

use crate::tenant::{ONE_AGGREGATOR, Tenant};

#[test]
fn an_sdk_on_localhost_gets_its_pod_and_datagrams_reach_the_aggregators_service() {
    let tenant = Tenant::restricted("listeners");
    let syslog = "{name: devices, syslog: {port: 5140, protocol: udp, listenOn: aggregator}}";
    tenant.start(&format!("{{name: sdk, otlp: {{port: 4317}}}}, {syslog}"), ONE_AGGREGATOR);
    let request = json!({"resourceLogs": [{"scopeLogs": [{"logRecords": [{"body": {"stringValue": "line 0"}}]}]}]});
    // BusyBox's nc has no UDP, and any datagram is an event.
    let script = format!(
        "until wget -qO- --header Content-Type:application/json --post-data '{request}' 127.0.0.1:4317/v1/logs; do sleep 1; done
         while sleep 1; do timeout 1 tftp -g -r hello -l /dev/null logs-millrace 5140; done"
    );
    tenant.apply(&pod("cart", "shop", &script));
    tenant.until_each_once("cart", "sdk", 1);
    eventually(90, || equal(tenant.search.found(&tenant.name, "millrace.source:devices") > 0, true));
}
