//! No wrong pass: each file of a good image is damaged in turn.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::gpu::KERNEL;
use crate::support::run::BINARY;
use crate::support::so::So;
use crate::support::{Root, Run};

/// Files, and the ways in which they may be damaged with the image still passing.
const HARMLESS: &[(&str, &str)] = &[
    // Of these, neither imgvet nor the boot of this stack reads more than the name.
    ("/etc/ld.so.conf", "any"),
    ("/usr/src/*/Makefile", "any"),
    ("/var/lib/dpkg/info/*", "any"),
    ("/var/lib/dkms/*/module/*", "any"),
    ("*/nouveau.ko.zst", "any"),
    ("/usr/lib/modules/*/modules.*", "any"),
    ("*/modules.dep.bin", "none"),
    // Fewer built-in modules and fewer exclusions can only add failures.
    ("*/modules.builtin", "empty cut"),
    ("*/dkms.conf", "empty cut"),
    // The report says that it was not read.
    ("/boot/vmlinuz-*", "unreadable"),
];

fn full_image() -> (Root, Vec<String>) {
    let (root, sharp) = (Root::gpu(), So::new("libsharp_coll.so.8", &["sharp_coll_init"]));
    root.library("/opt/mellanox/sharp/lib/libsharp_coll.so.8", &sharp)
        .library("libnccl-net.so", &So::new("libnccl-net.so", &["ncclNetPlugin"]).needing(sharp))
        .library("/usr/local/cuda/lib64/libcudart.so.13.0.96", &So::new("libcudart.so.13", &["cudaMalloc"]))
        .write("/etc/modprobe.d/nvidia.conf", "options nvidia NVreg_CreateImexChannel0=1\n")
        .write("/var/lib/dpkg/info/rdma-core.list", "/.\n")
        .service("containerd", "LimitMEMLOCK=infinity", true);
    let bom = json!({
        "os": {"id": "ubuntu", "version": "24.04"},
        "kernel": {"package": "linux-azure-nvidia", "min": "6.14"},
        "rdma": {"stack": "inbox"},
        "capabilities": ["peermem", "dmabuf", "data_direct", "sharp"],
        "packages": {"rdma-core": ">= 54"},
        "boot": {
            "modules": ["nvidia_peermem"],
            "module_options": {"nvidia": ["NVreg_CreateImexChannel0=1"]},
            "kernel_arguments": ["iommu.passthrough=1"],
            "services": {"containerd": "enabled"},
        },
    });
    let (bom, profile) =
        (root.document("bom.json", bom), root.document("profile.json", json!({"memlock": "unlimited"})));
    (root, ["--bom", &bom, "--profile", &profile].map(String::from).into())
}

/// Root without its power to read any file is held to the permission bits like anyone else.
fn check_unprivileged(root: &Root, arguments: &[String]) -> Run {
    let path = root.path().display().to_string();
    let check = ["--bounding-set=-dac_override,-dac_read_search", BINARY, "check", &path, "--format", "json"];
    Run::of(duct::cmd("setpriv", check.into_iter().chain(arguments.iter().map(String::as_str))))
}

#[test]
fn no_damage_to_a_file_that_the_verdict_rests_on_leaves_a_pass() {
    let (root, arguments) = full_image();
    check_unprivileged(&root, &arguments).has_only(&[]);
    let files = duct::cmd!("find", root.path(), "-type", "f", "-printf", "/%P\n").read().unwrap();
    let (mut random, mut wrong) = (fastrand::Rng::with_seed(9), Vec::new());
    for file in files.lines() {
        let whole = fs::read(root.at(file)).unwrap();
        let garbage: Vec<_> = std::iter::repeat_with(|| random.u8(..)).take(whole.len().max(2000)).collect();
        let damages =
            [("unreadable", &whole[..]), ("empty", &[]), ("cut", &whole[..whole.len() / 2]), ("garbage", &garbage)];
        for (damage, content) in damages {
            root.write(file, content).chmod(file, if damage == "unreadable" { 0 } else { 0o644 });
            let code = check_unprivileged(&root, &arguments).code;
            let is_harmless =
                HARMLESS.iter().rev().find(|(pattern, _)| wildmatch::WildMatch::new(pattern).matches(file));
            if ![1, 3].contains(&code) && !is_harmless.is_some_and(|(_, ways)| *ways == "any" || ways.contains(damage))
            {
                wrong.push(format!("{file} {damage}: exit code {code}"));
            }
        }
        root.write(file, whole);
    }
    assert!(wrong.is_empty() && files.lines().count() > 40, "{wrong:#?}");
}

#[test]
fn a_directory_that_cannot_be_listed_is_never_taken_for_empty() {
    let (root, arguments) = full_image();
    let directories = [
        "/boot",
        "/etc/modprobe.d",
        "/etc/modules-load.d",
        "/etc/libibverbs.d",
        "/etc/systemd/system",
        "/etc/security/limits.d",
        "/var/lib/dkms",
        "/var/lib/dpkg",
        "/usr/lib/modules",
        "/usr/lib/firmware",
        "/opt",
        "/usr/local",
    ];
    for directory in directories {
        root.chmod(directory, 0);
        assert_eq!(check_unprivileged(&root, &arguments).says("ermission denied").code, 3, "{directory}");
        root.chmod(directory, 0o755);
    }
}

#[test]
fn boot_files_that_only_root_can_read_are_unknown_to_others_and_never_a_failure() {
    let root = Root::gpu();
    root.add_kernel("6.8.0-1065-azure").write(&format!("/boot/System.map-{KERNEL}"), "");
    let lock = |path: &str| fs::set_permissions(root.at(path), fs::Permissions::from_mode(0o000)).unwrap();
    lock(&format!("/boot/vmlinuz-{KERNEL}"));
    lock(&format!("/boot/System.map-{KERNEL}"));
    check_unprivileged(&root, &[]).has_only(&[]);
    lock("/boot/grub/grub.cfg");
    check_unprivileged(&root, &[])
        .has_only(&["unknown kernel.bootloader /boot/grub/grub.cfg"])
        .says("a user who can read it");
    root.check(&[]).has_only(&[]);
}
