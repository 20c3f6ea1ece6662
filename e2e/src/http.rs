//! A small HTTP server for stand-ins, and a client.

use std::{
    collections::HashMap,
    io::{self, BufRead, BufReader, Read, Write},
    net::TcpListener,
    sync::{Arc, LazyLock},
    time::Duration,
};

pub static CLIENT: LazyLock<reqwest::blocking::Client> = LazyLock::new(|| {
    // It talks only to servers that the tests start.
    reqwest::blocking::Client::builder()
        .no_proxy()
        .danger_accept_invalid_certs(true)
        .timeout(Duration::from_secs(120))
        .build()
        .unwrap()
});

pub fn get(url: &str) -> Result<String, String> {
    CLIENT
        .get(url)
        .send()
        .and_then(|response| response.error_for_status()?.text())
        .map_err(|error| format!("{url}: {error}"))
}

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub method: String,
    pub path: String,
    /// With names in lower case.
    pub headers: HashMap<String, String>,
    pub body: Vec<u8>,
}

/// A status and a body, or `None` to close without an answer.
pub type Answer = Option<(u16, Vec<u8>)>;

/// What the server at `url` answers.
pub fn pass_on(request: &Request, url: &str) -> Answer {
    let call = CLIENT.request(request.method.parse().unwrap(), format!("{url}{}", request.path));
    let response = call.header("content-type", "application/json").body(request.body.clone()).send().ok()?;
    Some((response.status().as_u16(), response.bytes().ok()?.into()))
}

/// Serves for the rest of the process.
pub fn serve(listener: TcpListener, answer: impl Fn(&Request) -> Answer + Send + Sync + 'static) {
    let answer = Arc::new(answer);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let answer = answer.clone();
            std::thread::spawn(move || stream.set_nodelay(true).and_then(|()| converse(stream, &*answer)));
        }
    });
}

pub fn converse(stream: impl Read + Write, answer: &impl Fn(&Request) -> Answer) -> io::Result<()> {
    let mut from = BufReader::new(stream);
    let mut request = Request::default();
    loop {
        let head: Vec<_> = (&mut from).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let [method, path, _] = head.first().map_or(Vec::new(), |line| line.split(' ').collect())[..] else {
            return Ok(());
        };
        request.method = method.into();
        request.path = path.into();
        request.headers = head
            .iter()
            .filter_map(|line| line.split_once(": "))
            .map(|(name, value)| (name.to_lowercase(), value.into()))
            .collect();
        request.body.resize(request.headers.get("content-length").map_or(0, |length| length.parse().unwrap()), 0);
        from.read_exact(&mut request.body)?;
        if request.headers.get("content-encoding").is_some_and(|encoding| encoding == "gzip") {
            let packed = std::mem::take(&mut request.body);
            flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut request.body)?;
        }
        let Some((status, body)) = answer(&request) else { return Ok(()) };
        let head = format!(
            "HTTP/1.1 {status} Answer\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n",
            body.len()
        );
        from.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
    }
}
