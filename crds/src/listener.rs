use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::net::IpAddr;

use crate::{Credential, Source, SourceKind, credential::credentials};

/// Declares a source that listens on a port. `serde(flatten)` would let unknown fields through.
macro_rules! listener {
    ($name:ident { $($own:tt)* }) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {
            /// The port.
            #[schemars(range(min = 1))]
            pub port: u16,
            /// `sidecar` listens on the pod's loopback address, so the application logs to `localhost`.
            /// `aggregator` listens behind the pipeline's Service.
            #[serde(default)]
            pub listen_on: ListenOn,
            /// The address to listen on. Plain hosts only. Default: `127.0.0.1`.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub bind: Option<IpAddr>,
            /// Makes clients use TLS.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub tls: Option<ServerTls>,
            $($own)*
        }

        impl Listens for $name {
            fn listener(&self) -> Listener<'_> {
                Listener { port: self.port, listen_on: self.listen_on, bind: self.bind, tls: self.tls.as_ref() }
            }
        }
    };
}

listener!(AvroSource {
    /// Must be the same as the senders' `compression-type`.
    #[serde(default)]
    pub compression: AvroCompression,
});

credentials!(AvroSource { tls = "tls" });

listener!(ForwardSource {
    /// The `shared_key` of the senders' `<security>` section.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared_key: Option<Credential>,
    /// Senders must also be one of these users. Needs `sharedKey`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub users: Vec<ForwardUser>,
});

credentials!(ForwardSource { shared_key = "sharedKey", users = "users", tls = "tls" });

listener!(HttpSource {
    /// Takes a `text/plain` body as JSON too, as Flume's JSON handler and Fluentd's `json` parser do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub always_json: bool,
});

credentials!(HttpSource { tls = "tls" });

listener!(NetcatSource {
    /// Answers each line with `OK` once it is safe, as Flume does. The client must then read the answers.
    #[serde(default)]
    pub acknowledge: bool,
});

credentials!(NetcatSource { tls = "tls" });

listener!(OtlpSource {});

credentials!(OtlpSource { tls = "tls" });

listener!(SyslogSource {
    /// `udp` loses what comes faster than it can be stored, and cannot have `tls`.
    #[serde(default)]
    pub protocol: Transport,
});

credentials!(SyslogSource { tls = "tls" });

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Transport {
    #[default]
    Tcp,
    Udp,
}

/// A kind of source that listens on a port.
pub trait Listens {
    fn listener(&self) -> Listener<'_>;
}

/// What all listening sources have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Listener<'a> {
    pub port: u16,
    pub listen_on: ListenOn,
    pub bind: Option<IpAddr>,
    pub tls: Option<&'a ServerTls>,
}

impl Source {
    pub fn listener(&self) -> Option<Listener<'_>> {
        match self.kind().ok()? {
            SourceKind::Avro(source) => Some(source.listener()),
            SourceKind::Forward(source) => Some(source.listener()),
            SourceKind::Http(source) => Some(source.listener()),
            SourceKind::Netcat(source) => Some(source.listener()),
            SourceKind::Otlp(source) => Some(source.listener()),
            SourceKind::Syslog(source) => Some(source.listener()),
            SourceKind::File(_)
            | SourceKind::Stdout(_)
            | SourceKind::Events(_)
            | SourceKind::Exec(_)
            | SourceKind::Kafka(_) => None,
        }
    }

    /// What its listener listens on.
    pub fn transports(&self) -> Vec<Transport> {
        match &self.syslog {
            Some(syslog) => vec![syslog.protocol],
            // For its heartbeats.
            None if self.forward.is_some() => vec![Transport::Tcp, Transport::Udp],
            None => vec![Transport::Tcp],
        }
    }

    pub fn runs_on_sidecar(&self) -> bool {
        let is_in_the_pod = self.file.is_some() || self.stdout.is_some() || self.exec.is_some();
        is_in_the_pod || self.listener().is_some_and(|listener| listener.listen_on == ListenOn::Sidecar)
    }

    pub fn bind_mut(&mut self) -> Option<&mut Option<IpAddr>> {
        let avro = self.avro.as_mut().map(|source| &mut source.bind);
        avro.or(self.forward.as_mut().map(|source| &mut source.bind))
            .or(self.http.as_mut().map(|source| &mut source.bind))
            .or(self.netcat.as_mut().map(|source| &mut source.bind))
            .or(self.otlp.as_mut().map(|source| &mut source.bind))
            .or(self.syslog.as_mut().map(|source| &mut source.bind))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ListenOn {
    #[default]
    Sidecar,
    Aggregator,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum AvroCompression {
    #[default]
    None,
    Deflate,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ServerTls {
    /// The certificate and its chain, as PEM.
    pub cert: Credential,
    /// The certificate's private key, as PEM.
    pub key: Credential,
}

credentials!(ServerTls { cert = "cert", key = "key" });

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ForwardUser {
    /// The user's name.
    pub username: String,
    /// The user's password.
    pub password: Credential,
}

credentials!(ForwardUser { password = "password" });
