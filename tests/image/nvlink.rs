//! Fabric manager, NVLSM and IMEX.

use serde_json::json;

use crate::support::Root;
use crate::support::gpu::libraries;
use crate::support::node::CHANNEL_OPTION;

const H100: &str = "azure-nd-h100-v5";
const NO_FABRIC: &[&str] = &["fail gpu.fabric_manager fabricmanager"];
const WANTED: &str = "/etc/systemd/system/multi-user.target.wants/nvidia-fabricmanager.service";

#[test]
fn h100s_need_a_fabric_manager_that_starts() {
    let root = Root::gpu();
    root.check_for(H100, &[])
        .has_only(NO_FABRIC)
        .says("error 802");
    root.check_profile(json!({ "gpus": { "model": "H100", "nvlink": "direct" } }))
        .has_only(&[]);
    root.add_fabric_manager()
        .check_for(H100, &["--strict"])
        .has_only(&[]);

    let mask = "/etc/systemd/system/nvidia-fabricmanager.service";
    root.link(mask, "/dev/null")
        .check_for(H100, &[])
        .has_only(NO_FABRIC)
        .says("masked, so CUDA will give error 802");
    root.remove(mask)
        .remove(WANTED)
        .check_for(H100, &[])
        .has_only(NO_FABRIC)
        .says("nothing starts it");
    root.add_fabric_manager()
        .remove("/usr/bin/nv-fabricmanager")
        .check_for(H100, &[])
        .has_only(NO_FABRIC);
}

/// azhpc-images does it so.
#[test]
fn another_unit_may_want_fabric_manager() {
    let root = Root::gpu();
    root.add_fabric_manager()
        .remove(WANTED)
        .service(
            "sku-customizations",
            "[Unit]\nWants=nvidia-fabricmanager.service",
            true,
        )
        .check_for(H100, &["--strict"])
        .has_only(&[]);
}

#[test]
fn b200s_need_nvlsm_and_each_thing_that_it_needs() {
    let root = Root::gpu();
    root.add_fabric_manager()
        .add_nvlsm()
        .check_for("hgx-b200", &["--strict"])
        .has_only(&[]);
    for (path, subject) in [
        ("/opt/nvidia/nvlsm", "nvlsm"),
        ("/usr/sbin/ibstat", "ibstat"),
        ("/etc/modules-load.d/ib-umad.conf", "ib_umad"),
        (&format!("{}/libibumad.so.3.4", libraries()), "libibumad"),
    ] {
        root.add_nvlsm()
            .remove(path)
            .check_for("hgx-b200", &[])
            .has_only(&[&format!("fail gpu.nvlsm {subject}")])
            .says("error 802");
        root.check_for(H100, &[]).has_only(&[]);
    }
}

#[test]
fn gb200s_need_imex_with_a_channel_and_no_fabric_manager() {
    const GB200: &str = "azure-nd-gb200-v6";
    let root = Root::gpu();
    root.add_imex()
        .check_for(GB200, &["--strict"])
        .has_only(&[]);
    root.edit(CHANNEL_OPTION, "=1", "=0")
        .check_for(GB200, &[])
        .has_only(&["warn gpu.imex channel"]);
    root.add_imex()
        .remove("/usr/bin/nvidia-imex")
        .check_for(GB200, &[])
        .has_only(&["fail gpu.imex imex"]);
}

#[test]
fn an_option_may_switch_nvlink_off_only_where_there_is_none() {
    let root = Root::gpu();
    root.add_fabric_manager()
        .write(
            "/etc/modprobe.d/one.conf",
            "options nvidia NVreg_NvLinkDisable=1\n",
        )
        .check_for(H100, &[])
        .has_only(&["fail gpu.nvlink nvidia"])
        .says("one.conf:1");
    root.check_profile(json!({ "gpus": { "model": "H100", "nvlink": "none" } }))
        .has_only(&[]);
}

#[test]
fn the_option_still_counts_in_an_initramfs_that_holds_the_driver() {
    const RULE: &str = "/etc/modprobe.d/one.conf";
    let root = Root::gpu();
    root.add_fabric_manager()
        .write(RULE, "options nvidia NVreg_NvLinkDisable=1\n")
        .initramfs()
        .remove(RULE);
    root.check_for(H100, &[]).has_only(&[]);
    crate::initramfs::append(&root, "usr/lib/modules -name 'nvidia.ko*'")
        .check_for(H100, &[])
        .has_only(&["fail gpu.nvlink nvidia"])
        .says("update-initramfs");
}

#[test]
fn a_script_may_start_fabric_manager_or_make_the_channel() {
    let root = Root::gpu();
    root.add_fabric_manager()
        .remove(WANTED)
        .add_imex()
        .remove(CHANNEL_OPTION)
        .service("setup", "ExecStartPost=/usr/sbin/setup", true);
    let script = |body: &str| root.script("/usr/sbin/setup", body);
    script("nv-fabricmanager --version")
        .check_for(H100, &[])
        .has_only(NO_FABRIC);
    script("nv-fabricmanager -c /etc/fm.cfg")
        .check_for(H100, &[])
        .has_only(&[]);
    let run = script("case $(size) in nd*) systemctl start nvidia-fabricmanager;; esac")
        .check_for(H100, &[]);
    let finding = run
        .has_only(&[])
        .finding("gpu.fabric_manager", "fabricmanager");
    assert!(finding["message"].to_string().contains("only on a branch"));

    root.program("/usr/bin/nvidia-modprobe");
    for body in [
        "mknod /dev/nvidia-caps-imex-channels/channel0 c 234 0",
        "nvidia-modprobe -i 0:1",
    ] {
        script(body)
            .check_for("azure-nd-gb200-v6", &[])
            .has_only(&[]);
    }
}
