//! The driver stack of a real kernel, laid out as RHEL lays it out.

use std::fs;

use serde_json::{Value, json};

use super::fixture::*;
use crate::containers::judgement;
use crate::make::*;
use crate::support::{Run, real_image, repository};

struct Shaped {
    alma: Alma,
    release: String,
    bom: Value,
}

impl Shaped {
    fn new(image: &str, packages: &[&str], capabilities: &[&str]) -> Self {
        let alma = Alma::new();
        let script = repository().join("tests/artefact/rpm/reshape.sh");
        let release = sh(r#""$@""#, &[&script, &real_image(image), &alma.path()]).trim().to_owned();
        let version = release.trim_end_matches(".x86_64");
        alma.rpm("-e --justdb kernel kernel-core nvidia-driver nvidia-driver-libs nvidia-fabric-manager");
        alma.install(&[&[format!("kernel {version}").as_str(), &format!("kernel-core {version}")], packages].concat());
        alma.write("/etc/security/limits.d/rdma.conf", "* - memlock unlimited\n");
        let bom = json!({
            "os": { "id": "almalinux", "version": "9.4", "arch": "x86_64" }, "rdma": { "stack": "inbox" },
            "kernel": { "package": "kernel", "pin": version }, "capabilities": capabilities,
            "boot": { "kernel_arguments": ["iommu.passthrough=1"] },
        });
        Self { alma, release, bom }
    }

    fn check(&self) -> Run {
        self.alma.check_bom(self.bom.clone())
    }

    fn modules(&self, path: &str) -> String {
        format!("/usr/lib/modules/{}/{path}", self.release)
    }

    /// Asserts that the root on XFS, with /boot apart, in a VHD, is judged as the directory is.
    fn assert_same_on_a_disk(self) {
        let Self { alma, .. } = &self;
        let (directory, shop) = (self.check(), &alma.shop);
        let boot = shop.xfs(&alma.at("/boot"), XFS_MIB, "-L boot");
        alma.remove("/boot").write("/etc/fstab", "LABEL=root / xfs defaults\nLABEL=boot /boot xfs defaults\n");
        let raw = shop.partitioned("gpt", &[(&boot, ""), (&shop.xfs(&alma.path(), XFS_MIB, "-L root"), "")]);
        let run = check(shop.convert(&raw, FIXED_VHD), &["--bom", &alma.document("bom.json", self.bom.clone())]);
        assert_eq!(judgement(&run), judgement(&directory));
    }
}

#[test]
fn a_root_shaped_like_rhel_passes_until_one_thing_is_broken() {
    let shaped = Shaped::new("debian13", &[], &["data_direct"]);
    let Shaped { alma, release, .. } = &shaped;
    let run = shaped.check();
    println!("{}", run.stdout);
    run.has_only(&[]);
    shaped.assert_same_on_a_disk();
}

#[test]
#[ignore = "needs NVIDIA's DKMS build"]
fn so_does_one_with_nvidias_driver_in_extra() {
    let shaped = Shaped::new("debian12-peermem", &["dkms 3.2-1.el9"], &["peermem", "dmabuf"]);
    let run = shaped.check();
    run.has_only(&[]);
    shaped.assert_same_on_a_disk();
}
