use serde_json::{Value, json};

use crate::import::settings::{Section, variable_name};

/// A variable of the environment stands for a secret, which a pipeline never holds.
pub fn credential(settings: &Section, key: &str, name: &str) -> Option<Value> {
    let setting = settings.take(key)?;
    if let Some(variable) = setting.variable() {
        return Some(json!({"env": variable}));
    }
    let variable = variable_name(name);
    setting.warn(format_args!("a pipeline holds no secret; put it in the environment variable {variable}"));
    Some(json!({"env": variable}))
}
