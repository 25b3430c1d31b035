//! Which kernel GRUB, systemd-boot or shim would start, with which arguments and initramfs.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::efi::{self, Start};
use super::grub::{self, BlsEntry, Menu};
use super::kernels::release_in_file_name;
use super::uki;
use crate::base::budget::Budget;
use crate::base::text::{file_name, glob};
use crate::base::version::natural;
use crate::base::{Evidence, Unreadable};
use crate::image::Image;
use crate::image::conf::{MAX_CONFIG, drop_ins, lines};
use crate::policy::hardware::Cpu;
use crate::topics::startup::facts::boot::{Bootloader, Entry};

/// Of all the entries of a menu together. Each entry gets those of the add-ons again.
const MAX_ARGUMENTS: usize = 200_000;
/// Where a bootloader's paths may start: /boot and the EFI partition are often mounted apart.
const PARTITIONS: [&str; 4] = ["/boot", "", "/boot/efi", "/efi"];

pub fn read(image: &Image, cpu: &Cpu) -> Evidence<Option<Bootloader>> {
    let partition = efi::Partition::read(image);
    let start = partition
        .as_ref()
        .map_err(Unreadable::from)
        .and_then(|it| it.start(image));
    match &start {
        Ok(Some(Start::SystemdBoot)) => return systemd_boot(image, &partition?).map(Some),
        Ok(Some(Start::Unified { path, options })) => {
            let menu = grub::run("blscfg", &BTreeMap::new(), &[efi_entry(path, options)]);
            return from_menu(image, path.clone(), menu).map(Some);
        }
        _ => {}
    }
    let mut menus = Vec::from_iter(grub(image, "/boot/grub", cpu)?);
    if menus.is_empty() {
        menus.extend(grub(image, "/boot/grub2", cpu)?);
    }
    // Often only root may see the EFI partition, and nearly always it leads to the menu in /boot.
    if start.is_err() && !menus.is_empty() {
        return Ok(menus.pop());
    }
    let partition = start.and(partition)?;
    for directory in partition.grub_directories(image)? {
        menus.extend(grub(image, directory, cpu)?);
    }
    if menus.is_empty() && !systemd_boot_entries(image, &partition)?.is_empty() {
        menus.push(systemd_boot(image, &partition)?);
    }
    Ok(menus.into_iter().reduce(Bootloader::or))
}

fn grub(image: &Image, directory: &str, cpu: &Cpu) -> Evidence<Option<Bootloader>> {
    let path = format!("{directory}/grub.cfg");
    let Some(bytes) = image.read(&path, MAX_CONFIG)? else {
        return Ok(None);
    };
    let text = String::from_utf8_lossy(&bytes);
    let mut environment = BTreeMap::new();
    if text.contains("load_env") {
        environment = grub_environment(image, &format!("{directory}/grubenv"))?;
    }
    if let Some(manufacturer) = &cpu.manufacturer {
        environment.insert(grub::CPU_MANUFACTURER.into(), manufacturer.clone());
    }
    let mut entries = Vec::new();
    if text.contains("bls") {
        entries = bls_entries(image, "/boot/loader/entries")?;
    }
    from_menu(image, path, grub::run(&text, &environment, &entries)).map(Some)
}

fn grub_environment(image: &Image, grubenv: &str) -> Evidence<BTreeMap<String, String>> {
    let mut environment = BTreeMap::new();
    // Azure Linux keeps its kernel's name and arguments in files of the same form as grubenv.
    for path in [grubenv, "/boot/mariner.cfg", "/boot/systemd.cfg"] {
        let text = image.read_text_up_to(path, MAX_CONFIG)?.unwrap_or_default();
        let settings = text.lines().filter(|line| !line.starts_with('#'));
        for (name, value) in settings.filter_map(|line| line.split_once('=')) {
            environment.insert(name.into(), value.into());
        }
    }
    // That entry is for one boot only.
    environment.remove("next_entry");
    Ok(environment)
}

fn systemd_boot(image: &Image, partition: &efi::Partition) -> Evidence<Bootloader> {
    let entries = systemd_boot_entries(image, partition)?;
    let settings = efi::MOUNT_POINTS.map(|point| format!("{point}/loader/loader.conf"));
    let mut default = None;
    if let Some(path) = image.first_existing(settings)? {
        let config = image
            .read_text_up_to(&path, MAX_CONFIG)?
            .unwrap_or_default();
        let patterns = lines(&path, &config).filter_map(|(line, _)| line.strip_prefix("default"));
        default = patterns.last().and_then(|pattern| {
            let pattern = entry_id(pattern.trim());
            entries.iter().position(|entry| glob(&pattern, &entry.id))
        });
    }
    let environment = BTreeMap::from([("default".into(), default.unwrap_or(0).to_string())]);
    let places = ["loader/entries", "EFI"]
        .into_iter()
        .cartesian_product(efi::MOUNT_POINTS);
    let path = image.first_existing(places.map(|(name, point)| format!("{point}/{name}")))?;
    let menu = grub::run("blscfg", &environment, &entries);
    from_menu(image, path.unwrap_or_default(), menu)
}

/// The newest first.
fn systemd_boot_entries(image: &Image, partition: &efi::Partition) -> Evidence<Vec<BlsEntry>> {
    let mut entries = Vec::from_iter(partition.unified_images().map(|path| efi_entry(path, "")));
    for point in efi::MOUNT_POINTS {
        entries.extend(bls_entries(image, &format!("{point}/loader/entries"))?);
    }
    entries.sort_by(|a, b| natural(&b.id, &a.id));
    entries.dedup_by(|a, b| a.id == b.id);
    Ok(entries)
}

fn efi_entry(path: &str, options: &str) -> BlsEntry {
    BlsEntry {
        title: file_name(path).into(),
        id: entry_id(file_name(path)),
        linux: format!("chainloader '{path}' {options}"),
        initrd: "initrd".into(),
    }
}

fn entry_id(name: &str) -> String {
    let name = uki::without_boot_counter(name);
    name.trim_end_matches(".conf")
        .trim_end_matches(".efi")
        .into()
}

/// Finds what each entry starts.
fn from_menu(image: &Image, path: String, menu: Result<Menu, String>) -> Evidence<Bootloader> {
    let menu = menu.map_err(|cause| Unreadable::new(&path, cause))?;
    if menu.defaults.is_empty() {
        return Err(Unreadable::new(path, "it has no entry to boot"));
    }
    let mut found = Bootloader {
        path,
        ..Bootloader::default()
    };
    let arguments = Budget::new(MAX_ARGUMENTS, "kernel arguments in one menu");
    for entry in menu.defaults {
        found
            .defaults
            .extend(counted(outcomes(image, entry)?, &arguments, &found.path)?);
    }
    for entry in menu.entries {
        match outcomes(image, entry) {
            // A damaged unified image that nothing starts is no fault.
            Err(cause) if uki::has_efi_name(&cause.path) => {}
            outcomes => found
                .entries
                .extend(counted(outcomes?, &arguments, &found.path)?),
        }
    }
    Ok(found)
}

fn counted(entries: Vec<Entry>, arguments: &Budget, menu: &str) -> Evidence<Vec<Entry>> {
    for entry in &entries {
        arguments.spend(entry.arguments.len() + entry.initrds.len(), menu)?;
    }
    Ok(entries)
}

/// The entry with its release. There are two if Secure Boot decides which arguments it gets.
fn outcomes(image: &Image, mut entry: Entry) -> Evidence<Vec<Entry>> {
    let file = match &entry.kernel {
        Some(kernel) => locate(image, kernel)?,
        None => None,
    };
    if let Some(file) = &file
        && (entry.is_unified || uki::has_efi_name(file))
        && let Some(unified) = uki::read(image, file)?
    {
        return unified_outcomes(image, entry, file, unified);
    }
    if entry.is_unified {
        // It starts some other EFI program.
        return Ok(vec![Entry {
            title: entry.title,
            ..Entry::default()
        }]);
    }
    entry.release = file.map(|file| release_of(&file).into());
    Ok(vec![entry])
}

/// An entry's arguments replace the image's own, unless Secure Boot is on.
fn unified_outcomes(
    image: &Image,
    entry: Entry,
    file: &str,
    unified: uki::Unified,
) -> Evidence<Vec<Entry>> {
    let Some(release) = unified.release else {
        return Err(Unreadable::new(
            file,
            "it does not say which release its kernel is",
        ));
    };
    let mut lines = Vec::from_iter(unified.arguments);
    if lines.is_empty() || !entry.arguments.is_empty() {
        lines.push(entry.arguments.clone());
    }
    let added = uki::added_arguments(image, file, &release)?;
    let outcomes = lines.into_iter().map(|line| {
        let words = line.into_iter().chain(added.clone());
        Entry {
            kernel: Some(file.into()),
            release: Some(release.clone()),
            is_unified: true,
            arguments: words.take_while(|word| word != "--").collect(),
            ..entry.clone()
        }
    });
    Ok(outcomes.collect())
}

/// Boot Loader Specification entries, the newest first.
fn bls_entries(image: &Image, directory: &str) -> Evidence<Vec<BlsEntry>> {
    let mut entries = Vec::new();
    for (path, text) in drop_ins(image, &[directory.into()], ".conf")? {
        let [title, linux, efi, uki, options, initrd] =
            ["title", "linux", "efi", "uki", "options", "initrd"].map(|key| bls_value(&text, key));
        let command = if linux.is_empty() {
            "chainloader"
        } else {
            "linux"
        };
        entries.push(BlsEntry {
            title,
            id: file_name(&path).trim_end_matches(".conf").into(),
            linux: format!("{command} {linux}{efi}{uki} {options}"),
            initrd: format!("initrd {initrd}"),
        });
    }
    entries.sort_by(|a, b| natural(&b.id, &a.id));
    Ok(entries)
}

/// A key may be given several times, and its values add up.
fn bls_value(text: &str, key: &str) -> String {
    text.lines()
        .filter_map(|line| line.trim().strip_prefix(key)?.strip_prefix([' ', '\t']))
        .map(str::trim)
        .join(" ")
}

/// The file that a bootloader's path means, with its links followed.
pub fn locate(image: &Image, path: &str) -> Evidence<Option<String>> {
    let (_device, path) = path.rsplit_once(')').unwrap_or(("", path));
    let mut candidates = Vec::from(PARTITIONS.map(|partition| format!("{partition}/{path}")));
    candidates.push(format!("/boot/{}", file_name(path)));
    match image.first_existing(candidates)? {
        Some(path) => image.resolve(&path),
        None => Ok(None),
    }
}

/// A kernel's file carries the release in its name, or else its directory does.
fn release_of(path: &str) -> &str {
    let directory = path.rsplit('/').nth(1).unwrap_or(path);
    release_in_file_name(file_name(path)).unwrap_or(directory)
}
