//! Boots a disk. All that it makes on the host are files with no name, so however imgvet ends,
//! nothing is left.

mod firmware;
mod machine;
mod mailbox;
mod nbd;
mod orders;
mod plant;
pub mod qemu;
mod watch;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use miette::{IntoDiagnostic, WrapErr, bail, miette};
use object::ReadCache;

use self::machine::{BUSES, Bus, Machine, Platform};
use self::mailbox::Mailbox;
use self::watch::Guest;
use super::facts::Boot;
use crate::base::{Evidence, Unreadable};
use crate::image::Image;
use crate::image::disk::device::Shared;
use crate::topics::Context;
use crate::topics::drivers::read::elf::Elf;

/// The part of a disk's first sector that holds a BIOS bootloader.
const BOOT_CODE: usize = 440;

pub struct Options {
    /// imgvet's build for the guest, if not this one.
    pub binary: Option<PathBuf>,
    /// Takes the whole console.
    pub log: Option<PathBuf>,
    pub timeout: Duration,
}

pub struct Disk<'a> {
    pub file: &'a Shared,
    pub partition: Option<&'a str>,
    pub image: &'a Image,
    /// Whether RDMA is to be measured on it.
    pub measures: bool,
}

/// The outer error is this machine's, and the inner one the image's.
pub fn boot(disk: &Disk, context: &Context, options: &Options) -> miette::Result<Evidence<Boot>> {
    let (binary, binary_arch) = guest_binary(options)?;
    let platform = Platform::of(context.facts.arch().unwrap_or(binary_arch))?;
    if platform.arch != binary_arch {
        let arch = platform.arch;
        bail!(
            "the disk is for {arch}, and the imgvet that would run in it for {binary_arch}: \
             give the {arch} build with --guest-binary"
        );
    }
    let (planted, changes) = match plant::plant(disk.file, disk.partition, disk.image) {
        Ok(planted) => planted,
        Err(cause) => return Ok(Err(cause)),
    };
    let bus = match bus(context) {
        Ok(bus) => bus,
        Err(cause) => return Ok(Err(cause)),
    };
    let has_only_bios = has_only_bios(&planted, context);
    let mut machine = Machine::new(platform, has_only_bios, &context.policy.profile)?;
    let log = options.log.as_deref().map(create_log).transpose()?;
    let mailbox = Mailbox::new(&orders::orders(context, disk.image, disk.measures), binary)
        .into_diagnostic()
        .wrap_err("cannot make the guest's second disk, in TMPDIR or else /var/tmp")?;
    machine.has_kvm = qemu::kvm_works(&machine);
    let mut guest = Guest {
        machine,
        bus,
        disk: planted,
        mailbox,
        timeout: options.timeout,
    };
    let outcome = guest.run(log.as_ref()).into_diagnostic();
    let outcome = outcome.wrap_err("cannot boot the disk")?;
    Ok(Ok(Boot {
        machine: guest.machine.to_string(),
        changes,
        mispredicted: None,
        ending: outcome.ending,
        last_lines: outcome.last_lines,
        answers: outcome.answers,
    }))
}

/// The file, and its architecture.
fn guest_binary(options: &Options) -> miette::Result<(File, &'static str)> {
    let own = Path::new("/proc/self/exe");
    let path = options.binary.as_deref().unwrap_or(own);
    let name = path.display();
    if !path.is_file() {
        bail!("the guest binary {name} is not a file");
    }
    let file = File::open(path).into_diagnostic();
    let file = file.wrap_err_with(|| format!("cannot read the guest binary {name}"))?;
    let arch = match Elf::parse(&ReadCache::new(&file)) {
        Ok(Some(elf)) => elf.arch,
        _ => bail!("the guest binary {name} is not a 64-bit Linux program"),
    };
    Ok((file, arch))
}

fn create_log(path: &Path) -> miette::Result<File> {
    File::create(path).map_err(|error| miette!("cannot write {}: {error}", path.display()))
}

fn has_only_bios(disk: &Shared, context: &Context) -> bool {
    let mut codes = context.facts.disk.iter().flat_map(|disk| &disk.boot_code);
    codes.all(|code| code.efi_programs.is_empty())
        && disk.head(BOOT_CODE).is_ok_and(|it| it != [0; BOOT_CODE])
}

/// A kind of disk that the target kernel can find its root on. An initramfs that was made for one
/// hypervisor may have none that QEMU offers, and that is no fault of the image.
fn bus(context: &Context) -> Evidence<Bus> {
    let (Ok(startup), Ok(drivers), Ok(Some(release))) = (
        context.startup(),
        context.drivers(),
        context.target_release(),
    ) else {
        return Ok(BUSES[0]);
    };
    let (Ok(Some(initramfs)), Some(Ok(tree))) = (&startup.initramfs, drivers.trees.get(release))
    else {
        return Ok(BUSES[0]);
    };
    for bus in BUSES {
        if initramfs.names.contains(bus.module) || tree.builtin.contains(bus.module) {
            return Ok(bus);
        }
    }
    let what = "booting with neither nvme nor virtio_blk";
    let workaround = "add one of these modules to the initramfs";
    Err(Unreadable::unsupported(&initramfs.path, what, workaround))
}
