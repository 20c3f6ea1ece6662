//! Fluent Bit as one hop with no disk buffer and no checkpoint, and with large reads, which is its fastest.

use millrace_e2e::{POD_LOGS, Process, Rig};
use std::process::Command;

use crate::{
    clients::Client,
    input::{POD_FOLDER, Source},
    rows::{HAPROXY, Row, Setup, Sink},
};

const SERVICE: &str = "
    [SERVICE]
    flush 0.2
    log_level error
    parsers_file parsers.conf";

const TO_FILES: &str = "
    [OUTPUT]
    match *
    name file
    path out
    mkdir on
    format plain";

const TO_CONSOLE: &str = "
    [OUTPUT]
    match *
    name stdout
    format json_lines";

/// `None` if it is not on PATH.
pub fn version() -> Option<String> {
    let output = Command::new("fluent-bit").arg("--version").output().ok()?;
    Some(String::from_utf8_lossy(&output.stdout).lines().next()?.into())
}

/// Some builds leave plugins out.
fn has_plugin(name: &str) -> bool {
    let help = Command::new("fluent-bit").arg("--help").output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&help).lines().any(|line| line.trim_start().starts_with(name))
}

pub fn can_run(row: &Row) -> bool {
    let is_otlp = row.sink == Sink::Otlp || row.input.source == Source::Listener(Client::Otlp);
    let is_syslog = row.input.source == Source::Listener(Client::Syslog);
    (!is_otlp || has_plugin("opentelemetry"))
        && (!is_syslog || has_plugin("syslog"))
        && (row.sink != Sink::Kafka || has_plugin("kafka"))
        && (!matches!(row.sink, Sink::S3(_)) || has_plugin("s3"))
        && row.group != "flat"
        && !matches!(row.input.source, Source::Listener(Client::Flume | Client::Log4j))
        && !matches!(row.sink, Sink::Avro | Sink::Backlog)
}

pub fn start(setup: &Setup) -> Process {
    let main = [SERVICE, &input(setup), setup.row.fluent_bit, &outputs(setup)].join("\n");
    start_with(setup.rig, &main)
}

/// As a DaemonSet would run, with a checkpoint, and tuned for many quiet files. It adds no pod metadata but the path.
pub fn start_on_node(rig: &Rig, store_port: u16) -> Process {
    let input = format!(
        "[INPUT]
         name tail
         path {}/*/*/*.log
         path_key file
         db checkpoint.db
         inotify_watcher off
         read_from_head on
         buffer_chunk_size 256k
         buffer_max_size 256k
         multiline.parser cri
         [FILTER]
         name parser
         match *
         key_name log
         parser untimed_json
         reserve_data on",
        rig.path(POD_LOGS).display()
    );
    start_with(rig, &[SERVICE.replace("flush 0.2", "flush 1"), input, bulk_output(store_port)].join("\n"))
}

fn start_with(rig: &Rig, main: &str) -> Process {
    rig.write("main.conf", indent(main));
    rig.write("parsers.conf", indent(&parsers()));
    let mut command = Command::new("fluent-bit");
    command.args(["--quiet", "--config", "main.conf"]).current_dir(rig.path("."));
    // Or its S3 output would ask a cloud's metadata service.
    command.envs([
        ("AWS_ACCESS_KEY_ID", "any"),
        ("AWS_SECRET_ACCESS_KEY", "any"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    Process::start(command, &rig.path("fluent-bit"))
}

/// It wants sections at the margin, and all settings at one depth.
fn indent(configuration: &str) -> String {
    let lines = configuration.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.map(|line| if line.starts_with('[') { format!("{line}\n") } else { format!("  {line}\n") }).collect()
}

fn input(setup: &Setup) -> String {
    let tail = |path: &str| {
        format!(
            "[INPUT]
             name tail
             path {}
             read_from_head on
             buffer_chunk_size 256k
             buffer_max_size 256k
             refresh_interval 1",
            setup.input.path(path).display()
        )
    };
    match setup.row.input.source {
        Source::Listener(client) => format!(
            "[INPUT]
             name {}
             listen 127.0.0.1
             port {}",
            match client {
                Client::Otlp => "opentelemetry",
                Client::Syslog => "syslog\nmode tcp\nparser syslog",
                other => other.source_kind(),
            },
            setup.listener_port
        ),
        Source::Container => {
            format!("{}\ntag in.cart-0_shop_app-{:064}.log", tail(&format!("{POD_FOLDER}/app/0.log")), 0)
        }
        Source::Files(_) | Source::Sidecars(_) => tail("logs/*.log"),
    }
}

fn bulk_output(port: u16) -> String {
    format!(
        "[OUTPUT]
         match *
         name es
         host 127.0.0.1
         port {port}
         index logs
         suppress_type_name on\n"
    )
}

fn outputs(setup: &Setup) -> String {
    let bulk = bulk_output(setup.store_port);
    match setup.row.sink {
        Sink::Bulk(count) => bulk.repeat(count),
        Sink::Otlp => format!(
            "[OUTPUT]
             match *
             name opentelemetry
             host 127.0.0.1
             port {}
             logs_body_key $message
             logs_body_key $log
             logs_body_key_attributes true
             log_response_payload false",
            setup.store_port
        ),
        // Its default queue of 100,000 records would fill, and it would then wait a second and repeat records.
        Sink::Kafka => format!(
            "[OUTPUT]
             match *
             name kafka
             brokers 127.0.0.1:{}
             topics logs
             rdkafka.queue.buffering.max.messages 0",
            setup.store_port
        ),
        Sink::S3(compression) => format!(
            "[OUTPUT]
             match *
             name s3
             bucket archive
             endpoint http://127.0.0.1:{}
             use_put_object on
             total_file_size 50M
             upload_timeout 1s
             store_dir buffer
             {}",
            setup.store_port,
            if compression == "gzip" { "compression gzip" } else { "" }
        ),
        Sink::Files => TO_FILES.into(),
        Sink::Console => TO_CONSOLE.into(),
        Sink::SlowBulk | Sink::Backlog | Sink::Avro => bulk,
    }
}

fn parsers() -> String {
    format!(
        r#"[PARSER]
           name json
           format json
           time_key time
           time_format %Y-%m-%dT%H:%M:%S.%L%z

           [PARSER]
           name untimed_json
           format json

           [PARSER]
           name haproxy
           format regex
           regex {HAPROXY}
           time_key time
           time_format %d/%b/%Y:%H:%M:%S.%L

           [PARSER]
           name syslog
           format regex
           regex ^<(?<pri>\d+)>1 (?<time>\S+) (?<host>\S+) (?<ident>\S+) (?<pid>\S+) (?<msgid>\S+) (?<extradata>-) (?<message>.+)$
           time_key time
           time_format %Y-%m-%dT%H:%M:%S.%L%z

           [MULTILINE_PARSER]
           name trace
           type regex
           flush_timeout 1000
           rule "start_state" "/^\d/" "more"
           rule "more" "/^\D/" "more""#
    )
}
