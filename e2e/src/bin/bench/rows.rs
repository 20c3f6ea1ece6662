//! What is measured. Each row gives both collectors the same job.

use millrace_e2e::Rig;

use crate::{
    clients::Client,
    input::{Input, Source},
    workloads::Workload,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Sink {
    /// This many sinks, to a bulk endpoint.
    Bulk(usize),
    /// One that answers after 50 ms.
    SlowBulk,
    /// One that is down until the aggregator has queued everything.
    Backlog,
    Files,
    Console,
    Avro,
    Otlp,
    /// A real broker.
    Kafka,
    /// JSON, with this compression, to a stand-in for a bucket.
    S3(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Hop {
    Plaintext,
    Tls,
}

#[derive(Clone, Copy)]
pub struct Row {
    pub group: &'static str,
    pub name: &'static str,
    pub title: &'static str,
    pub input: Input,
    pub hop: Hop,
    pub transforms: &'static str,
    pub sink: Sink,
    /// Further settings of Fluent Bit's input, and then its filters.
    pub fluent_bit: &'static str,
    /// Each request must have this text, or the work was not done.
    pub marker: &'static str,
}

impl Row {
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || self.group == name
    }

    /// The events that all its sinks get together.
    pub fn deliveries(&self) -> usize {
        match self.sink {
            Sink::Bulk(sinks) => self.input.events * sinks,
            _ => self.input.events,
        }
    }
}

/// Where one run of a row takes place.
pub struct Setup<'a> {
    pub row: &'a Row,
    pub rig: &'a Rig,
    /// The folder with the row's input.
    pub input: &'a Rig,
    pub store_port: u16,
    pub listener_port: u16,
}

/// In the syntax that both read.
pub const HAPROXY: &str = r#"^(?<month>\w+) +(?<day>\d+) (?<clock>[\d:]+) (?<host>\S+) (?<program>\w+)\[(?<pid>\d+)\]: (?<client>[\d.]+):(?<port>\d+) \[(?<time>[^\]]+)\] (?<frontend>\S+) (?<backend>[^ /]+)/(?<server>\S+) (?<tq>-?\d+)/(?<tw>-?\d+)/(?<tc>-?\d+)/(?<tr>-?\d+)/(?<tt>\d+) (?<status>\d+) (?<bytes>\d+) \S+ \S+ (?<termination>\S+) (?<connections>\S+) \S+ "(?<method>\S+) (?<path>\S+) (?<protocol>[^"]+)""#;

const CHAIN: &str = "
    {json: {}},
    {drop: {}, when: {field: level, equals: TRACE}},
    {rename: {fields: {logger: name}}},
    {set: {fields: {team: shop}}},
    {remove: {fields: [trace_id]}}";

const FLUENT_BIT_CHAIN: &str = "
    parser json
    [FILTER]
    name grep
    match *
    exclude level ^TRACE$
    [FILTER]
    name modify
    match *
    rename logger name
    set team shop
    remove trace_id";

const FLUENT_BIT_CONTAINER: &str = "
    multiline.parser cri
    [FILTER]
    name kubernetes
    match *
    use_tag_for_meta on
    kube_tag_prefix in.";

const MILLION: Input = Input::plain(1_000_000);

pub const PLAIN: Row = Row {
    group: "headline",
    name: "plain",
    title: "Plain lines",
    input: MILLION,
    hop: Hop::Plaintext,
    transforms: "",
    sink: Sink::Bulk(1),
    fluent_bit: "",
    marker: " took=",
};

pub fn all() -> Vec<Row> {
    [headline(), wide(), flat()].concat()
}

fn headline() -> Vec<Row> {
    let row = |name, title, workload| Row { name, title, input: Input { workload, ..MILLION }, ..PLAIN };
    vec![
        PLAIN,
        Row {
            transforms: "{json: {}}, {timestamp: {}}",
            fluent_bit: "parser json",
            marker: "\"status\":2",
            ..row("json", "JSON, parsed, with its time", Workload::Json)
        },
        Row {
            transforms: format!("{{regex: {{pattern: '{HAPROXY}'}}}}, {{timestamp: {{}}}}").leak(),
            fluent_bit: "parser haproxy",
            marker: "\"method\":\"GET\"",
            ..row("haproxy", "HAProxy, 24 captures and a time", Workload::Haproxy)
        },
        Row {
            fluent_bit: "multiline.parser trace",
            marker: "ms\\njava.lang",
            ..row("java", "Java, a trace in every tenth event", Workload::Java)
        },
    ]
}

/// Other shapes of input, and other sources and sinks.
fn wide() -> Vec<Row> {
    let row = |name, title, input| Row { group: "wide", name, title, input, ..PLAIN };
    let lines = |workload, events| Input { workload, ..Input::plain(events) };
    let requests = |client, events| Input { source: Source::Listener(client), ..Input::plain(events) };
    let container = Input { source: Source::Container, workload: Workload::PlainInContainer, ..MILLION };
    vec![
        Row {
            fluent_bit: FLUENT_BIT_CONTAINER,
            marker: "\"pod_name\":\"cart-0\"",
            ..row("container", "Container output, with pod metadata", container)
        },
        row("files", "1,000 files at once", Input { source: Source::Files(1000), ..MILLION }),
        Row { marker: " ok id=", ..row("tiny", "40-byte lines", lines(Workload::Tiny, 3_000_000)) },
        row("huge", "16 KB lines", lines(Workload::Huge, 20_000)),
        Row {
            marker: "\\\"quoted\\\"",
            ..row("escapes", "Much escaping, and text that is not ASCII", lines(Workload::Escapes, 1_000_000))
        },
        Row {
            transforms: CHAIN,
            fluent_bit: FLUENT_BIT_CHAIN,
            marker: "\"team\":\"shop\"",
            ..row("chain", "Five transforms", lines(Workload::Json, 1_000_000))
        },
        row("forward", "Forward, 1,000 events a chunk", requests(Client::Forward, 1_000_000)),
        row("http", "HTTP, 1,000 events a request", requests(Client::Http, 1_000_000)),
        row("otlp", "OTLP, 1,000 records a request", requests(Client::Otlp, 1_000_000)),
        row("syslog", "Syslog over TCP", requests(Client::Syslog, 1_000_000)),
        row("flume", "Flume, 100 events a call", requests(Client::Flume, 1_000_000)),
        row("log4j", "Log4j, one event a call", requests(Client::Log4j, 20_000)),
        Row { sink: Sink::Files, ..row("file-sink", "To files", MILLION) },
        Row { sink: Sink::Console, ..row("console", "To the console", MILLION) },
        Row { sink: Sink::Avro, ..row("avro-sink", "To Flume", MILLION) },
        Row { sink: Sink::Otlp, ..row("otlp-sink", "To OTLP", MILLION) },
        Row {
            sink: Sink::Otlp,
            transforms: "{json: {}}, {timestamp: {}}",
            fluent_bit: "parser json",
            marker: "duration_ms",
            ..row("otlp-json", "JSON, parsed, to OTLP", lines(Workload::Json, 1_000_000))
        },
        Row { sink: Sink::Kafka, ..row("kafka-sink", "To Kafka", MILLION) },
        Row {
            sink: Sink::Kafka,
            transforms: "{json: {}}, {timestamp: {}}",
            fluent_bit: "parser json",
            ..row("kafka-json", "JSON, parsed, to Kafka", lines(Workload::Json, 1_000_000))
        },
        Row { sink: Sink::S3("none"), ..row("s3-sink", "To S3", MILLION) },
        Row { sink: Sink::S3("gzip"), ..row("s3-gzip", "To S3, with gzip", MILLION) },
        Row { hop: Hop::Tls, ..row("tls", "TLS on the hop", MILLION) },
        Row { sink: Sink::Bulk(3), ..row("three-sinks", "Three sinks at once", MILLION) },
        Row {
            group: "wide",
            name: "three-parsed",
            title: "HAProxy, parsed, to three sinks",
            sink: Sink::Bulk(3),
            ..headline()[2]
        },
        Row { sink: Sink::SlowBulk, ..row("slow-store", "A store that answers after 50 ms", MILLION) },
        Row { sink: Sink::Backlog, ..row("backlog", "A backlog, queued and then drained", MILLION) },
    ]
}

/// Whether the cost of an event stays flat at ten times the size.
fn flat() -> Vec<Row> {
    let row = |name, title, source, events| {
        let input = Input { source, ..Input::plain(events) };
        Row { group: "flat", name, title, input, ..PLAIN }
    };
    vec![
        row("plain-10", "Plain lines, ten million", Source::Files(1), 10_000_000),
        Row { sink: Sink::Backlog, ..row("backlog-10", "A backlog of ten million", Source::Files(1), 10_000_000) },
        row("files-100", "100 files of 1,000 lines", Source::Files(100), 100_000),
        row("files-10000", "10,000 files of 1,000 lines", Source::Files(10_000), 10_000_000),
        row("sidecars-100", "The aggregator of 100 sidecars", Source::Sidecars(100), 300_000),
        row("sidecars-1000", "The aggregator of 1,000 sidecars", Source::Sidecars(1000), 3_000_000),
    ]
}
