//! A sidecar and two aggregators, with a proxy on every connection.

use rustix::process::Signal;
use std::{
    net::TcpListener,
    sync::{Arc, Mutex},
};

use super::faults::{Fault, Scenario};
use crate::{Process, Proxy, ProxyMode, Rig, equal, eventually, free_port, http};

pub const DATA_FOLDERS: [&str; 3] = ["aggregator-0", "aggregator-1", "sidecar"];

pub struct System<'a> {
    rig: &'a Rig,
    sidecar: Process,
    aggregators: [Process; 2],
    /// From the sidecar to each aggregator.
    hops: [Proxy; 2],
    store: Proxy,
    /// What the store answers in place of serving.
    store_status: Arc<Mutex<Option<u16>>>,
}

impl<'a> System<'a> {
    pub fn start(rig: &'a Rig, scenario: Scenario, store_url: &str) -> Self {
        let store_status = Arc::default();
        let store = Proxy::to(serve_in_front_of(store_url.into(), Arc::clone(&store_status)));
        let search = format!("elasticsearch: {{hosts: ['http://{}'], index: {}}}", store.address, scenario.index());
        rig.pipeline(&format!(
            "sources: [{{name: app, file: {{paths: [logs/*.log]}}}}],
             sinks: [{{name: search, {search}}}, {{name: files, file: {{path: out, format: text, roll: {{size: 1Mi}}}}}}]"
        ));

        let ports = [free_port(), free_port()];
        let mut flags = "--drain-timeout 1s".to_owned();
        if scenario != Scenario::Persistent {
            flags += &format!(" --ephemeral --siblings 127.0.0.1:{},127.0.0.1:{}", ports[0], ports[1]);
        }
        let aggregators = [0, 1].map(|index| rig.aggregator(DATA_FOLDERS[index], ports[index], &flags));
        let hops = ports.map(Proxy::to);
        let sidecar = rig.sidecar(&hops.each_ref().map(|hop| hop.address.port()), "").until_ready();
        Self { rig, sidecar, aggregators, hops, store, store_status }
    }

    pub fn inject(&mut self, fault: Fault, target: usize) {
        match fault {
            Fault::KillSidecar => self.sidecar.kill(),
            Fault::KillAggregator | Fault::KillAndWipeAggregator => self.aggregators[target].kill(),
            Fault::StopAggregator | Fault::StopAndWipeAggregator => self.aggregators[target].signal(Signal::TERM),
            Fault::CutHop => self.hops[target].set(ProxyMode::Closed),
            Fault::StallHop => self.hops[target].set(ProxyMode::Stalled),
            Fault::LoseHopReplies => self.hops[target].set(ProxyMode::LosingReplies),
            Fault::TooManyRequests => *self.store_status.lock().unwrap() = Some(429),
            Fault::StoreUnavailable => *self.store_status.lock().unwrap() = Some(503),
            Fault::StallStore => self.store.set(ProxyMode::Stalled),
            Fault::LoseStoreReplies => self.store.set(ProxyMode::LosingReplies),
            Fault::FillDisk => {
                self.rig.shell(&format!("cat /dev/zero >{}/filler 2>/dev/null || true", DATA_FOLDERS[target]));
            }
        }
    }

    pub fn recover(&mut self, fault: Fault, target: usize) {
        let folder = DATA_FOLDERS[target];
        match fault {
            Fault::KillSidecar => self.sidecar.start_again(),
            Fault::KillAggregator | Fault::StopAggregator => self.aggregators[target].start_again(),
            Fault::KillAndWipeAggregator | Fault::StopAndWipeAggregator => {
                self.aggregators[target].kill();
                self.rig.shell(&format!("rm -rf {folder}/*"));
                self.aggregators[target].start_again();
            }
            Fault::CutHop | Fault::StallHop | Fault::LoseHopReplies => self.hops[target].set(ProxyMode::Open),
            Fault::TooManyRequests | Fault::StoreUnavailable | Fault::StallStore | Fault::LoseStoreReplies => {
                self.restore_store();
            }
            Fault::FillDisk => {
                self.rig.shell(&format!("rm {folder}/filler"));
            }
        }
    }

    pub fn restore_store(&self) {
        *self.store_status.lock().unwrap() = None;
        self.store.set(ProxyMode::Open);
    }

    pub fn until_delivered(&self, events: usize) {
        self.sidecar.until_metric("millrace_sidecar_settled_events_total", events);
        for aggregator in &self.aggregators {
            aggregator.until_metric("millrace_sink_pending_events", 0);
        }
    }

    pub fn check_counters(&self, events: usize) {
        let sidecar = |name| self.sidecar.metric(&format!("millrace_sidecar_{name}"));
        assert_eq!(["read_events_total", "settled_events_total"].map(sidecar), [events as u64; 2]);
        assert_eq!(["pending_events", "lost_events_total"].map(sidecar), [0; 2]);
        assert_eq!(self.sidecar.status()["sidecars"][0]["lostBytes"], 0);
        for aggregator in &self.aggregators {
            let sink = |name| aggregator.metric(&format!("millrace_sink_{name}_events_total"));
            assert_eq!(sink("received"), sink("delivered"));
            assert_eq!(["lost", "dead_lettered", "filtered"].map(sink), [0; 3]);
        }
    }

    /// The lines that the `file` sink has published, once it has finished every file.
    pub fn stop_and_read_files(mut self) -> Vec<String> {
        self.sidecar.kill();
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
