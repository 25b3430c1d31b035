//! What the configuration names and sets, and the BOM's `files` and `sysctls`.

use serde_json::json;

use crate::support::Root;

const NCCL_CONF: &str = "/etc/nccl.conf";

#[test]
fn a_setting_that_switches_rdma_off_fails_where_rdma_is_required() {
    let (root, rdma) = (Root::gpu(), json!({"rdma": {"stack": "inbox"}}));
    root.write(NCCL_CONF, "# why\nNCCL_IB_DISABLE=1\n");
    root.check(&[])
        .has_only(&["warn rdma.environment NCCL_IB_DISABLE"]);
    root.check_bom(rdma.clone())
        .has_only(&["fail rdma.environment NCCL_IB_DISABLE"])
        .says("/etc/nccl.conf:2");
    let efa = root.check_profile(json!({"nics": {"count": 1, "driver": "efa"}}));
    assert_eq!(efa.status("rdma.environment", "environment"), "pass");
    root.write("/etc/environment", "NCCL_IB_DISABLE=0\n")
        .check_bom(rdma)
        .has_only(&["warn rdma.environment NCCL_IB_DISABLE"])
        .says("/etc/environment:1 does not override");
}

#[test]
fn efa_needs_its_plugin_and_its_provider() {
    let root = Root::gpu();
    for (name, value, is_off) in [
        ("NCCL_NET_PLUGIN", "none", true),
        ("NCCL_NET_PLUGIN", "ofi", false),
        ("FI_PROVIDER", "tcp,shm", true),
        ("FI_PROVIDER", "^shm,efa", true),
        ("FI_PROVIDER", "efa,shm", false),
        ("FI_PROVIDER", "^tcp", false),
    ] {
        root.write("/etc/environment", format!("{name}={value}"));
        let run = root.check_profile(json!({"nics": {"count": 1, "driver": "efa"}}));
        let failure = format!("fail rdma.environment {name}");
        assert_eq!(run.problems().contains(&failure), is_off, "{name}={value}");
    }
}

#[test]
fn each_file_is_read_as_its_own_reader_does() {
    const PROFILE: &str = "/etc/profile.d/nccl.sh";
    let root = Root::gpu();
    for (path, text, status) in [
        (NCCL_CONF, "NCCL_IB_DISABLE=0\nNCCL_IB_DISABLE=1", "pass"),
        (
            NCCL_CONF,
            "export NCCL_IB_DISABLE=1\n#NCCL_NET=Socket\nNCCL_IB_DISABLE=\"1\"",
            "pass",
        ),
        (NCCL_CONF, "NCCL_NET=socket\r\n", "fail"),
        (NCCL_CONF, "NCCL_NET_GDR_LEVEL=LOC", "fail"),
        (
            NCCL_CONF,
            "NCCL_NET_GDR_LEVEL=SYS\nNCCL_DMABUF_ENABLE=1",
            "pass",
        ),
        (NCCL_CONF, "NCCL_DMABUF_ENABLE=true", "warn"),
        (
            "/etc/environment",
            "NCCL_IB_DISABLE=0\nNCCL_IB_DISABLE=\"1\"",
            "fail",
        ),
        ("/etc/environment", "UCX_TLS=tcp,cuda_copy", "warn"),
        ("/etc/environment", "UCX_TLS=rc_x,sm", "pass"),
        (
            PROFILE,
            "NCCL_NET_GDR_LEVEL=0; export NCCL_NET_GDR_LEVEL",
            "fail",
        ),
        (
            PROFILE,
            "NCCL_IB_DISABLE=1\nalias a='export NCCL_IB_DISABLE=1'",
            "pass",
        ),
        (
            PROFILE,
            "[ -d /sys/class/infiniband ] || export NCCL_IB_DISABLE=1",
            "warn",
        ),
        (
            "/etc/systemd/system.conf",
            "[Manager]\nDefaultEnvironment=A=b \"NCCL_NET=Socket\"",
            "fail",
        ),
        (NCCL_CONF, "\0", "unknown"),
    ] {
        let run =
            root.write(path, text)
                .check(&["--require", "peermem", "--only", "rdma.environment"]);
        assert_eq!(run.findings()[0]["status"], status, "{text}");
        root.remove(path);
    }
}

#[test]
fn nccls_files_are_in_the_image_or_made_at_boot() {
    let root = Root::gpu();
    root.write(
        NCCL_CONF,
        "NCCL_TOPO_FILE=/opt/topo.xml\nNCCL_GRAPH_FILE=/opt/graph.xml\nNCCL_NET_PLUGIN=ofi",
    );
    root.check(&["--require", "peermem"]).has_only(&[
        "warn nccl.files NCCL_TOPO_FILE",
        "fail nccl.files NCCL_GRAPH_FILE",
    ]);
    root.write("/opt/graph.xml", "")
        .script("/etc/rc.local", "ln -sf /opt/h100.xml /opt/topo.xml");
    root.check(&["--require", "peermem"]).has_only(&[]);
}

#[test]
fn a_started_units_program_must_be_there() {
    const PROGRAM: &str = "/usr/bin/nv-hostengine";
    let root = Root::gpu();
    let lines = format!("ExecStartPre=-/usr/bin/nvidia-smi\nExecStart={PROGRAM} -n");
    root.service("other", "ExecStart=/opt/other", true)
        .service("nvidia-dcgm", &lines, false);
    root.check(&[]).has_only(&[]);
    root.service("nvidia-dcgm", &lines, true).write(PROGRAM, "");
    root.check(&[])
        .has_only(&["warn os.commands nvidia-dcgm"])
        .says(PROGRAM);
    root.check_bom(json!({"boot": {"services": {"nvidia-dcgm": "enabled"}}}))
        .has_only(&["fail os.commands nvidia-dcgm"]);
    root.program(PROGRAM).check(&[]).has_only(&[]);
    root.service("setup", "ExecStart=/bin/bash /opt/setup-rdma.sh", true);
    root.check(&[]).has_only(&["warn os.commands setup"]);
}

#[test]
fn a_listed_module_must_be_in_the_kernel() {
    const LIST: &str = "/etc/modules-load.d/more.conf";
    let root = Root::gpu();
    root.write(LIST, "ib_umad\nbr_netfilter\nnvidia-fs\nefa_nv_peermem\n")
        .check(&[])
        .has_only(&[
            "warn modules.listed nvidia_fs",
            "warn modules.listed efa_nv_peermem",
        ])
        .says("more.conf:3");
    root.write(LIST, "nvidia_fs\n")
        .check_bom(json!({"boot": {"modules": ["nvidia_fs"]}}))
        .has_only(&["fail modules.available nvidia_fs"]);
}

#[test]
fn what_an_install_rule_names_must_be_there() {
    const RULES: &str = "/etc/modprobe.d/rules.conf";
    let root = Root::gpu();
    for (rule, problems) in [
        (
            "nvidia_uvm /opt/load-uvm",
            &["fail modules.install nvidia_uvm"][..],
        ),
        (
            "ib_umad modprobe -i ib_umad && /sbin/tune",
            &["warn modules.install ib_umad"],
        ),
        (
            "ib_umad modprobe ib_gone; modprobe -i ib_umad",
            &["warn modules.install ib_umad"],
        ),
        (
            "ib_umad /sbin/modprobe -i ib_umad; [ -x /sbin/tune ] && /sbin/tune",
            &[],
        ),
    ] {
        root.write(RULES, format!("install {rule}\n"))
            .check(&[])
            .has_only(problems);
    }
}

#[test]
fn a_directory_for_the_loader_must_be_there() {
    const FILE: &str = "/etc/ld.so.conf.d/cuda.conf";
    let root = Root::gpu();
    root.write(FILE, "/opt/other\n/usr/local/nvidia/lib\n")
        .check(&[])
        .has_only(&[]);
    root.write(FILE, "/usr/local/cuda/lib\n/usr/local/cuda/lib64\n")
        .check(&[])
        .has_only(&[&format!("warn os.libraries {FILE}")]);
    root.write("/usr/local/cuda/lib64/a", "")
        .check(&[])
        .has_only(&[]);
}

#[test]
fn the_boms_files_must_be_as_stated() {
    let root = Root::debian();
    root.write("/etc/a.conf", "one=1\ntoken=secret\n")
        .chmod("/etc/a.conf", 0o640);
    root.write("/etc/b.conf", "one=2\n")
        .write("/etc/binary", "\0")
        .link("/etc/dangling", "nowhere");
    for (path, spec, status) in [
        (
            "/etc/a.conf",
            json!({"matches": ["^one=1$"], "lacks": ["^two"], "mode": "0640"}),
            "pass",
        ),
        ("/etc/a.conf", json!({"lacks": ["^token=.*"]}), "fail"),
        ("/etc/a.conf", json!({"mode": "644"}), "fail"),
        ("/etc/*.conf", json!({"matches": ["^one="]}), "pass"),
        ("/etc/*.conf", json!({"matches": ["^one=1"]}), "fail"),
        ("/etc/*.conf", json!({"exists": false}), "fail"),
        ("/etc/*.gone", json!({"exists": false}), "pass"),
        ("/etc/*.gone", json!({}), "fail"),
        ("/etc", json!({}), "pass"),
        ("/etc/dangling", json!({}), "fail"),
        ("/etc/dangling", json!({"exists": false}), "fail"),
        ("/etc/binary", json!({"lacks": ["a"]}), "unknown"),
    ] {
        let run = root.check_bom(json!({"files": {path: spec}}));
        assert_eq!(run.status("os.files", path), status, "{path} {spec}");
        assert!(!run.stdout.contains("secret"));
    }
    for (bom, cause) in [
        (json!({"files": {"etc/a": {}}}), "must start with /"),
        (
            json!({"files": {"/a": {"matches": ["("]}}}),
            "not a regular expression",
        ),
        (json!({"files": {"/a": {"mode": "rw"}}}), "octal"),
        (
            json!({"files": {"/a": {"exists": false, "lacks": ["a"]}}}),
            "must not exist",
        ),
        (json!({"sysctls": {"vm.a": true}}), "whole number"),
        (json!({"sysctls": {"swappiness": 1}}), "not a sysctl's name"),
    ] {
        root.check_bom(bom).is_error(cause);
    }
}

#[test]
fn a_sysctl_has_the_last_value_that_the_boot_gives_it() {
    const NAME: &str = "net.ipv4.conf.eth0.rp_filter";
    let root = Root::gpu();
    let found = |root: &Root| {
        let run = root.check_bom(json!({"sysctls": {NAME: -1}}));
        let finding = run.finding("os.sysctls", NAME);
        assert_eq!(finding["status"] == "pass", finding["found"] == "-1");
        finding["found"].clone()
    };
    assert_eq!(
        found(root.write("/etc/sysctl.conf", format!("{NAME}=3"))),
        "not set"
    );
    assert_eq!(
        found(root.edit("/boot/grub/grub.cfg", " ro ", &format!(" sysctl.{NAME}=0 "))),
        "0"
    );
    assert_eq!(
        found(root.write("/etc/sysctl.d/50-a.conf", "-net.ipv4.conf.*.rp_filter = 1")),
        "1"
    );
    assert_eq!(
        found(root.write(
            "/usr/lib/sysctl.d/10-a.conf",
            "net/ipv4/conf/eth0/rp_filter=2"
        )),
        "2"
    );
    assert_eq!(
        found(root.link("/etc/sysctl.d/99-sysctl.conf", "../sysctl.conf")),
        "3"
    );
    assert_eq!(
        found(root.script("/etc/rc.local", &format!("sysctl -w {NAME}=-1"))),
        "-1"
    );
    assert_eq!(
        found(root.append(
            "/etc/rc.local",
            "echo 4 > /proc/sys/net/ipv4/conf/eth0/rp_filter"
        )),
        "4"
    );
}
