use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use std::{
    fs::{self, OpenOptions},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
};

use crate::{eventually, http};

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
        assert!(self.wait(120).success());
        self
    }

    fn read(&self, extension: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.files.with_added_extension(extension)).unwrap()).into()
    }

    pub fn log(&self) -> String {
        self.read("err")
    }

    /// The whole lines of its standard output so far.
    pub fn lines(&self) -> Vec<String> {
        self.read("out").split_inclusive('\n').filter_map(|line| line.strip_suffix('\n').map(String::from)).collect()
    }

    pub fn documents(&self) -> Vec<Value> {
        self.lines()
            .iter()
            .map(|line| serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}")))
            .collect()
    }

    pub fn messages(&self) -> Vec<String> {
        self.documents().iter().map(|document| document["message"].as_str().unwrap_or_default().into()).collect()
    }

    pub fn admin(&self, path: &str) -> Result<String, String> {
        http::get(&format!("http://127.0.0.1:{}{path}", self.admin_port.expect("it has no admin port")))
    }

    #[track_caller]
    pub fn until_ready(self) -> Self {
        eventually(30, || self.admin("/readyz"));
        self
    }

    /// The sum of the series that `selector` picks: a name, and then any number of `label="value"`, with spaces between.
    #[track_caller]
    pub fn metric(&self, selector: &str) -> u64 {
        sum_series(&eventually(30, || self.admin("/metrics")), selector)
    }

    /// A line of `/proc/PID/status`, such as `VmHWM`, in KiB.
    pub fn memory(&self, field: &str) -> u64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.trim().strip_suffix(" kB")?.parse().ok())
            .unwrap()
    }

    /// User and system time so far, of all threads, past ones included.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let ticks: f64 = stat
            .rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .skip(11)
            .take(2)
            .map(|field| field.parse::<f64>().unwrap())
            .sum();
        ticks / rustix::param::clock_ticks_per_second() as f64
    }

    pub fn descriptors(&self) -> usize {
        fs::read_dir(format!("/proc/{}/fd", self.id())).unwrap().count()
    }
}

pub(crate) fn sum_series(exposition: &str, selector: &str) -> u64 {
    let (name, labels) = selector.split_once(' ').unwrap_or((selector, ""));
    let series =
        exposition.lines().filter_map(|line| line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' '])));
    let chosen = series.filter(|rest| labels.split(' ').all(|label| rest.contains(label)));
    chosen.map(|rest| rest.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>() as u64
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(25).collect();
            eprintln!("--- {}", self.files.file_name().unwrap().display());
            last.iter().rev().for_each(|line| eprintln!("{line:.600}"));
        }
    }
}
