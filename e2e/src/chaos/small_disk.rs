use crate::Rig;

/// A file system of 64 MiB on one of a rig's folders, until this is dropped.
pub struct SmallDisk<'a> {
    rig: &'a Rig,
    folder: &'a str,
}

impl<'a> SmallDisk<'a> {
    pub fn mount(rig: &'a Rig, folder: &'a str) -> Self {
        rig.shell(&format!("mkdir {folder}; mount -t tmpfs -o size=64m tmpfs {folder}"));
        Self { rig, folder }
    }
}

impl Drop for SmallDisk<'_> {
    fn drop(&mut self) {
        self.rig.shell(&format!("umount --lazy {}", self.folder));
    }
}
