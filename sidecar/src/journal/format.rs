//! Format 2 of the journal: a snapshot, and then the changes since, one to a line.
//!
//! A line is a CRC-32 in hex, a space, and JSON. The first is `{"version": 2, "state": …}`, where the state has the
//! fields of both [`State`] and [`TailerCheckpoint`]. Format 1 is the same, without joined ranges.

use millrace_common::disk::IoContext;
use serde::{
    Deserialize, Serialize,
    de::{DeserializeOwned, IgnoredAny},
};
use std::{fs, io::Write, path::Path};

use super::{files::TailerCheckpoint, state::State};
use crate::error::Error;

const VERSION: u32 = 2;
/// Eight digits and a space.
const PREFIX_BYTES: usize = 9;

#[derive(Serialize, Deserialize)]
struct Snapshot<S> {
    version: u32,
    state: S,
}

#[derive(Serialize)]
struct BothParts<'a> {
    #[serde(flatten)]
    state: &'a State,
    #[serde(flatten)]
    tailer: &'a TailerCheckpoint,
}

pub enum Loaded {
    Absent,
    Damaged,
    Intact(Box<State>, TailerCheckpoint),
}

pub fn write_line(out: &mut Vec<u8>, value: &impl Serialize) {
    let start = out.len();
    out.resize(start + PREFIX_BYTES, b' ');
    serde_json::to_writer(&mut *out, value).expect("the state is plain data");
    let (mut prefix, json) = out[start..].split_at_mut(PREFIX_BYTES);
    write!(prefix, "{:08x}", crc32fast::hash(json)).expect("eight digits fit");
    out.push(b'\n');
}

pub fn read_line<T: DeserializeOwned>(line: &[u8]) -> Option<T> {
    let (prefix, json) = line.strip_suffix(b"\n")?.split_at_checked(PREFIX_BYTES)?;
    let checksum = u32::from_str_radix(str::from_utf8(prefix).ok()?.trim_end(), 16).ok()?;
    if checksum != crc32fast::hash(json) {
        return None;
    }
    serde_json::from_slice(json).ok()
}

pub fn snapshot(state: &State, tailer: &TailerCheckpoint) -> Vec<u8> {
    let mut line = Vec::new();
    write_line(&mut line, &Snapshot { version: VERSION, state: BothParts { state, tailer } });
    line
}

/// Each part is parsed on its own, as serde cannot read maps with numbers for keys through `flatten`.
fn read_part<T: DeserializeOwned>(snapshot: &[u8]) -> Option<T> {
    read_line::<Snapshot<T>>(snapshot).map(|snapshot| snapshot.state)
}

pub fn load(path: &Path) -> Result<Loaded, Error> {
    let bytes = match fs::read(path).io_context("read", path) {
        Err(error) if error.is_not_found() => return Ok(Loaded::Absent),
        bytes => bytes?,
    };
    let mut lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let first = lines.next().unwrap_or_default();
    let version = read_line::<Snapshot<IgnoredAny>>(first).map(|snapshot| snapshot.version);
    if version > Some(VERSION) {
        return Err(Error::NewerJournal(path.into()));
    }
    let Some((mut state, mut tailer)) = read_part::<State>(first).zip(read_part(first)) else {
        tracing::warn!("{} is damaged; some events may be sent again, under the same ids", path.display());
        return Ok(Loaded::Damaged);
    };
    for (number, line) in (2..).zip(lines) {
        let Some(change) = read_line(line) else {
            tracing::warn!(
                "{} is damaged from line {number}; some events may be sent again, under the same ids",
                path.display()
            );
            break;
        };
        state.replay(change, &mut tailer);
    }
    if version == Some(1) {
        tailer.files.values_mut().for_each(|file| file.version_1_end = Some(file.furthest_offset()));
    }
    Ok(Loaded::Intact(state.into(), tailer))
}
