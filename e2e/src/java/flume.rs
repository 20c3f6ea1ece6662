//! Flume's agent, and Log4j's appenders for it.

use super::jvm::java;
use crate::{Process, Rig, connect};

/// A Flume agent named `a`, once `port` answers.
pub fn flume_agent(rig: &Rig, name: &str, properties: &str, port: u16) -> Process {
    rig.write(&format!("{name}.conf"), properties);
    let main = format!("org.apache.flume.node.Application --no-reload-conf -n a -f {name}.conf");
    let agent = Process::start(java(rig, "flume", "site", &main), &rig.path(name));
    connect(port);
    agent
}

/// Logs `count` events through Log4j 2's Flume appender, with this pattern layout or else the default one.
pub fn log_with_log4j2(rig: &Rig, port: u16, count: usize, pattern: &str) {
    let layout = match pattern {
        "" => "<RFC5424Layout appName='shop'/>".into(),
        _ => format!("<PatternLayout pattern='{pattern}'/>"),
    };
    let configuration = format!(
        "<Configuration>
           <Appenders>
             <Flume name='flume' ignoreExceptions='false'><Agent host='127.0.0.1' port='{port}'/>{layout}</Flume>
           </Appenders>
           <Loggers>
             <Logger name='com.example' level='info'><AppenderRef ref='flume'/></Logger>
             <Root level='off'/>
           </Loggers>
         </Configuration>"
    );
    rig.write("log4j2/log4j2.xml", configuration);
    let command = java(rig, "flume", "log4j2", &format!("LogWith log4j2 {count}"));
    Process::start(command, &rig.path("log4j2")).until_success();
}

/// Logs `count` numbered lines, each tenth an error, through Log4j 1's plain or load-balancing appender.
pub fn log_with_log4j1(rig: &Rig, ports: &[u16], count: usize) {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    let command = java(rig, "flume", "site", &format!("LogWith log4j1 {count} {}", hosts.join(" ")));
    Process::start(command, &rig.path("log4j1")).until_success();
}
