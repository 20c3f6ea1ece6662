use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AvroSource, ForwardSource, HttpSource, KafkaSource, NAME_PATTERN, NetcatSource, OtlpSource, Span, SyslogSource,
    credential::credentials, kinds::kinds_with_credentials,
};

kinds_with_credentials! {
    /// One source of events: a name and exactly one kind.
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields)]
    #[schemars(transform = Source::exactly_one_kind)]
    pub struct Source {
        /// Unique among the sources. Events carry it as `millrace.source`.
        #[schemars(length(max = 63), pattern(NAME_PATTERN))]
        pub name: String,
    }

    pub enum SourceKind {
        /// Follows log files through rotation, truncation and compression.
        File(file: FileSource) = "file",
        /// Reads the standard output and standard error of the pod's containers.
        Stdout(stdout: StdoutSource) = "stdout",
        /// Runs a command and reads its standard output. Plain hosts only.
        Exec(exec: ExecSource) = "exec",
        /// Listens for Flume's Avro RPC: Flume agents, `flume-ng avro-client` and the Log4j appenders.
        Avro(avro: AvroSource) = "avro",
        /// Listens for Fluentd's forward protocol: Fluentd, Fluent Bit and the fluent-logger libraries.
        Forward(forward: ForwardSource) = "forward",
        /// Listens for JSON, NDJSON, text and Fluentd's forms over HTTP. The path becomes `tag`.
        Http(http: HttpSource) = "http",
        /// Listens for lines of text over TCP.
        Netcat(netcat: NetcatSource) = "netcat",
        /// Listens for OpenTelemetry's logs: gRPC, and HTTP with protobuf or JSON, on one port.
        Otlp(otlp: OtlpSource) = "otlp",
        /// Listens for syslog, as in RFC 5424 and RFC 3164.
        Syslog(syslog: SyslogSource) = "syslog",
        /// Reads Kafka's topics. The aggregators share their partitions.
        Kafka(kafka: KafkaSource) = "kafka",
        /// Reads the Kubernetes events and OOM kills of the pipeline's namespace, or of a cluster pipeline's namespaces.
        Events(events: EventsSource) = "events",
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FileSource {
    /// Globs of the files to read: `*`, `?`, `[a-z]`, `{a,b}`, and `**` for any depth.
    #[schemars(length(min = 1, max = 64), inner(length(min = 1, max = 4096)))]
    pub paths: Vec<String>,
    /// Globs of files to leave out. One without a `/` is compared with the file's name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 4096)))]
    pub exclude: Vec<String>,
    /// Where to begin in the files that exist at the very first start. Later files are always read whole.
    #[serde(default)]
    pub start: Start,
    /// The files' encoding, such as `utf-8`, `utf-16le`, `gbk` or `latin1`. A byte order mark overrides it.
    #[serde(default = "utf8")]
    pub encoding: String,
    /// How lines are joined into events.
    #[serde(default)]
    pub multiline: Multiline,
    /// How long a last line without a line end is left for its writer to finish.
    #[serde(default = "FileSource::default_partial_line_timeout")]
    pub partial_line_timeout: Span,
    /// For a spool folder, in which files are put whole: `rename` adds `.COMPLETED` to the name of a file that has
    /// been delivered, and `delete` deletes it. Plain hosts only.
    #[serde(default)]
    pub when_done: WhenDone,
}

credentials!(FileSource {});

impl FileSource {
    pub fn default_partial_line_timeout() -> Span {
        Span::seconds(30)
    }
}

fn utf8() -> String {
    "utf-8".into()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Start {
    #[default]
    Beginning,
    End,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum WhenDone {
    #[default]
    Keep,
    Rename,
    Delete,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct StdoutSource {
    /// The containers to read. Default: all of them, init containers included.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), inner(length(min = 1, max = 63)))]
    pub containers: Vec<String>,
    /// Who reads it. `auto`, the default: a sidecar where that can read its pod's log folder, and otherwise the node
    /// agent. `node`: the agent alone. `sidecar`: a sidecar alone, by the log folder or else the pod log API.
    #[serde(default, skip_serializing_if = "Collector::is_default")]
    pub collector: Collector,
    /// How lines are joined into events.
    #[serde(default)]
    pub multiline: Multiline,
}

credentials!(StdoutSource {});

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Collector {
    #[default]
    Auto,
    Node,
    Sidecar,
}

impl Collector {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ExecSource {
    /// The program and its arguments. No shell is involved.
    #[schemars(length(min = 1))]
    pub command: Vec<String>,
    /// Starts the command again whenever it ends.
    #[serde(default)]
    pub restart: bool,
    /// How lines are joined into events.
    #[serde(default)]
    pub multiline: Multiline,
}

credentials!(ExecSource {});

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "!(has(self.mode) && has(self.start))", "message": "takes mode or start, not both"}
]))]
pub struct Multiline {
    /// `auto`, the default, joins stack traces, and what is indented below a logger's line, to the line that opened them.
    /// `none` makes each line an event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mode: Option<MultilineMode>,
    /// A regular expression that the first line of each event matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub start: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum MultilineMode {
    Auto,
    None,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct EventsSource {}

credentials!(EventsSource {});
