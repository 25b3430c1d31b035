use crate::support::Root;
use crate::support::gpu::{KERNEL, module, place};
use crate::support::ko::Ko;
use crate::{in_modules, of_kernel};

const FILE: &str = "/boot/initrd.img-6.14.0-1003-azure-nvidia";

/// Adds an archive of these paths of the root to the initramfs, which the kernel unpacks over what
/// is before it.
pub fn append<'a>(root: &'a Root, paths: &str) -> &'a Root {
    let script = format!("find {paths} | cpio --quiet -o -H newc | gzip >>.{FILE}");
    duct::cmd!("sh", "-c", script)
        .dir(root.path())
        .run()
        .unwrap();
    root
}

#[test]
fn a_module_added_after_the_initramfs_was_made_fails_in_every_compression() {
    for compressor in [
        "cat",
        "gzip",
        "zstd",
        "xz --check=crc32",
        "lzma",
        "lz4 -l",
        "lz4",
    ] {
        let root = Root::gpu();
        root.initramfs_for(KERNEL, compressor)
            .check(&[])
            .has_only(&[]);
        root.module(
            "updates/mlx5_core.ko",
            &module("mlx5_core", KERNEL).info("version", "25.07"),
        )
        .depmod();
        root.check(&[])
            .has_only(&["fail modules.initramfs mlx5_core"])
            .says("update-initramfs -c -k 6.14");
        root.initramfs_for(KERNEL, compressor)
            .check(&[])
            .has_only(&[]);
    }
}

#[test]
fn a_copy_that_is_only_packed_or_signed_otherwise_is_the_same() {
    let root = Root::gpu();
    root.module(
        "updates/mlx5_core.ko.xz",
        &Ko {
            signer: None,
            ..module("mlx5_core", KERNEL)
        },
    )
    .depmod();
    root.check(&[]).has_only(&[]);
}

#[test]
fn ofed_that_was_removed_stays_in_the_initramfs() {
    let (root, with_ofed) = (Root::gpu(), Root::gpu());
    root.write(
        FILE,
        std::fs::read(with_ofed.install_ofed().at(FILE)).unwrap(),
    );
    let run = root.check(&[]);
    run.has_only(&["fail modules.initramfs ib_core"])
        .says(", OFED")
        .says("so it is with mlx5_core, mlx5_ib, mlx_compat");
    let last = run.finding("modules.initramfs", "mlx_compat");
    assert_eq!(last["follows"]["subject"], "ib_core");
    assert!(last["message"].to_string().contains("no longer has"));
}

#[test]
fn it_must_exist_and_be_for_that_kernel_unless_the_image_boots_without() {
    let (root, missing) = (Root::gpu(), of_kernel("fail kernel.initramfs"));
    root.add_kernel("6.8.0-1-azure")
        .link(FILE, "initrd.img-6.8.0-1-azure")
        .check(&[])
        .has_only(&[&missing])
        .says("for 6.8.0");
    root.remove(FILE).check(&[]).has_only(&[&missing]);
    root.edit("/boot/grub/grub.cfg", &format!("initrd {FILE}"), "")
        .check(&[])
        .has_only(&[]);
    root.remove("/boot/grub").check(&[]).has_only(&[]);
    root.write("/usr/bin/dracut", "")
        .check(&[])
        .has_only(&[&missing])
        .says("dracut --force");
}

#[test]
fn nova_only_warns() {
    let root = Root::gpu();
    root.module("kernel/gpu/nova-core.ko", &module("nova_core", KERNEL))
        .depmod();
    root.check(&[]).has_only(&["warn nvidia.nouveau nova_core"]);
    root.append(&in_modules("modules.builtin"), "kernel/gpu/nova-core.ko\n")
        .check(&[])
        .has_only(&["warn nvidia.nouveau nova_core"])
        .says("has nova as a module");
}

#[test]
fn nouveau_must_be_stopped_in_the_root_and_in_the_initramfs() {
    const RULE: &str = "/etc/modprobe.d/nouveau.conf";
    let root = Root::gpu();
    for rule in ["install nouveau /bin/false", "options nouveau modeset=0"] {
        root.write(RULE, rule).initramfs().check(&[]).has_only(&[]);
    }
    for rule in [
        "",
        "options nouveau modeset=1",
        "alias nouveau off",
        "blacklist nouveau\r\n",
    ] {
        root.write(RULE, rule)
            .initramfs()
            .check(&[])
            .has_only(&["fail nvidia.nouveau nouveau"])
            .says("from the root");
    }
    root.write(RULE, "blacklist nouveau\n")
        .check(&[])
        .has_only(&["fail nvidia.nouveau nouveau"])
        .says("from the initramfs");
    root.edit(
        "/boot/grub/grub.cfg",
        " ro ",
        " rd.driver.blacklist=nouveau ",
    )
    .check(&[])
    .says("from the initramfs");
    append(
        root.write("/usr/lib/dracut/modules.txt", ""),
        "usr/lib/dracut",
    )
    .check(&[])
    .has_only(&[]);
    root.remove(RULE)
        .edit(
            "/boot/grub/grub.cfg",
            "rd.driver.blacklist=",
            "modprobe.blacklist=a,",
        )
        .check(&[])
        .has_only(&[]);
    root.append(&in_modules("modules.builtin"), "kernel/gpu/nouveau.ko\n")
        .check(&[])
        .says("from the kernel itself");
    root.edit(
        "/boot/grub/grub.cfg",
        "modprobe.blacklist=a,nouveau",
        "nouveau.modeset=0",
    )
    .check(&[])
    .has_only(&[]);
}

#[test]
fn a_rule_behind_links_counts_in_the_initramfs_if_the_file_is_there_too() {
    let root = Root::gpu();
    root.write("/etc/nvidia/rules.conf", "blacklist nouveau\n")
        .link("/etc/alternatives/rules.conf", "/etc/nvidia/rules.conf")
        .link("/etc/modprobe.d/nouveau.conf", "../alternatives/rules.conf");
    root.initramfs()
        .check(&[])
        .has_only(&["fail nvidia.nouveau nouveau"])
        .says("from the initramfs");
    append(&root, "etc/alternatives etc/nvidia")
        .check(&[])
        .has_only(&[]);
}

#[test]
fn a_rule_in_etc_hides_one_of_its_name_in_the_initramfs_too() {
    const OWN: &str = "/etc/modprobe.d/nouveau.conf";
    let root = Root::gpu();
    root.write("/usr/lib/modprobe.d/nouveau.conf", "blacklist nouveau\n")
        .write(OWN, "")
        .initramfs()
        .remove(OWN);
    append(&root, "usr/lib/modprobe.d")
        .check(&[])
        .has_only(&["fail nvidia.nouveau nouveau"]);
    append(root.initramfs(), "usr/lib/modprobe.d")
        .check(&[])
        .has_only(&[]);
}

#[test]
fn microcode_alone_is_no_initramfs() {
    let root = Root::gpu();
    root.write(FILE, "")
        .write("/kernel/x86/microcode/GenuineIntel.bin", "code");
    append(&root, "kernel")
        .check(&[])
        .has_only(&[&of_kernel("fail kernel.initramfs")])
        .says("no /init");
    append(root.write("/init", "#!/bin/sh"), "init")
        .check(&[])
        .has_only(&[]);

    let root = Root::gpu();
    append(root.write(FILE, ""), "etc/os-release");
    std::fs::rename(root.at(FILE), root.at("/boot/ucode.img")).unwrap();
    root.edit("/boot/grub/grub.cfg", FILE, "/boot/ucode.img")
        .check(&[])
        .has_only(&[]);
}

#[test]
fn the_initramfs_is_found_between_microcode_and_an_overlay() {
    let root = Root::gpu();
    root.edit(
        "/boot/grub/grub.cfg",
        FILE,
        &format!("/boot/ucode.img {FILE} /boot/overlay.img"),
    );
    root.module(
        "updates/mlx5_core.ko",
        &module("mlx5_core", KERNEL).info("version", "25.07"),
    )
    .depmod();
    root.check(&[])
        .has_only(&["fail modules.initramfs mlx5_core"]);
}

#[test]
fn an_index_or_a_module_that_is_empty_inside_the_initramfs_is_unknown() {
    for (file, cause) in [
        ("modules.dep.bin", "not an index"),
        (&place("mlx5_core"), "not an ELF file"),
    ] {
        let (root, path) = (Root::gpu(), in_modules(file));
        let whole = std::fs::read(root.at(&path)).unwrap();
        assert_eq!(
            root.write(&path, "")
                .initramfs()
                .write(&path, whole)
                .check(&[])
                .says(cause)
                .code,
            3
        );
    }
}

#[test]
fn a_hard_link_inside_the_initramfs_is_not_an_empty_file() {
    let root = Root::gpu();
    std::fs::hard_link(root.at(&in_modules(&place("mlx5_core"))), root.at("/twin")).unwrap();
    append(&root, &format!(".{} twin", in_modules(&place("mlx5_core"))))
        .check(&[])
        .has_only(&[]);
}

#[test]
fn nomodeset_stops_nouveau() {
    let root = Root::gpu();
    root.remove("/etc/modprobe.d/nouveau.conf")
        .check(&[])
        .has_only(&["fail nvidia.nouveau nouveau"]);
    root.edit("/boot/grub/grub.cfg", " ro ", " ro nomodeset ")
        .check(&[])
        .has_only(&[]);
}

#[test]
fn the_report_says_why_there_is_no_initramfs_to_read() {
    let root = Root::gpu();
    let why = || root.check(&[]).finding("kernel.initramfs", KERNEL)["message"].clone();
    root.remove(FILE).remove("/boot/grub");
    assert_eq!(why(), "the image boots without one");
    root.remove(&format!("/boot/vmlinuz-{KERNEL}"))
        .write(&format!("/usr/lib/linux/efi/kernel.efi-{KERNEL}"), "MZ");
    root.check(&[]).says("it is not a unified kernel image");
}

#[test]
fn a_fallback_kernel_with_an_empty_or_missing_initramfs_warns() {
    let (root, path) = (Root::gpu(), "/boot/initrd.img-6.8.0-1065-azure");
    root.add_kernel("6.8.0-1065-azure").check(&[]).has_only(&[]);
    let warning = ["warn kernel.initramfs 6.8.0-1065-azure"];
    root.write(path, "")
        .check(&[])
        .has_only(&warning)
        .says(path);
    root.remove(path).check(&[]).has_only(&warning);
}
