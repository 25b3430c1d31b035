//! What the EFI partition would start. An image has no boot entries in firmware, so that is decided
//! by the default loader, and by the list that shim makes entries from.

use super::uki;
use crate::base::text::{decode, file_name, glob};
use crate::base::version::natural;
use crate::base::{Evidence, Unreadable};
use crate::image::Image;
use crate::image::conf::{MAX_CONFIG, require_small};

/// Where it may be mounted.
pub const MOUNT_POINTS: [&str; 3] = ["/boot", "/boot/efi", "/efi"];
/// Where systemd keeps unified kernel images, and where Ubuntu does.
const UNIFIED: [&str; 2] = ["*/efi/linux/*.efi", "*/kernel.efi-*"];
const MAX_FILES: usize = 2_000;
const MAX_MENUS: usize = 16;

/// The paths of the files in each directory under `EFI`.
pub struct Partition(Vec<String>);

pub enum Start {
    SystemdBoot,
    /// With no bootloader before it.
    Unified {
        path: String,
        options: String,
    },
}

impl Partition {
    pub fn read(image: &Image) -> Evidence<Self> {
        let mut files = Vec::new();
        for top in MOUNT_POINTS.map(|point| format!("{point}/EFI")) {
            for vendor in image.list(&top)? {
                let directory = format!("{top}/{vendor}");
                let names = image.list(&directory)?.into_iter();
                files.extend(names.map(|name| format!("{directory}/{name}")));
                if files.len() > MAX_FILES {
                    let cause = format!("it has more than {MAX_FILES} files");
                    return Err(Unreadable::new(top, cause));
                }
            }
        }
        Ok(Self(files))
    }

    /// FAT ignores case, so the patterns are in lower case.
    fn matching(&self, patterns: &[&str]) -> impl Iterator<Item = &String> {
        self.0.iter().filter(|path| is_one_of(path, patterns))
    }

    /// `None` if it is GRUB, or nothing that is known.
    pub fn start(&self, image: &Image) -> Evidence<Option<Start>> {
        // shim starts whatever has GRUB's name, so Azure Linux gives that name to systemd-boot.
        for path in self.matching(&["*/efi/boot/boot*64.efi", "*/grub*64.efi"]) {
            match uki::open(image, path)? {
                Some(program) if program.is_systemd_boot() => return Ok(Some(Start::SystemdBoot)),
                Some(program) if program.has_kernel() => {
                    let (path, options) = (path.clone(), String::new());
                    return Ok(Some(Start::Unified { path, options }));
                }
                _ => {}
            }
        }
        let mut listed = Vec::new();
        let mut size = 0;
        for list in self.matching(&["*/boot*.csv"]) {
            let bytes = image.read(list, MAX_CONFIG)?.unwrap_or_default();
            size += bytes.len();
            require_small(list, size)?;
            let text = decode(&bytes);
            listed.extend(newest(
                text.lines().filter_map(|line| unified_in(list, line)),
            ));
        }
        Ok(newest(listed.into_iter()).map(|(path, options)| Start::Unified { path, options }))
    }

    pub fn unified_images(&self) -> impl Iterator<Item = &String> {
        self.matching(&UNIFIED)
    }

    /// Those whose grub.cfg has a menu. Most only lead on to the one in /boot.
    pub fn grub_directories(&self, image: &Image) -> Evidence<Vec<&str>> {
        let mut directories = Vec::new();
        for directory in self.0.iter().filter_map(|it| it.strip_suffix("/grub.cfg")) {
            let bytes = image.read(&format!("{directory}/grub.cfg"), MAX_CONFIG)?;
            let text = String::from_utf8_lossy(bytes.as_deref().unwrap_or_default());
            if text.contains("menuentry") || text.contains("blscfg") {
                directories.push(directory);
            }
            if directories.len() > MAX_MENUS {
                let cause = format!("the EFI partition has more than {MAX_MENUS} of GRUB's menus");
                return Err(Unreadable::new(directory, cause));
            }
        }
        Ok(directories)
    }
}

fn newest(listed: impl Iterator<Item = (String, String)>) -> Option<(String, String)> {
    listed.max_by(|a, b| natural(&a.0, &b.0))
}

fn is_one_of(path: &str, patterns: &[&str]) -> bool {
    let path = path.to_ascii_lowercase();
    patterns.iter().any(|pattern| glob(pattern, &path))
}

/// A line of shim's list is `LOADER,LABEL,OPTIONS,DESCRIPTION`, and the options may start with the
/// program that shim is to load. This is that program's path, and the rest of the options.
fn unified_in(list: &str, line: &str) -> Option<(String, String)> {
    let options = line.split(',').nth(2)?.trim();
    let (program, options) = options.split_once(' ').unwrap_or((options, ""));
    let mut path = program.replace('\\', "/");
    if !is_one_of(&path, &["/efi/*"]) {
        let directory = list.strip_suffix(file_name(list))?;
        path = format!("{directory}{}", path.trim_start_matches('/'));
    }
    is_one_of(&path, &UNIFIED).then(|| (path, options.into()))
}
