use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{LogPipelineSpec, Sink, Source, kinds};

/// Where a secret value is kept. A pipeline never holds the value itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, remote = "Self")]
#[schemars(transform = Credential::exactly_one_kind)]
pub struct Credential {
    /// A key of a Secret in the pipeline's namespace. Clusters only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub secret_key_ref: Option<SecretKeyRef>,
    /// A file, which is read again when it changes. Plain hosts only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    /// An environment variable. Plain hosts only.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub env: Option<String>,
}

kinds!(Credential => CredentialKind {
    secret_key_ref "secretKeyRef" => Secret(SecretKeyRef),
    file "file" => File(String),
    env "env" => Env(String),
});

impl Serialize for Credential {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        Self::serialize(self, serializer)
    }
}

impl<'de> Deserialize<'de> for Credential {
    /// The derived error would quote a password that was written in place.
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = serde_json::Value::deserialize(deserializer)?;
        if !value.is_object() {
            return Err(serde::de::Error::custom(
                "a credential is never written in the pipeline; use secretKeyRef, file or env",
            ));
        }
        Self::deserialize(value).map_err(serde::de::Error::custom)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct SecretKeyRef {
    /// The Secret's name.
    #[schemars(length(max = 253), pattern("^[a-z0-9]([a-z0-9.-]*[a-z0-9])?$"))]
    pub name: String,
    /// The key within the Secret.
    #[schemars(length(max = 253), pattern(r"^\.?[A-Za-z0-9_-][A-Za-z0-9_.-]*$"))]
    pub key: String,
}

/// Credentials, each with the path of its field.
pub type Credentials<'a> = Vec<(String, &'a mut Credential)>;

impl Source {
    pub fn credentials_mut(&mut self) -> Credentials<'_> {
        let mut found = Credentials::new();
        let mut servers = vec![("avro", self.avro.as_mut().map(|source| &mut source.tls))];
        servers.push(("http", self.http.as_mut().map(|source| &mut source.tls)));
        servers.push(("netcat", self.netcat.as_mut().map(|source| &mut source.tls)));
        if let Some(forward) = &mut self.forward {
            servers.push(("forward", Some(&mut forward.tls)));
            found.extend(forward.shared_key.as_mut().map(|key| ("forward.sharedKey".into(), key)));
            let users = forward.users.iter_mut().enumerate();
            found.extend(users.map(|(at, user)| (format!("forward.users[{at}].password"), &mut user.password)));
        }
        for (kind, tls) in servers {
            if let Some(Some(tls)) = tls {
                found.extend([(format!("{kind}.tls.cert"), &mut tls.cert), (format!("{kind}.tls.key"), &mut tls.key)]);
            }
        }
        found
    }
}

impl Sink {
    pub fn credentials_mut(&mut self) -> Credentials<'_> {
        let mut found = vec![("avro.tls.ca", self.avro.as_mut().and_then(|sink| Some(&mut sink.tls.as_mut()?.ca)))];
        found.push(("hdfs.tls.ca", self.hdfs.as_mut().and_then(|sink| Some(&mut sink.tls.as_mut()?.ca))));
        if let Some(store) = &mut self.elasticsearch {
            found.extend([
                ("elasticsearch.password", store.password.as_mut()),
                ("elasticsearch.apiKey", store.api_key.as_mut()),
                ("elasticsearch.tls.ca", store.tls.as_mut().map(|tls| &mut tls.ca)),
            ]);
        }
        found.into_iter().filter_map(|(field, credential)| Some((field.into(), credential?))).collect()
    }
}

impl LogPipelineSpec {
    pub fn credentials_mut(&mut self) -> Credentials<'_> {
        let sources = self.sources.iter_mut().map(Source::credentials_mut).enumerate().map(|it| ("sources", it));
        let sinks = self.sinks.iter_mut().map(Sink::credentials_mut).enumerate().map(|it| ("sinks", it));
        let all = sources.chain(sinks).flat_map(|(list, (at, credentials))| {
            credentials.into_iter().map(move |(field, credential)| (format!("spec.{list}[{at}].{field}"), credential))
        });
        all.collect()
    }
}
