//! The programs that are compared.

use millrace_e2e::{Process, Rig};

use crate::{
    fluent_bit, millrace,
    rows::{Row, Setup},
};

#[derive(Clone, Copy, PartialEq)]
pub enum Collector {
    Millrace,
    LastRelease,
    FluentBit,
}

impl Collector {
    /// What today's build is compared with, if anything.
    pub fn baseline() -> Option<Self> {
        match std::env::var("AGAINST").unwrap_or_default().as_str() {
            "released" => Some(Self::LastRelease),
            "" => fluent_bit::version().map(|_| Self::FluentBit),
            other => panic!("AGAINST can be `released`, but not `{other}`"),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Millrace => "Millrace",
            Self::LastRelease => "The release",
            Self::FluentBit => "Fluent Bit",
        }
    }

    pub fn version(self) -> String {
        match self {
            Self::Millrace | Self::LastRelease => self.rig().call("--version", "").out.trim().into(),
            Self::FluentBit => fluent_bit::version().unwrap_or_default(),
        }
    }

    pub fn can_run(self, row: &Row) -> bool {
        self != Self::FluentBit || fluent_bit::can_run(row)
    }

    /// An empty folder to run it in.
    pub fn rig(self) -> Rig {
        match self {
            Self::Millrace | Self::FluentBit => Rig::optimized(),
            Self::LastRelease => Rig::optimized().with_last_release(),
        }
    }

    /// The processes to measure come first, in the order of [`crate::cost::Cost`].
    pub fn start(self, setup: &Setup) -> Vec<Process> {
        match self {
            Self::Millrace | Self::LastRelease => millrace::start(setup),
            Self::FluentBit => vec![fluent_bit::start(setup)],
        }
    }
}
