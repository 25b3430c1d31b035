//! The virtual machine, as QEMU's arguments. It has no NIC and no directory of the host's.

use std::env;
use std::fmt;
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use miette::{bail, miette};

use super::firmware::Firmware;
use crate::policy::profile::Profile;

const MEMORY: &str = "2048";
const SANDBOX: &str = "on,obsolete=deny,elevateprivileges=deny,spawn=deny";

pub struct Platform {
    /// By Debian's name.
    pub arch: &'static str,
    /// By QEMU's name, which is also Rust's.
    qemu_arch: &'static str,
    machine: &'static str,
    emulated_cpu: &'static str,
    /// On Debian and Ubuntu, and on Fedora.
    qemu_packages: [&'static str; 2],
    firmware_packages: [&'static str; 2],
}

const PLATFORMS: [Platform; 2] = [
    Platform {
        arch: "amd64",
        qemu_arch: "x86_64",
        machine: "q35",
        emulated_cpu: "max",
        qemu_packages: ["qemu-system-x86", "qemu-system-x86-core"],
        firmware_packages: ["ovmf", "edk2-ovmf"],
    },
    Platform {
        arch: "arm64",
        qemu_arch: "aarch64",
        machine: "virt",
        // `max` has pointer authentication, which is very slow to emulate.
        emulated_cpu: "neoverse-n1",
        qemu_packages: ["qemu-system-arm", "qemu-system-aarch64-core"],
        firmware_packages: ["qemu-efi-aarch64", "edk2-aarch64"],
    },
];

/// A kind of disk: the module that drives it, and QEMU's device.
#[derive(Clone, Copy)]
pub struct Bus {
    pub module: &'static str,
    device: &'static str,
}

/// In order of preference. Cloud kernels may lack all but the first.
pub const BUSES: [Bus; 2] = [
    Bus {
        module: "nvme",
        device: "nvme",
    },
    Bus {
        module: "virtio_blk",
        device: "virtio-blk-pci",
    },
];

pub struct Machine {
    pub qemu: PathBuf,
    pub has_kvm: bool,
    platform: &'static Platform,
    /// `None` is QEMU's own BIOS.
    firmware: Option<Firmware>,
    secure_boot: bool,
    manufacturer: Option<String>,
}

impl Platform {
    pub fn of(arch: &str) -> miette::Result<&'static Self> {
        match PLATFORMS.iter().find(|platform| platform.arch == arch) {
            Some(platform) => Ok(platform),
            None => bail!("--boot starts amd64 and arm64 disks, and this one is for {arch}"),
        }
    }

    fn firmware(&self, qemu: &Path, secure_boot: bool) -> Option<Firmware> {
        Firmware::find(qemu, self.qemu_arch, self.machine, secure_boot)
    }
}

impl Machine {
    pub fn new(
        platform: &'static Platform,
        has_only_bios: bool,
        profile: &Profile,
    ) -> miette::Result<Self> {
        let name = format!("qemu-system-{}", platform.qemu_arch);
        let qemu = on_path(&name).ok_or_else(|| missing(&name, platform.qemu_packages))?;
        let secure_boot = profile.secure_boot == Some(true);
        let mut firmware = None;
        if !has_only_bios || secure_boot || platform.arch != "amd64" {
            firmware = platform.firmware(&qemu, secure_boot);
            if firmware.is_none() {
                let keys = if secure_boot { " with Secure Boot" } else { "" };
                let what = format!("UEFI firmware{keys} for {}", platform.arch);
                return Err(missing(&what, platform.firmware_packages));
            }
        }
        Ok(Self {
            qemu,
            has_kvm: false,
            platform,
            firmware,
            secure_boot,
            manufacturer: profile.cpu.manufacturer.clone(),
        })
    }

    /// The same machine under KVM, with UEFI even for a disk that boots by BIOS: a BIOS asks so
    /// little of the CPU that it runs where no kernel does.
    pub fn kvm_probe(&self) -> Option<Self> {
        let platform = self.platform;
        if platform.qemu_arch != env::consts::ARCH {
            return None;
        }
        Some(Self {
            qemu: self.qemu.clone(),
            has_kvm: true,
            platform,
            firmware: Some(platform.firmware(&self.qemu, self.secure_boot)?),
            secure_boot: self.secure_boot,
            manufacturer: None,
        })
    }

    /// All but the disks. The console goes to stdout.
    pub fn arguments(&self) -> Vec<String> {
        let Platform {
            machine,
            emulated_cpu,
            ..
        } = self.platform;
        // With two emulated CPUs, a kernel that patches itself crashes now and then.
        let processor = if self.has_kvm {
            "-accel kvm -cpu host -smp 2".into()
        } else {
            format!("-accel tcg -cpu {emulated_cpu} -smp 1")
        };
        let mut arguments = words(&format!(
            "-machine {machine},graphics=off {processor} -m {MEMORY} -sandbox {SANDBOX} \
             -no-user-config -nodefaults -nic none -display none -serial stdio \
             -device virtio-rng-pci"
        ));
        if let Some(firmware) = &self.firmware {
            arguments.extend(flash(firmware));
        }
        if let Some(manufacturer) = &self.manufacturer {
            let table = format!("type=4,manufacturer={}", escaped(manufacturer));
            arguments.extend(["-smbios".into(), table]);
        }
        arguments
    }
}

impl Bus {
    /// Writes to the disk go to an overlay, whose name QEMU removes as soon as it has made it.
    pub fn disks(self, nbd_socket: RawFd, mailbox: RawFd) -> Vec<String> {
        let device = self.device;
        let common = "if=none,format=raw,cache=unsafe,werror=report";
        words(&format!(
            "-drive id=disk,{common},snapshot=on,file.driver=nbd,file.server.type=fd,\
             file.server.str={nbd_socket} -device {device},drive=disk,serial=disk,bootindex=0 \
             -drive id=mailbox,{common},file.locking=off,file.filename=/proc/self/fd/{mailbox} \
             -device {device},drive=mailbox,serial=imgvet"
        ))
    }
}

impl fmt::Display for Machine {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let firmware = match (&self.firmware, self.secure_boot) {
            (None, _) => "BIOS",
            (Some(_), false) => "UEFI",
            (Some(_), true) => "UEFI with Secure Boot",
        };
        let accelerator = if self.has_kvm { "KVM" } else { "emulated" };
        write!(f, "{}, {firmware}, {accelerator}", self.platform.arch)
    }
}

fn flash(firmware: &Firmware) -> Vec<String> {
    let mut arguments = Vec::new();
    for (flash, mode) in [
        (&firmware.mapping.executable, "readonly"),
        (&firmware.mapping.nvram_template, "snapshot"),
    ] {
        let (format, file) = (escaped(&flash.format), escaped(&flash.filename));
        let drive = format!("if=pflash,{mode}=on,format={format},file={file}");
        arguments.extend(["-drive".into(), drive]);
    }
    if firmware.needs_smm() {
        let smm = "-machine smm=on -global driver=cfi.pflash01,property=secure,value=on";
        arguments.extend(words(smm));
    }
    arguments
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(Into::into).collect()
}

/// A single comma would start another option.
fn escaped(value: &str) -> String {
    value.replace(',', ",,")
}

fn on_path(program: &str) -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    let mut files = env::split_paths(&path).map(|directory| directory.join(program));
    files.find(|file| file.is_file())
}

fn missing(what: &str, [debian, fedora]: [&str; 2]) -> miette::Report {
    miette!("--boot needs {what}: install {debian} on Debian and Ubuntu, or {fedora} on Fedora")
}
