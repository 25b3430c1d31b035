//! `packages.files`: a package's record is not its files.

use std::io::ErrorKind;

use itertools::Itertools;

use crate::base::text::{count, file_name, glob, list, shell_word};
use crate::base::version::Scheme;
use crate::report::{CheckId, Finding};
use crate::topics::packages::facts::Packages;
use crate::topics::packages::facts::families::{is_for_developers, is_rdma};
use crate::topics::packages::facts::files::Binary;
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[Check {
    id: CheckId::PackagesFiles,
    needs: Need::PackageFiles,
    summary: "The libraries, programs and modules of the GPU and RDMA packages exist",
    why: "A cleanup step can delete or empty a file and leave its package recorded as installed. \
          That fails if the BOM names the package, or if RDMA or GPUs are required and a job may \
          need it; otherwise it is a warning. dpkg's diversions and path excludes are followed, \
          and so are rpm's ghosts and the files that it did not install. Contents are not verified.",
    remedy: "install the package again, and find the step that deletes its files",
    run: files,
}];

/// Files whose loss another check reports, with more to say: a file's name, that check, and its
/// subject. `{}` stands for the NIC's driver.
const REPORTED_ELSEWHERE: [(&str, CheckId, &str); 5] = [
    ("libibverbs.so*", CheckId::RdmaProvider, "*"),
    ("lib{}.so*", CheckId::RdmaProvider, "*"),
    ("lib{}-rdmav*.so", CheckId::RdmaProvider, "*"),
    ("libcuda.so*", CheckId::NvidiaVersion, "libcuda"),
    ("*.ko*", CheckId::ModulesIndex, "*"),
];

fn files(context: &Context) -> Findings {
    if let Err(cause) = context.packages() {
        let unknown = Finding::unreadable(&cause.path, &cause);
        return Ok(vec![unknown.follows(CheckId::PackagesState, &cause.path)]);
    }
    let Some(packages) = context.packages()? else {
        let message = "the image has no package database";
        return Ok(vec![Finding::skip("packages", message)]);
    };
    let mut findings = Vec::new();
    let mut listed = 0;
    for (name, audit) in context.facts.package_files.as_ref()? {
        match audit {
            Ok(audit) if audit.missing.is_empty() => listed += audit.listed,
            Ok(audit) => findings.push(lost(context, packages, name, &audit.missing)),
            Err(cause)
                if cause.kind == ErrorKind::PermissionDenied && !is_required(context, name) =>
            {
                findings.push(Finding::skip(
                    name,
                    format!("only root can see {}", cause.path),
                ));
            }
            Err(cause) => findings.push(Finding::unreadable(name, cause)),
        }
    }
    if listed > 0 {
        let message = format!("{} found", count(listed, "file"));
        findings.push(Finding::pass("packages", message));
    } else if findings.is_empty() {
        let message = "no GPU or RDMA package lists a library, a program or a module";
        findings.push(Finding::skip("packages", message));
    }
    Ok(findings)
}

fn is_required(context: &Context, name: &str) -> bool {
    let policy = context.policy;
    if policy.bom.packages.contains_key(name) {
        return true;
    }
    // Only a package of a foreign architecture has one in its name.
    if name.contains(':') || is_for_developers(name) {
        return false;
    }
    context.expects_rdma() || (policy.profile.gpus.are_required() && !is_rdma(name))
}

fn lost(context: &Context, packages: &Packages, name: &str, missing: &[String]) -> Finding {
    let files = list(missing.iter().map(|path| file_name(path)));
    let symptom = match Binary::at(&missing[0]) {
        Some(Binary::Program) => "command not found",
        Some(Binary::Module) => "Module not found",
        _ => "cannot open shared object file",
    };
    let message = format!("{name} is recorded as installed, but has lost {files}: '{symptom}'");
    let reinstall = match packages.scheme {
        Scheme::Debian => "apt-get install --reinstall",
        Scheme::Rpm => "dnf reinstall",
    };
    let finding = Finding::fault(is_required(context, name), name, message)
        .expected("each library, program and module that it lists")
        .found(format!("{} missing or empty", count(missing.len(), "file")))
        .evidence_from(missing)
        .fix(format!("{reinstall} {}", shell_word(name)))
        .follows(CheckId::PackagesState, name);
    let driver = context.policy.profile.nic_driver();
    let others = missing.iter().map(|path| reported_elsewhere(path, driver));
    match others.dedup().exactly_one() {
        Ok(Some((check, subject))) => finding.follows(check, subject),
        _ => finding,
    }
}

fn reported_elsewhere(path: &str, driver: &str) -> Option<(CheckId, &'static str)> {
    let mut rows = REPORTED_ELSEWHERE.into_iter();
    let row = rows.find(|row| glob(&row.0.replace("{}", driver), file_name(path)))?;
    Some((row.1, row.2))
}
