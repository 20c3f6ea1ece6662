//! One container's output on our own disk. The tailer deletes each rotated file once its lines are settled.

use millrace_common::disk;
use millrace_event::time;
use std::{
    fs::{self, File, OpenOptions},
    io::{self, Write},
    os::unix::fs::FileExt,
    path::PathBuf,
    time::Duration,
};

const FILE_BYTES: u64 = 4 << 20;
/// With this many files unsettled, the API is read no further.
const MOST_FILES: usize = 64;
const FRAGMENT_BYTES: usize = 16 << 10;

/// Where what we have ends: the last line's time, and how many lines in a row had that time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Seam {
    pub time: i64,
    count: usize,
    /// Lines of a container's two streams are not quite in order.
    latest: i64,
}

impl Seam {
    fn after(before: Option<Self>, time: i64) -> Self {
        let count = before.filter(|seam| seam.time == time).map_or(0, |seam| seam.count);
        Self { time, count: count + 1, latest: before.map_or(time, |seam| seam.latest.max(time)) }
    }
}

pub struct Output {
    folder: PathBuf,
    file: File,
    size: u64,
    is_crowded: bool,
    pub seam: Option<Seam>,
    /// The run that the seam is in was followed to its end.
    pub has_ended: bool,
}

fn split_time(line: &[u8]) -> Option<(i64, &[u8], &[u8])> {
    let (stamp, text) = line.split_at(line.iter().take(40).position(|&byte| byte == b' ')?);
    Some((time::parse_instant(stamp)?, stamp, &text[1..]))
}

impl Output {
    pub fn open(folder: PathBuf) -> io::Result<Self> {
        disk::make_private_folder(&folder).map_err(io::Error::other)?;
        let file = OpenOptions::new().read(true).append(true).create(true).open(folder.join("0.log"))?;
        let start = file.metadata()?.len().saturating_sub(4 * FRAGMENT_BYTES as u64);
        let mut end = vec![0; (file.metadata()?.len() - start) as usize];
        file.read_exact_at(&mut end, start)?;
        let saved = fs::read_to_string(folder.join("seam")).unwrap_or_default();
        let mut seam = saved
            .split_once(' ')
            .and_then(|(time, count)| Some((time.parse().ok()?, count.parse().ok()?)))
            .map(|(time, count)| Seam { time, count, latest: time });
        let mut size = start;
        let mut at = start;
        for line in end.split_inclusive(|&byte| byte == b'\n') {
            at += line.len() as u64;
            if let Some((time, ..)) =
                split_time(line).filter(|(.., rest)| rest.starts_with(b"stdout F ") && rest.ends_with(b"\n"))
            {
                seam = Some(Seam::after(seam, time));
                size = at;
            }
        }
        // What follows the last whole line was cut short, and comes again.
        if seam.is_some() && size > start || start == 0 {
            file.set_len(size)?;
        }
        Ok(Self { size: file.metadata()?.len(), folder, file, is_crowded: true, seam, has_ended: false })
    }

    pub fn resume(&mut self, needs_seam: bool) -> Lines<'_> {
        Lines { wanted: self.seam, seen: None, needs_seam, output: self, buffer: Vec::new() }
    }

    pub async fn wait_for_room(&mut self) -> io::Result<()> {
        while self.is_crowded && fs::read_dir(&self.folder)?.count() > MOST_FILES {
            tokio::time::sleep(Duration::from_millis(250)).await;
        }
        self.is_crowded = false;
        Ok(())
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all(bytes)?;
        self.size += bytes.len() as u64;
        if let Some(Seam { time, count, .. }) = self.seam.filter(|_| self.size >= FILE_BYTES) {
            disk::replace(&self.folder.join("seam"), format!("{time} {count}").as_bytes()).map_err(io::Error::other)?;
            fs::rename(self.folder.join("0.log"), self.folder.join(format!("0.log.{}", time::now())))?;
            self.file = File::create(self.folder.join("0.log"))?;
            self.size = 0;
            self.is_crowded = true;
        }
        Ok(())
    }
}

/// One response's lines, on their way into an [`Output`].
pub struct Lines<'a> {
    pub output: &'a mut Output,
    /// Lines are passed over until this has come up.
    wanted: Option<Seam>,
    seen: Option<Seam>,
    needs_seam: bool,
    buffer: Vec<u8>,
}

impl Lines<'_> {
    pub fn is_looking(&self) -> bool {
        self.wanted.is_some()
    }

    /// Returns `false` if new lines came without the seam before them, and it was needed.
    pub fn add(&mut self, lines: &[u8]) -> io::Result<bool> {
        let mut result = Ok(true);
        for line in lines.split_inclusive(|&byte| byte == b'\n') {
            // The kubelet reports its own errors in the stream, without a time.
            let Some((time, stamp, text)) = split_time(line) else {
                let is_gone = line.starts_with(b"unable to retrieve container logs");
                let kind = if is_gone { io::ErrorKind::NotFound } else { io::ErrorKind::Other };
                result = Err(io::Error::new(
                    kind,
                    format!("the kubelet said: {:.200}", String::from_utf8_lossy(line).trim_end()),
                ));
                break;
            };
            if let Some(wanted) = self.wanted {
                let seen = *self.seen.insert(Seam::after(self.seen, time));
                self.wanted = Some(wanted)
                    .filter(|_| (seen.time, seen.count) != (wanted.time, wanted.count) && time <= wanted.latest);
                match time > wanted.latest {
                    true if self.needs_seam => return Ok(false),
                    true => {}
                    false => continue,
                }
            }
            self.put(stamp, text.strip_suffix(b"\n").unwrap_or(text), b'F');
            self.output.seam = Some(Seam::after(self.output.seam, time));
        }
        self.output.write(&std::mem::take(&mut self.buffer)).and(result)
    }

    /// Passes on what there is of a very long line, and leaves only its time in `line`.
    pub fn add_start_of_line(&mut self, line: &mut Vec<u8>) -> io::Result<()> {
        let (time, stamp, text) = split_time(line).ok_or_else(|| io::Error::other("a line has no time"))?;
        if self.wanted.is_none_or(|wanted| time > wanted.latest && !self.needs_seam) {
            self.put(stamp, text, b'P');
        }
        line.truncate(stamp.len() + 1);
        self.output.write(&std::mem::take(&mut self.buffer))
    }

    fn put(&mut self, stamp: &[u8], mut text: &[u8], last_flag: u8) {
        loop {
            let fragment = text.split_off(..text.len().min(FRAGMENT_BYTES)).unwrap_or_default();
            let flag = if text.is_empty() { last_flag } else { b'P' };
            for part in [stamp, b" stdout ", &[flag, b' '], fragment, b"\n"] {
                self.buffer.extend_from_slice(part);
            }
            if text.is_empty() {
                return;
            }
        }
    }
}
