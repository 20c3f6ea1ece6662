use std::{
    fs::{self, OpenOptions},
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};
use tempfile::TempDir;

use crate::{Process, free_port};

/// A folder to run `millrace` in, with its pipeline in `pipeline.yaml`.
pub struct Rig {
    folder: TempDir,
    binary: PathBuf,
}

/// How a command ended.
#[derive(Debug)]
pub struct Ended {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Rig {
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self { folder: tempfile::Builder::new().prefix("millrace-").tempdir().unwrap(), binary: binary.into() }
    }

    /// With the release build, or the binary that `MILLRACE_BINARY` names.
    pub fn released() -> Self {
        Self::new(
            std::env::var_os("MILLRACE_BINARY")
                .map_or(crate::repository().join("target/release/millrace"), PathBuf::from),
        )
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `spec` is the inside of a YAML flow map.
    pub fn pipeline(&self, spec: &str) -> &Self {
        self.write(
            "pipeline.new",
            format!(
                "apiVersion: millrace.dev/v1alpha1\nkind: LogPipeline\nmetadata: {{name: test}}\nspec: {{{spec}}}\n"
            ),
        );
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

    pub fn rename(&self, from: &str, to: &str) {
        fs::rename(self.path(from), self.path(to)).unwrap();
    }

    /// Every file below a folder, hidden ones included, in the order of their paths.
    pub fn files(&self, folder: impl AsRef<Path>) -> Vec<PathBuf> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten().map(|entry| entry.path());
        let mut files: Vec<_> =
            entries.flat_map(|path| if path.is_dir() { self.files(path) } else { vec![path] }).collect();
        files.sort();
        files
    }

    /// Runs a shell script in the folder, as people and their tools treat log files.
    #[track_caller]
    pub fn shell(&self, script: &str) -> String {
        let output = Command::new("bash")
            .args(["-ec", script])
            .current_dir(self.folder.path())
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        assert!(output.status.success(), "{script}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// `arguments` are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command
            .args(arguments.split_whitespace())
            .current_dir(self.folder.path())
            .env("XDG_STATE_HOME", self.path("state"));
        command
    }

    /// Runs a command to its end.
    pub fn call(&self, arguments: &str, input: impl AsRef<[u8]>) -> Ended {
        self.write("input", input);
        let output = self.command(arguments).stdin(fs::File::open(self.path("input")).unwrap()).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        Ended { code: output.status.code().unwrap_or(-1), out, err }
    }

    /// Starts a role on the pipeline, with an admin port and with `name` as its data folder.
    pub fn start(&self, name: &str, arguments: &str) -> Process {
        let admin = free_port();
        let file = if arguments.contains(" -f ") { "" } else { "-f pipeline.yaml" };
        let mut process = Process::start(
            self.command(&format!("{arguments} {file} --data-dir {name} --admin 127.0.0.1:{admin}")),
            &self.path(name),
        );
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
        let addresses: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
        self.start("sidecar", &format!("sidecar --to {} {flags}", addresses.join(",")))
    }
}
