//! What turns the small GPU image into one for a particular machine.

use serde_json::json;

use super::gpu::{ARCH, DRIVER, KERNEL, NVIDIA, firmware, libcuda, libraries, module, place};
use super::so::So;
use super::{Root, Run};

pub const CHANNEL_OPTION: &str = "/etc/modprobe.d/nvidia-imex.conf";

impl Root {
    pub fn add_fabric_manager(&self) -> &Self {
        self.package("nvidia-fabricmanager", &format!("{DRIVER}-1"))
            .program("/usr/bin/nv-fabricmanager")
            .service("nvidia-fabricmanager", "", true)
    }

    /// As amazon-eks-ami does for B200s.
    pub fn add_nvlsm(&self) -> &Self {
        self.program("/opt/nvidia/nvlsm/sbin/nvlsm")
            .program("/usr/sbin/ibstat")
            .write("/etc/modules-load.d/ib-umad.conf", "ib_umad\n")
            .library(
                "libibumad.so.3.4",
                &So::new("libibumad.so.3", &["umad_init"]),
            )
            .ldconfig()
    }

    /// As AgentBaker does: with a channel, and with its unit left disabled.
    pub fn add_imex(&self) -> &Self {
        self.program("/usr/bin/nvidia-imex")
            .service("nvidia-imex", "", false)
            .write(
                CHANNEL_OPTION,
                "options nvidia NVreg_CreateImexChannel0=1\n",
            )
    }

    /// Leaves the kernel, its headers and the RDMA stack.
    pub fn remove_driver(&self) -> &Self {
        self.purge("nvidia-dkms-580-open")
            .purge("nvidia-imex")
            .remove("/var/lib/dkms")
            .remove(&format!("/usr/src/nvidia-{DRIVER}"))
            .remove("/usr/lib/firmware/nvidia")
            .remove("/etc/modules-load.d/nvidia-peermem.conf")
            .remove(&format!("/usr/lib/modules/{KERNEL}/updates/dkms"));
        for name in ["libcuda", "libnvidia-ml"] {
            self.remove(&format!("{}/{name}.so.{DRIVER}", libraries()))
                .remove(&format!("{}/{name}.so.1", libraries()));
        }
        self.ldconfig().depmod()
    }

    /// Another driver in place of the image's, as NVIDIA's .run installer leaves it with `--dkms`.
    pub fn replace_driver(&self, version: &str, licence: &str) -> &Self {
        self.remove_driver();
        let build = format!("{version}/{KERNEL}/{ARCH}");
        let gsp = format!("nvidia/{version}/gsp_ga10x.bin");
        for name in NVIDIA {
            let mut ko = module(name, KERNEL).info("version", version);
            if name == "nvidia" {
                ko = ko.info("license", licence).info("firmware", &gsp);
            }
            self.module(&place(name), &ko).write(
                &format!("/var/lib/dkms/nvidia/{build}/module/{name}.ko.zst"),
                "",
            );
        }
        self.write(&format!("/usr/lib/firmware/{gsp}"), firmware(version))
            .write(
                &format!("/var/lib/dkms/nvidia/{version}/source/dkms.conf"),
                "AUTOINSTALL=\"yes\"\n",
            )
            .link(
                &format!("/var/lib/dkms/nvidia/kernel-{KERNEL}-{ARCH}"),
                &build,
            )
            .write(
                "/etc/modules-load.d/nvidia-peermem.conf",
                "nvidia-peermem\n",
            )
            .library(&format!("libcuda.so.{version}"), &libcuda())
            .library(
                &format!("libnvidia-ml.so.{version}"),
                &So::new("libnvidia-ml.so.1", &["nvmlInit"]),
            )
            .ldconfig()
            .depmod()
    }

    /// Under a built-in profile, but for the architecture that the tests run on.
    pub fn check_for(&self, profile: &str, arguments: &[&str]) -> Run {
        let profile = self.document("profile.json", json!({ "extends": profile, "arch": ARCH }));
        self.check(&[&["--profile", &profile], arguments].concat())
    }
}
