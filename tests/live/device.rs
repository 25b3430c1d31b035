//! The device stage. Each test breaks one thing in a machine that passes.

use rustix::thread::{CapabilitySet, capabilities};
use serde_json::json;

use crate::machine::{KERNEL, Machine, STANDINS, address, downstream_port};
use crate::support::ko::Ko;
use crate::support::so::So;
use crate::support::{Root, Run, gpu};

fn check(machine: &Machine, arguments: &str) -> Run {
    let profile = json!({ "gpus": { "count": 2 }, "nics": { "count": 2, "driver": "mlx5", "link": "400 Gb/s" } });
    machine.check(profile, &format!("--stage device {arguments}"))
}

fn good() -> Machine {
    Machine::with_switches(2)
}

#[test]
fn a_good_machine_passes_and_is_summed_up() {
    let run = check(&good(), "--require peermem,dmabuf");
    run.has_only(&[]);
    assert_eq!(run.report["stages"], json!(["device"]));
    assert_eq!(
        run.report["capabilities"]["dmabuf"]["state"], "unknown",
        "the image's own parts were not judged"
    );
    assert_eq!(
        run.report["inventory"]["hardware"],
        json!({ "MT4129": 2, "Stand-in GPU": 2 })
    );
    assert_eq!(
        run.finding("device.pairing", "mlx5_1")["message"],
        "paired with gpu1, under one PCIe switch"
    );
    for check in ["verbs", "port", "pcie", "acs", "dmabuf"] {
        assert_eq!(run.status(&format!("device.{check}"), "mlx5_0"), "pass");
    }
}

#[test]
fn a_machine_with_no_hardware_never_passes_for_one_that_has_it() {
    let machine = Machine::bare();
    let unasked = machine.run("check");
    assert_eq!(
        (
            unasked.has_only(&[]).report["stages"].clone(),
            unasked.status("device.nics", "nics")
        ),
        (json!(["image"]), "skip")
    );
    machine
        .run("check --stage image,device")
        .has_only(&["unknown device.hardware machine"])
        .says("--stage image");
    machine
        .run("check --stage image,bandwidth")
        .has_only(&["unknown bandwidth.rdma machine"])
        .says("--stage image");
    machine
        .run("check --stage device,bandwidth --require dmabuf")
        .has_only(&["unknown device.hardware dmabuf"]);
    machine
        .run("check --stage bandwidth --require dmabuf")
        .has_only(&["unknown bandwidth.rdma rdma.write 64 KiB dmabuf loopback"]);
    check(&machine, "").has_only(&["fail device.nics nics", "fail device.gpus gpus"]);
    machine
        .check(json!({ "nics": { "count": 1 } }), "--stage bandwidth")
        .has_only(&["fail bandwidth.rdma nics"]);
    machine
        .check(json!({ "gpus": { "count": 1 } }), "--stage bandwidth")
        .says("counts on 1 GPU");
}

#[test]
fn another_kernel_than_the_target_leaves_the_live_stages_unknown() {
    let machine = good();
    let run = machine
        .run("check --stage device,bandwidth --kernel 6.14.0-1-azure --device mlx5_0 --gpu 0");
    assert!(
        run.problems()
            .iter()
            .all(|problem| problem.starts_with("unknown")),
        "{:?}",
        run.problems()
    );
    assert_eq!(
        (
            run.says("is not the target").code,
            &run.report["measurements"]
        ),
        (3, &json!([]))
    );
    check(&machine, &format!("--kernel {KERNEL}")).has_only(&[]);
}

#[test]
fn missing_hardware_fails() {
    let machine = good();
    machine.root.remove("/sys/class/infiniband/mlx5_1");
    check(&machine, "")
        .has_only(&["fail device.nics nics"])
        .says("counts on 2 mlx5 RDMA ports");
    machine
        .run("check --stage device --device mlx5_1")
        .has_only(&["fail device.nics mlx5_1"]);
    machine.root.remove("/sys/class/infiniband/mlx5_0");
    machine
        .run("check --stage device")
        .has_only(&["warn device.nics nics"])
        .says("Mellanox");

    let machine = good();
    check(machine.tell("lose-gpu"), "").has_only(&["fail device.gpus gpus"]);
    machine
        .run("check --stage device")
        .has_only(&["warn device.gpus gpus"])
        .says("the PCI bus has 2");
}

#[test]
fn a_function_or_a_loaded_module_that_cannot_be_told_is_unknown() {
    assert_eq!(
        check(good().set_pci(&address(1, 1), "vendor", "garbage"), "")
            .says("/vendor")
            .code,
        3
    );
    let machine = good();
    machine
        .root
        .write("/sys/module/nvidia/notes/.note.gnu.build-id", [0; 5000]);
    check(&machine, "").has_only(&["unknown device.modules nvidia"]);
}

#[test]
fn a_required_capability_is_not_passed_on_a_gpu_that_cuda_does_not_list() {
    let machine = Machine::with_switches(1);
    let run = machine
        .tell("lose-gpu")
        .run("check --stage device --require dmabuf");
    run.has_only(&["warn device.gpus gpus", "unknown device.hardware dmabuf"])
        .says("no GPU that CUDA lists");
    machine
        .tell("mismatch")
        .run("check --stage device --require dmabuf")
        .has_only(&["fail device.cuda libcuda"]);
}

#[test]
fn a_port_must_be_active_addressable_and_fast_enough() {
    let broken = |changes: &[(&str, &str)], cause| {
        let machine = good();
        changes
            .iter()
            .for_each(|(attribute, value)| _ = machine.set_port("mlx5_1", attribute, value));
        check(&machine, "")
            .has_only(&["fail device.port mlx5_1"])
            .says(cause);
        machine
    };
    broken(
        &[("state", "2: INIT"), ("sm_lid", "0x0")],
        "no subnet manager",
    );
    broken(
        &[("rate", "200 Gb/sec (2X NDR)")],
        "200 Gb/s, below the profile's 400 Gb/s",
    );
    broken(&[("rate", "")], "no stated rate");
    broken(
        &[("gids/0", "0000:0000:0000:0000:0000:0000:0000:0000")],
        "no GID",
    );
    let machine = broken(
        &[("state", "1: DOWN"), ("phys_state", "2: Polling")],
        "DOWN (Polling)",
    );
    machine
        .run("check --stage device")
        .has_only(&["warn device.port mlx5_1"]);
    machine
        .check(json!({ "nics": { "count": 1 } }), "--stage device")
        .has_only(&[]);
}

#[test]
fn a_device_that_libibverbs_leaves_out_fails_with_its_cause() {
    let machine = good();
    machine.root.remove("/dev/infiniband/uverbs1");
    check(&machine, "")
        .has_only(&["fail device.verbs mlx5_1"])
        .says("/dev/infiniband/uverbs1 is missing");
    machine.root.remove("/sys/class/infiniband_verbs/uverbs1");
    check(&machine, "")
        .has_only(&["fail device.verbs mlx5_1"])
        .says("modprobe ib_uverbs");
    check(good().tell("no-provider"), "").says("couldn't load driver 'libmlx5-rdmav34.so'");
}

#[test]
fn a_library_that_is_broken_crashes_or_hangs_is_a_finding() {
    let machine = good();
    check(machine.tell("crash-open"), "")
        .has_only(&["fail device.verbs libibverbs"])
        .says("crashed with SIGABRT while opening mlx5_0");
    check(machine.tell("hang-open"), "--timeout 3s")
        .has_only(&["fail device.verbs libibverbs"])
        .says("hung for 3s");
    check(machine.tell("hang-cuda"), "--timeout 3s")
        .has_only(&["fail device.cuda libcuda"])
        .says("starting the CUDA driver");
    machine
        .tell("")
        .root
        .write("/opt/lib/libibverbs.so.1", "")
        .write("/opt/lib/libcuda.so.1", "");
    check(&machine, "")
        .has_only(&["fail device.verbs libibverbs", "fail device.cuda libcuda"])
        .says("file too short");
}

#[test]
fn libcuda_of_another_version_than_the_driver_is_named() {
    let machine = good();
    machine
        .root
        .write("/sys/module/nvidia/version", "570.1.2\n");
    check(&machine, "").has_only(&[]);
    check(machine.tell("mismatch"), "")
        .has_only(&["fail device.cuda libcuda"])
        .says("580.105.08 and the loaded driver 570.1.2")
        .says("803");
}

#[test]
fn a_toolkit_stub_does_not_hide_the_driver() {
    let machine = good();
    let source = machine
        .root
        .beside("stub.c", "int cuInit(void) { return 34; }");
    machine.root.write("/opt/lib/libcuda.so", "");
    duct::cmd!(
        "cc",
        "-shared",
        "-o",
        machine.root.at("/opt/lib/libcuda.so"),
        source
    )
    .run()
    .unwrap();
    check(&machine, "").has_only(&[]);
}

#[test]
fn the_gpu_operators_libcuda_is_used_where_the_host_has_none() {
    let machine = good();
    // The loader takes the first file of the name, and gives up if that is no library.
    machine.root.write("/opt/lib/libcuda.so.1", "");
    assert_eq!(check(&machine, "").status("device.cuda", "libcuda"), "fail");
    let standin = crate::machine::STANDINS.join("cuda/libcuda.so.1");
    machine.root.link(
        "/run/nvidia/driver/usr/lib64/libcuda.so.1",
        standin.to_str().unwrap(),
    );
    check(&machine, "").has_only(&[]);
}

#[test]
fn a_pcie_link_that_trained_low_warns() {
    let (nic, gpu) = (address(0, 0), address(1, 1));
    check(
        good().set_pci(&nic, "current_link_speed", "16.0 GT/s PCIe"),
        "",
    )
    .has_only(&["warn device.pcie mlx5_0"]);
    check(good().set_pci(&gpu, "current_link_width", "8"), "")
        .has_only(&["warn device.pcie gpu1"])
        .says("32 GT/s x8");
    check(
        good().set_pci(&gpu, "current_link_speed", "2.5 GT/s PCIe"),
        "",
    )
    .has_only(&[]);
    check(
        good().set_pci(&nic, "current_link_width", "8").set_pci(
            &downstream_port(0, 0),
            "max_link_width",
            "8",
        ),
        "",
    )
    .has_only(&[]);
    assert_eq!(
        check(good().set_pci(&nic, "current_link_speed", "Unknown"), "")
            .status("device.pcie", "mlx5_0"),
        "skip"
    );
}

#[test]
fn a_nic_whose_nearest_gpu_is_on_another_node_warns() {
    let machine = Machine::bare();
    machine.add_nic(0).add_nic(5).add_gpu(1);
    let run = machine.run("check --stage device");
    run.has_only(&["warn device.pairing mlx5_1"]);
    assert_eq!(
        run.finding("device.pairing", "mlx5_0")["message"],
        "paired with gpu0, on one NUMA node"
    );
}

#[test]
fn acs_that_sends_gpu_traffic_through_the_root_complex_warns() {
    let bridge = downstream_port(1, 0);
    check(good().set_acs(&bridge, 0x1d), "")
        .has_only(&["warn device.acs mlx5_1"])
        .says(&format!("disable_acs_redir={bridge}"))
        .says(&format!("/sys/bus/pci/devices/{bridge}/config"));
    check(good().set_acs(&bridge, 0x08), "").has_only(&["warn device.acs mlx5_1"]);
    check(good().set_acs(&bridge, 0x01), "").has_only(&[]);
    let as_user = check(good().set_pci(&bridge, "config", [0; 64]), "");
    assert_eq!(as_user.has_only(&[]).status("device.acs", "mlx5_1"), "skip");
    check(good().set_pci(&bridge, "config", [0; 5000]), "")
        .has_only(&["unknown device.acs mlx5_1"]);
}

#[test]
fn data_direct_needs_its_function_its_acs_bits_and_a_new_libmlx5() {
    let direct = || {
        let machine = good();
        machine
            .add_data_direct("mlx5_0", 1)
            .add_data_direct("mlx5_1", 0);
        machine
    };
    let run = check(&direct(), "--require data_direct");
    assert_eq!(
        run.has_only(&[]).finding("device.data_direct", "mlx5_0")["message"],
        format!("paired with {}", address(1, 2))
    );
    assert_eq!(
        run.finding("device.pairing", "mlx5_0")["message"],
        "paired with gpu1, under one PCIe switch"
    );
    check(direct().set_acs(&downstream_port(0, 1), 0), "")
        .has_only(&["warn device.acs mlx5_1"])
        .says("0x0015");

    let machine = direct();
    machine.root.link(
        &format!("/sys/bus/pci/devices/{}/iommu_group", address(0, 2)),
        "/sys/kernel/iommu_groups/9",
    );
    check(&machine, "--require data_direct")
        .has_only(&["fail device.acs mlx5_1"])
        .says("IOMMU");

    let both = [
        "fail device.data_direct mlx5_0",
        "fail device.data_direct mlx5_1",
    ];
    check(&good(), "--require data_direct")
        .has_only(&both)
        .says("no data_direct DMA function");
    let machine = good();
    machine.root.write(
        "/opt/lib/libmlx5.so.1",
        std::fs::read(STANDINS.join("cuda/libcuda.so.1")).unwrap(),
    );
    check(&machine, "--require data_direct")
        .has_only(&both)
        .says("rdma-core 54");
}

#[test]
fn a_missing_path_to_gpu_memory_fails_only_if_it_is_required() {
    let machine = Machine::with_switches(1);
    let broken = |words, capability: &str, problem: &str| {
        let unrequired = machine.tell(words).run("check --stage device");
        assert_eq!(
            unrequired.has_only(&[]).report["capabilities"][capability]["state"],
            "absent"
        );
        machine
            .run(&format!("check --stage device --require {capability}"))
            .has_only(&[problem]);
    };
    broken("no-dmabuf", "dmabuf", "fail device.dmabuf mlx5_0");
    broken("closed-driver", "dmabuf", "fail device.dmabuf gpu0");
    broken("no-gpudirect", "peermem", "fail device.peermem gpu0");
    machine.root.remove("/sys/module/nvidia_peermem");
    broken("", "peermem", "fail device.peermem nvidia_peermem");
}

fn locking_one_page(machine: &Machine, arguments: &str) -> Run {
    Run::of(machine.command_under(&["prlimit", "--memlock=4096"], arguments))
}

#[test]
fn a_low_memlock_limit_is_blamed_only_for_a_registration_that_failed() {
    let machine = Machine::bare();
    machine
        .add_nic(0)
        .root
        .write("/proc/self/uid_map", "0 1000 1\n");
    let is_blamed = |words| {
        let run = locking_one_page(machine.tell(words), "bench rdma --duration 50ms");
        assert_eq!(run.code, 1);
        run.stdout.contains("[device.memlock]")
    };
    assert_eq!(
        ["no-locking", "fail-completion"].map(is_blamed),
        [true, false]
    );
}

#[test]
fn only_the_real_root_is_exempt_from_the_memlock_limit() {
    let machine = good();
    let judged = |users: &str, least: &str| {
        machine.root.write("/proc/self/uid_map", users);
        let profile = machine.root.document("p.json", json!({ "memlock": least }));
        let arguments = format!("check --only device.memlock --profile {profile}");
        locking_one_page(&machine, &arguments)
            .status("device.memlock", "memlock")
            .to_owned()
    };
    let (real, rootless) = (
        "         0          0 4294967295\n",
        "         0       1000          1\n",
    );
    let is_capable = capabilities(None)
        .unwrap()
        .effective
        .contains(CapabilitySet::IPC_LOCK);
    assert_eq!(
        judged(real, "8 KiB"),
        if is_capable { "pass" } else { "fail" }
    );
    assert_eq!(
        [judged(rootless, "8 KiB"), judged(rootless, "4 KiB")],
        ["fail", "pass"]
    );
}

#[test]
fn flags_that_would_go_unused_are_refused() {
    let machine = good();
    machine
        .run("check --stage image --device mlx5_0")
        .is_error("device and bandwidth stages");
    machine
        .run("check --stage bandwidth --as-user nobody")
        .is_error("device stage");
    machine
        .run("check --stage device --pair mlx5_0,mlx5_1")
        .is_error("bandwidth stage");
}

#[test]
fn an_ordinary_user_must_be_able_to_open_each_port() {
    let machine = Machine::with_switches(1);
    let as_user = |machine: &Machine, name: &str| {
        machine.run(&format!("check --only device.access --as-user {name}"))
    };
    assert_eq!(
        as_user(&machine, "root").status("device.access", "mlx5_0"),
        "pass"
    );
    as_user(&machine, "no-such-user").has_only(&["unknown device.access user no-such-user"]);
    assert_eq!(
        as_user(&Machine::bare(), "root").status("device.access", "user root"),
        "skip"
    );
    machine.root.write("/sys/fs/selinux/enforce", "1");
    as_user(&machine, "root")
        .has_only(&["unknown device.access mlx5_0"])
        .says("SELinux");
    machine.root.remove("/dev/infiniband/uverbs0");
    as_user(&machine, "root").has_only(&["fail device.access mlx5_0"]);
}

#[test]
fn a_loaded_module_must_be_the_build_on_disk() {
    let (machine, note) = (
        Machine::on(Root::gpu()),
        "/sys/module/nvidia/notes/.note.gnu.build-id",
    );
    machine
        .add_gpu(0)
        .root
        .write("/proc/sys/kernel/osrelease", gpu::KERNEL);
    machine.root.rebuild("nvidia", |ko| Ko {
        build_note: Some(b"one"),
        ..ko
    });
    let loaded = |id| {
        machine.root.write(note, id);
        machine
            .run("check --only device.modules")
            .status("device.modules", "nvidia")
            .to_owned()
    };
    assert_eq!(["one", "two"].map(loaded), ["pass", "fail"]);
    assert!(
        Machine::bare()
            .load("nvidia_uvm")
            .run("check --only device.modules")
            .findings()
            .is_empty()
    );
}

#[test]
fn what_a_machine_has_no_hardware_for_is_not_held_against_it() {
    let machine = Machine::bare();
    machine.root.write("/opt/lib/libibverbs.so.1", "");
    assert_eq!(
        machine
            .run("check --only device.verbs")
            .status("device.verbs", "libibverbs"),
        "skip"
    );
    let run = machine
        .add_nic(0)
        .run("check --only device.peermem --require peermem");
    assert!(run.findings().is_empty(), "{:?}", run.findings());
}

#[test]
fn a_target_kernel_that_is_installed_or_cannot_be_told_is_not_the_running_one() {
    let machine = Machine::on(Root::gpu());
    let ports = |flags: &str| machine.run(&format!("check --only device.port {flags}"));
    machine.add_nic(0);
    ports("")
        .has_only(&[&format!("unknown device.port {KERNEL}")])
        .says(gpu::KERNEL);
    machine.root.write("/var/lib/dpkg/status", "\0");
    let bom = machine.root.document(
        "bom.json",
        json!({ "kernel": { "package": "linux-azure-nvidia" } }),
    );
    ports(&format!("--bom {bom}")).says("could not be found out");
}

#[test]
fn a_part_that_the_files_lack_fails_once() {
    let machine = Machine::on(Root::gpu());
    machine
        .add_nic(0)
        .add_gpu(0)
        .tell("closed-driver")
        .root
        .write("/proc/sys/kernel/osrelease", gpu::KERNEL);
    machine
        .root
        .rebuild("nvidia", |ko| ko.info("license", "NVIDIA"));
    machine
        .run("check --only *.dmabuf --require dmabuf")
        .has_only(&["fail capability.dmabuf gpu"]);
}

#[test]
fn under_a_container_a_host_whose_libmlx5_cannot_ask_leaves_the_nic_unknown() {
    let host = Root::gpu();
    let old = So::new("libmlx5.so.1", &["mlx5dv_init_obj"]).needing(gpu::libibverbs(57));
    host.library("libmlx5.so.1.25.57.0", &old);
    let machine = Machine::on(host);
    machine.add_nic(0).add_gpu(0);
    machine
        .root
        .write("/proc/sys/kernel/osrelease", gpu::KERNEL);
    let container = Root::gpu();
    let alone = "check --stage image,device --require data_direct";
    let pair = format!("{alone} --container {}", container.path().display());
    for (arguments, status) in [(alone, "skip"), (&pair, "unknown")] {
        let run = machine.run(arguments);
        assert_eq!(run.status("device.data_direct", "mlx5_0"), status);
    }
    let run = machine.add_data_direct("mlx5_0", 0).run(&pair);
    assert_eq!(run.status("device.data_direct", "mlx5_0"), "pass");
}

#[test]
fn too_many_ports_are_unknown() {
    let machine = Machine::bare();
    for number in 0..17 * 255 {
        let (device, port) = (number / 255, number % 255 + 1);
        machine.root.write(
            &format!("/sys/class/infiniband/mlx5_{device}/ports/{port}"),
            "",
        );
    }
    let run = machine.run("check --stage device");
    assert_eq!(run.says("more than 4096 ports").code, 3);
}
