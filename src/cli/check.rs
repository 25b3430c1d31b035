//! `imgvet check`

use std::path::PathBuf;
use std::process::ExitCode;

use super::boot::Booting;
use super::live::{self, Fabric, Hardware};
use super::output::Output;
use super::terms::TermFlags;
use super::{slurm, trimmed};
use crate::engine::{self, Request};
use crate::policy::gpu::DriverSource;
use crate::policy::{Policy, load};
use crate::report::{Run, Stage};
use crate::topics::live::Options;
use crate::topics::logs;

const EXAMPLES: &str = "\
Examples:
  imgvet check disk.vhd --profile azure-nd-h100-v5    a finished disk, for one kind of machine
  imgvet check --stage image --bom bom.json           this system's files, as a build's last step
  imgvet check --output node.html                     this GPU node, with its bandwidth";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// A root directory, a disk, its http(s) URL, a list of packages or a container image
    /// [default: the running system]
    target: Option<PathBuf>,
    #[command(flatten)]
    terms: TermFlags,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// The stages to run [default: image for an offline target, and boot with --boot; image, device
    /// and bandwidth for the running system]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    #[arg(help_heading = "Which checks")]
    stage: Vec<Stage>,
    /// For `fleet --kubernetes`, on a busy node: whatever else is given, measure nothing
    #[arg(long, hide = true)]
    no_bandwidth: bool,
    /// Run only the checks whose ids match
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    #[arg(help_heading = "Which checks")]
    only: Vec<String>,
    /// Leave out the checks whose ids match
    #[arg(long, value_name = "GLOB", value_delimiter = ',')]
    #[arg(help_heading = "Which checks")]
    skip: Vec<String>,
    /// Findings to accept for a time, besides the BOM's own waivers
    #[arg(long, value_name = "FILE")]
    #[arg(help_heading = "Which checks")]
    waivers: Option<PathBuf>,
    /// Also ask the image's apt repositories for their current indexes
    #[arg(long)]
    #[arg(help_heading = "Which checks")]
    online: bool,
    /// The disk's root partition, where that is ambiguous: a number, a label, UUID=..,
    /// PARTLABEL=.., /dev/GROUP/VOLUME
    #[arg(long, value_name = "PARTITION")]
    #[arg(help_heading = "How to read the image")]
    partition: Option<String>,
    /// The kernel to judge, as `uname -r` would name it
    #[arg(long, value_name = "RELEASE")]
    #[arg(help_heading = "How to read the image")]
    kernel: Option<String>,
    /// Where the GPU driver comes from [default: the BOM's gpu.driver, or else in-image]
    #[arg(long, value_name = "SOURCE", ignore_case = true)]
    #[arg(help_heading = "How to read the image")]
    gpu_driver: Option<DriverSource>,
    /// Judge this output of nccl-tests, text or JSON, in place of running it; may be repeated
    #[arg(long, value_name = "FILE")]
    #[arg(help_heading = "Evidence from a job")]
    nccl_log: Vec<PathBuf>,
    /// Add the figures in this output of perftest or nvbandwidth to the report; may be repeated
    #[arg(long, value_name = "FILE")]
    #[arg(help_heading = "Evidence from a job")]
    bench_log: Vec<PathBuf>,
    /// A workload's NCCL settings to hold against this host: lines of NAME=VALUE, or a Pod as YAML
    /// or JSON
    #[arg(long, value_name = "FILE")]
    #[arg(help_heading = "Evidence from a job")]
    nccl_env: Option<PathBuf>,
    /// Also open the RDMA devices as this user
    #[arg(long, value_name = "NAME", help_heading = "Hardware")]
    as_user: Option<String>,
    /// Under srun: pair up with another node for the two-host test, and write the report to
    /// DIRECTORY/NODE.json
    #[arg(long, value_name = "DIRECTORY", help_heading = "Hardware")]
    #[arg(conflicts_with_all = ["listen", "connect"])]
    slurm: Option<PathBuf>,
    #[command(flatten)]
    booting: Booting,
    #[command(flatten)]
    fabric: Fabric,
    #[command(flatten)]
    hardware: Hardware,
    #[command(flatten)]
    output: Output,
}

pub fn run(mut arguments: Arguments) -> miette::Result<ExitCode> {
    let mut output = std::mem::take(&mut arguments.output);
    if let Some(directory) = &arguments.slurm {
        output.files.push(slurm::begin(directory)?);
    }
    output.begin()?;
    output.deliver(&engine::run(request(arguments)?)?)
}

fn request(arguments: Arguments) -> miette::Result<Request> {
    let terms = arguments.terms.load()?;
    let request = terms.for_image(arguments.target, arguments.partition);
    Ok(Request {
        policy: Policy {
            kernel: arguments.kernel,
            gpu_driver: arguments.gpu_driver,
            named_stages: arguments.stage,
            online: arguments.online,
            waivers: load::waivers(arguments.waivers.as_deref())?,
            ..request.policy
        },
        run: Run {
            only: trimmed(&arguments.only),
            skip: trimmed(&arguments.skip),
            strict: arguments.strict,
            slurm: slurm::requested_step(),
            ..request.run
        },
        boot: arguments.booting.options(),
        live: Options {
            user: arguments.as_user,
            ..live::options(arguments.fabric, arguments.hardware)
        },
        logs: logs::read::read(&arguments.nccl_log, &arguments.bench_log)?,
        nccl_env: arguments.nccl_env,
        no_bandwidth: arguments.no_bandwidth,
        ..request
    })
}
