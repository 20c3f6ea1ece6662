use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Credential, credential::credentials};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Kerberos {
    /// Whom to log in as, with the realm, such as `logs@EXAMPLE.COM`.
    pub principal: String,
    /// A keytab with that principal's keys.
    pub keytab: Credential,
    /// The realm's KDCs, each `host` or `host:port`. Default: those in the host's `krb5.conf`, or else in DNS.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub kdcs: Vec<String>,
    /// The servers' principal, where `_HOST` stands for each one's name. Default: `hbase/_HOST` or `HTTP/_HOST` in the same
    /// realm, and for `hdfs://` the one that the namenode gives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub service_principal: Option<String>,
}

credentials!(Kerberos { keytab = "keytab" });
