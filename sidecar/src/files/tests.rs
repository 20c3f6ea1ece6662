//! The tailer against a model: every line that is written is in exactly one ticket, and every ticket can be made again.

use millrace_crds::yaml;
use millrace_event::{batch::BatchGroup, testing::documents};
use millrace_transport::hop::DeliveryState;
use proptest::prelude::*;
use std::{
    collections::HashSet,
    fs::{self, OpenOptions},
    io::Write,
    path::Path,
};

use super::*;
use crate::journal::{Change, Ticket};

#[derive(Clone, Debug)]
enum Step {
    Write(usize),
    Rename,
    CopyAndTruncate,
    Compress,
    Scan,
    Read,
    Settle,
    Restart,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        6 => prop_oneof![1..4usize, 1..200usize].prop_map(Step::Write),
        2 => Just(Step::Rename),
        2 => Just(Step::CopyAndTruncate),
        2 => Just(Step::Compress),
        2 => Just(Step::Scan),
        4 => Just(Step::Read),
        1 => Just(Step::Settle),
        2 => Just(Step::Restart),
    ]
}

struct Running {
    journal: Journal,
    tailer: Tailer,
}

impl Running {
    fn start(folder: &Path, glob: &str) -> Self {
        let source =
            format!("{{name: app, file: {{paths: ['{}/{glob}'], multiline: {{mode: none}}}}}}", folder.display());
        let mut journal = Journal::open(&folder.join("state"), "test").unwrap();
        let mut tailer = Tailer::new("test", Home::host(None).into(), folder.join("state"), 100);
        tailer.configure(&[yaml::from_str(&source).unwrap()], &mut journal);
        Self { journal, tailer }
    }

    fn read(&mut self, sent: &mut BTreeMap<u64, BatchGroup>) {
        self.tailer.wake_all();
        while self.tailer.is_ready() {
            let Some((range, group)) = self.tailer.cut(&mut self.journal) else { continue };
            let id = self.journal.new_id();
            self.journal.record(Change::Cut(
                id,
                Ticket { range, events: group.events() as u64, whereabouts: DeliveryState::Unsent },
            ));
            sent.insert(id, group);
        }
    }

    fn settle(&mut self, sent: &BTreeMap<u64, BatchGroup>) {
        for (id, ticket) in self.journal.state().tickets.clone() {
            assert!(
                matches!(self.tailer.recut(&ticket.range, &mut self.journal), Recut::BatchGroup(again) if again == sent[&id]),
                "{ticket:?}"
            );
            self.journal.record(Change::Settled(id));
        }
    }
}

fn compress(plain: &Path) {
    let mut archive = flate2::write::GzEncoder::new(
        fs::File::create(plain.with_added_extension("gz")).unwrap(),
        flate2::Compression::fast(),
    );
    archive
        .write_all(&fs::read(plain).unwrap())
        .and_then(|()| archive.finish())
        .and_then(|_| fs::remove_file(plain))
        .unwrap();
}

proptest! {
    #![proptest_config(millrace_common::testing::seeded(150))]

    #[test]
    fn every_line_is_in_one_ticket(steps in prop::collection::vec(step(), 1..30), glob in prop::sample::select(&["a.log", "a.log*"][..]), banner in 0..3usize) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
        let folder = tempfile::TempDir::new().unwrap();
        let _inside = runtime.enter();
        let live = folder.path().join("a.log");
        let mut running = Running::start(folder.path(), glob);
        let mut written = Vec::new();
        let mut sent = BTreeMap::new();
        let mut plain = Vec::new();
        let mut rotations = 0;
        for step in steps {
            let has_lines = live.metadata().is_ok_and(|it| it.len() > 0);
            match step {
                Step::Write(count) => {
                    // Every file may begin with the same line, which is shorter or longer than what tells files apart.
                    let first = (banner > 0 && !has_lines).then(|| "banner ".repeat(if banner == 1 { 1 } else { 200 }));
                    let lines: Vec<_> = first.into_iter().chain((0..count).map(|number| format!("line {}", written.len() + number))).collect();
                    OpenOptions::new().append(true).create(true).open(&live).unwrap().write_all((lines.join("\n") + "\n").as_bytes()).unwrap();
                    written.extend(lines);
                }
                Step::Rename | Step::CopyAndTruncate if has_lines => {
                    rotations += 1;
                    plain.push(live.with_added_extension(rotations.to_string()));
                    match step {
                        Step::Rename => fs::rename(&live, plain.last().unwrap()).unwrap(),
                        _ => fs::copy(&live, plain.last().unwrap()).and_then(|_| fs::write(&live, "")).unwrap(),
                    }
                }
                Step::Rename | Step::CopyAndTruncate => {}
                Step::Compress => plain.drain(..).for_each(|path| compress(&path)),
                Step::Scan => running.tailer.scan(&mut running.journal),
                Step::Read => running.read(&mut sent),
                Step::Settle => running.settle(&sent),
                Step::Restart => {
                    running.journal.write();
                    drop(running);
                    running = Running::start(folder.path(), glob);
                }
            }
        }
        running.tailer.set_mode(Mode::Finishing, &mut running.journal);
        running.read(&mut sent);
        running.settle(&sent);
        let all: Vec<_> = sent.values().flat_map(documents).collect();
        let mut read: Vec<_> = all.iter().map(|it| it["message"].as_str().unwrap()).collect();
        read.sort();
        written.sort();
        prop_assert!(read == written, "{} lines were read and {} written", read.len(), written.len());
        prop_assert_eq!(all.iter().map(|it| it["millrace"]["id"].to_string()).collect::<HashSet<_>>().len(), all.len(), "ids collide");
    }
}
