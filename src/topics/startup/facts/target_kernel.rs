//! Which installed kernel a run judges. It is never assumed to be the running one.

use super::kernel::{self, Kernel};
use crate::base::Evidence;
use crate::policy::Policy;
use crate::policy::bom::KernelSpec;
use crate::topics::facts::Facts;
use crate::topics::packages::facts::Packages;

#[derive(Debug, Clone, PartialEq)]
pub enum Choice {
    Chosen {
        release: String,
        reason: String,
    },
    /// The kernel that the command line, BOM or profile names is not installed.
    Missing {
        wanted: String,
    },
    /// No kernel is installed and none is asked for, as in a container's root.
    None,
}

impl Choice {
    fn new(kernel: Option<&Kernel>, wanted: &str, reason: &str) -> Self {
        match kernel {
            Some(kernel) => Self::Chosen {
                release: kernel.release.clone(),
                reason: reason.into(),
            },
            None => Self::Missing {
                wanted: wanted.into(),
            },
        }
    }

    pub fn release(&self) -> Option<&str> {
        match self {
            Self::Chosen { release, .. } => Some(release),
            _ => None,
        }
    }
}

pub fn choose(policy: &Policy, facts: &Facts) -> Evidence<Choice> {
    let kernels = facts.kernels.as_ref()?;
    if let Some(release) = &policy.kernel {
        let kernel = kernels.iter().find(|kernel| kernel.release == *release);
        return Ok(Choice::new(kernel, release, "named by --kernel"));
    }
    if let Some(spec) = &policy.bom.kernel
        && (spec.package.is_some() || spec.pin.is_some())
    {
        let packages = facts.packages.as_ref()?.as_ref();
        let kernel = packages.and_then(|packages| behind_spec(spec, packages, kernels));
        let reason = format!("the BOM's {} stands for it", package_name(spec));
        return Ok(Choice::new(kernel, &name_and_pin(spec), &reason));
    }
    let flavour = policy.profile.kernel.flavour.as_deref();
    let mut candidates = Vec::from_iter(kernels);
    candidates.retain(|kernel| policy.profile.kernel.fits(&kernel.release));
    if let [_, _, ..] = candidates[..]
        && let Some(kernel) = candidates.iter().find(|kernel| kernel.is_default)
    {
        let reason = "the one that the bootloader starts";
        return Ok(Choice::new(Some(kernel), &kernel.release, reason));
    }
    let newest = candidates.first().copied();
    if let Some(flavour) = flavour {
        let reason = format!("the newest of the profile's flavour, {flavour}");
        return Ok(Choice::new(newest, flavour, &reason));
    }
    let reason = match kernels.len() {
        0 if !policy.names_a_kernel() => return Ok(Choice::None),
        1 => "the only one installed",
        _ => "the newest installed",
    };
    Ok(Choice::new(newest, "a kernel", reason))
}

pub fn package_name(spec: &KernelSpec) -> &str {
    spec.package.as_deref().unwrap_or("kernel")
}

pub fn name_and_pin(spec: &KernelSpec) -> String {
    match &spec.pin {
        Some(pin) => format!("{} {pin}", package_name(spec)),
        None => package_name(spec).into(),
    }
}

/// The kernel that the BOM's package stands for: the pinned one if it is there, or else the newest.
pub fn behind_spec<'a>(
    spec: &KernelSpec,
    packages: &Packages,
    kernels: &'a [Kernel],
) -> Option<&'a Kernel> {
    let candidates = match &spec.package {
        Some(name) => behind_package(name, packages, kernels),
        None => kernels.iter().collect(),
    };
    let scheme = packages.scheme;
    for kernel in &candidates {
        if let Some(pin) = &spec.pin
            && let Some(package) = kernel::package_of(packages, &kernel.release)
            && scheme.compare_to_stated(&package.version, pin).is_eq()
        {
            return Some(kernel);
        }
    }
    candidates.first().copied()
}

fn behind_package<'a>(name: &str, packages: &Packages, kernels: &'a [Kernel]) -> Vec<&'a Kernel> {
    let mut releases = Vec::from_iter(kernel::release_in_name(name).map(String::from));
    for package in packages.entries(name).filter(|it| it.is_present()) {
        releases.extend(kernel::releases_behind(packages, package));
    }
    let mut kernels = Vec::from_iter(kernels);
    // A kernel can be installed without its metapackage, and a listing has no dependencies.
    if releases.is_empty()
        && let Some(flavour) = kernel::flavour_of_metapackage(name)
    {
        kernels.retain(|kernel| kernel::is_of_flavour(packages, &kernel.release, &flavour));
    } else {
        kernels.retain(|kernel| releases.contains(&kernel.release));
    }
    kernels
}
