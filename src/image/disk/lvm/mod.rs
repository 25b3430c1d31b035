//! LVM2's linear volumes, on the physical volumes of one disk.
//!
//! Written here because the crate for it reads one physical volume, and limits neither the size of
//! its metadata nor the nesting.

mod label;
pub mod metadata;

use std::io;
use std::sync::Arc;

use itertools::Itertools;

pub use self::label::{metadata_budget, read as physical_volume};
use self::metadata::{Group, Segment, Volume};
use super::device::{Device, SECTOR, Shared, slice};
use super::error::{damaged, ensure};

const MAX_VOLUMES: usize = 256;

/// What the types of segment that are not read are called, by how their names start.
const REFUSED: &[(&str, &str)] = &[
    ("striped", "a striped LVM volume"),
    ("thin", "a thin LVM volume"),
    ("mirror", "a mirrored LVM volume"),
    ("raid", "an LVM RAID volume"),
    ("cache", "a cached LVM volume"),
    ("writecache", "a cached LVM volume"),
    ("vdo", "an LVM VDO volume"),
];
const OTHER_KIND: &str = "an LVM volume that is not linear";
const MERGING: &str = "an LVM volume that a snapshot is being merged into";
const PARTIAL: &str = "an LVM volume that needs another disk";

pub struct PhysicalVolume {
    /// Without the dashes that the metadata writes it with.
    pub id: String,
    pub device: Shared,
    /// `None` if it is in no group, or leaves the metadata to the others.
    pub group: Option<Group>,
}

pub struct LogicalVolume {
    /// Every path under /dev that udev gives it. The first is `/dev/GROUP/VOLUME`.
    pub paths: Vec<String>,
    /// Or what it is, if that cannot be read.
    pub device: Result<Shared, &'static str>,
}

/// Those that could hold a filesystem.
pub fn logical_volumes(physical: &[PhysicalVolume]) -> io::Result<Vec<LogicalVolume>> {
    let copies = physical.iter().filter_map(|it| it.group.as_ref());
    let newest_first = copies.sorted_by_key(|group| group.seqno).rev();
    let mut volumes = Vec::new();
    for group in newest_first.unique_by(|group| &group.id) {
        for (name, volume) in &group.logical_volumes {
            if !volume.is_visible() || volume.is_pool() {
                continue;
            }
            if volumes.len() == MAX_VOLUMES {
                let message = format!("it has over {MAX_VOLUMES} logical volumes");
                return Err(io::Error::other(message));
            }
            let device = match refusal(group, name, volume) {
                Some(kind) => Err(kind),
                None => join_segments(group, volume, physical)?.ok_or(PARTIAL),
            };
            let paths = paths(group, name, volume);
            volumes.push(LogicalVolume { paths, device });
        }
    }
    Ok(volumes)
}

fn paths(group: &Group, name: &str, volume: &Volume) -> Vec<String> {
    // device-mapper joins the two names with a dash, and so doubles the dashes in them.
    let mapped = [group.name.as_str(), name]
        .map(|part| part.replace('-', "--"))
        .join("-");
    let id = format!("{}{}", group.id, volume.id).replace('-', "");
    vec![
        format!("/dev/{}/{name}", group.name),
        format!("/dev/mapper/{mapped}"),
        format!("/dev/disk/by-id/dm-name-{mapped}"),
        format!("/dev/disk/by-id/dm-uuid-LVM-{id}"),
    ]
}

fn refusal(group: &Group, name: &str, volume: &Volume) -> Option<&'static str> {
    let mut all = group.logical_volumes.values().flat_map(|it| &it.segments);
    if all.any(|segment| segment.is_merging_into(name)) {
        return Some(MERGING);
    }
    let other = volume.segments.iter().find(|it| it.linear().is_none())?;
    let known = REFUSED
        .iter()
        .find(|(kind, _)| other.kind.starts_with(kind));
    Some(known.map_or(OTHER_KIND, |(_, name)| name))
}

/// `None` if a segment lies on a physical volume that is not here.
fn join_segments(
    group: &Group,
    volume: &Volume,
    physical: &[PhysicalVolume],
) -> io::Result<Option<Shared>> {
    let mut joined = Joined::default();
    for segment in volume.segments.iter().sorted_by_key(|it| it.start_extent) {
        ensure!(
            group.bytes(segment.start_extent) == joined.size,
            "the segments of an LVM volume overlap, or leave a gap"
        );
        let Some(piece) = extents(group, segment, physical)? else {
            return Ok(None);
        };
        let start = joined.size;
        joined.size = start.saturating_add(piece.size());
        joined.pieces.push((start, piece));
    }
    Ok(Some(Arc::new(joined)))
}

fn extents(
    group: &Group,
    segment: &Segment,
    physical: &[PhysicalVolume],
) -> io::Result<Option<Shared>> {
    let (name, first) = segment.linear().expect("any other kind was refused");
    let Some(member) = group.physical_volumes.get(name) else {
        return Err(damaged("an LVM volume names no member of its group"));
    };
    let id = member.id.replace('-', "");
    let Some(holder) = physical.iter().find(|it| it.id == id) else {
        return Ok(None);
    };
    let data = member.pe_start.saturating_mul(SECTOR);
    let start = data.saturating_add(group.bytes(first));
    let piece = slice(&holder.device, start, group.bytes(segment.extent_count));
    ensure!(
        piece.is_some(),
        "an LVM volume runs past the end of its physical volume"
    );
    Ok(piece)
}

/// Devices one after another, each with the offset at which it starts.
#[derive(Default)]
struct Joined {
    pieces: Vec<(u64, Shared)>,
    size: u64,
}

impl Device for Joined {
    fn size(&self) -> u64 {
        self.size
    }

    fn fill(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            let next = self.pieces.partition_point(|(start, _)| *start <= offset);
            let (start, piece) = &self.pieces[next - 1];
            let within = offset - start;
            let length = (piece.size() - within).min(buffer.len() as u64);
            let (part, rest) = buffer.split_at_mut(length as usize);
            piece.fill(within, part)?;
            offset += length;
            buffer = rest;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLE: &str = include_str!("../../../../tests/fuzz/seeds/lvm/group.txt");

    /// For each volume of the sample, so changed, its size or why it is refused.
    fn read(from: &str, to: &str) -> io::Result<Vec<Result<u64, &'static str>>> {
        assert!(SAMPLE.contains(from));
        let group = metadata::parse(&SAMPLE.replacen(from, to, 1))?;
        let physical = PhysicalVolume {
            id: "J7YS55R2ycyZyg7Rl5tQsmsFlErfv1bb".into(),
            device: Arc::new(vec![0; 12 << 20]),
            group: Some(group),
        };
        let volumes = logical_volumes(&[physical])?.into_iter();
        Ok(volumes.map(|it| Ok(it.device?.size())).collect())
    }

    #[test]
    fn each_kind_that_is_not_linear_is_refused_on_its_own() {
        let zero = r#"type = "zero""#;
        for (segment, name) in [
            (zero, OTHER_KIND),
            (r#"type = "thin""#, "a thin LVM volume"),
            (r#"type = "raid1""#, "an LVM RAID volume"),
            (
                r#"type = "cache+CACHE_USES_CACHEVOL""#,
                "a cached LVM volume",
            ),
        ] {
            let volumes = read(zero, segment).unwrap();
            assert_eq!(volumes, [Ok(6 << 20), Ok(4 << 20), Err(name)]);
        }
        assert_eq!(read(zero, r#"type = "thin-pool""#).unwrap().len(), 2);
        let merging = r#"type = "snapshot" origin = "b" merging_store = "c""#;
        assert_eq!(read(zero, merging).unwrap()[1], Err(MERGING));
    }

    #[test]
    fn metadata_that_cannot_be_right_is_damage() {
        let nested = "a {".repeat(100_000);
        for (from, to, cause) in [
            ("start_extent = 4", "start_extent = 5", "leave a gap"),
            (r#""pv0", 8"#, r#""pv0", 10"#, "runs past the end"),
            (r#""pv0", 8"#, r#""pv1", 8"#, "no member"),
            ("extent_size = 2048", "", "extent_size"),
            ("physical_volumes {", &nested, "nested"),
        ] {
            let error = read(from, to).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
