use serde::{Deserialize, Serialize};

/// A place between two events.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ReadPosition {
    pub offset: u64,
    /// A hash of the bytes just before `offset`, by which a file that was rewritten is noticed.
    #[serde(rename = "anchor")]
    pub checksum: u64,
    /// The next event is the rest of one that was too long.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub continued: bool,
    /// The start of the next line, from before `offset` or from the file before.
    #[serde(skip_serializing_if = "Vec::is_empty", with = "as_base64")]
    pub carry: Vec<u8>,
}

mod as_base64 {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
