//! The report for a terminal or a build log: problems in full, passes folded.

use anstyle::{AnsiColor, Style};

use crate::model::finding::{Finding, Status};
use crate::model::measurement::Measurement;
use crate::model::quantity::Size;
use crate::model::report::{Report, TargetKind};
use crate::model::text::{count, list, printable};

pub fn render(report: &Report, verbose: bool) -> String {
    let problems = [Status::Fail, Status::Unknown, Status::Warn, Status::Waived];
    let mut sections = vec![heading(report)];
    for status in problems {
        sections.extend(
            group(report.with_status(status), |a, b| same_unreadable(a, b) && !verbose).iter().map(|g| problem(g)),
        );
    }
    sections.push([Status::Pass, Status::Skip].iter().flat_map(|status| quiet(report, *status, verbose)).collect());
    sections.push(capabilities(report));
    sections.push(report.measurements.iter().map(measurement).collect());
    sections.push(vec![report.verdict_line()]);
    sections.retain(|lines| !lines.is_empty());
    sections.iter().map(|lines| lines.join("\n") + "\n").collect::<Vec<_>>().join("\n")
}

fn label(status: Status) -> String {
    let (text, style) = match status {
        Status::Fail => ("FAIL", AnsiColor::Red.on_default().bold()),
        Status::Unknown => ("UNKNOWN", AnsiColor::Magenta.on_default().bold()),
        Status::Warn => ("WARN", AnsiColor::Yellow.on_default().bold()),
        Status::Waived => ("WAIVED", AnsiColor::Cyan.on_default()),
        Status::Pass => ("pass", AnsiColor::Green.on_default()),
        Status::Skip => ("skip", Style::new().dimmed()),
    };
    format!("{style}{text}{style:#}")
}

fn heading(report: &Report) -> Vec<String> {
    let Some(target) = &report.target else { return Vec::new() };
    let name = match target.kind {
        TargetKind::Live => format!("the running system, {}", report.run.host),
        _ => target.path.clone().unwrap_or_default(),
    };
    let system = list([&report.inventory.os, &report.inventory.arch].into_iter().flatten());
    let rows = [
        ("target", Some(if system.is_empty() { name } else { format!("{name} ({system})") })),
        ("kernel", target.kernel.as_ref().zip(target.kernel_reason.as_ref()).map(|(is, why)| format!("{is} ({why})"))),
        ("bom", report.run.bom.as_ref().map(|file| file.path.clone())),
        ("profile", report.run.profile.as_ref().map(|file| file.path.clone())),
    ];
    rows.into_iter().filter_map(|(name, value)| Some(format!("{name:<8}{}", printable(&value?)))).collect()
}

/// One unreadable file can leave many checks unknown, and is worth saying once.
fn same_unreadable(a: &Finding, b: &Finding) -> bool {
    a.status == Status::Unknown && a.message == b.message
}

/// Groups findings in the order in which each group first appears. Only unknowns and checks make groups, and
/// there are few of either.
fn group<'a>(
    findings: impl Iterator<Item = &'a Finding>,
    together: impl Fn(&Finding, &Finding) -> bool,
) -> Vec<Vec<&'a Finding>> {
    let mut groups: Vec<Vec<&Finding>> = Vec::new();
    for finding in findings {
        match groups.iter_mut().rev().take(100).find(|group| together(group[0], finding)) {
            Some(group) => group.push(finding),
            None => groups.push(vec![finding]),
        }
    }
    groups
}

fn problem(group: &[&Finding]) -> Vec<String> {
    let finding = group[0];
    let others = list(group[1..].iter().map(|other| format!("{} {}", other.check, other.subject)));
    let details = [("expected", finding.expected.as_ref()), ("found", finding.found.as_ref())]
        .into_iter()
        .chain(finding.evidence.iter().map(|path| ("in", Some(path))))
        .chain([("also", Some(&others).filter(|others| !others.is_empty())), ("fix", finding.fix.as_ref())]);
    let mut lines = vec![
        format!("{} {}  {}", label(finding.status), printable(&finding.check), printable(&finding.subject)),
        format!("     {}", printable(&finding.message)),
    ];
    lines.extend(details.filter_map(|(name, text)| Some(format!("     {name:<9}{}", printable(text?)))));
    lines
}

fn quiet(report: &Report, status: Status, verbose: bool) -> Vec<String> {
    let alike = |a: &Finding, b: &Finding| match status {
        _ if verbose => false,
        Status::Pass => a.check == b.check,
        _ => a.message == b.message,
    };
    let line = |group: &Vec<&Finding>| {
        let first = group[0];
        let subjects = || list(group.iter().map(|finding| &finding.subject));
        let text = match status {
            _ if group.len() == 1 => format!("{}: {}", first.subject, first.message),
            Status::Pass => subjects(),
            _ if group.iter().all(|other| other.check == first.check) => format!("{}: {}", subjects(), first.message),
            _ => format!("and {}: {}", count(group.len() - 1, "other"), first.message),
        };
        format!("{} {:<24} {}", label(status), printable(&first.check), printable(&text))
    };
    group(report.with_status(status), alike).iter().map(line).collect()
}

fn capabilities(report: &Report) -> Vec<String> {
    let states = report.capabilities.iter().map(|(name, capability)| {
        format!("{} {}{}", printable(name), capability.state, if capability.required { " (required)" } else { "" })
    });
    let states = states.collect::<Vec<_>>().join(", ");
    if states.is_empty() { Vec::new() } else { vec![format!("capabilities: {states}")] }
}

fn measurement(measurement: &Measurement) -> String {
    let Measurement { name, subject, bytes, value, unit, method, .. } = measurement;
    let notes = [
        method.memory.clone(),
        method.topology.clone(),
        method.software.then(|| "software".into()),
        Some(if measurement.verified { "verified" } else { "not verified" }.into()),
        measurement.floor.map(|floor| format!("floor {floor:.2}")),
    ];
    let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let decimals = if *value < 1.0 { 4 } else { 2 };
    printable(&format!("{name:<24} {subject:<10} {:>8} {value:>10.decimals$} {unit:<6} {notes}", Size(*bytes))).into()
}
