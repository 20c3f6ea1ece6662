//! `millrace import`. The stores that the examples name are in `e2e/tests`.

use millrace_e2e::{LineCheck, Rig, connect, contains, equal, eventually, example, free_port, http::CLIENT, numbered};
use serde_json::{Value, json};
use std::io::Write;

use crate::rig;

/// Leaves the pipeline in the rig, and returns the notes.
#[track_caller]
fn import(rig: &Rig, configuration: &str) -> String {
    rig.write("old.conf", configuration);
    let ended = rig.call("import old.conf", "");
    assert_eq!(ended.code, 0, "{}", ended.err);
    rig.write("pipeline.yaml", &ended.out);
    assert_eq!(rig.call("check -f pipeline.yaml --host", "").code, 0, "{}", ended.out);
    ended.err
}

/// The application's fields of each event, and the summary.
fn test(rig: &Rig, flags: &str, sample: &str) -> (Value, String) {
    let ended = rig.call(&format!("test -f pipeline.yaml {flags}"), sample);
    let own = |line| {
        let members = serde_json::from_str::<serde_json::Map<_, _>>(line).unwrap().into_iter();
        Value::from_iter(
            members.filter(|(key, time)| key != "millrace" && (key != "@timestamp" || time.as_str() < Some("2020"))),
        )
    };
    (ended.out.lines().map(own).collect(), ended.err)
}

#[test]
fn the_examples_give_the_same_pipelines_however_they_were_saved() {
    for (name, pipelines) in [("collectors.flume.conf", 3), ("edge.flume.conf", 1), ("proxy.fluentd.conf", 1)] {
        let rig = rig();
        let clean = example(&format!("legacy/{name}"), &[]);
        let result = |text: &str| (import(&rig, text), std::fs::read_to_string(rig.path("pipeline.yaml")).unwrap());
        let expected = result(&clean);
        assert_eq!(expected.1.matches("kind: LogPipeline").count(), pipelines);
        for saved in [
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace('\n', " \t\n\t"),
            clean.replace(" = ", "\t=\t"),
        ] {
            assert_eq!(result(&saved), expected);
        }
    }
}

#[test]
fn the_edge_agent_balances_its_file_over_both_collectors() {
    let rig = rig();
    let ports = [free_port(), free_port()];
    let [left, right] = ports.map(|port| port.to_string());
    let notes =
        import(&rig, &example("legacy/edge.flume.conf", &[("~/data/", ""), ("52020", &left), ("52021", &right)]));
    contains(notes, "old.conf:13: warning: other.channels.c9.keep-alive: passed over").unwrap();
    let collectors = ports.map(|port| {
        let rig = crate::rig();
        import(&rig, &format!("a.sources=r\na.channels=c\na.sinks=k\na.sources.r.type=avro\na.sources.r.bind=localhost\na.sources.r.port={port}\na.sinks.k.type=logger"));
        rig.shell("sed -i 's/format: flume/format: json/' pipeline.yaml");
        (rig.run(), rig)
    });
    let _edge = rig.run();
    eventually(20, || equal(collectors.each_ref().map(|(it, _)| it.metric("millrace_listener_connections")), [1, 1]));
    rig.append("logins.log", numbered(0..1000) + "\tat not.a.Trace(joined)\n");
    let check = || LineCheck::of_numbered(1000, collectors.iter().flat_map(|(it, _)| it.messages()));
    eventually(30, || equal((check().lost, check().doubled, check().damaged), (0, 0, 1)));
    assert!(collectors.iter().all(|(it, _)| it.lines().len() >= 400));
}

#[test]
fn flumes_interceptors_and_selectors_keep_their_meaning() {
    let rig = rig();
    let agent = r"sources = r
        channels = eu rest
        sinks = eu rest
        sources.r.type = org.apache.flume.source.NetcatSource
        sources.r.port = 4444 # the usual one
        sources.r.channel = eu rest
        sources.r.interceptors = keep take when hide mark
        sources.r.interceptors.keep.type = REGEX_FILTER
        sources.r.interceptors.keep.regex = ^#
        sources.r.interceptors.keep.excludeEvents = true
        sources.r.interceptors.take.type = regex_extractor
        sources.r.interceptors.take.regex = ^(\\S+ \\S+) (\\w+)
        sources.r.interceptors.take.serializers = t c
        sources.r.interceptors.take.serializers.t.type = org.apache.flume.interceptor.RegexExtractorInterceptorMillisSerializer
        sources.r.interceptors.take.serializers.t.name = timestamp
        sources.r.interceptors.take.serializers.t.pattern = dd/MM/yyyy HH:mm
        sources.r.interceptors.take.serializers.c.name = country
        sources.r.interceptors.when.type = org.apache.flume.interceptor.TimestampInterceptor$Builder
        sources.r.interceptors.hide.type = search_replace
        sources.r.interceptors.hide.searchPattern = (pin=)\\d+
        sources.r.interceptors.hide.replaceString = $1***
        sources.r.interceptors.mark.type = static
        sources.r.interceptors.mark.key = country
        sources.r.interceptors.mark.value = 100% ${none}
        sources.r.selector.type = multiplexing
        sources.r.selector.header = country
        sources.r.selector.mapping.CZ = eu
        sources.r.selector.mapping.DE = eu rest
        sources.r.selector.default = rest
        sources.r.flavour = mint
        sinks.eu.type = logger
        sinks.eu.channel = eu
        sinks.rest.type = hdfs
        sinks.rest.channel = rest
        sinks.rest.hdfs.path = hdfs://nn:8020/logs/%y-%n/%{country}
        sinks.old.type = irc";
    let notes = import(&rig, &agent.lines().map(|line| format!("a1.{}\n", line.trim())).collect::<String>());
    for expected in [
        ":5: warning",
        ":6: warning",
        ":30: not carried over: a1.sources.r.flavour",
        ":36: warning: a1.sinks.old.type: passed over",
    ] {
        contains(&notes, expected).unwrap();
    }
    let (events, summary) = test(&rig, "", "# no\n02/01/2012 10:00 CZ pin=12\n02/01/2012 10:00 DE\nother\n");
    let time = "2012-01-02T10:00:00Z";
    assert_eq!(
        events.to_string().replace(".000Z", "Z").replace(".000000000Z", "Z"),
        json!([
            {"@timestamp": time, "message": "02/01/2012 10:00 CZ pin=***", "country": "CZ"},
            {"@timestamp": time, "message": "02/01/2012 10:00 DE", "country": "DE"},
            {"message": "other", "country": "100% ${none}"},
        ])
        .to_string()
    );
    contains(summary, "sink eu gets 2\nsink rest gets 2\n  1 in /logs/12-1/DE").unwrap();
}

#[test]
fn flumes_netcat_http_and_spool_sources_deliver() {
    let rig = rig();
    let [netcat, http] = [free_port(), free_port()];
    let sources = format!(
        "n.type=netcat n.bind=localhost n.port={netcat} h.type=http h.bind=localhost h.port={http} s.type=spooldir s.spoolDir=in s.basenameHeader=true"
    );
    import(
        &rig,
        &sources
            .split(' ')
            .fold("a.channels=c\na.sinks.k.type=logger\n".to_owned(), |all, it| format!("{all}a.sources.{it}\n")),
    );
    rig.shell("sed -i 's/format: flume/format: json/' pipeline.yaml");
    rig.write("in/one.txt", "line 0\n");
    let run = rig.run();
    let mut client = connect(netcat);
    client.write_all(b"line 1\r\n").unwrap();
    CLIENT
        .post(format!("http://127.0.0.1:{http}"))
        .json(&json!([{"headers": {"k": "v"}, "body": "line 2"}]))
        .send()
        .unwrap();
    crate::until_printed(&run, 3);
    let has = |key: &str, value: &str| run.documents().iter().any(|document| document[key] == value);
    assert!(has("k", "v") && has("basename", "one.txt"));
}

#[test]
fn fluentds_parsers_filters_and_first_match_keep_their_meaning() {
    let rig = rig();
    let configuration = r#"<source>
          @type tail
          path /var/log/a/%Y%m%d.log, /var/log/b.log
          tag app.web
          <parse>
            @type regexp
            expression /^(?<time>[^ ]+) (?<id>\h+) (?<status>\d+) (?<rest>.*)$/
            time_format %Y-%m-%dT%H:%M:%S%z
            types status:integer
          </parse>
        </source>
        <filter app.**>
          @type grep
          <exclude>
            key $.rest
            pattern /HEALTH/i
          </exclude>
        </filter>
        <filter **>
          @type record_transformer
          remove_keys id
          <record>
            both "${tag}:${record['id']}"
            sum ${record["a"] + 1}
          </record>
        </filter>
        <match other.* audit>
          @type null
        </match>
        <match app.{web,db}>
          @type copy
          <store>
            @type elasticsearch
            hosts a:9200,b
            logstash_format true
            user ann
            password hunter2
            <buffer tag>
              flush_interval 1s
            </buffer>
          </store>
          <store>
            @type s3
            aws_sec_key hunter2
          </store>
        </match>
        <match **>
          @type stdout
        </match>"#;
    let notes = import(&rig, configuration);
    for expected in [
        ":24: not carried over",
        ":37: warning",
        ":39: not needed",
        ":42: not carried over: <store> of type s3",
        ":44: not carried over",
    ] {
        contains(&notes, expected).unwrap();
    }
    assert!(!(notes + &rig.shell("cat pipeline.yaml")).contains("hunter2"));
    let (events, summary) =
        test(&rig, "", "2015-06-15T05:31:06+02:00 fe 200 paid\n2015-06-15T05:31:06Z 1 200 health\n");
    assert_eq!(
        [&events[0]["status"], &events[0]["both"], &events[0]["id"], &events[1]],
        [&json!(200), &json!("app.web:fe"), &Value::Null, &Value::Null]
    );
    contains(summary, "sink elasticsearch gets 1\n  1 in logstash-2015.06.15\nsink stdout gets 0").unwrap();
}

#[test]
fn what_cannot_be_imported_is_named_with_its_line() {
    let rig = rig();
    for (configuration, expected) in [
        ("", "-:1: error: there is no Flume agent here"),
        (
            "a.sources = r\na.sources.r.type = jms\na.sinks.k.type = logger",
            "-:2: not carried over: jms source r: Millrace has nothing of this type",
        ),
        ("a.sources.r.type = avro\na.sinks.k.type = logger", "-:1: not carried over: avro source r: it has no port"),
        ("<source>\n  type tail\n</match>", "-:3: error: </match> comes before the end of line 1's <source>"),
        (
            "\n<source>\ntype tail\npath a\nformat /(/\n</source>\n<match>\ntype stdout\n</match>",
            "-:2: error: no pipeline for imported: spec.transforms[0].regex.pattern",
        ),
    ] {
        let ended = rig.call("import -", configuration);
        assert_eq!((ended.code, &*ended.out), (1, ""));
        contains(ended.err, expected).unwrap();
    }
}
