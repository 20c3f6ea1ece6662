//! A temporary folder, and a binary to run in it.

use std::{
    fs::{self, OpenOptions},
    io::{ErrorKind, Write},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
};
use tempfile::TempDir;

use crate::{POD_LOGS, Process, free_port, last_release, repository};

/// A folder to run `millrace` in, with its pipeline in `pipeline.yaml`.
#[derive(Clone)]
pub struct Rig {
    folder: Arc<TempDir>,
    binary: PathBuf,
}

#[derive(Debug)]
pub struct CommandOutput {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Rig {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        let folder = tempfile::Builder::new().prefix("millrace-").tempdir().unwrap();
        Self { folder: folder.into(), binary: binary.into() }
    }

    /// With today's optimized build, or the binary that `MILLRACE_BINARY` names.
    pub fn optimized() -> Self {
        match std::env::var_os("MILLRACE_BINARY") {
            Some(binary) => Self::new(binary),
            None => Self::new(repository().join("target/release/millrace")),
        }
    }

    /// The same folder, with the last release's binary.
    pub fn with_last_release(&self) -> Self {
        Self { folder: self.folder.clone(), binary: last_release().join("millrace") }
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `spec` is the inside of a YAML flow map.
    pub fn pipeline(&self, spec: &str) -> &Self {
        let heading = "apiVersion: millrace.dev/v1alpha1\nkind: LogPipeline\nmetadata: {name: test}";
        self.write("pipeline.new", format!("{heading}\nspec: {{{spec}}}\n"));
        self.rename("pipeline.new", "pipeline.yaml");
        self
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub fn open(&self, name: &str) -> fs::File {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        OpenOptions::new().append(true).create(true).open(self.path(name)).unwrap()
    }

    pub fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.open(name).write_all(bytes.as_ref()).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: impl AsRef<Path>) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// Every file below a folder, hidden ones included, in the order of their paths. A folder that is not there has none.
    pub fn files(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = match fs::read_dir(self.path(folder)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Vec::new(),
            entries => entries.unwrap(),
        };
        let mut files = Vec::new();
        for entry in entries {
            let path = entry.unwrap().path();
            if path.is_dir() {
                files.extend(self.files(path));
            } else {
                files.push(path);
            }
        }
        files.sort();
        files
    }

    /// The files below a folder that are not hidden, as those that a `file` sink has finished.
    pub fn published_files(&self, folder: &str) -> Vec<PathBuf> {
        let root = self.path(folder);
        let mut files = self.files(folder);
        files.retain(|file| {
            let mut names = file.strip_prefix(&root).unwrap().iter();
            !names.any(|name| name.as_encoded_bytes().starts_with(b"."))
        });
        files
    }

    /// The lines of [`Self::published_files`].
    pub fn published_lines(&self, folder: &str) -> Vec<String> {
        let mut lines = Vec::new();
        for file in self.published_files(folder) {
            lines.extend(self.read(file).lines().map(String::from));
        }
        lines
    }

    /// Runs a shell script in the folder, as people and their tools treat log files.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let mut command = Command::new("bash");
        command.args(["-ec", script]).current_dir(self.folder.path()).stderr(Stdio::inherit());
        let output = command.output().unwrap();
        assert!(output.status.success(), "{script}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Lets both tiers be given `--tls-dir .`
    pub fn create_hop_certificate(&self) {
        self.shell(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt \
               -subj /CN=hop -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false 2>/dev/null
             cp tls.crt ca.crt",
        );
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.args(arguments.split_whitespace());
        command.current_dir(self.folder.path()).env("XDG_STATE_HOME", self.path("state"));
        command
    }

    /// Runs a command to its end.
    pub fn call(&self, arguments: &str, input: impl AsRef<[u8]>) -> CommandOutput {
        self.write("input", input);
        let input = fs::File::open(self.path("input")).unwrap();
        let output = self.command(arguments).stdin(input).output().unwrap();
        CommandOutput {
            code: output.status.code().unwrap_or(-1),
            out: String::from_utf8_lossy(&output.stdout).into(),
            err: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// Starts a role on the pipeline, with an admin port and with `name` as its data folder.
    pub fn start(&self, name: &str, arguments: &str) -> Process {
        let admin = free_port();
        let file = if arguments.contains(" -f ") { "" } else { "-f pipeline.yaml" };
        let command = self.command(&format!("{arguments} {file} --data-dir {name} --admin 127.0.0.1:{admin}"));
        let mut process = Process::start(command, &self.path(name));
        process.admin_port = Some(admin);
        process
    }

    #[track_caller]
    pub fn run(&self) -> Process {
        self.start("run", "run").until_ready()
    }

    /// `run --once`, which must succeed.
    #[track_caller]
    pub fn once(&self, flags: &str) -> Process {
        self.start("run", &format!("run --once {flags}")).until_success()
    }

    #[track_caller]
    pub fn aggregator(&self, name: &str, port: u16, flags: &str) -> Process {
        self.start(name, &format!("aggregator --listen 127.0.0.1:{port} {flags}")).until_ready()
    }

    pub fn sidecar(&self, ports: &[u16], flags: &str) -> Process {
        self.start("sidecar", &format!("sidecar --to {} {flags}", loopback_addresses(ports)))
    }

    /// For the pods in [`POD_LOGS`].
    pub fn agent(&self, ports: &[u16], flags: &str) -> Process {
        fs::create_dir_all(self.path(POD_LOGS)).unwrap();
        self.start("agent", &format!("agent --to {} --pod-logs {POD_LOGS} {flags}", loopback_addresses(ports)))
    }
}

/// As `--to` takes them.
pub fn loopback_addresses(ports: &[u16]) -> String {
    ports.iter().map(|port| format!("127.0.0.1:{port}")).collect::<Vec<_>>().join(",")
}
