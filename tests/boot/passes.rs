//! Disks that boot.

use std::fs;

use serde_json::json;

use crate::disk::{Disk, assert_measured, assert_predicted, message};
use crate::support::run::BINARY;
use crate::support::{Run, real_image, repository};

#[test]
fn an_ordinary_user_boots_a_vhd_and_leaves_nothing_changed() {
    let disk = Disk::debian("");
    let checksum = duct::cmd!("cksum", &disk.path);
    let before = checksum.read().unwrap();
    let (binary, scratch) = (disk.beside("imgvet"), disk.beside("scratch"));
    fs::copy(BINARY, &binary).unwrap();
    let made = duct::cmd!("install", "-d", "-o", "nobody", &scratch).run();
    made.unwrap();

    let user = ["--reuid=nobody", "--regid=nogroup", "--clear-groups"];
    let check = ["check", &disk.path, "--boot", "--format", "json"];
    let command = duct::cmd("setpriv", [&user[..], &[&binary], &check].concat());
    let run = Run::of(command.env("TMPDIR", &scratch));

    run.has_only(&[]);
    assert_eq!(run.report["stages"], json!(["image", "boot"]));
    assert_eq!(message(&run, "boot.modules", "mlx5_ib"), "it loaded");
    assert_eq!(message(&run, "boot.memlock", "login"), "unlimited");
    assert_eq!(run.status("boot.provider", "mlx5"), "pass");
    assert_measured(&run);
    assert_predicted(&run);
    assert_eq!(checksum.read().unwrap(), before);
    assert_eq!(fs::read_dir(scratch).unwrap().count(), 0);
}

#[test]
#[ignore = "boots a guest"]
fn a_compressed_lvm_disk_passes_under_secure_boot_with_its_cloud_agent_held_off() {
    let agent = r"cd etc/systemd/system
        printf '[Service]\nType=oneshot\nExecStart=sleep infinity\n' >waagent.service
        ln -s ../waagent.service multi-user.target.wants/";
    let mut disk = Disk::of("debian13-grub", &["--lvm", "--change", agent]);
    let packed = duct::cmd!("zstd", "-q1", "--rm", &disk.path).run();
    packed.unwrap();
    disk.path += ".zst";
    let profile = disk.profile(json!({"secure_boot": true}));
    let log = disk.beside("console");

    let run = disk.boot(&["--profile", &profile, "--boot-log", &log]);
    run.has_only(&[]);
    assert!(message(&run, "boot.changes", "waagent.service").contains("masked"));
    assert_measured(&run);
    assert_predicted(&run);
    let console = String::from_utf8_lossy(&fs::read(log).unwrap()).into_owned();
    assert!(console.contains("Secure boot enabled"), "{console}");
}

#[test]
#[ignore = "makes the aarch64 release, and boots a guest"]
fn an_arm64_disk_passes_with_the_other_build() {
    let disk = Disk::of("debian13-arm64-booting", &[]);
    let unpack = r#"tar -xf "$(scripts/release aarch64)"/*.tar.gz -C "$0" --strip-components=1"#;
    let unpack = duct::cmd!("sh", "-c", unpack, disk.beside(""));
    unpack.dir(repository()).run().unwrap();

    let run = disk.boot(&["--guest-binary", &disk.beside("bin/imgvet")]);
    run.has_only(&[]);
    assert!(message(&run, "boot.start", "disk").contains("arm64, UEFI"));
    assert_eq!(message(&run, "boot.modules", "mlx5_ib"), "it loaded");
    assert_measured(&run);
    assert_predicted(&run);
}

#[test]
#[ignore = "boots a guest"]
fn an_initramfs_that_has_no_nvme_gets_a_virtio_disk() {
    let change = r"rm boot/initrd.img-*
        printf 'MODULES=list\n' >etc/initramfs-tools/conf.d/few
        printf 'virtio_pci\nvirtio_blk\next4\n' >modules && mv modules etc/initramfs-tools/
        chroot . sh -c 'k=$(ls /lib/modules) && mkinitramfs -o /boot/initrd.img-$k $k'";
    let disk = Disk::debian(change);
    let log = disk.beside("console");
    disk.boot(&["--boot-log", &log]).has_only(&[]);
    let console = String::from_utf8_lossy(&fs::read(log).unwrap()).into_owned();
    assert!(console.contains("[vda]"), "{console}");
}

/// Adds Debian 12's kernel, and puts these lines, which set `default`, before both entries.
fn with_second_kernel(choice: &str) -> Disk {
    let other = real_image("debian12-nvidia");
    let other = other.display();
    let change = format!(
        r#"old=$(basename {other}/lib/modules/*) new=$(basename lib/modules/*)
        cp -al {other}/lib/modules/$old lib/modules/
        cp -al {other}/boot/*-$old boot/
        rm -r lib/modules/$old/updates && depmod -b . $old
        {{ echo '{choice}'; cat boot/grub/grub.cfg; sed "s/$new/$old/" boot/grub/grub.cfg; }} >menu
        mv menu boot/grub/grub.cfg"#
    );
    Disk::of("debian13-grub", &["--bios", "--change", &change])
}

fn booted(run: &Run) -> &str {
    assert_ne!(run.code, 2, "{}", run.stdout);
    let kernel = run.report["target"]["kernel"].as_str().unwrap();
    assert_eq!(run.status("boot.kernel", kernel), "pass");
    kernel
}

#[test]
#[ignore = "boots two guests"]
fn grub_on_a_bios_picks_the_kernel_by_the_profiles_cpu() {
    let disk = with_second_kernel(
        r#"smbios --type 4 --get-string 7 --set maker
        if [ x$maker = xNVIDIA ]; then set default=1; else set default=0; fi"#,
    );
    for (manufacturer, series) in [("NVIDIA", "6.1."), ("Other, Inc.", "6.12.")] {
        let profile = disk.profile(json!({"cpu": {"manufacturer": manufacturer}}));
        let run = disk.boot(&["--profile", &profile]);
        assert!(booted(&run).starts_with(series), "{}", run.stdout);
        assert!(message(&run, "boot.start", "disk").contains("BIOS"));
        assert_predicted(&run);
    }
}

#[test]
#[ignore = "boots a guest"]
fn the_kernel_that_boots_is_judged_where_the_files_point_to_another() {
    // Functions are not followed in the prediction.
    let disk = with_second_kernel("function choose { set default=1; }\nchoose");
    let run = disk.boot(&[]);
    let kernel = booted(&run);
    assert!(kernel.starts_with("6.1."), "{}", run.stdout);
    assert!(message(&run, "boot.kernel", kernel).contains("the files pointed to 6.12."));
    assert_eq!(run.code, 0, "{:?}", run.problems());
}
