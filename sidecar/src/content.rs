//! A file's bytes by offset, whether or not it is compressed.

use rustix::fs::{OFlags, SeekFrom};
use std::{
    fs::{File, Metadata, OpenOptions},
    io::{self, BufReader, Read, Seek},
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, OpenOptionsExt},
    },
    path::{Path, PathBuf},
};

/// Readers step back a little, to an unfinished line or for a container log's other stream.
const LOOK_BACK: usize = 512 << 10;

pub enum Content {
    Plain(File),
    Archive(Box<Archive>),
    /// The unfinished end of a file that has been truncated since.
    Memory(Slice),
}

/// Some of a file's bytes.
#[derive(Default)]
pub struct Slice {
    pub offset: u64,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum Compression {
    Gzip,
    Zstd,
}

pub struct Archive {
    file: File,
    compression: Compression,
    decoder: Option<Box<dyn Read + Send>>,
    decompressed: Slice,
    /// The compressed data ends before its trailer, or is corrupt from there on.
    is_corrupt: bool,
}

fn unsupported(reason: &str) -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, reason)
}

fn detect_compression(file: &File) -> io::Result<Option<Compression>> {
    let mut magic = [0; 10];
    let length = file.read_at(&mut magic, 0)?;
    match magic[..length] {
        [0x1f, 0x8b, 8, ..] => Ok(Some(Compression::Gzip)),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => Ok(Some(Compression::Zstd)),
        [0xfd, b'7', b'z', b'X', b'Z', ..] | [b'B', b'Z', b'h', _, b'1', b'A', b'Y', ..] | [b'P', b'K', 3, 4, ..] => {
            Err(unsupported("it is compressed with neither gzip nor zstd"))
        }
        _ => Ok(None),
    }
}

impl Content {
    /// With `allowed_folders`, refuses a file that is not really in one of them.
    pub fn open(path: &Path, allowed_folders: Option<&[PathBuf]>) -> io::Result<(Self, Metadata)> {
        // A pipe would block the open.
        let flags = OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = OpenOptions::new().read(true).custom_flags(flags.bits() as i32).open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(unsupported("it is not a regular file"));
        }
        if let Some(folders) = allowed_folders {
            let real = std::fs::read_link(descriptor_path(&file))?;
            if !folders.iter().any(|folder| real.starts_with(folder)) {
                return Err(unsupported("it is a link that leads out of the folders shared with the sidecar"));
            }
        }
        let Some(compression) = detect_compression(&file)? else { return Ok((Self::Plain(file), metadata)) };
        let archive = Archive { file, compression, decoder: None, decompressed: Slice::default(), is_corrupt: false };
        Ok((Self::Archive(archive.into()), metadata))
    }

    pub fn file(&self) -> Option<&File> {
        match self {
            Self::Plain(file) => Some(file),
            Self::Archive(archive) => Some(&archive.file),
            Self::Memory(_) => None,
        }
    }

    /// Only a plain file can still change.
    pub fn is_plain(&self) -> bool {
        matches!(self, Self::Plain(_))
    }

    /// Known only once it has been read that far.
    pub fn is_corrupt(&self) -> bool {
        matches!(self, Self::Archive(archive) if archive.is_corrupt)
    }

    /// Fills as much of `into` as there is, and returns how much that is.
    pub fn read_at(&mut self, offset: u64, into: &mut [u8]) -> io::Result<usize> {
        match self {
            Self::Plain(file) => read_fully(file, offset, into),
            Self::Archive(archive) => Ok(archive.decompress(offset, into.len())?.read_at(offset, into)),
            Self::Memory(slice) => Ok(slice.read_at(offset, into)),
        }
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
            Self::Archive(archive) => Ok(archive.decompress(u64::MAX / 2, 0)?.end()),
            Self::Memory(slice) => Ok(slice.end()),
        }
    }

    /// Whether this is a gzip file whose trailer states `length`, which spares decompressing it.
    pub fn has_gzip_trailer_for(&self, length: u64) -> bool {
        let Self::Archive(archive) = self else { return false };
        archive.compression == Compression::Gzip && length > 0 && archive.trailer().ok() == Some(length as u32)
    }

    /// Whether a writer has preallocated the end, as opposed to leaving a hole in the middle.
    pub fn ends_in_zeros(&mut self) -> io::Result<bool> {
        if !self.is_plain() {
            return Ok(false);
        }
        let last = self.length()?.saturating_sub(1);
        Ok(self.bytes_at(last, 1)? == [0])
    }

    pub fn free_buffers(&mut self) {
        if let Self::Archive(archive) = self {
            archive.decoder = None;
            archive.decompressed = Slice::default();
        }
    }

    /// The offset of the first byte from `offset` on that is not zero, if there is one.
    pub fn skip_zeros(&mut self, mut offset: u64) -> io::Result<Option<u64>> {
        loop {
            if let Self::Plain(file) = self {
                offset = rustix::fs::seek(&*file, SeekFrom::Data(offset)).unwrap_or(offset);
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

/// Reads until `into` is full or the file ends.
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

impl Slice {
    fn end(&self) -> u64 {
        self.offset + self.bytes.len() as u64
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> usize {
        let skip = offset.checked_sub(self.offset);
        let available = skip.and_then(|skip| self.bytes.get(skip as usize..)).unwrap_or_default();
        let length = available.len().min(into.len());
        into[..length].copy_from_slice(&available[..length]);
        length
    }

    /// Drops what is far before `offset`.
    fn trim_before(&mut self, offset: u64) {
        let behind = (offset - self.offset).min(self.bytes.len() as u64) as usize;
        if behind > 2 * LOOK_BACK {
            self.bytes.drain(..behind - LOOK_BACK);
            self.offset += (behind - LOOK_BACK) as u64;
        }
    }
}

impl Archive {
    fn trailer(&self) -> io::Result<u32> {
        let mut bytes = [0; 4];
        self.file.read_exact_at(&mut bytes, self.file.metadata()?.len().saturating_sub(4))?;
        Ok(u32::from_le_bytes(bytes))
    }

    fn start_over(&mut self) -> io::Result<Box<dyn Read + Send>> {
        let mut file = self.file.try_clone()?;
        file.rewind()?;
        self.decompressed = Slice::default();
        self.is_corrupt = false;
        Ok(match self.compression {
            Compression::Gzip => Box::new(flate2::bufread::MultiGzDecoder::new(BufReader::new(file))),
            Compression::Zstd => Box::new(zstd::Decoder::with_buffer(BufReader::new(file))?),
        })
    }

    /// Returns a slice that has the `length` bytes at `offset`, or that ends where the data does.
    fn decompress(&mut self, offset: u64, length: usize) -> io::Result<&Slice> {
        let decoder = match self.decoder.take() {
            Some(decoder) if offset >= self.decompressed.offset => decoder,
            _ => self.start_over()?,
        };
        let decoder = self.decoder.insert(decoder);
        while let missing @ 1.. = (offset + length as u64).saturating_sub(self.decompressed.end()) {
            self.decompressed.trim_before(offset);
            match decoder.take(missing.min(LOOK_BACK as u64)).read_to_end(&mut self.decompressed.bytes) {
                Ok(1..) => {}
                Ok(0) => break,
                Err(error) if error.raw_os_error().is_some() => return Err(error),
                Err(_) => {
                    self.is_corrupt = true;
                    *decoder = Box::new(io::empty());
                }
            }
        }
        Ok(&self.decompressed)
    }
}
