use serde_json::{Value, json};

use crate::import::settings::Setting;

/// A variable of the environment stands for a secret, which a pipeline never holds.
pub fn credential(setting: Setting, name: &str) -> Value {
    let variable = name.to_uppercase().replace(|character: char| !character.is_ascii_alphanumeric(), "_");
    setting.warn(format_args!("a pipeline holds no secret; put it in the environment variable {variable}"));
    json!({"env": variable})
}
