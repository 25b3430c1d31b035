use crate::in_modules;
use crate::support::Root;
use crate::support::gpu::{DRIVER, firmware, libcuda, libraries};
use crate::support::so::So;

fn with_libcuda_first(path: &str) -> Root {
    let (root, directory) = (Root::gpu(), path.rsplit_once('/').unwrap().0);
    root.library(path, &libcuda())
        .write("/etc/ld.so.conf.d/a.conf", format!("{directory}\n"))
        .ldconfig();
    root
}

#[test]
fn the_libcuda_that_the_loader_picks_must_be_the_modules() {
    let run = with_libcuda_first("/opt/old/libcuda.so.570.86.15").check(&[]);
    run.has_only(&["fail nvidia.version libcuda"])
        .says("libcuda is 570.86.15 and the kernel module is 580.105.08");
    let run = with_libcuda_first("/usr/local/cuda/lib64/stubs/libcuda.so").check(&[]);
    run.has_only(&["fail nvidia.version libcuda"]).says("stub");
    with_libcuda_first("/usr/local/cuda/compat/libcuda.so.590.1")
        .check(&[])
        .has_only(&["warn nvidia.version libcuda"]);
    with_libcuda_first("/usr/local/cuda/compat/libcuda.so.570.1")
        .check(&[])
        .has_only(&["fail nvidia.version libcuda"]);
    with_libcuda_first("/opt/copy/libcuda.so.1")
        .check(&[])
        .has_only(&["unknown nvidia.version libcuda"]);

    let root = Root::gpu();
    root.library("/opt/unlisted/libcuda.so.570.86.15", &libcuda())
        .ldconfig()
        .check(&[])
        .has_only(&[]);
    root.library(
        "libnvidia-ml.so.590.1",
        &So::new("libnvidia-ml.so.1", &["nvmlInit"]),
    )
    .ldconfig();
    root.check(&[])
        .has_only(&["fail nvidia.version libnvidia-ml"])
        .says("version mismatch");
    root.library("libcuda.so.590.1", &libcuda())
        .ldconfig()
        .check(&[])
        .has_only(&["fail nvidia.version libcuda"]);
}

#[test]
fn a_libcuda_that_the_cache_lacks_is_not_found() {
    let root = Root::gpu();
    root.remove(&format!("{}/libcuda.so.1", libraries()))
        .remove("/etc/modules-load.d");
    root.check(&["--only", "nvidia.*"])
        .has_only(&["warn nvidia.version libcuda"]);
    root.library("/opt/nvidia/libcuda.so.1", &libcuda())
        .write("/etc/ld.so.conf.d/a.conf", "/opt/nvidia\n");
    root.check(&["--only", "nvidia.*"])
        .has_only(&["fail nvidia.version libcuda"])
        .says("run ldconfig");
}

#[test]
fn libcuda_with_no_module_for_the_kernel_fails() {
    let root = Root::gpu();
    root.remove("/var/lib/dkms")
        .remove(&in_modules("updates"))
        .depmod();
    root.check(&[]).has_only(&["fail modules.available nvidia"]);
}

#[test]
fn fabric_manager_and_imex_may_differ_only_in_their_revision() {
    let root = Root::gpu();
    root.package("nvidia-fabricmanager-580", &format!("{DRIVER}-7"))
        .package("nvidia-fabricmanager-dev-590", "590.1-1");
    root.package("nvidia-modprobe", "590.1-1")
        .check(&[])
        .has_only(&[]);
    root.package("nvidia-fabricmanager-580", "580.95.05-1")
        .package("nvidia-imex", "590.48.01-1");
    root.check(&[]).has_only(&[
        "fail nvidia.version fabricmanager",
        "fail nvidia.version imex",
    ]);
}

#[test]
fn a_service_from_no_package_is_judged_by_its_program() {
    let root = Root::gpu();
    let program = |text: &str| {
        root.write(
            "/usr/bin/nv-fabricmanager",
            format!("\x7fELF\0GCC 10.2.1\0{text}\0"),
        )
        .check(&[])
    };
    program(&format!("version is : {DRIVER}\0999.99")).has_only(&[]);
    program("590.48.01").has_only(&["fail nvidia.version fabricmanager"]);
    program("").has_only(&["unknown nvidia.version fabricmanager"]);
}

#[test]
fn a_list_of_packages_shows_a_service_of_another_version() {
    let list = Root::debian();
    let list = list.beside(
        "list",
        "nvidia-dkms-580-open\t580.105.08-0ubuntu1\nnvidia-imex\t590.48.01-1\ndpkg\t1.22\n",
    );
    crate::support::imgvet(["check", &list, "--format", "json"])
        .has_only(&["fail nvidia.version imex"]);
}

#[test]
fn the_open_driver_needs_its_own_firmware() {
    let (root, file) = (
        Root::gpu(),
        format!("/usr/lib/firmware/nvidia/{DRIVER}/gsp_ga10x.bin"),
    );
    root.remove(&file)
        .write(&format!("{file}.zst"), "packed")
        .check(&[])
        .has_only(&[]);
    root.remove(&format!("{file}.zst"))
        .write(&file.replace(DRIVER, "570.1"), "old");
    root.check(&[])
        .has_only(&["fail nvidia.firmware gsp"])
        .says(&format!("{DRIVER}/gsp_ga10x.bin"));
    root.write(&file, firmware("570.1"))
        .check(&[])
        .has_only(&["fail nvidia.firmware gsp"])
        .says("is for 570.1");
    root.rebuild("nvidia", |ko| ko.info("license", "NVIDIA"))
        .check(&[])
        .has_only(&["warn nvidia.firmware gsp"]);
}

#[test]
fn the_toolkit_may_be_newer_only_within_its_major_version() {
    let root = Root::gpu();
    root.purge("nvidia-imex")
        .rebuild("nvidia", |ko| ko.info("version", "570.86.15"));
    root.remove(&format!("{}/libcuda.so.{DRIVER}", libraries()))
        .library("libcuda.so.570.86.15", &libcuda())
        .ldconfig();
    let toolkit = |version: &str| {
        let library = So::new("libcudart.so", &["cudaMalloc"]);
        root.library(
            &format!("/usr/local/cuda-{version}/lib64/libcudart.so.{version}"),
            &library,
        );
        root.link("/usr/local/cuda", &format!("cuda-{version}"))
            .check(&["--only", "nvidia.toolkit"])
    };
    toolkit("12.9.79").has_only(&[]);
    toolkit("99.0.1").has_only(&["unknown nvidia.toolkit cuda"]);
    toolkit("13.0.96")
        .has_only(&["fail nvidia.toolkit cuda"])
        .says("CUDA error 35");
    root.library("/usr/local/cuda/compat/libcuda.so.580.1", &libcuda())
        .link("/usr/local/cuda/compat/libcuda.so.1", "libcuda.so.580.1");
    toolkit("13.0.96").has_only(&["warn nvidia.toolkit cuda"]);
}

#[test]
fn the_drivers_version_is_its_kernel_modules_or_else_libcudas() {
    let root = Root::debian();
    let others =
        "nvidia-fs-dkms\t2.20.5-1\nnvidia-container-toolkit\t1.18.0-1\ngdrdrv-dkms\t2.5-1\n";
    let of_list = |lines: &str| {
        crate::support::imgvet(["check", &root.beside("list", lines), "--format", "json"])
    };
    assert!(of_list(others).report["inventory"]["driver"].is_null());
    assert_eq!(
        of_list(&format!("{others}nvidia-kernel-dkms\t535.1-1\n")).report["inventory"]["driver"],
        "535.1"
    );

    root.library(&format!("libcuda.so.{DRIVER}"), &libcuda())
        .write("/etc/ld.so.conf", libraries())
        .ldconfig();
    assert_eq!(root.check(&[]).report["inventory"]["driver"], DRIVER);
}

#[test]
fn two_libraries_of_two_wrong_versions_are_two_failures() {
    let root = Root::gpu();
    root.remove(&format!("{}/libcuda.so.{DRIVER}", libraries()))
        .library("libcuda.so.570.1.2", &libcuda());
    root.library(
        "libnvidia-ml.so.590.1.2",
        &So::new("libnvidia-ml.so.1", &["nvmlInit"]),
    )
    .ldconfig();
    root.check(&[]).has_only(&[
        "fail nvidia.version libcuda",
        "fail nvidia.version libnvidia-ml",
    ]);
}
