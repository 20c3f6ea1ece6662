//! One Kafka node, which is its own controller.

use serde_json::Value;

use super::jvm::{Client, java};
use crate::{Process, Rig, connect, free_port};

pub struct Kafka {
    pub broker: Process,
    pub port: u16,
    /// With TLS, by the rig's `tls.crt`, and SASL. It knows the user `logs`, whose password is `secret`.
    pub secure_port: u16,
    /// With TLS, and the same certificate from the client.
    pub mutual_port: u16,
    client: Client,
}

impl Kafka {
    pub fn start(rig: &Rig) -> Self {
        let [port, secure_port, mutual_port, controller] = std::array::from_fn(|_| free_port());
        rig.create_hop_certificate();
        rig.shell("cat tls.key tls.crt > broker.pem");
        let listeners =
            format!("PLAINTEXT://127.0.0.1:{port},SASL_SSL://127.0.0.1:{secure_port},SSL://127.0.0.1:{mutual_port}");
        let login = |mechanism: &str| {
            format!("listener.name.sasl_ssl.{mechanism}.sasl.jaas.config=org.apache.kafka.common.security")
        };
        let [plain, scram_256, scram_512] = ["plain", "scram-sha-256", "scram-sha-512"].map(login);
        let settings = format!(
            "process.roles=broker,controller
             node.id=1
             controller.quorum.voters=1@127.0.0.1:{controller}
             controller.listener.names=CONTROLLER
             listeners={listeners},CONTROLLER://127.0.0.1:{controller}
             advertised.listeners={listeners}
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,SSL:SSL,CONTROLLER:PLAINTEXT
             log.dirs=kafka-data
             auto.create.topics.enable=false
             offsets.topic.replication.factor=1
             offsets.topic.num.partitions=1
             group.initial.rebalance.delay.ms=0
             broker.session.timeout.ms=3000
             broker.heartbeat.interval.ms=500
             ssl.keystore.type=PEM
             ssl.keystore.location=broker.pem
             ssl.truststore.type=PEM
             ssl.truststore.location=tls.crt
             listener.name.ssl.ssl.client.auth=required
             sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
             {plain}.plain.PlainLoginModule required user_logs=\"secret\";
             {scram_256}.scram.ScramLoginModule required;
             {scram_512}.scram.ScramLoginModule required;"
        );
        rig.write("kafka.properties", settings);
        let users = ["256", "512"].map(|bits| format!("--add-scram SCRAM-SHA-{bits}=[name=logs,password=secret]"));
        let format =
            format!("kafka.tools.StorageTool format -t MDEyMzQ1Njc4OWFiY2RlZg -c kafka.properties {}", users.join(" "));
        Process::start(java(rig, "kafka", "site", &format), &rig.path("kafka-format")).until_success();
        let broker = Process::start(java(rig, "kafka", "site", "kafka.Kafka kafka.properties"), &rig.path("kafka"));
        let client = Client::start(rig, "kafka");
        connect(port);
        Self { broker, port, secure_port, mutual_port, client }
    }

    /// As a pipeline names it.
    pub fn brokers(&self) -> String {
        format!("brokers: ['127.0.0.1:{}']", self.port)
    }

    /// A command of `e2e/java/kafka/Client.java`.
    #[track_caller]
    pub fn ask(&mut self, command: &str) -> Value {
        self.client.ask(&format!("127.0.0.1:{} {command}", self.port))
    }

    #[track_caller]
    pub fn records(&mut self, topic: &str) -> Vec<Value> {
        serde_json::from_value(self.ask(&format!("read {topic}"))).unwrap()
    }

    #[track_caller]
    pub fn values(&mut self, topic: &str) -> Vec<String> {
        self.records(topic).iter().map(|record| record["value"].as_str().unwrap().into()).collect()
    }
}
