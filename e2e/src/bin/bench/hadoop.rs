//! Both tiers into real HDFS and HBase, against each store's own Java client.

use millrace_e2e::{
    Rig,
    java::{Client, Hbase, Hdfs},
    setting,
};

use crate::{cost::Cost, input::Input, millrace, report};

/// The JVMs compile for as long as these take.
const WARM_UP_RUNS: usize = 3;

/// Where one run writes.
struct Destinations {
    /// The inside of Millrace's sink.
    sink: String,
    /// The Java client's folder or table.
    of_client: String,
}

pub fn measure() {
    report::print_columns(&[
        "Sink",
        "Sidecar + aggregator, ns an event",
        "The Java client",
        "Our share of its CPU",
        "Our speed by the clock",
        "Thousand a second",
        "Aggregator, peak MiB",
    ]);
    measure_hdfs();
    measure_hbase();
}

fn measure_hdfs() {
    let rig = Rig::optimized();
    let mut hdfs = Hdfs::start(&rig);
    for (name, scheme) in [("HDFS", "hdfs"), ("WebHDFS", "http")] {
        let urls = hdfs.urls(scheme);
        compare(name, 1_000_000, &mut hdfs.client, |_, run| Destinations {
            sink: format!("hdfs: {{urls: {urls:?}, user: logs, path: /user/{scheme}-{run}, format: text}}"),
            of_client: format!("/user/theirs-{scheme}-{run}"),
        });
    }
}

fn measure_hbase() {
    let rig = Rig::optimized();
    let mut hbase = Hbase::start(&rig, [127, 0, 0, 1].into(), &format!("file://{}", rig.path("hbase").display()), 1);
    let zookeeper = hbase.zookeeper.clone();
    compare("HBase", 200_000, &mut hbase.client, |client, run| {
        client.ask(&format!("create ours{run} cf"));
        client.ask(&format!("create theirs{run} cf"));
        Destinations {
            sink: format!("hbase: {{zookeeper: ['{zookeeper}'], table: ours{run}, columnFamily: cf}}"),
            of_client: format!("theirs{run}"),
        }
    });
}

fn compare(name: &str, events: usize, client: &mut Client, prepare: impl Fn(&mut Client, usize) -> Destinations) {
    let input = Input::plain(events).write();
    let file = input.path("logs/0.log").display().to_string();
    let source = format!("file: {{paths: ['{file}']}}");
    let mut ours = Vec::new();
    let mut theirs = Vec::new();
    for run in 0..WARM_UP_RUNS + setting("RUNS", 3) {
        let Destinations { sink, of_client } = prepare(client, run);
        let spec = format!("sinks: [{{name: out, {sink}}}]");
        // The server is still getting faster, so neither may always come second.
        for is_our_turn in [run % 2 == 0, run % 2 == 1] {
            if is_our_turn {
                ours.push(millrace::deliver(&input, events, &source, &spec));
            } else {
                let [cpu, seconds] = serde_json::from_value(client.ask(&format!("load {of_client} {file}"))).unwrap();
                theirs.push(Cost { cpu_seconds: [cpu, 0.0], seconds, ..Cost::default() });
            }
        }
    }
    let ours = Cost::median(ours.split_off(WARM_UP_RUNS)).unwrap();
    let theirs = Cost::median(theirs.split_off(WARM_UP_RUNS)).unwrap();
    let nanoseconds = |seconds: f64| seconds * 1e9 / events as f64;
    report::print_cells(&[
        name.into(),
        format!("{:.0} + {:.0}", nanoseconds(ours.cpu_seconds[0]), nanoseconds(ours.cpu_seconds[1])),
        format!("{:.0}", nanoseconds(theirs.cpu())),
        format!("{:.2}", ours.cpu() / theirs.cpu()),
        format!("{:.2}", theirs.seconds / ours.seconds),
        format!("{:.0}", events as f64 / ours.seconds / 1000.0),
        format!("{:.0}", ours.peak_mib[1]),
    ]);
}
