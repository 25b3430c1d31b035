//! `kernel.*`: which kernel is judged, and whether it is the one that the BOM pins or floats.

use crate::base::text::list;
use crate::base::version::{Scheme, natural};
use crate::policy::bom::KernelSpec;
use crate::report::{CheckId, Finding};
use crate::topics::packages::facts::{Package, Packages, State};
use crate::topics::startup::facts::kernel::{self, Kernel};
use crate::topics::startup::facts::target_kernel::{self, Choice, behind_spec, package_name};
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::KernelPackage,
        needs: Need::Inventory,
        summary: "The BOM's kernel is installed: at its pin, or floating at its minimum or later",
        why: "Out-of-tree drivers are tested against one kernel. The package may be a \
              metapackage; if that is not installed, a kernel of its flavour counts in its place.",
        remedy: "install the kernel that the BOM names, or correct the BOM",
        run: package,
    },
    Check {
        id: CheckId::KernelTarget,
        needs: Need::Inventory,
        summary: "The kernel to be judged is installed, and is of the profile's flavour",
        why: "The target kernel is `--kernel`, else the one that the BOM's package stands for, \
              else the one that the bootloader starts, else the newest. The last two are chosen \
              among those of the profile's flavour. Faults in the other kernels are warnings. A \
              root with no kernel skips the kernel checks, unless something names one.",
        remedy: "install that kernel, or name an installed one with --kernel",
        run: target,
    },
];

fn package(context: &Context) -> Findings {
    let Some(spec) = &context.policy.bom.kernel else {
        return Ok(vec![]);
    };
    let name = package_name(spec);
    let Some(packages) = context.packages()? else {
        let message = "the image has no package database";
        return Ok(vec![Finding::unknown(name, message)]);
    };
    let kernels = context.facts.kernels.as_ref()?;
    let release = match (&spec.package, &spec.pin) {
        (None, None) => context.target_release()?,
        _ => behind_spec(spec, packages, kernels).map(|kernel| kernel.release.as_str()),
    };
    let finding = match release {
        Some(release) => against_spec(spec, packages, release),
        None => Finding::fail(name, format!("no kernel of {name} is installed"))
            .expected(target_kernel::name_and_pin(spec))
            .found(installed(kernels))
            .fix(packages.install_command(name, spec.pin.as_deref())),
    };
    let place = context.policy.bom.places.get(name);
    Ok(vec![finding.evidence(&packages.path).evidence_from(place)])
}

fn against_spec(spec: &KernelSpec, packages: &Packages, release: &str) -> Finding {
    let name = package_name(spec);
    let scheme = packages.scheme;
    let install = packages.install_command(name, spec.pin.as_deref());
    let concrete = kernel::package_of(packages, release);
    let named = match scheme {
        Scheme::Debian => packages.get(name),
        // RPM keeps one `kernel` for each release, so the name alone does not say which is meant.
        Scheme::Rpm => None,
    };
    let Some(Package { version, held, .. }) = named.or(concrete) else {
        let message = format!("kernel {release} has files, but no package installed it");
        let finding = Finding::fail(name, message).expected(name);
        return finding.found("not installed").fix(install);
    };
    let mut both = [named, concrete].into_iter().flatten();
    if let Some(package) = both.find(|package| package.state != State::Installed)
        && let State::Unfinished(state) = &package.state
    {
        return Finding::fail(name, format!("{} is {state}, not installed", package.name))
            .expected("installed")
            .found(state)
            .fix("run `dpkg --configure -a` in the image, and fix the error that it prints");
    }
    let mut found = format!("{version}: {release}");
    if spec.package.is_some() && named.is_none() && scheme == Scheme::Debian {
        found += ", without its metapackage";
    }
    match (&spec.pin, &spec.min) {
        (Some(pin), _) if scheme.compare_to_stated(version, pin).is_eq() => {
            Finding::pass(name, format!("pinned at {found}"))
        }
        (Some(pin), _) => {
            let message = format!("the kernel is {version} ({release}), and the BOM pins {pin}");
            let finding = Finding::fail(name, message).expected(pin).found(version);
            finding.fix(format!("{install}, hold it, and remove the other"))
        }
        (None, Some(min)) if is_older(scheme, version, min) => {
            let message =
                format!("the kernel is {version} ({release}), older than the BOM's minimum");
            let finding = Finding::fail(name, message).expected(format!(">= {min}"));
            finding.found(version).fix(install)
        }
        (None, _) if *held && kernel::release_in_name(name).is_none() => {
            let message = format!("the BOM floats the kernel, but it is held at {version}");
            Finding::warn(name, message).fix("release the hold, or pin the kernel in the BOM")
        }
        (None, _) => Finding::pass(name, format!("floating, now {found}")),
    }
}

/// A minimum is about the kernel's own number, which no epoch or metapackage's dots change.
fn is_older(scheme: Scheme, version: &str, min: &str) -> bool {
    if min.contains(':') {
        return scheme.compare_to_stated(version, min).is_lt();
    }
    let (_epoch, version) = version.split_once(':').unwrap_or(("", version));
    natural(version, min).is_lt()
}

fn target(context: &Context) -> Findings {
    let kernels = context.facts.kernels.as_ref()?;
    let finding = match context.target.as_ref()? {
        Choice::None => Finding::skip("kernel", "no kernel is installed, and none is asked for"),
        Choice::Missing { wanted } => {
            let message = format!("{wanted} is not installed, so no module can be judged for it");
            let finding = Finding::fail(wanted, message)
                .expected(wanted)
                .found(installed(kernels))
                .evidence("/lib/modules");
            match context.policy.kernel {
                Some(_) => finding,
                None => finding.follows(CheckId::KernelPackage, "*"),
            }
        }
        Choice::Chosen { release, reason } => match &context.policy.profile.kernel.flavour {
            Some(flavour) if !context.policy.profile.kernel.fits(release) => {
                let message = format!("{release} ({reason}) is not of the profile's flavour");
                let fix = "use a kernel of the machine's flavour, or the profile of the machine \
                           that this image is for";
                let finding = Finding::fail(release, message).expected(flavour);
                finding.found(release).fix(fix)
            }
            _ => Finding::pass(release, reason),
        },
    };
    Ok(vec![finding])
}

fn installed(kernels: &[Kernel]) -> String {
    if kernels.is_empty() {
        return "no kernel".into();
    }
    list(kernels.iter().map(|kernel| &kernel.release))
}
