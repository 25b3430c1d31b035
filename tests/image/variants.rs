//! Configuration files with other line ends, letter case, spacing or a byte-order mark. The right
//! result is what the program that reads each would make of it.

use serde_json::json;

use crate::runtime::nvidia;
use crate::support::Root;

const MARK: &str = "\u{feff}";

fn utf16(text: &str) -> Vec<u8> {
    let marked = format!("{MARK}{text}");
    marked.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_variable_keeps_the_spaces_and_the_carriage_return_at_its_end() {
    const NCCL: &str = "/etc/nccl.conf";
    const PAM: &str = "/etc/environment";
    const PROFILE: &str = "/etc/profile.d/a.sh";
    const SYSTEMD: &str = "/etc/systemd/system.conf";
    const NET: &[&str] = &["fail rdma.environment NCCL_NET"];
    const TOPOLOGY: &[&str] = &["warn nccl.files NCCL_TOPO_FILE"];
    const LEVEL: &[&str] = &["fail rdma.environment NCCL_NET_GDR_LEVEL"];
    let root = Root::gpu();
    root.write("/opt/topo.xml", "");
    for (path, text, problems) in [
        (NCCL, "NCCL_NET=IB\nNCCL_TOPO_FILE=/opt/topo.xml\n", &[][..]),
        (NCCL, "NCCL_IB_DISABLE=0\r\n", &[]),
        (NCCL, "NCCL_NET=IB \n", NET),
        (NCCL, "NCCL_NET=IB\r\n", NET),
        (NCCL, "NCCL_TOPO_FILE=/opt/topo.xml\r\n", TOPOLOGY),
        (NCCL, "NCCL_NET_GDR_LEVEL=0 \n", LEVEL),
        (NCCL, "NCCL_NET_GDR_LEVEL=loc\nnccl_ib_disable=1\n", &[]),
        (PAM, "NCCL_NET=IB\r\n", NET),
        (PAM, "NCCL_NET=Socket# why\n", NET),
        (PAM, "NCCL_TOPO_FILE=/opt/topo.xml\r\n", TOPOLOGY),
        (PROFILE, "export NCCL_NET=Socket\r\n", NET),
        (PROFILE, "export NCCL_NET_GDR_LEVEL=0\r\n", LEVEL),
        (
            SYSTEMD,
            "\u{feff}[Manager]\r\nDefaultEnvironment = NCCL_NET=Socket\r\n",
            NET,
        ),
    ] {
        let run = root.write(path, text).check(&["--require", "peermem"]);
        assert_eq!(run.problems(), problems, "{text:?}");
        root.remove(path);
    }
    for value in ["TCP", "efa\r"] {
        root.write(PAM, format!("FI_PROVIDER={value}\n"));
        let run = root.check_profile(json!({"nics": {"count": 1, "driver": "EFA"}}));
        assert_eq!(run.status("rdma.environment", "FI_PROVIDER"), "fail");
    }
    root.write(NCCL, utf16("NCCL_NET=IB\n"))
        .check(&[])
        .says("it is UTF-16");
}

#[test]
fn a_pattern_of_the_bom_sees_whole_lines() {
    let root = Root::debian();
    let bom = json!({"files": {"/etc/a": {"lacks": ["^a=1$"]}}});
    for text in ["a=1\r\n", "\u{feff}a=1\n"] {
        root.write("/etc/a", text)
            .check_bom(bom.clone())
            .has_only(&["fail os.files /etc/a"]);
    }
}

#[test]
fn what_the_boot_reads_is_read_as_its_own_program_does() {
    const UNIT: &str = "/etc/systemd/system/setup.service.d/a.conf";
    const CLOUD: &str = "/etc/cloud/cloud.cfg.d/a.cfg";
    const SYSCTL: &str = "/etc/sysctl.d/a.conf";
    const SCRIPT: &str = "/etc/rc.local";
    let root = Root::gpu();
    root.service("setup", "", true);
    for (path, text, status) in [
        (
            UNIT,
            "\u{feff}[Service]\r\nExecStartPre = sysctl vm.a=1\r\n",
            "pass",
        ),
        (UNIT, "[service]\nExecStartPre=sysctl vm.a=1\n", "fail"),
        (
            CLOUD,
            "\u{feff}bootcmd :\r\n  -   sysctl vm.a=1\r\n",
            "pass",
        ),
        (CLOUD, "Bootcmd:\n- sysctl vm.a=1\n", "fail"),
        (SYSCTL, "\tvm.a\t=\t1 \r\n", "pass"),
        (SYSCTL, "\u{feff}vm.a=1\n", "fail"),
        (SYSCTL, "VM.A=1\n", "fail"),
        (SCRIPT, "#!/bin/sh\nsysctl vm.a=1 || true\n", "pass"),
        (SCRIPT, "#!/bin/sh\r\nsysctl vm.a=1 || true\r\n", "unknown"),
        (SCRIPT, "\u{feff}#!/bin/sh\nsysctl vm.a=1\n", "unknown"),
    ] {
        root.write(path, text).chmod(path, 0o755);
        let run = root.check_bom(json!({"sysctls": {"vm.a": 1}}));
        assert_eq!(run.status("os.sysctls", "vm.a"), status, "{text:?}");
        root.remove(path);
    }
}

#[test]
fn each_release_of_containerd_has_its_own_parser_of_toml() {
    const NO_GPU: &[&str] = &["fail runtime.gpu containerd"];
    let root = Root::gpu();
    root.add_toolkit();
    let good = format!("version = 2\n{}", nvidia("io.containerd.grpc.v1.cri"));
    let disabled = format!("DISABLED_PLUGINS = [\"io.containerd.grpc.v1.cri\"]\n{good}");
    for (release, text, problems) in [
        ("1.7.27", format!("{MARK}{good}"), &[][..]),
        (
            "2.1.4",
            format!("{MARK}{good}"),
            &["fail runtime.config containerd"],
        ),
        ("2.1.4", good.replace('\n', "\t\r\n"), &[]),
        ("1.7.27", good.replace("BinaryName", "binaryname"), &[]),
        ("1.7.27", good.replace("BinaryName", "Binaryname"), NO_GPU),
        ("2.1.4", good.replace("BinaryName", "Binaryname"), &[]),
        ("1.7.27", disabled, NO_GPU),
    ] {
        root.add_containerd(release)
            .write("/etc/containerd/config.toml", &text);
        let run = root.check_bom(json!({"containers": {"runtime": "containerd"}}));
        assert_eq!(run.problems(), problems, "{release} {text}");
    }
}

#[test]
fn docker_takes_a_byte_order_mark_from_23_on_and_directives_only_in_lower_case() {
    const REFUSED: &[&str] = &["fail runtime.config docker"];
    let root = Root::gpu();
    root.add_toolkit()
        .program("/usr/bin/dockerd")
        .service("docker", "", true);
    let good = r#"{"default-runtime": "runc", "default-ulimits": {"memlock": {"SOFT": -1}}}"#;
    for (release, bytes, problems) in [
        ("28.0.1", format!("{MARK}{good}").into(), &[][..]),
        ("28.0.1", utf16(good), &[]),
        ("20.10.24", format!("{MARK}{good}").into(), REFUSED),
        (
            "28.0.1",
            good.replace("-runtime", "-Runtime").into(),
            REFUSED,
        ),
    ] {
        root.package("docker.io", release)
            .write("/etc/docker/daemon.json", bytes)
            .check_bom(json!({"containers": {"runtime": "docker"}}))
            .has_only(problems);
    }
}

#[test]
fn a_cdi_spec_is_read_in_any_letter_case() {
    const SPEC: &str = "/etc/cdi/nvidia.yaml";
    let root = Root::gpu();
    root.add_toolkit().add_containerd("2.1.4");
    let stale = "kind: nvidia.com/gpu\ndevices:\n- name: all\n\
                 containerEdits:\n  mounts:\n  - hostPath: /usr/lib/gone.so\n";
    for text in [
        format!("{MARK}{}", stale.replace('\n', " \r\n")),
        stale.replace("containerEdits", "ContainerEdits"),
        stale
            .replace("hostPath", "hostpath")
            .replace("devices", "DEVICES"),
    ] {
        root.write(SPEC, text).check(&[]).says("/usr/lib/gone.so");
    }
}
