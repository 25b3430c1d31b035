//! A container's NCCL and its plugins.

use serde_json::json;

use crate::fixture::{WHEEL, container, nccl, state};
use crate::support::Root;
use crate::support::gpu::libraries;
use crate::support::so::So;

const PLUGINS: &str = "/opt/hpcx/nccl_rdma_sharp_plugin/lib";

fn plugin(interface: u32) -> So {
    So::new("libnccl-net.so", &[&format!("ncclNetPlugin_v{interface}")])
}

#[test]
fn nccl_must_be_new_enough_for_each_required_capability() {
    let (host, container) = (Root::gpu(), container());
    for (version, lacking) in [
        ("2.27.3+cuda12.8", &[][..]),
        ("2.27.3+cuda12.4", &["data_direct"]),
        ("2.26.6+cuda12.9", &["data_direct"]),
        ("2.13.4+cuda11.7", &["data_direct"]),
        ("2.12.12+cuda11.7", &["dmabuf", "data_direct"]),
    ] {
        container.library("libnccl.so.2.27.3", &nccl(version));
        let run = container.on(&host, &["--require", "peermem,dmabuf,data_direct"]);
        let expected = lacking
            .iter()
            .map(|it| format!("fail container.{it} root nccl"));
        assert_eq!(run.problems(), Vec::from_iter(expected), "{version}");
    }
}

#[test]
fn a_wheel_outranks_the_system_and_ld_preload_outranks_a_wheel() {
    let (host, container) = (Root::gpu(), container());
    let unnamed = So::new("libnccl.so.2", &["ncclGetVersion"]);
    container.library(&format!("{WHEEL}/nvidia/nccl/lib/libnccl.so.2"), &unnamed);
    container
        .on(&host, &["--require", "data_direct"])
        .has_only(&[
            "warn container.dmabuf root nccl",
            "unknown container.data_direct root nccl",
            "warn container.sharp root nccl",
        ]);
    let metadata = format!("{WHEEL}/nvidia_nccl_cu12-2.21.5.dist-info/METADATA");
    container
        .write(&metadata, "")
        .on(&host, &["--require", "data_direct"])
        .has_only(&["fail container.data_direct root nccl"])
        .says("NCCL 2.21.5 cannot use data_direct");
    container
        .env("LD_PRELOAD", &format!("{}/libnccl.so.2", libraries()))
        .on(&host, &["--require", "data_direct"])
        .has_only(&[]);
}

#[test]
fn an_nccl_that_does_not_load_is_one_failure() {
    let container = container();
    let needy = nccl("2.27.3+cuda12.9").needing(So::new("libstdc++.so.6", &["f"]));
    container
        .library("libnccl.so.2.27.3", &needy)
        .on(&Root::gpu(), &["--require", "dmabuf"])
        .has_only(&["fail container.nccl root"])
        .says("libstdc++.so.6: cannot open");
}

#[test]
fn sharp_counts_only_where_nccl_finds_its_plugin() {
    let (host, container) = (Root::gpu(), container());
    let required = ["--require", "sharp"];
    container
        .on(&host, &required)
        .has_only(&["fail container.sharp root library"]);
    let sharp = So::new("libsharp_coll.so.9", &["sharp_coll_init"]);
    container
        .library("/opt/hpcx/sharp/lib/libsharp_coll.so.9", &sharp)
        .library(
            &format!("{PLUGINS}/libnccl-net.so"),
            &plugin(9).needing(sharp),
        )
        .on(&host, &required)
        .has_only(&["fail container.sharp root plugin"]);
    container
        .env("LD_LIBRARY_PATH", PLUGINS)
        .on(&host, &required)
        .has_only(&["fail container.plugin root"]);
    container.env("LD_LIBRARY_PATH", &format!("{PLUGINS}:/opt/hpcx/sharp/lib"));
    let run = container.on(&host, &required);
    assert_eq!(state(run.has_only(&[]), 0, "sharp"), "present");
    container
        .env("NCCL_NET_PLUGIN", "none")
        .on(&host, &required)
        .has_only(&["fail container.sharp root plugin"]);
}

#[test]
fn a_named_plugin_must_be_found_and_fit_and_may_need_the_hosts_libcuda() {
    let (host, container) = (Root::gpu(), container());
    container
        .env("NCCL_NET_PLUGIN", "ofi")
        .on(&host, &[])
        .has_only(&["fail container.plugin root ofi"]);
    let with_cuda = plugin(10).needing(So::new("libcuda.so.1", &["cuInit"]));
    container
        .library("libnccl-net-ofi.so", &with_cuda)
        .on(&host, &[])
        .has_only(&[]);
    container
        .library("libnccl-net-ofi.so", &plugin(5))
        .on(&host, &[])
        .has_only(&["fail container.plugin root ofi"])
        .says("only version 5");
}

#[test]
fn efa_needs_a_plugin_for_libfabric_and_tcpx_may_get_its_own_from_the_host() {
    let (host, container) = (Root::gpu(), container());
    let efa = host.document("efa.json", json!({"nics": {"driver": "efa"}}));
    let arguments = ["--profile", &efa, "--only", "container.plugin"];
    container
        .on(&host, &arguments)
        .has_only(&["fail container.plugin root"]);
    let libfabric = So::new("libfabric.so.1", &["fi_getinfo"]);
    container
        .library("libfabric.so.1", &libfabric)
        .library("libnccl-net.so", &plugin(10).needing(libfabric.clone()))
        .on(&host, &arguments)
        .has_only(&["fail container.plugin root"]);
    let libefa = So::new("libefa.so.1", &["efadv_query_device"]);
    container
        .library("libefa.so.1", &libefa)
        .library("libfabric.so.1", &libfabric.needing(libefa))
        .on(&host, &arguments)
        .has_only(&[]);

    container.env("NCCL_NET_PLUGIN", "/usr/local/tcpx/lib64/libnccl-net.so");
    let tcpx = ["--profile", "gke-a3-tcpx", "--only", "container.*"];
    container.on(&host, &tcpx).has_only(&[]);
}

#[test]
fn the_containers_settings_count_and_the_hosts_do_not() {
    let (host, container) = (Root::gpu(), container());
    let required = ["--require", "data_direct"];
    container.write("/etc/nccl.conf", "NCCL_IB_DISABLE=1\n");
    let run = container.on(&host, &required);
    run.has_only(&["fail container.settings root NCCL_IB_DISABLE"])
        .says("/etc/nccl.conf:1");
    assert_eq!(state(&run, 0, "peermem"), "absent");
    container.env("NCCL_IB_DISABLE", "0");
    container.on(&host, &required).has_only(&[]);

    container.write("/root/.nccl.conf", "NCCL_DMABUF_ENABLE=0\n");
    let run = container.on(&host, &[]);
    run.has_only(&["warn container.settings root NCCL_DMABUF_ENABLE"]);
    let states = ["peermem", "dmabuf", "data_direct"].map(|it| state(&run, 0, it));
    assert_eq!(states, ["present", "absent", "absent"]);

    container.remove("/root/.nccl.conf");
    host.write("/etc/nccl.conf", "NCCL_IB_DISABLE=1\n");
    container
        .on(&host, &required)
        .has_only(&["warn rdma.environment NCCL_IB_DISABLE"]);
}

#[test]
fn a_list_in_the_environment_that_is_too_long_is_unknown() {
    for (variable, entries, cause) in [
        ("PATH", "/a:".repeat(201), "more than 200 entries"),
        ("NCCL_NET_PLUGIN", "a,".repeat(201), "more than 200 entries"),
        (
            "LD_LIBRARY_PATH",
            "/a:".repeat(501),
            "more than 500 entries",
        ),
    ] {
        let run = container().env(variable, &entries).on(&Root::gpu(), &[]);
        assert_eq!(run.says(cause).code, 3, "{variable}");
    }
}
