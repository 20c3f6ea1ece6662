//! A small HTTP server for mocks, and a client.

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

impl Request {
    /// Reads the next request over this one, to keep its buffer. Returns `false` at the connection's end.
    fn read_next(&mut self, from: &mut impl BufRead) -> io::Result<bool> {
        let head: Vec<_> = from.lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let first_line: Vec<_> = head.first().map_or(Vec::new(), |line| line.split(' ').collect());
        let [method, path, _version] = first_line[..] else { return Ok(false) };
        self.method = method.into();
        self.path = path.into();
        let headers = head.iter().filter_map(|line| line.split_once(": "));
        self.headers = headers.map(|(name, value)| (name.to_lowercase(), value.into())).collect();

        let length = self.headers.get("content-length").map_or(0, |length| length.parse().unwrap());
        self.body.resize(length, 0);
        from.read_exact(&mut self.body)?;
        if self.headers.get("content-encoding").is_some_and(|encoding| encoding == "gzip") {
            let compressed = std::mem::take(&mut self.body);
            flate2::read::GzDecoder::new(&compressed[..]).read_to_end(&mut self.body)?;
        }
        Ok(true)
    }
}

/// A status and a body, or `None` to close without an answer.
pub type Response = Option<(u16, Vec<u8>)>;

/// What the server at `url` answers.
pub fn forward(request: &Request, url: &str) -> Response {
    let call = CLIENT.request(request.method.parse().unwrap(), format!("{url}{}", request.path));
    let response = call.header("content-type", "application/json").body(request.body.clone()).send().ok()?;
    Some((response.status().as_u16(), response.bytes().ok()?.into()))
}

/// Serves for the rest of the process.
pub fn serve(listener: TcpListener, handler: impl Fn(&Request) -> Response + Send + Sync + 'static) {
    let handler = Arc::new(handler);
    std::thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            let handler = handler.clone();
            std::thread::spawn(move || {
                stream.set_nodelay(true)?;
                serve_connection(stream, &*handler)
            });
        }
    });
}

pub fn serve_connection(stream: impl Read + Write, handler: &impl Fn(&Request) -> Response) -> io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut request = Request::default();
    while request.read_next(&mut stream)? {
        let Some((status, body)) = handler(&request) else { break };
        let length = body.len();
        let head =
            format!("HTTP/1.1 {status} Answer\r\nContent-Type: application/json\r\nContent-Length: {length}\r\n\r\n");
        stream.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
    }
    Ok(())
}
