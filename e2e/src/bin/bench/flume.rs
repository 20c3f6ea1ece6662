//! How long Flume's clients wait for a sidecar, and for a real Flume with its file channel.

use millrace_e2e::{Rig, free_port, java::flume_agent, setting};
use std::time::Instant;

use crate::{clients::Client, input::Input, report};

pub fn measure() {
    let rig = Rig::optimized();
    let [ours, theirs, hop] = [(); 3].map(|()| free_port());
    rig.pipeline(&format!(
        "sources: [{{name: in, avro: {{port: {ours}}}}}], sinks: [{{name: out, file: {{path: out}}}}]"
    ));
    let _tiers = [rig.aggregator("aggregator", hop, "--ephemeral"), rig.sidecar(&[hop], "")];
    let properties = format!(
        "a.sources = in\na.channels = c\na.sinks = out
         a.sources.in.type = avro\na.sources.in.bind = 127.0.0.1\na.sources.in.port = {theirs}\na.sources.in.channels = c
         a.channels.c.type = file\na.channels.c.checkpointDir = checkpoint\na.channels.c.dataDirs = channel
         a.sinks.out.type = null\na.sinks.out.channel = c"
    );
    let _flume = flume_agent(&rig, "flume", &properties, theirs);

    report::print_columns(&["Client", "Thousand events a second", "Into Flume", "Ratio"]);
    for (title, client, events) in
        [("Log4j, one event a call", Client::Log4j, 10_000), ("Flume, 100 events a call", Client::Flume, 200_000)]
    {
        let requests = client.encode(Input::plain(events).generate());
        let mut rates = [Vec::new(), Vec::new()];
        for _ in 0..=setting("RUNS", 3) {
            for (port, rates) in [ours, theirs].into_iter().zip(&mut rates) {
                let began = Instant::now();
                client.send(port, &requests);
                rates.push(events as f64 / began.elapsed().as_secs_f64() / 1000.0);
            }
        }
        // The first run warms the JVM.
        let [ours, theirs] = rates.map(|mut rates| {
            rates.remove(0);
            rates.sort_by(f64::total_cmp);
            rates[rates.len() / 2]
        });
        report::print_cells(&[
            title.into(),
            format!("{ours:.1}"),
            format!("{theirs:.1}"),
            format!("{:.2}", ours / theirs),
        ]);
    }
}
