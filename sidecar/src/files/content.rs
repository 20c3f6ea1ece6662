//! A file's bytes by offset, whether or not it is compressed.

use std::{
    fs::{File, Metadata, OpenOptions},
    io::{self, BufReader, Read, Seek},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

/// Readers step back a little, to an unfinished line or for a log's other stream.
const LOOK_BACK: usize = 512 << 10;

pub enum Content {
    Plain(File),
    Archive(Box<Archive>),
    /// The unfinished end of a file that has been truncated since.
    Remains {
        start: u64,
        bytes: Vec<u8>,
    },
}

pub struct Archive {
    file: File,
    is_gzip: bool,
    decoder: Option<Box<dyn Read + Send>>,
    /// Decompressed bytes from `start` on.
    buffer: Vec<u8>,
    start: u64,
    /// The compressed data ends before its trailer, or is corrupt from there on.
    is_broken: bool,
}

fn refusal(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, reason)
}

impl Content {
    /// With `within`, refuses a file that is not really in one of those folders.
    pub fn open(path: &Path, within: Option<&[PathBuf]>) -> io::Result<(Self, Metadata)> {
        // A pipe would block the open.
        let flags = rustix::fs::OFlags::NONBLOCK | rustix::fs::OFlags::NOCTTY;
        let file = OpenOptions::new().read(true).custom_flags(flags.bits() as i32).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(refusal("it is not a regular file"));
        }
        if let Some(folders) = within {
            let real = std::fs::read_link(descriptor_path(&file))?;
            if !folders.iter().any(|folder| real.starts_with(folder)) {
                return Err(refusal("it is a link that leads out of the folders shared with the sidecar"));
            }
        }
        let mut magic = [0; 10];
        let length = file.read_at(&mut magic, 0)?;
        let is_gzip = match magic[..length] {
            [0x1f, 0x8b, 8, ..] => true,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => false,
            [0xfd, b'7', b'z', b'X', b'Z', ..]
            | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..]
            | [b'P', b'K', 3, 4, ..] => {
                return Err(refusal("it is compressed with neither gzip nor zstd"));
            }
            _ => return Ok((Self::Plain(file), metadata)),
        };
        let archive = Archive { file, is_gzip, decoder: None, buffer: Vec::new(), start: 0, is_broken: false };
        Ok((Self::Archive(archive.into()), metadata))
    }

    pub fn file(&self) -> Option<&File> {
        match self {
            Self::Plain(file) => Some(file),
            Self::Archive(archive) => Some(&archive.file),
            Self::Remains { .. } => None,
        }
    }

    /// Only a plain file can still change.
    pub fn is_plain(&self) -> bool {
        matches!(self, Self::Plain(_))
    }

    /// Known only once it has been read that far.
    pub fn is_broken(&self) -> bool {
        matches!(self, Self::Archive(archive) if archive.is_broken)
    }

    /// Fills as much of `into` as there is, and returns how much that is.
    pub fn read_at(&mut self, offset: u64, into: &mut [u8]) -> io::Result<usize> {
        let (start, bytes) = match self {
            Self::Plain(file) => return read_fully(file, offset, into),
            Self::Archive(archive) => archive.fill(offset, into.len()).map(|()| (archive.start, &archive.buffer))?,
            Self::Remains { start, bytes } => (*start, &*bytes),
        };
        let there = offset.checked_sub(start).and_then(|skip| bytes.get(skip as usize..)).unwrap_or_default();
        let length = there.len().min(into.len());
        into[..length].copy_from_slice(&there[..length]);
        Ok(length)
    }

    pub fn bytes_at(&mut self, offset: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let length = self.read_at(offset, &mut bytes)?;
        bytes.truncate(length);
        Ok(bytes)
    }

    /// Decompresses all of an archive.
    pub fn length(&mut self) -> io::Result<u64> {
        match self {
            Self::Plain(file) => Ok(file.metadata()?.len()),
            Self::Archive(archive) => {
                archive.fill(u64::MAX / 2, 0).map(|()| archive.start + archive.buffer.len() as u64)
            }
            Self::Remains { start, bytes } => Ok(*start + bytes.len() as u64),
        }
    }

    /// Whether this is a gzip file whose trailer states `length`, which spares decompressing it.
    pub fn states_length(&self, length: u64) -> bool {
        let Self::Archive(archive) = self else { return false };
        let mut stated = [0; 4];
        let read =
            archive.file.metadata().and_then(|it| archive.file.read_exact_at(&mut stated, it.len().saturating_sub(4)));
        archive.is_gzip && read.is_ok() && length > 0 && u32::from_le_bytes(stated) == length as u32
    }

    /// Whether a writer has set room aside at the end, as opposed to leaving a hole in the middle.
    pub fn ends_in_zeros(&mut self) -> io::Result<bool> {
        Ok(self.is_plain() && self.length().and_then(|length| self.bytes_at(length.saturating_sub(1), 1))? == [0])
    }

    /// Gives back an archive's buffers.
    pub fn rest(&mut self) {
        if let Self::Archive(archive) = self {
            archive.decoder = None;
            archive.buffer = Vec::new();
            archive.start = 0;
        }
    }

    /// The offset of the first byte from `offset` on that is not zero, if there is one.
    pub fn skip_zeros(&mut self, mut offset: u64) -> io::Result<Option<u64>> {
        loop {
            if let Self::Plain(file) = self {
                offset = rustix::fs::seek(&*file, rustix::fs::SeekFrom::Data(offset)).unwrap_or(offset);
            }
            let mut block = [0; 4096];
            let length = self.read_at(offset, &mut block)?;
            match block[..length].iter().position(|&byte| byte != 0) {
                Some(at) => return Ok(Some(offset + at as u64)),
                None if length < block.len() => return Ok(None),
                None => offset += length as u64,
            }
        }
    }
}

/// Names an open file wherever it is now.
pub fn descriptor_path(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// A short read of a regular file means its end.
fn read_fully(file: &File, offset: u64, into: &mut [u8]) -> io::Result<usize> {
    let mut length = 0;
    while length < into.len() {
        match file.read_at(&mut into[length..], offset + length as u64)? {
            0 => break,
            more => length += more,
        }
    }
    Ok(length)
}

impl Archive {
    fn fill(&mut self, offset: u64, length: usize) -> io::Result<()> {
        if self.decoder.is_none() || offset < self.start {
            let mut file = self.file.try_clone()?;
            file.rewind()?;
            let from = BufReader::new(file);
            self.decoder = Some(match self.is_gzip {
                true => Box::new(flate2::bufread::MultiGzDecoder::new(from)),
                false => Box::new(zstd::Decoder::with_buffer(from)?),
            });
            self.buffer = Vec::new();
            self.start = 0;
            self.is_broken = false;
        }
        let decoder = self.decoder.as_mut().expect("it was just made");
        while let missing @ 1.. = (offset + length as u64).saturating_sub(self.start + self.buffer.len() as u64) {
            let behind = (offset - self.start).min(self.buffer.len() as u64) as usize;
            if behind > 2 * LOOK_BACK {
                self.buffer.drain(..behind - LOOK_BACK);
                self.start += (behind - LOOK_BACK) as u64;
            }
            match decoder.take(missing.min(LOOK_BACK as u64)).read_to_end(&mut self.buffer) {
                Ok(1..) => {}
                Ok(0) => break,
                Err(error) if error.raw_os_error().is_some() => return Err(error),
                Err(_) => {
                    self.is_broken = true;
                    *decoder = Box::new(io::empty());
                }
            }
        }
        Ok(())
    }
}
