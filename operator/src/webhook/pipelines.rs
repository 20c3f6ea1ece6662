//! Refuses a pipeline that is invalid, or that would give its author something that they lack.

use k8s_openapi::api::authorization::v1::{ResourceAttributes, SubjectAccessReview, SubjectAccessReviewSpec};
use kube::{
    Api,
    api::PostParams,
    core::{DynamicObject, admission::AdmissionResponse},
};
use millrace_crds::{
    LogPipeline, LogPipelineSpec,
    validation::{Platform, Problem},
    yaml,
};

use super::{Review, Webhook};

fn read(object: &DynamicObject) -> Result<LogPipeline, Problem> {
    let spec = serde_path_to_error::deserialize::<_, LogPipelineSpec>(&object.data["spec"]);
    let spec = spec.map_err(|error| {
        Problem::new(format!("spec.{}", error.path()), yaml::with_suggestion(&error.inner().to_string()))
    })?;
    Ok(LogPipeline { metadata: object.metadata.clone(), spec, status: None })
}

/// Scaling reads nothing and sends nothing anywhere new.
fn is_only_scaled(old: &LogPipeline, new: &LogPipeline) -> bool {
    let mut scaled = old.spec.clone();
    scaled.aggregator.replicas = new.spec.aggregator.replicas;
    scaled == new.spec
}

/// The first field that does what otherwise only a pod's spec can.
fn field_of_a_pods_author(spec: &LogPipelineSpec) -> Option<String> {
    let placement = [
        ("nodeSelector", !spec.aggregator.node_selector.is_empty()),
        ("tolerations", !spec.aggregator.tolerations.is_empty()),
        ("priorityClassName", spec.aggregator.priority_class_name.is_some()),
    ];
    let file = spec.sources.iter().position(|source| source.file.is_some());
    file.map(|at| format!("spec.sources[{at}].file"))
        .or(placement.iter().find(|(_, is_set)| *is_set).map(|(name, _)| format!("spec.aggregator.{name}")))
}

impl Webhook {
    pub(super) async fn admit_pipeline(&self, review: &Review) -> (&'static str, AdmissionResponse) {
        let mut response = AdmissionResponse::from(review);
        // Labels and finalizers can be changed whatever the spec is.
        let changed = review
            .object
            .as_ref()
            .filter(|new| review.old_object.as_ref().is_none_or(|old| old.data["spec"] != new.data["spec"]));
        let Some(object) = changed else { return ("valid", response) };
        let deny = |problems: Vec<Problem>| {
            AdmissionResponse::from(review).deny(problems.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))
        };
        let pipeline = match read(object) {
            Ok(pipeline) => pipeline,
            Err(problem) => return ("invalid", deny(vec![problem])),
        };
        let problems = tokio::task::block_in_place(|| millrace_validation::problems(&pipeline, Platform::Cluster));
        if !problems.is_empty() {
            return ("invalid", deny(problems));
        }
        if !review.old_object.as_ref().and_then(|old| read(old).ok()).is_some_and(|old| is_only_scaled(&old, &pipeline))
            && let Err(problem) = self.authorize(review, &pipeline).await
        {
            return ("forbidden", deny(vec![problem]));
        }
        response.warnings =
            Some(millrace_validation::warnings(&pipeline, Platform::Cluster).iter().map(Problem::to_string).collect());
        ("valid", response)
    }

    /// Every Secret is checked on every edit, since any edit could send it somewhere else.
    async fn authorize(&self, review: &Review, pipeline: &LogPipeline) -> Result<(), Problem> {
        let of = |resource: &str| ResourceAttributes {
            namespace: review.namespace.clone(),
            verb: Some("get".into()),
            resource: Some(resource.into()),
            ..Default::default()
        };
        let logs = ResourceAttributes { subresource: Some("log".into()), ..of("pods") };
        self.require(review, logs, "spec", "read pod logs (get pods/log)").await?;
        if let Some(field) = field_of_a_pods_author(&pipeline.spec) {
            let create = ResourceAttributes { verb: Some("create".into()), ..of("pods") };
            self.require(review, create, &field, "mount volumes or place pods (create pods)").await?;
        }
        let mut checked = Vec::new();
        for (field, credential) in pipeline.spec.clone().credentials_mut() {
            if let Some(secret) = credential.secret_key_ref.take().filter(|secret| !checked.contains(&secret.name)) {
                let right = format!("read the Secret {}", secret.name);
                self.require(
                    review,
                    ResourceAttributes { name: Some(secret.name.clone()), ..of("secrets") },
                    &field,
                    &right,
                )
                .await?;
                checked.push(secret.name);
            }
        }
        Ok(())
    }

    async fn require(
        &self,
        review: &Review,
        access: ResourceAttributes,
        field: &str,
        right: &str,
    ) -> Result<(), Problem> {
        let user = review.user_info.clone();
        let namespace = review.namespace.as_deref().unwrap_or_default();
        let name = user.username.clone().unwrap_or_default();
        let spec = SubjectAccessReviewSpec {
            user: user.username,
            groups: user.groups,
            uid: user.uid,
            extra: user.extra,
            resource_attributes: Some(access),
            ..Default::default()
        };
        let question = SubjectAccessReview { spec, ..Default::default() };
        match Api::all(self.client.clone()).create(&PostParams::default(), &question).await {
            Ok(SubjectAccessReview { status: Some(status), .. }) if status.allowed => Ok(()),
            Ok(_) => Err(Problem::new(
                field,
                format!("{name} may not {right} in {namespace}, and so may not have a pipeline do it"),
            )),
            Err(error) => Err(Problem::new(
                field,
                format!("cannot check whether {name} may {right}: {}", crate::describe(&error)),
            )),
        }
    }
}
