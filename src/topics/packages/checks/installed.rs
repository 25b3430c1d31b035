//! `packages.*`: the package database against the BOM.

use itertools::Itertools;

use crate::base::text::{count, list};
use crate::base::version::Scheme;
use crate::policy::bom::Bom;
use crate::policy::requirement::Requirement;
use crate::report::{CheckId, Finding};
use crate::topics::packages::facts::families::is_installed_alongside;
use crate::topics::packages::facts::{Package, Packages, State};
use crate::topics::{Check, Context, Findings, Need};

const CONFIGURE: &str = "run `dpkg --configure -a` in the image, and fix the error that it prints";
const NO_DATABASE: &str = "the image has no package database";

/// A failed build stops the driver's package, the kernel's hooks and whatever depends on those.
const STOPPED_BY_DKMS: [&str; 7] = [
    "dkms",
    "nvidia",
    "cuda",
    "linux-",
    "initramfs",
    "mlnx",
    "doca",
];

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::PackagesVersion,
        needs: Need::Inventory,
        summary: "Each package of the BOM is installed, at a version that the BOM allows",
        why: "A missing or different package means that the image is not the one that was tested. \
              Versions follow the distribution's own ordering, epochs included. A bare name means \
              the native architecture.",
        remedy: "install the version that the BOM names, or correct the BOM",
        run: version,
    },
    Check {
        id: CheckId::PackagesForbidden,
        needs: Need::Inventory,
        summary: "No installed package matches `forbidden_packages`",
        why: "A dependency can bring in what the image must not have, such as DOCA on an inbox \
              image. A package of which only configuration files are left does not count.",
        remedy: "remove the packages, and find the step that installs them",
        run: forbidden,
    },
    Check {
        id: CheckId::PackagesState,
        needs: Need::Inventory,
        summary: "No package is left half installed or half upgraded",
        why: "With dpkg, an unpacked or half-configured package has not run its setup, and every \
              later apt command on the node stops to try again. With rpm, an upgrade that was cut \
              short leaves a package recorded at two versions, and the files of either; kernels \
              and their modules may have several. That is a failure if the BOM allows only some \
              of those versions, and otherwise a warning.",
        remedy: "in the image, run `dpkg --configure -a` and fix the error that it prints, or run \
                 `dnf remove --duplicates`",
        run: state,
    },
];

fn no_database(subject: &str) -> Finding {
    Finding::unknown(subject, NO_DATABASE)
        .fix("point imgvet at the image's root, and keep /var/lib/dpkg or /var/lib/rpm in it")
}

fn version(context: &Context) -> Findings {
    let bom = &context.policy.bom;
    let mut findings = Vec::new();
    for (name, wanted) in &bom.packages {
        findings.push(match context.packages()? {
            None => no_database(name),
            Some(packages) => one_version(packages, name, wanted)
                .expected(wanted)
                .evidence(&packages.path)
                .evidence_from(bom.places.get(name)),
        });
    }
    Ok(findings)
}

fn one_version(packages: &Packages, name: &str, wanted: &Requirement) -> Finding {
    let present = packages.entries(name).filter(|it| it.is_present());
    let present = present.collect_vec();
    if let Some(package) = present.iter().find(|it| packages.satisfies(it, wanted)) {
        let version = &package.version;
        let State::Unfinished(state) = &package.state else {
            return Finding::pass(name, version).found(version);
        };
        return Finding::fail(name, format!("{name} is {state}, not installed"))
            .found(format!("{version}, {state}"))
            .fix(CONFIGURE);
    }
    let install = packages.install_command(name, wanted.exact());
    if present.is_empty() {
        return Finding::fail(name, format!("{name} is not installed"))
            .found(near_miss(packages, name).unwrap_or_else(|| "not installed".into()))
            .fix(install);
    }
    let found = list(present.iter().map(|package| &package.version));
    let message = format!("{name} is at {found}, and the BOM wants {wanted}");
    let fix = match wanted.exact() {
        Some(_) => install,
        None => format!("install a version that is {wanted}"),
    };
    Finding::fail(name, message).found(found).fix(fix)
}

/// Why a package that someone believes to be there is not.
fn near_miss(packages: &Packages, name: &str) -> Option<String> {
    let bare = name.split(':').next()?;
    let other = packages.entries(&format!("{bare}:any")).next()?;
    let version = &other.version;
    Some(match other.state {
        State::Removed => format!("removed; only the configuration files of {version} are left"),
        _ => format!("installed only for {}", other.arch),
    })
}

fn forbidden(context: &Context) -> Findings {
    let patterns = &context.policy.bom.forbidden_packages;
    if patterns.is_empty() {
        return Ok(Vec::new());
    }
    let Some(packages) = context.packages()? else {
        return Ok(patterns.iter().map(|it| no_database(it)).collect());
    };
    let matches = patterns.iter().zip(packages.matching(patterns));
    Ok(matches
        .map(|(pattern, matching)| forbid(packages, pattern, &matching))
        .collect())
}

fn forbid(packages: &Packages, pattern: &str, matching: &[&Package]) -> Finding {
    let names = matching
        .iter()
        .map(|it| packages.qualified_name(it))
        .collect_vec();
    if names.is_empty() {
        return Finding::pass(pattern, "no package matches");
    }
    let found = list(&names);
    let message = format!("the BOM forbids {pattern}, and the image has {found}");
    Finding::fail(pattern, message)
        .expected("no such package")
        .found(count(names.len(), "package"))
        .evidence(&packages.path)
        .fix(packages.remove_command(names.iter().map(String::as_str)))
}

fn state(context: &Context) -> Findings {
    let Some(packages) = context.packages()? else {
        return Ok(vec![Finding::skip("packages", NO_DATABASE)]);
    };
    let findings = match packages.scheme {
        Scheme::Debian => unfinished(packages),
        Scheme::Rpm => duplicated(packages, &context.policy.bom),
    };
    if findings.is_empty() {
        let all = count(packages.present().count(), "package");
        return Ok(vec![Finding::pass("packages", format!("{all} installed"))]);
    }
    Ok(findings)
}

/// What a run of dpkg that was cut short leaves.
fn unfinished(packages: &Packages) -> Vec<Finding> {
    let mut findings = Vec::new();
    for package in packages.present() {
        let State::Unfinished(state) = &package.state else {
            continue;
        };
        let name = packages.qualified_name(package);
        let message = format!("{name} is {state}, so its setup has not finished");
        let mut finding = Finding::fail(&name, message)
            .expected("installed")
            .found(state)
            .evidence(&packages.path)
            .fix(CONFIGURE)
            .follows(CheckId::PackagesVersion, &name);
        if STOPPED_BY_DKMS.iter().any(|part| name.contains(part)) {
            finding = finding.follows(CheckId::DkmsBuild, "*");
        }
        findings.push(finding);
    }
    findings
}

/// What an RPM transaction that was cut short leaves.
fn duplicated(packages: &Packages, bom: &Bom) -> Vec<Finding> {
    let mut all = packages.present().collect_vec();
    all.sort_by_key(|package| (&package.name, &package.arch));
    let mut findings = Vec::new();
    for versions in all.chunk_by(|a, b| a.name == b.name && a.arch == b.arch) {
        let is_kernel = versions[0]
            .kernels
            .as_ref()
            .is_some_and(|it| !it.is_empty());
        if versions.len() == 1 || is_kernel || is_installed_alongside(&versions[0].name) {
            continue;
        }
        let name = packages.qualified_name(versions[0]);
        let wanted = bom.packages.get(&name);
        let matters =
            wanted.is_some_and(|it| versions.iter().any(|one| !packages.satisfies(one, it)));
        let found = list(versions.iter().map(|package| &package.version));
        let message = format!("{name} is installed at {found}, so an upgrade did not finish");
        let finding = Finding::fault(matters, &name, message)
            .expected("one version")
            .found(found)
            .evidence(&packages.path)
            .fix("run `dnf remove --duplicates` in the image");
        findings.push(finding.follows(CheckId::PackagesVersion, &name));
    }
    findings
}
