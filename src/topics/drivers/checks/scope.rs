//! One kernel, with all that judging its modules takes.

use std::sync::OnceLock;

use super::as_warning;
use super::autoload::BootLoads;
use crate::base::Evidence;
use crate::base::text::shell_word;
use crate::report::{CheckId, Finding, Status};
use crate::topics::drivers::facts::Drivers;
use crate::topics::drivers::facts::link::Linker;
use crate::topics::drivers::facts::modprobe::Modprobe;
use crate::topics::drivers::facts::module::Module;
use crate::topics::drivers::facts::tree::{Lookup, ModuleTree};
use crate::topics::startup::facts::Startup;
use crate::topics::startup::facts::boot::Entry;
use crate::topics::startup::facts::target_kernel::Choice;
use crate::topics::startup::facts::units::Service;
use crate::topics::{Context, Findings};

pub struct Scope<'a> {
    pub context: &'a Context<'a>,
    pub startup: &'a Startup,
    pub drivers: &'a Drivers,
    pub modprobe: &'a Modprobe,
    pub tree: &'a ModuleTree,
    pub linker: Linker<'a>,
    /// The boot entries that start this kernel. `kernel.bootloader` reports an unreadable one.
    pub entries: Vec<&'a Entry>,
    pub(super) boot_loads: OnceLock<Evidence<BootLoads>>,
}

impl<'a> Scope<'a> {
    /// `None` if the kernel has no modules at all.
    pub fn of(context: &'a Context<'a>, release: &str) -> Evidence<Option<Self>> {
        match context.drivers()?.trees.get(release) {
            Some(tree) => Self::new(context, tree.as_ref()?).map(Some),
            None => Ok(None),
        }
    }

    fn new(context: &'a Context<'a>, tree: &'a ModuleTree) -> Evidence<Self> {
        let startup = context.startup()?;
        let drivers = context.drivers()?;
        Ok(Self {
            context,
            startup,
            drivers,
            modprobe: drivers.modprobe.as_ref()?,
            tree,
            linker: Linker::new(tree),
            entries: startup.starting(&tree.release),
            boot_loads: OnceLock::new(),
        })
    }

    /// This kernel with each of the other drivers that the boot may install from an archive.
    pub fn other_flavours(&self) -> Evidence<Vec<Self>> {
        let trees = self.drivers.other_flavours.iter();
        let trees = trees.filter(|tree| tree.release == self.tree.release);
        trees.map(|tree| Self::new(self.context, tree)).collect()
    }

    pub fn target(context: &'a Context<'a>) -> Evidence<Option<Self>> {
        match context.target_release()? {
            Some(release) => Self::of(context, release),
            None => Ok(None),
        }
    }

    pub fn find(&self, name: &str) -> Evidence<Lookup<'a>> {
        self.tree.find(self.modprobe, name)
    }

    pub fn module(&self, name: &str) -> Evidence<Option<&'a Module>> {
        Ok(self.find(name)?.module())
    }

    pub fn nic_driver(&self) -> &'a str {
        self.context.policy.profile.nic_driver()
    }

    /// For a result that rests on what the kernel's arguments do not say.
    pub fn require_arguments(&self) -> Evidence<()> {
        Ok(self.startup.bootloader.as_ref().map(drop)?)
    }

    /// Names a kernel argument such as `modprobe.blacklist`, if it lists a module.
    pub fn argument_listing(&self, key: &str, name: &str) -> Option<String> {
        let mut listed = self.entries.iter().flat_map(|entry| entry.modules_in(key));
        let is_listed = listed.any(|module| module == name);
        is_listed.then(|| format!("the kernel argument {key}={name}"))
    }

    /// What keeps udev and systemd-modules-load from loading a module.
    pub fn blacklisting(&self, name: &str) -> Option<String> {
        match self.modprobe.blacklisted(name) {
            Some(rule) => Some(rule.place.clone()),
            None => self.argument_listing("modprobe.blacklist", name),
        }
    }

    /// Whether OFED's service starts, which loads the RDMA modules by name.
    pub fn starts_openibd(&self) -> Evidence<bool> {
        Ok(self
            .context
            .starts()?
            .service(Service::Openibd.name())?
            .is_some())
    }

    pub fn depmod_command(&self) -> String {
        format!("depmod {}", shell_word(&self.tree.release))
    }
}

/// A target kernel that is missing, or has no modules, leaves a check unanswered: a waiver of that
/// fault must not pass for all that would have been judged.
pub fn no_kernel(context: &Context) -> Findings {
    let message = "there is no target kernel with modules to judge";
    if matches!(context.target, Ok(Choice::None)) {
        return Ok(vec![Finding::skip("kernel", message)]);
    }
    let finding = Finding::unknown("kernel", message)
        .fix("install the target kernel, with its modules")
        .follows(CheckId::KernelTarget, "*")
        .follows(CheckId::KernelFiles, "*");
    Ok(vec![finding])
}

pub fn on_target(context: &Context, judge: impl Fn(&Scope) -> Findings) -> Findings {
    match Scope::target(context)? {
        Some(scope) => judge(&scope),
        None => no_kernel(context),
    }
}

/// Judges the target kernel, and adds the faults that only another flavour of its driver has.
pub fn on_each_flavour(context: &Context, judge: impl Fn(&Scope) -> Findings) -> Findings {
    on_target(context, |scope| with_flavours(scope, &judge))
}

fn with_flavours(scope: &Scope, judge: impl Fn(&Scope) -> Findings) -> Findings {
    let mut findings = judge(scope)?;
    let mut faults = Vec::new();
    for other in scope.other_flavours()? {
        let flavour = other.tree.archive.as_deref().unwrap_or_default();
        for finding in judge(&other)? {
            if finding.status >= Status::Warn && !findings.iter().any(|it| is_same(it, &finding)) {
                faults.push(of_flavour(finding, flavour));
            }
        }
    }
    findings.extend(faults);
    Ok(findings)
}

/// Whether two flavours share a fault, as when the firmware that both need is missing.
fn is_same(a: &Finding, b: &Finding) -> bool {
    (&a.subject, &a.message, &a.found) == (&b.subject, &b.message, &b.found)
}

fn of_flavour(mut finding: Finding, flavour: &str) -> Finding {
    let causes = finding.causes.iter_mut().map(|(_, subject)| subject);
    for subject in causes.chain([&mut finding.subject]) {
        *subject += &format!(" ({flavour})");
    }
    finding.message += &format!("; that is where the boot installs {flavour}");
    finding
}

/// Judges the target kernel, and adds the faults of the others as warnings.
pub fn on_each_kernel(context: &Context, judge: impl Fn(&Scope) -> Findings) -> Findings {
    let Some(target) = context.target_release()? else {
        return no_kernel(context);
    };
    let mut findings = on_kernel(context, target, &judge);
    let kernels = context.facts.kernels.as_ref()?;
    for kernel in kernels.iter().filter(|kernel| kernel.release != target) {
        for finding in on_kernel(context, &kernel.release, &judge) {
            if finding.status >= Status::Warn {
                findings.push(of_another_kernel(finding, &kernel.release));
            }
        }
    }
    Ok(findings)
}

fn on_kernel(context: &Context, release: &str, judge: impl Fn(&Scope) -> Findings) -> Vec<Finding> {
    let findings = Scope::of(context, release).and_then(|scope| match scope {
        Some(scope) => with_flavours(&scope, judge),
        None if context.target_release()? == Some(release) => no_kernel(context),
        None => Ok(Vec::new()),
    });
    findings.unwrap_or_else(|cause| vec![Finding::unreadable(release, &cause)])
}

fn of_another_kernel(mut finding: Finding, release: &str) -> Finding {
    let causes = finding.causes.iter_mut().map(|(_, subject)| subject);
    for subject in causes.chain([&mut finding.subject]) {
        if subject != release {
            *subject += &format!(" ({release})");
        }
    }
    finding.message += "; that kernel is not the target";
    as_warning(finding)
}
