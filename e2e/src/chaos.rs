//! Random writes, rotations, crashes and outages against a simple model: the store holds each written event once.

use fastrand::Rng;
use rustix::process::Signal;
use std::{
    collections::BTreeMap,
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::Relaxed},
    },
};

use crate::{Census, Passage, Process, Proxy, Rig, equal, eventually, free_port, http, setting, sleep};

/// Every fiftieth has a stack trace.
fn event(number: usize) -> String {
    let trace =
        if number.is_multiple_of(50) { "\njava.io.IOException: é\n\tat a.B.c(B.java:3)\n\t... 2 more" } else { "" };
    format!("line {number} {}{trace}", "\"päd\" ".repeat(number % 23))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    KillSidecar,
    KillAggregator,
    WipeAggregator,
    EndAggregator,
    CutHop,
    StallHop,
    LoseHopReplies,
    TooManyRequests,
    StoreUnavailable,
    StallStore,
    LoseStoreReplies,
    /// Last, as it needs file systems of its own.
    FillDisk,
}

use Fault::*;

const FAULTS: [Fault; 12] = [
    KillSidecar,
    KillAggregator,
    WipeAggregator,
    EndAggregator,
    CutHop,
    StallHop,
    LoseHopReplies,
    TooManyRequests,
    StoreUnavailable,
    StallStore,
    LoseStoreReplies,
    FillDisk,
];
const FOLDERS: [&str; 3] = ["aggregator-0", "aggregator-1", "sidecar"];

pub struct Chaos {
    pub events: usize,
    pub faults: usize,
    /// Needs the right to mount.
    pub fills_disks: bool,
}

struct World<'a> {
    rig: &'a Rig,
    random: Rng,
    aggregators: [(Process, Proxy); 2],
    sidecar: Process,
    store: Proxy,
    /// What the store answers in place of serving, or 0.
    refusal: Arc<AtomicU16>,
    written: usize,
    /// The rest of a line that is half written.
    unwritten: Vec<u8>,
    rotations: usize,
}

/// A file system of 64 MiB, until this is dropped.
pub struct SmallDisk<'a>(&'a Rig, &'a str);

impl<'a> SmallDisk<'a> {
    pub fn mount(rig: &'a Rig, folder: &'a str) -> Self {
        rig.shell(&format!("mkdir {folder}; mount -t tmpfs -o size=64m tmpfs {folder}"));
        Self(rig, folder)
    }
}

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        self.0.shell(&format!("umount --lazy {}", self.1));
    }
}

impl Chaos {
    /// The events go to the index `chaos` at `store`, and `messages` reads them back.
    pub fn run(&self, rig: &Rig, store: &str, messages: impl Fn() -> Vec<String>) {
        let seed = setting("MILLRACE_SEED", 1);
        let _disks = self.fills_disks.then(|| FOLDERS.map(|folder| SmallDisk::mount(rig, folder)));
        let mut world = World::start(rig, store, seed);
        let mut tally = BTreeMap::<Fault, usize>::new();
        for round in 1..=self.faults {
            let fault = FAULTS[world.random.usize(..FAULTS.len() - usize::from(!self.fills_disks))];
            *tally.entry(fault).or_default() += 1;
            world.suffer(fault, self.events * round / self.faults);
        }
        rig.append("logs/app.log", &world.unwritten);
        world.heal_store();
        let sidecar = |name: &str| world.sidecar.metric(&format!("millrace_sidecar_{name}"));
        let counters =
            || ["read_events_total", "settled_events_total", "pending_events", "lost_events_total"].map(sidecar);
        let patience = 60 + self.events as u64 / 2000;
        eventually(patience, || {
            equal(counters()[1] >= self.events as u64 && counters()[2] == 0, true)
                .map_err(|_| format!("{:?}", counters()))
        });
        let number = |line: &str| line.split(' ').nth(1)?.parse().ok().filter(|&number| line == event(number));
        let census = Census::of(self.events, messages(), number);
        println!("seed {seed}: {} events, {} rotations, {tally:?}: {census:?}", self.events, world.rotations);
        census.each_once().unwrap();
        assert_eq!(counters(), [self.events as u64, self.events as u64, 0, 0]);
        assert_eq!(world.sidecar.metric("millrace_source_lost_bytes_total"), 0);
        for (aggregator, _) in &world.aggregators {
            let sink = |name: &str| aggregator.metric(&format!("millrace_sink_{name}_events_total"));
            eventually(60, || equal(sink("received"), sink("delivered")));
            assert_eq!(["lost", "dead_lettered", "filtered"].map(sink), [0; 3]);
        }
    }
}

impl<'a> World<'a> {
    fn start(rig: &'a Rig, url: &str, seed: usize) -> Self {
        let refusal = Arc::new(AtomicU16::new(0));
        let port = free_port();
        let url = url.to_owned();
        let answer = refusal.clone();
        http::serve(TcpListener::bind(("127.0.0.1", port)).unwrap(), move |request| match answer.load(Relaxed) {
            0 => http::pass_on(request, &url),
            status => Some((status, b"{}".into())),
        });
        let store = Proxy::to(port);
        let sink = format!("{{name: search, elasticsearch: {{hosts: ['http://{}'], index: chaos}}}}", store.address);
        rig.pipeline(&format!("sources: [{{name: app, file: {{paths: [logs/*.log]}}}}], sinks: [{sink}]"));
        rig.write("logs/app.log", "");
        let ports = [free_port(), free_port()];
        let flags = format!("--ephemeral --drain-timeout 1s --siblings 127.0.0.1:{},127.0.0.1:{}", ports[0], ports[1]);
        let aggregators = [0, 1].map(|at| (rig.aggregator(FOLDERS[at], ports[at], &flags), Proxy::to(ports[at])));
        let sidecar = rig.sidecar(&aggregators.each_ref().map(|(_, proxy)| proxy.address.port()), "").until_ready();
        Self {
            rig,
            random: Rng::with_seed(seed as u64),
            aggregators,
            sidecar,
            store,
            refusal,
            written: 0,
            unwritten: Vec::new(),
            rotations: 0,
        }
    }

    /// Writes the events up to `count`: a third before the fault, a third while it lasts, and the rest after it.
    fn suffer(&mut self, fault: Fault, count: usize) {
        let which = self.random.usize(..2);
        let third = (count - self.written) / 3;
        let folder = FOLDERS[if fault == FillDisk { self.random.usize(..3) } else { which }];
        let lasts = self.random.u64(30..400);
        self.write(self.written + third);
        sleep(self.random.u64(..40));
        let (aggregator, hop) = &mut self.aggregators[which];
        match fault {
            KillSidecar => self.sidecar.kill(),
            KillAggregator | WipeAggregator => aggregator.kill(),
            EndAggregator => aggregator.signal(Signal::TERM),
            CutHop => hop.set(Passage::Closed),
            StallHop => hop.set(Passage::Stalled),
            LoseHopReplies => hop.set(Passage::LosingReplies),
            TooManyRequests => self.refusal.store(429, Relaxed),
            StoreUnavailable => self.refusal.store(503, Relaxed),
            StallStore => self.store.set(Passage::Stalled),
            LoseStoreReplies => self.store.set(Passage::LosingReplies),
            FillDisk => drop(self.rig.shell(&format!("cat /dev/zero >{folder}/filler 2>/dev/null || true"))),
        }
        self.write(self.written + third);
        sleep(lasts);
        let (aggregator, hop) = &mut self.aggregators[which];
        match fault {
            KillSidecar => self.sidecar.start_again(),
            KillAggregator => aggregator.start_again(),
            WipeAggregator | EndAggregator => {
                aggregator.kill();
                self.rig.shell(&format!("rm -rf {folder}/*"));
                aggregator.start_again();
            }
            FillDisk => drop(self.rig.shell(&format!("rm {folder}/filler"))),
            CutHop | StallHop | LoseHopReplies => hop.set(Passage::Open),
            // Trouble at the store often lasts into the next fault, which is when an early answer would lose lines.
            _ => return self.write(count),
        }
        self.heal_store();
        self.write(count);
        sleep(self.random.u64(..300));
    }

    fn heal_store(&self) {
        self.refusal.store(0, Relaxed);
        self.store.set(Passage::Open);
    }

    fn write(&mut self, count: usize) {
        let mut bytes = std::mem::take(&mut self.unwritten);
        bytes.extend((self.written..count).flat_map(|number| (event(number) + "\n").into_bytes()));
        let is_halved = count > self.written && !(count - 1).is_multiple_of(50) && self.random.bool();
        let rotation = self.random.u8(..16);
        if is_halved {
            self.unwritten = bytes.split_off(bytes.len() - self.random.usize(1..8));
        }
        self.rig.append("logs/app.log", bytes);
        self.written = count;
        let name = format!("app.log.{}", self.rotations + 1);
        let script = match rotation {
            0 | 1 => format!("mv app.log {name}; touch app.log"),
            2 => format!("mv app.log {name}; gzip -1 {name}"),
            3 => format!("cp app.log {name}; : >app.log"),
            _ => return,
        };
        if !is_halved {
            self.rig.shell(&format!("cd logs; {script}"));
            self.rotations += 1;
        }
    }
}
