use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use futures::{AsyncBufReadExt, Stream, TryStreamExt, future::try_join_all};
use kube::api::LogParams;
use millrace_crds::{When, yaml};
use millrace_transform::Condition;
use serde_json::{Map, Value};
use std::{io::Write, time::Duration};

use crate::{
    cluster::{Cluster, ClusterFlags, Output, choices, plain},
    process,
};

/// Print a pipeline's events as they pass, after the transforms
///
/// It needs the rights to get pods/log and pods/proxy in the namespace. Delivery never waits for a tap: one that
/// falls behind skips events, and says how many.
#[derive(Args)]
#[command(
    after_help = "Examples:\n  millrace tap shop --where level=ERROR\n  millrace tap shop --where kubernetes.pod_name=cart-0 --where 'message~time.?out'\n  millrace tap shop --when '{field: status, in: [500, 503]}' --limit 10 -o json"
)]
pub struct Tap {
    /// [default: the only one in the namespace]
    pipeline: Option<String>,
    /// FIELD=VALUE, FIELD!=VALUE or FIELD~REGEX. Events must pass all of these
    #[arg(long = "where", value_name = "TEST", value_parser = test)]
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

fn test(text: &str) -> Result<When, String> {
    let (field, rest) = text.split_at(text.find(['=', '~']).ok_or("write FIELD=VALUE, FIELD!=VALUE or FIELD~REGEX")?);
    let mut when = When { field: Some(field.trim_end_matches('!').into()), ..When::default() };
    when.matches = rest.strip_prefix('~').map(Into::into);
    when.equals = rest.strip_prefix('=').map(Into::into);
    Ok(if field.ends_with('!') { When { not: Some(when.into()), ..When::default() } } else { when })
}

impl Tap {
    pub fn run(self) -> Result<()> {
        let tests: Vec<_> = self.tests.iter().chain(self.when.as_deref()).cloned().collect();
        tests.iter().try_for_each(|test| Condition::new(test).map(drop)).context("the filter is not valid")?;
        let filter = (!tests.is_empty())
            .then(|| serde_json::to_string(&When { all: Some(tests), ..When::default() }))
            .transpose()?;
        process::on_one_thread(async {
            let cluster = self.cluster.connect().await?;
            let pipelines = cluster.pipelines(self.pipeline.as_deref()).await?;
            let [pipeline] = &pipelines[..] else {
                bail!("name a pipeline of {}; {}", cluster.namespace, choices(&pipelines))
            };
            let pods = cluster.running_aggregators(pipeline).await?;
            ensure!(!pods.is_empty(), "the pipeline has no running aggregator");
            let mut lines = futures::stream::select_all(
                try_join_all(pods.iter().map(|pod| open(&cluster, pod, filter.as_deref()))).await?,
            );
            eprintln!("tapping {} aggregators of {}", pods.len(), pipeline.name());
            let mut printed = 0;
            while self.limit.is_none_or(|limit| printed < limit) {
                match lines
                    .try_next()
                    .await
                    .context("an aggregator has gone; tap again")?
                    .context("the aggregators have gone")?
                {
                    line if line.starts_with('{') => {
                        let line = if self.cluster.output == Output::Json { line } else { as_text(&line)? };
                        writeln!(std::io::stdout(), "{line}")?;
                        printed += 1;
                    }
                    line if line.is_empty() => {}
                    count => eprintln!("({count} events were skipped, as the tap fell behind)"),
                }
            }
            Ok(())
        })
    }
}

/// The aggregator writes a key to its log, and serves whoever could read it there.
async fn open(
    cluster: &Cluster,
    pod: &str,
    filter: Option<&str>,
) -> Result<impl Stream<Item = std::io::Result<String>> + Unpin + use<>> {
    let recent = LogParams { since_seconds: Some(30), ..LogParams::default() };
    let read_log = async || {
        cluster
            .pods()
            .logs(pod, &recent)
            .await
            .map_err(plain)
            .context("tap needs the right to read this namespace's pod logs")
    };
    read_log().await?;
    let name = cluster.client.request_text(cluster.admin_request(pod, "/tap/key", &[])?).await.map_err(plain)?;
    for _ in 0..50 {
        if let Some(key) =
            read_log().await?.split_once(&format!("{}=", name.trim())).and_then(|(_, rest)| rest.lines().next())
        {
            let query: Vec<_> = [("key", key)].into_iter().chain(filter.map(|filter| ("when", filter))).collect();
            return Ok(Box::pin(
                cluster
                    .client
                    .request_stream(cluster.admin_request(pod, "/tap", &query)?)
                    .await
                    .map_err(plain)?
                    .lines(),
            ));
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    bail!("{pod} has not written the tap's key to its log")
}

/// `TIME HOST MESSAGE key=value …`, without the control characters that would act on a terminal.
fn as_text(document: &str) -> Result<String> {
    let mut fields: Map<String, Value> = serde_json::from_str(document)?;
    let mut take = |key: &str| fields.shift_remove(key).unwrap_or_default();
    let time = take("@timestamp");
    let mut own = take("millrace");
    let message = take("message");
    let _ = take("kubernetes");
    fields.extend(own.get_mut("error").map(|error| ("millrace.error".into(), error.take())));
    let leading = [&time, &own["host"], &message]
        .into_iter()
        .filter(|it| !it.is_null())
        .map(|it| it.as_str().map_or(it.to_string(), String::from));
    let line = leading.chain(fields.iter().map(|(key, value)| format!("{key}={value}"))).collect::<Vec<_>>().join(" ");
    Ok(line.replace(|it: char| it.is_control() && !matches!(it, '\n' | '\t'), "\u{fffd}"))
}
