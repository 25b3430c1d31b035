//! `imgvet compare`

use std::path::PathBuf;
use std::process::ExitCode;

use super::output::Output;
use super::percentage;
use super::terms::TermFlags;
use crate::base::units::Size;
use crate::compare;
use crate::report::Run;
use crate::report::comparison::Options;

const BOM_HELP: &str =
    "What both images should hold [default: AgentBaker's BOM inside each, if there is one]";
const PROFILE_HELP: &str = "The machine that both images are for";
const CONTAINER_HELP: &str = "A workload's container to judge on both images; may be repeated";
const REQUIRE_HELP: &str =
    "Capabilities that must work on both, besides those of the BOM and the profile";

#[derive(clap::Args)]
#[command(
    override_usage = "imgvet compare [OPTIONS] <BASELINE> <CANDIDATE>\n       \
                            imgvet compare [OPTIONS] --baseline <FILE>... --candidate <FILE>..."
)]
#[command(
    mut_arg("bom", |it| it.help(BOM_HELP)),
    mut_arg("profile", |it| it.help(PROFILE_HELP)),
    mut_arg("container", |it| it.help(CONTAINER_HELP)),
    mut_arg("require", |it| it.help(REQUIRE_HELP))
)]
pub struct Arguments {
    /// Any target of `check`; a BOM; or a JSON report, the output of nccl-tests, perftest or
    /// nvbandwidth, or a directory of such runs
    #[arg(value_name = "BASELINE", required_unless_present = "baseline")]
    #[arg(conflicts_with_all = ["baseline", "candidate"], requires = "second")]
    first: Option<PathBuf>,
    /// The same, of the image that is to take its place
    #[arg(value_name = "CANDIDATE")]
    second: Option<PathBuf>,
    /// Several runs of the baseline
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "candidate")]
    baseline: Vec<PathBuf>,
    /// Several runs of the candidate
    #[arg(long, value_name = "FILE", num_args = 1.., requires = "baseline")]
    candidate: Vec<PathBuf>,
    #[command(flatten)]
    terms: TermFlags,
    /// The largest loss that is still parity
    #[arg(long, value_name = "PERCENT", default_value = "5%", value_parser = percentage)]
    tolerance: f64,
    /// Leave out the figures for smaller messages
    #[arg(long, value_name = "SIZE")]
    min_size: Option<Size>,
    /// Parts of the method that differ on purpose, such as memory or tool
    #[arg(long, value_name = "PART", value_delimiter = ',')]
    ignore: Vec<String>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    #[command(flatten)]
    output: Output,
}

pub fn run(mut arguments: Arguments) -> miette::Result<ExitCode> {
    arguments.output.validate()?;
    arguments.baseline.extend(arguments.first);
    arguments.candidate.extend(arguments.second);
    let ignore = arguments.ignore.iter().map(|it| it.trim().to_lowercase());
    let options = Options {
        tolerance: arguments.tolerance,
        min_size: arguments.min_size.map_or(0, |size| size.0),
        ignore: ignore.collect(),
    };
    let terms = arguments.terms.load()?;
    let run = Run {
        bom: terms.bom.as_ref().map(|(_, file)| file.clone()),
        profile: terms.profile.as_ref().map(|(_, file)| file.clone()),
        strict: arguments.strict,
        ..Run::now()
    };
    let comparison = compare::run(
        &arguments.baseline,
        &arguments.candidate,
        &terms,
        options,
        run,
    )?;
    arguments.output.deliver(&comparison)
}
