//! A container's log, as a runtime writes it and the kubelet rotates it.

use std::{fs::File, io::Write};

use crate::Rig;

/// It has a folder for each pod.
pub const POD_LOGS: &str = "pods";

pub struct ContainerLog {
    rig: Rig,
    path: String,
    file: File,
    /// Each line has a time of its own, in nanoseconds.
    lines: u64,
    pub rotations: usize,
}

impl ContainerLog {
    /// That of the container `app`. `pod_folder` is `NAMESPACE_POD_UID`.
    pub fn new(rig: &Rig, pod_folder: &str) -> Self {
        let path = format!("{POD_LOGS}/{pod_folder}/app/0.log");
        Self { rig: rig.clone(), file: rig.open(&path), path, lines: 0, rotations: 0 }
    }

    /// Text after the last line end is a partial line, which the next write goes on with.
    pub fn write_to(&mut self, stream: &str, text: impl AsRef<[u8]>) {
        let mut bytes = Vec::new();
        for line in text.as_ref().split_inclusive(|&byte| byte == b'\n') {
            self.lines += 1;
            let (flag, text) = line.strip_suffix(b"\n").map_or(('P', line), |text| ('F', text));
            write!(bytes, "2027-01-01T00:00:00.{:09}Z {stream} {flag} ", self.lines).unwrap();
            bytes.extend_from_slice(text);
            bytes.push(b'\n');
        }
        self.file.write_all(&bytes).unwrap();
    }

    pub fn write(&mut self, text: impl AsRef<[u8]>) {
        self.write_to("stdout", text);
    }

    /// The earlier rotation is compressed, and no more than `kept` stay.
    pub fn rotate(&mut self, kept: usize) {
        let rotation = |number: usize| format!("{}.20270101-{number:06}", self.path);
        if self.rotations >= kept {
            self.rig.shell(&format!("rm {}*", rotation(self.rotations + 1 - kept)));
        }
        if self.rotations > 0 && kept > 1 {
            self.rig.shell(&format!("f={}; gzip -1 <$f >$f.tmp; mv $f.tmp $f.gz; rm $f", rotation(self.rotations)));
        }
        self.rig.rename(&self.path, &rotation(self.rotations + 1));
        self.file = self.rig.open(&self.path);
        self.rotations += 1;
    }
}
