//! A profile with GPUs: the driver, its fit to the model, and what rebuilds it.

use serde_json::json;

use crate::support::gpu::{DRIVER, KERNEL, firmware, grub_entry, libraries};
use crate::support::so::So;
use crate::support::{Root, Run, imgvet};
use crate::{in_modules, of_kernel};

const OPEN: &str = "Dual MIT/GPL";
const PROPRIETARY: &str = "NVIDIA";

fn for_model(root: &Root, model: &str) -> Run {
    root.check_profile(json!({ "gpus": { "model": model } }))
}

#[test]
fn an_image_with_no_driver_fails_once_and_is_told_of_the_flag() {
    let root = Root::gpu();
    root.remove_driver().check(&[]).has_only(&[]);
    for profile in [
        "azure-nd-h100-v5",
        "azure-nd-gb300-v6",
        "hgx-b200",
        "two-port",
    ] {
        root.check_for(profile, &[])
            .has_only(&["fail gpu.driver nvidia"])
            .says("--gpu-driver at-boot");
    }
    root.check_profile(json!({ "extends": "two-port", "gpus": { "count": 0 } }))
        .has_only(&[]);
}

#[test]
fn libcuda_is_required_only_for_gpus_or_a_capability() {
    let root = Root::gpu();
    root.remove(&format!("{}/libcuda.so.{DRIVER}", libraries()))
        .remove(&format!("{}/libcuda.so.1", libraries()))
        .ldconfig();
    for_model(&root, "H100").has_only(&["fail gpu.driver libcuda"]);
    root.check(&[]).has_only(&["fail nvidia.version libcuda"]);
    root.remove("/etc/modules-load.d/nvidia-peermem.conf")
        .check(&["--only", "gpu.*,nvidia.*"])
        .has_only(&["warn nvidia.version libcuda"]);
}

#[test]
fn nvml_is_missed_on_gpus_and_required_for_nccl() {
    let root = Root::gpu();
    root.add_fabric_manager()
        .remove(&format!("{}/libnvidia-ml.so.{DRIVER}", libraries()))
        .remove(&format!("{}/libnvidia-ml.so.1", libraries()))
        .ldconfig();
    root.check(&[]).has_only(&[]);
    for_model(&root, "H100").has_only(&["warn nvidia.version libnvidia-ml"]);
    root.check_for("azure-nd-h100-v5", &[])
        .has_only(&["fail nvidia.version libnvidia-ml"]);
}

#[test]
fn a_driver_that_dkms_did_not_build_is_one_failure() {
    let root = Root::gpu();
    root.remove(&format!("/var/lib/dkms/nvidia/{DRIVER}/{KERNEL}"))
        .remove(&in_modules("updates"))
        .depmod();
    for_model(&root, "H100").has_only(&["fail dkms.build nvidia"]);
}

#[test]
fn each_model_takes_only_the_drivers_that_know_it() {
    const OLD: &[&str] = &["fail gpu.model version"];
    const OTHER_KIND: &[&str] = &["fail gpu.model modules"];
    for (version, licence, models) in [
        (
            "470.256.02",
            PROPRIETARY,
            [("A100", &[][..]), ("H100", OLD), ("L4", OLD)],
        ),
        (
            "535.274.02",
            OPEN,
            [("H200", &[]), ("GH200", &[]), ("B200", OLD)],
        ),
        (
            "550.163.01",
            OPEN,
            [("H200", &[]), ("B200", OLD), ("V100", OTHER_KIND)],
        ),
        (
            "580.65.06",
            OPEN,
            [
                ("GB200", &[]),
                ("T4", &[]),
                ("GB300", &["warn gpu.model version"]),
            ],
        ),
        (
            DRIVER,
            PROPRIETARY,
            [("V100", &[]), ("B200", OTHER_KIND), ("GH200", OTHER_KIND)],
        ),
        (
            "590.48.01",
            PROPRIETARY,
            [("V100", OLD), ("H100", &[]), ("L40S", &[])],
        ),
    ] {
        let root = Root::gpu();
        root.replace_driver(version, licence);
        for (model, problems) in models {
            for_model(&root, model).has_only(problems);
        }
    }
    for_model(&Root::gpu(), "V100").says("not supported by open nvidia.ko");
}

#[test]
fn only_the_models_own_firmware_counts() {
    let root = Root::gpu();
    let turing = format!("nvidia/{DRIVER}/gsp_tu10x.bin");
    root.rebuild("nvidia", |mut ko| {
        ko.info.push(("firmware".into(), turing.clone()));
        ko
    });
    for_model(&root, "H100").has_only(&[]);
    for_model(&root, "A100").has_only(&["fail nvidia.firmware gsp"]);
    root.write(&format!("/usr/lib/firmware/{turing}"), firmware(DRIVER));
    for_model(&root, "A100").has_only(&[]);

    let root = Root::gpu();
    root.replace_driver(DRIVER, PROPRIETARY)
        .remove("/usr/lib/firmware/nvidia");
    for_model(&root, "V100").has_only(&[]);
    for_model(&root, "T4").has_only(&["warn nvidia.firmware gsp"]);
}

#[test]
fn cuda_13_has_no_code_for_volta() {
    let root = Root::gpu();
    root.replace_driver(DRIVER, PROPRIETARY).library(
        "/usr/local/cuda/lib64/libcudart.so.13.0.96",
        &So::new("libcudart.so.13", &["cudaMalloc"]),
    );
    for_model(&root, "V100").has_only(&["warn gpu.model toolkit"]);
    for_model(&root, "T4").has_only(&[]);
}

#[test]
fn a_list_of_packages_can_rule_a_driver_out() {
    let root = Root::debian();
    let check = |lines: &str, profile: &str| {
        let list = root.beside("list", format!("dpkg\t1.22\n{lines}"));
        imgvet([
            "check",
            &list,
            "--format",
            "json",
            "--profile",
            profile,
            "--only",
            "gpu.*",
        ])
    };
    let open = "nvidia-dkms-580-open\t580.105.08-1\n";
    let manager = "nvidia-fabricmanager\t580.105.08-1\n";
    check("", "azure-nd-h100-v5").has_only(&["unknown gpu.driver nvidia"]);
    check(open, "azure-nd-h100-v5").has_only(&["fail gpu.fabric_manager fabricmanager"]);
    check(&format!("{open}{manager}"), "azure-nd-h100-v5").has_only(&[]);
    check(
        &format!("nvidia-dkms-580\t580.105.08-1\n{manager}"),
        "hgx-b200",
    )
    .has_only(&["fail gpu.model modules", "fail gpu.nvlsm nvlsm"]);
}

#[test]
fn gb300_wants_peermem_loaded_by_more_than_a_softdep() {
    let root = Root::gpu();
    root.add_imex()
        .check_for("azure-nd-gb300-v6", &["--strict"])
        .has_only(&[]);
    root.remove("/etc/modules-load.d/nvidia-peermem.conf")
        .write(
            "/etc/modprobe.d/peermem.conf",
            "softdep nvidia post: nvidia-peermem\n",
        )
        .check_for("azure-nd-gb300-v6", &[])
        .has_only(&["fail modules.boot nvidia_peermem"])
        .says("softdep");
}

#[test]
fn the_cpus_manufacturer_decides_grubs_branch() {
    const OTHER: &str = "6.8.0-1065-azure";
    let root = Root::gpu();
    root.add_kernel(OTHER).add_imex();
    let check = |question: &str, [on_grace, elsewhere]: [&str; 2]| {
        let entries = [OTHER, KERNEL].map(|it| grub_entry(it, "")).concat();
        let script = format!(
            "insmod smbios\nsmbios {question} --set cpu\nif [ x$cpu = xNVIDIA ]; then\n\
             set default=\"gnulinux-{on_grace}\"\nelse\nset default=\"gnulinux-{elsewhere}\"\nfi\n"
        );
        root.write("/boot/grub/grub.cfg", script + &entries)
            .check_for("azure-nd-gb300-v6", &[])
    };
    check("--type 4 --get-string 7", [KERNEL, OTHER]).has_only(&[]);
    check("-t 4 --get-string=0x07", [KERNEL, OTHER]).has_only(&[]);
    check("--type 4 --get-string 7", [OTHER, KERNEL])
        .has_only(&[&of_kernel("fail kernel.bootloader")]);
    check("--type 1 --get-string 7", [KERNEL, OTHER])
        .has_only(&[&of_kernel("warn kernel.bootloader")]);
}

#[test]
fn a_floating_kernel_warns_unless_something_brings_the_next_ones_driver() {
    const WARNS: &[&str] = &["warn gpu.rebuild nvidia"];
    let floating = json!({ "kernel": { "package": "linux-azure-nvidia" } });
    let root = Root::gpu();
    let run = root.check_bom(floating.clone());
    assert_eq!(run.has_only(&[]).status("gpu.rebuild", "nvidia"), "pass");
    root.write("/etc/dkms/no-autoinstall", "")
        .check(&[])
        .has_only(WARNS);
    root.remove("/etc/dkms")
        .edit(
            &format!("/usr/src/nvidia-{DRIVER}/dkms.conf"),
            "=yes",
            "=no",
        )
        .check(&[])
        .has_only(WARNS)
        .says("AUTOINSTALL");

    root.remove("/var/lib/dkms").purge("nvidia-dkms-580-open");
    root.check_bom(floating.clone()).has_only(WARNS);
    root.check_bom(
        json!({ "kernel": { "package": "linux-azure-nvidia", "pin": "6.14.0-1003.3" } }),
    )
    .has_only(&[]);
    root.package(
        &format!("linux-modules-nvidia-580-open-{KERNEL}"),
        "6.14.0-1003.3",
    );
    root.check_bom(floating.clone()).has_only(WARNS);
    root.package(
        "linux-modules-nvidia-580-open-azure-nvidia",
        "6.14.0-1003.3",
    );
    root.check_bom(floating).has_only(&[]);
}

#[test]
fn a_held_kernel_does_not_float() {
    let root = Root::gpu();
    root.remove("/var/lib/dkms")
        .check(&[])
        .has_only(&["warn gpu.rebuild nvidia"]);
    let depends = format!("Depends: linux-image-{KERNEL}\n");
    root.package_with(
        "linux-azure-nvidia",
        "6.14.0-1003.3",
        "hold ok installed",
        &depends,
    )
    .check(&[])
    .has_only(&[]);
}
