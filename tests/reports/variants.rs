//! The files that users hand to imgvet, as other editors and shells save them and as people type.

use serde_json::{Value, json};

use crate::fixture::{Scratch, finding, passing, with};
use crate::support::gpu::{KERNEL, grub_entry};
use crate::support::{Root, Run, imgvet};

const BOM: &str = r#"{
  "schema": 1,
  "gpu": { "driver": "in_image" },
  "containers": { "runtime": "docker" },
  "kernel": { "package": "linux-azure-nvidia" },
  "forbidden_packages": ["dpk*"],
  "files": { "/etc/absent": {} },
  "sysctls": { "vm.zone_reclaim_mode": 1 }
}
"#;
const PROFILE: &str = r#"{
  "schema": 1,
  "kernel": { "flavour": "*-azure-nvidia" },
  "gpus": { "model": "H100", "nvlink": "nvswitch" },
  "nics": { "driver": "mlx5" }
}
"#;
const WAIVERS: &str = r#"[
  { "check": "os.files", "subject": "/etc/*", "reason": "r", "expires": "2999-01-01" }
]
"#;
const NOTES: &str = "=== Installed Packages Begin
linux-image-6.8.0-1-azure/now 6.8.0-1.1 arm64 [installed]
linux-image-6.14.0-1-azure/now 6.14.0-1.1 arm64 [installed]
=== Installed Packages End
Using kernel:
Linux version 6.8.0-1-azure (buildd@host) #1 SMP
";

fn saved_forms(text: &str) -> [(&'static str, Vec<u8>); 8] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16();
    [
        ("CR", text.replace('\n', "\r").into()),
        ("CR CR LF", text.replace('\n', "\r\r\n").into()),
        ("Notepad", windows.clone().into()),
        (
            "PowerShell",
            utf16.clone().flat_map(u16::to_le_bytes).collect(),
        ),
        ("big-endian", utf16.flat_map(u16::to_be_bytes).collect()),
        ("padded", text.replace('\n', " \t\n  ").into()),
        ("blank lines", text.replace('\n', "\n\n").into()),
        ("tabs", text.replace("  ", "\t").into()),
    ]
}

fn outcome(run: &Run) -> Value {
    let findings = run.findings().iter();
    let findings = Vec::from_iter(findings.map(|it| [&it["check"], &it["status"]]));
    let measurements = run.report["measurements"].as_array().into_iter().flatten();
    let values = Vec::from_iter(measurements.map(|it| &it["value"]));
    json!([run.code, findings, values, run.report["target"]["kernel"]])
}

/// `FILE` among the arguments stands for the file.
fn run_on(arguments: &[&str], content: impl AsRef<[u8]>) -> Run {
    let scratch = Scratch::new();
    let file = scratch.write("file", content);
    let arguments = arguments.iter().map(|it| it.replace("FILE", &file));
    imgvet(arguments.chain(["--format=json".into()]))
}

#[test]
fn each_kind_of_file_gives_the_clean_files_result_however_it_is_saved() {
    let root = Root::gpu();
    let path = root.path().display().to_string();
    let bom = root.beside("bom.json", BOM);
    let report = format!("{:#}\n", with(&[finding("fail", "os.arch", "bom")]));
    let waiving = ["check", &path, "--bom", &bom, "--waivers", "FILE"];
    for (arguments, clean, mark) in [
        (
            &["check", &path, "--bom", "FILE"][..],
            BOM,
            "nothing sets vm.zone",
        ),
        (&["check", &path, "--profile", "FILE"], PROFILE, "802"),
        (&waiving, WAIVERS, "waived until"),
        (&["check", "FILE"], NOTES, r#""kernel": "6.8.0-1-azure""#),
        (
            &["check", "FILE"],
            "dpkg 1.22\nrdma-core  50.0-2\n",
            "50.0-2",
        ),
        (
            &["check", "FILE"],
            "rpm-4.18-1.x86_64\nrdma-core-50.0-2.x86_64\n",
            "50.0-2",
        ),
        (&["report", "FILE"], &report, "bom gives fail"),
        (
            &["report", "FILE"],
            include_str!("../fuzz/seeds/log/nccl.txt"),
            "gpudirect",
        ),
        (
            &["report", "FILE"],
            include_str!("logs/write.txt"),
            "rdma.write",
        ),
        (
            &["report", "FILE"],
            include_str!("logs/send-latency.json"),
            "rdma.send",
        ),
        (
            &["report", "FILE"],
            include_str!("logs/nvbandwidth.txt"),
            "gpu.host_to_device",
        ),
    ] {
        let expected = run_on(arguments, clean);
        assert!(
            expected.stdout.contains(mark),
            "{mark}: {}",
            expected.stdout
        );
        for (form, bytes) in saved_forms(clean) {
            let run = run_on(arguments, bytes);
            assert_eq!(outcome(&run), outcome(&expected), "{mark}: {form}");
        }
    }
}

#[test]
fn a_log_may_have_any_space_between_its_words() {
    for clean in [
        include_str!("../fuzz/seeds/log/nccl.txt"),
        include_str!("logs/nvbandwidth.txt"),
        include_str!("logs/write.txt"),
    ] {
        let expected = outcome(&run_on(&["report", "FILE"], clean));
        for space in ["  ", "\t", "\u{a0}"] {
            let run = run_on(&["report", "FILE"], clean.replace(' ', space));
            assert_eq!(outcome(&run), expected, "{space:?}");
        }
    }
}

#[test]
fn names_are_taken_in_any_letter_case_and_with_stray_spaces() {
    let root = Root::gpu();
    let path = root.path().display().to_string();
    for (flag, clean, words) in [
        (
            "--bom",
            BOM,
            &[
                "in_image",
                "docker",
                "linux-azure-nvidia",
                "dpk*",
                "sysctls",
            ][..],
        ),
        (
            "--profile",
            PROFILE,
            &["*-azure-nvidia", "H100", "nvswitch", "mlx5"],
        ),
    ] {
        let arguments = ["check", &path, flag, "FILE"];
        let expected = outcome(&run_on(&arguments, clean));
        for word in words {
            for typed in [format!(" {} ", word.to_uppercase()), word.to_lowercase()] {
                let run = run_on(&arguments, clean.replace(word, &typed));
                assert_eq!(outcome(&run), expected, "{typed}");
            }
        }
    }
}

#[test]
fn a_manufacturer_in_other_letter_case_takes_the_same_branch_of_grub() {
    let root = Root::gpu();
    let config = format!(
        "smbios --type 4 --get-string 7 --set cpu\n\
         if [ x$cpu = xNVIDIA ]; then set extra=iommu.passthrough=1; fi\n{}",
        grub_entry(KERNEL, "$extra")
    );
    root.write("/boot/grub/grub.cfg", config);
    for (manufacturer, status) in [("NVIDIA", "pass"), ("Nvidia", "pass"), ("Other", "fail")] {
        let run = root.check_profile(json!({
            "cpu": {"manufacturer": manufacturer},
            "boot": {"kernel_arguments": ["iommu.passthrough=1"]}
        }));
        assert_eq!(
            run.status("kernel.arguments", "iommu.passthrough=1"),
            status
        );
    }
}

#[test]
fn spaces_separate_forbidden_patterns() {
    Root::gpu()
        .check_bom(json!({"forbidden_packages": ["doca-*  dpkg"]}))
        .has_only(&["fail packages.forbidden dpkg"]);
}

#[test]
fn what_could_pass_by_a_slip_of_case_or_spacing_names_the_slip() {
    let root = Root::gpu();
    for (bom, cause) in [
        (
            json!({"files": {"/a": {"matches": ["^nvidia "]}}}),
            "write it as [ ]",
        ),
        (
            json!({"files": {"/a": {"lacks": ["a", "\t^b"]}}}),
            "write it as [ ]",
        ),
        (json!({"sysctls": {"VM.swappiness": 1}}), "lower case"),
        (json!({"sysctls": {"vm/Swappiness": 1}}), "lower case"),
    ] {
        root.check_bom(bom).is_error(cause);
    }
    root.check_bom(json!({"sysctls": {"net.ipv4.conf.enP1s0.rp_filter": 2}}))
        .says("nothing sets");
    run_on(
        &["lint", "FILE"],
        r#"{"schema": 1, "files": {"/a": {"exists": False}}}"#,
    )
    .is_error("false and null in lower case");
    let report = passing()
        .to_string()
        .replace("measurements", "Measurements");
    run_on(&["report", "FILE"], report).is_error("Measurements");
    let twice = r#"{"versions": {"dpkg": "*"}, "Versions": {"absent": "*"}}"#;
    run_on(&["lint", "FILE"], twice).is_error("given twice");
    root.service("tuned", "", true)
        .check_bom(json!({"boot": {"services": {"Tuned": "disabled"}}}))
        .has_only(&["fail os.services Tuned"])
        .says("write tuned.service");
    root.check_bom(json!({"boot": {"modules": ["NVIDIA_UVM"]}}))
        .says("letter case");
}
