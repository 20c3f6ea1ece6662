//! A stand-in for one S3 bucket named `archive`, with a clock that can be moved and replies that can be lost.

use percent_encoding::percent_decode_str;
use std::{
    collections::BTreeMap,
    net::TcpListener,
    sync::{Arc, Mutex},
};

use crate::{free_port, http};

/// Small, so that listings have several.
const PAGE: usize = 3;

type Rule = Box<dyn FnMut(&http::Request) -> bool + Send>;

struct State {
    /// Each with the hour in which it was written.
    objects: BTreeMap<String, (u8, Vec<u8>)>,
    hour: u8,
    answers: Rule,
}

pub struct MockBucket {
    pub port: u16,
    state: Arc<Mutex<State>>,
}

impl MockBucket {
    pub fn start() -> Self {
        let port = free_port();
        let state = Arc::new(Mutex::new(State { objects: BTreeMap::new(), hour: 0, answers: Box::new(|_| true) }));
        let served = state.clone();
        http::serve(TcpListener::bind(("127.0.0.1", port)).unwrap(), move |request| {
            let mut state = served.lock().unwrap();
            Some(state.answer(request)).filter(|_| (state.answers)(request))
        });
        Self { port, state }
    }

    /// The fields of a sink that writes here by way of `port`. Any text does as a key.
    pub fn fields(port: u16) -> String {
        let key = "{file: /proc/sys/kernel/ostype}";
        format!(
            "bucket: archive, endpoint: 'http://127.0.0.1:{port}', credentials: {{accessKeyId: {key}, secretAccessKey: {key}}}"
        )
    }

    /// The rule sees each request once it has had its effect, and says whether it is answered.
    pub fn answer_if(&self, rule: impl FnMut(&http::Request) -> bool + Send + 'static) {
        self.state.lock().unwrap().answers = Box::new(rule);
    }

    pub fn let_an_hour_pass(&self) {
        self.state.lock().unwrap().hour += 1;
    }

    pub fn keys(&self) -> Vec<String> {
        self.state.lock().unwrap().objects.keys().cloned().collect()
    }

    /// Of the objects that are not hidden.
    pub fn published_lines(&self) -> Vec<String> {
        let state = self.state.lock().unwrap();
        let published = state.objects.iter().filter(|(key, _)| !key.contains("/."));
        published.flat_map(|(_, (_, bytes))| str::from_utf8(bytes).unwrap().lines().map(String::from)).collect()
    }

    /// Removes the objects that are not hidden.
    pub fn take_published(&self) -> Vec<Vec<u8>> {
        let mut state = self.state.lock().unwrap();
        state.objects.extract_if(.., |key, _| !key.contains("/.")).map(|(_, (_, bytes))| bytes).collect()
    }
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into()
}

impl State {
    fn answer(&mut self, request: &http::Request) -> (u16, Vec<u8>) {
        let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
        let key = decode(path.trim_start_matches("/archive/"));
        match request.method.as_str() {
            "PUT" => drop(self.objects.insert(key, (self.hour, request.body.clone()))),
            "DELETE" => drop(self.objects.remove(&key)),
            _ if key.is_empty() => return (200, self.list(query).into()),
            _ => {
                let missing = || (404, b"<Error><Code>NoSuchKey</Code></Error>".into());
                return self.objects.get(&key).map_or_else(missing, |(_, bytes)| (200, bytes.clone()));
            }
        }
        (200, Vec::new())
    }

    fn list(&self, query: &str) -> String {
        let parameter = |name| decode(query.split('&').find_map(|pair| pair.strip_prefix(name)).unwrap_or_default());
        let prefix = parameter("prefix=");
        let mut rest =
            self.objects.range(parameter("continuation-token=")..).filter(|(key, _)| key.starts_with(&prefix));
        let mut xml = "<ListBucketResult>".to_owned();
        for (key, (hour, bytes)) in rest.by_ref().take(PAGE) {
            let time = format!("<LastModified>2027-01-01T{hour:02}:00:00.000Z</LastModified>");
            xml += &format!("<Contents><Key>{key}</Key><Size>{}</Size>{time}</Contents>", bytes.len());
        }
        let next = rest.next().map(|(key, _)| format!("<NextContinuationToken>{key}</NextContinuationToken>"));
        format!("{xml}<IsTruncated>{}</IsTruncated>{}</ListBucketResult>", next.is_some(), next.unwrap_or_default())
    }
}
