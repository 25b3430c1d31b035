//! FAT12, FAT16 and FAT32, for the bootloader's files on an EFI partition.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};

use super::device::{Device, SECTOR, Shared, Stream, by_unit, slice};
use super::error::{damaged, ensure};
use super::fields::Fields;
use crate::base::budget::Budget;
use crate::base::sync::lock;
use crate::image::{Kind, Source, Stat, Tree};

const ENTRY_SIZE: usize = 32;
/// The format's own limit.
const MAX_DIRECTORY: u64 = 2 << 20;
/// Many names can lead to one chain, so these two are for all that is read of one filesystem.
const MAX_CLUSTERS: usize = 20_000_000;
const MAX_ENTRIES: usize = 1_000_000;
const FIRST_CLUSTER: u64 = 2;
const MAX_FAT12_CLUSTERS: u64 = 4084;

// An entry's first byte, its attributes, and the bits that put a short name in lower case.
const DELETED: u8 = 0xe5;
const LABEL: u8 = 0x08;
const DIRECTORY: u8 = 0x10;
const PART_OF_A_LONG_NAME: u8 = 0x0f;
const LOWER_CASE_BASE: u8 = 0x08;
const LOWER_CASE_EXTENSION: u8 = 0x10;
/// Where a part of a long name keeps its UTF-16 code units.
const LONG_NAME_UNITS: [usize; 13] = [1, 3, 5, 7, 9, 14, 16, 18, 20, 22, 24, 28, 30];

#[derive(Clone)]
struct Entry {
    name: String,
    kind: Kind,
    /// Zero for an empty file, and for the root of FAT12 and FAT16.
    cluster: u64,
    size: u64,
}

/// By name in lower case.
type Entries = Arc<HashMap<String, Entry>>;

pub struct Fat {
    table: Shared,
    entry_bits: u64,
    /// The root directory of FAT12 and FAT16.
    fixed_root: Shared,
    root_cluster: u64,
    data: Shared,
    cluster_size: u64,
    directories: Mutex<HashMap<u64, Entries>>,
    clusters_read: Budget,
    entries_read: Budget,
}

impl Fat {
    pub fn open(device: &Shared) -> io::Result<Self> {
        let boot = device.bytes(0, SECTOR as usize)?;
        let sector_size = boot.le16(11);
        let cluster_size = sector_size * u64::from(boot[13]);
        let tables = u64::from(boot[16]);
        let size = sector_count(&boot, 19, 32) * sector_size;
        let table_start = boot.le16(14) * sector_size;
        let table_size = sector_count(&boot, 22, 36) * sector_size;
        let root_start = table_start + tables * table_size;
        let root_size = boot.le16(17) * ENTRY_SIZE as u64;
        let data_start = root_start + root_size.next_multiple_of(sector_size.max(1));
        let has_valid_units = sector_size >= SECTOR && cluster_size.is_power_of_two();
        if !has_valid_units || tables == 0 || data_start >= size {
            return Err(bad_geometry());
        }
        // As in Linux, the boot sector's form tells FAT32, and the cluster count tells the others.
        let (entry_bits, root_cluster) = if boot.le16(22) == 0 {
            (32, boot.le32(44))
        } else if (size - data_start) / cluster_size <= MAX_FAT12_CLUSTERS {
            (12, 0)
        } else {
            (16, 0)
        };
        let fat = Self {
            table: slice(device, table_start, table_size).ok_or_else(bad_geometry)?,
            entry_bits,
            fixed_root: slice(device, root_start, root_size).ok_or_else(bad_geometry)?,
            root_cluster,
            data: slice(device, data_start, size - data_start).ok_or_else(bad_geometry)?,
            cluster_size,
            directories: Mutex::default(),
            clusters_read: Budget::new(MAX_CLUSTERS, "clusters to follow"),
            entries_read: Budget::new(MAX_ENTRIES, "directory entries"),
        };
        fat.entries(root_cluster)?;
        Ok(fat)
    }

    /// `None` at the end of a chain.
    fn next(&self, cluster: u64) -> io::Result<Option<u64>> {
        spend(&self.clusters_read, 1)?;
        let bit = cluster * self.entry_bits;
        let length = self.entry_bits.div_ceil(8) as usize;
        let mut bytes = [0; 4];
        self.table.read_at(bit / 8, &mut bytes[..length])?;
        let mask = (1 << self.entry_bits.min(28)) - 1;
        let next = (bytes.le32(0) >> (bit % 8)) & mask;
        // The eight highest values all mark the end.
        Ok((next < mask - 7).then_some(next))
    }

    /// The chain from `first`, which may hold at most `limit` bytes. That also ends a loop.
    fn chain(&self, first: u64, limit: u64) -> io::Result<Chain> {
        let clusters = FIRST_CLUSTER..FIRST_CLUSTER + self.data.size() / self.cluster_size;
        let max_length = limit.min(self.data.size()).div_ceil(self.cluster_size);
        let mut starts = Vec::new();
        let mut next = Some(first);
        while let Some(cluster) = next {
            ensure!(
                clusters.contains(&cluster) && (starts.len() as u64) < max_length,
                "FAT: a chain of clusters is broken"
            );
            starts.push((cluster - FIRST_CLUSTER) * self.cluster_size);
            next = self.next(cluster)?;
        }
        Ok(Chain {
            data: self.data.clone(),
            cluster_size: self.cluster_size,
            size: limit.min(starts.len() as u64 * self.cluster_size),
            starts,
        })
    }

    fn entries(&self, cluster: u64) -> io::Result<Entries> {
        if let Some(entries) = lock(&self.directories).get(&cluster) {
            return Ok(entries.clone());
        }
        let is_fat32 = self.entry_bits == 32;
        let directory: &dyn Device = match cluster {
            0 if !is_fat32 => &*self.fixed_root,
            _ => &self.chain(cluster, MAX_DIRECTORY)?,
        };
        spend(&self.entries_read, directory.size() as usize / ENTRY_SIZE)?;
        let entries = parse_directory(&directory.head(MAX_DIRECTORY as usize)?, is_fat32);
        lock(&self.directories).insert(cluster, entries.clone());
        Ok(entries)
    }

    fn find(&self, path: &str) -> io::Result<Option<Entry>> {
        let mut found = Entry {
            name: String::new(),
            kind: Kind::Directory,
            cluster: self.root_cluster,
            size: 0,
        };
        for name in path.split('/').filter(|name| !name.is_empty()) {
            if found.kind != Kind::Directory {
                return Ok(None);
            }
            match self.entries(found.cluster)?.get(&name.to_lowercase()) {
                Some(entry) => found = entry.clone(),
                None => return Ok(None),
            }
        }
        Ok(Some(found))
    }
}

/// A count has a 16-bit field, and a 32-bit one for when that is zero.
fn sector_count(boot: &[u8], short_at: usize, long_at: usize) -> u64 {
    match boot.le16(short_at) {
        0 => boot.le32(long_at),
        count => count,
    }
}

fn spend(budget: &Budget, amount: usize) -> io::Result<()> {
    budget
        .spend(amount, "the FAT filesystem")
        .map_err(io::Error::other)
}

fn bad_geometry() -> io::Error {
    damaged("the FAT filesystem does not fit its partition")
}

fn parse_directory(bytes: &[u8], is_fat32: bool) -> Entries {
    let mut entries = HashMap::new();
    let mut name_parts = Vec::new();
    for raw in bytes.chunks_exact(ENTRY_SIZE).take_while(|raw| raw[0] != 0) {
        let attributes = raw[11];
        if raw[0] != DELETED && attributes == PART_OF_A_LONG_NAME {
            name_parts.push(raw);
            continue;
        }
        if ![DELETED, b'.'].contains(&raw[0]) && attributes & LABEL == 0 {
            let high_word = if is_fat32 { raw.le16(20) } else { 0 };
            let entry = Entry {
                name: long_name(raw, &name_parts).unwrap_or_else(|| short_name(raw)),
                kind: match attributes & DIRECTORY {
                    0 => Kind::File,
                    _ => Kind::Directory,
                },
                cluster: high_word << 16 | raw.le16(26),
                size: raw.le32(28),
            };
            entries.insert(entry.name.to_lowercase(), entry);
        }
        name_parts.clear();
    }
    Arc::new(entries)
}

/// The parts come before their entry, the last first, each with a checksum of the short name.
fn long_name(raw: &[u8], parts: &[&[u8]]) -> Option<String> {
    let checksum = raw[..11]
        .iter()
        .fold(0_u8, |sum, byte| sum.rotate_right(1).wrapping_add(*byte));
    let own = parts.iter().rev().take_while(|part| part[13] == checksum);
    let units: Vec<_> = own
        .flat_map(|part| LONG_NAME_UNITS.map(|at| part.le16(at) as u16))
        .take_while(|&unit| unit != 0)
        .collect();
    (!units.is_empty()).then(|| String::from_utf16_lossy(&units))
}

fn short_name(raw: &[u8]) -> String {
    let mut base = String::from_utf8_lossy(raw[..8].trim_ascii_end()).into_owned();
    let mut extension = String::from_utf8_lossy(raw[8..11].trim_ascii_end()).into_owned();
    if raw[12] & LOWER_CASE_BASE != 0 {
        base.make_ascii_lowercase();
    }
    if raw[12] & LOWER_CASE_EXTENSION != 0 {
        extension.make_ascii_lowercase();
    }
    if extension.is_empty() {
        return base;
    }
    format!("{base}.{extension}")
}

impl Tree for Fat {
    fn stat(&self, path: &str) -> io::Result<Option<Stat>> {
        let entry = self.find(path)?;
        Ok(entry.map(|entry| Stat::new(entry.kind, entry.size, 0o755)))
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let directory = self.find(path)?.ok_or(io::ErrorKind::NotFound)?;
        let entries = self.entries(directory.cluster)?;
        Ok(entries.values().map(|entry| entry.name.clone()).collect())
    }

    fn read_link(&self, _: &str) -> io::Result<String> {
        Err(io::ErrorKind::InvalidInput.into())
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn Source>> {
        let Entry { cluster, size, .. } = self.find(path)?.ok_or(io::ErrorKind::NotFound)?;
        if size == 0 {
            return Ok(Box::new(io::empty()));
        }
        let chain = self.chain(cluster, size)?;
        ensure!(chain.size >= size, "a file ends before its size");
        Ok(Box::new(Stream::new(Arc::new(chain))))
    }
}

struct Chain {
    data: Shared,
    cluster_size: u64,
    starts: Vec<u64>,
    size: u64,
}

impl Device for Chain {
    fn size(&self) -> u64 {
        self.size
    }

    fn fill(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        by_unit(offset, buffer, self.cluster_size, |index, within, piece| {
            let start = self.starts[index as usize];
            self.data.read_at(start + within, piece)
        })
    }
}
