//! `imgvet compare`: what changed from a baseline to a candidate, and whether anything got worse.

pub mod checks;
mod containers;
mod diff;
mod figures;
mod pairing;
mod plan;
pub mod read;
mod side;
#[cfg(test)]
mod simulation;
mod statistics;
mod targets;

use std::path::PathBuf;

use self::checks::Context;
pub use self::side::Side;
use crate::engine::Terms;
use crate::report::comparison::{Comparison, KIND, Options};
use crate::report::{Run, SCHEMA, Verdict};

/// Each side is any number of images, reports, logs and directories of them; or else one BOM.
pub fn run(
    baseline: &[PathBuf],
    candidate: &[PathBuf],
    terms: &Terms,
    options: Options,
    run: Run,
) -> miette::Result<Comparison> {
    let [baseline, candidate] = match baseline
        .iter()
        .chain(candidate)
        .find(|it| targets::is_bom(it))
    {
        Some(bom) => plan::sides(bom, baseline, candidate, terms)?,
        None => read::sides(baseline, candidate, terms)?,
    };
    Ok(sides(&baseline, &candidate, options, run))
}

pub fn sides(baseline: &Side, candidate: &Side, options: Options, run: Run) -> Comparison {
    let measurements = figures::compare(baseline, candidate, &options);
    let findings = checks::judge(&Context {
        baseline,
        candidate,
        figures: &measurements,
        tolerance: options.tolerance,
    });
    Comparison {
        schema: SCHEMA,
        kind: KIND.into(),
        verdict: Verdict::of(&findings, run.strict),
        run,
        options,
        baseline: baseline.files.clone(),
        candidate: candidate.files.clone(),
        findings,
        system: diff::system(baseline, candidate),
        capabilities: diff::capabilities(baseline, candidate),
        checks: diff::findings(baseline, candidate),
        sources: diff::sources(baseline, candidate),
        packages: diff::packages(baseline, candidate),
        measurements,
    }
}
