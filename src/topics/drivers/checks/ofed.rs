//! What OFED does to the rest of an image: the modules that it displaces or replaces at boot, and
//! the headers that it leaves for NVIDIA's build.

use super::as_warning;
use super::scope::{Scope, on_target};
use crate::base::Evidence;
use crate::base::text::{count, list, shell_word};
use crate::policy::bom::Stack;
use crate::report::{CheckId, Finding};
use crate::topics::drivers::facts::dkms::Dkms;
use crate::topics::drivers::facts::modprobe::Verb;
use crate::topics::drivers::facts::module::Module;
use crate::topics::drivers::facts::{NVIDIA, PEERMEM, is_peermem};
use crate::topics::startup::facts::boot::Loader;
use crate::topics::startup::facts::starts::When;
use crate::topics::startup::facts::units::{Service, full_name};
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[Check {
    id: CheckId::DkmsOfedHeaders,
    needs: Need::Drivers,
    summary: "What OFED left under /usr/src does not break the next build of NVIDIA's driver",
    why: "That build takes /usr/src/ofa_kernel, or a directory in it, for OFED's headers, and stops \
          if it has no Module.symvers. Purging OFED leaves it empty. The driver that is installed \
          still works, so this is a warning, unless the BOM lets the kernel float: the next kernel \
          then gets no GPU driver at all.",
    remedy: "remove /usr/src/ofa_kernel, or install OFED's headers for the kernel",
    run: check,
}];

/// What openibd loads with OFED's own openib.conf, and what those modules need.
pub const OPENIBD_MODULES: [&str; 13] = [
    "mlx_compat",
    "mlxfw",
    "mlxdevm",
    "mlx5_core",
    "mlx5_ib",
    "ib_core",
    "ib_cm",
    "ib_umad",
    "ib_uverbs",
    "ib_ipoib",
    "iw_cm",
    "rdma_cm",
    "rdma_ucm",
];

impl Scope<'_> {
    /// Whether openibd starts, and is not told to load nothing.
    pub fn runs_openibd(&self) -> Evidence<bool> {
        Ok(self.starts_openibd()? && !*self.startup.openibd_is_off.as_ref()?)
    }

    /// What loads nvidia-peermem before openibd has run, so that it holds ib_uverbs in place. An
    /// openibd that loads it again afterwards, as in azhpc-images, is there to undo that.
    pub fn early_peermem(&self) -> Evidence<Option<String>> {
        let mut loads = self.startup.asked_at_boot(&self.entries)?;
        loads.retain(|load| is_peermem(&load.module));
        let openibd = full_name(Service::Openibd.name());
        if loads.iter().any(|load| load.cause.chain.contains(&openibd)) {
            return Ok(None);
        }
        let mut early = loads.iter();
        if let Some(load) =
            early.find(|it| it.loader != Loader::Command || it.cause.when == When::OnDevice)
        {
            return Ok(Some(load.cause.to_string()));
        }
        let mut softdeps = self.modprobe.mentioning(Verb::Softdep, PEERMEM);
        Ok(softdeps.next().map(|rule| rule.place.clone()))
    }

    /// Whether it came with the kernel, and now gets a module of OFED's in place of one of its own.
    pub fn is_displaced(&self, module: &Module) -> bool {
        let needs = self.tree.needs(module).iter();
        let mut needed = needs.filter_map(|path| self.tree.file(path).ok()?);
        module.value("intree").is_some()
            && module.stack() == Stack::Inbox
            && needed.any(|it| it.stack() == Stack::Ofed)
    }

    /// Displaced, and no part of the stack.
    pub fn is_bystander(&self, module: &Module) -> bool {
        self.is_displaced(module) && !self.wanted().any(|wanted| wanted == module.name())
    }

    /// The bystanders that the boot loads all the same.
    pub fn loaded_bystanders(&self) -> impl Iterator<Item = &Module> {
        let bystanders = self.tree.in_tree().filter(|it| self.is_bystander(it));
        bystanders.filter(|it| matches!(asked_at(self, it), Ok(Some(_))))
    }

    /// A fix that may lead to a build of NVIDIA's driver, after whatever that build needs first.
    pub fn after_ofed_headers(&self, fix: &str) -> String {
        let mut broken = self.drivers.broken_ofed_headers.iter();
        match broken.find_map(|by_release| by_release.get(&self.tree.release)) {
            Some(directory) => format!("{}; then {fix}", mend_headers(self, directory)),
            None => fix.into(),
        }
    }
}

fn check(context: &Context) -> Findings {
    let mut packages = context.drivers()?.dkms.as_ref()?.iter();
    let package = packages.rfind(|package| package.is_gpu_driver());
    if package.is_none() && !context.policy.driver_comes_at_boot() {
        return Ok(Vec::new());
    }
    on_target(context, |scope| headers(scope, package))
}

fn headers(scope: &Scope, package: Option<&Dkms>) -> Findings {
    let name = package.map_or(NVIDIA, |package| &package.name);
    let broken = scope.drivers.broken_ofed_headers.as_ref()?;
    let Some(directory) = broken.get(&scope.tree.release) else {
        let message = "its build finds OFED's headers whole, or none";
        return Ok(vec![Finding::pass(name, message)]);
    };
    let kernel = scope.context.policy.bom.kernel.as_ref();
    // An installer may build in a container, which does not see the directory.
    let floats = package.is_some() && kernel.is_some_and(|kernel| kernel.pin.is_none());
    let message = format!(
        "the next build of the whole NVIDIA driver will fail: '{directory}/Module.symvers: No such \
         file or directory'"
    );
    let finding = Finding::fault(floats, name, message)
        .expected("OFED's Module.symvers, or no such directory")
        .found("a directory without it")
        .evidence(directory)
        .fix(mend_headers(scope, directory))
        .follows(CheckId::DkmsBuild, "mlnx*");
    // A build that has already failed for this reason says the same.
    Ok(vec![match package.map(|package| &package.failure) {
        Some(Ok(Some(failure))) if failure.lacked_symvers => {
            finding.follows(CheckId::DkmsBuild, name)
        }
        _ => finding,
    }])
}

fn mend_headers(scope: &Scope, directory: &str) -> String {
    let mut modules = scope.tree.indexed_modules();
    if modules.any(|module| module.stack() == Stack::Ofed) {
        return format!(
            "install OFED's headers for {} again, from mlnx-ofed-kernel-dkms or \
             mlnx-ofa_kernel-devel",
            scope.tree.release
        );
    }
    // With only the inner directory gone, the build would pick the outer one.
    let home = match directory.strip_prefix("/usr/src/") {
        Some(below) => format!("/usr/src/{}", below.split('/').next().unwrap_or(below)),
        None => directory.into(),
    };
    format!("remove what OFED left: run `rm -r {}`", shell_word(&home))
}

/// Findings for the kernel's own modules that OFED has broken, other than those of the stack.
pub fn displaced(scope: &Scope) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut unused = Vec::new();
    for module in scope.tree.in_tree() {
        let name = module.name();
        if !scope.is_bystander(module) {
            continue;
        }
        match (scope.link_error(module), asked_at(scope, module)) {
            (Ok(Some(failure)), Ok(Some(place))) => findings.push(still_asked_for(failure, &place)),
            (Ok(Some(_)), Ok(None)) => unused.push(name),
            (Ok(None), _) | (Err(_), Ok(None)) => {}
            (Err(cause), _) | (_, Err(cause)) => findings.push(Finding::unreadable(name, &cause)),
        }
    }
    if !unused.is_empty() {
        let message = format!(
            "OFED breaks {} of the kernel's own that nothing asks for: {}",
            count(unused.len(), "module"),
            list(&unused)
        );
        findings.push(Finding::skip("displaced", message).found(unused.join(", ")));
    }
    findings
}

/// rdma-core's lists and udev rules do not count: they name every NIC and protocol there is.
fn asked_at(scope: &Scope, module: &Module) -> Evidence<Option<String>> {
    let mut loads = scope.startup.asked_at_boot(&scope.entries)?;
    loads.retain(|load| load.loader != Loader::RdmaCore && load.cause.when == When::Always);
    let asking = loads.iter().find(|it| scope.inserts(&it.module, module));
    Ok(asking.and_then(|load| load.cause.chain.last().cloned()))
}

fn still_asked_for(mut failure: Finding, place: &str) -> Finding {
    let name = failure.subject.clone();
    failure.message = format!(
        "{place} loads {name}, which no longer links under OFED: {}",
        failure.message
    );
    let fix = format!("install OFED's own build of {name}, or take it out of {place}");
    as_warning(failure).evidence(place).fix(fix)
}
