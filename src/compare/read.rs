//! Reads the runs of each side from files and directories, and checks the images among them.

use std::path::{Path, PathBuf};

use miette::{IntoDiagnostic, WrapErr, bail};

use super::targets::{check, is_image, is_listing};
use super::{Side, containers};
use crate::engine::{Terms, open};
use crate::report::saved::is_text_report;
use crate::report::{InputFile, Report, files};

const EXTENSIONS: [&str; 4] = ["json", "log", "out", "txt"];
const MAX_FILES: usize = 1000;

/// The baseline and the candidate.
pub fn sides(
    baseline: &[PathBuf],
    candidate: &[PathBuf],
    terms: &Terms,
) -> miette::Result<[Side; 2]> {
    let mut paths = baseline.iter().chain(candidate);
    if !terms.is_empty() && !paths.any(|path| is_image(path) || is_listing(path)) {
        bail!(
            "--bom, --profile, --require and --container are for images, and the sides are saved runs"
        );
    }
    let (mut before, mut after) = (runs(baseline, terms)?, runs(candidate, terms)?);
    containers::pair(&mut before, &mut after);
    Ok([
        Side::new("baseline", before)?,
        Side::new("candidate", after)?,
    ])
}

fn runs(paths: &[PathBuf], terms: &Terms) -> miette::Result<Vec<(InputFile, Report)>> {
    let mut runs = Vec::new();
    for path in paths {
        if !files::is_wanted(path, &EXTENSIONS) && is_image(path) {
            runs.push(check(path, terms)?);
        } else if path.is_dir() {
            runs.extend(runs_in(path)?);
        } else {
            // A build's log may hold a list of packages beside a benchmark, and is then a run.
            match run(path) {
                Err(_) if is_listing(path) || is_image(path) => runs.push(check(path, terms)?),
                result => runs.push(result?),
            }
        }
    }
    Ok(runs)
}

/// Whether a side that is this file's directory would take the file for one of its runs.
pub fn is_a_run(path: &Path) -> bool {
    files::is_wanted(path, &EXTENSIONS) && !is_derived(path).unwrap_or(false)
}

fn runs_in(directory: &Path) -> miette::Result<Vec<(InputFile, Report)>> {
    let name = directory.display();
    let paths = files::list(directory, &EXTENSIONS)
        .into_diagnostic()
        .wrap_err_with(|| format!("cannot read {name}"))?;
    if paths.len() > MAX_FILES {
        bail!("{name} holds more than {MAX_FILES} reports, the limit for one side");
    }
    let mut runs = Vec::new();
    for path in paths {
        if !is_derived(&path)? {
            runs.push(run(&path)?);
        }
    }
    if runs.is_empty() {
        let extensions = EXTENSIONS.join(", .");
        bail!("{name} holds no report or log: no file ends in .{extensions}");
    }
    Ok(runs)
}

fn run(path: &Path) -> miette::Result<(InputFile, Report)> {
    let mut input = open::input(path)?;
    let path = path.display().to_string();
    let report = open::one_run(&path, &mut open::text(&path, &mut input)?)?;
    let sha256 = input.sha256();
    Ok((InputFile { path, sha256 }, report))
}

/// A directory of runs may also hold their text reports, and comparisons or fleets made of them.
fn is_derived(path: &Path) -> miette::Result<bool> {
    let name = path.display().to_string();
    let text = open::text(&name, open::input(path)?)?;
    let head = text.head();
    Ok(is_text_report(&head) || open::saved(&name, &head).is_some_and(|it| it.kind().is_some()))
}
