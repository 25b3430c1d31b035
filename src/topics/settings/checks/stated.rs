//! The BOM's `files` and `sysctls`.

use itertools::Itertools;

use crate::base::Evidence;
use crate::base::globs::GlobIndex;
use crate::base::text::{glob, list, without_mark};
use crate::policy::files::{FileSpec, pattern};
use crate::report::{CheckId, Finding};
use crate::topics::drivers::checks::or_unknown;
use crate::topics::settings::facts::{File, sysctl_name};
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::OsFiles,
        needs: Need::Drivers,
        summary: "Each of the BOM's `files` exists, or does not, and has the text and mode stated",
        why: "Links are followed inside the image. A path with `*` or `?` needs one match, and \
              every match is held to the rest. What a boot would make or change is not seen.",
        remedy: "correct the step of the build that writes the file, or the BOM",
        run: files,
    },
    Check {
        id: CheckId::OsSysctls,
        needs: Need::Drivers,
        summary: "Each of the BOM's `sysctls` is set to its value at boot",
        why: "The last value wins, from the kernel's arguments, sysctl.d and the commands that the \
              boot runs. systemd reads /etc/sysctl.conf only through a link in sysctl.d. The \
              kernel's own default does not count.",
        remedy: "set it in a .conf file under /etc/sysctl.d whose name sorts last",
        run: sysctls,
    },
];

fn files(context: &Context) -> Findings {
    let mut findings = Vec::new();
    for (path, spec) in &context.policy.bom.files {
        if let Some(found) = context.settings()?.files.get(path) {
            findings.push(or_unknown(path, || Ok(file(path, spec, found.as_ref()?))));
        }
    }
    Ok(findings)
}

fn file(path: &str, spec: &FileSpec, found: &[File]) -> Finding {
    let paths = found.iter().map(|file| &file.path).collect_vec();
    if spec.exists == Some(false) {
        if found.is_empty() {
            return Finding::pass(path, "it does not exist");
        }
        let failure = Finding::fail(path, format!("{} must not exist", list(&paths)));
        return failure
            .expected("nothing")
            .found(list(&paths))
            .evidence_from(paths);
    }
    if found.iter().all(|file| file.mode.is_none()) {
        let what = if found.is_empty() {
            "nothing"
        } else {
            "a link that leads nowhere"
        };
        let failure = Finding::fail(path, format!("{path} does not exist"));
        return failure.expected("a file").found(what).evidence(path);
    }
    let faults = found
        .iter()
        .flat_map(|file| faults(spec, file))
        .collect_vec();
    if faults.is_empty() {
        return Finding::pass(path, "it is as stated").evidence_from(paths);
    }
    Finding::fail(path, list(faults)).evidence_from(paths)
}

/// They give a line's number and never its text, which may be a secret.
fn faults(spec: &FileSpec, File { path, mode, text }: &File) -> Vec<String> {
    let text = without_mark(text);
    let mut faults = Vec::new();
    if let (Some(wanted), Some(mode)) = (spec.permissions(), *mode)
        && wanted != mode
    {
        faults.push(format!("{path} has the mode {mode:04o}, not {wanted:04o}"));
    }
    // The BOM's patterns were compiled once when it was read.
    for wanted in spec.matches.iter().flat_map(|it| pattern(it)) {
        if !wanted.is_match(text) {
            faults.push(format!("nothing in {path} matches `{wanted}`"));
        }
    }
    for unwanted in spec.lacks.iter().flat_map(|it| pattern(it)) {
        if let Some(found) = unwanted.find(text) {
            let line = text[..found.start()].matches('\n').count() + 1;
            faults.push(format!("{path}:{line} matches `{unwanted}`, and must not"));
        }
    }
    faults
}

fn sysctls(context: &Context) -> Findings {
    let values = context
        .settings()
        .into_iter()
        .flat_map(|it| it.sysctls.iter().flatten());
    let names = GlobIndex::from_iter(values.map(|it| &it.name));
    let stated = context.policy.bom.sysctls.iter();
    let findings = stated
        .map(|(name, value)| or_unknown(name, || sysctl(context, &names, name, &value.text())));
    Ok(findings.collect())
}

fn sysctl(context: &Context, names: &GlobIndex, name: &str, wanted: &str) -> Evidence<Finding> {
    let key = sysctl_name(name);
    let all = context.settings()?.sysctls.as_ref()?;
    let candidates = names.candidates(&key).into_iter();
    let mut values = candidates.map(|at| all[at].clone()).collect_vec();
    values.retain(|it| glob(&it.name, &key));
    for setting in &mut values {
        setting.value = setting.value.split_whitespace().join(" ");
    }
    // A branch may be for this machine or for another, so it can only help.
    let last = values
        .iter()
        .rfind(|it| !it.is_conditional || it.value == wanted);
    let starts = context.starts()?;
    starts.require_readable()?;
    let Some(last) = last.or(values.last()) else {
        starts.require_all_read()?;
        let failure = Finding::fail(name, format!("nothing sets {name} at boot"));
        return Ok(failure
            .expected(wanted)
            .found("not set")
            .evidence("/etc/sysctl.d"));
    };
    let value = &last.value;
    let finding = if value != wanted {
        Finding::fail(name, format!("the boot sets {name} to {value}"))
    } else if last.is_conditional {
        Finding::pass(
            name,
            format!("{value}, but only on a branch of a script or for a device"),
        )
    } else {
        Finding::pass(name, value)
    };
    Ok(finding.expected(wanted).found(value).evidence(&last.place))
}
