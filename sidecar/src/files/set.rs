//! The files of one source, and how to read them.

use encoding_rs::Encoding;
use globset::GlobMatcher;
use millrace_common::alarm::Alarm;
use millrace_crds::{FileSource, Source, SourceKind, Start, WhenDone, report::Component};
use millrace_event::batch::Envelope;
use millrace_sources::file::glob::{self, PathGlob};
use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
    time::Duration,
};

use super::{discovery::Stamp, identity::FileId, rotation};
use crate::{
    Home,
    frame::{Joining, Lane, Syntax},
    journal::Stream,
};

const VALIDATED: &str = "the pipeline was validated";

pub struct FileSet {
    pub spec: Source,
    pub globs: Vec<Glob>,
    exclude: Vec<(GlobMatcher, bool)>,
    /// `None` for containers' logs.
    encoding: Option<&'static Encoding>,
    pub joining: Joining,
    pub starts_at_end: bool,
    pub when_done: WhenDone,
    pub partial_line_timeout: Duration,
    /// In a pod, the only folders that its files may really be in.
    pub within: Option<Vec<PathBuf>>,
    /// The source has left the pipeline. Its files are kept only until their tickets are settled.
    pub is_removed: bool,
    /// Files that need no second look until they change.
    pub passed_over: HashMap<FileId, Stamp>,
    /// The live files that have been seen to rotate with a stamp before their extension.
    pub stamped_inside: HashSet<PathBuf>,
    pub alarm: Alarm,
}

pub struct Glob {
    pub paths: PathGlob,
    takes_hidden: bool,
    takes_temporary: bool,
}

impl Glob {
    fn new(glob: &str, within: &Path) -> Self {
        Self {
            paths: PathGlob::new(glob, within).expect(VALIDATED),
            takes_hidden: glob.rsplit('/').next().is_some_and(|name| name.starts_with('.')),
            takes_temporary: glob.contains(".tmp"),
        }
    }

    /// As in a shell, `*` does not take hidden files. Nor does it take an archive that is being written.
    pub fn matches(&self, path: &Path) -> bool {
        self.paths.matches(path) && {
            let name = rotation::file_name(path);
            (self.takes_hidden || !name.starts_with('.')) && (self.takes_temporary || !name.ends_with(".tmp"))
        }
    }
}

impl FileSet {
    /// `None` for a source that reads no files.
    pub fn new(spec: &Source, home: &Home, own_folder: &Path, pipeline: &str) -> Option<Self> {
        let here = std::env::current_dir().unwrap_or_default();
        let set = |globs, joining, within| Self {
            spec: spec.clone(),
            globs,
            exclude: Vec::new(),
            encoding: None,
            joining: Joining::new(joining),
            starts_at_end: false,
            when_done: WhenDone::Keep,
            partial_line_timeout: FileSource::default_partial_line_timeout().0,
            within,
            is_removed: false,
            passed_over: HashMap::new(),
            stamped_inside: HashSet::new(),
            alarm: Alarm::new(pipeline, Component::Source(spec.name.clone())),
        };
        match spec.kind()? {
            SourceKind::File(file) => {
                let exclude = file.exclude.iter().map(|pattern| {
                    let is_relative = pattern.contains('/') && !pattern.starts_with(['/', '*']);
                    let prefix =
                        if is_relative { globset::escape(&format!("{}/", here.display())) } else { String::new() };
                    (
                        glob::matcher(&(prefix + pattern.trim_start_matches("./"))).expect(VALIDATED),
                        pattern.contains('/'),
                    )
                });
                let within =
                    home.shared.as_ref().map(|folders| folders.iter().map(|folder| folder.path.clone()).collect());
                Some(Self {
                    exclude: exclude.collect(),
                    encoding: Some(millrace_sources::file::encoding(&file.encoding).expect(VALIDATED)),
                    starts_at_end: file.start == Start::End,
                    when_done: file.when_done,
                    partial_line_timeout: file.partial_line_timeout.0,
                    ..set(file.paths.iter().map(|glob| Glob::new(glob, &here)).collect(), &file.multiline, within)
                })
            }
            SourceKind::Stdout(stdout) => {
                let folder = here.join(home.output_folder(own_folder, &spec.name)?);
                let containers = stdout.containers.iter().map(|name| globset::escape(name));
                let containers = containers.chain(stdout.containers.is_empty().then(|| "*".into()));
                let globs = containers.map(|container| Glob::new(&format!("{container}/*.log"), &folder)).collect();
                // Reading our own output would turn each warning into more to read.
                let own = glob::matcher(&format!("**/{}/*", millrace_crds::SIDECAR_CONTAINER)).expect("a fixed glob");
                Some(Self { exclude: vec![(own, true)], ..set(globs, &stdout.multiline, None) })
            }
            _ => None,
        }
    }

    pub fn name(&self) -> &str {
        &self.spec.name
    }

    pub fn is_cri(&self) -> bool {
        self.encoding.is_none()
    }

    pub fn lanes(&self) -> usize {
        if self.is_cri() { 2 } else { 1 }
    }

    pub fn excludes(&self, path: &Path) -> bool {
        let name = Path::new(path.file_name().unwrap_or_default());
        self.when_done != WhenDone::Keep && path.extension().is_some_and(|ending| ending == super::intake::COMPLETED)
            || self.exclude.iter().any(|(glob, is_path)| glob.is_match(if *is_path { path } else { name }))
    }

    pub fn syntax(&self, stream: &Stream, lane: usize) -> Syntax {
        let marked = stream.identity.encoding.as_ref().and_then(|name| Encoding::for_label(name.as_bytes()));
        self.encoding.map_or(Syntax::Cri(Lane::BOTH[lane % 2]), |configured| Syntax::Text(marked.unwrap_or(configured)))
    }

    pub fn envelope(&self, stream: &Stream, lane: usize, home: &Home) -> Vec<u8> {
        let path = Path::new(&stream.name);
        let envelope = home.envelope(self.name());
        match self.is_cri() {
            true => Envelope {
                stream: home.log_api.is_none().then(|| Lane::BOTH[lane % 2].name().into()),
                ..in_container(envelope, path.parent().map(rotation::file_name).as_deref())
            },
            false => Envelope {
                file: Some(stream.name.clone()),
                ..in_container(envelope, home.folder_of(path).and_then(|it| it.container.as_deref()))
            },
        }
        .encode()
    }
}

fn in_container(mut envelope: Envelope, container: Option<&str>) -> Envelope {
    if let Some(pod) = &mut envelope.kubernetes {
        pod.container_name = container.map(String::from);
    }
    envelope
}
