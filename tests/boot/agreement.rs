//! What the image stage predicts of real modules, beside what their kernel does.

use std::collections::BTreeSet;

use serde_json::json;

use crate::disk::{Disk, assert_predicted, message, own_status};
use crate::support::{Run, real_image};

/// The modules that the guest's kernel refused. No prediction was overruled.
fn refused(run: &Run) -> BTreeSet<&str> {
    assert_eq!(run.status("boot.start", "disk"), "pass", "{}", run.stdout);
    assert_predicted(run);
    let tried = run.findings().iter();
    let tried = tried.filter(|finding| finding["check"] == "boot.modules");
    let refused = tried.filter(|finding| !matches!(own_status(finding), "pass" | "skip"));
    refused.map(|it| it["subject"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "builds modules of our own, and boots them twice"]
fn the_kernel_refuses_the_modules_that_were_predicted() {
    let disk = Disk::of("debian13-modules", &[]);
    let run = disk.boot(&[]);
    let broken = "own_abi_ own_opts own_orphan own_prop own_stale own_unversioned";
    assert_eq!(refused(&run), broken.split(' ').collect());
    assert!(message(&run, "boot.modules", "own_stale").contains("disagrees about version"));

    let profile = disk.profile(json!({"secure_boot": true}));
    let run = disk.boot(&["--profile", &profile]);
    assert!(refused(&run).contains("own_exporter"));
    let unsigned = run.finding("boot.modules", "own_exporter");
    assert!(unsigned.to_string().contains("Key was rejected by service"));
    assert_eq!(unsigned["follows"]["check"], "modules.signature");
    assert_eq!(run.code, 1);
}

#[test]
#[ignore = "builds NVIDIA's driver, and boots it"]
fn nvidias_driver_links() {
    let run = Disk::of("debian12-booting", &[]).boot(&["--require", "peermem"]);
    assert_eq!(refused(&run), [].into());
    assert!(message(&run, "boot.modules", "nvidia").contains("it linked"));
    for name in ["nvidia_uvm", "nvidia_peermem"] {
        assert!(message(&run, "boot.modules", name).contains("links to all but nvidia"));
    }
}

#[test]
#[ignore = "builds NVIDIA's driver, and boots it"]
fn a_mismatched_crc_in_peermem_shows_without_a_gpu() {
    let change = r"perl -0777 -pi -e 's/(?s)(.)(.{7}ib_register_peer_memory_client\0{20})/~$1 . $2/e' \
        lib/modules/*/updates/dkms/*-peermem.ko";
    let disk = Disk::of("debian12-booting", &["--change", change]);
    let run = disk.boot(&["--require", "peermem"]);
    assert_eq!(refused(&run), ["nvidia_peermem"].into());
    let cause = "disagrees about version of symbol ib_register_peer_memory_client";
    assert!(message(&run, "boot.modules", "nvidia_peermem").contains(cause));
    assert_eq!(run.code, 1);
}

#[test]
#[ignore = "builds NVIDIA's driver, and boots it"]
fn a_stub_peermem_still_fails_though_the_boot_cannot_load_it() {
    let stub = real_image("debian12-nvidia").join("lib/modules/*/updates/dkms/*-peermem.ko");
    let change = format!(
        "cp --remove-destination {} lib/modules/*/updates/dkms/ && depmod -b . $(ls lib/modules)",
        stub.display()
    );
    let run = Disk::of("debian12-booting", &["--change", &change]).boot(&["--require", "peermem"]);
    assert_eq!(refused(&run), [].into());
    let kernel = run.report["target"]["kernel"].as_str().unwrap();
    assert_eq!((run.status("peermem.build", kernel), run.code), ("fail", 1));
}

#[test]
#[ignore = "builds NVIDIA's driver, and boots what is left of it"]
fn a_driver_that_dkms_could_not_build_is_missing_at_boot_too() {
    let disk = Disk::of("debian13-nvidia", &[]);
    let profile = disk.profile(json!({"boot": {"modules": ["nvidia"]}}));
    let run = disk.boot(&["--profile", &profile]);
    assert_eq!(refused(&run), ["nvidia"].into());
    let failures = run.problems().into_iter();
    let failures = Vec::from_iter(failures.filter(|it| !it.starts_with("warn")));
    assert!(failures.len() == 1 && failures[0].starts_with("fail dkms.build"));
}

/// OFED's layout, after these shell commands have run in its root.
fn ofed(change: &str) -> Run {
    let change = format!(
        "ln -s /lib/systemd/systemd sbin/init
        echo nvidia-peermem >etc/modules-load.d/peermem.conf
        {change}"
    );
    Disk::of("debian12-ofed", &["--change", &change]).boot(&[])
}

#[test]
#[ignore = "builds NVIDIA's driver, and boots it"]
fn ofeds_modules_load_and_those_that_it_displaces_do_not() {
    let run = ofed("echo nvme-rdma >etc/modules-load.d/nvme.conf");
    assert_eq!(refused(&run), ["nvme_rdma"].into());
    assert_eq!(message(&run, "boot.modules", "mlx_compat"), "it loaded");
    assert_eq!(run.code, 0, "{:?}", run.problems());
}

#[test]
#[ignore = "builds NVIDIA's driver, and boots it"]
fn peermem_does_not_link_once_ofed_is_purged() {
    let run = ofed(
        "rm -r var/log && mkdir var/log
        unshare --mount --root=. sh -c 'mount -t proc proc /proc && mount -t devtmpfs dev /dev &&
            dpkg --purge mlnx-ofed-kernel-dkms mlnx-ofed-kernel-utils >/dev/null'",
    );
    assert_eq!(refused(&run), ["nvidia_peermem"].into());
    assert_eq!(run.code, 1);
}
