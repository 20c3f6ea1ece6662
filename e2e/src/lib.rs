//! What tests of the whole binary share. It uses Millrace only as people do: by its command line, files and ports.
//!
//! Everything here panics on failure, with what a reader of the test's output needs.

pub mod chaos;
pub mod cluster;
pub mod http;
pub mod java;
mod lines;
mod mock_store;
mod process;
mod proxy;
mod rig;
mod search;

pub use lines::{Census, numbered};
pub use mock_store::{Document, MockStore, Verdict};
pub use process::Process;
pub use proxy::{Passage, Proxy};
pub use rig::Rig;
pub use search::Search;

use std::{
    net::{TcpListener, TcpStream, UdpSocket},
    path::{Path, PathBuf},
    sync::{
        LazyLock,
        atomic::{AtomicU16, Ordering},
    },
    time::{Duration, Instant},
};

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

/// Where `e2e/servers` installs things.
pub fn tools() -> PathBuf {
    std::env::var_os("MILLRACE_E2E_TOOLS").map_or("/var/tmp/millrace-e2e".into(), PathBuf::from)
}

/// A number from the environment.
pub fn setting(name: &str, usual: usize) -> usize {
    std::env::var(name).map_or(usual, |text| text.parse().unwrap_or_else(|_| panic!("{name} is not a number")))
}

pub fn sleep(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Tries until `probe` succeeds. Fails with its last error after `seconds`.
#[track_caller]
pub fn eventually<T>(seconds: u64, mut probe: impl FnMut() -> Result<T, String>) -> T {
    let began = Instant::now();
    loop {
        match probe() {
            Ok(value) => return value,
            Err(error) if began.elapsed().as_secs() >= seconds => panic!("after {seconds} s: {error:.4000}"),
            Err(_) => {
                std::thread::sleep((began.elapsed() / 8).clamp(Duration::from_millis(10), Duration::from_millis(500)))
            }
        }
    }
}

/// For [`eventually`].
pub fn equal<T: PartialEq<U> + std::fmt::Debug, U: std::fmt::Debug>(found: T, wanted: U) -> Result<(), String> {
    if found == wanted { Ok(()) } else { Err(format!("found {found:?}, wanted {wanted:?}")) }
}

/// For [`eventually`].
pub fn contains(text: impl AsRef<str>, wanted: &str) -> Result<(), String> {
    if text.as_ref().contains(wanted) { Ok(()) } else { Err(format!("no {wanted:?} in {}", text.as_ref())) }
}

/// Below the range that the kernel gives to clients, so that it stays free while its server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU16> = LazyLock::new(|| AtomicU16::new(fastrand::u16(10_000..22_000)));
    let is_free =
        |&port: &u16| TcpListener::bind(("127.0.0.1", port)).is_ok() && UdpSocket::bind(("127.0.0.1", port)).is_ok();
    std::iter::repeat_with(|| NEXT.fetch_add(1, Ordering::Relaxed)).find(is_free).unwrap()
}

#[track_caller]
pub fn connect(port: u16) -> TcpStream {
    let stream =
        eventually(120, || TcpStream::connect(("127.0.0.1", port)).map_err(|error| format!("port {port}: {error}")));
    stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    stream.set_nodelay(true).unwrap();
    stream
}

/// One of `examples/`, with each of `changes` made to its text.
pub fn example(name: &str, changes: &[(&str, &str)]) -> String {
    let text = std::fs::read_to_string(repository().join("examples").join(name)).unwrap();
    changes.iter().fold(text, |text, (from, to)| {
        assert!(text.contains(from), "{name} has no {from}");
        text.replace(from, to)
    })
}
