//! How soon a listener answers while its process, held to one core, compresses or inflates as fast as it can.

use millrace_e2e::{Process, Rig, free_port, http, sleep};
use std::time::Instant;

use crate::{collector::Collector, input::Input, report};

const EVENTS: usize = 1_500_000;

pub fn measure(collectors: &[Collector]) {
    let input = Input::plain(EVENTS).write();
    input.shell("gzip -1 <logs/0.log >logs/0.log.gz");
    report::print_columns(&["On one core", "Collector", "Answers", "Median, ms", "p99, ms", "Worst, ms"]);
    for &collector in collectors.iter().filter(|&&collector| collector != Collector::FluentBit) {
        for (title, listen_on, log, sink) in [
            ("An aggregator writes gzip", "aggregator", "logs/0.log", "compression: gzip"),
            ("A sidecar reads gzip", "sidecar", "logs/0.log.gz", "compression: none"),
        ] {
            let mut cells = vec![title.into(), collector.name().into()];
            let file = format!("{{name: app, file: {{paths: ['{}']}}}}", input.path(log).display());
            cells.extend(time_answers(&collector.rig(), &file, listen_on, sink));
            report::print_cells(&cells);
        }
    }
}

fn time_answers(rig: &Rig, file: &str, listen_on: &str, sink: &str) -> [String; 4] {
    let [hop, port] = [free_port(), free_port()];
    let listener = format!("{{name: posts, http: {{port: {port}, listenOn: {listen_on}, bind: 127.0.0.1}}}}");
    rig.pipeline(&format!("sources: [{file}, {listener}], sinks: [{{name: out, file: {{path: out, {sink}}}}}]"));
    let pin = |process: &Process, role: &str| {
        rig.shell(&format!("taskset --all-tasks --cpu-list --pid {} {}", usize::from(role != listen_on), process.id()));
    };
    let aggregator = rig.aggregator("aggregator", hop, "");
    pin(&aggregator, "aggregator");
    let sidecar = rig.sidecar(&[hop], "");
    pin(&sidecar, "sidecar");
    let mut waits = Vec::new();
    while !waits.len().is_multiple_of(20) || aggregator.metric("millrace_sink_delivered_events_total") < EVENTS as u64 {
        let began = Instant::now();
        let post = http::CLIENT.post(format!("http://127.0.0.1:{port}/app")).body("{}").send();
        waits.extend(post.is_ok_and(|answer| answer.status().is_success()).then(|| began.elapsed()));
        sleep(5);
    }
    waits.sort();
    let at = |percent: usize| format!("{:.1}", waits[(waits.len() - 1) * percent / 100].as_secs_f64() * 1e3);
    [waits.len().to_string(), at(50), at(99), at(100)]
}
