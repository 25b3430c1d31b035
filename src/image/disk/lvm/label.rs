//! A physical volume's label, and the areas that hold its group's metadata.

use std::io;

use crc::{Algorithm, CRC_32_JAMCRC, Crc};

use super::{PhysicalVolume, metadata};
use crate::base::budget::Budget;
use crate::base::units::Size;
use crate::base::unsupported;
use crate::image::disk::MOUNT_IT;
use crate::image::disk::device::{SECTOR, Shared};
use crate::image::disk::error::{damaged, ensure};
use crate::image::disk::fields::Fields;

/// The label is in one of this many first sectors.
const LABEL_SECTORS: usize = 4;
const AREA_MAGIC: &[u8] = b" LVM2 x[5A%r0N*>";
/// The flag of an area whose text is no longer kept up to date.
const IGNORED: u64 = 1;
/// The size of a whole area, unless pvcreate was told otherwise.
const MAX_TEXT: u64 = 1 << 20;

static CHECKSUM: Crc<u32> = Crc::<u32>::new(&Algorithm {
    init: 0xf597_a6cf_u32.reverse_bits(),
    ..CRC_32_JAMCRC
});

/// For all the physical volumes of a disk, each of which has its own copy.
pub fn metadata_budget() -> Budget {
    Budget::new(16 * MAX_TEXT as usize, "bytes of LVM's metadata")
}

pub fn read(device: &Shared, budget: &Budget) -> io::Result<PhysicalVolume> {
    let head = device.head(LABEL_SECTORS * SECTOR as usize)?;
    let mut sectors = head.chunks_exact(SECTOR as usize);
    let label = sectors.find(|sector| sector.has(0, b"LABELONE"));
    let Some(label) = label.filter(|label| checksum(&label[20..]) == label.le32(16)) else {
        return Err(damaged("the checksum of LVM's label is wrong"));
    };
    let header = label.get(label.le32(20) as usize..).unwrap_or_default();
    let mut text = None;
    for area in metadata_areas(header) {
        text = committed_text(device, area)?;
        if text.is_some() {
            break;
        }
    }
    let spent = budget.spend(text.as_ref().map_or(0, Vec::len), "a physical volume");
    spent.map_err(io::Error::other)?;
    let group = text.map(|text| metadata::parse(&String::from_utf8_lossy(&text)));
    Ok(PhysicalVolume {
        id: header.name::<32>(0),
        device: device.clone(),
        group: group.transpose()?,
    })
}

/// Where they start. The header lists the data areas and then these, and ends each list with zeros.
fn metadata_areas(header: &[u8]) -> impl Iterator<Item = u64> {
    let starts = (40..header.len()).step_by(16).map(|at| header.le64(at));
    let after_data = starts.skip_while(|&start| start != 0).skip(1);
    after_data.take_while(|&start| start != 0)
}

/// An area is a ring of texts, after a sector that says which of them counts.
fn committed_text(device: &Shared, area: u64) -> io::Result<Option<Vec<u8>>> {
    let header = device.bytes(area, SECTOR as usize)?;
    ensure!(
        header.has(4, AREA_MAGIC) && checksum(&header[4..]) == header.le32(0),
        "the header of LVM's metadata is not valid"
    );
    let (area_size, offset, length) = (header.le64(32), header.le64(40), header.le64(48));
    if offset == 0 || header.le32(60) & IGNORED != 0 {
        return Ok(None);
    }
    if length > MAX_TEXT {
        let what = format!("LVM metadata of over {}", Size(MAX_TEXT));
        return Err(unsupported(what, MOUNT_IT));
    }
    let before_wrap = length.min(area_size.saturating_sub(offset));
    let mut text = device.bytes(area.saturating_add(offset), before_wrap as usize)?;
    text.extend(device.bytes(area + SECTOR, (length - before_wrap) as usize)?);
    ensure!(
        checksum(&text) == header.le32(56),
        "the checksum of LVM's metadata is wrong"
    );
    Ok(Some(text))
}

fn checksum(bytes: &[u8]) -> u64 {
    CHECKSUM.checksum(bytes).into()
}
