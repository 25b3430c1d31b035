//! A host whose KVM or timer fails, which is never held against the image. No such host can be
//! made to order, so a script prints the signs, and then starts the real QEMU with its CPU stopped.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::disk::{Disk, message};
use crate::support::Run;
use crate::support::run::BINARY;

const QEMU: &str = r#"#!/bin/bash
case $* in
*kvm*nbd*) kind=kvm says='KVM internal error. Suberror: 1' ;;
*kvm*pflash*) kind=uefi-probe says=$PROBE_SAYS ;;
*kvm*) kind=bios-probe says='No bootable device' ;;
*) kind=emulated says=$GUEST_SAYS ;;
esac
printf '%s ' $kind >>"$0.log"
echo "$says"
set -- "${@/#kvm/tcg}"
exec /usr/bin/qemu-system-x86_64 -S "${@/#host/max}"
"#;

/// The run, and the kinds of guest that it started.
fn boot(disk: &Disk, probe_says: &str, guest_says: &str) -> (Run, String) {
    let host = tempfile::tempdir().unwrap();
    let programs = host.path().join("bin");
    let qemu = programs.join("qemu-system-x86_64");
    fs::create_dir(&programs).unwrap();
    symlink("/usr/share", host.path().join("share")).unwrap();
    fs::write(&qemu, QEMU).unwrap();
    fs::set_permissions(&qemu, Permissions::from_mode(0o755)).unwrap();
    let flags = ["--boot", "--only", "boot.start", "--format", "json"];
    let command = duct::cmd(BINARY, [&["check", &disk.path], &flags[..]].concat())
        .env("PATH", &programs)
        .env("PROBE_SAYS", probe_says)
        .env("GUEST_SAYS", guest_says)
        .env_remove("IMGVET_KVM");
    let run = Run::of(command);
    (run, fs::read_to_string(qemu.with_extension("log")).unwrap())
}

#[test]
fn a_broken_kvm_gives_way_to_emulation_and_a_starved_timer_is_an_error() {
    let disk = Disk::of("debian13-grub", &["--bios"]);
    let (works, fails) = ("UEFI Interactive Shell", "KVM internal error");
    for (probe, expected) in [
        (fails, "uefi-probe emulated "),
        (works, "uefi-probe kvm emulated "),
    ] {
        let (run, guests) = boot(&disk, probe, "grub rescue>");
        assert_eq!(guests, expected);
        assert!(message(&run, "boot.start", "disk").ends_with("(amd64, BIOS, emulated)"));
    }

    let (run, guests) = boot(&disk, fails, "IO-APIC + timer doesn't work");
    assert_eq!(guests, "uefi-probe emulated emulated emulated ");
    assert!(run.code == 2 && run.stdout.contains("the host is too busy"));
}
