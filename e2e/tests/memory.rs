//! Each role in a real cgroup of 128 MiB, the sidecar's default, against clients that would take far more.

use flate2::{Compression, write::GzEncoder};
use millrace_e2e::{
    LineCheck, MockReply, MockStore, Process, Rig, connect, equal, eventually, free_port, http::CLIENT, numbered, sleep,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    thread,
};

const MIB: usize = 1 << 20;
const LIMIT: usize = 128 * MIB;

struct Cgroup(PathBuf);

impl Cgroup {
    fn new() -> Self {
        let membership = fs::read_to_string("/proc/self/cgroup").unwrap();
        let root = Path::new("/sys/fs/cgroup");
        let (parent, limit, no_swap) = match membership.lines().find_map(|line| line.split_once(":memory:/")) {
            Some((_, own)) => {
                let own = Some(root.join("memory").join(own)).filter(|own| own.exists());
                (own.unwrap_or(root.join("memory")), "memory.limit_in_bytes", "memory.swappiness")
            }
            // In v2, only the root can have both processes and children with limits.
            None => (root.into(), "memory.max", "memory.swap.max"),
        };
        let path = parent.join(format!("millrace-test-{:x}", fastrand::u64(..)));
        fs::create_dir(&path).expect("making a cgroup needs root");
        let cgroup = Self(path);
        fs::write(cgroup.0.join(limit), LIMIT.to_string()).unwrap();
        // A kernel without swap has no such file.
        let _ = fs::write(cgroup.0.join(no_swap), "0");
        cgroup
    }

    fn start(&self, rig: &Rig, name: &str, arguments: &str) -> Process {
        let admin = free_port();
        let millrace =
            rig.command(&format!("{arguments} -f pipeline.yaml --data-dir {name} --admin 127.0.0.1:{admin}"));
        let mut command = std::process::Command::new("sh");
        command.args(["-ec", r#"echo $$ >"$0"; exec "$@""#]).arg(self.0.join("cgroup.procs"));
        command.arg(millrace.get_program()).args(millrace.get_args()).current_dir(rig.path(""));
        let mut process = Process::start(command, &rig.path(name));
        process.admin_port = Some(admin);
        process.until_ready()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("cannot remove {}: {error}", self.0.display());
        }
    }
}

/// Both tiers, each under the limit, with every kind of listener on one of them.
struct Capped {
    sidecar: Process,
    aggregator: Process,
    _cgroups: [Cgroup; 2],
    rig: Rig,
    listen_on: &'static str,
    lines: usize,
    avro: u16,
    forward: u16,
    http: u16,
    netcat: u16,
    hop: u16,
}

impl Capped {
    fn start(listen_on: &'static str) -> Self {
        let descriptors = getrlimit(Resource::Nofile);
        setrlimit(Resource::Nofile, Rlimit { current: descriptors.maximum, ..descriptors }).unwrap();
        let rig = Rig::optimized();
        let [avro, forward, http, netcat, hop] = [(); 5].map(|()| free_port());
        let listeners = [("avro", avro), ("forward", forward), ("http", http), ("netcat", netcat)]
            .map(|(kind, port)| format!("{{name: {kind}, {kind}: {{port: {port}, listenOn: {listen_on}}}}}"));
        rig.pipeline(&format!(
            "sources: [{{name: app, file: {{paths: [a.log]}}}}, {}],
             sinks: [{{name: out, console: {{}}, when: {{field: millrace.source, equals: app}}}},
                     {{name: all, file: {{path: out}}}}]",
            listeners.join(", ")
        ));
        let cgroups = [Cgroup::new(), Cgroup::new()];
        let aggregator = cgroups[0].start(&rig, "aggregator", &format!("aggregator --listen 127.0.0.1:{hop}"));
        let sidecar = cgroups[1].start(&rig, "sidecar", &format!("sidecar --to 127.0.0.1:{hop}"));
        let mut capped =
            Self { sidecar, aggregator, _cgroups: cgroups, rig, listen_on, lines: 0, avro, forward, http, netcat, hop };
        capped.assert_files_flow("the start");
        capped
    }

    fn listening(&self) -> &Process {
        if self.listen_on == "sidecar" { &self.sidecar } else { &self.aggregator }
    }

    #[track_caller]
    fn assert_files_flow(&mut self, after: &str) {
        self.rig.append("a.log", numbered(self.lines..self.lines + 100));
        self.lines += 100;
        eventually(60, || {
            assert!(self.sidecar.is_running() && self.aggregator.is_running(), "killed by {after}");
            LineCheck::of_numbered(self.lines, self.aggregator.messages()).each_once()
        });
        let [sidecar, aggregator] = [&self.sidecar, &self.aggregator].map(|process| {
            process.admin("/healthz").unwrap();
            // The binary's own pages can be dropped, and are often charged to whoever ran it first.
            process.memory("VmHWM").saturating_sub(process.memory("RssFile")) / 1024
        });
        println!("on the {}, {after}: peaks of {sidecar} and {aggregator} MiB", self.listen_on);
    }

    /// The status and the text of the answer.
    fn post(&self, encoding: &str, body: &[u8]) -> (u16, String) {
        let request =
            CLIENT.post(format!("http://127.0.0.1:{}/", self.http)).header("content-type", "application/json");
        let response = request.header("content-encoding", encoding).body(body.to_vec()).send().unwrap();
        (response.status().as_u16(), response.text().unwrap())
    }
}

fn at_once(clients: usize, client: impl Fn() + Sync) {
    thread::scope(|scope| (0..clients).for_each(|_| drop(scope.spawn(&client))));
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Text that does not compress.
fn noise(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(1);
    (0..128 << 10).map(|_| random.alphanumeric()).collect::<String>().repeat(length.div_ceil(128 << 10))
}

fn with_length(head: &[u8], length: usize) -> Vec<u8> {
    [head, &(length as u32).to_be_bytes()].concat()
}

const FRAME: &[u8] = b"\0\0\0\x01\0\0\0\x01";

/// Returns once the server has closed the connection.
fn send_until_closed(port: u16, bytes: &[u8]) {
    let mut client = connect(port);
    let _ = client.write_all(bytes);
    let ended = client.read_to_end(&mut Vec::new());
    assert!(ended.is_ok() || ended.is_err_and(|error| error.kind() == std::io::ErrorKind::ConnectionReset));
}

fn messages_that_cannot_fit_are_refused(listen_on: &'static str) {
    let mut capped = Capped::start(listen_on);
    let large = format!("\"{}\"", noise(29 * MIB));
    let bomb = gzip(format!("[{}{{}}]", "{},".repeat(10 * MIB)).as_bytes());
    for (encoding, body) in [("identity", large.as_bytes()), ("gzip", &bomb)] {
        at_once(2, || {
            let (status, text) = capped.post(encoding, body);
            assert!(status == 503 && text.contains("raise the limit"), "{status} {text}");
        });
        capped.assert_files_flow(&format!("two posts of {} bytes", body.len()));
    }

    let packed = [&with_length(b"\x93\xa1t\xc6", bomb.len()), &bomb, &b"\x81\xaacompressed\xa4gzip"[..]].concat();
    // As JSON, each of these bytes takes six.
    let escapes = [with_length(b"\x93\xa1t\x01\x81\xa1k\x91\xdb", 8 * MIB), vec![1; 8 * MIB]].concat();
    let fields = [with_length(b"\x93\xa1t\x01\xdf", MIB), b"\xa0\x01".repeat(MIB)].concat();
    let after_head = |head| [&with_length(head, large.len()), large.as_bytes()].concat();
    for (port, message) in [
        (capped.forward, after_head(b"\x92\xa1t\xdb")),
        (capped.forward, packed),
        (capped.forward, escapes),
        (capped.forward, fields),
        (capped.avro, after_head(FRAME)),
        (capped.hop, after_head(FRAME)),
        (capped.netcat, large.clone().into()),
    ] {
        at_once(2, || send_until_closed(port, &message));
    }
    capped.assert_files_flow("the same on the other ports");
    assert!(capped.listening().metric("millrace_listener_rejected_total reason=\"memory_limit\"") >= 14);
}

fn the_largest_messages_all_arrive_in_turn(listen_on: &'static str) {
    const CLIENTS: usize = 10;
    const SENDERS: usize = 6;
    let mut capped = Capped::start(listen_on);
    // As large as a chunk of Fluentd's.
    let many = noise(8 * MIB)
        .as_bytes()
        .chunks(1021)
        .map(|line| format!("\"{}\"\n", line.escape_ascii()))
        .take(8192)
        .collect();
    let one = format!("\"{}\"", noise(4 * MIB));
    for body in [many, one] {
        at_once(CLIENTS, || {
            eventually(120, || match capped.post("identity", body.as_bytes()) {
                (200, _) => Ok(()),
                (503, text) => Err(text),
                other => panic!("{other:?}"),
            });
        });
        capped.assert_files_flow(&format!("ten posts of {} bytes", body.len()));
    }
    // These cannot send again.
    let lines = noise(2 * MIB).into_bytes().chunks(1023).flat_map(|line| [line, b"\n"]).collect::<Vec<_>>().concat();
    at_once(40, || connect(capped.netcat).write_all(&lines).unwrap());
    let entries = lines
        .chunks_exact(1024)
        .cycle()
        .take(8192)
        .map(|line| [b"\x92\x01\x81\xa1k\xda\x03\xf8", &line[..1016]].concat());
    let chunk = [with_length(b"\x92\xa1t\xc6", 8 * MIB), entries.flatten().collect()].concat();
    at_once(SENDERS, || {
        let mut sender = connect(capped.forward);
        // In step, so that each has a part in hand when the room runs out.
        for part in chunk.chunks(64 << 10) {
            sender.write_all(part).unwrap();
            sleep(5);
        }
    });
    let events = capped.lines + CLIENTS * 8193 + SENDERS * 8192 + 40 * lines.len().div_ceil(1024);
    capped.aggregator.until_metric("millrace_sink_delivered_events_total sink=\"all\"", events);
    capped.assert_files_flow("forty streams and six chunks");
}

/// Each has sent as much of `bytes` as the server would take.
fn unfinished(port: u16, bytes: &[u8]) -> Vec<TcpStream> {
    let begin = |_| {
        let mut client = connect(port);
        client.set_nonblocking(true).unwrap();
        let _ = client.write_all(bytes);
        client
    };
    (0..1000).map(begin).collect()
}

fn unfinished_messages_take_no_more_than_their_share(listen_on: &'static str) {
    let mut capped = Capped::start(listen_on);
    let filled = |head: &[u8], length| [head, &vec![b'a'; length]].concat();
    let header = b"POST / HTTP/1.1\r\nLong: ";
    let cases = [
        ("long HTTP headers", capped.http, filled(header, 390_000)),
        ("HTTP headers", capped.http, filled(header, 60_000)),
        ("HTTP bodies", capped.http, filled(b"POST / HTTP/1.1\r\nContent-Length: 999999\r\n\r\n", 390_000)),
        ("admin headers", capped.listening().admin_port.unwrap(), filled(header, 390_000)),
        ("short admin headers", capped.listening().admin_port.unwrap(), filled(header, 15_000)),
        ("hop frames", capped.hop, filled(&with_length(FRAME, MIB), 390_000)),
        ("Flume frames", capped.avro, filled(&with_length(FRAME, MIB), 390_000)),
        ("forward messages", capped.forward, filled(&with_length(b"\x92\xa1t\xdb", MIB), 390_000)),
    ];
    for (name, port, bytes) in cases {
        let _clients = unfinished(port, &bytes);
        capped.assert_files_flow(&format!("1,000 unfinished {name}"));
        assert_eq!(capped.post("identity", b"{}").0, 200, "beside {name}");
    }
    let _lines = unfinished(capped.netcat, &filled(b"", 390_000));
    let refusals = "millrace_listener_rejected_total source=\"netcat\" reason=\"busy\"";
    eventually(60, || equal(capped.listening().metric(refusals) > 0, true));
    capped.assert_files_flow("1,000 unfinished lines");
}

macro_rules! on_each_tier {
    ($($test:ident),*) => {
        mod sidecar {
            $(#[test] fn $test() { super::$test("sidecar") })*
        }
        mod aggregator {
            $(#[test] fn $test() { super::$test("aggregator") })*
        }
    };
}

on_each_tier!(
    messages_that_cannot_fit_are_refused,
    the_largest_messages_all_arrive_in_turn,
    unfinished_messages_take_no_more_than_their_share
);

#[test]
fn many_sinks_with_a_backlog_and_a_slow_store_share_the_limit() {
    const SINKS: usize = 16;
    const LINES: usize = 6000;
    let store = MockStore::closed();
    store.on_bulk(|_| {
        sleep(300);
        MockReply::Answer(200, serde_json::json!({"errors": false}))
    });
    let rig = Rig::optimized();
    let sinks: Vec<_> =
        (0..SINKS).map(|number| store.sink().replace("name: search", &format!("name: s{number}"))).collect();
    rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [a.log]}}}}], sinks: [{}]", sinks.join(", ")));
    rig.shell(&format!("head -c {} /dev/urandom | base64 -w 2000 >a.log", 1500 * LINES));
    let cgroup = Cgroup::new();
    let port = free_port();
    let aggregator = cgroup.start(&rig, "aggregator", &format!("aggregator --listen 127.0.0.1:{port}"));
    rig.sidecar(&[port], "--once").until_success();
    store.open();
    aggregator.until_metric("millrace_sink_delivered_events_total", SINKS * LINES);
    println!("the aggregator's peak: {} MiB", aggregator.memory("VmHWM") >> 10);
}
