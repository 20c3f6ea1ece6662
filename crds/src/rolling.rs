use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{AccessKey, AwsSigning, ClientTls, Credential, Kerberos, Size, Span, credential::credentials};

/// Declares a sink that writes rolling files. `serde(flatten)` would let unknown fields through.
macro_rules! rolling_sink {
    ($name:ident { $($own:tt)* }) => {
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {
            $($own)*
            /// The folder. A template: `${field}`, `${field:-fallback}` and strftime of the event's time.
            #[schemars(length(min = 1, max = 2048))]
            pub path: String,
            /// How each file's name begins. A template.
            #[serde(default = "events")]
            pub file_prefix: String,
            /// How each file's name ends, such as `.txt.gz`. Default: what suits its format and compression.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub file_suffix: Option<String>,
            /// Rounds the time in `path` and `filePrefix` down, within its minute, hour or day: `10m` gives six an hour.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub round: Option<Span>,
            /// The zone of that time, such as `Europe/Berlin`. Default: UTC.
            #[serde(default, skip_serializing_if = "Option::is_none")]
            pub zone: Option<String>,
            /// `json` writes each event as one document a line, `text` writes only its message, `avro` writes container
            /// files, and `parquet` writes columns.
            #[serde(default)]
            pub format: FileFormat,
            /// How files are compressed. Parquet always has zstd.
            #[serde(default)]
            pub compression: FileCompression,
            /// When a file is finished and gets its visible name.
            #[serde(default)]
            pub roll: Roll,
        }

        impl $name {
            pub fn files(&self) -> RollingFiles {
                let Self { path, file_prefix, file_suffix, round, zone, format, compression, roll, .. } = self.clone();
                RollingFiles { path, file_prefix, file_suffix, round, zone, format, compression, roll }
            }
        }
    };
}

rolling_sink!(FileSink {});

credentials!(FileSink {});

rolling_sink!(HdfsSink {
    /// The active and standby namenodes, such as `hdfs://namenode:8020`, or for WebHDFS and HttpFS `http://namenode:9870`.
    #[schemars(length(min = 1, max = 64), inner(length(max = 2048), pattern("^(https?|hdfs)://")))]
    pub urls: Vec<String>,
    /// The user to write as. With `kerberos`, one whom the principal may act for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The user's password, for a gateway with basic authentication.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub password: Option<Credential>,
    /// Logs in with Kerberos.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kerberos: Option<Kerberos>,
    /// Settings for `https` URLs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
});

credentials!(HdfsSink { password = "password", kerberos = "kerberos", tls = "tls" });

rolling_sink!(S3Sink {
    /// It must exist.
    #[schemars(length(min = 3, max = 63))]
    pub bucket: String,
    /// For a store other than Amazon's, such as `http://minio:9000`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 2048), pattern("^https?://"))]
    pub endpoint: Option<String>,
    /// The bucket's region. Default: the variable `AWS_REGION`, or else `us-east-1`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// Default: the identity of the aggregator's pod or process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<AccessKey>,
    /// Settings for an `https` endpoint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tls: Option<ClientTls>,
});

credentials!(S3Sink { credentials = "credentials", tls = "tls" });

impl S3Sink {
    pub fn signing(&self) -> AwsSigning {
        AwsSigning { region: self.region.clone(), credentials: self.credentials.clone() }
    }

    /// With the bucket as the first folder of the path.
    pub fn objects(&self) -> RollingFiles {
        RollingFiles { path: format!("{}/{}", self.bucket, self.path.trim_start_matches('/')), ..self.files() }
    }
}

/// What the `file`, `hdfs` and `s3` sinks share.
#[derive(Clone, Debug, PartialEq)]
pub struct RollingFiles {
    pub path: String,
    pub file_prefix: String,
    pub file_suffix: Option<String>,
    pub round: Option<Span>,
    pub zone: Option<String>,
    pub format: FileFormat,
    pub compression: FileCompression,
    pub roll: Roll,
}

fn events() -> String {
    "events".into()
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FileFormat {
    #[default]
    Json,
    Text,
    Avro,
    Parquet,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum FileCompression {
    #[default]
    None,
    Gzip,
    Zstd,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Roll {
    /// The size of a file, before compression. 0 sets no limit.
    pub size: Size,
    /// The number of events in a file. 0 sets no limit.
    pub count: u32,
    /// The age of a file. `0s` sets no limit.
    pub interval: Span,
    /// The time since a file's last event. Default: an hour, or `interval` if that is longer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub idle: Option<Span>,
}

impl Default for Roll {
    fn default() -> Self {
        Self { size: Size(128 << 20), count: 0, interval: Span::seconds(600), idle: None }
    }
}
