use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Credential, credential::credentials};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AwsSigning {
    /// Such as `eu-west-1`. Default: the variable `AWS_REGION`, or else `us-east-1`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub region: Option<String>,
    /// Default: the identity of the aggregator's pod or process.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials: Option<AccessKey>,
}

credentials!(AwsSigning { credentials = "credentials" });

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AccessKey {
    /// The key's id.
    pub access_key_id: Credential,
    /// The key's secret.
    pub secret_access_key: Credential,
}

credentials!(AccessKey { access_key_id = "accessKeyId", secret_access_key = "secretAccessKey" });
