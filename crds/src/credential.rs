use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::kinds::kinds;

kinds! {
    /// Where a secret value is kept. A pipeline never holds the value itself.
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
    #[serde(rename_all = "camelCase", deny_unknown_fields, remote = "Self")]
    #[schemars(transform = Credential::exactly_one_kind)]
    pub struct Credential {}

    pub enum CredentialKind {
        /// A key of a Secret in the pipeline's namespace, or for a `ClusterLogPipeline` the operator's. Clusters only.
        Secret(secret_key_ref: SecretKeyRef) = "secretKeyRef",
        /// A file, which is read again when it changes. Plain hosts only.
        File(file: String) = "file",
        /// An environment variable. Plain hosts only.
        Env(env: String) = "env",
    }
}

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
#[derive(Default)]
pub struct Credentials<'a>(Vec<(String, &'a mut Credential)>);

/// A part of a pipeline that can name credentials. What is listed here is checked, mounted and permitted.
pub trait HasCredentials {
    fn credentials_mut(&mut self) -> Credentials<'_>;

    fn credentials(&self) -> Vec<(String, Credential)>
    where
        Self: Clone,
    {
        self.clone().credentials_mut().into_iter().map(|(field, credential)| (field, credential.clone())).collect()
    }
}

impl<'a> Credentials<'a> {
    /// Adds those in `field`.
    pub fn with(mut self, field: &str, value: &'a mut impl HasCredentials) -> Self {
        for (inner, credential) in value.credentials_mut() {
            let dot = if inner.is_empty() || inner.starts_with('[') { "" } else { "." };
            self.0.push((format!("{field}{dot}{inner}"), credential));
        }
        self
    }
}

impl<'a> IntoIterator for Credentials<'a> {
    type Item = (String, &'a mut Credential);
    type IntoIter = std::vec::IntoIter<Self::Item>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl HasCredentials for Credential {
    fn credentials_mut(&mut self) -> Credentials<'_> {
        Credentials(vec![(String::new(), self)])
    }
}

impl<T: HasCredentials> HasCredentials for Option<T> {
    fn credentials_mut(&mut self) -> Credentials<'_> {
        self.as_mut().map(T::credentials_mut).unwrap_or_default()
    }
}

impl<T: HasCredentials> HasCredentials for Vec<T> {
    fn credentials_mut(&mut self) -> Credentials<'_> {
        self.iter_mut().enumerate().fold(Credentials::default(), |all, (at, item)| all.with(&format!("[{at}]"), item))
    }
}

/// Names the fields of a type that are, or hold, credentials.
macro_rules! credentials {
    ($type:ty { $($field:ident = $name:literal),* $(,)? }) => {
        impl $crate::HasCredentials for $type {
            fn credentials_mut(&mut self) -> $crate::Credentials<'_> {
                $crate::Credentials::default()$(.with($name, &mut self.$field))*
            }
        }
    };
}
pub(crate) use credentials;
