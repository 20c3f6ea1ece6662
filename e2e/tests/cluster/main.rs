//! The chart, the operator and real pods, with a real OpenSearch behind a proxy that can be closed.

mod admission;
mod commands;
mod main_path;
mod monitoring;
mod operation;

use millrace_e2e::{
    Census, Proxy, Search,
    cluster::{self, Namespace},
    eventually,
};
use serde_json::{Value, json};
use std::sync::RwLock;

/// A namespace with an index of the same name.
struct Tenant {
    namespace: Namespace,
    search: Search,
    store: Proxy,
    _turn: Box<dyn std::any::Any>,
}

/// Most tests share the operator. One that disturbs it has it alone.
static OPERATOR: RwLock<()> = RwLock::new(());

impl std::ops::Deref for Tenant {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

const OUTPUT: &str = "{name: output, stdout: {}}";
const FILES: &str = "{name: files, file: {paths: [/var/log/app/*.log]}}";
const AGGREGATORS: &str = "millrace.dev/pipeline=logs";

impl Tenant {
    fn new(name: &str, level: &str) -> Self {
        Self::with_turn(name, level, Box::new(OPERATOR.read()))
    }

    fn alone(name: &str) -> Self {
        Self::with_turn(name, "privileged", Box::new(OPERATOR.write()))
    }

    fn with_turn(name: &str, level: &str, turn: Box<dyn std::any::Any>) -> Self {
        let search = Search::shared();
        Self {
            namespace: Namespace::create(name, level),
            store: Proxy::on(cluster::host(), search.port),
            search,
            _turn: turn,
        }
    }

    fn sink(&self) -> String {
        format!("{{name: search, elasticsearch: {{hosts: ['http://{}'], index: {}}}}}", self.store.address, self.name)
    }

    /// The pipeline `logs`, for the pods labelled `app: shop`.
    fn pipeline(&self, sources: &str, more: &str) -> String {
        cluster::pipeline(
            "logs",
            &format!(
                "selector: {{matchLabels: {{app: shop}}}}, sources: [{sources}], sinks: [{}], {more}",
                self.sink()
            ),
        )
    }

    #[track_caller]
    fn start(&self, sources: &str, more: &str) {
        self.apply(&self.pipeline(sources, more));
        self.until_ready("logs");
    }

    /// The workload `name` has written `count` numbered lines through `source`, and the store has each once.
    #[track_caller]
    fn until_each_once(&self, name: &str, source: &str, count: usize) {
        let query = json!({"bool": {"filter": [{"prefix": {"kubernetes.pod_name": name}}, {"term": {"millrace.source": source}}]}});
        eventually(180, || match self.search.count(&self.name, query.clone()) {
            found if found < count as u64 && found > 20_000 => {
                Err(format!("{name} has {found} of {count} lines from {source}"))
            }
            _ => Census::of_numbered(count, self.search.messages(&self.name, query.clone())).each_once(),
        });
    }

    fn status(&self) -> Value {
        self.get("lp logs")["status"].clone()
    }
}

/// A script that prints numbered lines. The last has no line end.
fn print_lines(count: usize) -> String {
    format!("awk 'BEGIN {{ for (n = 0; n < {count}; n++) printf \"%sline %d\", n ? \"\\n\" : \"\", n }}'")
}
