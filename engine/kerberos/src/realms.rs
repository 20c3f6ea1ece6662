//! The library takes a realm's KDCs only from files that a variable names. So the process has one such file in memory,
//! before the system's, and writes the pipeline's realms to it.

use millrace_common::lock;
use rustix::fs::{MemfdFlags, memfd_create};
use std::{
    collections::BTreeMap,
    fs::File,
    io,
    os::{fd::AsRawFd, unix::fs::FileExt},
    sync::{Mutex, OnceLock},
};

const VARIABLE: &str = "KRB5_CONFIG";

static FILE: OnceLock<File> = OnceLock::new();
static KDCS: Mutex<BTreeMap<String, Vec<String>>> = Mutex::new(BTreeMap::new());

/// To be called before any thread is started. It does nothing after that.
#[expect(unsafe_code)]
pub fn prepare_process() {
    let has_one_thread = std::fs::read_dir("/proc/self/task").is_ok_and(|threads| threads.count() == 1);
    if has_one_thread && let Ok(descriptor) = memfd_create("krb5.conf", MemfdFlags::CLOEXEC) {
        let file = FILE.get_or_init(|| descriptor.into());
        let others = std::env::var(VARIABLE).unwrap_or("/etc/krb5.conf".into());
        let files = format!("/proc/{}/fd/{}:{others}", std::process::id(), file.as_raw_fd());
        // SAFETY: there is no other thread that could read the environment.
        unsafe { std::env::set_var(VARIABLE, files) };
    }
}

pub fn declare(realm: &str, kdcs: &[String]) -> io::Result<()> {
    let mut all = lock(&KDCS);
    if kdcs.is_empty() || all.get(realm).is_some_and(|known| known == kdcs) {
        return Ok(());
    }
    let file = FILE.get().ok_or(io::ErrorKind::Unsupported)?;
    all.insert(realm.into(), kdcs.into());
    // Names are taken as they are written, since a cluster's DNS knows other ones for them.
    let mut text = format!(
        "[libdefaults]\ndefault_realm = {realm}\nrdns = false\ndns_canonicalize_hostname = false\nqualify_shortname = \"\"\n\
         udp_preference_limit = 1\n[realms]\n"
    );
    for (realm, kdcs) in &*all {
        // After each answer the library looks for the realm's master, and would wait for DNS if it had none here.
        let lines: String = kdcs.iter().map(|kdc| format!("kdc = {kdc}\nmaster_kdc = {kdc}\n")).collect();
        text += &format!("{realm} = {{\n{lines}}}\n");
    }
    file.write_all_at(text.as_bytes(), 0).and_then(|()| file.set_len(text.len() as u64))
}
