//! The events of a row, written to disk before anything is measured.

use fastrand::Rng;
use millrace_e2e::{Rig, setting};
use std::io::{BufWriter, Write};

use crate::{
    clients::Client,
    workloads::{Shape, Workload},
};

pub const POD_FOLDER: &str = "shop_cart-0_uid";
pub const REQUESTS_FILE: &str = "requests";

#[derive(Clone, Copy, PartialEq)]
pub enum Source {
    Files(usize),
    Container,
    Listener(Client),
    /// This many sidecars, with a file each. Only the aggregator is measured.
    Sidecars(usize),
}

#[derive(Clone, Copy, PartialEq)]
pub struct Input {
    pub source: Source,
    pub workload: Workload,
    pub shape: Shape,
    pub events: usize,
}

impl Input {
    /// Plain lines in one file.
    pub const fn plain(events: usize) -> Self {
        Self { source: Source::Files(1), workload: Workload::Plain, shape: Shape::A, events }
    }

    pub fn generate(self) -> impl Iterator<Item = String> {
        let mut random = Rng::with_seed(setting("MILLRACE_SEED", 1) as u64);
        (0..self.events).map(move |number| self.workload.event(self.shape, &mut random, number))
    }

    /// Returns the folder that has it.
    pub fn write(self) -> Rig {
        let folder = Rig::optimized();
        match self.source {
            Source::Files(count) | Source::Sidecars(count) => {
                let names: Vec<_> = (0..count).map(|number| format!("logs/{number}.log")).collect();
                self.write_files(&folder, &names);
            }
            Source::Container => self.write_files(&folder, &[format!("{POD_FOLDER}/app/0.log")]),
            Source::Listener(client) => folder.write(REQUESTS_FILE, client.encode(self.generate())),
        }
        // Or the kernel would still be writing it during the first run.
        folder.shell("sync --file-system .");
        folder
    }

    fn write_files(self, folder: &Rig, names: &[String]) {
        let mut events = self.generate();
        for name in names {
            let mut file = BufWriter::new(folder.open(name));
            for event in events.by_ref().take(self.events / names.len()) {
                writeln!(file, "{event}").unwrap();
            }
            file.flush().unwrap();
        }
    }
}

/// Many rows have the same input, which takes longer to write than to collect.
#[derive(Default)]
pub struct Inputs(Vec<(Input, Rig)>);

impl Inputs {
    pub fn get(&mut self, input: Input) -> &Rig {
        let index = self.0.iter().position(|(written, _)| *written == input).unwrap_or_else(|| {
            self.0.push((input, input.write()));
            self.0.len() - 1
        });
        &self.0[index].1
    }

    pub fn keep_only(&mut self, needed: impl Iterator<Item = Input>) {
        let needed: Vec<_> = needed.collect();
        self.0.retain(|(input, _)| needed.contains(input));
    }
}
