//! `bom.profile`: whether an image built to the BOM could pass the profile.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::base::version::{Scheme, major, upstream};
use crate::policy::Policy;
use crate::policy::bom::{Bom, ServiceSpec};
use crate::policy::gpu::{Model, Modules, Nvlink};
use crate::policy::requirement::Requirement;
use crate::report::{Capability, CheckId, Finding};
use crate::topics::drivers::checks::gpu::driver::{modules_fit, version_fits};
use crate::topics::drivers::checks::gpu::nvlink::FABRIC_MANAGER_UNIT;
use crate::topics::drivers::facts::library::{FABRIC_MANAGER, IMEX};
use crate::topics::drivers::facts::module::canonical;
use crate::topics::packages::checks::bom::stated;
use crate::topics::packages::facts::families::{
    branch_in_name, is_driver, kind_of_modules, part_by_name,
};
use crate::topics::packages::facts::forbids;
use crate::topics::packages::facts::os::canonical_arch;
use crate::topics::startup::facts::boot::setting;
use crate::topics::startup::facts::kernel::{flavour_of_metapackage, release_in_name};
use crate::topics::startup::facts::units::full_name;
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[Check {
    id: CheckId::BomProfile,
    needs: Need::Bom,
    summary: "An image built to the BOM could pass the profile (lint --profile only)",
    why: "The architecture, the kernel's flavour, the driver's version and its kind of modules \
          must fit the machine, and the two must not ask for opposite services or options. A BOM \
          that names the driver and not what NVLink needs is a warning, since it need not name \
          every package.",
    remedy: "correct the BOM, or use the profile of the machine that the image is for",
    run: against_profile,
}];

fn against_profile(context: &Context) -> Findings {
    let policy = context.policy;
    if !policy.profile.is_given() {
        return Ok(Vec::new());
    }
    let mut findings = Vec::from_iter(arch(policy));
    findings.extend(kernel(policy));
    findings.extend(services(policy));
    findings.extend(options(policy));
    if !policy.driver_comes_at_boot() {
        findings.extend(driver(policy));
        findings.extend(nvlink_packages(policy));
    }
    if findings.is_empty() {
        findings.push(Finding::pass("profile", "nothing in the BOM is against it"));
    }
    Ok(findings)
}

fn arch(policy: &Policy) -> Option<Finding> {
    let ours = canonical_arch(policy.bom.os.arch.as_deref()?);
    let machines = canonical_arch(policy.profile.arch.as_deref()?);
    if ours == machines {
        return None;
    }
    let message = format!("the BOM is for {ours}, and the machine is {machines}");
    Some(
        Finding::fail("arch", message)
            .expected(machines)
            .found(ours),
    )
}

fn kernel(policy: &Policy) -> Option<Finding> {
    let pattern = policy.profile.kernel.flavour.as_deref()?;
    let package = policy.bom.kernel.as_ref()?.package.as_deref()?;
    let fits = match release_in_name(package) {
        Some(release) => policy.profile.kernel.fits(release),
        // A metapackage says nothing of the numbers that a release starts with.
        None if !pattern.starts_with('*') => return None,
        None => policy
            .profile
            .kernel
            .fits(&format!("0-{}", flavour_of_metapackage(package)?)),
    };
    if fits {
        return None;
    }
    let message = format!("{package} is not a kernel of the profile's flavour");
    let failure = Finding::fail("kernel", message)
        .expected(pattern)
        .found(package);
    Some(failure.evidence_from(policy.bom.places.get(package)))
}

fn services(policy: &Policy) -> Vec<Finding> {
    let mut wanted = policy.profile.boot.services.clone();
    if policy.profile.gpus.nvlink == Some(Nvlink::Nvswitch) && !policy.driver_comes_at_boot() {
        wanted.insert(FABRIC_MANAGER_UNIT.into(), ServiceSpec::Enabled);
    }
    let mut findings = Vec::new();
    for (name, ours) in &policy.bom.boot.services {
        let is_enabled = *ours == ServiceSpec::Enabled;
        let mut same = wanted
            .iter()
            .filter(|(it, _)| full_name(it) == full_name(name));
        if same.any(|(_, theirs)| (*theirs == ServiceSpec::Enabled) != is_enabled) {
            let message = format!("the BOM and the profile disagree on whether {name} starts");
            findings.push(Finding::fail(name, message));
        }
    }
    findings
}

fn options(policy: &Policy) -> Vec<Finding> {
    let [ours, theirs] = policy.boot().map(|boot| {
        let modules = boot.module_options.iter();
        let all = modules.flat_map(|(module, options)| options.iter().map(move |it| (module, it)));
        all.map(|(module, option)| {
            let (key, value) = setting(option);
            (format!("{}.{key}", canonical(module)), value)
        })
        .collect::<BTreeMap<_, _>>()
    });
    let mut findings = Vec::new();
    for (key, value) in ours {
        if let Some(&wanted) = theirs.get(&key)
            && wanted != value
        {
            let message = format!("the BOM sets it to {value}, and the profile to {wanted}");
            findings.push(Finding::fail(key, message).expected(wanted).found(value));
        }
    }
    findings
}

fn is_versioned(name: &str, wanted: &Requirement) -> bool {
    is_driver(Scheme::Rpm, name, &stated(wanted))
}

fn driver_packages(bom: &Bom) -> impl Iterator<Item = (&String, &Requirement)> {
    // Without the driver's version, a package named `cuda` is the toolkit.
    bom.packages.iter().filter(|(name, wanted)| {
        part_by_name(name).is_some() && (*name != "cuda" || is_versioned(name, wanted))
    })
}

fn driver(policy: &Policy) -> Vec<Finding> {
    let bom = &policy.bom;
    let model = policy.profile.gpus.model;
    let mut findings = Vec::new();
    if let Some(model) = model {
        let versions = driver_packages(bom).filter_map(|(name, wanted)| {
            Some(version(model, name, wanted)?.evidence_from(bom.places.get(name)))
        });
        findings.extend(versions.max_by_key(|finding| finding.status));
    }
    let Some(modules) = kind_of_modules(driver_packages(bom).map(|(name, _)| name.as_str())) else {
        return findings;
    };
    findings.extend(model.map(|model| modules_fit(model, modules)));
    let needing_open = [Capability::Dmabuf, Capability::DataDirect];
    if modules == Modules::Proprietary
        && let Some(capability) = needing_open.into_iter().find(|it| policy.asks_for(*it))
    {
        let message = "it needs the open modules, and the BOM names the proprietary ones";
        findings.push(Finding::fail(capability, message).follows(CheckId::BomProfile, "modules"));
    }
    findings
}

/// `None` where the package may be of a version that fits.
fn version(model: Model, name: &str, wanted: &Requirement) -> Option<Finding> {
    let is_versioned = is_versioned(name, wanted);
    if is_versioned && let Some(pin) = wanted.exact() {
        return Some(version_fits(model, upstream(pin)));
    }
    let least = major(model.least_driver)?;
    let last = model.architecture.last_branch();
    let stated = stated(wanted);
    if let Some(branch) = branch_in_name(name) {
        let number = major(branch)?;
        let is_outside = number < least || last.is_some_and(|last| number > last);
        return is_outside.then(|| version_fits(model, branch));
    }
    if is_versioned && wanted.is_below(least) {
        let message = format!("{name} {wanted} allows no driver that knows the {model}");
        let failure = Finding::fail("version", message).found(wanted);
        return Some(failure.expected(format!(">= {}", model.least_driver)));
    }
    let is_above =
        is_versioned && !wanted.to_string().starts_with(['<', '!']) && major(&stated)? > last?;
    is_above.then(|| version_fits(model, &stated))
}

/// For each package that NVLink needs, a fault if the BOM forbids it or leaves it out.
fn nvlink_packages(policy: &Policy) -> Vec<Finding> {
    let (bom, gpus) = (&policy.bom, &policy.profile.gpus);
    let mut needed: Vec<&[&str]> = match gpus.nvlink {
        Some(Nvlink::Nvswitch) => vec![FABRIC_MANAGER.packages],
        Some(Nvlink::MultiNode) => vec![IMEX.packages],
        _ => Vec::new(),
    };
    if gpus.need_subnet_manager() {
        needed.push(&["nvlsm"]);
    }
    let mut findings = Vec::new();
    for names in needed {
        let name = names[0];
        let mut listed = bom.packages.keys().cartesian_product(names);
        let mut patterns = bom.forbidden_packages.iter();
        if listed.any(|(package, name)| package.starts_with(name)) {
            continue;
        }
        if let Some(pattern) = patterns.find(|it| forbids(it, name, None)) {
            let message = format!("the machine's NVLink needs it, and {pattern} forbids it");
            findings.push(Finding::fail(name, message));
        } else if driver_packages(bom).next().is_some() {
            let message = "the machine's NVLink needs it, and the BOM names the driver without it";
            findings.push(Finding::warn(name, message));
        }
    }
    findings
}
