//! Shares the folders that `file` sources name between the application and the sidecar.

use k8s_openapi::api::core::v1::{Container, EnvVar, PodSpec, VolumeMount};
use millrace_crds::SharedFolder;
use std::path::{Path, PathBuf};

pub const VOLUME: &str = "millrace-shared-";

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
    pub sidecar_mounts: Vec<VolumeMount>,
    /// Those that the mounts' `subPathExpr`s use.
    pub variables: Vec<EnvVar>,
    pub new_volumes: Vec<String>,
    /// The list of containers, the place in it, and the mount to add.
    pub application_mounts: Vec<(&'static str, usize, VolumeMount)>,
    pub warnings: Vec<String>,
}

fn mounts(container: &Container) -> impl Iterator<Item = &VolumeMount> {
    container.volume_mounts.iter().flatten()
}

/// The mount that `folder` is in.
fn covering<'c>(container: &'c Container, folder: &Path) -> Option<&'c VolumeMount> {
    mounts(container).filter(|mount| folder.starts_with(&mount.mount_path)).max_by_key(|mount| mount.mount_path.len())
}

pub fn share(spec: &PodSpec, mut folders: Vec<PathBuf>) -> Shared {
    let mut shared = Shared::default();
    let all = || spec.containers.iter().chain(spec.init_containers.iter().flatten());
    folders.sort();
    for folder in &folders {
        let mut is_mounted = shared.application_mounts.iter().any(|(.., mount)| folder.starts_with(&mount.mount_path));
        for container in all() {
            // A mount with a subPath below the folder may be a single file, which must not be made a folder.
            let is_below = |mount: &&VolumeMount| {
                Path::new(&mount.mount_path).starts_with(folder)
                    && mount.sub_path.is_none()
                    && mount.sub_path_expr.is_none()
            };
            let own = covering(container, folder);
            is_mounted |=
                own.is_some() || mounts(container).any(|mount| is_below(&mount)) && is_needed_as_it_is(spec, folder);
            for mount in own.into_iter().chain(mounts(container).filter(is_below)) {
                match shared.mount(spec, container, mount) {
                    Err(reason) if Some(mount) == own => shared.warnings.push(format!(
                        "{} of {} is not read: {reason}",
                        folder.display(),
                        container.name
                    )),
                    _ => {}
                }
            }
        }
        match (is_mounted, is_needed_as_it_is(spec, folder)) {
            (true, _) => {}
            (false, true) => shared.warnings.push(format!(
                "{} is not read: an empty volume there could break the application; mount one yourself",
                folder.display()
            )),
            (false, false) => shared.create(spec, folder),
        }
    }
    // The runtime makes an inner mount's folder in the outer volume, and cannot if that is read-only.
    for mount in &mut shared.sidecar_mounts {
        let outer = Path::new(&mount.mount_path);
        if shared.folders.iter().any(|inner| inner.path != outer && inner.path.starts_with(outer)) {
            mount.read_only = None;
        }
    }
    shared.warnings.dedup();
    shared
}

fn is_needed_as_it_is(spec: &PodSpec, folder: &Path) -> bool {
    let uses = |container: &Container| {
        let program = container.command.iter().flatten().take(1);
        container.working_dir.iter().chain(program).any(|path| Path::new(path).starts_with(folder))
    };
    NEVER_COVERED.iter().any(|never| folder == Path::new(never))
        || spec.containers.iter().chain(spec.init_containers.iter().flatten()).any(uses)
}

impl Shared {
    /// Gives the sidecar the application's own mount, read-only. Never a token, a Secret or the node's files.
    fn mount(&mut self, spec: &PodSpec, container: &Container, mount: &VolumeMount) -> Result<(), &'static str> {
        let volume = spec.volumes.iter().flatten().find(|volume| volume.name == mount.name);
        let volume = volume
            .filter(|it| it.empty_dir.is_some() || it.persistent_volume_claim.is_some() || it.ephemeral.is_some());
        let volume = volume.ok_or("only emptyDir volumes and claims are shared with the sidecar")?;
        let path = Path::new(&mount.mount_path);
        if millrace_crds::mounts::is_protected(path) {
            return Err("its volume is mounted over a folder that the sidecar needs");
        }
        let ours = VolumeMount {
            name: mount.name.clone(),
            mount_path: mount.mount_path.clone(),
            sub_path: mount.sub_path.clone(),
            sub_path_expr: mount.sub_path_expr.clone(),
            read_only: Some(true),
            ..VolumeMount::default()
        };
        if let Some(at) = self.folders.iter().position(|folder| folder.path == path) {
            let is_same = |other: &VolumeMount| {
                (&other.name, &other.sub_path, &other.sub_path_expr)
                    == (&ours.name, &ours.sub_path, &ours.sub_path_expr)
            };
            if !is_same(&self.sidecar_mounts[at]) {
                return Err("another container has another volume at the same path");
            }
            let is_writer = mount.read_only != Some(true) && spec.containers.iter().any(|it| it.name == container.name);
            self.folders[at].container.take_if(|first| is_writer && *first != container.name);
            return Ok(());
        }
        let names = mount
            .sub_path_expr
            .iter()
            .flat_map(|expression| expression.split("$(").skip(1))
            .filter_map(|rest| rest.split(')').next());
        let is_plain = |variable: &&EnvVar| {
            variable
                .value_from
                .as_ref()
                .map_or(!variable.value.iter().any(|it| it.contains("$(")), |from| from.field_ref.is_some())
        };
        let variables = names.map(|name| {
            container.env.iter().flatten().rfind(|variable| variable.name == name).filter(is_plain).cloned()
        });
        let variables =
            variables.collect::<Option<Vec<_>>>().filter(|all| !all.iter().any(|it| it.name.starts_with("MILLRACE_")));
        for variable in variables.ok_or("its subPathExpr needs a variable that the sidecar cannot have")? {
            if !self.variables.contains(&variable) {
                self.variables.push(variable);
            }
        }
        let claim = volume.persistent_volume_claim.as_ref().map(|claim| claim.claim_name.clone());
        self.folders.push(SharedFolder { path: path.into(), container: Some(container.name.clone()), claim });
        self.sidecar_mounts.push(ours);
        Ok(())
    }

    /// The application writes to its own file system there, so all containers get one new volume instead.
    fn create(&mut self, spec: &PodSpec, folder: &Path) {
        let name = format!("{VOLUME}{}", self.new_volumes.len());
        let mount =
            VolumeMount { name: name.clone(), mount_path: folder.to_string_lossy().into(), ..VolumeMount::default() };
        for (list, count) in [
            ("containers", spec.containers.len()),
            ("initContainers", spec.init_containers.as_ref().map_or(0, Vec::len)),
        ] {
            self.application_mounts.extend((0..count).map(|index| (list, index, mount.clone())));
        }
        let container = if let [only] = &spec.containers[..] { Some(only.name.clone()) } else { None };
        self.folders.push(SharedFolder { path: folder.into(), container, claim: None });
        self.sidecar_mounts.push(VolumeMount { read_only: Some(true), ..mount });
        self.new_volumes.push(name);
    }
}
