//! What is measured. Each row gives both collectors the same job.

use fastrand::Rng;
use millrace_e2e::Rig;
use std::io::{BufWriter, Write};

use crate::{
    clients::Client,
    workloads::{self, Workload},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Intake {
    Files(usize),
    Container,
    Listener(Client),
    /// This many sidecars, with a file each. Only the aggregator is measured.
    Sidecars(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Outlet {
    /// This many sinks, to a bulk endpoint.
    Bulk(usize),
    /// One that answers after 50 ms.
    SlowBulk,
    /// One that is down until the aggregator has queued everything.
    Backlog,
    Files,
    Console,
    Avro,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub group: &'static str,
    pub name: &'static str,
    pub about: &'static str,
    pub events: usize,
    pub workload: Workload,
    pub intake: Intake,
    pub outlet: Outlet,
    pub has_tls: bool,
    pub transforms: &'static str,
    /// Further settings of Fluent Bit's input, and then its filters.
    pub peer: &'static str,
    /// Each request must have this, or the work was not done.
    pub proof: &'static str,
}

/// In the syntax that both read.
pub const HAPROXY: &str = r#"^(?<month>\w+) +(?<day>\d+) (?<clock>[\d:]+) (?<host>\S+) (?<program>\w+)\[(?<pid>\d+)\]: (?<client>[\d.]+):(?<port>\d+) \[(?<time>[^\]]+)\] (?<frontend>\S+) (?<backend>[^ /]+)/(?<server>\S+) (?<tq>-?\d+)/(?<tw>-?\d+)/(?<tc>-?\d+)/(?<tr>-?\d+)/(?<tt>\d+) (?<status>\d+) (?<bytes>\d+) \S+ \S+ (?<termination>\S+) (?<connections>\S+) \S+ "(?<method>\S+) (?<path>\S+) (?<protocol>[^"]+)""#;

const CHAIN: &str = "{json: {}}, {drop: {}, when: {field: level, equals: TRACE}}, {rename: {fields: {logger: name}}}, \
    {set: {fields: {team: shop}}}, {remove: {fields: [trace_id]}}";
const PEER_CHAIN: &str = "parser json\n[FILTER]\nname grep\nmatch *\nexclude level ^TRACE$\n\
    [FILTER]\nname modify\nmatch *\nrename logger name\nset team shop\nremove trace_id";

pub fn all() -> Vec<Row> {
    let plain = Row {
        group: "headline",
        name: "plain",
        about: "Plain lines",
        events: 1_000_000,
        workload: workloads::plain,
        intake: Intake::Files(1),
        outlet: Outlet::Bulk(1),
        has_tls: false,
        transforms: "",
        peer: "",
        proof: " took=",
    };
    let json = Row {
        workload: workloads::structured,
        transforms: "{json: {}}, {timestamp: {}}",
        peer: "parser json",
        proof: "\"status\":2",
        ..plain
    };
    let wide = |name, about| Row { group: "wide", name, about, ..plain };
    let listener = |name, about, client| Row { intake: Intake::Listener(client), ..wide(name, about) };
    let flat = |name, about, intake, events| Row { group: "flat", name, about, intake, events, ..plain };
    vec![
        plain,
        Row { name: "json", about: "JSON, parsed, with its time", ..json },
        Row {
            name: "haproxy",
            about: "HAProxy, 24 captures and a time",
            workload: workloads::haproxy,
            transforms: format!("{{regex: {{pattern: '{HAPROXY}'}}}}, {{timestamp: {{}}}}").leak(),
            peer: "parser haproxy",
            proof: "\"method\":\"GET\"",
            ..plain
        },
        Row {
            name: "java",
            about: "Java, a trace in every tenth event",
            workload: workloads::java,
            peer: "multiline.parser trace",
            proof: "ms\\njava.lang",
            ..plain
        },
        Row {
            workload: workloads::container,
            intake: Intake::Container,
            peer: "multiline.parser cri\n[FILTER]\nname kubernetes\nmatch *\nuse_tag_for_meta on\nkube_tag_prefix in.",
            proof: "\"pod_name\":\"cart-0\"",
            ..wide("container", "Container output, with pod metadata")
        },
        Row { intake: Intake::Files(1000), ..wide("files", "1,000 files at once") },
        Row { workload: workloads::tiny, events: 3_000_000, proof: " ok id=", ..wide("tiny", "40-byte lines") },
        Row { workload: workloads::huge, events: 20_000, ..wide("huge", "16 KB lines") },
        Row {
            workload: workloads::escapes,
            proof: "\\\"quoted\\\"",
            ..wide("escapes", "Much escaping, and text that is not ASCII")
        },
        Row {
            group: "wide",
            name: "chain",
            about: "Five transforms",
            transforms: CHAIN,
            peer: PEER_CHAIN,
            proof: "\"team\":\"shop\"",
            ..json
        },
        listener("forward", "Forward, 1,000 events a chunk", Client::Forward),
        listener("http", "HTTP, 1,000 events a request", Client::Http),
        listener("flume", "Flume, 100 events a call", Client::Flume),
        Row { events: 20_000, ..listener("log4j", "Log4j, one event a call", Client::Log4j) },
        Row { outlet: Outlet::Files, ..wide("file-sink", "To files") },
        Row { outlet: Outlet::Console, ..wide("console", "To the console") },
        Row { outlet: Outlet::Avro, ..wide("avro-sink", "To Flume") },
        Row { has_tls: true, ..wide("tls", "TLS on the hop") },
        Row { outlet: Outlet::Bulk(3), ..wide("three-sinks", "Three sinks at once") },
        Row { outlet: Outlet::SlowBulk, ..wide("slow-store", "A store that answers after 50 ms") },
        Row { outlet: Outlet::Backlog, ..wide("backlog", "A backlog, queued and then drained") },
        flat("plain-10", "Plain lines, ten million", Intake::Files(1), 10_000_000),
        Row { outlet: Outlet::Backlog, ..flat("backlog-10", "A backlog of ten million", Intake::Files(1), 10_000_000) },
        flat("files-100", "100 files of 1,000 lines", Intake::Files(100), 100_000),
        flat("files-10000", "10,000 files of 1,000 lines", Intake::Files(10_000), 10_000_000),
        flat("sidecars-100", "The aggregator of 100 sidecars", Intake::Sidecars(100), 300_000),
        flat("sidecars-1000", "The aggregator of 1,000 sidecars", Intake::Sidecars(1000), 3_000_000),
    ]
}

impl Row {
    pub fn has_peer(&self) -> bool {
        self.group != "flat"
            && !matches!(self.intake, Intake::Listener(Client::Flume | Client::Log4j))
            && !matches!(self.outlet, Outlet::Avro | Outlet::Backlog)
    }

    pub fn generate(&self) -> impl Iterator<Item = String> {
        let mut random = Rng::with_seed(millrace_e2e::setting("MILLRACE_SEED", 1) as u64);
        (0..self.events).map(move |number| (self.workload)(&mut random, number))
    }

    /// Writes the input, once for all runs.
    pub fn prepare(&self, input: &Rig) {
        let files = match self.intake {
            Intake::Files(count) | Intake::Sidecars(count) => {
                (0..count).map(|file| format!("logs/{file}.log")).collect()
            }
            Intake::Container => vec!["shop_cart-0_uid/app/0.log".to_owned()],
            Intake::Listener(client) => return input.write("requests", client.encode(self.generate())),
        };
        let mut events = self.generate();
        for name in &files {
            let mut file = BufWriter::new(input.open(name));
            events.by_ref().take(self.events / files.len()).for_each(|event| writeln!(file, "{event}").unwrap());
            // Or the kernel would still be writing it during the first run.
            file.into_inner().unwrap().sync_all().unwrap();
        }
    }
}
