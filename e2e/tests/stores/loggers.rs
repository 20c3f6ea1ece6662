//! One request, as each of several common loggers prints it.

use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Logger {
    Pino,
    Zap,
    Logrus,
    /// Logback, with the Logstash encoder.
    Logstash,
    Structlog,
    Serilog,
    /// Go's `log/slog`, with its text handler.
    Slog,
    Nginx,
}

use Logger::*;

pub const LOGGERS: [Logger; 8] = [Pino, Zap, Logrus, Logstash, Structlog, Serilog, Slog, Nginx];

/// What happened, from which both the line and the right answers are made.
#[derive(Clone)]
pub struct Request {
    pub logger: Logger,
    pub has_failed: bool,
    /// In quarters, so that sums are exact in any order.
    pub duration: f64,
    pub bytes: u64,
    pub path: &'static str,
    pub order_id: u64,
    pub user: u64,
    pub is_cached: bool,
    /// Of the minute.
    pub second: u64,
}

pub const MINUTE: u64 = 1_798_761_600;

impl Request {
    pub fn random(logger: Logger, number: u64, random: &mut fastrand::Rng) -> Self {
        Self {
            logger,
            has_failed: random.u8(..5) == 0,
            // Each logger begins with a whole number.
            duration: if number == 0 { 0.0 } else { f64::from(random.u8(..40)) / 4.0 },
            bytes: random.u64(1..2000),
            path: ["/cart", "/pay", "/search"][random.usize(..3)],
            order_id: 1_234_567_890_123_456_000 + number,
            user: random.u64(1..6),
            is_cached: random.bool(),
            second: random.u64(..60),
        }
    }

    pub fn status(&self) -> u64 {
        if self.has_failed { 502 } else { 200 }
    }

    /// `None` for a logger that has no field `level`.
    pub fn level(&self) -> Option<&'static str> {
        let names = match self.logger {
            Pino => ["30", "50"],
            Zap | Logrus | Structlog => ["info", "error"],
            Logstash | Slog => ["INFO", "ERROR"],
            Serilog | Nginx => return None,
        };
        Some(names[usize::from(self.has_failed)])
    }

    pub fn line(&self) -> String {
        let Self { duration, bytes, path, order_id, user, second, .. } = *self;
        let time = format!("2027-01-01T00:00:{second:02}.250Z");
        let text = if self.has_failed { "payment declined" } else { "request completed" };
        let level = self.level().unwrap_or_default();
        // JavaScript and Go print 2.0 as 2.
        let short: Value = duration.to_string().parse().unwrap();
        let (mut line, on_failure) = match self.logger {
            Pino => (
                json!({"level": level.parse::<u8>().unwrap(), "time": (MINUTE + second) * 1000 + 250, "pid": 1,
                    "hostname": "web-0", "req": {"id": order_id % 1000, "method": "GET", "url": path},
                    "res": {"statusCode": self.status()}, "duration": short, "user": {"id": user},
                    "order_id": order_id.to_string(), "msg": text}),
                json!({"err": {"type": "TypeError", "message": "cart is undefined",
                    "stack": "TypeError: cart is undefined\n    at pay (/app/pay.js:7:3)"}}),
            ),
            Zap => (
                json!({"level": level, "ts": (MINUTE + second) as f64 + 0.25, "caller": "shop/pay.go:42", "msg": text,
                    "path": path, "duration": short, "bytes": bytes, "order_id": order_id, "user_id": user,
                    "cached": self.is_cached}),
                json!({"error": "dial tcp 10.0.1.2:5432: connection refused",
                    "stacktrace": "main.pay\n\t/src/shop/pay.go:42"}),
            ),
            Logrus => (
                json!({"cached": self.is_cached, "duration": short, "level": level, "msg": text, "path": path,
                    "time": time, "user": format!("user{user}"), "user_id": format!("u-{user}")}),
                json!({"error": "context deadline exceeded"}),
            ),
            Logstash => (
                json!({"@timestamp": time, "@version": "1", "message": text, "logger_name": "com.example.shop.Pay",
                    "thread_name": "http-nio-8080-exec-1", "level": level,
                    "level_value": if self.has_failed { 40_000 } else { 20_000 }, "order_id": order_id,
                    "user_id": user.to_string(), "duration": duration}),
                json!({"stack_trace":
                    "java.lang.NullPointerException: cart\n\tat com.example.shop.Pay.charge(Pay.java:42)\n"}),
            ),
            Structlog => (
                json!({"path": path, "duration": duration, "user_id": user, "event": text, "level": level,
                    "timestamp": time}),
                json!({"exception":
                    "Traceback (most recent call last):\n  File \"pay.py\", line 7, in pay\nKeyError: 'cart'"}),
            ),
            Serilog => (
                json!({"@t": time, "@m": text, "@i": "a1b2c3d4", "RequestPath": path, "StatusCode": self.status(),
                    "Elapsed": duration}),
                json!({"@l": "Error", "@x": "System.InvalidOperationException: no cart\n   at Shop.Pay.Charge()"}),
            ),
            Slog => {
                let error = if self.has_failed { " err=\"connection refused\"" } else { "" };
                return format!(
                    "time={time} level={level} msg={text:?} path={path} bytes={bytes} user_id={user}{error}"
                );
            }
            Nginx => {
                let request = format!("\"GET {path} HTTP/1.1\" {} {bytes}", self.status());
                return format!(
                    "10.0.1.{user} - - [01/Jan/2027:00:00:{second:02} +0000] {request} \"-\" \"curl/8.5.0\""
                );
            }
        };
        if self.has_failed {
            line.as_object_mut().unwrap().extend(on_failure.as_object().unwrap().clone());
        }
        line.to_string()
    }
}
