//! Excludes, version locks and priorities.

use std::collections::BTreeSet;

use serde_json::json;

use super::fixture::*;
use crate::support::Run;

const TIMER: &str = "/etc/systemd/system/timers.target.wants/dnf-automatic.timer";

/// `name version` of each package that the report says would be taken.
fn predicted(run: &Run) -> BTreeSet<String> {
    let found = run
        .findings()
        .iter()
        .filter_map(|finding| finding["found"].as_str());
    found
        .flat_map(|found| found.split(", "))
        .map(String::from)
        .collect()
}

fn taken_by_dnf(alma: &Alma) -> BTreeSet<String> {
    let output = alma.dnf("--assumeno --nobest --nogpgcheck upgrade").1;
    assert!(output.contains("Dependencies resolved."), "{output}");
    let table = output
        .lines()
        .skip_while(|line| !line.starts_with(" Package "));
    let rows = table
        .take_while(|line| !line.starts_with("Skipping"))
        .map(|line| line.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| row.get(1) == Some(&"x86_64"))
        .map(|row| format!("{} {}", row[0], row[2]))
        .collect()
}

#[test]
fn what_would_move_is_what_dnf_would_move() {
    const EXTRA: &[&str] = &["nvidia-fabric-manager 580.105-1", "libibverbs 48.0-1.el9"];
    // Lines of dnf.conf, of the repository, of a second repository and of the lock list; how many
    // packages move.
    for (main, repo, extra, locks, moving) in [
        ("", "", None, "", 6),
        ("exclude=kernel* nvidia*", "", None, "", 1),
        (
            "excludepkgs=kernel-*,\n  libibverbs.x86_64\nexclude=*fabric*",
            "",
            None,
            "",
            3,
        ),
        (
            "exclude=kernel-5.14.0-10.el9 nvidia-fabric-manager-59[0-9]* libibverbs.i686 KERNEL-CORE",
            "",
            None,
            "",
            4,
        ),
        ("exclude=LIB[I]BVERBS kernel-c[aeiou]re", "", None, "", 5),
        ("exclude=nvidia-driver-libs", "", None, "", 4),
        ("exclude=nvidia-driver", "", None, "", 4),
        (
            "exclude=*\ndisable_excludes=main",
            "exclude=lib*",
            None,
            "",
            5,
        ),
        ("", "includepkgs=kernel*", None, "", 2),
        ("", "exclude=nvidia-fabric-manager", Some(""), "", 6),
        ("", "", Some("priority=10"), "", 6),
        ("", "", Some("priority=200"), "", 6),
        (
            "",
            "",
            None,
            "# ours\nkernel-0:5.14.0-9.el9.*\n\nnvidia-driver-3:580.65-1.el9.*\n",
            3,
        ),
        (
            "",
            "",
            Some(""),
            "nvidia-fabric-manager-580.*\n!libibverbs-0:54.0-1.el9.*\nnvidia-driver-3:580.*\n",
            5,
        ),
        ("plugins=0", "", None, "kernel-0:5.14.0-9.el9.*\n", 6),
    ] {
        let alma = Alma::new();
        alma.lock(locks)
            .append(DNF_CONF, main)
            .append(REPO_FILE, repo);
        extra.map(|options| alma.add_repo("extra", EXTRA, options));
        let online = predicted(&alma.judge("sources.upgrade", pinned(), true));
        let taken = taken_by_dnf(&alma);
        let situation = format!("{main:?} {repo:?} {extra:?} {locks:?}");
        assert_eq!((&online, taken.len()), (&taken, moving), "{situation}");
        assert_eq!(
            predicted(&alma.judge("sources.upgrade", pinned(), false)),
            taken,
            "from the cache: {situation}"
        );
    }
}

#[test]
fn held_packages_pass_with_no_lists_and_a_stream_keeps_its_branch() {
    let alma = Alma::new();
    alma.write(
        "/etc/dnf/modules.d/nvidia-driver.module",
        "[nvidia-driver]\nstream=580-open\nstate=enabled\n",
    );
    alma.online("sources.upgrade")
        .says("move nvidia-driver, nvidia-driver-libs, and leave nvidia-fabric-manager");
    assert_eq!(
        alma.offline("sources.upgrade")
            .status("sources.upgrade", "driver"),
        "skip"
    );
    alma.append(DNF_CONF, "exclude=nvidia* kernel*\n");
    assert_eq!(
        alma.offline("sources.upgrade")
            .status("sources.upgrade", "driver"),
        "pass"
    );
    let floating = json!({ "kernel": { "package": "kernel" } });
    alma.judge("kernel.package", floating, false)
        .has_only(&["warn kernel.package kernel"]);
}

#[test]
fn tdnf_and_dnf_do_not_read_each_others_holds() {
    let alma = Alma::new().with_tdnf();
    let judge = || alma.judge("sources.upgrade", pinned(), true);
    alma.append(
        "/etc/tdnf/tdnf.conf",
        "exclude=kernel*\nexcludepkgs=nvidia* libibverbs\n",
    );
    judge()
        .has_only(&["warn sources.upgrade kernel"])
        .says("`tdnf upgrade` would move")
        .says("/etc/tdnf/locks.d");
    alma.write("/etc/tdnf/locks.d/image.conf", "kernel*\n");
    judge().has_only(&["warn sources.upgrade kernel"]);
    alma.write("/etc/tdnf/locks.d/image.conf", "kernel\nkernel-core\n");
    judge().has_only(&[]);
    alma.write(DNF_CONF, "[main]\nexclude=kernel* nvidia*\n");
    judge()
        .has_only(&["warn sources.upgrade verbs"])
        .says("`dnf upgrade` would move libibverbs");
}

#[test]
fn automatic_upgrades_warn_of_a_driver_that_nothing_holds() {
    let alma = Alma::new();
    let unit = "/usr/lib/systemd/system/dnf-automatic.timer";
    alma.write(unit, "[Timer]\n").link(TIMER, unit).write(
        "/etc/dnf/automatic.conf",
        "[commands]\napply_updates = no\n",
    );
    assert_eq!(
        alma.offline("sources.unattended")
            .status("sources.unattended", "dnf"),
        "pass"
    );
    alma.edit("/etc/dnf/automatic.conf", "no", "yes");
    alma.offline("sources.unattended")
        .has_only(&["warn sources.unattended driver"])
        .says("dnf versionlock add nvidia-driver ");
    alma.append("/etc/dnf/automatic.conf", "[base]\nexclude=nvidia*\n");
    alma.offline("sources.unattended").has_only(&[]);
    alma.online("sources.upgrade").says("move nvidia-driver");
    alma.edit("/etc/dnf/automatic.conf", "exclude", "#");
    alma.lock("nvidia-driver-3:580.65-1.el9.*\n");
    alma.offline("sources.unattended")
        .says("from moving nvidia-fabric-manager once");
    alma.lock("nvidia-driver-3:580.65-1.el9.*\nnvidia-fabric-manager-0:580.65-1.*\n");
    assert_eq!(
        alma.offline("sources.unattended")
            .has_only(&[])
            .status("sources.unattended", "driver"),
        "pass"
    );
    alma.rpm("-e --justdb python3-dnf-plugin-versionlock");
    alma.offline("sources.unattended")
        .has_only(&["warn sources.unattended driver"]);
    alma.link("/etc/systemd/system/dnf-automatic.service", "/dev/null")
        .check(&["--only", "sources.unattended"])
        .has_only(&[]);
}

#[test]
fn a_floating_kernel_with_dkms_needs_its_headers_to_follow() {
    let alma = Alma::new();
    let warning = format!("warn sources.headers {KERNEL}");
    alma.install(&["dkms 3.2-1.el9"])
        .offline("sources.headers")
        .has_only(&[&warning])
        .says("not installed");
    assert_eq!(
        alma.install(&["kernel-devel 5.14.0-9.el9"])
            .offline("sources.headers")
            .status("sources.headers", KERNEL),
        "pass"
    );
    alma.append(DNF_CONF, "exclude=kernel-devel\n");
    alma.offline("sources.headers")
        .has_only(&[&warning])
        .says("locked or excluded");
}

#[test]
fn a_doca_source_in_an_inbox_image_fails_unless_it_is_outranked() {
    let alma = Alma::new();
    assert_eq!(
        alma.offline("sources.doca").status("sources.doca", "dnf"),
        "pass"
    );
    for (options, is_taken) in [
        ("", true),
        ("priority=200", false),
        ("exclude=libibverbs", false),
    ] {
        alma.add_repo("doca", &["libibverbs 2510.0.11-1.el9"], options);
        assert_eq!(
            alma.offline("sources.doca").status("sources.doca", "doca"),
            if is_taken { "fail" } else { "pass" }
        );
        assert_eq!(
            taken_by_dnf(&alma).contains("libibverbs 2510.0.11-1.el9"),
            is_taken
        );
    }
    alma.remove("/etc/yum.repos.d/doca.repo");
    alma.add_repo("vendor", &["libibverbs 2510.0.11-1.el9"], "");
    alma.online("sources.doca,sources.upgrade")
        .has_only(&["fail sources.doca vendor", "warn sources.upgrade driver"]);
    assert!(
        alma.judge("sources.doca", json!({ "rdma": { "stack": "ofed" } }), true)
            .findings()
            .is_empty()
    );
}

#[test]
fn an_ofed_image_has_the_doca_repository_of_its_bom() {
    let alma = Alma::new();
    let url = format!("{}/doca", alma.server.url());
    let bom = json!({ "versions": { "doca-ofed": "3.1.0" }, "doca-custom-repo": url });
    let bom = alma.beside("bom.json", bom.to_string());
    let arguments = ["--only", "sources.doca", "--bom", &bom];
    alma.check(&arguments)
        .has_only(&[&format!("fail sources.doca {url}")])
        .says("baseurl=");
    alma.add_repo("doca", &["libibverbs 2510.0.11-1.el9"], "");
    assert_eq!(alma.check(&arguments).status("sources.doca", &url), "pass");
}

#[test]
fn a_list_that_cannot_be_read_may_be_that_of_a_doca_mirror() {
    let alma = Alma::new();
    assert!(alma.dnf("makecache").0);
    crate::make::sh(
        r#"echo '<html></html>' | tee "$1"/var/cache/dnf/*/repodata/*primary*"#,
        &[&alma.path()],
    );
    alma.offline("sources.doca")
        .has_only(&["unknown sources.doca base"]);
}

#[test]
fn with_no_stack_in_the_bom_doca_is_unwanted_only_beside_inbox_verbs() {
    let with_doca = || {
        let alma = Alma::new();
        alma.add_repo("doca", &["libibverbs 2510.0.11-1.el9"], "");
        alma
    };
    for package in ["mlnx-ofa_kernel 25.07-1", "libibverbs 2510.0.11-1.el9"] {
        assert!(
            with_doca()
                .install(&[package])
                .offline("sources.doca")
                .findings()
                .is_empty(),
            "{package}"
        );
    }
    let alma = with_doca();
    alma.rpm("-e --justdb --nodeps libibverbs");
    assert!(alma.offline("sources.doca").findings().is_empty());
    alma.judge(
        "sources.doca",
        json!({ "rdma": { "stack": "inbox" } }),
        false,
    )
    .says("its libibverbs outrank");
}

#[test]
fn an_upgrade_says_what_moves_and_passes_when_nothing_newer_is_served() {
    let alma = Alma::new();
    let moved = "`dnf upgrade` would move nvidia-driver, nvidia-driver-libs, nvidia-fabric-manager";
    assert_eq!(
        alma.online("sources.upgrade")
            .finding("sources.upgrade", "driver")["message"],
        moved
    );
    alma.lock("nvidia-driver-3:580.*\nnvidia-driver-libs-3:580.*\nnvidia-fabric-manager-0:5*\n");
    alma.online("sources.upgrade").says("one version each");
    alma.lock("").serve("/9/x86_64", &["libibverbs 51.0-1.el9"]);
    assert_eq!(
        alma.online("sources.upgrade")
            .status("sources.upgrade", "verbs"),
        "pass"
    );
}
