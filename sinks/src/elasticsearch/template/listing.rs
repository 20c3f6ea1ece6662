//! The templates that a store has, of both its kinds.

use elasticsearch::indices::{IndicesGetIndexTemplateParts, IndicesGetTemplateParts};
use millrace_event::batch::StreamKey;
use serde_json::{Value, json};

use crate::{
    contract::RequestError,
    elasticsearch::{client::Node, names::matches},
    http::StatusCode,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Api {
    Composable,
    Legacy,
}

impl Api {
    pub fn path(self, name: &str) -> String {
        match self {
            Self::Composable => IndicesGetIndexTemplateParts::Name(name).url().into(),
            Self::Legacy => IndicesGetTemplateParts::Name(&[name]).url().into(),
        }
    }
}

pub struct Listed {
    pub name: String,
    pub api: Api,
    /// Ours have one, and the user's none.
    pub version: Option<u64>,
}

/// The templates that cover `index`, with the composable ones first. `None` if the user may not see them.
/// Legacy ones without mappings are left out, as the store merges them with ours.
pub async fn covering(node: Node<'_>, index: &str) -> Result<Option<Vec<Listed>>, RequestError> {
    let filter = "index_templates.name,index_templates.index_template.index_patterns,\
                  index_templates.index_template._meta.version";
    let composable = node.get(&IndicesGetIndexTemplateParts::None.url(), &[("filter_path", filter)]).await?;
    let legacy =
        node.get(&IndicesGetTemplateParts::None.url(), &[("filter_path", "*.index_patterns,*.version")]).await?;
    if composable.status == StatusCode::FORBIDDEN || legacy.status == StatusCode::FORBIDDEN {
        return Ok(None);
    }
    let listed = |api, name: &str, template: &Value, version: &Value| {
        let patterns = || template["index_patterns"].as_array().into_iter().flatten().filter_map(Value::as_str);
        patterns().find(|pattern| matches(pattern, index))?;
        let version = version.as_u64().filter(|_| patterns().any(|pattern| name == template_name(pattern)));
        Some(Listed { name: name.into(), api, version })
    };
    let mut found = Vec::new();
    for entry in composable.json()["index_templates"].as_array().into_iter().flatten() {
        let template = &entry["index_template"];
        let name = entry["name"].as_str().unwrap_or_default();
        found.extend(listed(Api::Composable, name, template, &template["_meta"]["version"]));
    }
    for (name, template) in legacy.json().as_object().into_iter().flatten() {
        let Some(listed) = listed(Api::Legacy, name, template, &template["version"]) else { continue };
        if listed.version.is_some() || read(node, Api::Legacy, name).await?["mappings"] != json!({}) {
            found.push(listed);
        }
    }
    Ok(Some(found))
}

/// The whole of one template.
pub async fn read(node: Node<'_>, api: Api, name: &str) -> Result<Value, RequestError> {
    let answer = node.get(&api.path(name), &[("flat_settings", "true")]).await?.json();
    Ok(match api {
        Api::Composable => answer["index_templates"][0]["index_template"].clone(),
        Api::Legacy => answer[name].clone(),
    })
}

/// Stores hold templates under these names, so they may not change.
pub fn template_name(pattern: &str) -> String {
    let plain = pattern.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "_");
    let name = format!("millrace-{}", plain.trim_start_matches("millrace-"));
    let StreamKey([.., a, b, c, d]) = StreamKey::of(&[pattern.as_bytes()]);
    format!("{name:.200}-{:08x}", u32::from_be_bytes([a, b, c, d]))
}
