//! The command line, BOMs and the image stage.

#[path = "../support/mod.rs"]
pub mod support;

mod archives;
mod bom;
mod boot;
mod capabilities;
mod command;
mod daemons;
mod damage;
mod debug_log;
mod dkms;
mod driver_packages;
mod efa;
mod fixes;
mod gpu;
mod gpu_at_boot;
mod hostile;
mod initramfs;
mod limits;
mod lint_profile;
mod modules;
mod nvidia;
mod nvlink;
mod ofed;
mod package_files;
mod packages;
mod peermem;
mod public_reports;
mod real;
mod runtime;
mod settings;
mod snapshots;
mod starts;
mod startup;
mod systemd;
mod tools;
mod unified;
mod unreadable;
mod variants;
mod vendors;
mod verbs;

use support::gpu::KERNEL;
use support::run::BINARY;
use support::{Root, Run};

/// A path in the target kernel's directory of modules.
fn in_modules(path: &str) -> String {
    format!("/usr/lib/modules/{KERNEL}/{path}")
}

/// A problem whose subject is the target kernel.
fn of_kernel(problem: &str) -> String {
    format!("{problem} {KERNEL}")
}

/// `imgvet check` with a limit on its memory and its time.
fn capped(root: &Root) -> Run {
    Run::of(duct::cmd!(
        "prlimit",
        "--data=1000000000",
        "--cpu=60",
        BINARY,
        "check",
        root.path(),
        "--format",
        "json"
    ))
}
