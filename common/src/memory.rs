//! The memory that this process may use before it is killed. Budgets are shares of it.

use std::{env, fs, os::unix::process::CommandExt, path::Path, process::Command, sync::LazyLock};

/// Cgroup v1 says "no limit" with a number near the largest.
const UNLIMITED_FROM: u64 = 1 << 60;

/// In bytes, for a container that cannot be given a limit and must keep to one all the same.
pub const LIMIT_VARIABLE: &str = "MILLRACE_MEMORY_LIMIT";

static LIMIT: LazyLock<Option<u64>> = LazyLock::new(|| {
    let membership = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = env::var(LIMIT_VARIABLE).ok().and_then(|bytes| bytes.parse().ok());
    lowest_limit(&membership, Path::new("/sys/fs/cgroup")).into_iter().chain(own).min()
});

/// The container's or the service's limit in bytes, as it was when first asked for.
pub fn limit() -> Option<u64> {
    *LIMIT
}

/// One part in `parts` of the limit, but no more than `most`, which is also the answer where there is no limit.
pub fn share(parts: u64, most: usize) -> usize {
    limit().map_or(most, |limit| (limit / parts).min(most as u64) as usize)
}

/// Under a limit, starts this program again with no more heaps than fit it. To be called before anything is read or
/// written.
///
/// glibc gives each thread a heap, and each keeps what was freed in it, so memory would follow the number of cores. Safe
/// code can change that only through the environment.
pub fn fit_allocator_to_limit() {
    const VARIABLE: &str = "MALLOC_ARENA_MAX";
    const BYTES_FOR_HEAP: u64 = 256 << 20;
    let Some(limit) = limit().filter(|_| env::var_os(VARIABLE).is_none()) else { return };
    let Ok(program) = env::current_exe() else { return };
    let heaps = (limit / BYTES_FOR_HEAP).max(1);
    let mut arguments = env::args_os();
    let name = arguments.next().unwrap_or_default();
    let error = Command::new(program).arg0(name).args(arguments).env(VARIABLE, heaps.to_string()).exec();
    tracing::warn!("cannot start again with {VARIABLE}={heaps}, so freed memory may be kept: {error}");
}

/// Has the heap keep freed buffers of a batch's size, since each page of a fresh one costs a fault.
///
/// glibc maps a large block by itself until one of that size has been freed, and keeps twice that much free (`mallopt(3)`).
/// This block is never touched, so it takes no memory.
pub fn keep_freed_buffers() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(share(64, 8 << 20))));
}

/// A cgroup is bound by all above it. A container may see its own as the root, under a path that is not there.
fn lowest_limit(membership: &str, root: &Path) -> Option<u64> {
    let hierarchies = membership.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let path = Path::new(path.trim_start_matches('/'));
        match controllers {
            "" => Some((root.to_owned(), path, "memory.max")),
            _ if controllers.split(',').any(|name| name == "memory") => {
                Some((root.join("memory"), path, "memory.limit_in_bytes"))
            }
            _ => None,
        }
    });
    let files =
        hierarchies.flat_map(|(mount, path, file)| path.ancestors().map(move |group| mount.join(group).join(file)));
    let limits = files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok());
    limits.filter(|&limit| limit < UNLIMITED_FROM).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit_with(membership: &str, files: &[(&str, &str)]) -> Option<u64> {
        let root = tempfile::tempdir().unwrap();
        for (name, content) in files {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, content).unwrap();
        }
        lowest_limit(membership, root.path())
    }

    #[test]
    fn the_lowest_limit_above_a_process_binds_it() {
        let files = [("a/memory.max", "500\n"), ("a/b/memory.max", "max\n"), ("a/b/c/memory.max", "900\n")];
        assert_eq!(limit_with("0::/a/b/c\n", &files), Some(500));
        assert_eq!(limit_with("0::/\n", &[("memory.max", "700\n")]), Some(700));
    }

    #[test]
    fn a_v1_container_sees_its_own_group_as_the_root() {
        let membership = "5:cpu,cpuacct:/other\n4:memory:/kubepods/pod1/c1\n0::/\n";
        assert_eq!(limit_with(membership, &[("memory/memory.limit_in_bytes", "300\n")]), Some(300));
    }

    #[test]
    fn neither_versions_word_for_no_limit_is_a_limit() {
        assert_eq!(limit_with("0::/\n", &[("memory.max", "max\n")]), None);
        assert_eq!(limit_with("4:memory:/\n", &[("memory/memory.limit_in_bytes", "9223372036854771712\n")]), None);
    }
}
