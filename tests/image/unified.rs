//! Unified kernel images made by objcopy from systemd's real stub, and GRUB on the EFI partition.

use std::fs;

use memchr::memmem;
use object::Object;
use serde_json::json;

use crate::of_kernel;
use crate::support::gpu::{KERNEL, grub_entry};
use crate::support::{Root, Run, real_image};

const OTHER: &str = "6.8.0-1065-azure";
const ESP: &str = "/boot/efi/EFI";
const GRUB: &str = "/boot/grub/grub.cfg";

fn systemd(name: &str) -> String {
    let arch = if cfg!(target_arch = "aarch64") {
        "aa64"
    } else {
        "x64"
    };
    format!("/usr/lib/systemd/boot/efi/{}", name.replace('*', arch))
}

/// The stub with these sections added after its own.
fn program(root: &Root, sections: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let stub = systemd("linux*.efi.stub");
    let bytes = fs::read(&stub).unwrap();
    let base = object::File::parse(&*bytes)
        .unwrap()
        .relative_address_base();
    let mut arguments = Vec::new();
    for ((name, content), number) in sections.iter().zip(1..) {
        let address = base + (number << 26);
        let file = root.beside(name, content);
        arguments.push(format!("--add-section={name}={file}"));
        arguments.push(format!("--change-section-vma={name}={address}"));
    }
    let output = root.beside("program", "");
    arguments.extend([stub, output.clone()]);
    duct::cmd("objcopy", arguments).run().unwrap();
    fs::read(output).unwrap()
}

/// Moves a kernel and its initramfs into one image, and gives that.
fn unify(root: &Root, release: &str, arguments: Option<&str>) -> Vec<u8> {
    let mut sections = Vec::from_iter(arguments.map(|it| (".cmdline", it.into())));
    for (name, file) in [(".linux", "vmlinuz"), (".initrd", "initrd.img")] {
        let path = format!("/boot/{file}-{release}");
        sections.push((name, fs::read(root.at(&path)).unwrap()));
        root.remove(&path);
    }
    program(root, &sections)
}

fn uki_path(release: &str) -> String {
    format!("{ESP}/Linux/vmlinuz-uki-{release}.efi")
}

/// As Azure Linux's confidential images: systemd-boot under GRUB's name, and a grub.cfg left over.
fn confidential(arguments: &str) -> Root {
    let root = Root::gpu();
    let loader = fs::read(systemd("systemd-boot*.efi")).unwrap();
    root.write(&format!("{ESP}/BOOT/grubx64.efi"), loader)
        .write("/usr/bin/dracut", "")
        .write(&uki_path(KERNEL), unify(&root, KERNEL, Some(arguments)));
    root
}

fn wanting_quiet(root: &Root) -> Run {
    let bom = root.document("bom.json", json!({"boot": {"kernel_arguments": ["quiet"]}}));
    root.check(&["--bom", &bom, "--kernel", KERNEL])
}

#[track_caller]
fn assert_all_is_read(root: &Root) {
    let run = wanting_quiet(root);
    run.has_only(&[]);
    for check in ["kernel.files", "kernel.bootloader", "kernel.initramfs"] {
        assert_eq!(run.status(check, KERNEL), "pass", "{check}");
    }
    assert_eq!(run.status("modules.initramfs", "mlx5_core"), "pass");
}

#[test]
fn the_arguments_are_the_images_own_and_its_addons() {
    assert_all_is_read(&confidential("ro quiet\n"));
    let root = confidential("ro -- quiet");
    wanting_quiet(&root)
        .has_only(&["fail kernel.arguments quiet"])
        .says("unified kernel image");

    let root = confidential("ro");
    let addon = format!("{}.extra.d/a.addon.efi", uki_path(KERNEL));
    let quiet = (".cmdline", b"quiet".to_vec());
    root.write(
        &addon,
        program(&root, &[quiet.clone(), (".uname", OTHER.into())]),
    );
    wanting_quiet(&root).has_only(&["fail kernel.arguments quiet"]);
    assert_all_is_read(root.write(&addon, program(&root, &[quiet])));
}

#[test]
fn the_initramfs_inside_is_judged() {
    let root = Root::gpu();
    let settings = "/etc/modprobe.d/nouveau.conf";
    root.write(settings, "")
        .initramfs()
        .write(settings, "blacklist nouveau\n");
    let plain = root.check(&[]).problems();
    root.remove(GRUB)
        .write(&uki_path(KERNEL), unify(&root, KERNEL, None));
    let run = root.check(&[]);
    assert_eq!(run.problems(), plain);
    assert_eq!(run.problems(), ["fail nvidia.nouveau nouveau"]);
}

#[test]
fn systemd_boot_starts_the_newest_image_or_the_one_in_its_settings() {
    let root = confidential("quiet");
    root.add_kernel(OTHER)
        .initramfs_for(OTHER, "zstd")
        .write(&uki_path(OTHER), unify(&root, OTHER, None));
    assert_all_is_read(&root);
    let settings = format!("default vmlinuz-uki-{OTHER}.efi\n");
    wanting_quiet(root.write("/boot/efi/loader/loader.conf", settings))
        .has_only(&[&of_kernel("fail kernel.bootloader")])
        .says(&format!("always starts {OTHER}"));
}

#[test]
fn shim_or_grub_can_start_an_image_and_give_it_arguments() {
    let root = Root::gpu();
    let name = format!("kernel.efi-{KERNEL}");
    root.write(&format!("{ESP}/ubuntu/{name}"), unify(&root, KERNEL, None));
    let entry = format!("menuentry a {{\nchainloader /EFI/ubuntu/{name} ro quiet\n}}\n");
    assert_all_is_read(root.write(GRUB, entry));

    // As nullboot writes it.
    let line = format!("shimx64.efi,Ubuntu,\\{name} ro quiet ,Ubuntu's entry\n");
    let list = Vec::from_iter(line.encode_utf16().flat_map(u16::to_le_bytes));
    root.remove(GRUB)
        .write(&format!("{ESP}/ubuntu/BOOTX64.CSV"), list);
    assert_all_is_read(&root);
}

#[test]
fn secure_boot_decides_between_an_entrys_arguments_and_the_images() {
    let root = confidential("ro");
    let entry = format!("efi /EFI/Linux/vmlinuz-uki-{KERNEL}.efi\noptions quiet\n");
    root.write("/boot/efi/loader/entries/own.conf", entry)
        .write("/boot/efi/loader/loader.conf", "default own.conf\n");
    wanting_quiet(&root).has_only(&["warn kernel.arguments quiet"]);
}

#[test]
fn an_image_that_is_cut_short_or_damaged_never_passes() {
    let root = confidential("quiet");
    let whole = fs::read(root.at(&uki_path(KERNEL))).unwrap();
    let mut damaged = Vec::from([0, 100, 1000, whole.len() / 2].map(|end| whole[..end].to_vec()));
    let [kernel, initramfs] = ["HdrS", "070701"].map(|mark| memmem::rfind(&whole, mark.as_bytes()));
    let section = memmem::find(&whole, b".linux");
    // objcopy can leave a dead copy of the PE header before the one that this offset names.
    let header = Some(whole[0x3c].into());
    for at in [kernel, initramfs, section, header] {
        let mut bytes = whole.clone();
        bytes[at.unwrap()] = b'?';
        damaged.push(bytes);
    }
    for (index, bytes) in damaged.iter().enumerate() {
        let run = wanting_quiet(root.write(&uki_path(KERNEL), bytes));
        assert!(matches!(run.code, 1 | 3), "{index}: {}", run.stdout);
    }
    wanting_quiet(root.write(&uki_path(KERNEL), &whole[..whole.len() / 2])).says("cut short");
}

#[test]
fn a_real_kernel_in_an_image_says_its_release_and_gives_the_same_findings() {
    let root = Root::debian();
    let real = real_image("debian13").join(".");
    duct::cmd!("cp", "-a", "--remove-destination", real, root.path())
        .run()
        .unwrap();
    let plain = root.check(&[]);
    let release = plain.report["target"]["kernel"].as_str().unwrap();
    root.write(
        &format!("{ESP}/BOOT/BOOTX64.EFI"),
        unify(&root, release, None),
    );
    let run = root.check(&[]);
    assert_eq!(run.problems(), plain.problems());
    assert_eq!(run.status("kernel.bootloader", release), "pass");
    let [ours, theirs] = [&run, &plain].map(|run| run.finding("kernel.initramfs", release));
    assert_eq!(ours["message"], theirs["message"]);
}

#[test]
fn grub_on_the_efi_partition_is_read_with_its_own_environment() {
    let root = Root::gpu();
    let entry =
        format!("linux /vmlinuz-{KERNEL}\ninitrd /initrd.img-{KERNEL}\noptions $kernelopts\n");
    root.remove(GRUB)
        .write("/boot/loader/entries/a.conf", entry)
        .write(&format!("{ESP}/redhat/grub.cfg"), "load_env\nblscfg\n")
        .write(&format!("{ESP}/redhat/grubenv"), "kernelopts=ro quiet\n");
    assert_all_is_read(&root);

    // A disk for both kinds of firmware has two menus, and only the machine decides between them.
    assert_all_is_read(root.write(GRUB, grub_entry(KERNEL, "quiet")));
    wanting_quiet(root.write(GRUB, grub_entry(KERNEL, "")))
        .has_only(&["warn kernel.arguments quiet"])
        .says("redhat/grub.cfg");
    root.write(
        &format!("{ESP}/redhat/grub.cfg"),
        "configfile $prefix/grub.cfg\n",
    );
    wanting_quiet(&root).has_only(&["fail kernel.arguments quiet"]);
}
