//! `millrace import`. The stores that the examples name are in `e2e/tests`.

use millrace_e2e::{
    LineCheck, Process, Rig, connect, contains, equal, eventually, example, free_port, http::CLIENT, numbered, sleep,
};
use serde_json::{Map, Value, json};
use std::io::Write;

use crate::rig;

/// Leaves the pipeline in the rig, and returns the notes.
#[track_caller]
fn import(rig: &Rig, configuration: &str) -> String {
    import_with_code(rig, configuration, 0)
}

#[track_caller]
fn import_with_code(rig: &Rig, configuration: &str, code: i32) -> String {
    rig.write("old.conf", configuration);
    let output = rig.call("import old.conf", "");
    assert_eq!(output.code, code, "{}", output.err);
    assert_eq!(output.out.starts_with("# NOT READY TO RUN"), code == 1, "{}", output.out);
    rig.write("pipeline.yaml", &output.out);
    assert_eq!(rig.call("check -f pipeline.yaml --host", "").code, 0, "{}", output.out);
    output.err
}

/// The application's fields of each event, and the summary.
fn test(rig: &Rig, flags: &str, sample: &str) -> (Value, String) {
    let output = rig.call(&format!("test -f pipeline.yaml {flags}"), sample);
    let own_fields = |line| {
        let mut event: Map<String, Value> = serde_json::from_str(line).unwrap();
        event.shift_remove("millrace");
        // The samples are older, so this is only the time of arrival.
        if event["@timestamp"].as_str() >= Some("2020") {
            event.shift_remove("@timestamp");
        }
        Value::Object(event)
    };
    (output.out.lines().map(own_fields).collect(), output.err)
}

/// Imports a Flume agent with one channel, one logger and these settings of its sources, and runs it.
fn run_agent(rig: &Rig, sources: &[&str]) -> Process {
    let sources: String = sources.iter().map(|setting| format!("a.sources.{setting}\n")).collect();
    import(rig, &format!("a.channels=c\na.sinks.k.type=logger\n{sources}"));
    rig.shell("sed -i 's/format: flume/format: json/' pipeline.yaml");
    rig.run()
}

#[test]
fn the_examples_give_the_same_pipelines_however_they_were_saved() {
    for (name, pipelines) in [("collectors.flume.conf", 3), ("edge.flume.conf", 1), ("proxy.fluentd.conf", 1)] {
        let rig = rig();
        let clean = example(&format!("legacy/{name}"), &[]);
        let result = |text: &str| (import(&rig, text), rig.read("pipeline.yaml"));
        let expected = result(&clean);
        assert_eq!(expected.1.matches("kind: LogPipeline").count(), pipelines);
        assert_eq!(expected.1.contains("index: ${type}-%Y.%m.%d\n"), pipelines == 3);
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
    let changes = [("~/data/", ""), ("52020", &ports[0].to_string()), ("52021", &ports[1].to_string())];
    let notes = import(&rig, &example("legacy/edge.flume.conf", &changes));
    contains(notes, "old.conf:13: warning: other.channels.c9.keep-alive: passed over").unwrap();
    let folders = [crate::rig(), crate::rig()];
    let collectors = [0, 1].map(|index| {
        run_agent(&folders[index], &["r.type=avro", "r.bind=localhost", &format!("r.port={}", ports[index])])
    });
    let _edge = rig.run();
    for collector in &collectors {
        collector.until_metric("millrace_listener_connections", 1);
    }
    // Nothing shows when the agent has finished its handshakes.
    sleep(1000);
    // Flume joins no stack traces, so the last line is an event of its own.
    rig.append("logins.log", numbered(0..1000) + "\tat not.a.Trace(joined)\n");
    eventually(30, || {
        let check = LineCheck::of_numbered(1000, collectors.iter().flat_map(Process::messages));
        equal([check.lost, check.doubled, check.damaged], [0, 0, 1])
    });
    assert!(collectors.iter().all(|collector| collector.lines().len() >= 400));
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
    let netcat = free_port();
    let http = free_port();
    let sources = [
        ["n.type=netcat", "n.bind=localhost", &format!("n.port={netcat}")],
        ["h.type=http", "h.bind=localhost", &format!("h.port={http}")],
        ["s.type=spooldir", "s.spoolDir=in", "s.basenameHeader=true"],
    ];
    rig.write("in/one.txt", "line 0\n");
    let run = run_agent(&rig, sources.as_flattened());
    let mut client = connect(netcat);
    client.write_all(b"line 1\r\n").unwrap();
    CLIENT
        .post(format!("http://127.0.0.1:{http}"))
        .json(&json!([{"headers": {"k": "v"}, "body": "line 2"}]))
        .send()
        .unwrap();
    crate::until_printed(&run, 3);
    let has = |key: &str, value: &str| run.documents().iter().any(|document| document[key] == value);
    assert!(has("k", "v"));
    assert!(has("basename", "one.txt"));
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
            @type datadog
            api_key hunter2
          </store>
        </match>
        <match **>
          @type stdout
        </match>"#;
    let notes = import_with_code(&rig, configuration, 1);
    for expected in [
        ":24: not carried over",
        ":37: warning",
        ":39: not needed",
        ":47: not needed: <match **>",
        ":42: needs work: <store> of type datadog",
    ] {
        contains(&notes, expected).unwrap();
    }
    assert!(!(notes + &rig.read("pipeline.yaml")).contains("hunter2"));
    let (events, summary) =
        test(&rig, "", "2015-06-15T05:31:06+02:00 fe 200 paid\n2015-06-15T05:31:06Z 1 200 health\n");
    assert_eq!(events.as_array().unwrap().len(), 1);
    assert_eq!(events[0]["status"], 200);
    assert_eq!(events[0]["both"], "app.web:fe");
    assert_eq!(events[0].get("id"), None);
    contains(summary, "sink elasticsearch gets 1\n  1 in logstash-2015.06.15\n").unwrap();
}

/// A `tail` with this parser and the tag `shop.web`, then `middle`, then a match that prints everything. A `;` ends a line.
fn fluentd(parser: &str, middle: &str) -> String {
    let source = format!("<source>;@type tail;path a.log;tag shop.web;<parse>;@type {parser};</parse>;</source>");
    format!("{source};{middle};<match **>;@type stdout;<format>;@type json;</format>;</match>").replace(';', "\n")
}

#[test]
fn fluentds_records_come_out_as_they_would_have() {
    let transformer = |body: &str| format!("<filter shop.**>;@type record_transformer;{body};</filter>");
    let access = r#"10.0.0.1 - - [15/Jun/2015:09:00:00 +0000] "GET /a HTTP/1.1" 502 32"#;
    let several = "multi_format;<pattern>;format json;</pattern>;<pattern>;format none;</pattern>";
    for (parser, middle, line, expected) in [
        // A record's own `tag` routes nothing.
        ("json", "<match other>;@type null;</match>".into(), r#"{"tag":"other"}"#, json!({"tag": "other"})),
        ("json", transformer("remove_keys tag"), r#"{"tag":"a","b":1}"#, json!({"b": 1})),
        (
            "json",
            transformer(r#"<record>;a ${record["n"]};b ${record["o"]};c {"k":1};d ${tag_parts[1]};</record>"#),
            r#"{"n":1,"o":{"k":2}}"#,
            json!({"n": 1, "o": {"k": 2}, "a": 1, "b": {"k": 2}, "c": {"k": 1}, "d": "web"}),
        ),
        (
            "nginx;types code:integer",
            r"<filter shop.*>;@type grep;<regexp>;key code;pattern /^5\d\d$/;</regexp>;</filter>".into(),
            access,
            json!({"@timestamp": "2015-06-15T09:00:00.000000000Z", "remote": "10.0.0.1", "host": "-", "user": "-",
                "method": "GET", "path": "/a", "code": 502, "size": "32"}),
        ),
        (
            "grok;<grok>;pattern ^%{IP:from} ;</grok>;<grok>;pattern took %{NUMBER:ms:float} for %{WORD:from};</grok>",
            String::new(),
            "it took 1.5 for ann",
            json!({"ms": 1.5, "from": "ann"}),
        ),
        (several, String::new(), r#"{"a": [1, {"b": "}"}]}"#, json!({"a": [1, {"b": "}"}]})),
        (several, String::new(), r#"{"a": 1,}"#, json!({"message": r#"{"a": 1,}"#})),
        (several, String::new(), r#"{"a": 1} or {"a": 2}"#, json!({"message": r#"{"a": 1} or {"a": 2}"#})),
        (
            "json",
            "<match shop.**>;@type detect_exceptions;remove_tag_prefix shop;</match>".into(),
            r#"{"a":1}"#,
            json!({"a": 1}),
        ),
    ] {
        let rig = rig();
        import(&rig, &fluentd(parser, &middle));
        let (events, summary) = test(&rig, "", &format!("{line}\n"));
        assert_eq!(events, json!([expected]), "{}", rig.read("pipeline.yaml"));
        contains(summary, "sink stdout gets 1").unwrap();
    }
}

#[test]
fn what_would_change_fields_or_turn_clients_away_is_said() {
    let copy = |first: &str| {
        let stores = format!("<store>;@type elasticsearch;{first};</store>;<store>;@type stdout;</store>");
        format!("<source>;@type forward;</source>;<match **>;@type copy;{stores};</match>")
    };
    let source = |settings: &str| format!("<source>;{settings};</source>;<match **>;@type stdout;</match>");
    let tls = "<transport tls>;cert_path a;private_key_path b;private_key_passphrase c;</transport>";
    for (configuration, code, note) in [
        (copy("include_tag_key true;tag_key name"), 0, "are so in the other copies too"),
        (copy("remove_keys card"), 1, "would go from the other copies too"),
        (source("@type forward;add_tag_prefix shop"), 0, "also get the field fluentd_tag"),
        (source("@type forward;bind logs.example"), 1, "only this host's clients are heard"),
        (source("@type http;cors_allow_origins [\"*\"]"), 1, "no CORS headers"),
        (source(&format!("@type forward;{tls}")), 1, "no encrypted key"),
    ] {
        let rig = rig();
        rig.write("old.conf", configuration.replace(';', "\n"));
        let output = rig.call("import old.conf", "");
        assert_eq!(output.code, code, "{}", output.err);
        contains(output.err, note).unwrap();
    }
}

#[test]
fn loki_gets_otlp_and_a_filter_that_prints_becomes_a_sink() {
    let rig = rig();
    let loki = r#"<match **>;@type loki;url http://loki:3100/;tenant shop;extra_labels {"job":"a%b"};</match>"#;
    import(&rig, &fluentd("json", &format!("<filter **>;@type stdout;</filter>;{loki}")));
    let pipeline = rig.read("pipeline.yaml");
    contains(&pipeline, "endpoint: http://loki:3100/otlp\n").and(contains(&pipeline, "X-Scope-OrgID: shop\n")).unwrap();
    let (events, summary) = test(&rig, "", "{\"a\":1}\n");
    assert_eq!(events, json!([{"a": 1, "job": "a%b"}]));
    contains(summary, "sink stdout gets 1\nsink loki gets 1").unwrap();
}

#[test]
fn flumes_http_source_takes_json_whatever_its_content_type() {
    let (rig, port) = (rig(), free_port());
    let run = run_agent(&rig, &["r.type=http", "r.bind=127.0.0.1", &format!("r.port={port}")]);
    let request = CLIENT.post(format!("http://127.0.0.1:{port}")).header("Content-Type", "text/plain");
    request.body(r#"[{"body":"line 0"},{"body":"line 1"}]"#).send().unwrap().error_for_status().unwrap();
    crate::until_printed(&run, 2);
}

#[test]
fn includes_workers_and_the_environment_are_read_and_what_is_missing_needs_work() {
    let rig = rig();
    let output =
        "<match **>\n@type file\npath \"#{ENV['HOME_OF_LOGS']}/#{ENV.fetch('STAGE_OF_SHOP', 'dev')}/a\"\n</match>";
    rig.write("conf.d/out.conf", output);
    rig.write("old.conf", "<worker 0>\n<source>\n@type forward\n</source>\n</worker>\n@include conf.d/*.conf");
    let unset = rig.call("import old.conf", "");
    assert_eq!(unset.code, 1);
    contains(unset.err, "conf.d/out.conf:3: needs work: match.path: HOME_OF_LOGS is not set").unwrap();
    let set = rig.command("import old.conf").env("HOME_OF_LOGS", "/srv").output().unwrap();
    assert!(set.status.success());
    contains(String::from_utf8_lossy(&set.stdout), "path: /srv/dev\n").unwrap();
    import_with_code(&rig, &fluentd("json", "@include elsewhere/*.conf"), 1);
}

#[test]
fn fluentds_syslog_source_routes_by_facility_and_severity() {
    let (rig, port) = (rig(), free_port());
    let source = format!("<source>;@type syslog;port {port};bind 127.0.0.1;tag sys;</source>");
    import(
        &rig,
        &format!("{source};<match sys.user.err>;@type stdout;</match>;<match **>;@type null;</match>")
            .replace(';', "\n"),
    );
    let run = rig.run();
    for datagram in ["<14>Jan  1 00:00:00 web shop: fine", "<11>Jan  1 00:00:00 web shop: line 0"] {
        std::net::UdpSocket::bind("127.0.0.1:0").unwrap().send_to(datagram.as_bytes(), ("127.0.0.1", port)).unwrap();
    }
    crate::until_printed(&run, 1);
    assert_eq!([&run.documents()[0]["ident"], &run.documents()[0]["tag"]], ["shop", "sys.user.err"]);
}

#[test]
fn flumes_hdfs_names_keep_their_meaning() {
    for (settings, expected) in [
        ("path=in/%Y", "path: /user/flume/in/%Y\n"),
        ("path=/a filePrefix=b/%Y/c fileSuffix=.txt", "path: /a/b/%Y\nfilePrefix: c\nfileSuffix: .txt\n"),
        ("path=/a/%H%M round=true roundValue=10 roundUnit=minute timeZone=GMT+8", "round: 10m\nzone: +08\n"),
        ("path=/a rollInterval=0 idleTimeout=10", "interval: 0s\nidle: 10s\n"),
        ("path=/${CARGO_PKG_NAME}", "path: /millrace\n"),
    ] {
        let rig = rig();
        let settings: String = settings.split(' ').map(|setting| format!("a.sinks.k.hdfs.{setting}\n")).collect();
        let source = "a.sources.r.type=avro\na.sources.r.port=1\na.channels=c";
        import(&rig, &format!("{source}\na.sinks.k.type=hdfs\na.sinks.k.hdfs.fileType=DataStream\n{settings}"));
        let lines: String =
            rig.read("pipeline.yaml").lines().map(|line| line.trim().replace('\'', "") + "\n").collect();
        contains(lines, expected).unwrap();
    }
}

#[test]
fn flumes_kerberos_logins_are_carried_over() {
    let agent = |principal: &str| {
        format!(
            "a.sources = r\na.channels = c\na.sinks = files rows\na.channels.c.type = memory
             a.sources.r.type = netcat\na.sources.r.port = 4000\na.sources.r.channels = c
             a.sinks.files.type = hdfs\na.sinks.files.channel = c\na.sinks.files.hdfs.path = hdfs://nn:8020/logs
             a.sinks.files.hdfs.kerberosPrincipal = {principal}\na.sinks.files.hdfs.kerberosKeytab = /etc/files.keytab
             a.sinks.rows.type = hbase2\na.sinks.rows.channel = c\na.sinks.rows.table = t\na.sinks.rows.columnFamily = f
             a.sinks.rows.zookeeperQuorum = zk:2181
             a.sinks.rows.kerberosPrincipal = rows@EXAMPLE.COM\na.sinks.rows.kerberosKeytab = /etc/rows.keytab"
        )
    };
    let pipeline = rig().call("import -", agent("files/edge@EXAMPLE.COM")).out.replace(['"', '\''], "");
    let pipeline = pipeline.split_whitespace().collect::<Vec<_>>().join(" ");
    for text in [
        "hdfs://nn:8020",
        "kerberos: principal: files/edge@EXAMPLE.COM keytab: file: /etc/files.keytab",
        "kerberos: principal: rows@EXAMPLE.COM keytab: file: /etc/rows.keytab",
    ] {
        assert!(pipeline.contains(text), "no {text} in {pipeline}");
    }
    assert!(import_with_code(&rig(), &agent("files/_HOST@EXAMPLE.COM"), 1).contains("in place of _HOST"));
}

#[test]
fn a_custom_class_is_not_taken_for_flumes_own_of_that_name() {
    let agent = |interceptor: &str, serializer: &str| {
        format!(
            "a.channels = c\na.sources.r.type = netcat\na.sources.r.port = 4000\na.sources.r.interceptors = i
             a.sources.r.interceptors.i.type = {interceptor}.TimestampInterceptor$Builder
             a.sinks.log.type = logger\na.sinks.k.type = file_roll\na.sinks.k.sink.directory = out
             a.sinks.k.sink.serializer = {serializer}.AvroEventSerializer$Builder"
        )
    };
    let (interceptors, serializers) = ("org.apache.flume.interceptor", "org.apache.flume.serialization");
    import(&rig(), &agent(interceptors, serializers));
    let notes = import_with_code(&rig(), &agent("com.example", serializers), 1);
    contains(notes, "needs work: com.example.TimestampInterceptor interceptor i").unwrap();
    contains(import_with_code(&rig(), &agent(interceptors, "com.example"), 1), "its serializer has no counterpart")
        .unwrap();
}

#[test]
fn what_cannot_be_imported_is_named_with_its_line() {
    let rig = rig();
    for (configuration, expected) in [
        ("", "-:1: error: there is no Flume agent here"),
        (
            "a.sources = r\na.sources.r.type = jms\na.sinks.k.type = logger",
            "-:2: needs work: jms source r: left out, since Millrace has nothing of this type",
        ),
        (
            "a.sources.r.type = avro\na.sinks.k.type = logger",
            "-:1: needs work: avro source r: left out, since it has no port",
        ),
        ("<source>\n  type tail\n</match>", "-:3: error: </match> comes before the end of line 1's <source>"),
        (
            "\n<source>\ntype tail\npath a\nformat /(/\n</source>\n<match>\ntype stdout\n</match>",
            "-:2: error: no pipeline for imported: spec.transforms[0].regex.pattern",
        ),
    ] {
        let output = rig.call("import -", configuration);
        assert_eq!(output.code, 1);
        assert_eq!(output.out, "");
        contains(output.err, expected).unwrap();
    }
}
