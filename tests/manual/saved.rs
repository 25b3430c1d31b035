use std::fs;

use serde_json::Value;

use crate::stored;
use crate::support::{Root, imgvet};

#[test]
fn a_stored_bom_and_profile_still_mean_what_they_did() {
    let root = Root::gpu();
    root.remove("/etc/security").package("doca-tools", "1");
    let run = root.check(&["--bom", &stored("bom.json"), "--profile", &stored("profile.json")]);
    for (check, subject, status) in [
        ("os.release", "os", "fail"),
        ("kernel.package", "linux-image-amd64", "fail"),
        ("packages.version", "libibverbs1", "pass"),
        ("packages.forbidden", "doca-*", "fail"),
        ("os.services", "openibd", "pass"),
        ("rdma.memlock", "login", "waived"),
    ] {
        assert_eq!(run.status(check, subject), status, "{check}");
    }
    assert_eq!(run.report["capabilities"]["data_direct"]["required"], true);
    root.check(&["--profile", &stored("profile.json")]).says("Secure Boot will refuse").says("may lock only");
}

#[test]
fn a_stored_report_opens_whole() {
    let path = stored("report.json");
    let saved: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    assert_eq!(imgvet(["report", &path, "--format", "json"]).report, saved);
    let text = imgvet(["report", &path]);
    assert!(text.code == 0 && text.stdout.contains("gpu.on_device") && text.stdout.contains("WARN rdma.memlock"));
    assert_ne!(imgvet(["compare", &path, &path]).code, 2);
}

#[test]
fn no_check_id_is_ever_dropped() {
    let listed = imgvet(["explain"]).stdout;
    let ids = fs::read_to_string(stored("checks.txt")).unwrap();
    let is_listed = |id: &&str| listed.lines().any(|line| line.split(' ').next() == Some(id));
    assert_eq!(ids.lines().filter(|id| !is_listed(id)).collect::<Vec<_>>(), [""; 0]);
}
