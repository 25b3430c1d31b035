//! `imgvet capture`

use std::path::PathBuf;
use std::process::ExitCode;

use super::{interrupt, output};
use crate::base::console::{note, progress};
use crate::capture::{self, Captured};
use crate::engine::{Request, Subject};
use crate::render::text;
use crate::report::{AnyReport, Status, Verdict};

#[derive(clap::Args)]
pub struct Arguments {
    /// A root directory, a disk, its http(s) URL, a list of packages or a container image
    /// [default: the running system]
    target: Option<PathBuf>,
    /// The disk's root partition, where that is ambiguous
    #[arg(long, value_name = "PARTITION")]
    partition: Option<String>,
    /// Pin every package, not only those for GPUs and RDMA
    #[arg(long)]
    all: bool,
    /// The kernel to pin, as `uname -r` would name it [default: the one that the bootloader
    /// starts, or else the newest]
    #[arg(long, value_name = "RELEASE")]
    kernel: Option<String>,
    /// The BOM's name
    #[arg(long)]
    name: Option<String>,
    /// Also write the BOM to this file, if the target passes it
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> miette::Result<ExitCode> {
    if let Some(path) = &arguments.output {
        output::require_writable(path)?;
    }
    let mut request = Request::new(Subject::Image {
        path: arguments.target,
        partition: arguments.partition,
    });
    request.policy.kernel = arguments.kernel;
    let Captured { bom, report } = capture::run(request, arguments.name, arguments.all)?;

    interrupt::claim_exit();
    match &arguments.output {
        Some(path) if report.verdict == Verdict::Pass => output::write_file(path, &bom)?,
        Some(path) => progress(&format!(
            "{} was not written, as the target does not pass",
            path.display()
        )),
        None => {}
    }
    output::print(&bom)?;
    let mut problems = report.findings.clone();
    problems.retain(|finding| finding.status >= Status::Unknown);
    note(text::finish(text::problems(&problems, false), &report.overview()).trim_end());
    Ok(report.verdict.exit_code().into())
}
