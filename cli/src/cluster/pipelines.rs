//! The pipelines that can collect a namespace's pods, and the names that people type for them.

use anyhow::{Result, anyhow};
use millrace_crds::LogPipeline;

pub struct Pipelines {
    pub namespace: String,
    /// The namespace's own, and then those that stand for cluster-wide ones.
    pub all: Vec<LogPipeline>,
    /// Why there may be cluster-wide ones that are not listed.
    pub hidden: Option<String>,
}

/// With its kind, as kubectl takes it, if that is not the usual one.
pub fn typed_name(pipeline: &LogPipeline) -> String {
    match pipeline.spec.cluster {
        Some(_) => format!("clp/{}", pipeline.resource_name()),
        None => pipeline.name().into(),
    }
}

/// The advice for whatever a pipeline's conditions explain.
pub fn see_description(pipeline: &LogPipeline) -> &'static str {
    if pipeline.spec.cluster.is_some() { "see kubectl describe clp" } else { "see kubectl describe lp" }
}

impl Pipelines {
    /// The namespace's own comes before a cluster-wide one, unless the name is `clp/NAME`.
    pub fn named(&self, name: &str) -> Result<&LogPipeline> {
        let has_name = |it: &&LogPipeline| [it.resource_name(), it.name(), &typed_name(it)].contains(&name);
        let found = self.all.iter().find(has_name);
        found.ok_or_else(|| anyhow!("there is no pipeline {name} for {}; {}", self.namespace, self.choices()))
    }

    /// The namespace's only one or, if it has none, the only cluster-wide one.
    pub fn only(&self) -> Result<&LogPipeline> {
        match &self.all[..] {
            [only] => Ok(only),
            [own, next, ..] if own.spec.cluster.is_none() && next.spec.cluster.is_some() => Ok(own),
            _ => Err(anyhow!("name a pipeline for {}; {}", self.namespace, self.choices())),
        }
    }

    fn choices(&self) -> String {
        let names: Vec<_> = self.all.iter().map(typed_name).collect();
        let names = if names.is_empty() { "none".into() } else { names.join(", ") };
        match &self.hidden {
            Some(reason) => format!("it has {names}, and {reason}"),
            None => format!("it has {names}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pipelines(names: &[&str]) -> Pipelines {
        let pipeline = |name: &&str| {
            let mut pipeline = LogPipeline::new(name, Default::default());
            pipeline.spec.cluster = name.starts_with(millrace_crds::CLUSTER_PREFIX).then(Default::default);
            pipeline
        };
        Pipelines { namespace: "shop".into(), all: names.iter().map(pipeline).collect(), hidden: None }
    }

    #[test]
    fn a_namespaces_own_pipeline_comes_before_a_cluster_wide_one_of_its_name() {
        let mut all = pipelines(&["logs", "cluster--logs", "cluster--audit"]);
        for (typed, expected) in [("logs", "logs"), ("clp/logs", "cluster--logs"), ("audit", "cluster--audit")] {
            assert_eq!(all.named(typed).unwrap().name(), expected);
        }
        all.all.truncate(1);
        all.hidden = Some("you may not list cluster pipelines".into());
        assert!(all.named("audit").unwrap_err().to_string().ends_with("logs, and you may not list cluster pipelines"));
    }

    #[test]
    fn a_cluster_wide_pipeline_does_not_make_a_namespaces_only_one_ambiguous() {
        let only = |names| pipelines(names).only().ok().map(typed_name);
        assert_eq!(only(&["logs", "cluster--all"]).unwrap(), "logs");
        assert_eq!(only(&["cluster--all"]).unwrap(), "clp/all");
        assert_eq!(only(&["logs", "more"]), None);
        assert_eq!(only(&["cluster--all", "cluster--audit"]), None);
    }
}
