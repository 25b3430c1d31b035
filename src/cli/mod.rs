//! Turns arguments into a request, and a report into output and an exit code. It decides nothing.

mod bench;
mod boot;
mod capture;
mod check;
mod compare;
mod explain;
mod failure;
mod fleet;
mod interrupt;
mod kubernetes;
mod lint;
mod live;
mod manual;
mod output;
mod profiles;
mod report;
mod schema;
mod slurm;
mod terms;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::base::console;
use crate::base::units::number_and_unit;
use crate::topics::boot::guest;
use crate::topics::boot::read::qemu;
use crate::topics::live::child;

/// Says whether a GPU VM image will really do RDMA
///
/// Exit codes: 0 pass, 1 fail, 2 error (bad usage or input), 3 incomplete (evidence could not be
/// had).
#[derive(Parser)]
#[command(version, max_term_width = 100)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Judge an image, or the running system
    Check(Box<check::Arguments>),
    /// Measure RDMA or GPU bandwidth, and verify the bytes
    Bench(bench::Arguments),
    /// Give one verdict on the reports of many nodes, or on a Kubernetes node pool
    Fleet(Box<fleet::Arguments>),
    /// Say what changed between two images, and whether anything got worse
    Compare(compare::Arguments),
    /// Print a BOM that an image passes
    Capture(capture::Arguments),
    /// Render a saved report again
    Report(report::Arguments),
    /// Print the JSON Schema of a kind of file
    Schema(schema::Arguments),
    /// Say whether a BOM or a profile agrees with itself, and the two with each other
    Lint(lint::Arguments),
    /// Describe a check, or list them all
    Explain(explain::Arguments),
    /// List the built-in profiles, or print one
    Profiles(profiles::Arguments),
    /// Write the man pages into a directory
    Manual(manual::Pages),
    /// Print the completion script for a shell
    Completions(manual::Completions),
}

pub fn main() -> ExitCode {
    let first = std::env::args_os().nth(1).unwrap_or_default();
    match first.to_str() {
        Some(child::SUBCOMMAND) => child::main(),
        Some(guest::SUBCOMMAND) => guest::main(),
        Some(qemu::SUBCOMMAND) => qemu::main(),
        _ => failure::guard(run),
    }
}

fn run() -> ExitCode {
    match Arguments::try_parse() {
        Ok(arguments) => dispatch(arguments.command).unwrap_or_else(|error| failure::error(&error)),
        Err(usage) => failure::usage(&usage),
    }
}

fn dispatch(command: Command) -> miette::Result<ExitCode> {
    console::start_log()?;
    match command {
        Command::Check(arguments) => check::run(*arguments),
        Command::Bench(arguments) => bench::run(arguments),
        Command::Fleet(arguments) => fleet::run(&arguments),
        Command::Compare(arguments) => compare::run(arguments),
        Command::Capture(arguments) => capture::run(arguments),
        Command::Report(arguments) => report::run(&arguments),
        Command::Schema(arguments) => schema::run(&arguments),
        Command::Lint(arguments) => lint::run(arguments),
        Command::Explain(arguments) => explain::run(&arguments),
        Command::Profiles(arguments) => profiles::run(&arguments),
        Command::Manual(arguments) => manual::pages(&arguments),
        Command::Completions(arguments) => manual::completions(&arguments),
    }
}

/// The items of a list that was typed with spaces after its commas.
fn trimmed(items: &[String]) -> Vec<String> {
    items.iter().map(|item| item.trim().into()).collect()
}

/// Parses a `--tolerance`.
fn percentage(text: &str) -> Result<f64, String> {
    match number_and_unit(text) {
        Some((number, "")) if number > 0.0 && number < 1.0 => Err(format!(
            "it could mean {number}% or {}%: write the percent sign",
            (number * 1e8).round() / 1e6
        )),
        Some((number, "" | "%")) if number < 100.0 => Ok(number),
        _ => Err("it must be a percentage under 100, such as 5%".into()),
    }
}
