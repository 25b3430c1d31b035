//! Boot configuration that is small on disk and would grow without end when it is read.

use serde_json::{Map, json};

use crate::capped;
use crate::support::gpu::KERNEL;
use crate::support::run::BINARY;
use crate::support::{Root, Run};

const UNIT: &str = "/usr/lib/systemd/system/containerd.service";
const WORDS: &str = "more than 1000000 words";

#[test]
fn a_template_that_wants_a_longer_instance_of_itself_ends() {
    let root = Root::gpu();
    root.service("a@", "[Unit]\nWants=a@%i%i.service", false)
        .service("first", "[Unit]\nWants=a@x.service", true);
    capped(&root).has_only(&[]);
    root.service(
        "a@",
        &format!("B={}\n[Unit]\nWants=a@%ix.service", "b".repeat(1 << 20)),
        false,
    );
    assert_eq!(
        capped(&root).says("larger than the limit of 64 MiB").code,
        3
    );
}

#[test]
fn many_links_to_one_large_file_are_refused() {
    let root = Root::gpu();
    root.write("/large", "#".repeat(1 << 20));
    (0..2000).for_each(|number| _ = root.link(&format!("/etc/modprobe.d/{number}.conf"), "/large"));
    assert_eq!(
        capped(&root).says("larger than the limit of 64 MiB").code,
        3
    );
}

#[test]
fn an_install_rule_that_repeats_its_options_ends() {
    let rules = format!(
        "options ib_umad a=1\ninstall ib_umad modprobe ib_umad{}\n",
        " $CMDLINE_OPTS".repeat(30)
    );
    capped(Root::gpu().write("/etc/modprobe.d/a.conf", rules))
        .has_only(&["fail modules.available ib_umad"]);
}

#[test]
fn a_boot_entry_cannot_hold_a_menu() {
    let root = Root::gpu();
    let entry =
        format!("linux /vmlinuz-{KERNEL}\ninitrd /initrd.img-{KERNEL} ; submenu a {{ blscfg }}\n");
    capped(
        root.remove("/boot/grub")
            .write("/boot/loader/entries/a.conf", entry),
    )
    .has_only(&[]);
}

#[test]
fn a_long_value_that_grub_expands_again_and_again_is_refused() {
    let script = format!(
        "set a={}\n{}",
        "b".repeat(8000),
        format!("echo{}\n", " $a".repeat(400)).repeat(3000)
    );
    assert_eq!(
        capped(Root::gpu().append("/boot/grub/grub.cfg", &script))
            .says("steps to run")
            .code,
        3
    );
}

/// Where nothing loads a module that the BOM wants, so that all of the boot is searched for it.
#[track_caller]
fn is_in_doubt(root: &Root, cause: &str) {
    let bom = json!({"boot": {"modules": ["ib_umad"]}, "sysctls": {"a.b": 1}});
    let bom = root.document("bom.json", bom);
    let command = duct::cmd!(
        "prlimit",
        "--data=1000000000",
        "--cpu=60",
        BINARY,
        "check",
        root.path(),
        "--bom",
        bom,
        "--format=json"
    );
    let run = Run::of(command);
    let mut unknowns = run.findings().iter().filter(|it| it["status"] == "unknown");
    assert!(
        unknowns.any(|it| it.to_string().contains(cause)),
        "{cause}: {:?}",
        run.problems()
    );
}

#[test]
fn a_file_that_would_take_gigabytes_once_parsed_is_refused() {
    let (words, bytes) = ("a=\n".repeat(1_000_001), "#".repeat(5 << 20));
    let modules = "a\n".repeat(10_001);
    let menu = format!(
        "set a=\"{}\"\n{}",
        "b ".repeat(4000),
        "menuentry c { linux $a }\n".repeat(60)
    );
    for (path, text, cause) in [
        (UNIT, &words, WORDS),
        (UNIT, &bytes, "limit of 4 MiB"),
        ("/etc/systemd/system.conf.d/a.conf", &words, WORDS),
        ("/etc/udev/rules.d/a.rules", &words, WORDS),
        ("/etc/crontab", &words, WORDS),
        ("/etc/cloud/cloud.cfg", &bytes, "limit of 4 MiB"),
        ("/etc/profile.d/a.sh", &words, WORDS),
        ("/etc/sysctl.d/a.conf", &words, WORDS),
        ("/etc/ld.so.conf.d/a.conf", &words, WORDS),
        (
            "/etc/modules-load.d/a.conf",
            &modules,
            "more than 10000 modules",
        ),
        (
            "/boot/grub/grub.cfg",
            &menu,
            "more than 200000 kernel arguments",
        ),
    ] {
        is_in_doubt(Root::gpu().write(path, text), cause);
    }
}

#[test]
fn many_names_for_one_file_count_together() {
    let spec = "kind: nvidia.com/gpu\ndevices: [{name: a}]";
    let script = format!("exit\n{}", "; ".repeat(100_000));
    let import = "#".repeat(1 << 20);
    for (pattern, count, text, cause) in [
        ("/etc/cdi/{}.yaml", 101, spec, "more than 100 CDI specs"),
        (
            "/imports/{}",
            5,
            &import,
            "bytes of containerd's configuration",
        ),
        (
            "/boot/efi/EFI/{}/grub.cfg",
            17,
            "menuentry a {}",
            "more than 16 of GRUB's menus",
        ),
        (
            "/var/lib/cloud/scripts/per-boot/{}",
            11,
            &script,
            "limit of 64 MiB",
        ),
    ] {
        let root = Root::gpu();
        root.add_containerd("1.7.27")
            .write("/etc/containerd/config.toml", "imports = [\"/imports/*\"]")
            .script("/one", text);
        for number in 0..count {
            root.link(&pattern.replace("{}", &number.to_string()), "/one");
        }
        is_in_doubt(&root, cause);
    }
}

#[test]
fn a_file_counts_each_time_that_it_is_read() {
    let comment = "# ".repeat(100_000);
    let instances = (0..11).map(|number| format!("Wants=a@{number}.service\n"));
    let root = Root::gpu();
    root.service("a@", &comment, false).service(
        "first",
        &format!("[Unit]\n{}", String::from_iter(instances)),
        true,
    );
    is_in_doubt(&root, WORDS);

    let root = Root::gpu();
    root.write("/etc/sysctl.d/a.conf", comment)
        .script("/etc/rc.local", &"sysctl --system\n".repeat(10));
    is_in_doubt(&root, WORDS);
}

#[test]
fn the_text_of_all_the_boms_files_counts_together() {
    let root = Root::gpu();
    root.write("/log", "a".repeat(33 << 20));
    let files = ["/log", "/log*"].map(|path| (path.to_owned(), json!({"matches": ["a"]})));
    root.check_bom(json!({"files": Map::from_iter(files)}))
        .has_only(&["unknown os.files /log*"])
        .says("bytes of text for the BOM's files");
}

#[test]
fn a_cdi_spec_may_have_many_aliases_but_not_without_end() {
    let root = Root::gpu();
    let devices = "- {name: a, containerEdits: *edits}\n".repeat(200);
    let mut spec = format!("kind: nvidia.com/gpu\nedits: &edits {{}}\ndevices:\n{devices}");
    capped(root.write("/etc/cdi/a.yaml", &spec)).has_only(&[]);
    spec += &format!("a0: &a0 {}\n", "b".repeat(10_000));
    for level in 1..10 {
        let aliases = format!("*a{},", level - 1).repeat(10);
        spec += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    is_in_doubt(
        root.write("/etc/cdi/a.yaml", spec),
        "more than 1000000 values",
    );
}
