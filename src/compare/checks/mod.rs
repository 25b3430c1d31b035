//! `compare.*`: judges a candidate against its baseline.

mod boms;
mod findings;
mod logs;
mod measurements;
mod system;

use super::Side;
use crate::report::Finding;
use crate::report::comparison::Figure;

pub struct Context<'a> {
    pub baseline: &'a Side,
    pub candidate: &'a Side,
    pub figures: &'a [Figure],
    /// In percent.
    pub tolerance: f64,
}

type Check = crate::topics::Check<fn(&Context) -> Vec<Finding>>;

/// In the order of their findings.
pub const ALL: &[Check] = &[
    boms::BOM,
    system::CAPABILITY,
    findings::FINDING,
    measurements::NCCL,
    measurements::MEASUREMENT,
    findings::COVERAGE,
    system::CHANGES,
];

pub fn judge(context: &Context) -> Vec<Finding> {
    let mut findings = Vec::new();
    for check in ALL {
        findings.extend((check.run)(context).into_iter().map(|it| check.sign(it)));
    }
    findings
}
