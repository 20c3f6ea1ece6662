//! The three ways to collect a node's output.

use millrace_e2e::{POD_LOGS, Process, free_port, loopback_addresses};

use super::pods::Pods;
use crate::fluent_bit;

#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    FluentBit,
    Agent,
    Sidecars,
}

impl Form {
    pub fn name(self) -> &'static str {
        match self {
            Self::FluentBit => "Fluent Bit",
            Self::Agent => "Agent and two aggregators",
            Self::Sidecars => "Sidecars and two aggregators",
        }
    }
}

pub struct Collectors {
    collectors: Vec<Process>,
    aggregators: Vec<Process>,
}

impl Collectors {
    pub fn start(form: Form, pods: &Pods, store_port: u16, more_spec: &str) -> Self {
        let rig = &pods.rig;
        if form == Form::FluentBit {
            return Self { collectors: vec![fluent_bit::start_on_node(rig, store_port)], aggregators: Vec::new() };
        }
        let sink = format!("{{name: out, elasticsearch: {{hosts: ['http://127.0.0.1:{store_port}'], index: logs}}}}");
        let parsing = "transforms: [{json: {}}]";
        rig.pipeline(&format!("sources: [{{name: output, stdout: {{}}}}], {parsing}, sinks: [{sink}], {more_spec}"));
        let ports = [free_port(), free_port()];
        let aggregators = ports.map(|port| rig.aggregator(&format!("aggregator-{port}"), port, "--ephemeral"));
        let sidecar = |folder: &String| {
            let flags = format!("--data-dir data/{folder} --pod-logs {POD_LOGS}/{folder}");
            let command = rig.command(&format!("sidecar -f pipeline.yaml --to {} {flags}", loopback_addresses(&ports)));
            Process::start(command, &rig.path("sidecars"))
        };
        let collectors: Vec<_> = match form {
            Form::Agent => vec![rig.agent(&ports, "")],
            _ => pods.folders.iter().map(sidecar).collect(),
        };
        for aggregator in &aggregators {
            aggregator.until_metric("millrace_aggregator_connections", collectors.len());
        }
        Self { collectors, aggregators: aggregators.into() }
    }

    /// Of all processes, and of the aggregators alone.
    pub fn cpu_seconds(&self) -> [f64; 2] {
        let of_aggregators: f64 = self.aggregators.iter().map(Process::cpu_seconds).sum();
        [of_aggregators + self.collectors.iter().map(Process::cpu_seconds).sum::<f64>(), of_aggregators]
    }

    /// The most that one collector has.
    pub fn anonymous_mib(&self) -> f64 {
        self.collectors.iter().map(|collector| collector.memory("RssAnon")).max().unwrap_or(0) as f64 / 1024.0
    }
}
