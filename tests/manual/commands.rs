//! Each command in the manual is run, here or by another test, or says what it needs.

use std::fs;

use itertools::Itertools;
use regex::{Regex, regex};

use crate::listing::{Command, commands, in_page};
use crate::reader::Reader;
use crate::stored;
use crate::support::run::BINARY;
use crate::support::{Run, repository};

/// The words on a command's line that tell a reader what it takes.
const MARKS: [&str; 3] = ["needs hardware", "needs a cluster", "on the machine itself"];

/// A pattern of commands, the file of the test that runs them, and the words by which it does.
#[rustfmt::skip]
const ELSEWHERE: &[(&str, &str, &str)] = &[
    ("^imgvet check .*--boot-log",    "tests/boot/passes.rs",         r#""--boot-log""#),
    ("^imgvet check .*--boot",        "tests/boot/passes.rs",         r#""--boot""#),
    ("^imgvet bench rdma --soft-roce", "tests/live/guests/one-host.sh", "bench rdma --soft-roce"),
    ("^imgvet bench gpu --full$",     "tests/live/gpu.rs",            "bench gpu --full"),
    ("^(sudo apt-get|cargo install) ", "tests/pipelines/release.rs",  r#"install_block("docs/install.md")"#),
    ("^scripts/release",              "tests/pipelines/release.rs",   r#""scripts/release""#),
    ("^sudo dpkg -i ",                "tests/pipelines/release.rs",   "dpkg --install"),
    ("^sudo tar -xf ",                "tests/pipelines/release.rs",   "--strip-components=1"),
    ("^sha256sum --check ",           "tests/pipelines/release.rs",   "sha256sum --check"),
    ("^scripts/test( --full)?$",      ".ci/run",                      "scripts/test"),
    ("^scripts/image ",               "tests/support/mod.rs",         r#""scripts/image""#),
    ("^scripts/disk( |$)",            "tests/boot/disk.rs",           r#""scripts/disk""#),
    ("^scripts/guest( |$)",           "tests/live/guest.rs",          r#""scripts/guest""#),
    ("^scripts/cluster( |$)",         "tests/pipelines/cluster.rs",   r#""scripts/cluster""#),
    ("^dkms autoinstall ",            "tests/image/fixes.rs",         r#"follow("fail dkms.build"#),
    ("^dkms install ",                "tests/image/fixes.rs",         r#"follow("fail dkms.install"#),
    ("^depmod ",                      "tests/image/fixes.rs",         r#"follow("fail modules.index"#),
    ("^rdma link add ",               "tests/pipelines/slurm_node.sh", "rdma link add"),
    ("^cargo test --lib simulation ", "src/compare/simulation.rs",    "#[test]"),
];

/// Each script that takes minutes, and its shortest run.
#[rustfmt::skip]
const SLOW: &[(&str, &str)] = &[
    ("scripts/bench/boot",      "ROUNDS=1 scripts/bench/boot"),
    ("scripts/bench/container", "ROUNDS=1 scripts/bench/container debian12-verbs"),
    ("scripts/bench/disk",      "ROUNDS=1 scripts/bench/disk debian13"),
    ("scripts/bench/fleet",     "scripts/bench/fleet 50"),
    ("scripts/bench/image",     "scripts/bench/image"),
    ("scripts/bench/logs",      "scripts/bench/logs"),
    ("scripts/bench/packages",  "scripts/bench/packages 10"),
    ("scripts/bench/rdma",      "PAIRS=1 CASES='write 65536' scripts/bench/rdma"),
    ("scripts/bench/scale",     "scripts/bench/scale sources:2"),
    ("scripts/demo",            "scripts/demo"),
    ("scripts/experiment",      r#"scripts/experiment "$SCRATCH/results" 1"#),
    ("scripts/fuzz",            "scripts/fuzz 1 2>&1"),
    ("scripts/mutants",         "scripts/mutants --list"),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    RunHere,
    RunElsewhere,
    Slow,
    Marked,
    /// Only a subcommand's name.
    Named,
}

fn way(Command { text, line }: &Command) -> Way {
    let mut elsewhere = ELSEWHERE.iter().map(|row| Regex::new(row.0).unwrap());
    if MARKS.iter().any(|mark| line.contains(mark)) {
        Way::Marked
    } else if regex!("^imgvet (bench( rdma| gpu)?|[a-z]+)$").is_match(text) && line != text {
        Way::Named
    } else if elsewhere.any(|pattern| pattern.is_match(text)) {
        Way::RunElsewhere
    } else if SLOW.iter().any(|(name, _)| text.contains(name)) {
        Way::Slow
    } else {
        Way::RunHere
    }
}

fn faults(commands: &[Command]) -> Vec<String> {
    let reader = Reader::with_files();
    let results = commands.iter().map(|command| match way(command) {
        Way::RunHere => reader.run(&command.text),
        _ => reader.parse(&command.text),
    });
    results.filter_map(Result::err).collect()
}

/// `--nocapture` lists them.
#[test]
fn each_command_is_run_or_marked() {
    let commands = commands();
    for (way, text) in commands.iter().map(|it| (way(it), &it.text)).sorted() {
        println!("{way:?}\t{text}");
    }
    assert!(commands.len() > 100);
    let faults = faults(&commands);
    assert!(faults.is_empty(), "{}", faults.join("\n\n"));
}

#[test]
fn a_command_that_is_neither_run_nor_marked_is_a_fault() {
    let page = "`scripts/new-tool` `imgvet verify`\n```sh\n\
        imgvet check --profile hgx-b200\n\
        imgvet bench rdma --op read\n\
        imgvet bench rdma --no-such-flag  # needs hardware\n\
        imgvet fleet --kubernetes reports -- --no-such-flag  # needs a cluster\n\
        imgvet check no-such.vhd\n\
        no-such-program\n```";
    let commands = in_page(page);
    let faults = faults(&commands);
    assert_eq!((commands.len(), faults.len()), (8, 8), "{faults:#?}");
}

#[test]
fn the_other_tests_still_run_their_commands() {
    for (_, file, words) in ELSEWHERE {
        let test = fs::read_to_string(repository().join(file)).unwrap();
        assert!(test.contains(words), "{file} has lost {words}");
    }
}

/// Each script checks its own results. Its times mean nothing here.
#[test]
#[ignore = "runs the benchmarks, the demo and the fuzzer"]
fn the_slow_scripts_run() {
    let scratch = tempfile::tempdir().unwrap();
    for (_, script) in SLOW {
        let shell = duct::cmd!("bash", "-c", script).dir(repository());
        let run = Run::of(shell.env("IMGVET", BINARY).env("SCRATCH", scratch.path()));
        assert_eq!(run.code, 0, "{script}\n{}{}", run.stdout, run.stderr);
        assert!(run.stdout.contains(char::is_numeric), "{script}");
    }
}

#[test]
fn the_first_releases_commands_still_run() {
    let reader = Reader::with_files();
    let commands = fs::read_to_string(stored("commands.txt")).unwrap();
    assert!(commands.lines().count() > 25);
    let directory = "mkdir -p ~/.local/share/bash-completion/completions";
    assert_eq!(reader.run(directory), Ok(()));
    for command in commands.lines() {
        let needs_hardware = regex!("^imgvet (bench|check --)").is_match(command);
        let result = if needs_hardware {
            reader.parse(command)
        } else {
            reader.run(command)
        };
        assert_eq!(result, Ok(()));
    }
}
