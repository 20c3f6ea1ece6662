use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use futures::{AsyncBufReadExt, Stream, TryStreamExt, future::try_join_all};
use kube::api::LogParams;
use millrace_crds::{LogPipeline, When, yaml};
use millrace_transform::Condition;
use serde_json::{Map, Value};
use std::{io::Write, time::Duration};

use crate::{
    cluster::{Cluster, ClusterFlags, Output, api_error, pipelines::typed_name},
    process,
};

const KEY_ATTEMPTS: usize = 50;
const KEY_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Print a pipeline's events as they pass, after the transforms
///
/// It needs permission to get pods/log and pods/proxy in the namespace, which for a cluster pipeline is the operator's.
/// Of a cluster pipeline it prints all namespaces' events, or those of the one given with -n. Delivery never waits for
/// a tap: one that falls behind skips events, and says how many.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  millrace tap shop --where level=ERROR\n  millrace tap shop --pod cart-0 --where 'message~time.?out'\n  millrace tap clp/all -n shop --pod cart-0\n  millrace tap shop --when '{field: status, in: [500, 503]}' --limit 10 -o json"
)]
pub struct Tap {
    /// NAME, or clp/NAME for a cluster pipeline [default: the only one]
    pipeline: Option<String>,
    /// Only the events of pods with this name
    #[arg(long, value_name = "NAME")]
    pod: Option<String>,
    /// FIELD=VALUE, FIELD!=VALUE or FIELD~REGEX. Events must pass all of these
    #[arg(long = "where", value_name = "TEST", value_parser = parse_test)]
    tests: Vec<When>,
    /// A test as in a pipeline's `when`
    #[arg(long, value_name = "YAML", value_parser = |text: &str| yaml::from_str::<When>(text).map(Box::new))]
    when: Option<Box<When>>,
    /// Exit after this many events
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    #[command(flatten)]
    cluster: ClusterFlags,
}

fn parse_test(text: &str) -> Result<When, String> {
    let operator_at = text.find(['=', '~']).ok_or("write FIELD=VALUE, FIELD!=VALUE or FIELD~REGEX")?;
    let (field, rest) = text.split_at(operator_at);
    let when = When {
        field: Some(field.trim_end_matches('!').into()),
        matches: rest.strip_prefix('~').map(Into::into),
        equals: rest.strip_prefix('=').map(Into::into),
        ..When::default()
    };
    if field.ends_with('!') {
        return Ok(When { not: Some(when.into()), ..When::default() });
    }
    Ok(when)
}

/// One line of an aggregator's answer.
enum TapLine {
    /// A JSON document.
    Event(String),
    Skipped(u64),
    KeepAlive,
}

impl TapLine {
    fn parse(line: String) -> Self {
        if line.is_empty() {
            return Self::KeepAlive;
        }
        match line.parse() {
            Ok(count) => Self::Skipped(count),
            Err(_) => Self::Event(line),
        }
    }
}

impl Tap {
    pub fn run(self) -> Result<()> {
        for test in self.tests.iter().chain(self.when.as_deref()) {
            Condition::new(test).context("the filter is not valid")?;
        }
        process::on_one_thread(async {
            let cluster = self.cluster.connect().await?;
            let pipelines = cluster.pipelines().await?;
            let pipeline = self.pipeline.as_ref().map_or_else(|| pipelines.only(), |name| pipelines.named(name))?;
            let home = cluster.beside(pipeline)?;
            let pods = home.running_aggregators(pipeline).await?;
            ensure!(!pods.is_empty(), "the pipeline has no running aggregator");
            let filter = self.filter(pipeline).as_ref().map(serde_json::to_string).transpose()?;
            let taps = try_join_all(pods.iter().map(|pod| open(&home, pod, filter.as_deref()))).await?;
            let scope = self.only_namespace(pipeline).map(|namespace| format!(", for the namespace {namespace}"));
            eprintln!("tapping {} aggregators of {}{}", pods.len(), typed_name(pipeline), scope.unwrap_or_default());
            self.print(futures::stream::select_all(taps)).await
        })
    }

    /// A namespace's own pipeline can also have events that are of no pod, so it is not narrowed.
    fn only_namespace(&self, pipeline: &LogPipeline) -> Option<&String> {
        self.cluster.namespace.as_ref().filter(|_| pipeline.spec.cluster.is_some())
    }

    /// All the tests as one `when`.
    fn filter(&self, pipeline: &LogPipeline) -> Option<When> {
        let mut tests: Vec<_> = self.tests.iter().chain(self.when.as_deref()).cloned().collect();
        let origin =
            [("kubernetes.namespace_name", self.only_namespace(pipeline)), ("kubernetes.pod_name", self.pod.as_ref())];
        for (field, name) in origin {
            let equals = |name: &String| When {
                field: Some(field.into()),
                equals: Some(name.as_str().into()),
                ..When::default()
            };
            tests.extend(name.map(equals));
        }
        (!tests.is_empty()).then(|| When { all: Some(tests), ..When::default() })
    }

    async fn print(&self, mut lines: impl Stream<Item = std::io::Result<String>> + Unpin) -> Result<()> {
        let mut printed = 0;
        while self.limit.is_none_or(|limit| printed < limit) {
            let line = lines.try_next().await.context("an aggregator has gone; tap again")?;
            match TapLine::parse(line.context("the aggregators have gone")?) {
                TapLine::Event(document) => {
                    let text = match self.cluster.output {
                        Output::Json => document,
                        Output::Text => as_text(&document)?,
                    };
                    writeln!(std::io::stdout(), "{text}")?;
                    printed += 1;
                }
                TapLine::Skipped(count) => eprintln!("({count} events were skipped, as the tap fell behind)"),
                TapLine::KeepAlive => {}
            }
        }
        Ok(())
    }
}

async fn open(
    cluster: &Cluster,
    pod: &str,
    filter: Option<&str>,
) -> Result<impl Stream<Item = std::io::Result<String>> + Unpin + use<>> {
    let key = obtain_key(cluster, pod).await?;
    let mut query = vec![("key", key.as_str())];
    if let Some(filter) = filter {
        query.push(("when", filter));
    }
    let body = cluster.client.request_stream(cluster.admin_request(pod, "/tap", &query)?).await.map_err(api_error)?;
    Ok(Box::pin(body.lines()))
}

/// The aggregator writes `NAME=KEY` to its log, and serves whoever could read it there.
async fn obtain_key(cluster: &Cluster, pod: &str) -> Result<String> {
    // Someone who may not read it should not use up a key.
    recent_log(cluster, pod).await?;
    let name = cluster.client.request_text(cluster.admin_request(pod, "/tap/key", &[])?).await.map_err(api_error)?;
    let marker = format!("{}=", name.trim());
    for _ in 0..KEY_ATTEMPTS {
        let log = recent_log(cluster, pod).await?;
        if let Some(key) = log.split_once(&marker).and_then(|(_, rest)| rest.lines().next()) {
            return Ok(key.into());
        }
        tokio::time::sleep(KEY_RETRY_INTERVAL).await;
    }
    bail!("{pod} has not written the tap's key to its log")
}

async fn recent_log(cluster: &Cluster, pod: &str) -> Result<String> {
    let recent = LogParams { since_seconds: Some(30), ..LogParams::default() };
    let log = cluster.pods().logs(pod, &recent).await.map_err(api_error);
    log.with_context(|| format!("in {}, tap needs the right to read this namespace's pod logs", cluster.namespace))
}

/// `TIME HOST MESSAGE key=value …`, without the control characters that would act on a terminal.
fn as_text(document: &str) -> Result<String> {
    let mut fields: Map<String, Value> = serde_json::from_str(document)?;
    let time = fields.shift_remove("@timestamp").unwrap_or_default();
    let message = fields.shift_remove("message").unwrap_or_default();
    let metadata = fields.shift_remove("millrace").unwrap_or_default();
    fields.shift_remove("kubernetes");
    if let Some(error) = metadata.get("error") {
        fields.insert("millrace.error".into(), error.clone());
    }
    let mut words = Vec::new();
    for value in [&time, &metadata["host"], &message] {
        match value {
            Value::Null => {}
            Value::String(text) => words.push(text.clone()),
            other => words.push(other.to_string()),
        }
    }
    words.extend(fields.iter().map(|(key, value)| format!("{key}={value}")));
    let is_unsafe = |character: char| character.is_control() && !matches!(character, '\n' | '\t');
    Ok(words.join(" ").replace(is_unsafe, "\u{fffd}"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::FromArgMatches;

    fn filter(arguments: &str, pipeline: &LogPipeline) -> Option<When> {
        let matches = Tap::augment_args(clap::Command::new("tap")).get_matches_from(arguments.split(' '));
        Tap::from_arg_matches(&matches).unwrap().filter(pipeline)
    }

    #[test]
    fn a_namespace_narrows_only_a_cluster_pipeline() {
        let all = |tests: &[&str]| {
            Some(When { all: Some(tests.iter().map(|test| parse_test(test).unwrap()).collect()), ..When::default() })
        };
        let mut pipeline = LogPipeline::new("logs", Default::default());
        assert_eq!(filter("tap -n shop --pod cart", &pipeline), all(&["kubernetes.pod_name=cart"]));
        pipeline.spec.cluster = Some(Default::default());
        assert_eq!(filter("tap", &pipeline), None);
        let expected = all(&["a=b", "kubernetes.namespace_name=shop", "kubernetes.pod_name=cart"]);
        assert_eq!(filter("tap -n shop --pod cart --where a=b", &pipeline), expected);
    }
}
