//! OpenTelemetry's real SDKs and a real collector, and real syslog clients.

use millrace_e2e::{Guide, LineCheck, Process, Rig, connect, eventually, free_port, java::java, numbered, tools};
use serde_json::{Value, json};
use std::process::Command;

const COUNT: usize = 1000;

const PYTHON: &str = "
import logging, sys
from grpc import Compression
from opentelemetry.exporter.otlp.proto.grpc._log_exporter import OTLPLogExporter as Grpc
from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter as Http
from opentelemetry.sdk._logs import LoggerProvider, LoggingHandler
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider

protocol, endpoint, count = sys.argv[1:]
exporter = Grpc(endpoint, compression=Compression.Gzip) if protocol == 'grpc' else Http(endpoint + '/v1/logs')
provider = LoggerProvider(Resource({'service.name': 'shop'}))
provider.add_log_record_processor(BatchLogRecordProcessor(exporter))
log = logging.getLogger('pay')
log.addHandler(LoggingHandler(logger_provider=provider))
with TracerProvider().get_tracer('pay').start_as_current_span('pay') as span:
    print(f'{span.get_span_context().trace_id:032x}')
    for number in range(int(count)):
        log.warning('line %d', number, extra={'order': 7, 'total': 2.0, 'who': ['Zoë']})
provider.shutdown()
";

/// A running pipeline with one source, which prints what it gets. `sinks` are further ones.
fn printing(rig: &Rig, source: &str, sinks: &str) -> Process {
    rig.pipeline(&format!("sources: [{{name: in, {source}}}], sinks: [{{name: out, console: {{}}}}, {sinks}]"));
    rig.run()
}

/// In the order of their numbers.
#[track_caller]
fn until_printed(run: &Process) -> Vec<Value> {
    eventually(90, || LineCheck::of_numbered(COUNT, run.messages()).each_once());
    let mut documents = run.documents();
    documents.sort_by_key(|document| document["message"].as_str().unwrap()[5..].parse::<usize>().unwrap());
    documents
}

/// Returns the id of its trace.
fn emit_from_python(rig: &Rig, protocol: &str, endpoint: &str) -> String {
    rig.write("emit.py", PYTHON);
    let python = tools().join("opentelemetry/bin/python");
    let trust = if endpoint.starts_with("https") { "OTEL_EXPORTER_OTLP_CERTIFICATE=tls.crt" } else { "" };
    rig.shell(&format!("no_proxy='*' {trust} {} emit.py {protocol} {endpoint} {COUNT}", python.display())).trim().into()
}

#[track_caller]
fn check_record(found: &Value) {
    let parts = json!([found["level"], found["order"], found["total"], found["who"], found["scope"]["name"]]);
    assert_eq!(parts, json!(["WARN", 7, 2.0, ["Zoë"], "pay"]), "{found}");
    assert_eq!(found["resource"]["attributes"]["service.name"], "shop");
}

#[test]
fn records_arrive_from_the_python_sdk_in_both_protocols_also_over_tls() {
    let rig = Rig::optimized();
    rig.shell(
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=localhost -days 2 \
           -addext subjectAltName=IP:127.0.0.1 2>/dev/null",
    );
    let tls = json!({"cert": {"file": rig.path("tls.crt")}, "key": {"file": rig.path("tls.key")}});
    for (scheme, tls) in [("http", Value::Null), ("https", tls)] {
        for protocol in ["grpc", "http"] {
            let (folder, port) = (Rig::optimized(), free_port());
            let run = printing(&folder, &format!("otlp: {{port: {port}, tls: {tls}}}"), "");
            let trace = emit_from_python(&rig, protocol, &format!("{scheme}://127.0.0.1:{port}"));
            let first = until_printed(&run).remove(0);
            check_record(&first);
            assert_eq!(first["trace_id"], trace);
        }
    }
}

#[test]
fn records_arrive_from_the_java_sdk_in_both_protocols() {
    for protocol in ["grpc", "http"] {
        let (rig, port) = (Rig::optimized(), free_port());
        let run = printing(&rig, &format!("otlp: {{port: {port}}}"), "");
        let emit = java(&rig, "otlp", "site", &format!("Emit {protocol} http://127.0.0.1:{port} {COUNT}"));
        Process::start(emit, &rig.path("java")).until_success();
        check_record(&until_printed(&run)[0]);
    }
}

/// A collector that listens on the first two ports, and passes everything on to the last.
fn start_rotel(rig: &Rig, grpc: u16, http: u16, next: u16) -> Process {
    let mut rotel = Command::new(tools().join("opentelemetry/bin/rotel-agent"));
    rotel.env_clear().args(["start", "--exporter=otlp", &format!("--otlp-exporter-endpoint=http://127.0.0.1:{next}")]);
    rotel.args([format!("--otlp-grpc-endpoint=127.0.0.1:{grpc}"), format!("--otlp-http-endpoint=127.0.0.1:{http}")]);
    Process::start(rotel, &rig.path("rotel"))
}

#[test]
fn the_guide_sends_its_line_through_a_real_collector() {
    let (rig, last_rig) = (Rig::optimized(), Rig::optimized());
    let [grpc, http, last_port] = [(); 3].map(|()| free_port());
    let last = printing(&last_rig, &format!("otlp: {{port: {last_port}}}"), "");
    let _rotel = start_rotel(&last_rig, grpc, http, last_port);
    let collector = format!("127.0.0.1:{http}");
    let guide =
        Guide::read("otlp", &[("stdout: {}", "file: {paths: [a.log]}"), ("collector.observability:4318", &collector)]);
    rig.write("pipeline.yaml", guide.block("yaml"));
    rig.write("a.log", guide.block("log"));
    let _run = rig.run();
    eventually(60, || guide.shows(&last.documents().pop().unwrap_or_default()));
}

#[test]
fn records_are_the_same_after_the_sink_and_a_real_collector() {
    for (protocol, compression) in [("grpc", "none"), ("grpc", "gzip"), ("http", "none"), ("http", "gzip")] {
        let (first_rig, last_rig) = (Rig::optimized(), Rig::optimized());
        let [first_port, last_port, grpc, http] = [(); 4].map(|()| free_port());
        let last = printing(&last_rig, &format!("otlp: {{port: {last_port}}}"), "");
        let _rotel = start_rotel(&last_rig, grpc, http, last_port);
        let port = if protocol == "grpc" { grpc } else { http };
        connect(port);
        let settings = format!("endpoint: 'http://127.0.0.1:{port}', protocol: {protocol}, compression: {compression}");
        let first = printing(
            &first_rig,
            &format!("otlp: {{port: {first_port}}}"),
            &format!("{{name: on, otlp: {{{settings}}}}}"),
        );
        emit_from_python(&first_rig, "grpc", &format!("http://127.0.0.1:{first_port}"));
        let [before, after] = [first, last].each_ref().map(|run| {
            let mut documents = until_printed(run);
            for document in documents.iter_mut().flat_map(Value::as_object_mut) {
                document.retain(|key, _| key != "millrace" && key != "log.record.uid");
            }
            documents
        });
        before.iter().zip(&after).for_each(|(before, after)| assert_eq!(before, after));
    }
}

#[test]
fn lines_arrive_from_logger_in_each_of_its_forms() {
    for (protocol, flags) in
        [("tcp", "--rfc3164"), ("tcp", "--rfc5424"), ("tcp", "--octet-count"), ("udp", "--rfc3164")]
    {
        let (rig, port) = (Rig::optimized(), free_port());
        let run = printing(&rig, &format!("syslog: {{port: {port}, protocol: {protocol}}}"), "");
        let logger = format!(
            "logger --server 127.0.0.1 --port {port} --{protocol} {flags} --tag shop --id=7 --priority local3.err"
        );
        // No more at a time than the smallest socket holds.
        for start in (0..COUNT).step_by(100) {
            rig.write("lines", numbered(start..start + 100));
            rig.shell(&format!("{logger} <lines"));
            run.until_metric("millrace_listener_events_total", start + 100);
        }
        let first = until_printed(&run).remove(0);
        assert_eq!(
            json!([first["level"], first["facility"], first["program"], first["pid"]]),
            json!(["ERROR", "local3", "shop", 7])
        );
    }
}

#[test]
fn lines_arrive_from_rsyslog_in_both_framings() {
    for settings in ["", r#"TCP_Framing="octet-counted" template="RSYSLOG_SyslogProtocol23Format""#] {
        let (rig, port) = (Rig::optimized(), free_port());
        let run = printing(&rig, &format!("syslog: {{port: {port}}}"), "");
        rig.write("a.log", numbered(0..COUNT));
        let folder = rig.path("").display().to_string();
        let configuration = format!(
            r#"global(workDirectory="{folder}")
            module(load="imfile")
            input(type="imfile" file="{folder}a.log" tag="shop:" severity="warning")
            :programname, isequal, "shop" action(type="omfwd" target="127.0.0.1" port="{port}" protocol="tcp" {settings})"#
        );
        rig.write("rsyslog.conf", configuration);
        let mut rsyslog = Command::new("rsyslogd");
        rsyslog.args(["-n", "-iNONE", "-f"]).arg(rig.path("rsyslog.conf"));
        let _rsyslog = Process::start(rsyslog, &rig.path("rsyslog"));
        let first = until_printed(&run).remove(0);
        assert_eq!([&first["level"], &first["program"]], ["WARN", "shop"]);
    }
}
