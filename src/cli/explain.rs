//! `imgvet explain`

use std::process::ExitCode;

use miette::bail;

use super::output;
use crate::check::{self, Check};
use crate::model::text::{glob, nearest};

#[derive(clap::Args)]
pub struct Arguments {
    /// A check's id, or a glob such as 'dkms.*' [default: list them all]
    check: Option<String>,
}

pub fn run(arguments: &Arguments) -> miette::Result<ExitCode> {
    let mut checks: Vec<_> = check::all().collect();
    checks.sort_by_key(|check| (check.stage, check.id));
    let Some(pattern) = &arguments.check else {
        let row = |check: &&Check| format!("{:<26}{:<11}{}\n", check.id, check.stage, check.summary);
        return output::print(&checks.iter().map(row).collect::<String>());
    };
    let entries: Vec<_> = checks.iter().filter(|check| glob(pattern, check.id)).map(|check| entry(check)).collect();
    if entries.is_empty() {
        match nearest(pattern, checks.iter().map(|check| check.id)) {
            Some(id) => bail!("there is no check {pattern:?}: did you mean {id}?"),
            None => bail!("there is no check {pattern:?}: `imgvet explain` lists them"),
        }
    }
    output::print(&entries.join("\n"))
}

/// Reads well in a terminal, and is also the Markdown of the manual's page of checks.
fn entry(check: &Check) -> String {
    let Check { id, stage, summary, why, remedy, .. } = check;
    let paragraphs = [format!("{summary}. Stage: {stage}."), why.to_string(), format!("Remedy: {remedy}.")];
    let on_rpm =
        check::rpm_variant(check).map(|it| format!("RPM images: {}. {} Remedy: {}.", it.summary, it.why, it.remedy));
    let paragraphs: Vec<_> = paragraphs.iter().chain(&on_rpm).map(|text| textwrap::fill(text, wrapping())).collect();
    format!("## {id}\n\n{}\n", paragraphs.join("\n\n"))
}

fn wrapping() -> textwrap::Options<'static> {
    let options = textwrap::Options::new(100).break_words(false);
    options.word_separator(textwrap::WordSeparator::AsciiSpace).word_splitter(textwrap::WordSplitter::NoHyphenation)
}
