//! Running Java programs, and talking to the clients in `e2e/java`.

use serde_json::Value;
use std::{
    io::{BufRead, BufReader, Write},
    path::PathBuf,
    process::{Child, ChildStdout, Command, Stdio},
};

use crate::{Rig, tools};

const OPENED_PACKAGES: [&str; 9] = [
    "java.io",
    "java.nio",
    "java.net",
    "java.lang",
    "java.lang.reflect",
    "java.util",
    "java.util.concurrent",
    "sun.nio.ch",
    "jdk.internal.misc",
];

/// `java` with one set of jars, and the rig's folder `settings` before them. `main` is split at spaces.
pub fn java(rig: &Rig, jars: &str, settings: &str, main: &str) -> Command {
    let installed = tools().join(jars);
    let class_path = [rig.path(settings), installed.join("classes"), installed.join("lib/*")];
    let mut command = Command::new("java");
    command.args(["-Xmx1g", "-XX:+UseSerialGC", "-Djava.net.preferIPv4Stack=true", "-Dfile.encoding=UTF-8"]);
    command.arg("-Djava.security.krb5.conf=site/krb5.conf").arg("-cp").arg(std::env::join_paths(class_path).unwrap());
    command.args(OPENED_PACKAGES.map(|package| format!("--add-opens=java.base/{package}=ALL-UNNAMED")));
    command.args(main.split(' ')).current_dir(rig.path("."));
    command
}

/// Writes one of Hadoop's `*-site.xml` files.
pub(super) fn write_site(rig: &Rig, name: &str, settings: &[(&str, &str)]) {
    let mut xml = "<configuration>\n".to_owned();
    for (name, value) in settings {
        xml += &format!("<property><name>{name}</name><value>{value}</value></property>\n");
    }
    rig.write(&format!("site/{name}-site.xml"), xml + "</configuration>\n");
}

/// One of the `Client` programs of `e2e/java`, which answer each line with a line of JSON.
pub struct Client {
    child: Child,
    answers: BufReader<ChildStdout>,
    log: PathBuf,
}

impl Client {
    pub(super) fn start(rig: &Rig, jars: &str) -> Self {
        let log = format!("{jars}-client.err");
        let mut command = java(rig, jars, "site", "Client");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(rig.open(&log));
        let mut child = command.spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child, log: rig.path(log) }
    }

    pub fn try_ask(&mut self, line: &str) -> Result<Value, String> {
        writeln!(self.child.stdin.as_ref().unwrap(), "{line}").unwrap();
        let mut answer = String::new();
        self.answers.read_line(&mut answer).unwrap();
        match serde_json::from_str::<Value>(&answer) {
            Ok(value) if value.get("error").is_none() => Ok(value),
            _ => Err(format!("{line}: {answer}{}", self.last_errors())),
        }
    }

    #[track_caller]
    pub fn ask(&mut self, line: &str) -> Value {
        self.try_ask(line).unwrap_or_else(|error| panic!("{error}"))
    }

    fn last_errors(&self) -> String {
        let log = std::fs::read_to_string(&self.log).unwrap();
        let errors = log.lines().filter(|line| line.contains("Exception") || line.contains("Error"));
        errors.rev().take(6).collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
