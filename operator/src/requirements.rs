//! What a pipeline needs of a pod's spec. That cannot change once the pod exists, so a pod that lacks any must restart.

use millrace_crds::{LogPipeline, PodRequirement};
use millrace_sources::file::glob::PathGlob;
use std::path::{Path, PathBuf};

use crate::volumes::{self, SecretKey};

pub fn reads_stdout(pipeline: &LogPipeline) -> bool {
    pipeline.spec.sources.iter().any(|source| source.stdout.is_some())
}

/// Whether it has a source that only a sidecar can run.
pub fn has_other_pod_sources(pipeline: &LogPipeline) -> bool {
    pipeline.spec.sources.iter().any(|source| source.runs_on_sidecar() && source.stdout.is_none())
}

/// The folders in which its `file` sources look.
pub fn log_folders(pipeline: &LogPipeline) -> impl Iterator<Item = PathBuf> {
    let sources = pipeline.spec.sources.iter().filter_map(|source| source.file.as_ref());
    let globs = sources.flat_map(|file| &file.paths).filter_map(|path| PathGlob::new(path, Path::new("/")).ok());
    globs.map(|glob| glob.base)
}

pub fn requirements(pipeline: &LogPipeline) -> Vec<PodRequirement> {
    let mut all: Vec<_> = log_folders(pipeline).map(PodRequirement::Folder).collect();
    if reads_stdout(pipeline) {
        all.push(PodRequirement::Stdout);
    }
    for SecretKey { secret, key } in volumes::mount_source_credentials(&mut pipeline.sidecar_sources().sources) {
        all.push(PodRequirement::SecretKey { secret, key });
    }
    if let Some(resources) = &pipeline.spec.sidecar.resources {
        all.push(PodRequirement::Resources(resources.clone()));
    }
    all.sort_by_cached_key(PodRequirement::encode);
    all.dedup();
    all
}

/// The first of `required` that a pod lacks, if it was made to meet `met`.
pub fn first_unmet<'a>(required: &'a [PodRequirement], met: &[PodRequirement]) -> Option<&'a PodRequirement> {
    required.iter().find(|requirement| !met.iter().any(|met| met.covers(requirement)))
}

#[cfg(test)]
mod tests {
    use millrace_crds::Injected;

    use super::*;
    use crate::testing::pipeline;

    /// As 0.1.0 wrote it.
    const RELEASED_ANNOTATION: &str = r#"{"pipelines":{"logs":["stdout","the folder /var/log/app","the key k of the Secret apps","the resources {\"limits\":{\"memory\":\"64Mi\"}}"]},"stdout":"NodeFolder"}"#;

    fn spec(path: &str, key: &str, memory: &str) -> LogPipeline {
        pipeline(&format!(
            "sources: [{{name: a, file: {{paths: ['{path}']}}}}, {{name: b, stdout: {{}}}},
                       {{name: c, forward: {{port: 24224, sharedKey: {{secretKeyRef: {{name: apps, key: {key}}}}}}}}}],
             sidecar: {{resources: {{limits: {{memory: {memory}}}}}}}"
        ))
    }

    #[test]
    fn the_annotation_is_written_as_released() {
        let injected: Injected = serde_json::from_str(RELEASED_ANNOTATION).unwrap();
        assert_eq!(injected.pipelines["logs"], requirements(&spec("/var/log/app/*.log", "k", "64Mi")));
        assert_eq!(serde_json::to_string(&injected).unwrap(), RELEASED_ANNOTATION);
    }

    #[test]
    fn a_released_pod_must_restart_only_for_what_it_lacks() {
        let injected: Injected = serde_json::from_str(RELEASED_ANNOTATION).unwrap();
        let unmet = |pipeline: LogPipeline| {
            first_unmet(&requirements(&pipeline), &injected.pipelines["logs"]).map(ToString::to_string)
        };
        assert_eq!(unmet(spec("/var/log/app/*.log", "k", "64Mi")), None);
        assert_eq!(unmet(spec("/var/log/app/audit/*.txt", "k", "64Mi")), None);
        assert_eq!(unmet(spec("/var/log/apple/*.log", "k", "64Mi")).unwrap(), "the folder /var/log/apple");
        assert_eq!(unmet(spec("/var/log/app/*.log", "other", "64Mi")).unwrap(), "the key other of the Secret apps");
        assert_eq!(
            unmet(spec("/var/log/app/*.log", "k", "96Mi")).unwrap(),
            r#"the resources {"limits":{"memory":"96Mi"}}"#
        );
    }

    #[test]
    fn a_requirement_of_a_later_release_hides_no_other() {
        let injected: Injected = serde_json::from_str(r#"{"pipelines":{"logs":["a socket","stdout"]}}"#).unwrap();
        assert_eq!(first_unmet(&[PodRequirement::Stdout], &injected.pipelines["logs"]), None);
    }
}
