//! Partition tables, filesystems, the choice of the root, and fstab.

use std::path::PathBuf;

use crate::make::*;
use crate::support::Root;

const BOOT_UUID: &str = "0a1b2c3d-0000-4000-8000-00000000b007";
const BOOT_PARTUUID: &str = "11223344-5566-7788-99aa-bbccddeeff00";

/// `small_root` with this fstab, and its /boot moved to a filesystem of its own.
fn split(shop: &Workshop, fstab: &str) -> (Root, PathBuf) {
    let root = small_root();
    let boot = shop.ext4(
        &root.at("/boot"),
        16,
        &format!("-L 'my boot' -U {BOOT_UUID}"),
    );
    root.remove("/boot")
        .write("/boot/vmlinuz-9.0.0-hidden", "under the mount")
        .write("/etc/fstab", fstab);
    (root, boot)
}

#[test]
fn each_table_and_filesystem_is_read() {
    let (shop, root) = (Workshop::new(), small_root());
    root.link(
        "/etc/os-release",
        &format!("{}../usr/lib/os-release", "./".repeat(100)),
    );
    for index in 0..600 {
        root.write(
            &format!("/boot/one-of-enough-files-for-an-index-{index}"),
            "",
        );
    }
    let ext4 = shop.ext4(&root.path(), 16, "");
    let indexed = shop.copy(&ext4);
    sh(r#"e2fsck -fyD "$1" || (($? == 1))"#, &[&indexed]);
    let empty = shop.blank(1);
    for disk in [
        shop.partitioned("dos", &[(&empty, "type=82"), (&ext4, "bootable")]),
        shop.partitioned("dos", &[(&empty, "type=5"), (&empty, ""), (&ext4, "")]),
        shop.partitioned(
            "gpt",
            &[
                (&shop.formatted(1, "mkswap"), ""),
                (&shop.xfs(&root.path(), XFS_MIB, ""), ""),
            ],
        ),
        shop.xfs(&root.path(), XFS_MIB, "-m crc=0"),
        shop.xfs(&root.path(), XFS_MIB, "-b size=1024 -n size=8192"),
        shop.ext4(
            &root.path(),
            16,
            "-O ^extent,^64bit,^flex_bg,^has_journal,^metadata_csum",
        ),
        shop.ext4(
            &root.path(),
            64,
            "-b 4096 -O bigalloc,orphan_file,metadata_csum_seed -N 1000",
        ),
        indexed,
        ext4,
    ] {
        println!("{}", disk.display());
        assert_read_aright(&shop.check(disk, &[]));
    }
}

/// dpkg's database spans many clusters, so it stands in for the large files of an EFI partition.
#[test]
fn fat_is_read_in_each_size_and_a_broken_chain_is_unknown() {
    let (shop, root) = (Workshop::new(), small_root());
    root.write(
        "/etc/fstab",
        "LABEL=EFI /var vfat defaults\n/var/A.Directory.of.Kernels /boot none bind\n",
    );
    root.write(
        "/var/a.directory.of.kernels/vmlinuz-6.1.0-47-amd64",
        "a kernel",
    )
    .write("/var/EMPTY", "");
    for index in 0..40 {
        root.write(
            &format!("/var/lib/dpkg/enough-for-several-clusters-{index}"),
            "",
        );
    }
    let sizes = [(1, 12), (8, 16), (40, 32)]
        .map(|(mib, bits)| shop.fat(&root.at("/var"), mib, &format!("-n EFI -s 1 -F {bits}")));
    let rest = shop.ext4(&root.remove("/var").remove("/boot").path(), 4, "");
    for fat in sizes {
        let check = || {
            shop.check(
                shop.partitioned("gpt", &[(&fat, "type=uefi"), (&rest, "")]),
                &[],
            )
        };
        assert_read_aright(&check());
        let sound = std::fs::read(&fat).unwrap();
        let table = u64::from(u16::from_le_bytes([sound[14], sound[15]])) * 512;
        for noise in [0, 3, 0xff] {
            overwrite(&fat, table + 12, &[noise; 400]);
            assert!(matches!(check().code, 2 | 3), "{noise}");
        }
    }
}

#[test]
fn boot_is_joined_however_fstab_names_it() {
    let shop = Workshop::new();
    for source in [
        &format!("UUID={BOOT_UUID}"),
        r"LABEL=my\040boot",
        r"/dev/disk/by-label/my\x20boot",
        &format!("PARTUUID={BOOT_PARTUUID}"),
        "PARTLABEL=\"kernels\"",
        "/dev/sda1",
    ] {
        let (root, boot) = split(&shop, &format!("{source} /boot/ ext4 defaults 0 2\n"));
        let fields = format!("uuid={BOOT_PARTUUID}, name=kernels");
        let disk = shop.partitioned(
            "gpt",
            &[(&boot, &fields), (&shop.ext4(&root.path(), 4, ""), "")],
        );
        println!("{source}");
        assert_read_aright(&shop.check(disk, &[]));
    }
    let (root, boot) = split(&shop, "PARTUUID=0badcafe-02 /boot ext4 defaults");
    let disk = shop.partitioned(
        "dos\nlabel-id: 0x0badcafe",
        &[(&shop.ext4(&root.path(), 4, ""), ""), (&boot, "")],
    );
    assert_read_aright(&shop.check(disk, &[]));
}

#[test]
fn mounts_nest_follow_links_and_bind() {
    let shop = Workshop::new();
    let fstab = "/data/state/packages /var/lib/dpkg none bind\nLABEL=state /data/state xfs defaults\n\
                 LABEL=usr /to-usr ext4 defaults\n/dev/sda4 /boot ext4 defaults\ntmpfs /tmp tmpfs defaults\n\
                 /dev/sdb1 /mnt auto nofail\n/dev/sdc1 /usr/lib auto noauto\n";
    let (root, boot) = split(&shop, fstab);
    let state = shop.fresh_path();
    sh(
        r#"mkdir "$2"; mv "$1" "$2/packages""#,
        &[&root.at("/var/lib/dpkg"), &state],
    );
    let (state, usr) = (
        shop.xfs(&state, XFS_MIB, "-L state"),
        shop.ext4(&root.at("/usr"), 4, "-L usr"),
    );
    root.remove("/usr/lib").link("/to-usr", "/usr");
    let disk = shop.partitioned(
        "gpt",
        &[
            (&shop.ext4(&root.path(), 4, ""), ""),
            (&state, ""),
            (&usr, ""),
            (&boot, ""),
        ],
    );
    assert_read_aright(&shop.check(disk, &[]));
}

#[test]
fn what_lies_under_a_missing_mount_is_unknown_and_not_absent() {
    let (shop, root) = (Workshop::new(), small_root());
    root.write("/etc/fstab", "LABEL=var /var ext4 defaults\n");
    let run = shop.check(shop.ext4(&root.path(), 4, ""), &[]);
    run.has_only(&[
        "warn disk.mounts /var",
        "unknown packages.version /var/lib/dpkg/status",
    ]);
    run.says("fstab mounts LABEL=var at /var: it is not on this disk");
}

#[test]
fn a_damaged_partition_that_fstab_mounts_is_unknown_even_if_nothing_is_read_from_it() {
    let (shop, root) = (Workshop::new(), small_root());
    root.write("/etc/fstab", "LABEL=home /home ext4 defaults\n");
    let root = shop.ext4(&root.path(), 4, "");
    let home = shop.formatted(16, "mke2fs -t ext4 -L home");
    let with_home = || shop.check(shop.partitioned("gpt", &[(&root, ""), (&home, "")]), &[]);
    assert_read_aright(&with_home());
    shop.check(
        shop.partitioned("gpt", &[(&root, ""), (&home, ""), (&home, "")]),
        &[],
    )
    .says("have that name");
    overwrite(&home, 1024 + 0x30, b"junk");
    with_home()
        .has_only(&["unknown disk.mounts /home"])
        .says("checksum");
    overwrite(&home, 1024, &[0; 1024]);
    with_home()
        .has_only(&["unknown disk.mounts /home"])
        .says("partition 2 (no known filesystem)");
}

#[test]
fn two_roots_need_a_choice() {
    let (shop, other) = (Workshop::new(), small_root());
    other.package("rdma-core", "44.0-2");
    let (old, new) = (
        shop.ext4(&other.path(), 4, "-L old"),
        shop.ext4(&small_root().path(), 4, "-L new"),
    );
    let disk = shop.partitioned(
        "gpt",
        &[
            (&old, ""),
            (&new, "name=b"),
            (&shop.formatted(4, "mke2fs"), ""),
        ],
    );
    shop.check(&disk, &[]).is_error(
        r#"partition 1 (ext4, "old"), partition 2 (ext4, "new"); choose with --partition"#,
    );
    for name in ["2", "new", "LABEL=new", "PARTLABEL=b"] {
        assert_read_aright(&shop.check(&disk, &["--partition", name]));
    }
    shop.check(&disk, &["--partition", "1"])
        .has_only(&["fail packages.version rdma-core"]);
    shop.check(&disk, &["--partition", "3"])
        .is_error("not the root of an image");
    shop.check(&disk, &["--partition", "4"])
        .is_error("--partition 4 names none of: partition 1");
    shop.check(other.path(), &["--partition", "1"])
        .is_error("--partition is for a disk");
}

#[test]
fn encryption_and_refused_features_are_named_with_the_way_round() {
    let (shop, root) = (Workshop::new(), small_root());
    let luks = shop.formatted(
        4,
        "printf x | cryptsetup -q luksFormat --type luks1 --pbkdf-force-iterations 1000",
    );
    let boot = shop.ext4(&root.at("/boot"), 4, "");
    for (filesystem, name) in [
        (&luks, "LUKS encryption is not supported"),
        (
            &shop.ext4(&root.path(), 4, "-O inline_data"),
            "ext4 with the feature inline_data is not supported",
        ),
        (
            &shop.ext4(&root.path(), 4, "-O meta_bg,^resize_inode"),
            "ext4 with the feature meta_bg is not supported",
        ),
        (
            &shop.xfs(&root.path(), XFS_MIB, "-n version=ci"),
            "XFS with the feature",
        ),
    ] {
        let disk = shop.partitioned("gpt", &[(&boot, ""), (filesystem, "")]);
        shop.check(disk, &[])
            .is_error("partition 2")
            .is_error(name)
            .is_error("guestmount");
    }

    // A rescue system beside the real root must not be judged in its place.
    let disk = shop.partitioned("gpt", &[(&shop.ext4(&root.path(), 4, ""), ""), (&luks, "")]);
    shop.check(&disk, &[])
        .is_error("so might partition 2 (LUKS encryption)")
        .is_error("--partition 1");
    assert_read_aright(&shop.check(&disk, &["--partition", "1"]));

    root.write("/etc/fstab", "/dev/mapper/secret-var /var xfs defaults\n");
    let disk = shop.partitioned("gpt", &[(&shop.ext4(&root.path(), 4, ""), ""), (&luks, "")]);
    let run = shop.check(disk, &["--partition", "1"]);
    run.has_only(&["unknown packages.version /var/lib/dpkg/status"])
        .says("LUKS encryption is not supported")
        .says("use the workaround");
}

#[test]
fn what_lies_under_an_overlay_is_unknown_and_has_a_workaround() {
    let (shop, root) = (Workshop::new(), small_root());
    let bound = "overlay /data overlay defaults\n/data/var /var none bind\n";
    for fstab in ["overlay /var overlay defaults\n", bound] {
        root.write("/etc/fstab", fstab);
        shop.check(shop.ext4(&root.path(), 4, ""), &[])
            .has_only(&["unknown packages.version /var/lib/dpkg/status"])
            .says("an overlay is not supported")
            .says("use the workaround");
    }
}

#[test]
fn a_dirty_journal_is_replayed() {
    let (shop, root) = (Workshop::new(), small_root());
    root.write("/usr/lib/os-release", "ID=before\n");
    let disk = shop.ext4(&root.path(), 16, "-b 4096");
    shop.check(&disk, &[]).has_only(&["fail os.release os"]);
    let mut block = b"ID=debian\n".to_vec();
    block.resize(4096, 0);
    let script = r#"block=$(debugfs -R 'bmap /usr/lib/os-release 0' "$1")
        printf 'journal_open -c -v 3\njournal_write -b %s %s\njournal_close\n' "$block" "$2" | debugfs -w -f - "$1""#;
    sh(script, &[&disk, &shop.file(block)]);
    assert_read_aright(&shop.check(&disk, &[]));
}

#[test]
fn an_efi_partition_that_fstab_leaves_out_is_read_at_efi() {
    let (shop, root) = (Workshop::new(), Root::gpu());
    let grub = root.at("/boot/efi/EFI/redhat");
    let script = r#"mkdir -p "$1"; mv "$2/grub.cfg" "$1""#;
    sh(script, &[&grub, &root.at("/boot/grub")]);
    let efi = shop.fat(&root.at("/boot/efi"), 1, "");
    let filesystem = shop.ext4(&root.remove("/boot/efi").path(), 16, "");
    let disk = shop.partitioned("gpt", &[(&efi, "type=uefi"), (&filesystem, "")]);
    let run = check(disk, &[]);
    let finding = run
        .has_only(&[])
        .finding("kernel.bootloader", crate::support::gpu::KERNEL);
    assert_eq!(finding["evidence"][0], "/efi/EFI/redhat/grub.cfg");
}

#[test]
fn fat_directories_count_together() {
    let (shop, root) = (Workshop::new(), Root::gpu());
    root.remove("/boot/grub");
    // Each takes a cluster of 64 KiB, which has room for 2,048 entries.
    for number in 0..500 {
        std::fs::create_dir_all(root.at(&format!("/boot/efi/EFI/{number}"))).unwrap();
    }
    let efi = shop.fat(&root.at("/boot/efi"), 40, "-s 128");
    let filesystem = shop.ext4(&root.remove("/boot/efi").path(), 16, "");
    let disk = shop.partitioned("gpt", &[(&efi, "type=uefi"), (&filesystem, "")]);
    let run = check(disk, &[]);
    assert_eq!(run.says("more than 1000000 directory entries").code, 3);
}
