//! A child process, and what can be seen of it from outside.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::{
    fs::{self, OpenOptions},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use crate::{eventually, http, metrics, until_reaches};

/// A process that is killed when this is dropped. If the test is failing, the end of its log is shown.
pub struct Process {
    command: Command,
    child: Child,
    /// Its output and its log are this with `.out` and `.err`. A restart adds to them.
    files: PathBuf,
    pub admin_port: Option<u16>,
}

impl Process {
    pub fn start(mut command: Command, files: &Path) -> Self {
        let open = |extension| {
            OpenOptions::new().append(true).create(true).open(files.with_added_extension(extension)).unwrap()
        };
        command.stdin(Stdio::null()).stdout(open("out")).stderr(open("err"));
        let child = command.spawn().unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Self { command, child, files: files.into(), admin_port: None }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn kill(&mut self) {
        let _ = self.child.kill();
        self.child.wait().unwrap();
    }

    /// Kills it first, if it is running.
    pub fn start_again(&mut self) {
        self.kill();
        self.child = self.command.spawn().unwrap();
    }

    pub fn signal(&mut self, signal: Signal) {
        if self.is_running() {
            kill_process(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        self.wait(40)
    }

    #[track_caller]
    pub fn wait(&mut self, seconds: u64) -> ExitStatus {
        eventually(seconds, || {
            self.child.try_wait().unwrap().ok_or_else(|| format!("{} is still running", self.files.display()))
        })
    }

    #[track_caller]
    pub fn until_success(mut self) -> Self {
        let status = self.wait(120);
        assert!(status.success(), "{}: {status}", self.files.display());
        self
    }

    fn read(&self, extension: &str) -> String {
        let bytes = fs::read(self.files.with_added_extension(extension)).unwrap();
        String::from_utf8_lossy(&bytes).into()
    }

    pub fn log(&self) -> String {
        self.read("err")
    }

    /// The whole lines of its standard output so far.
    pub fn lines(&self) -> Vec<String> {
        self.read("out").split_inclusive('\n').filter_map(|line| line.strip_suffix('\n').map(String::from)).collect()
    }

    pub fn documents(&self) -> Vec<Value> {
        let parse = |line: &String| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"));
        self.lines().iter().map(parse).collect()
    }

    pub fn messages(&self) -> Vec<String> {
        self.documents().iter().map(|document| document["message"].as_str().unwrap_or_default().into()).collect()
    }

    pub fn admin(&self, path: &str) -> Result<String, String> {
        let port = self.admin_port.expect("it has no admin port");
        http::get(&format!("http://127.0.0.1:{port}{path}"))
    }

    #[track_caller]
    pub fn until_ready(self) -> Self {
        eventually(60, || self.admin("/readyz"));
        self
    }

    #[track_caller]
    pub fn status(&self) -> Value {
        serde_json::from_str(&eventually(60, || self.admin("/status"))).unwrap()
    }

    /// Waits for its status to have a fault with these words.
    #[track_caller]
    pub fn until_fault(&self, words: &str) {
        eventually(60, || crate::contains(self.status().to_string(), words));
    }

    #[track_caller]
    pub fn until_no_fault(&self) {
        self.until_metric("millrace_fault", 0);
    }

    /// The [sum](metrics::sum) of the series that `selector` picks. Some series appear only with their first event,
    /// so it waits for one, and fails if none comes.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> u64 {
        eventually(60, || metrics::sum(&self.admin("/metrics")?, selector))
    }

    /// Waits for a metric to [reach](until_reaches) a value.
    #[track_caller]
    pub fn until_metric(&self, selector: &str, wanted: usize) {
        until_reaches(wanted as u64, || self.metric(selector));
    }

    /// A line of `/proc/PID/status`, such as `VmHWM`, in KiB.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
        value.trim().strip_suffix(" kB").unwrap().parse().unwrap()
    }

    /// User and system time so far, of all threads, past ones included.
    pub fn cpu_seconds(&self) -> f64 {
        let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(self.id() as i32)).unwrap();
        std::time::Duration::from(clock.now().unwrap()).as_secs_f64()
    }

    pub fn descriptors(&self) -> usize {
        self.descriptor_targets().count()
    }

    /// How many files below `folder` it has open, deleted ones included.
    pub fn open_files(&self, folder: &Path) -> usize {
        let folder = folder.canonicalize().unwrap();
        self.descriptor_targets().filter(|target| target.starts_with(&folder)).count()
    }

    fn descriptor_targets(&self) -> impl Iterator<Item = PathBuf> {
        let links = fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap();
        // One may be closed after it was listed.
        links.filter_map(|link| fs::read_link(link.unwrap().path()).ok())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if !std::thread::panicking() {
            return;
        }
        eprintln!("--- {}", self.files.file_name().unwrap().display());
        // Its folder may be gone already, and a second panic would end every test.
        let log = fs::read(self.files.with_added_extension("err")).unwrap_or_default();
        let log = String::from_utf8_lossy(&log);
        for line in log.lines().skip(log.lines().count().saturating_sub(25)) {
            eprintln!("{line:.600}");
        }
    }
}
