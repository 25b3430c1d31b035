//! `compare.finding` and `compare.coverage`: the two sides' own findings against each other.

use itertools::Itertools;

use super::{Check, Context, logs, system};
use crate::base::text::{count, non_empty};
use crate::compare::diff::{self, side_by_side};
use crate::report::capability::State;
use crate::report::{CheckId, Finding, Stage, Status};
use crate::topics::Need;

pub const FINDING: Check = Check {
    id: CheckId::CompareFinding,
    needs: Need::Reports,
    summary: "The candidate has no problem that the baseline lacks",
    why: "A new failure fails, a new unknown is unknown, and a new warning warns. A failure or an \
          unknown on both sides is no regression, and is a warning. A new problem counts even if \
          it is skipped as following from one that both sides have.",
    remedy: "apply the remedy that `imgvet explain` gives for the check that it names",
    run: new_problems,
};

pub const COVERAGE: Check = Check {
    id: CheckId::CompareCoverage,
    needs: Need::Reports,
    summary: "The candidate was examined as fully as the baseline",
    why: "A regression can hide in what was left out. A stage that the candidate ran less of is \
          unknown, and so are two sides with nothing in common, and a change of stack, kernel or \
          driver with no capability or figure on both sides. For the stack, that figure must be \
          through a NIC. A BOM or profile that only the baseline had is a warning.",
    remedy: "check both sides with the same command",
    run: coverage,
};

fn new_problems(context: &Context) -> Vec<Finding> {
    let already_reported = system::causes_of_losses(context);
    let mut findings = Vec::new();
    for (key, now) in &context.candidate.findings {
        if now.own_status() < Status::Warn
            || already_reported.contains(&now)
            || is_explained(context, key, now)
        {
            continue;
        }
        let before = context.baseline.status(key);
        let (status, lead) = match (before, now.own_status()) {
            (Some(Status::Fail), Status::Fail) => (Status::Warn, "fails on both sides"),
            (_, Status::Fail) => (Status::Fail, "a new failure"),
            (Some(Status::Unknown), Status::Unknown) => (Status::Warn, "unknown on both sides"),
            (_, Status::Unknown) => (Status::Unknown, "unknown in the candidate"),
            (Some(Status::Warn | Status::Fail), _) => continue,
            _ => (Status::Warn, "a new warning"),
        };
        findings.push(Finding {
            status,
            subject: format!("{} {}", now.check, now.subject),
            message: format!("{lead}: {}", now.message),
            follows: None,
            ..now.clone()
        });
    }
    let shared = judged_on_both_sides(context);
    if shared > 0 && findings.iter().all(|it| it.status != Status::Fail) {
        let shared = count(shared, "finding");
        let message = format!("no new failure; both sides have {shared}");
        findings.push(Finding::pass("findings", message));
    }
    findings
}

/// A folded finding is no news if the baseline has it too, or if its cause is reported as new.
fn is_explained(context: &Context, key: &(String, String), now: &Finding) -> bool {
    let Some(follows) = &now.follows else {
        return false;
    };
    let cause = (follows.check.clone(), follows.subject.clone());
    // A report of the first release has no `follows`, and shows a fold only in its message.
    let is_shared = context.baseline.findings.get(key).is_some_and(|before| {
        before.own_status() >= follows.status || before.message == now.message
    });
    is_shared || context.baseline.status(&cause) < context.candidate.status(&cause)
}

fn judged_on_both_sides(context: &Context) -> usize {
    side_by_side(&context.baseline.findings, &context.candidate.findings)
        .filter(|(_, sides)| sides.iter().all(|side| side.is_some_and(is_judged)))
        .count()
}

fn is_judged(finding: &Finding) -> bool {
    !matches!(finding.status, Status::Skip | Status::Unknown)
}

fn coverage(context: &Context) -> Vec<Finding> {
    let (baseline, candidate) = (context.baseline, context.candidate);
    if candidate.plan.is_some() {
        // `compare.bom` says what two BOMs leave open.
        return Vec::new();
    }
    let mut findings = Vec::new();
    for stage in &baseline.stages {
        let ran = if !candidate.stages.contains(stage) {
            "none of it"
        } else if baseline.whole_stages.contains(stage) && !candidate.whole_stages.contains(stage) {
            "only part of it"
        } else {
            continue;
        };
        let message = format!("the baseline ran the {stage} stage, and the candidate {ran}");
        findings.push(Finding::unknown(stage, message));
    }
    for policy in baseline.policies.difference(&candidate.policies) {
        let message = format!("the baseline was held to a {policy}, and the candidate to none");
        findings.push(Finding::warn(policy, message));
    }
    let shares_a_figure = context.figures.iter().any(|it| it.has_both_sides());
    if !shares_a_capability(context)
        && let Some(parts) = unmeasured_changes(context, shares_a_figure)
    {
        let message = format!("{parts} changed, and no capability or figure shows to what effect");
        let fix = "compare reports of the images themselves, or add measurements through a NIC";
        findings.push(Finding::unknown(parts, message).fix(fix));
    }
    // Logs and benchmarks are compared for their figures alone.
    let is_only_speed = baseline.stages.iter().all(|it| *it == Stage::Bandwidth);
    if !shares_a_figure && (is_only_speed || judged_on_both_sides(context) == 0) {
        let message = "the two sides have nothing in common to compare";
        findings.push(Finding::unknown("reports", message));
    }
    findings
}

/// Whether both sides say of some capability that it is present or absent.
fn shares_a_capability(context: &Context) -> bool {
    let mut known = context.baseline.capabilities.iter();
    known.any(|(name, before)| {
        *before != State::Unknown && context.candidate.capability(name) != State::Unknown
    })
}

/// The replaced parts that RDMA rests on, and of which no figure speaks. Only data that went
/// through a NIC says anything of the stack.
fn unmeasured_changes(context: &Context, shares_a_figure: bool) -> Option<String> {
    let mut changed = diff::system(context.baseline, context.candidate);
    changed.retain(|part| match &*part.name {
        _ if !part.is_replaced() => false,
        "stack" => !shares_a_figure || !logs::shares_a_nic_figure(context),
        "kernel" | "driver" => !shares_a_figure,
        _ => false,
    });
    non_empty(changed.iter().map(|it| &it.name).join(" and "))
}
