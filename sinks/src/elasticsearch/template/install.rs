//! Installs our template, upgrades it, and takes it away once the user has one, unless they have edited ours.
//!
//! It is a legacy template where it can be, as any composable one outranks that. A store refuses a composable template
//! that overlaps another of the same priority, and the lowest is also the one that users get by default. Data streams
//! need a composable one, so theirs has a low priority that is seldom used, and is taken away instead.

use serde_json::{Value, json};
use std::fmt;

use super::{
    contents::{contents, is_edited},
    listing::{Api, Listed, covering, read, template_name},
};
use crate::{
    contract::RequestError,
    elasticsearch::{
        client::{Node, describe},
        mapping::{
            Rules,
            rules::{TextSupport, VERSION},
        },
    },
    http::{Method, Response, StatusCode},
};

const PRIORITY: u64 = 3;
const LEGACY_ORDER: i32 = -1000;

#[derive(Clone)]
pub enum Outcome {
    Installed(String),
    Upgraded(String),
    Using(String, Rules),
    /// With the cause.
    NotInstalled(String),
}

impl Outcome {
    pub fn rules(&self) -> Rules {
        match self {
            Self::Installed(_) | Self::Upgraded(_) => Rules::Ours,
            Self::Using(_, rules) => *rules,
            Self::NotInstalled(_) => Rules::Theirs,
        }
    }

    pub fn template(&self) -> Option<&str> {
        match self {
            Self::Installed(name) | Self::Upgraded(name) | Self::Using(name, _) => Some(name),
            Self::NotInstalled(_) => None,
        }
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Installed(name) => write!(f, "installed the index template {name}"),
            Self::Upgraded(name) => write!(f, "upgraded the index template {name} to version {VERSION}"),
            Self::Using(name, _) => write!(f, "using the index template {name}"),
            Self::NotInstalled(cause) => write!(f, "no index template installed ({cause})"),
        }
    }
}

pub struct Installer<'a> {
    pub node: Node<'a>,
    pub pattern: &'a str,
    pub is_data_stream: bool,
}

impl Installer<'_> {
    pub async fn run(&self, index: &str) -> Result<Outcome, RequestError> {
        let Some(templates) = covering(self.node, index).await? else {
            return Ok(Outcome::NotInstalled("the user lacks manage_index_templates".into()));
        };
        let name = template_name(self.pattern);
        let own = templates.iter().find(|it| it.name == name && it.version.is_some_and(|version| version <= VERSION));
        let users = templates.iter().find(|it| it.version.is_none());
        if let (Some(own), Some(users)) = (own, users)
            && self.give_way(own, users).await?
        {
            return Ok(Outcome::Using(users.name.clone(), Rules::Theirs));
        }
        match (own, templates.first()) {
            (Some(own), _) if own.version < Some(VERSION) && own.api == Api::Composable => {
                self.upgrade(name, users).await
            }
            // The sink has been changed to a data stream.
            (Some(own), _) if own.api == Api::Legacy && self.is_data_stream => self.install(name).await,
            // Ours has stayed, and theirs outranks it or is merged with it.
            (Some(own), _) if users.is_some_and(|users| own.api == Api::Legacy || users.api == Api::Composable) => {
                Ok(Outcome::Using(name, Rules::Theirs))
            }
            (Some(_), _) => Ok(Outcome::Using(name, Rules::Ours)),
            (None, Some(other)) => {
                let rules = if other.version >= Some(VERSION) { Rules::Ours } else { Rules::Theirs };
                Ok(Outcome::Using(other.name.clone(), rules))
            }
            (None, None) => self.install(name).await,
        }
    }

    async fn install(&self, name: String) -> Result<Outcome, RequestError> {
        let apis = if self.is_data_stream { &[Api::Composable][..] } else { &[Api::Legacy, Api::Composable] };
        let mut refusal = String::new();
        for &api in apis {
            let body = |text| self.body(api, text, &Value::Null);
            let response = self.put_best(&api.path(&name), &[("create", "true")], body).await?;
            // The store has no error type for this.
            let is_there = response.json()["error"]["reason"].as_str().is_some_and(|it| it.contains("already exists"));
            if response.status.is_success() || is_there {
                return Ok(Outcome::Installed(name));
            }
            refusal = describe(&response);
            if response.status == StatusCode::FORBIDDEN {
                break;
            }
        }
        Ok(Outcome::NotInstalled(refusal))
    }

    /// From version 1, which was composable. At each step one of the two covers the pattern.
    async fn upgrade(&self, name: String, users: Option<&Listed>) -> Result<Outcome, RequestError> {
        let old = read(self.node, Api::Composable, &name).await?;
        // Another aggregator has been quicker.
        if old["_meta"]["version"] != 1 {
            return Ok(Outcome::Using(name, Rules::Ours));
        }
        // Another kind or priority could change which template applies.
        let keeps_rank = is_ranked_by_user(&old) || users.is_some();
        if !self.is_data_stream && old["data_stream"].is_null() && !keeps_rank {
            // Elasticsearch 8 lets a legacy template overlap a composable one only by an update.
            let path = Api::Legacy.path(&name);
            let aside = |text| set_aside(self.body(Api::Legacy, text, &old), &name);
            let is_new = self.node.get(&path, &[]).await?.status == StatusCode::NOT_FOUND;
            let query = [("create", "true")];
            let body = |text| self.body(Api::Legacy, text, &old);
            if is_new {
                self.put_best(&path, &query, aside).await?;
            }
            if self.put_best(&path, &[], body).await?.status.is_success() {
                self.node.delete(&Api::Composable.path(&name)).await?;
                return Ok(Outcome::Upgraded(name));
            }
        }
        let body = |text| {
            let mut body = self.body(Api::Composable, text, &old);
            let kept = if keeps_rank { &["data_stream", "priority", "composed_of"][..] } else { &["data_stream"] };
            for key in kept.iter().filter(|key| !old[key].is_null()) {
                body[key] = old[key].clone();
            }
            body
        };
        let response = self.put_best(&Api::Composable.path(&name), &[], body).await?;
        if response.status.is_success() {
            return Ok(Outcome::Upgraded(name));
        }
        Ok(Outcome::NotInstalled(format!("{name} stays at version 1: {}", describe(&response))))
    }

    /// Returns whether the user's template now applies.
    async fn give_way(&self, own: &Listed, users: &Listed) -> Result<bool, RequestError> {
        let path = own.api.path(&own.name);
        match (own.api, users.api) {
            (Api::Legacy, Api::Composable) => return Ok(true),
            (Api::Composable, Api::Legacy) if self.is_data_stream => return Ok(false),
            _ => {}
        }
        let template = read(self.node, own.api, &own.name).await?;
        if self.is_changed_by_user(own.api, &template) {
            return Ok(false);
        }
        // OpenSearch deletes none that covers a data stream, even if another does too.
        let aside = set_aside(json!({"priority": PRIORITY}), &own.name);
        if !template["data_stream"].is_null() && !self.node.put(&path, &aside).await?.status.is_success() {
            return Ok(false);
        }
        let status = self.node.delete(&path).await?.status;
        Ok(status.is_success() || status == StatusCode::NOT_FOUND)
    }

    fn is_changed_by_user(&self, api: Api, template: &Value) -> bool {
        template["index_patterns"] != json!([self.pattern])
            || match api {
                Api::Composable => is_ranked_by_user(template) || is_edited(&template["template"]),
                Api::Legacy => template["order"] != LEGACY_ORDER || is_edited(template),
            }
    }

    /// Tries each kind of text until the store has what it needs. Its version does not tell which modules it has.
    async fn put_best(
        &self,
        path: &str,
        query: &[(&str, &str)],
        body: impl Fn(TextSupport) -> Value,
    ) -> Result<Response, RequestError> {
        let [better @ .., plainest] = TextSupport::ALL;
        for text in better {
            let response = self.node.ask(Method::PUT, path, query, Some(&body(text))).await?;
            if response.status != StatusCode::BAD_REQUEST {
                return Ok(response);
            }
        }
        self.node.ask(Method::PUT, path, query, Some(&body(plainest))).await
    }

    /// `old` is the composable template that it replaces, or null.
    fn body(&self, api: Api, text: TextSupport, old: &Value) -> Value {
        let contents = contents(text, &old["template"]);
        let mut body = match api {
            Api::Composable => {
                json!({"priority": PRIORITY, "_meta": {"managed_by": "millrace", "version": VERSION}, "template": contents})
            }
            Api::Legacy => {
                let mut body = contents;
                body["order"] = LEGACY_ORDER.into();
                body["version"] = VERSION.into();
                body
            }
        };
        body["index_patterns"] = old.get("index_patterns").cloned().unwrap_or_else(|| json!([self.pattern]));
        if self.is_data_stream {
            body["data_stream"] = json!({});
        }
        body
    }
}

/// Whether the user has built on a composable template of ours, or has chosen its priority.
fn is_ranked_by_user(template: &Value) -> bool {
    let has_components = template["composed_of"].as_array().is_some_and(|components| !components.is_empty());
    has_components || !matches!(template["priority"].as_u64(), None | Some(0 | PRIORITY))
}

/// The template with a pattern that covers nothing in use.
fn set_aside(mut template: Value, name: &str) -> Value {
    template["index_patterns"] = json!([format!("unused-{name}")]);
    template
}
