//! Resuming, against a stand-in for the API server on loopback.

use millrace_common::lock;
use millrace_crds::report::Component;
use std::{
    fs,
    sync::{Arc, Mutex},
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};
use tokio_util::task::AbortOnDropHandle;

use super::*;

const PATH: &str = "/api/v1/namespaces/shop/pods/cart-0/log";
/// 2027-01-01T00:00:00Z
const START: i64 = 1_798_761_600 * time::SECOND;

/// Each line's milliseconds since [`START`], and its text.
type Lines = Vec<(i64, String)>;

/// What the kubelet has of one container.
#[derive(Default)]
struct Kubelet {
    current: Lines,
    /// `None` until the container has restarted.
    previous: Option<Lines>,
    is_previous_removed: bool,
    /// The next response breaks off this many bytes before its end.
    withheld_bytes: usize,
    lines_served: usize,
}

impl Kubelet {
    fn print(&mut self, lines: &[(i64, &str)]) {
        self.current.extend(lines.iter().map(|&(milliseconds, text)| (milliseconds, text.into())));
    }

    fn restart(&mut self) {
        self.previous = Some(std::mem::take(&mut self.current));
    }

    fn answer(&mut self, head: &str) -> (StatusCode, String) {
        if !head.contains("authorization: Bearer secret\r\n") {
            return (StatusCode::UNAUTHORIZED, String::new());
        }
        let target = head.split(' ').nth(1).unwrap();
        let Some((PATH, query)) = target.split_once('?') else { return (StatusCode::NOT_FOUND, String::new()) };
        let parameter = |name| query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
        assert_eq!([parameter("container"), parameter("timestamps")], [Some("app"), Some("true")]);
        let lines = match (parameter("previous"), &self.previous) {
            (None, _) => &self.current,
            (Some(_), None) => return (StatusCode::BAD_REQUEST, String::new()),
            (Some(_), Some(_)) if self.is_previous_removed => {
                return (StatusCode::OK, "unable to retrieve container logs for containerd://1".into());
            }
            (Some(_), Some(previous)) => previous,
        };
        let since = parameter("sinceTime").map_or(0, |text| time::parse_instant(text.as_bytes()).unwrap());
        let mut body = String::new();
        for (milliseconds, text) in lines {
            let time = START + milliseconds * (time::SECOND / 1000);
            if time >= since {
                body += &format!("{:.9} {text}\n", time::timestamp(time));
                self.lines_served += 1;
            }
        }
        (StatusCode::OK, body)
    }
}

/// Each response ends with the last line that there is, as it does once a container has stopped.
async fn serve(listener: TcpListener, tls: Tls, kubelet: Arc<Mutex<Kubelet>>) {
    loop {
        let (socket, _) = listener.accept().await.unwrap();
        let mut stream = BufReader::new(tls.accept(socket).await.unwrap());
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(stream.read_line(&mut head).await.unwrap(), 0);
        }
        let (status, body) = lock(&kubelet).answer(&head);
        let withheld = std::mem::take(&mut lock(&kubelet).withheld_bytes);
        let response = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        // The client hangs up on a response that it has no use for.
        let _ = stream.write_all(&response.as_bytes()[..response.len() - withheld]).await;
        let _ = stream.shutdown().await;
    }
}

struct Pod {
    kubelet: Arc<Mutex<Kubelet>>,
    api: LogApi,
    /// What the sidecar has in memory.
    log: Option<LocalLog>,
    _server: AbortOnDropHandle<()>,
    _folder: TempDir,
}

impl Pod {
    async fn start() -> Self {
        let folder = TempDir::new().unwrap();
        let certified = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        fs::write(folder.path().join("cluster.crt"), certified.cert.pem()).unwrap();
        fs::write(folder.path().join("server.key"), certified.signing_key.serialize_pem()).unwrap();
        fs::write(folder.path().join("token"), "secret").unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        let api = LogApi {
            server: ApiServer { host: "127.0.0.1".into(), port, containers: Vec::new() },
            path: PATH.into(),
            identity: folder.path().into(),
            folder: folder.path().join("output"),
            alarm: Alarm::new("test", Component::Source("output".into())),
            gaps: IntCounter::new("gaps", "gaps").unwrap(),
        };
        let tls = Tls::new(None, Some((api.credential("cluster.crt"), api.credential("server.key"))));
        let kubelet = Arc::default();
        let server = tokio::spawn(serve(listener, tls, Arc::clone(&kubelet)));
        Self { kubelet, api, log: None, _server: AbortOnDropHandle::new(server), _folder: folder }
    }

    fn kubelet(&self) -> std::sync::MutexGuard<'_, Kubelet> {
        lock(&self.kubelet)
    }

    async fn fetch(&mut self, query: Query) {
        self.api.attempt("app", query, &mut self.log, &mut Backoff::up_to(Duration::ZERO)).await;
    }

    fn restart_sidecar(&mut self) {
        self.log = None;
    }

    /// The lines in the local files, oldest first, with their fragments joined.
    fn lines(&self) -> Vec<String> {
        let folder = self.api.folder.join("app");
        let mut names = millrace_common::disk::names(&folder).unwrap();
        names.retain(|name| name.starts_with("0.log."));
        names.sort();
        names.push("0.log".into());
        let mut text = String::new();
        for name in names {
            for line in fs::read_to_string(folder.join(name)).unwrap().lines() {
                let [_time, "stdout", flag, fragment] = line.splitn(4, ' ').collect::<Vec<_>>()[..] else {
                    panic!("not in the runtime's format: {line}");
                };
                text += fragment;
                text += if flag == "F" { "\n" } else { "" };
            }
        }
        text.lines().map(String::from).collect()
    }

    #[track_caller]
    fn check(&self, lines: &[&str], gaps: u64) {
        assert_eq!(self.api.alarm.cause(), None);
        assert_eq!(self.lines(), lines);
        assert_eq!(self.api.gaps.get(), gaps);
    }
}

#[tokio::test]
async fn a_new_request_goes_on_after_the_last_line_also_among_lines_of_one_time() {
    let mut pod = Pod::start().await;
    pod.kubelet().print(&[(0, "old"), (5000, "same"), (5000, "same")]);
    pod.fetch(Query::Current).await;
    pod.kubelet().print(&[(5000, "same"), (5001, "new")]);
    pod.kubelet().lines_served = 0;
    pod.fetch(Query::Current).await;
    pod.check(&["old", "same", "same", "same", "new"], 0);
    assert_eq!(pod.kubelet().lines_served, 4, "the whole log was asked for again");
}

#[tokio::test]
async fn lines_that_are_slightly_out_of_order_are_resumed_after() {
    let mut pod = Pod::start().await;
    pod.kubelet().print(&[(20, "stdout"), (10, "stderr")]);
    pod.fetch(Query::Current).await;
    pod.kubelet().print(&[(15, "late"), (30, "next")]);
    pod.fetch(Query::Current).await;
    pod.check(&["stdout", "stderr", "late", "next"], 0);
}

#[tokio::test]
async fn a_connection_that_breaks_within_a_line_loses_and_doubles_nothing() {
    let mut pod = Pod::start().await;
    pod.kubelet().print(&[(0, "one"), (1, "two"), (2, "three")]);
    pod.kubelet().withheld_bytes = 3;
    pod.fetch(Query::Follow).await;
    assert!(pod.api.alarm.cause().unwrap().starts_with("cannot get the output of app"));
    assert_eq!(pod.lines(), ["one", "two"]);
    pod.fetch(Query::Follow).await;
    pod.check(&["one", "two", "three"], 0);
}

#[tokio::test]
async fn a_restarted_sidecar_drops_its_half_written_line_and_gets_it_again() {
    let mut pod = Pod::start().await;
    pod.kubelet().print(&[(0, "one"), (1, "two")]);
    pod.fetch(Query::Current).await;
    pod.restart_sidecar();
    let file = fs::OpenOptions::new().write(true).open(pod.api.folder.join("app/0.log")).unwrap();
    file.set_len(file.metadata().unwrap().len() - 2).unwrap();
    pod.fetch(Query::Current).await;
    pod.check(&["one", "two"], 0);
}

#[tokio::test]
async fn a_restarted_sidecar_finds_its_place_when_its_own_file_has_just_been_rotated() {
    let mut pod = Pod::start().await;
    let long = "x".repeat(4 << 20);
    pod.kubelet().print(&[(0, "first"), (1, &long[40..])]);
    pod.fetch(Query::Current).await;
    assert_eq!(pod.api.folder.join("app/0.log").metadata().unwrap().len(), 0);
    pod.restart_sidecar();
    pod.kubelet().print(&[(2, "last")]);
    pod.fetch(Query::Current).await;
    assert_eq!(pod.lines().iter().map(String::len).collect::<Vec<_>>(), [5, long.len() - 40, 4]);
    assert_eq!(pod.api.gaps.get(), 0);
}

#[tokio::test]
async fn the_rest_of_a_restarted_containers_last_run_comes_first() {
    let mut pod = Pod::start().await;
    pod.kubelet().print(&[(0, "read")]);
    pod.fetch(Query::Current).await;
    pod.kubelet().print(&[(1, "crash")]);
    pod.kubelet().restart();
    pod.kubelet().print(&[(2, "new run")]);
    pod.fetch(Query::Current).await;
    pod.check(&["read", "crash", "new run"], 0);
}

#[tokio::test]
async fn a_whole_run_between_two_requests_is_fetched() {
    // Only a run that was followed to its end is known to have had no more lines.
    for (query, gaps) in [(Query::Follow, 0), (Query::Current, 1)] {
        let mut pod = Pod::start().await;
        pod.kubelet().print(&[(0, "first run")]);
        pod.fetch(query).await;
        for (milliseconds, line) in [(1, "second run"), (2, "third run")] {
            pod.kubelet().restart();
            pod.kubelet().print(&[(milliseconds, line)]);
        }
        pod.fetch(query).await;
        pod.check(&["first run", "second run", "third run"], gaps);
    }
}

#[tokio::test]
async fn a_rotation_between_two_requests_is_counted_as_one_gap() {
    let mut pod = Pod::start().await;
    pod.kubelet().print(&[(0, "read")]);
    pod.fetch(Query::Current).await;
    pod.kubelet().current.clear();
    pod.kubelet().print(&[(9000, "after the rotation")]);
    pod.fetch(Query::Current).await;
    pod.fetch(Query::Current).await;
    pod.check(&["read", "after the rotation"], 1);
}

#[tokio::test]
async fn a_last_run_whose_log_was_removed_is_a_gap_and_stops_nothing() {
    let mut pod = Pod::start().await;
    pod.kubelet().print(&[(0, "read")]);
    pod.fetch(Query::Current).await;
    pod.kubelet().restart();
    pod.kubelet().is_previous_removed = true;
    pod.kubelet().print(&[(1, "new run")]);
    pod.fetch(Query::Current).await;
    pod.check(&["read", "new run"], 1);
}

#[tokio::test]
async fn a_refusal_is_raised_until_the_token_is_renewed() {
    let mut pod = Pod::start().await;
    pod.kubelet().print(&[(0, "one")]);
    fs::write(pod.api.identity.join("token"), "expired").unwrap();
    pod.fetch(Query::Follow).await;
    let cause = pod.api.alarm.cause().unwrap();
    assert_eq!(cause, "cannot get the output of app: the API server answered 401 Unauthorized");
    fs::write(pod.api.identity.join("token"), "secret").unwrap();
    pod.fetch(Query::Follow).await;
    pod.check(&["one"], 0);
}

#[tokio::test]
async fn the_last_lines_are_fetched_after_the_signal_to_stop() {
    let pod = Pod::start().await;
    pod.kubelet().print(&[(0, "goodbye")]);
    let stop = CancellationToken::new();
    stop.cancel();
    pod.api.follow("app", &stop).await;
    pod.check(&["goodbye"], 0);
}
