//! `nvidia.*`: one driver, in all its parts.

use super::or_unknown;
use super::scope::{Scope, on_each_flavour};
use crate::base::Evidence;
use crate::base::text::list;
use crate::base::version::{major, natural, upstream};
use crate::policy::gpu::Model;
use crate::report::{Capability, CheckId, Finding, Status, TargetKind};
use crate::topics::drivers::facts::NVIDIA;
use crate::topics::drivers::facts::cuda::{RELEASES, least_branch};
use crate::topics::drivers::facts::library::{Cuda, DAEMONS, Daemon, LD_CACHE, Library, Program};
use crate::topics::drivers::facts::packaged::{DriverPackage, driver_packages};
use crate::topics::drivers::facts::tree::Firmware;
use crate::topics::packages::facts::Packages;
use crate::topics::packages::facts::families::DriverPart;
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::NvidiaVersion,
        needs: Need::DriversIfAny,
        summary: "libcuda, libnvidia-ml, fabric manager, imex and the driver's packages are of \
                  the kernel module's version",
        why: "The libraries are those that the loader would pick, by ld.so.cache, whoever \
              installed them. Another libcuda gives CUDA error 803, another libnvidia-ml \
              \"Driver/library version mismatch\", and the two services refuse to start. Package \
              revisions may differ. A newer libcuda from a cuda-compat package is a warning. \
              Prebuilt modules count for the target kernel, and Ubuntu's tell only their branch. \
              Under a profile with GPUs a missing libnvidia-ml warns, and fails if containers or \
              NCCL's floors need it.",
        remedy: "install every part of the driver at one version, remove the others, and run \
                 ldconfig",
        run: version,
    },
    Check {
        id: CheckId::NvidiaFirmware,
        needs: Need::Drivers,
        summary: "The GSP firmware that the kernel module names is installed, and of its version",
        why: "The module loads without it, and then finds no GPU: \"RmInitAdapter failed\". The \
              open module needs it for every GPU, so there it is a failure; the proprietary one \
              may fall back to running without it, so there it is a warning. With `gpus.model`, \
              only that GPU's file counts.",
        remedy: "install the driver's firmware package at the module's version",
        run: |context| on_each_flavour(context, |scope| Ok(vec![firmware(scope)?])),
    },
    Check {
        id: CheckId::NvidiaToolkit,
        needs: Need::Drivers,
        summary: "The CUDA toolkit is not too new for the driver",
        why: "CUDA 11 needs driver 450, 12 needs 525 and 13 needs 580; any minor version runs on \
              those. Otherwise every program fails with CUDA error 35. The toolkit is \
              /usr/local/cuda, or else the newest libcudart that the loader finds.",
        remedy: "install a newer driver or an older toolkit",
        run: |context| Ok(vec![toolkit(context)?]),
    },
];

const MODULE: &str = "the kernel module";
const ERROR_803: &str = "cuInit will fail with CUDA error 803";

/// The part of the driver that the others are held to.
pub struct Driver {
    pub version: String,
    part: &'static str,
    pub path: String,
}

pub fn driver(context: &Context) -> Evidence<Option<Driver>> {
    if context.facts.kind == TargetKind::Inventory {
        return packaged_driver(context);
    }
    if let Some(scope) = Scope::target(context)?
        && let Some(module) = scope.module(NVIDIA)?
    {
        let version = module.value("version");
        return Ok(version.map(|version| Driver::new(MODULE, version, &module.path)));
    }
    if let Some(libcuda) = context.drivers()?.cuda.libcuda.as_ref()?
        && !is_compat(libcuda)
        && let Some(version) = libcuda.version()
    {
        return Ok(Some(Driver::new("libcuda", version, &libcuda.path)));
    }
    Ok(None)
}

/// That of the kernel module's package, or else of any other.
fn packaged_driver(context: &Context) -> Evidence<Option<Driver>> {
    let Some(packages) = context.packages()? else {
        return Ok(None);
    };
    let all = driver_packages(packages, context.target_release()?);
    let Some(first) = all.first() else {
        return Ok(None);
    };
    let mut same = all.iter().filter(|it| is_same(it.version, first.version));
    let exact = same.find(|it| !it.is_branch_only()).unwrap_or(first);
    let part = match exact.part {
        DriverPart::Userspace => "the driver's package",
        _ => MODULE,
    };
    Ok(Some(Driver::new(part, exact.version, &packages.path)))
}

/// A bare branch goes with each of its versions.
fn is_same(a: &str, b: &str) -> bool {
    if a.contains('.') && b.contains('.') {
        return natural(a, b).is_eq();
    }
    major(a) == major(b)
}

fn is_compat(library: &Library) -> bool {
    library.path.contains("/compat/")
}

/// A failure if a library that the loader picks cannot be the driver's.
pub fn unusable(name: &str, library: &Library) -> Option<Finding> {
    let finding = if library.path.contains("/stubs/") {
        let message =
            format!("the loader picks the toolkit's stub of {name}, which gives CUDA error 34");
        Finding::fail(name, message).fix(
            "take the stubs directory out of ld.so.conf, remove any link to it, and run ldconfig",
        )
    } else {
        let error = library.error.as_ref()?;
        Finding::fail(name, format!("{name} does not load: {error}"))
    };
    Some(finding.evidence(&library.path))
}

fn version(context: &Context) -> Findings {
    // A list of packages has no libraries to look at.
    let cuda = context.drivers().ok().map(|drivers| &drivers.cuda);
    let in_files = driver(context)?;
    if in_files.is_none()
        && let Some(cuda) = cuda
        && let Some(libcuda) = cuda.libcuda.as_ref()?
        && let Some(failure) = unusable("libcuda", libcuda)
    {
        return Ok(vec![failure]);
    }
    let has_files = in_files.is_some();
    let Some(driver) = in_files.or_else(|| packaged_driver(context).ok()?) else {
        let message = "there is no NVIDIA driver with a version";
        return Ok(vec![Finding::skip("nvidia", message)]);
    };
    let mut findings = Vec::new();
    if has_files && let Some(cuda) = cuda {
        let libcuda = or_unknown("libcuda", || driver.check_libcuda(context, cuda))
            .follows(CheckId::GpuDriver, "libcuda");
        let mut nvml = or_unknown("libnvidia-ml", || driver.check_nvml(context, cuda));
        // Both come in one package, so the same wrong version in both is one fault.
        if nvml.found.is_some() && nvml.found == libcuda.found {
            nvml = nvml.follows(CheckId::NvidiaVersion, "libcuda");
        }
        findings.extend([libcuda, nvml]);
        findings.extend(other_flavours(context, cuda)?);
    }
    // If the database cannot be read, the services' findings say so.
    if let Some(packages) = context.facts.installed() {
        let target = context.target_release()?;
        for package in driver_packages(packages, target) {
            let finding = driver.check_package(packages, &package, &findings);
            // In an image, the files have already shown what agrees.
            if finding.status != Status::Pass || cuda.is_none() {
                findings.push(finding);
            }
        }
    }
    for (index, daemon) in DAEMONS.iter().enumerate() {
        let program = cuda.map_or(&Ok(None), |cuda| &cuda.daemons[index]);
        match driver.check_daemon(context, daemon, program) {
            Ok(finding) => findings.extend(finding),
            Err(cause) => findings.push(Finding::unreadable(daemon.name, &cause)),
        }
    }
    Ok(findings)
}

/// Every driver that the boot may install from an archive shares the one libcuda.
fn other_flavours(context: &Context, cuda: &Cuda) -> Findings {
    let (Some(scope), Ok(Some(libcuda))) = (Scope::target(context)?, &cuda.libcuda) else {
        return Ok(Vec::new());
    };
    let mut findings = Vec::new();
    for other in scope.other_flavours()? {
        if let Some(flavour) = &other.tree.archive
            && let Some(module) = other.module(NVIDIA)?
            && let (Some(found), Some(version)) = (module.value("version"), libcuda.version())
            && !is_compat(libcuda)
        {
            let libcuda = Driver::new("libcuda", version, &libcuda.path);
            findings.push(libcuda.compare(flavour, found, &module.path, ERROR_803));
        }
    }
    Ok(findings)
}

impl Driver {
    fn new(part: &'static str, version: &str, path: &str) -> Self {
        Self {
            version: version.into(),
            part,
            path: path.into(),
        }
    }

    fn check_libcuda(&self, context: &Context, cuda: &Cuda) -> Evidence<Finding> {
        Ok(match (cuda.libcuda.as_ref()?, cuda.uncached.as_ref()?) {
            (Some(library), _) => self.check_library("libcuda", library, ERROR_803),
            (None, Some(path)) => {
                let message = "the loader will not find libcuda.so.1: its cache is out of date";
                Finding::fail("libcuda", message)
                    .evidence_from([path, LD_CACHE])
                    .fix("run ldconfig in the image")
            }
            (None, None) => {
                let message =
                    "the image has the kernel module, but the loader finds no libcuda.so.1";
                let is_required = context.required().any(Capability::needs_the_host);
                Finding::fault(is_required, "libcuda", message)
                    .evidence(LD_CACHE)
                    .fix("install the driver's libraries, and run ldconfig")
            }
        })
    }

    fn check_nvml(&self, context: &Context, cuda: &Cuda) -> Evidence<Finding> {
        const SYMPTOM: &str =
            "nvidia-smi and NCCL will fail with \"Driver/library version mismatch\"";
        Ok(match cuda.nvml.as_ref()? {
            Some(library) => self.check_library("libnvidia-ml", library, SYMPTOM),
            None => no_nvml(context),
        })
    }

    fn check_library(&self, name: &str, library: &Library, symptom: &str) -> Finding {
        if let Some(failure) = unusable(name, library) {
            return failure;
        }
        let Some(version) = library.version() else {
            let message = format!("the file's name does not say which {name} it is");
            return Finding::unknown(name, message)
                .evidence(&library.path)
                .fix("install it as the driver does, under its full version");
        };
        if is_compat(library) && natural(version, &self.version).is_gt() {
            let message = format!(
                "the loader picks the forward-compatible {name} {version} over the driver's {}",
                self.version
            );
            return Finding::warn(name, message)
                .evidence(&library.path)
                .fix("confirm that this cuda-compat release supports the driver's branch");
        }
        self.compare(name, version, &library.path, symptom)
    }

    fn check_package(&self, all: &Packages, it: &DriverPackage, earlier: &[Finding]) -> Finding {
        const SYMPTOM: &str = "CUDA will not start with parts of two drivers";
        let name = all.qualified_name(it.package);
        let finding = self
            .compare(&name, it.version, &all.path, SYMPTOM)
            .follows(CheckId::PackagesVersion, &name);
        // One wrong version is one fault, however many parts have it.
        let mut faults = earlier.iter().filter(|other| other.status == Status::Fail);
        match faults.find(|other| {
            other
                .found
                .as_ref()
                .is_some_and(|found| is_same(found, it.version))
        }) {
            Some(first) => finding.follows(CheckId::NvidiaVersion, &first.subject),
            None => finding,
        }
    }

    fn check_daemon(
        &self,
        context: &Context,
        daemon: &Daemon,
        program: &Evidence<Option<Program>>,
    ) -> Evidence<Option<Finding>> {
        const SYMPTOM: &str = "it will refuse to start, and CUDA then fails on NVSwitch machines";
        let name = daemon.name;
        let program = program.as_ref()?;
        if let Some(packages) = context.packages()?
            && let Some(package) = daemon.package(packages)
        {
            let finding = self
                .compare(name, upstream(&package.version), &packages.path, SYMPTOM)
                .follows(CheckId::PackagesVersion, &package.name);
            return Ok(Some(finding));
        }
        let Some(Program { path, versions }) = program else {
            return Ok(None);
        };
        let Some(version) = versions.get(&self.version).or(versions.last()) else {
            let message = "no package installed it, and it names no version";
            return Ok(Some(Finding::unknown(name, message).evidence(path)));
        };
        Ok(Some(self.compare(name, version, path, SYMPTOM)))
    }

    fn compare(&self, name: &str, version: &str, path: &str, symptom: &str) -> Finding {
        let expected = &self.version;
        let finding = if is_same(version, expected) {
            Finding::pass(name, version)
        } else {
            let part = self.part;
            let message = format!("{name} is {version} and {part} is {expected}: {symptom}");
            Finding::fail(name, message)
        };
        finding
            .expected(expected)
            .found(version)
            .evidence_from([path, &self.path])
    }
}

/// CUDA starts without it. NCCL and the container toolkit do not.
fn no_nvml(context: &Context) -> Finding {
    let policy = context.policy;
    if !policy.profile.gpus.are_required() {
        return Finding::skip("libnvidia-ml", "it is not installed");
    }
    let is_required = !policy.profile.nccl.floors.is_empty()
        || policy.bom.containers.runtime.is_some()
        || context.has_containers();
    let message =
        "it is not installed, so NCCL will stop with \"Failed to open libnvidia-ml.so.1\"";
    Finding::fault(is_required, "libnvidia-ml", message)
        .expected("libnvidia-ml.so.1")
        .found("nothing")
        .evidence(LD_CACHE)
        .fix("install the driver's libraries, and run ldconfig")
        .follows(CheckId::GpuDriver, "libcuda")
}

fn firmware(scope: &Scope) -> Evidence<Finding> {
    let files = scope.tree.firmware.as_ref()?;
    let (Some(module), [_, ..]) = (scope.module(NVIDIA)?, &files[..]) else {
        let message = "there is no NVIDIA module that names any firmware";
        return Ok(Finding::skip("gsp", message));
    };
    let model = scope.context.policy.profile.gpus.model;
    let files = needed_firmware(files, model);
    if let (Some(model), []) = (model, &files[..]) {
        return Ok(Finding::skip("gsp", format!("the {model} has no GSP")));
    }
    let version = module.value("version").unwrap_or_default();
    let mut faults = Vec::new();
    for file in &files {
        match &file.version {
            Some(other) if other != version => faults.push(format!("{} is for {other}", file.path)),
            _ if !file.is_there => faults.push(format!("{} is missing", file.path)),
            _ => {}
        }
    }
    if faults.is_empty() {
        let paths = list(files.iter().map(|file| &file.path));
        return Ok(Finding::pass("gsp", paths));
    }
    let message =
        "the driver lacks its GSP firmware, so it will find no GPU: \"RmInitAdapter failed\"";
    Ok(Finding::fault(module.is_gpl_compatible(), "gsp", message)
        .expected(format!("the firmware of {version}"))
        .found(list(faults))
        .evidence(&module.path))
}

/// All that the module names, unless it names the model's own file. Old drivers have other names.
fn needed_firmware(files: &[Firmware], model: Option<Model>) -> Vec<&Firmware> {
    let Some(model) = model else {
        return files.iter().collect();
    };
    let Some(name) = model.firmware else {
        return Vec::new();
    };
    match files.iter().find(|file| file.path.contains(name)) {
        Some(own) => vec![own],
        None => files.iter().collect(),
    }
}

fn toolkit(context: &Context) -> Evidence<Finding> {
    let cuda = &context.drivers()?.cuda;
    let (Some(runtime), Some(driver)) = (cuda.runtime.as_ref()?, driver(context)?) else {
        let message = "the image does not have both a toolkit and a driver";
        return Ok(Finding::skip("cuda", message));
    };
    let (_, version) = runtime.path.rsplit_once(".so.").unwrap_or_default();
    let Some((cuda_major, oldest)) = major(version).zip(least_branch(version)) else {
        let message = format!("which driver CUDA {version} needs is not known");
        // A toolkit from before the table is too new for no driver.
        if major(version) < major(RELEASES[0].0) {
            return Ok(Finding::skip("cuda", message));
        }
        let finding = Finding::unknown("cuda", message).fix("use a newer imgvet");
        return Ok(finding.evidence(&runtime.path));
    };
    let installed = &driver.version;
    let finding = if major(installed).max(branch(&cuda.libcuda)?) >= Some(oldest) {
        Finding::pass("cuda", format!("CUDA {version} runs on driver {installed}"))
    } else if branch(&cuda.compat)? >= Some(oldest) {
        let message =
            format!("CUDA {cuda_major} runs on driver {installed} only through cuda-compat");
        Finding::warn("cuda", message)
            .fix("put /usr/local/cuda/compat on the loader's path, or install a newer driver")
    } else {
        let message = format!(
            "CUDA {version} is too new for driver {installed}: programs will fail with CUDA \
             error 35"
        );
        Finding::fail("cuda", message)
    };
    Ok(finding
        .expected(format!("driver {oldest} or newer"))
        .found(installed)
        .evidence_from([&runtime.path, &driver.path]))
}

/// The driver branch that a libcuda is of.
fn branch(libcuda: &Evidence<Option<Library>>) -> Evidence<Option<u32>> {
    let libcuda = libcuda.as_ref()?.as_ref();
    Ok(libcuda.and_then(Library::version).and_then(major))
}
