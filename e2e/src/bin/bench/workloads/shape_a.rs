//! Lines of 170 to 260 bytes, mostly of a few words.

use fastrand::Rng;
use serde_json::json;

use super::{LEVELS, WORDS, clock, pick, words};

pub fn plain(random: &mut Rng, number: usize) -> String {
    let level = pick(random, &LEVELS);
    let thread = random.u8(1..40);
    let class = pick(random, &WORDS);
    let text = words(random, &WORDS, 4..9);
    let id = random.u64(..);
    let user = random.u32(..100_000);
    let took = random.u16(..900);
    format!(
        "2027-01-01 {} [http-exec-{thread}] {level} com.example.shop.{class}.Service - {text} \
         request={id:016x} user={user} took={took}ms",
        clock(number)
    )
}

pub fn structured(random: &mut Rng, number: usize) -> String {
    json!({
        "time": format!("2027-01-01T{}Z", clock(number)),
        "level": pick(random, &LEVELS),
        "logger": format!("shop.{}", pick(random, &WORDS)),
        "message": words(random, &WORDS, 3..8),
        "trace_id": format!("{:016x}", random.u64(..)),
        "status": 200 + 100 * (random.u8(..) as u16 / 250),
        "duration_ms": f64::from(random.u16(..9000)) / 10.0,
        "user": {"id": random.u32(..100_000), "email": format!("{}@example.com", pick(random, &WORDS))},
    })
    .to_string()
}

pub fn haproxy(random: &mut Rng, number: usize) -> String {
    let [a, b, server, connect, response, active] = [255, 255, 8, 40, 900, 500].map(|most| random.u16(1..most));
    let port = random.u16(1024..);
    let bytes = random.u32(200..90_000);
    let page = pick(random, &WORDS);
    let item = random.u32(..1_000_000);
    let time = clock(number);
    format!(
        "Jan  1 {time:.8} lb1 haproxy[14]: 10.0.{a}.{b}:{port} [01/Jan/2027:{time}] www shop/web{server} \
         0/0/{connect}/{response}/{} 200 {bytes} - - ---- {active}/{active}/{server}/1/0 0/0 \
         \"GET /api/v1/{page}/{item}?page={server} HTTP/1.1\"",
        connect + response
    )
}

pub fn java(random: &mut Rng, number: usize) -> String {
    let mut event = plain(random, number);
    if number % 10 == 9 {
        event += &format!("\njava.lang.IllegalStateException: {}", words(random, &WORDS, 2..5));
        for _ in 0..random.usize(8..18) {
            event += &format!(
                "\n\tat com.example.shop.{}.Service.{}(Service.java:{})",
                pick(random, &WORDS),
                pick(random, &WORDS),
                random.u16(1..900)
            );
        }
    }
    event
}

pub fn tiny(random: &mut Rng, number: usize) -> String {
    format!("{} {} {} ok id={:08x}", clock(number), pick(random, &LEVELS), pick(random, &WORDS), random.u32(..))
}

pub fn huge(random: &mut Rng, number: usize) -> String {
    (0..98).map(|_| plain(random, number)).collect::<Vec<_>>().join(" ")
}

pub fn escapes(random: &mut Rng, number: usize) -> String {
    let awkward = [
        "\"quoted\"",
        "C:\\Users\\zoë",
        "支払い拒否",
        "größe\tL",
        "привет",
        "🚚",
        "\x1b[31mred\x1b[0m",
        "{\"a\":\"b\"}",
    ];
    format!("{} {:08x} {}", clock(number), random.u32(..), words(random, &awkward, 10..16))
}
