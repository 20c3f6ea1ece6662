//! Where things are on this machine, and the settings that tests take from it.

use serde_json::{Map, Value};
use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::LazyLock,
};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where `e2e/servers` installs things.
pub fn tools() -> PathBuf {
    std::env::var_os("MILLRACE_E2E_TOOLS").map_or("/var/tmp/millrace-e2e".into(), PathBuf::from)
}

/// The folder with the last release's `source/` and its `millrace`, which is built on first use.
pub fn last_release() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        let script = repository().join("e2e/servers/released");
        let output = Command::new(script).stderr(Stdio::inherit()).output().unwrap();
        assert!(output.status.success(), "cannot build the last release");
        String::from_utf8(output.stdout).unwrap().trim_end().into()
    });
    &FOLDER
}

/// A number from the environment.
pub fn setting(name: &str, default: usize) -> usize {
    match std::env::var(name) {
        Ok(text) => text.parse().unwrap_or_else(|_| panic!("{name} is not a number")),
        Err(_) => default,
    }
}

/// One of `examples/`, with each of `changes` made to its text.
pub fn example(name: &str, changes: &[(&str, &str)]) -> String {
    edited(&format!("examples/{name}"), changes)
}

/// A page of `docs/guides`, with the addresses and names of a test.
pub struct Guide(String);

impl Guide {
    pub fn read(name: &str, changes: &[(&str, &str)]) -> Self {
        Self(edited(&format!("docs/guides/{name}.md"), changes))
    }

    /// Its one code block that is marked so.
    #[track_caller]
    pub fn block(&self, mark: &str) -> &str {
        let blocks = self.0.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
        match blocks.filter(|(own, _)| *own == mark).collect::<Vec<_>>()[..] {
            [(_, block)] => block,
            _ => panic!("the guide has not just one block of {mark}"),
        }
    }

    /// Whether `document` has all that the guide's block of JSON has.
    pub fn shows(&self, document: &Value) -> Result<(), String> {
        let shown: Map<_, _> = serde_json::from_str(self.block("json")).unwrap();
        let differs = shown.iter().any(|(name, value)| document[name] != *value);
        if differs { Err(format!("{document} is not like {shown:?}")) } else { Ok(()) }
    }
}

fn edited(name: &str, changes: &[(&str, &str)]) -> String {
    let mut text = std::fs::read_to_string(repository().join(name)).unwrap();
    for (from, to) in changes {
        assert!(text.contains(from), "{name} has no {from}");
        text = text.replace(from, to);
    }
    text
}
