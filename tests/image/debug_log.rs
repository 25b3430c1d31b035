//! `IMGVET_LOG=debug`

use crate::support::run::BINARY;
use crate::support::{Root, Run};

fn logged(level: &str, arguments: &[&str]) -> Run {
    Run::of(duct::cmd(BINARY, arguments).env("IMGVET_LOG", level))
}

#[test]
fn it_tells_of_files_and_steps_on_stderr_alone() {
    let root = Root::gpu();
    root.write("/etc/modprobe.d/a\n##[error]\u{1b}.conf", "");
    let path = root.path().display().to_string();
    let (quiet, debug) = (
        logged("", &["check", &path]),
        logged("debug", &["check", &path]),
    );
    assert_eq!(
        (quiet.code, &quiet.stdout, quiet.stderr.as_str()),
        (debug.code, &debug.stdout, "")
    );
    for line in [
        "read /var/lib/dpkg/status",
        "reading drivers took ",
        "judging took ",
    ] {
        assert!(debug.stderr.contains(line), "{line}:\n{}", debug.stderr);
    }
    assert!(
        debug.stderr.lines().all(|line| line.starts_with("debug ")),
        "{}",
        debug.stderr
    );
    assert!(
        !debug.stderr.contains('\u{1b}') && !debug.stderr.contains("##["),
        "{}",
        debug.stderr
    );
}

#[test]
fn a_url_in_it_has_no_secret() {
    let run = logged(
        "trace",
        &[
            "lint",
            "https://me:hunter2@store.example/bom.json?sig=hunter2",
        ],
    );
    assert!(
        run.stderr
            .contains("read the BOM https://store.example/bom.json\n"),
        "{}",
        run.stderr
    );
    assert!(!run.stderr.contains("hunter2"), "{}", run.stderr);
}

#[test]
fn a_level_that_does_not_exist_is_an_error() {
    logged("loud", &["profiles"]).is_error("IMGVET_LOG is \"loud\"");
}

#[test]
fn the_checks_of_packages_read_no_drivers() {
    let root = Root::gpu();
    let path = root.path().display().to_string();
    for (only, is_read) in [("packages.*", false), ("modules.*", true)] {
        let run = logged("debug", &["check", &path, "--only", only]);
        assert_eq!(run.stderr.contains("reading drivers"), is_read, "{only}");
    }
}
