//! The entries of one tar, in its order.

use std::cell::Cell;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};

use serde::{Deserialize, Serialize};
use tar::EntryType;

use super::error::{from_parser, passing};
use super::keep::Keeper;
use crate::base::budget::Budget;
use crate::base::units::Size;
use crate::image::MAX_PATH;
use crate::image::container::damaged;

pub const BLOCK: u64 = 512;
/// The most that may describe one entry: its header, long names and extended attributes.
pub const MAX_HEADERS: u64 = 1 << 20;
pub const MAX_NAMES: usize = 2_000_000;
pub const MAX_NAME_BYTES: usize = 200_000_000;
const MAX_CONTENT: usize = 500_000_000_000;

/// For all the layers of an image together.
pub struct Limits {
    names: Budget,
    name_bytes: Budget,
    content: Budget,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            names: Budget::new(MAX_NAMES, "entries"),
            name_bytes: Budget::new(MAX_NAME_BYTES, "bytes of names"),
            content: Budget::new(MAX_CONTENT, "bytes"),
        }
    }
}

pub struct Listing {
    pub entries: Entries,
    /// Where the last file's bytes end.
    end: u64,
    has_end_marker: bool,
}

/// Compressed, at about a dozen bytes each: those of every layer wait until the last has been read.
pub struct Entries(Box<[u8]>);

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub path: String,
    pub mode: u16,
    pub item: Item,
}

#[derive(Serialize, Deserialize)]
pub enum Item {
    File {
        offset: u64,
        size: u64,
    },
    /// A file that is stored without its holes.
    Sparse {
        size: u64,
    },
    Directory,
    Symlink(Box<str>),
    HardLink(Box<str>),
    Other,
}

pub fn read(
    tar: impl Read + Seek,
    limits: &Limits,
    mut keeper: Option<&mut Keeper>,
) -> io::Result<Listing> {
    let allowance = Cell::new(MAX_HEADERS);
    let mut archive = tar::Archive::new(Metered {
        tar,
        allowance: &allowance,
        has_ended: false,
    });
    let mut entries = zstd::Encoder::new(Vec::new(), 1)?;
    let mut end = 0;
    for entry in archive.entries_with_seek()? {
        let mut entry = entry.map_err(from_parser)?;
        allowance.set(u64::MAX);
        let (path, item) = describe(&mut entry).map_err(from_parser)?;
        limits.spend(&path, &item, entry.size())?;
        if let Item::File { offset, size } = item {
            end = offset + size;
            if let Some(keeper) = &mut keeper {
                keeper
                    .offer(&path, offset, size, &mut entry)
                    .map_err(from_parser)?;
            }
        }
        if !path.is_empty() {
            let mode = (entry.header().mode().map_err(damaged)? & 0o7777) as u16;
            entries.write_all(&serde_json::to_vec(&Entry { path, mode, item })?)?;
        }
        allowance.set(MAX_HEADERS);
    }
    Ok(Listing {
        entries: Entries(entries.finish()?.into()),
        end,
        has_end_marker: !archive.into_inner().has_ended,
    })
}

/// A path from the root, such as `/usr/lib`. `..` never leads above it, and the root's is empty.
pub fn clean(path: &[u8]) -> String {
    let mut cleaned = String::with_capacity(path.len() + 1);
    for part in String::from_utf8_lossy(path).split('/') {
        match part {
            "" | "." => {}
            ".." => cleaned.truncate(cleaned.rfind('/').unwrap_or(0)),
            _ => cleaned.extend(["/", part]),
        }
    }
    cleaned
}

/// The path is empty if the entry adds nothing to the tree.
fn describe(entry: &mut tar::Entry<impl Read>) -> io::Result<(String, Item)> {
    let kind = entry.header().entry_type();
    if kind.is_pax_global_extensions() {
        return Ok((String::new(), Item::Other));
    }
    if let Some(sparse) = pax_sparse(entry)? {
        return Ok(sparse);
    }
    let written = entry.path_bytes();
    let target = entry.link_name_bytes().unwrap_or_default();
    let (offset, size) = (entry.raw_file_position(), entry.size());
    let item = match kind {
        // Old tars mark a directory only by its slash.
        EntryType::Regular if written.ends_with(b"/") => Item::Directory,
        EntryType::Regular | EntryType::Continuous => Item::File { offset, size },
        EntryType::GNUSparse => Item::Sparse { size },
        EntryType::Directory => Item::Directory,
        EntryType::Symlink => Item::Symlink(String::from_utf8_lossy(&target).into()),
        EntryType::Link => Item::HardLink(clean(&target).into()),
        _ => Item::Other,
    };
    Ok((clean(&written), item))
}

/// In a POSIX tar, a sparse file stands under a made-up name, and its own is in an extension.
fn pax_sparse(entry: &mut tar::Entry<impl Read>) -> io::Result<Option<(String, Item)>> {
    let (mut name, mut size) = (None, None);
    for extension in entry.pax_extensions()?.into_iter().flatten().flatten() {
        match extension.key_bytes() {
            b"GNU.sparse.name" => name = Some(clean(extension.value_bytes())),
            b"GNU.sparse.realsize" | b"GNU.sparse.size" => {
                size = extension.value().ok().and_then(|it| it.parse().ok());
            }
            _ => {}
        }
    }
    let Some(size) = size else {
        return Ok(None);
    };
    let name = name.unwrap_or_else(|| clean(&entry.path_bytes()));
    Ok(Some((name, Item::Sparse { size })))
}

impl Limits {
    /// A file counts as soon as it is announced, so an endless one is not waited for.
    fn spend(&self, path: &str, item: &Item, size: u64) -> io::Result<()> {
        let target = match item {
            Item::Symlink(target) | Item::HardLink(target) => target.len(),
            _ => 0,
        };
        if path.len().max(target) > MAX_PATH {
            let message = format!("it has a path of more than {MAX_PATH} bytes");
            return Err(io::Error::other(message));
        }
        (self.names.spend(1, path))
            .and_then(|()| self.name_bytes.spend(path.len() + target, path))
            .and_then(|()| {
                self.content
                    .spend((size as usize).min(MAX_CONTENT + 1), path)
            })
            .map_err(io::Error::other)
    }
}

impl Entries {
    pub fn read(&self) -> io::Result<impl Iterator<Item = io::Result<Entry>>> {
        let text = BufReader::new(zstd::Decoder::with_buffer(&self.0[..])?);
        let entries = serde_json::Deserializer::from_reader(text).into_iter();
        Ok(entries.map(|entry| Ok(entry?)))
    }
}

impl Listing {
    /// Some tools write layers with no end marker. There a digest shows that nothing was lost.
    pub fn require_whole(&self, size: u64, needs_end_marker: bool) -> io::Result<()> {
        if self.end > size || needs_end_marker && !self.has_end_marker {
            return Err(damaged("the tar has no end"));
        }
        Ok(())
    }
}

/// The tar reader takes long names and extensions into memory whatever their size.
struct Metered<'a, R> {
    tar: R,
    allowance: &'a Cell<u64>,
    has_ended: bool,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.tar.read(buffer).map_err(passing)?;
        self.has_ended |= count == 0 && !buffer.is_empty();
        let Some(left) = self.allowance.get().checked_sub(count as u64) else {
            let limit = Size(MAX_HEADERS);
            let message = format!("an entry's headers are larger than the limit of {limit}");
            return Err(passing(io::Error::other(message)));
        };
        self.allowance.set(left);
        Ok(count)
    }
}

impl<R: Seek> Seek for Metered<'_, R> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.tar.seek(to).map_err(passing)
    }
}
