//! `millrace import` of Kafka, S3 and Amazon's OpenSearch. No pipeline is run.

use crate::rig;

/// Every secret in the configurations has this in it.
const SECRET: &str = "hunter2";

/// A pipeline that passes `check`, with its notes, on one line.
struct Imported(String);

#[track_caller]
fn import(configuration: &str, code: i32) -> Imported {
    let rig = rig();
    rig.write("old.conf", configuration);
    let output = rig.call("import old.conf", "");
    let all = format!("{}{}", output.out, output.err);
    assert_eq!(output.code, code, "{all}");
    assert!(!all.to_lowercase().contains(SECRET), "{all}");
    if !output.out.is_empty() {
        rig.write("pipeline.yaml", &output.out);
        assert_eq!(rig.call("check -f pipeline.yaml --host", "").code, 0, "{all}");
    }
    Imported(all.replace(['"', '\''], "").split_whitespace().collect::<Vec<_>>().join(" "))
}

impl Imported {
    #[track_caller]
    fn has(self, text: &str) -> Self {
        assert!(self.0.contains(text), "no {text:?} in {}", self.0);
        self
    }

    #[track_caller]
    fn lacks(self, text: &str) -> Self {
        assert!(!self.0.contains(text), "{text:?} in {}", self.0);
        self
    }
}

/// An agent with the source `r`, the channel `c` and the sink `k`. Each part is its settings, between `|`s.
fn agent(source: &str, channel: &str, sink: &str) -> String {
    let mut text = "a.channels=c\n".to_owned();
    for (start, settings, link) in
        [("sources.r", source, "channels=c"), ("channels.c", channel, ""), ("sinks.k", sink, "channel=c")]
    {
        let lines = settings.split('|').chain([link]).filter(|line| !line.is_empty() && !settings.is_empty());
        text.extend(lines.map(|line| format!("a.{start}.{line}\n")));
    }
    text
}

const NETCAT: &str = "type=netcat|port=4000";
const SOURCE: &str = "type=org.apache.flume.source.kafka.KafkaSource|kafka.bootstrap.servers=k:9092|kafka.topics=a, b";
const SINK: &str = "type=org.apache.flume.sink.kafka.KafkaSink|kafka.bootstrap.servers=k:9092|kafka.topic=out";
const CHANNEL: &str = "type=org.apache.flume.channel.kafka.KafkaChannel|kafka.bootstrap.servers=k:9092";

#[test]
fn flumes_kafka_source_keeps_its_defaults_and_the_headers_that_are_used() {
    import(&agent(SOURCE, "", "type=hdfs|hdfs.path=/logs/%{topic}"), 0)
        .has("group: flume start: end format: text")
        .has("topic: ${kafka.topic}")
        .lacks("${kafka.key}");
    // The next agent may use any of them.
    import(&agent(SOURCE, "", "type=avro|hostname=next|port=1"), 0).has("${kafka.key}").has("${millrace.offset}");
    let old = "type=org.apache.flume.source.kafka.KafkaSource|zookeeperConnect=z:2181/kafka|topic=t|groupId=g";
    import(&agent(old, "", "type=logger"), 1).has("does not ask ZooKeeper").has("z:9092").has("group: g");
    import(&agent(&format!("{SOURCE}|kafka.topics.regex=a.*"), "", "type=logger"), 1).has("by a pattern");
}

#[test]
fn a_header_overrides_the_topic_of_flumes_kafka_sink() {
    import(&agent(NETCAT, "", SINK), 0).has("topic: out format: text");
    import(&agent("type=avro|port=4000", "", SINK), 0).has("topic: ${topic:-out} key: ${key}");
    import(&agent("type=avro|port=4000", "", &format!("{SINK}-%{{app}}")), 0)
        .has("out-${app:-}")
        .has("topic: ${topic}");
    import(&agent(SOURCE, "", SINK), 1).has("without end");
    import(&agent(SOURCE, "", &SINK.replace("k:9092", "other:9092")), 0).has("named like the one");
    import(&agent(SOURCE, "", &format!("{SINK}|allowTopicOverride=false")), 0).has("topic: out key: ${key}");
    let renaming = format!("{SOURCE}|interceptors=i|interceptors.i.type=static|interceptors.i.key=topic");
    import(&agent(&renaming, "", SINK), 1);
    import(&agent(&format!("{renaming}|interceptors.i.preserveExisting=false"), "", SINK), 0);
}

#[test]
fn flumes_kafka_login_is_carried_over_without_its_password() {
    let with = |client: &str| agent(NETCAT, "", &format!("{SINK}{}", client.replace('|', "|kafka.producer.")));
    let jaas = r#"|sasl.jaas.config=x.Module required password="username=hunter2" username="shop";"#;
    let client = "|security.protocol=SASL_SSL|sasl.mechanism=SCRAM-SHA-512|ssl.truststore.location=/t.jks";
    import(&with(&format!("{client}{jaas}|ssl.truststore.password=hunter2|compression.type=lz4")), 0)
        .has("compression: lz4 sasl: mechanism: SCRAM-SHA-512 username: shop password: env: KAFKA_PASSWORD_SHOP")
        .has("file: /t.jks.pem");
    import(&with(client), 1).has("JAAS file");
    import(&with("|security.protocol=SASL_PLAINTEXT"), 1).has("no Kerberos");
    import(&with("|security.protocol=SSL"), 0).has("tls: {}");
}

#[test]
fn a_kafka_channel_is_a_sink_a_source_or_both() {
    import(&agent(NETCAT, CHANNEL, ""), 0).has("topic: flume-channel format: flume").lacks("topics:");
    import(&agent("", &format!("{CHANNEL}|parseAsFlumeEvent=false"), "type=logger"), 0)
        .has("group: flume start: beginning format: text");
    import(&agent(NETCAT, CHANNEL, "type=logger"), 0)
        .has("name: c when: field: millrace.source equals: r kafka:")
        .has("name: k when: field: millrace.source equals: c console:");
}

#[test]
fn an_hdfs_sink_to_s3_loses_the_keys_in_its_url() {
    let to = |path: &str| agent(NETCAT, "", &format!("type=hdfs|hdfs.path={path}"));
    import(&to("s3n://hunter2:hunter2/hunter2@logs/web//%Y"), 0)
        .has("bucket: logs path: web/%Y filePrefix: FlumeData")
        .has("env: S3_LOGS_SECRET_ACCESS_KEY");
    import(&to("s3a://logs"), 0).has("bucket: logs path: / ").has("never with an EC2 instance profile");
    import(&to("s3a://hunter2:hunter2/logs"), 1);
    import(&to("s3://%{bucket}/logs"), 1);
}

/// Each part is its lines, between `|`s.
fn fluentd(source: &str, output: &str) -> String {
    format!("<source>|{source}|</source>|<match **>|{output}|</match>").replace('|', "\n")
}

const TAIL: &str = "@type tail|path /logs/a.log|tag app.web";

#[test]
fn fluentds_kafka_inputs_keep_their_defaults_and_tags() {
    let from = |source: &str| fluentd(source, "@type file|path /out/${tag}/x");
    import(&from("@type kafka_group|consumer_group g|topics t|add_prefix in"), 0)
        .has("localhost:9092")
        .has("group: g start: beginning format: json")
        .has("path: /out/in.t");
    import(&from("@type kafka|topics a,b|format text|add_offset_in_record true|time_source record"), 0)
        .has("start: end format: text")
        .has("fluentd_tag: ${kafka.topic}");
    let options = r#"{"bootstrap.servers": "k:1", "group.id": "g", "security.protocol": "sasl_ssl",
        "sasl.mechanisms": "PLAIN", "sasl.username": "shop", "sasl.password": "hunter2"}"#;
    import(&from(&format!("@type rdkafka_group|topics t|add_headers true|kafka_configs {options}")), 0)
        .has("group: g start: end format: json sasl: mechanism: PLAIN username: shop")
        .has("tls: {}");
    for more in ["topics /a.*/", "topics t|format msgpack", "topics t|principal p"] {
        import(&from(&format!("@type kafka_group|consumer_group g|{more}")), 1);
    }
    import(&from("@type kafka|topics t|partition 1"), 1);
}

#[test]
fn fluentds_kafka_outputs_choose_the_same_topics() {
    let to = |output: &str, code| import(&fluentd(TAIL, output), code);
    to("@type kafka_buffered|compression_codec gzip", 0).has("topic: ${topic:-app.web}").has("compression: gzip");
    to("@type kafka2|default_topic t", 0).has("topic: ${topic:-t} key: ${message_key:-}");
    to("@type kafka2|default_topic t|<buffer tag>|</buffer>", 0).has("topic: t key");
    to("@type rdkafka2|topic x.${tag[1]}|<format>|@type single_value|</format>", 0).has("x.web").has("format: text");
    to("@type kafka2|username u|password hunter2|scram_mechanism sha256|ssl_ca_cert /ca.pem", 0)
        .has("mechanism: SCRAM-SHA-256")
        .has("file: /ca.pem");
    import(&fluentd("@type forward", "@type kafka"), 0).has("topic: ${topic}").has("topic: ${tag}");
    for more in ["output_data_type msgpack", "default_partition 1", "exclude_fields topic", "zookeeper z:2181"] {
        to(&format!("@type kafka_buffered|{more}"), 1);
    }
}

#[test]
fn fluentds_s3_output_keeps_its_objects_names() {
    let to = |more: &str, code| import(&fluentd(TAIL, &format!("@type s3|s3_bucket logs|{more}")), code);
    to("path web/|aws_key_id hunter2|aws_sec_key hunter2|s3_region eu-west-1", 0)
        .has("region: eu-west-1 path: web filePrefix: %Y%m%d fileSuffix: .gz round: 1d compression: gzip")
        .has("env: S3_LOGS_ACCESS_KEY_ID");
    let name = "s3_object_key_format %{path}/%{time_slice}-%{hex_random}.log.%{file_extension}";
    to(&format!("path ${{tag}}/%Y|{name}|store_as zstd|<buffer tag,time>|timekey 10m|</buffer>"), 0)
        .has("path: app.web/%Y filePrefix: %Y%m%d%H%M fileSuffix: .log.zst round: 10m");
    to("path ${app}/x${zone}/|<buffer time,app,zone>|</buffer>", 0).has("path: ${app}/x${zone:-} ");
    to("time_slice_format %Y/%H|store_as json", 0).has("path: %Y filePrefix: %H fileSuffix: .json round: 1h");
    to("<buffer tag>|</buffer>|store_as parquet", 0).has("path: / fileSuffix: .parquet format: parquet");
    to("<instance_profile_credentials>|</instance_profile_credentials>", 1);
    to("<assume_role_credentials>|role_arn hunter2|</assume_role_credentials>", 1);
}

#[test]
fn an_endpoint_is_signed_for() {
    let to = |kind: &str, more: &str, code| {
        let endpoint = format!("<endpoint>|url https://logs.example.com/|region eu-west-1|{more}|</endpoint>");
        import(&fluentd(TAIL, &format!("@type {kind}|{endpoint}")), code)
    };
    to("opensearch", "", 0).has("https://logs.example.com").has("aws: region: eu-west-1").lacks("localhost");
    to("aws-elasticsearch-service", "access_key_id hunter2|secret_access_key hunter2", 0)
        .has("env: ES_LOGS_SECRET_ACCESS_KEY");
    to("opensearch", "aws_service_name aoss", 1);
    to("opensearch", "assume_role_arn role", 1);
}
