//! Eight loggers in one index: everyday searches give the answers that the input does, in any order of arrival.

use millrace_e2e::{Rig, Search};
use serde_json::json;
use std::collections::BTreeMap;

use crate::{
    MISFITS,
    loggers::{LOGGERS, Logger, Logger::*, MINUTE, Request},
};

const TRANSFORMS: &str = "
    {json: {}, when: {field: message, matches: '^[{]'}},
    {logfmt: {}, when: {field: message, matches: '^time='}},
    {regex: {preset: nginx}, when: {field: message, matches: '^10[.]'}},
    {timestamp: {}, when: {field: time, exists: true}}";

pub fn check_searches_agree_with_the_input(search: &Search) {
    let mut random = fastrand::Rng::with_seed(7);
    let mut requests = Vec::new();
    for logger in LOGGERS {
        requests.extend((0..60).map(|number| Request::random(logger, number, &mut random)));
    }
    let backward = requests.iter().rev().cloned().collect();
    let mut shuffled = requests.clone();
    random.shuffle(&mut shuffled);

    for (order, requests, step) in [("forward", requests, 60), ("backward", backward, 160), ("shuffled", shuffled, 480)]
    {
        let index = format!("mixed-{order}");
        let rig = Rig::optimized();
        let sink = search.sink(&format!("index: {index}"));
        rig.pipeline(&format!(
            "sources: [{{name: app, file: {{paths: [a.log]}}}}], transforms: [{TRANSFORMS}], sinks: [{sink}]"
        ));
        let run = rig.run();
        for (number, part) in requests.chunks(step).enumerate() {
            rig.append("a.log", part.iter().map(|request| request.line() + "\n").collect::<String>());
            run.until_metric("millrace_sink_delivered_events_total", (number + 1) * step);
        }
        let answers = Answers { search, index: &index, requests: &requests };
        answers.check_searches();
        answers.check_aggregations();
        // `user` and `err` are objects to one logger and strings to another, which no store can have in one field.
        assert_eq!(search.groups(&index, "millrace.conflicts").keys().collect::<Vec<_>>(), ["err", "user"]);
        assert_eq!(run.metric(MISFITS), search.found(&index, "_exists_:millrace.conflicts"));
    }
}

struct Answers<'a> {
    search: &'a Search,
    index: &'a str,
    requests: &'a [Request],
}

const WITH_DURATION: &[Logger] = &[Pino, Zap, Logrus, Logstash, Structlog];
const WITH_BYTES: &[Logger] = &[Zap, Slog, Nginx];
const WITH_PATH: &[Logger] = &[Zap, Logrus, Structlog, Slog, Nginx];

impl Answers<'_> {
    fn of<'a>(&'a self, loggers: &'a [Logger]) -> impl Iterator<Item = &'a Request> {
        self.requests.iter().filter(|request| loggers.contains(&request.logger))
    }

    #[track_caller]
    fn finds(&self, query: &str, loggers: &[Logger], is_wanted: impl Fn(&Request) -> bool) {
        let wanted = self.of(loggers).filter(|request| is_wanted(request)).count() as u64;
        assert!(wanted > 0, "{query}");
        assert_eq!(self.search.found(self.index, query), wanted, "{query} in {}", self.index);
    }

    #[track_caller]
    fn groups(&self, field: &str, loggers: &[Logger], key: impl Fn(&Request) -> Option<String>) {
        let mut wanted = BTreeMap::new();
        for key in self.of(loggers).filter_map(key) {
            *wanted.entry(key).or_default() += 1;
        }
        assert_eq!(self.search.groups(self.index, field), wanted, "{field} in {}", self.index);
    }

    fn check_searches(&self) {
        let has_failed = |request: &Request| request.has_failed;
        self.finds("level:ERROR", &[Logstash, Slog], has_failed);
        self.finds("level:(error OR 50)", &[Pino, Zap, Logrus, Structlog], has_failed);
        self.finds("NullPointerException", &[Logstash], has_failed);
        self.finds("InvalidOperationException OR KeyError OR TypeError", &[Serilog, Structlog, Pino], has_failed);
        self.finds("\"connection refused\"", &[Zap, Slog], has_failed);
        self.finds("declined", &LOGGERS[..7], has_failed);
        self.finds("error:deadline", &[Logrus], has_failed);
        self.finds("status:>=500", &[Nginx], has_failed);
        self.finds("res.statusCode:[500 TO 599]", &[Pino], has_failed);
        self.finds("duration:>0", WITH_DURATION, |it| it.duration > 0.0);
        self.finds("duration:{2 TO 3}", WITH_DURATION, |it| it.duration > 2.0 && it.duration < 3.0);
        self.finds("bytes:>500", WITH_BYTES, |it| it.bytes > 500);
        self.finds("order_id:1234567890123456017", &[Pino, Zap, Logstash], |it| it.order_id % 1000 == 17);
        self.finds("user_id:3", &[Zap, Logstash, Structlog, Slog], |it| it.user == 3);
        self.finds("user_id:u-3", &[Logrus], |it| it.user == 3);
        self.finds("user4", &[Logrus], |it| it.user == 4);
        self.finds("cached:true AND path:\"/pay\"", &[Zap, Logrus], |it| it.is_cached && it.path == "/pay");
        self.finds(&format!("ts:>{}", MINUTE + 30), &[Zap], |it| it.second >= 30);
        self.finds("client_ip:10.0.1.2 AND NOT status:200", &[Nginx], |it| it.user == 2 && it.has_failed);
    }

    fn check_aggregations(&self) {
        let Self { search, index, .. } = *self;
        let durations: Vec<_> = self.of(WITH_DURATION).map(|it| it.duration).collect();
        assert_eq!(search.figure(index, "avg", "duration"), durations.iter().sum::<f64>() / durations.len() as f64);
        assert_eq!(search.figure(index, "sum", "bytes"), self.of(WITH_BYTES).map(|it| it.bytes as f64).sum::<f64>());
        let latest = self.of(&[Zap]).map(|it| it.second).max().unwrap();
        assert_eq!(search.figure(index, "max", "ts"), (MINUTE + latest) as f64 + 0.25);
        assert_eq!(search.figure(index, "cardinality", "order_id"), 60.0);
        let of_failures = search.aggregate(index, "@l:Error", json!({"sum": {"field": "Elapsed"}}));
        assert_eq!(
            of_failures["value"],
            self.of(&[Serilog]).filter(|it| it.has_failed).map(|it| it.duration).sum::<f64>()
        );
        let statuses: f64 = self.of(&[Nginx]).map(|it| it.status() as f64).sum();
        assert_eq!(search.figure(index, "sum", "status"), statuses);
        self.groups("level", &LOGGERS, |it| it.level().map(String::from));
        self.groups("path", WITH_PATH, |it| Some(it.path.into()));
        self.groups("StatusCode", &[Serilog], |it| Some(it.status().to_string()));
    }
}
