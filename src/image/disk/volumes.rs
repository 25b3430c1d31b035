//! The partitions and logical volumes of a disk with their filesystems, and which of them is the root.

use std::sync::Arc;
use std::{fmt, io};

use itertools::Itertools;

use super::MOUNT_IT;
use super::device::{SECTOR, Shared};
use super::error::{ensure, prefixed};
use super::ext4::Ext4;
use super::fat::Fat;
use super::fstab::Selector;
use super::lvm::{self, LogicalVolume};
use super::mounts::{Mounts, looks_like_a_root};
use super::partitions::{self, Partition};
use super::signature::{self, Content, Signature};
use super::xfs::Xfs;
use crate::base::sync::side_by_side;
use crate::base::unsupported;
use crate::image::Tree;

/// A volume's files, or why they cannot be read.
pub type Filesystem = io::Result<Arc<dyn Tree>>;

pub struct Volume {
    place: Place,
    pub size: u64,
    pub signature: Signature,
    filesystem: Filesystem,
}

enum Place {
    Partition(Partition),
    /// A logical volume's paths.
    Logical(Vec<String>),
}

impl Volume {
    fn open(place: Place, device: &Shared) -> io::Result<Self> {
        let signature = signature::read(device)?;
        Ok(Self {
            place,
            size: device.size(),
            filesystem: open_filesystem(signature.content, device),
            signature,
        })
    }

    fn of_partition(partition: &Partition) -> io::Result<Self> {
        Self::open(Place::Partition(partition.clone()), &partition.device)
    }

    fn of_logical_volume(volume: &LogicalVolume) -> io::Result<Self> {
        let place = Place::Logical(volume.paths.clone());
        match volume.device {
            Ok(ref device) => Self::open(place, device),
            Err(kind) => Ok(Self {
                place,
                size: 0,
                signature: Signature::opaque(kind),
                filesystem: Err(unsupported(kind, MOUNT_IT)),
            }),
        }
    }

    /// What `--partition` would call it.
    pub fn name(&self) -> String {
        match &self.place {
            Place::Partition(partition) => partition.number.to_string(),
            Place::Logical(paths) => paths[0].clone(),
        }
    }

    pub fn is(&self, selector: &Selector) -> bool {
        use Selector::{Label, Number, PartitionLabel, PartitionUuid, Path, Uuid};
        match (selector, &self.place) {
            (Uuid("") | Label("") | PartitionUuid("") | PartitionLabel(""), _) => false,
            (Uuid(uuid), _) => self.signature.uuid.eq_ignore_ascii_case(uuid),
            (Label(label), _) => self.signature.label == *label,
            (PartitionUuid(uuid), Place::Partition(it)) => it.uuid.eq_ignore_ascii_case(uuid),
            (PartitionLabel(label), Place::Partition(it)) => it.label == *label,
            (Number(number), Place::Partition(it)) => it.number == *number,
            (Path(path), Place::Logical(paths)) => paths.iter().any(|it| it == path),
            _ => false,
        }
    }

    pub fn tree(&self) -> Filesystem {
        let tree = self.filesystem.as_ref().cloned();
        tree.map_err(|error| prefixed(format!("{self}:"), error))
    }

    /// An error means that it might.
    fn holds_a_root(&self) -> io::Result<bool> {
        use Content::{Fat, Lvm, Other, Unknown};
        if let Fat | Lvm | Other(_) | Unknown = self.signature.content {
            return Ok(false);
        }
        looks_like_a_root(self.tree()?).map_err(|error| prefixed(format!("{self}:"), &error))
    }
}

fn open_filesystem(content: Content, device: &Shared) -> Filesystem {
    match content {
        Content::Ext4 => Ok(Arc::new(Ext4::open(device)?)),
        Content::Xfs => Ok(Arc::new(Xfs::open(device)?)),
        Content::Fat => Ok(Arc::new(Fat::open(device)?)),
        Content::Lvm => Err(io::Error::other("name one of its logical volumes")),
        Content::Opaque(name) | Content::Other(name) => Err(unsupported(name, MOUNT_IT)),
        Content::Unknown => Err(io::Error::other(
            "it is empty, damaged or of an unknown kind",
        )),
    }
}

impl fmt::Display for Volume {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut partition_label = "";
        match &self.place {
            Place::Partition(Partition { number: 0, .. }) => write!(f, "the whole disk")?,
            Place::Partition(partition) => {
                partition_label = &partition.label;
                write!(f, "partition {}", partition.number)?;
            }
            Place::Logical(paths) => write!(f, "{}", paths[0])?,
        }
        let content = self.signature.content.name();
        match (self.signature.label.as_str(), partition_label) {
            ("", "") => write!(f, " ({content})"),
            ("", label) | (label, _) => write!(f, " ({content}, {label:?})"),
        }
    }
}

/// Empty if the disk has neither a partition table nor a filesystem.
pub fn read(disk: &Shared) -> io::Result<Vec<Volume>> {
    let mut volumes = match partitions::read(disk)? {
        Some(partitions) => side_by_side(&partitions, Volume::of_partition)
            .into_iter()
            .try_collect()?,
        None => {
            let whole = Volume::of_partition(&Partition {
                number: 0,
                uuid: String::new(),
                label: String::new(),
                device: disk.clone(),
            })?;
            if whole.signature.content == Content::Unknown {
                return Ok(Vec::new());
            }
            vec![whole]
        }
    };
    let size = disk.size();
    ensure!(
        volumes.is_empty() || size.is_multiple_of(SECTOR),
        "its size, {size} bytes, is not a whole number of sectors"
    );
    for volume in side_by_side(&logical_volumes(&mut volumes)?, Volume::of_logical_volume) {
        volumes.push(volume?);
    }
    Ok(volumes)
}

/// A physical volume that cannot be read becomes opaque: anything might be inside it.
fn logical_volumes(volumes: &mut [Volume]) -> io::Result<Vec<LogicalVolume>> {
    let budget = lvm::metadata_budget();
    let mut physical = Vec::new();
    for volume in volumes {
        if let (Content::Lvm, Place::Partition(partition)) =
            (volume.signature.content, &volume.place)
        {
            match lvm::physical_volume(&partition.device, &budget) {
                Ok(member) => physical.push(member),
                Err(error) => {
                    volume.signature = Signature::opaque(Content::Lvm.name());
                    volume.filesystem = Err(error);
                }
            }
        }
    }
    lvm::logical_volumes(&physical)
}

/// The root that `--partition` names.
pub fn choose(volumes: &[Volume], name: &str) -> io::Result<Mounts> {
    let selector = match name.parse() {
        Ok(number) => Selector::Number(number),
        Err(_) => Selector::parse(name).unwrap_or(Selector::Label(name)),
    };
    let named: Vec<_> = volumes.iter().filter(|it| it.is(&selector)).collect();
    let problem = match named[..] {
        [root] => return Mounts::join(root, volumes),
        [] => format!("none of: {}", volumes.iter().join(", ")),
        _ => format!("each of: {}; give a number", named.iter().join(", ")),
    };
    let message = format!("--partition {name} names {problem}");
    Err(io::Error::other(message))
}

/// The one root. A partition that cannot be read might be the real one, and leaves the choice open.
pub fn find_root(volumes: &[Volume]) -> io::Result<Mounts> {
    let mut roots = Vec::new();
    let mut unreadable = Vec::new();
    for (volume, holds_a_root) in volumes
        .iter()
        .zip(side_by_side(volumes, Volume::holds_a_root))
    {
        match holds_a_root {
            Ok(true) => roots.push(volume),
            Ok(false) => {}
            Err(error) => unreadable.push((volume, error)),
        }
    }
    let message = match roots[..] {
        [root] => {
            let mounts = Mounts::join(root, volumes)?;
            let Some((_, other)) = unreadable.iter().find(|(it, _)| !mounts.uses(it)) else {
                return Ok(mounts);
            };
            format!(
                "{root} holds a root, but so might {other}; \
                 if the first is the one, pass --partition {}",
                root.name()
            )
        }
        [] => {
            if let Some((_, error)) = unreadable.into_iter().next() {
                return Err(error);
            }
            let volumes = volumes.iter().join(", ");
            format!("no root filesystem, with an os-release or an fstab, in: {volumes}")
        }
        _ => {
            let roots = roots.iter().join(", ");
            format!("there is a root in each of: {roots}; choose with --partition")
        }
    };
    Err(io::Error::other(message))
}
