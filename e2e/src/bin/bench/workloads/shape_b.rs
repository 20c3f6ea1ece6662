//! Lines of uneven length, from a few templates, with more ids, addresses and fields.

use fastrand::Rng;
use serde_json::json;

use super::{LEVELS, WORDS, clock, pick, words};

const AGENTS: [&str; 3] =
    ["Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0", "okhttp/4.12.0", "kube-probe/1.34"];

fn uuid(random: &mut Rng) -> String {
    let hex = format!("{:032x}", random.u128(..));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

fn address(random: &mut Rng) -> String {
    format!("10.{}.{}.{}", random.u8(..4), random.u8(..), random.u8(..))
}

fn path(random: &mut Rng) -> String {
    let path = format!("/v2/{}/{}", pick(random, &WORDS), uuid(random));
    if random.bool() { path } else { format!("{path}?q={}", words(random, &WORDS, 1..8).replace(' ', "%20")) }
}

pub fn plain(random: &mut Rng, number: usize) -> String {
    let text = match random.u8(..4) {
        0 => "heartbeat".into(),
        1 => format!("{} asked for {} with {}", address(random), path(random), pick(random, &AGENTS)),
        2 => format!("SELECT id, total FROM {} WHERE owner = '{}' LIMIT 50", pick(random, &WORDS), uuid(random)),
        _ => format!("partition {} committed offset {number}", random.u8(..12)),
    };
    format!(
        "2027-01-01 {} {:5} worker.go:{} {text} took={}ms",
        clock(number),
        pick(random, &LEVELS),
        random.u8(..),
        random.u8(..)
    )
}

pub fn structured(random: &mut Rng, number: usize) -> String {
    let mut event = json!({
        "level": pick(random, &LEVELS),
        "time": format!("2027-01-01T{}Z", clock(number)),
        "logger": "http",
        "pid": 7,
        "trace_id": format!("{:032x}", random.u128(..)),
        "message": format!("served \"{}\"", pick(random, &WORDS)),
        "status": 200,
        "cached": random.bool(),
        "duration_ms": random.u16(..900),
    });
    if random.bool() {
        let headers = json!({"user-agent": pick(random, &AGENTS), "accept": ["text/html", "*/*"]});
        event["request"] = json!({"url": path(random), "peer": address(random), "headers": headers});
    }
    event.to_string()
}

pub fn haproxy(random: &mut Rng, number: usize) -> String {
    let time = clock(number);
    let [port, response, bytes] = [random.u32(1024..65_536), random.u32(..30_000), random.u32(..9_000_000)];
    format!(
        "Jan  1 {time:.8} edge-7.example.com haproxy[2291]: {}:{port} [01/Jan/2027:{time}] https~ {}/pod-{} \
         3/0/1/{response}/{} {} {bytes} - - --VN 912/911/40/3/0 0/0 \"{} {} HTTP/2.0\"",
        address(random),
        pick(random, &WORDS),
        random.u8(..),
        response + 4,
        pick(random, &["200", "200", "304", "404"]),
        pick(random, &["GET", "GET", "POST"]),
        path(random),
    )
}

/// Its traces are long, and mostly the same.
pub fn java(random: &mut Rng, number: usize) -> String {
    let mut event = plain(random, number);
    if number % 10 == 9 {
        event += &format!("\njava.lang.RuntimeException: no row for {}", uuid(random));
        for (line, name) in WORDS.iter().enumerate().skip(random.usize(..12)) {
            event += &format!("\n\tat org.framework.web.filter.Chain.{name}(Chain.java:{})", 40 + 7 * line);
        }
    }
    event
}

pub fn tiny(random: &mut Rng, number: usize) -> String {
    format!("{} ok id={number} from {}", pick(random, &WORDS), address(random))
}

/// Most of it does not compress.
pub fn huge(random: &mut Rng, number: usize) -> String {
    let payload: String = (0..random.usize(8000..24_000)).map(|_| random.alphanumeric()).collect();
    format!("{} payload={payload}", plain(random, number))
}

pub fn escapes(random: &mut Rng, number: usize) -> String {
    let body = json!({"note": "\"quoted\"", "city": pick(random, &["杭州", "Zürich", "Київ"]), "id": uuid(random)});
    format!("{} 收到请求，正在处理订单 \"quoted\" {body}", clock(number))
}
