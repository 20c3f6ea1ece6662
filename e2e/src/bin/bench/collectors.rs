//! Starts a collector on a row, waits until all is delivered, and says what that cost.

use millrace_e2e::{Process, Rig, equal, eventually, free_port, sleep};
use std::{collections::HashMap, fs::File, io::Read, path::PathBuf, process::Command, time::Instant};

use crate::{
    endpoint::Endpoint,
    rows::{HAPROXY, Intake, Outlet, Row},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Collector {
    Millrace,
    FluentBit,
}

/// For the sidecar, or the peer's one process, and then for the aggregator.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub cpu_seconds: [f64; 2],
    pub peak_mib: [f64; 2],
    /// The most that the first had of its own, without the pages of the binary, which all pods of a node share.
    pub anonymous_mib: f64,
    pub seconds: f64,
}

impl Cost {
    pub fn of(processes: &[Process], began: Instant) -> Self {
        let mut cost = Self { seconds: began.elapsed().as_secs_f64(), ..Self::default() };
        for (at, process) in processes.iter().take(2).enumerate() {
            cost.cpu_seconds[at] = process.cpu_seconds();
            cost.peak_mib[at] = process.memory("VmHWM") as f64 / 1024.0;
        }
        cost
    }

    pub fn cpu(&self) -> f64 {
        self.cpu_seconds.iter().sum()
    }

    /// The run with the median CPU time, but with the median of the clock's times.
    pub fn median(mut runs: Vec<Self>) -> Option<Self> {
        runs.sort_by(|left, right| left.seconds.total_cmp(&right.seconds));
        let seconds = runs.get(runs.len() / 2)?.seconds;
        runs.sort_by(|left, right| left.cpu().total_cmp(&right.cpu()));
        Some(Self { seconds, ..runs[runs.len() / 2] })
    }
}

/// Counts the lines of files as they grow. A file is known by its inode, as it may be renamed.
#[derive(Default)]
struct Lines(HashMap<u64, File>, usize);

impl Lines {
    fn count(&mut self, paths: Vec<PathBuf>) -> usize {
        for file in paths.iter().filter_map(|path| File::open(path).ok()) {
            self.0.entry(std::os::unix::fs::MetadataExt::ino(&file.metadata().unwrap())).or_insert(file);
        }
        let mut buffer = [0; 64 << 10];
        for file in self.0.values_mut() {
            while let Ok(length @ 1..) = file.read(&mut buffer) {
                self.1 += memchr::memchr_iter(b'\n', &buffer[..length]).count();
            }
        }
        self.1
    }
}

impl Collector {
    /// With its version.
    pub fn peer() -> Option<(Self, String)> {
        let output = Command::new("fluent-bit").arg("--version").output().ok()?;
        Some((Self::FluentBit, String::from_utf8_lossy(&output.stdout).lines().next()?.into()))
    }

    pub fn measure(self, row: &Row, input: &Rig) -> Cost {
        let rig = Rig::optimized();
        let endpoint = Endpoint::closed();
        let port = free_port();
        if row.outlet != Outlet::Backlog {
            endpoint.open(if row.outlet == Outlet::SlowBulk { 50 } else { 0 }, row.proof);
        }
        let requests = std::fs::read(input.path("requests")).unwrap_or_default();
        let mut began = Instant::now();
        let processes = self.start(row, &rig, input, endpoint.port, port);
        if let Intake::Listener(client) = row.intake {
            client.send(port, &requests);
        }
        if let Intake::Sidecars(count) = row.intake {
            eventually(300, || equal(processes[1].metric("millrace_aggregator_connections"), count as u64));
            began = Instant::now();
            (0..count).for_each(|file| {
                std::fs::hard_link(input.path(format!("logs/{file}.log")), rig.path(format!("pods/{file}/a.log")))
                    .unwrap()
            });
        }
        if row.outlet == Outlet::Backlog {
            eventually(300, || equal(processes[1].metric("millrace_sink_pending_events"), row.events as u64));
            endpoint.open(0, row.proof);
        }
        let expected = row.events * if let Outlet::Bulk(sinks) = row.outlet { sinks } else { 1 };
        let mut lines = Lines::default();
        let mut delivered = || match row.outlet {
            Outlet::Files => lines.count(rig.files("out")),
            Outlet::Console => lines.count(vec![rig.path("aggregator.out"), rig.path("peer.out")]),
            _ => endpoint.count(),
        };
        let mut progress = (0, Instant::now());
        let mut anonymous = 0;
        while progress.0 < expected {
            assert!(progress.1.elapsed().as_secs() < 15, "{}: {} of {expected} events came", row.name, progress.0);
            sleep(3);
            anonymous = processes[0].memory("RssAnon").max(anonymous);
            progress = Some((delivered(), Instant::now())).filter(|now| now.0 > progress.0).unwrap_or(progress);
        }
        let mut cost = Cost { anonymous_mib: anonymous as f64 / 1024.0, ..Cost::of(&processes, began) };
        if matches!(row.intake, Intake::Sidecars(_)) {
            cost.cpu_seconds[0] = 0.0;
        }
        sleep(100);
        // The peer now and then cuts a trace in two.
        let allowed = if self == Self::Millrace { 0 } else { expected / 10_000 };
        assert!(delivered() <= expected + allowed, "{}: {} events came for {expected}", row.name, delivered());
        cost
    }

    /// The processes to measure come first, in the order of [`Cost`].
    pub fn start(self, row: &Row, rig: &Rig, input: &Rig, store: u16, port: u16) -> Vec<Process> {
        if self == Self::Millrace {
            millrace(row, rig, input, store, port)
        } else {
            vec![fluent_bit(row, rig, input, store, port)]
        }
    }
}

/// With default settings, and with a disk that dies with the aggregator, as in a cluster.
fn millrace(row: &Row, rig: &Rig, input: &Rig, store: u16, port: u16) -> Vec<Process> {
    let source = match row.intake {
        Intake::Files(_) => format!("file: {{paths: ['{}']}}", input.path("logs/*.log").display()),
        Intake::Sidecars(_) => "file: {paths: ['*.log']}".into(),
        Intake::Container => "stdout: {}".into(),
        Intake::Listener(client) => format!("{}: {{port: {port}}}", client.kind()),
    };
    let bulk =
        |number| format!("{{name: s{number}, elasticsearch: {{hosts: ['http://127.0.0.1:{store}'], index: logs}}}}");
    let hop = free_port();
    let mut others = Vec::new();
    let sinks = match row.outlet {
        Outlet::Bulk(count) => (0..count).map(bulk).collect::<Vec<_>>().join(", "),
        Outlet::SlowBulk | Outlet::Backlog => bulk(0),
        Outlet::Files => "{name: out, file: {path: out}}".into(),
        Outlet::Console => "{name: out, console: {}}".into(),
        Outlet::Avro => {
            rig.pipeline(&format!("sources: [{{name: in, avro: {{port: {port}}}}}], sinks: [{}]", bulk(0)))
                .rename("pipeline.yaml", "next.yaml");
            others.push(rig.start("next", "run -f next.yaml").until_ready());
            format!("{{name: out, avro: {{hosts: [{{address: '127.0.0.1:{port}'}}]}}}}")
        }
    };
    rig.pipeline(&format!("sources: [{{name: app, {source}}}], transforms: [{}], sinks: [{sinks}]", row.transforms));
    if row.has_tls {
        rig.shell(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt -subj /CN=bench \
             -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false 2>/dev/null; cp tls.crt ca.crt",
        );
    }
    let tls = if row.has_tls { "--tls-dir ." } else { "" };
    let aggregator = rig.aggregator("aggregator", hop, &format!("--ephemeral {tls}"));
    let in_pod = |number: usize| {
        let mut command = rig.command(&format!("sidecar -f ../../pipeline.yaml --data-dir data --to 127.0.0.1:{hop}"));
        rig.write(&format!("pods/{number}/.keep"), "");
        command.current_dir(rig.path(format!("pods/{number}")));
        Process::start(command, &rig.path("sidecars"))
    };
    let sidecar = match row.intake {
        Intake::Sidecars(count) => {
            others.extend((1..count).map(in_pod));
            in_pod(0)
        }
        Intake::Container => rig.sidecar(&[hop], &format!("--pod-logs {}", input.path("shop_cart-0_uid").display())),
        _ => rig.sidecar(&[hop], tls),
    };
    [sidecar, aggregator].into_iter().chain(others).collect()
}

/// One hop with no disk buffer and no checkpoint, and with large reads, which is its fastest.
fn fluent_bit(row: &Row, rig: &Rig, input: &Rig, store: u16, port: u16) -> Process {
    let tail = |path: &str| {
        format!(
            "tail\npath {}\nread_from_head on\nbuffer_chunk_size 256k\nbuffer_max_size 256k\nrefresh_interval 1",
            input.path(path).display()
        )
    };
    let source = match row.intake {
        Intake::Listener(client) => format!("{}\nlisten 127.0.0.1\nport {port}", client.kind()),
        Intake::Container => tail("shop_cart-0_uid/app/0.log") + &format!("\ntag in.cart-0_shop_app-{:064}.log", 0),
        _ => tail("logs/*.log"),
    };
    let bulk = format!("[OUTPUT]\nmatch *\nname es\nhost 127.0.0.1\nport {store}\nindex logs\nsuppress_type_name on\n");
    let outputs = match row.outlet {
        Outlet::Bulk(count) => bulk.repeat(count),
        Outlet::Files => "[OUTPUT]\nmatch *\nname file\npath out\nmkdir on\nformat plain".into(),
        Outlet::Console => "[OUTPUT]\nmatch *\nname stdout\nformat json_lines".into(),
        _ => bulk,
    };
    let parsers = format!(
        "[PARSER]\nname json\nformat json\ntime_key time\ntime_format %Y-%m-%dT%H:%M:%S.%L%z\n\
         [PARSER]\nname haproxy\nformat regex\nregex {HAPROXY}\ntime_key time\ntime_format %d/%b/%Y:%H:%M:%S.%L\n\
         [MULTILINE_PARSER]\nname trace\ntype regex\nflush_timeout 1000\nrule \"start_state\" \"/^\\d/\" \"more\"\nrule \"more\" \"/^\\D/\" \"more\""
    );
    let main = format!(
        "[SERVICE]\nflush 0.2\nlog_level error\nparsers_file parsers.conf\n[INPUT]\nname {source}\n{}\n{outputs}",
        row.peer
    );
    for (name, text) in [("parsers.conf", parsers), ("main.conf", main)] {
        rig.write(
            name,
            text.lines()
                .map(|line| format!("{}{line}\n", if line.starts_with('[') { "" } else { "  " }))
                .collect::<String>(),
        );
    }
    let mut command = Command::new("fluent-bit");
    command.args(["--quiet", "--config", "main.conf"]).current_dir(rig.path("."));
    Process::start(command, &rig.path("peer"))
}
