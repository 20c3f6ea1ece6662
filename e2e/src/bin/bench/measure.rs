//! Starts a collector on a row, waits until all is delivered, and says what that cost.

use millrace_e2e::{MockBucket, Process, Rig, free_port, java::Kafka, sleep};
use std::{
    collections::HashMap,
    fs::{self, File},
    io::Read,
    os::unix::fs::MetadataExt,
    path::PathBuf,
    time::{Duration, Instant},
};

use crate::{
    collector::Collector,
    cost::Cost,
    endpoint::Endpoint,
    input::{REQUESTS_FILE, Source},
    rows::{Row, Setup, Sink},
};

const STALL: Duration = Duration::from_secs(15);

pub fn run(collector: Collector, row: &Row, input: &Rig) -> Cost {
    let rig = collector.rig();
    let endpoint = Endpoint::closed();
    let mut kafka = (row.sink == Sink::Kafka).then(|| Kafka::start(&rig));
    kafka.as_mut().map(|kafka| kafka.ask("create logs 3"));
    let bucket = matches!(row.sink, Sink::S3(_)).then(MockBucket::start);
    let store_port = kafka.as_ref().map(|it| it.port).or(bucket.as_ref().map(|it| it.port)).unwrap_or(endpoint.port);
    let setup = Setup { row, rig: &rig, input, store_port, listener_port: free_port() };
    match row.sink {
        Sink::Backlog => {}
        Sink::SlowBulk => endpoint.open(50, row.marker),
        _ => endpoint.open(0, row.marker),
    }
    let requests = fs::read(input.path(REQUESTS_FILE)).unwrap_or_default();

    let mut began = Instant::now();
    let processes = collector.start(&setup);
    match row.input.source {
        Source::Listener(client) => client.send(setup.listener_port, &requests),
        Source::Sidecars(count) => {
            processes[1].until_metric("millrace_aggregator_connections", count);
            began = Instant::now();
            for pod in 0..count {
                fs::hard_link(input.path(format!("logs/{pod}.log")), rig.path(format!("pods/{pod}/a.log"))).unwrap();
            }
        }
        Source::Files(_) | Source::Container => {}
    }
    if row.sink == Sink::Backlog {
        processes[1].until_metric("millrace_sink_pending_events", row.input.events);
        endpoint.open(0, row.marker);
    }

    let mut lines = LineCounter::default();
    let mut delivered = || match row.sink {
        Sink::Files => lines.count(&rig.files("out")),
        Sink::Console => lines.count(&[rig.path("aggregator.out"), rig.path("fluent-bit.out")]),
        Sink::S3(_) => lines.count_objects(bucket.iter().flat_map(MockBucket::take_published)),
        Sink::Kafka => {
            // Asking costs the broker and its client a good deal.
            sleep(100);
            kafka.as_mut().and_then(|kafka| kafka.ask("end logs").as_u64()).unwrap_or(0) as usize
        }
        _ => endpoint.count(),
    };
    let anonymous_kib = until_delivered(row, &processes[0], &mut delivered);
    let mut cost = Cost { anonymous_mib: anonymous_kib as f64 / 1024.0, ..Cost::of(&processes, began) };
    if collector == Collector::Millrace {
        cost.hop_bytes = processes[1].metric("millrace_queue_written_bytes_total");
    }
    if matches!(row.input.source, Source::Sidecars(_)) {
        cost.cpu_seconds[0] = 0.0;
    }

    sleep(100);
    let expected = row.deliveries();
    // Fluent Bit now and then cuts a trace in two.
    let allowed = if collector == Collector::FluentBit { expected / 10_000 } else { 0 };
    assert!(delivered() <= expected + allowed, "{}: {} events came for {expected}", row.name, delivered());
    cost
}

/// Returns the most anonymous memory that `process` had meanwhile, in KiB.
fn until_delivered(row: &Row, process: &Process, mut delivered: impl FnMut() -> usize) -> u64 {
    let expected = row.deliveries();
    let mut count = 0;
    let mut last_rise = Instant::now();
    let mut anonymous_kib = 0;
    while count < expected {
        assert!(last_rise.elapsed() < STALL, "{}: {count} of {expected} events came", row.name);
        sleep(3);
        anonymous_kib = process.memory("RssAnon").max(anonymous_kib);
        let new_count = delivered();
        if new_count > count {
            count = new_count;
            last_rise = Instant::now();
        }
    }
    anonymous_kib
}

/// Counts the lines of files as they grow.
#[derive(Default)]
struct LineCounter {
    /// By inode, as a file may be renamed.
    files: HashMap<u64, File>,
    lines: usize,
}

impl LineCounter {
    fn count_objects(&mut self, objects: impl Iterator<Item = Vec<u8>>) -> usize {
        for mut bytes in objects {
            if bytes.starts_with(&[0x1f, 0x8b]) {
                let compressed = std::mem::take(&mut bytes);
                flate2::read::MultiGzDecoder::new(&compressed[..]).read_to_end(&mut bytes).unwrap();
            }
            self.lines += memchr::memchr_iter(b'\n', &bytes).count();
        }
        self.lines
    }

    fn count(&mut self, paths: &[PathBuf]) -> usize {
        for file in paths.iter().filter_map(|path| File::open(path).ok()) {
            self.files.entry(file.metadata().unwrap().ino()).or_insert(file);
        }
        let mut buffer = [0; 64 << 10];
        for file in self.files.values_mut() {
            while let Ok(length @ 1..) = file.read(&mut buffer) {
                self.lines += memchr::memchr_iter(b'\n', &buffer[..length]).count();
            }
        }
        self.lines
    }
}
