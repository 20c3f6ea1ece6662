//! Shares the folders that `file` sources name between the application and the sidecar.

use k8s_openapi::api::core::v1::{Container, EnvVar, PodSpec, Volume, VolumeMount};
use millrace_crds::SharedFolder;
use std::path::{Path, PathBuf};

use super::pod_spec::mounts;
use crate::volumes;

pub const VOLUME_PREFIX: &str = "millrace-shared-";

/// An empty volume over one of these would hide something that an image needs.
const NEVER_COVERED: [&str; 14] = [
    "/app",
    "/home",
    "/opt",
    "/root",
    "/srv",
    "/usr",
    "/usr/local",
    "/usr/share",
    "/usr/src",
    "/usr/src/app",
    "/var/cache",
    "/var/lib",
    "/var/log",
    "/var/www",
];

#[derive(Default)]
pub struct Shared {
    pub folders: Vec<SharedFolder>,
    /// One for each of `folders`.
    pub sidecar_mounts: Vec<VolumeMount>,
    /// Those that the mounts' `subPathExpr`s use.
    pub variables: Vec<EnvVar>,
    /// Each is of a new emptyDir, and goes into all of the application's containers.
    pub new_mounts: Vec<VolumeMount>,
    pub warnings: Vec<String>,
}

/// Why the sidecar cannot have one of the application's mounts.
#[derive(Debug, thiserror::Error)]
enum ShareError {
    #[error("only emptyDir volumes and claims are shared with the sidecar")]
    VolumeType,
    #[error("its volume is mounted over a folder that the sidecar needs")]
    ProtectedFolder,
    #[error("another container has another volume at the same path")]
    PathConflict,
    #[error("its subPathExpr needs a variable that the sidecar cannot have")]
    Variable,
}

pub fn share(spec: &PodSpec, mut folders: Vec<PathBuf>) -> Shared {
    let mut shared = Shared::default();
    // Outer folders first, so that a new volume also serves those within it.
    folders.sort();
    for folder in &folders {
        shared.share_folder(spec, folder);
    }
    shared.make_outer_mounts_writable();
    shared.warnings.dedup();
    shared
}

impl Shared {
    fn share_folder(&mut self, spec: &PodSpec, folder: &Path) {
        let must_stay_visible = holds_image_files(spec, folder);
        let mut has_volume = self.new_mounts.iter().any(|mount| folder.starts_with(&mount.mount_path));
        for container in main_containers_first(spec) {
            if let Some(mount) = enclosing_mount(container, folder) {
                has_volume = true;
                if let Err(reason) = self.copy_mount(spec, container, mount) {
                    self.warnings.push(format!("{} of {} is not read: {reason}", folder.display(), container.name));
                }
            }
            for mount in mounts_within(container, folder) {
                // Where the folder itself cannot have a volume, these are what there is to read.
                has_volume |= must_stay_visible;
                // One that cannot be shared, such as a ConfigMap, holds no logs.
                let _ = self.copy_mount(spec, container, mount);
            }
        }
        if has_volume {
            return;
        }
        if must_stay_visible {
            self.warnings.push(format!(
                "{} is not read: an empty volume there could break the application; mount one yourself",
                folder.display()
            ));
        } else {
            self.add_empty_dir(spec, folder);
        }
    }

    /// Gives the sidecar the application's own mount, read-only. Never a token, a Secret or the node's files.
    fn copy_mount(&mut self, spec: &PodSpec, container: &Container, mount: &VolumeMount) -> Result<(), ShareError> {
        let volume = spec.volumes.iter().flatten().find(|volume| volume.name == mount.name);
        let volume = volume.filter(|volume| is_shareable(volume)).ok_or(ShareError::VolumeType)?;
        let path = Path::new(&mount.mount_path);
        if millrace_crds::mounts::is_protected(path) {
            return Err(ShareError::ProtectedFolder);
        }
        if let Some(index) = self.folders.iter().position(|folder| folder.path == path) {
            if !is_same_source(&self.sidecar_mounts[index], mount) {
                return Err(ShareError::PathConflict);
            }
            let is_main_container = spec.containers.iter().any(|main| main.name == container.name);
            let may_write = is_main_container && mount.read_only != Some(true);
            let writer = &mut self.folders[index].container;
            if may_write && writer.as_ref() != Some(&container.name) {
                *writer = None;
            }
            return Ok(());
        }
        for variable in sub_path_variables(container, mount)? {
            if !self.variables.contains(variable) {
                self.variables.push(variable.clone());
            }
        }
        let claim = volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone());
        self.folders.push(SharedFolder { path: path.into(), container: Some(container.name.clone()), claim });
        self.sidecar_mounts.push(VolumeMount {
            sub_path: mount.sub_path.clone(),
            sub_path_expr: mount.sub_path_expr.clone(),
            read_only: Some(true),
            ..volumes::mount(&mount.name, &mount.mount_path)
        });
        Ok(())
    }

    /// The application writes to its own file system there, so all containers get one new volume instead.
    fn add_empty_dir(&mut self, spec: &PodSpec, folder: &Path) {
        let name = format!("{VOLUME_PREFIX}{}", self.new_mounts.len());
        let mount = volumes::mount(&name, &folder.to_string_lossy());
        let container = match &spec.containers[..] {
            [only] => Some(only.name.clone()),
            _ => None,
        };
        self.folders.push(SharedFolder { path: folder.into(), container, claim: None });
        self.sidecar_mounts.push(VolumeMount { read_only: Some(true), ..mount.clone() });
        self.new_mounts.push(mount);
    }

    /// The runtime makes an inner mount's folder in the outer volume, and cannot if that is read-only.
    fn make_outer_mounts_writable(&mut self) {
        for mount in &mut self.sidecar_mounts {
            let outer = Path::new(&mount.mount_path);
            if self.folders.iter().any(|inner| inner.path != outer && inner.path.starts_with(outer)) {
                mount.read_only = None;
            }
        }
    }
}

/// So that a folder is attributed to a main container rather than to one that only prepares it.
fn main_containers_first(spec: &PodSpec) -> impl Iterator<Item = &Container> {
    spec.containers.iter().chain(spec.init_containers.iter().flatten())
}

/// The innermost mount that `folder` is in.
fn enclosing_mount<'c>(container: &'c Container, folder: &Path) -> Option<&'c VolumeMount> {
    mounts(container).filter(|mount| folder.starts_with(&mount.mount_path)).max_by_key(|mount| mount.mount_path.len())
}

/// Without those that have a subPath: such a mount may be a single file, which must not be made a folder.
fn mounts_within<'c>(container: &'c Container, folder: &Path) -> impl Iterator<Item = &'c VolumeMount> {
    mounts(container)
        .filter(move |mount| Path::new(&mount.mount_path).starts_with(folder))
        .filter(|mount| mount.sub_path.is_none() && mount.sub_path_expr.is_none())
}

fn holds_image_files(spec: &PodSpec, folder: &Path) -> bool {
    let runs_from_folder = |container: &Container| {
        let program = container.command.iter().flatten().take(1);
        container.working_dir.iter().chain(program).any(|path| Path::new(path).starts_with(folder))
    };
    NEVER_COVERED.iter().any(|never| folder == Path::new(never)) || main_containers_first(spec).any(runs_from_folder)
}

fn is_shareable(volume: &Volume) -> bool {
    volume.empty_dir.is_some() || volume.persistent_volume_claim.is_some() || volume.ephemeral.is_some()
}

fn is_same_source(one: &VolumeMount, other: &VolumeMount) -> bool {
    one.name == other.name && one.sub_path == other.sub_path && one.sub_path_expr == other.sub_path_expr
}

/// The container's variables that a mount's `subPathExpr` names.
fn sub_path_variables<'c>(container: &'c Container, mount: &VolumeMount) -> Result<Vec<&'c EnvVar>, ShareError> {
    let expression = mount.sub_path_expr.as_deref().unwrap_or_default();
    let mut variables = Vec::new();
    for reference in expression.split("$(").skip(1) {
        let name = reference.split_once(')').map_or(reference, |(name, _)| name);
        match container.env.iter().flatten().rfind(|variable| variable.name == name) {
            Some(variable) if can_be_copied(variable) => variables.push(variable),
            _ => return Err(ShareError::Variable),
        }
    }
    Ok(variables)
}

/// Not one that comes from a Secret, needs other variables, or would be a setting of the sidecar.
fn can_be_copied(variable: &EnvVar) -> bool {
    if variable.name.starts_with("MILLRACE_") {
        return false;
    }
    match &variable.value_from {
        Some(source) => source.field_ref.is_some(),
        None => !variable.value.as_deref().unwrap_or_default().contains("$("),
    }
}
