//! That there is a driver, and that it fits the profile's GPU.

use super::{AT_BOOT_HINT, Origin, origin};
use crate::base::Evidence;
use crate::base::version::{major, natural};
use crate::policy::gpu::{Model, Modules};
use crate::report::{CheckId, Finding, TargetKind};
use crate::topics::drivers::checks::scope::Scope;
use crate::topics::drivers::checks::{nvidia, or_unknown};
use crate::topics::drivers::facts::NVIDIA;
use crate::topics::drivers::facts::library::LD_CACHE;
use crate::topics::drivers::facts::packaged::driver_packages;
use crate::topics::drivers::facts::tree::Lookup;
use crate::topics::packages::facts::families::kind_of_modules;
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::GpuDriver,
        needs: Need::DriversIfAny,
        summary: "An image for a machine with GPUs has the NVIDIA driver and libcuda",
        why: "CUDA starts with neither missing. The check runs under a profile with GPUs. A \
              driver that comes at boot is not asked for, and on a running node the loaded one \
              counts, wherever it came from. A list of packages that names no driver is unknown, \
              since NVIDIA's .run installer leaves no package.",
        remedy: "install the NVIDIA driver for the target kernel, with its libraries",
        run: present,
    },
    Check {
        id: CheckId::GpuModel,
        needs: Need::DriversIfAny,
        summary: "The driver's version and its kind of modules fit `gpus.model`",
        why: "A driver that does not know the GPU loads, and then finds no device. A branch \
              before the first that drives the model fails, and an earlier release of that branch \
              is a warning. The open modules cannot drive Volta, and only they drive Blackwell \
              and the Grace systems. Volta ends with branch 580 and CUDA 12.",
        remedy: "install a driver that supports this GPU, or use the profile of the machine that \
                 the image is for",
        run: fits,
    },
];

fn present(context: &Context) -> Findings {
    let is_required = context.policy.profile.gpus.are_required();
    let finding = match origin(context) {
        Origin::Installer => Finding::skip(NVIDIA, "an installer brings it at boot"),
        _ if !is_required => return Ok(Vec::new()),
        Origin::Loaded(loaded) => {
            let message = format!("{} is loaded, and is not in the image", loaded.version);
            Finding::pass(NVIDIA, message).evidence(&loaded.path)
        }
        Origin::Image if context.facts.kind == TargetKind::Inventory => listed(context)?,
        Origin::Image => {
            return Ok(vec![
                or_unknown(NVIDIA, || module(context)),
                or_unknown("libcuda", || libcuda(context)),
            ]);
        }
    };
    Ok(vec![finding])
}

fn listed(context: &Context) -> Evidence<Finding> {
    let Some(driver) = nvidia::driver(context)? else {
        let message = "the profile has GPUs, and no package in the list is the NVIDIA driver";
        let fix = format!("check the image itself; {AT_BOOT_HINT}");
        return Ok(Finding::unknown(NVIDIA, message).fix(fix));
    };
    let message = format!("the list has driver {}", driver.version);
    Ok(Finding::pass(NVIDIA, message))
}

fn module(context: &Context) -> Evidence<Finding> {
    let drivers = context.drivers()?;
    drivers.gpu.loaded.as_ref()?;
    let Some(scope) = Scope::target(context)? else {
        let finding = match drivers.cuda.libcuda.as_ref()? {
            Some(_) => Finding::unknown(NVIDIA, "the image has libcuda, but no kernel to judge")
                .fix("check the whole image, with its kernel"),
            None => no_driver("the image"),
        };
        return Ok(finding
            .follows(CheckId::KernelTarget, "*")
            .follows(CheckId::KernelFiles, "*"));
    };
    let release = &scope.tree.release;
    Ok(match scope.find(NVIDIA)? {
        Lookup::Module(module) => {
            let version = module.value("version").unwrap_or("a driver");
            Finding::pass(NVIDIA, format!("{release} has {version}")).evidence(&module.path)
        }
        Lookup::Absent => no_driver(release)
            .evidence(&scope.tree.directory)
            .follows(CheckId::DkmsBuild, "nvidia*")
            .follows(CheckId::DkmsInstall, "nvidia*")
            .follows(CheckId::ModulesIndex, release),
        _ => Finding::skip(NVIDIA, "modules.available judges it"),
    })
}

fn no_driver(place: &str) -> Finding {
    let message = format!(
        "the profile has GPUs, and {place} has no NVIDIA driver: modprobe would say \"Module \
         nvidia not found\""
    );
    Finding::fail(NVIDIA, message)
        .expected("the NVIDIA driver")
        .found("none")
        .fix(format!("install the NVIDIA driver; {AT_BOOT_HINT}"))
}

fn libcuda(context: &Context) -> Evidence<Finding> {
    let drivers = context.drivers()?;
    if let Some(library) = drivers.cuda.libcuda.as_ref()? {
        return Ok(Finding::pass("libcuda", &library.path));
    }
    let message = "the loader finds no libcuda.so.1, so no CUDA program starts: \"cannot open \
                   shared object file\"";
    let failure = Finding::fail("libcuda", message).evidence(LD_CACHE);
    if let Some(path) = drivers.cuda.uncached.as_ref()? {
        return Ok(failure.evidence(path).fix("run ldconfig in the image"));
    }
    let failure = failure.fix("install the driver's libraries, and run ldconfig");
    // Beside a build that failed, it is a fault of its own.
    let mut in_dkms = drivers.dkms.iter().flatten();
    if in_dkms.any(|package| package.is_gpu_driver()) {
        return Ok(failure);
    }
    Ok(failure.follows(CheckId::GpuDriver, NVIDIA))
}

/// The driver that will meet the GPU.
struct Candidate {
    version: Option<String>,
    modules: Option<Modules>,
    path: String,
}

fn candidate(context: &Context) -> Evidence<Option<Candidate>> {
    match origin(context) {
        Origin::Installer => Ok(None),
        Origin::Loaded(loaded) => Ok(Some(Candidate {
            version: Some(loaded.version.clone()),
            modules: loaded.modules,
            path: loaded.path.clone(),
        })),
        Origin::Image if context.facts.kind == TargetKind::Inventory => in_list(context),
        Origin::Image => {
            let Some(scope) = Scope::target(context)? else {
                return Ok(None);
            };
            Ok(scope.module(NVIDIA)?.map(|module| Candidate {
                version: module.value("version").map(String::from),
                modules: Some(Modules::by_licence(module.is_gpl_compatible())),
                path: module.path.clone(),
            }))
        }
    }
}

fn in_list(context: &Context) -> Evidence<Option<Candidate>> {
    let (Some(driver), Some(packages)) = (nvidia::driver(context)?, context.packages()?) else {
        return Ok(None);
    };
    let parts = driver_packages(packages, context.target_release()?);
    Ok(Some(Candidate {
        version: Some(driver.version),
        modules: kind_of_modules(parts.iter().map(|it| it.package.name.as_str())),
        path: packages.path.clone(),
    }))
}

fn fits(context: &Context) -> Findings {
    let Some(model) = context.policy.profile.gpus.model else {
        return Ok(Vec::new());
    };
    let Some(driver) = candidate(context)? else {
        return Ok(vec![Finding::skip(model, "there is no driver to judge")]);
    };
    let version = match &driver.version {
        Some(version) => version_fits(model, version),
        None => Finding::unknown("version", "the kernel module states no version"),
    };
    let modules = match driver.modules {
        Some(modules) => modules_fit(model, modules),
        None => Finding::skip("modules", "nothing says whether they are the open ones"),
    };
    let mut findings = vec![
        version.evidence(&driver.path),
        modules.evidence(&driver.path),
    ];
    findings.extend(toolkit_fits(context, model));
    Ok(findings)
}

pub fn version_fits(model: Model, version: &str) -> Finding {
    let least = model.least_driver;
    if let Some(last) = model.architecture.last_branch()
        && major(version) > Some(last)
    {
        let message =
            format!("driver {version} no longer drives the {model}: \"NVRM: No NVIDIA GPU found\"");
        return Finding::fail("version", message)
            .expected(format!("branch {last} or older"))
            .found(version);
    }
    let finding = if major(version) < major(least) {
        let message = format!(
            "driver {version} is older than the {model}, so nvidia-smi will say \"No devices were \
             found\""
        );
        Finding::fail("version", message)
    } else if version.contains('.') && natural(version, least).is_lt() {
        let message =
            format!("the {model} is known to work from driver {least} on, and this is {version}");
        Finding::warn("version", message)
    } else {
        Finding::pass("version", format!("driver {version} knows the {model}"))
    };
    finding.expected(format!(">= {least}")).found(version)
}

pub fn modules_fit(model: Model, modules: Modules) -> Finding {
    let needed = model.only_modules.unwrap_or(modules);
    if modules == needed {
        return Finding::pass(
            "modules",
            format!("the {modules} modules drive the {model}"),
        );
    }
    let error = match modules {
        Modules::Open => "is not supported by open nvidia.ko",
        Modules::Proprietary => "requires use of the NVIDIA open kernel modules",
    };
    let message =
        format!("the {modules} modules cannot drive the {model}: dmesg will say it \"{error}\"");
    Finding::fail("modules", message)
        .expected(needed)
        .found(modules)
        .fix(format!("install the {needed} kernel modules instead"))
}

/// `nvidia.toolkit` reports a toolkit that cannot be read.
fn toolkit_fits(context: &Context, model: Model) -> Option<Finding> {
    let last = model.architecture.last_cuda()?;
    let runtime = context
        .drivers()
        .ok()?
        .cuda
        .runtime
        .as_ref()
        .ok()?
        .as_ref()?;
    let (_, version) = runtime.path.rsplit_once(".so.")?;
    if major(version)? <= last {
        return None;
    }
    let message = format!(
        "CUDA {version} has no code for the {model}: \"no kernel image is available for execution\""
    );
    let warning = Finding::warn("toolkit", message)
        .expected(format!("CUDA {last} or older"))
        .found(version)
        .evidence(&runtime.path);
    Some(warning.fix(format!("make CUDA {last} the default toolkit")))
}
