//! A collector and two aggregators, with a proxy on every connection.

use rustix::process::Signal;
use serde_json::{Value, json};
use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
};

use super::{
    Chaos, Collector,
    faults::{Fault, Scenario},
};
use crate::{Process, Proxy, ProxyMode, Rig, equal, eventually, free_port, http};

pub fn data_folders(collector: Collector) -> [&'static str; 3] {
    ["aggregator-0", "aggregator-1", if collector == Collector::Agent { "agent" } else { "sidecar" }]
}

pub struct System<'a> {
    rig: &'a Rig,
    scenario: Scenario,
    store_url: String,
    is_index_blocked: bool,
    /// As in the pipeline.
    sinks: [String; 2],
    collector: Process,
    data_folders: [&'static str; 3],
    sources: &'static str,
    index: String,
    aggregators: [Process; 2],
    /// From the sidecar to each aggregator.
    hops: [Proxy; 2],
    store: Proxy,
    /// What the store answers in place of serving.
    store_status: Arc<Mutex<Option<u16>>>,
}

impl<'a> System<'a> {
    pub fn start(rig: &'a Rig, chaos: &Chaos, store_url: &str) -> Self {
        let scenario = chaos.scenario;
        let index = chaos.index();
        let data_folders = data_folders(chaos.collector);
        let store_status = Arc::default();
        let store = Proxy::to(serve_in_front_of(store_url.into(), Arc::clone(&store_status)));
        let search = format!("elasticsearch: {{hosts: ['http://{}'], index: {index}}}", store.address);
        let files = "file: {path: out, format: text, roll: {size: 1Mi}}";
        let sinks = [format!("{{name: search, {search}}}"), format!("{{name: files, {files}}}")];
        let sources = match chaos.collector {
            Collector::Sidecar => "{name: app, file: {paths: [logs/*.log]}}",
            Collector::Agent => "{name: app, stdout: {}}",
        };
        write_pipeline(rig, sources, &sinks);

        let ports = [free_port(), free_port()];
        let mut flags = "--drain-timeout 15s".to_owned();
        if scenario != Scenario::Persistent {
            flags += &format!(" --ephemeral --siblings 127.0.0.1:{},127.0.0.1:{}", ports[0], ports[1]);
        }
        let aggregators = [0, 1].map(|index| rig.aggregator(data_folders[index], ports[index], &flags));
        let hops = ports.map(Proxy::to);
        let hop_ports = hops.each_ref().map(|hop| hop.address.port());
        let collector = match chaos.collector {
            Collector::Sidecar => rig.sidecar(&hop_ports, ""),
            Collector::Agent => rig.agent(&hop_ports, ""),
        };
        let store_url = store_url.into();
        Self {
            rig,
            scenario,
            store_url,
            is_index_blocked: false,
            sinks,
            collector: collector.until_ready(),
            data_folders,
            sources,
            index,
            aggregators,
            hops,
            store,
            store_status,
        }
    }

    pub fn has_real_store(&self) -> bool {
        http::get(&self.store_url).unwrap().contains("cluster_name")
    }

    fn set_index_blocked(&mut self, is_blocked: bool) {
        if std::mem::replace(&mut self.is_index_blocked, is_blocked) == is_blocked {
            return;
        }
        let index = format!("{}/{}", self.store_url, self.index);
        eventually(60, || http::get(&index));
        let request = http::CLIENT.put(index + "/_settings").json(&json!({"index.blocks.write": is_blocked}));
        request.send().unwrap().error_for_status().unwrap();
    }

    /// Waits until the report of each aggregator passes `test`.
    #[track_caller]
    fn until_reported(&self, test: impl Fn(&Value) -> bool) {
        for aggregator in &self.aggregators {
            eventually(60, || {
                let report = aggregator.status()["aggregator"].take();
                if test(&report) { Ok(()) } else { Err(report.to_string()) }
            });
        }
    }

    pub fn inject(&mut self, fault: Fault, target: usize) {
        if matches!(fault, Fault::BadEdit | Fault::RemoveSink) {
            // To one that is still starting, this would be its pipeline and not an edit.
            self.until_reported(|report| running_sinks(report) == 2);
        }
        match fault {
            Fault::KillCollector => self.collector.kill(),
            Fault::KillAggregator | Fault::KillAndWipeAggregator => self.aggregators[target].kill(),
            Fault::StopAggregator | Fault::StopAndWipeAggregator => self.aggregators[target].signal(Signal::TERM),
            Fault::ReplaceAggregator => self.aggregators[target].signal(Signal::TERM),
            Fault::BadEdit => {
                self.rig.write("key", "has a space");
                write_pipeline(
                    self.rig,
                    self.sources,
                    &[self.sinks[0].replace("hosts:", "apiKey: {file: key}, hosts:")],
                );
                self.until_reported(|report| report["faults"].to_string().contains("the change cannot run"));
            }
            Fault::RemoveSink => {
                write_pipeline(self.rig, self.sources, &self.sinks[target..=target]);
                self.until_reported(|report| running_sinks(report) == 1);
            }
            Fault::BlockIndex => self.set_index_blocked(true),
            Fault::CutHop => self.hops[target].set(ProxyMode::Closed),
            Fault::StallHop => self.hops[target].set(ProxyMode::Stalled),
            Fault::LoseHopReplies => self.hops[target].set(ProxyMode::LosingReplies),
            Fault::TooManyRequests => *self.store_status.lock().unwrap() = Some(429),
            Fault::StoreUnavailable => *self.store_status.lock().unwrap() = Some(503),
            Fault::StallStore => self.store.set(ProxyMode::Stalled),
            Fault::LoseStoreReplies => self.store.set(ProxyMode::LosingReplies),
            Fault::FillDisk => {
                self.rig.shell(&format!("cat /dev/zero >{}/filler 2>/dev/null || true", self.data_folders[target]));
            }
        }
    }

    pub fn recover(&mut self, fault: Fault, target: usize) {
        let folder = self.data_folders[target];
        match fault {
            Fault::KillCollector => self.collector.start_again(),
            Fault::KillAggregator | Fault::StopAggregator => self.aggregators[target].start_again(),
            Fault::KillAndWipeAggregator | Fault::StopAndWipeAggregator => {
                self.aggregators[target].kill();
                self.rig.shell(&format!("rm -rf {folder}/*"));
                self.aggregators[target].start_again();
            }
            Fault::ReplaceAggregator => {
                assert!(self.aggregators[target].wait(60).success());
                if self.scenario != Scenario::Persistent {
                    self.rig.shell(&format!("rm -rf {folder}/*"));
                }
                self.aggregators[target].start_again();
                eventually(60, || self.aggregators[target].admin("/readyz"));
            }
            Fault::BadEdit => write_pipeline(self.rig, self.sources, &self.sinks),
            Fault::RemoveSink => {
                write_pipeline(self.rig, self.sources, &self.sinks);
                self.until_reported(|report| running_sinks(report) == 2);
                // No sidecar has kept events for a sink that was not there, so no disk may be wiped until it has them.
                self.restore_store();
                self.aggregators.iter().for_each(|aggregator| aggregator.until_metric("millrace_queue_bytes", 0));
            }
            Fault::CutHop | Fault::StallHop | Fault::LoseHopReplies => self.hops[target].set(ProxyMode::Open),
            Fault::TooManyRequests
            | Fault::StoreUnavailable
            | Fault::StallStore
            | Fault::LoseStoreReplies
            | Fault::BlockIndex => {
                self.restore_store();
            }
            Fault::FillDisk => {
                self.rig.shell(&format!("rm {folder}/filler"));
            }
        }
    }

    pub fn restore_store(&mut self) {
        self.set_index_blocked(false);
        *self.store_status.lock().unwrap() = None;
        self.store.set(ProxyMode::Open);
    }

    pub fn until_delivered(&self, events: usize) {
        self.collector.until_metric("millrace_sidecar_settled_events_total", events);
        for aggregator in &self.aggregators {
            aggregator.until_metric("millrace_sink_pending_events", 0);
        }
    }

    pub fn check_counters(&self, events: usize) {
        let sidecar = |name| self.collector.metric(&format!("millrace_sidecar_{name}"));
        assert_eq!(["read_events_total", "settled_events_total"].map(sidecar), [events as u64; 2]);
        assert_eq!(["pending_events", "lost_events_total"].map(sidecar), [0; 2]);
        assert_eq!(self.collector.status()["sidecars"][0]["lostBytes"], 0);
        for aggregator in &self.aggregators {
            let sink = |name| aggregator.metric(&format!("millrace_sink_{name}_events_total"));
            assert_eq!(sink("received"), sink("delivered"));
            assert_eq!(["lost", "dead_lettered", "filtered"].map(sink), [0; 3]);
        }
    }

    /// The lines that the `file` sink has published, once it has finished every file.
    pub fn stop_and_read_files(mut self) -> Vec<String> {
        self.collector.kill();
        for aggregator in &mut self.aggregators {
            assert!(aggregator.terminate().success());
        }
        // The open files of a wiped aggregator are published by another, once they have been left for three minutes.
        self.rig.shell("find out -path '*/.millrace/*' -exec touch -d '1 hour ago' {} +");
        let abandoned = self.rig.files("out/.millrace");
        if !abandoned.is_empty() {
            self.aggregators[0].start_again();
            eventually(60, || equal(abandoned.iter().find(|file| file.exists()), None));
            eventually(60, || self.aggregators[0].admin("/readyz"));
            assert!(self.aggregators[0].terminate().success());
        }
        self.rig.published_lines("out")
    }
}

fn write_pipeline(rig: &Rig, sources: &str, sinks: &[String]) {
    rig.pipeline(&format!("sources: [{sources}], sinks: [{}]", sinks.join(", ")));
}

fn running_sinks(report: &Value) -> usize {
    report["sinks"].as_array().unwrap().iter().filter(|sink| sink["isRemoved"] == false).count()
}

/// Serves what the store at `url` does, or `status` while that is set. Returns its port.
fn serve_in_front_of(url: String, status: Arc<Mutex<Option<u16>>>) -> u16 {
    let port = free_port();
    http::serve(TcpListener::bind(("127.0.0.1", port)).unwrap(), move |request| {
        let status = *status.lock().unwrap();
        match status {
            Some(status) => Some((status, b"{}".into())),
            None => http::forward(request, &url),
        }
    });
    port
}
