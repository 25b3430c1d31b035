//! The initramfs: what it loads stays loaded, whatever the root holds.

use itertools::Itertools;

use crate::base::Evidence;
use crate::base::text::{count, list, shell_word};
use crate::policy::bom::Stack;
use crate::report::{CheckId, Finding, Status};
use crate::topics::drivers::checks::gpu::origin;
use crate::topics::drivers::checks::or_unknown;
use crate::topics::drivers::checks::scope::{Scope, on_target};
use crate::topics::drivers::facts::modprobe::Modprobe;
use crate::topics::drivers::facts::module::Module;
use crate::topics::startup::facts::boot::{BootFiles, Initramfs, UPDATE_INITRAMFS, values};
use crate::topics::{Check, Findings, Need};

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::KernelInitramfs,
        needs: Need::Drivers,
        summary: "The target kernel's initramfs exists, unpacks, and is for that kernel",
        why: "It is the one that the bootloader's entry names, the one in its unified kernel \
              image, or else the usual file in /boot. \
              None is needed if the entry names none, or if the image has neither a bootloader \
              nor a tool to make one. One that holds only microcode fails. Another \
              kernel's that is empty or missing is a warning.",
        remedy: "rebuild the initramfs",
        run: |context| on_target(context, exists),
    },
    Check {
        id: CheckId::ModulesInitramfs,
        needs: Need::Drivers,
        summary: "The initramfs holds the same GPU and RDMA modules as the root",
        why: "The NIC's driver usually loads from the initramfs. If that still has the inbox \
              modules after OFED was installed, the rest of OFED cannot link against them. Copies \
              are compared by build id and module information, so stripping and compression make \
              no difference. The first that differs fails, and the rest follow from it. An inbox \
              copy is no fault where openibd replaces it, which it cannot once nvidia-peermem has \
              loaded.",
        remedy: "rebuild the initramfs after the last module is installed",
        run: |context| on_target(context, same_modules),
    },
    Check {
        id: CheckId::NvidiaNouveau,
        needs: Need::Drivers,
        summary: "nouveau and nova cannot take the GPU before the NVIDIA driver",
        why: "Whichever driver binds first keeps the GPU, and NVIDIA's then fails with 'No such \
              device'. A blacklist, an install rule, `modeset=0` or a kernel argument stops them. \
              One in the root does not stop a copy in the initramfs. nova gives up on most GPUs, \
              so it is only a warning.",
        remedy: "put `blacklist nouveau` in a .conf file under /etc/modprobe.d, and rebuild the \
                 initramfs",
        run: |context| on_target(context, conflicting_drivers),
    },
];

const NOUVEAU: &str = "nouveau";

impl Scope<'_> {
    pub fn rebuild_initramfs(&self) -> String {
        let files = self.startup.boot_files.as_ref();
        let command = files.map_or(UPDATE_INITRAMFS, |files| files.rebuild);
        let release = shell_word(&self.tree.release);
        let step = format!("run `{command} {release}` in the image");
        match files {
            Ok(files) if files.is_initramfs_inside() => {
                format!("{step}, and put the result in the unified kernel image with ukify")
            }
            _ => step,
        }
    }
}

fn exists(scope: &Scope) -> Findings {
    let files = scope.startup.boot_files.as_ref()?;
    let finding = match scope.startup.initramfs.as_ref()? {
        Some(initramfs) => contents(scope, initramfs).evidence(&initramfs.path),
        None => missing(scope, files),
    };
    let fallbacks = scope.startup.broken_fallbacks.iter();
    let fallbacks = fallbacks.map(|(release, path)| broken_fallback(release, path, files));
    Ok([finding].into_iter().chain(fallbacks).collect())
}

fn broken_fallback(release: &str, path: &str, files: &BootFiles) -> Finding {
    let message = format!(
        "the initramfs of {release} is empty or missing, so falling back to that kernel may end in \
         'Unable to mount root fs'"
    );
    let rebuild = format!("{} {}", files.rebuild, shell_word(release));
    Finding::warn(release, message).evidence(path).fix(format!(
        "run `{rebuild}` in the image, or remove that kernel"
    ))
}

fn contents(scope: &Scope, initramfs: &Initramfs) -> Finding {
    let release = &scope.tree.release;
    let releases = &initramfs.releases;
    if !releases.is_empty() && !releases.contains(release) {
        let others = list(releases);
        let message = format!("the initramfs has modules for {others}, not {release}");
        return Finding::fail(release, message).fix(scope.rebuild_initramfs());
    }
    let members = count(initramfs.members, "file");
    // Microcode is written first, so a build that stops early leaves an archive that is whole.
    if initramfs.path.contains(release) && releases.is_empty() && !initramfs.has_init {
        let message = format!(
            "the initramfs has no /init and no modules, so {release} may not find its root"
        );
        let finding = Finding::fail(release, message).found(members);
        return finding.fix(scope.rebuild_initramfs());
    }
    Finding::pass(release, format!("it holds {members}"))
}

fn missing(scope: &Scope, files: &BootFiles) -> Finding {
    let release = &scope.tree.release;
    if let Some(path) = &files.initramfs_expected {
        let message = format!("{release} has no initramfs, so it may not find its root");
        Finding::fail(release, message)
            .expected(path)
            .evidence("/boot")
            .fix(scope.rebuild_initramfs())
            .follows(CheckId::KernelFiles, release)
    } else {
        Finding::skip(release, "the image boots without one")
    }
}

fn same_modules(scope: &Scope) -> Findings {
    let release = &scope.tree.release;
    let Some(initramfs) = scope.startup.initramfs.as_ref()? else {
        let message = "there is no initramfs to compare";
        return Ok(vec![Finding::skip(release, message)]);
    };
    let mut findings = Vec::new();
    for (name, copy) in &initramfs.modules {
        // The others are drivers for other hardware, which the root's stack never loads.
        let is_in_use = match scope.tree.indexed(name) {
            Some(entry) => scope.tree.files.contains_key(&entry.path),
            None => name.starts_with("nvidia") || name == "mlx_compat",
        };
        if is_in_use {
            findings.push(or_unknown(name, || {
                same_module(scope, initramfs, name, copy.as_ref()?)
            }));
        }
    }
    if findings.is_empty() {
        findings.push(Finding::pass(release, "it holds no GPU or RDMA module"));
    }
    Ok(as_one_failure(findings))
}

/// However many of its modules differ, the initramfs is stale once, and one rebuild mends it.
fn as_one_failure(findings: Vec<Finding>) -> Vec<Finding> {
    let (stale, mut findings): (Vec<_>, Vec<_>) = findings
        .into_iter()
        .partition(|it| it.status == Status::Fail);
    let others = list(stale.iter().skip(1).map(|finding| &finding.subject));
    let mut stale = stale.into_iter();
    if let Some(mut first) = stale.next() {
        if !others.is_empty() {
            first.message += &format!("; so it is with {others}");
        }
        let cause = first.subject.clone();
        findings.push(first);
        findings.extend(stale.map(|it| it.follows(CheckId::ModulesInitramfs, &cause)));
    }
    findings
}

fn same_module(scope: &Scope, initrd: &Initramfs, name: &str, copy: &Module) -> Evidence<Finding> {
    let finding = if let Some(entry) = scope.tree.indexed(name)
        && let Some(in_root) = scope.tree.file(&entry.path)?
    {
        if in_root.build == copy.build {
            return Ok(Finding::pass(name, "the same as the root's"));
        }
        let mut message = format!("the initramfs would load another {name} than the root's");
        if copy.stack() == Stack::Inbox && in_root.stack() == Stack::Ofed && scope.runs_openibd()? {
            let Some(place) = scope.early_peermem()? else {
                let message = "the initramfs loads the inbox one, and openibd replaces it";
                return Ok(Finding::skip(name, message).evidence(&initrd.path));
            };
            message += &format!(", and openibd cannot replace it once {place} has loaded peermem");
        }
        let finding = Finding::fail(name, message).expected(describe(in_root));
        finding.evidence(&in_root.path)
    } else {
        let message = format!("the initramfs would load {name}, which the root no longer has");
        Finding::fail(name, message)
    };
    Ok(finding
        .found(describe(copy))
        .evidence(&initrd.path)
        .fix(scope.rebuild_initramfs())
        .follows(CheckId::ModulesIndex, &scope.tree.release))
}

fn describe(module: &Module) -> String {
    let mut text = module.path.clone();
    if let Some(version) = module.value("version") {
        text += &format!(" {version}");
    }
    if !module.name().starts_with("nvidia") {
        text += &format!(", {}", module.stack());
    }
    text
}

fn conflicting_drivers(scope: &Scope) -> Findings {
    if scope.module("nvidia")?.is_none() && origin(scope.context).is_image() {
        return Ok(vec![Finding::skip(NOUVEAU, "there is no NVIDIA driver")]);
    }
    let mut findings = Vec::new();
    for name in [NOUVEAU, "nova_core"] {
        if scope.tree.indexed(name).is_some() || scope.tree.builtin.contains(name) {
            findings.push(or_unknown(name, || conflicting_driver(scope, name)));
        }
    }
    if findings.is_empty() {
        findings.push(Finding::pass(NOUVEAU, "this kernel has no nouveau"));
    }
    Ok(findings)
}

fn conflicting_driver(scope: &Scope, name: &str) -> Evidence<Finding> {
    if scope.tree.builtin.contains(name) && !stopped_by_arguments(scope, name, &[]) {
        let finding = takes_gpu(scope, name, "the kernel itself")?;
        return Ok(finding.fix(match name {
            NOUVEAU => "add the kernel argument nouveau.modeset=0",
            _ => "use a kernel that has nova as a module, or not at all",
        }));
    }
    if stopped_by_arguments(scope, name, &["modprobe.blacklist", "module_blacklist"]) {
        return Ok(Finding::pass(name, "a kernel argument stops it"));
    }
    let rebuild = scope.rebuild_initramfs();
    if !stopped_by_modprobe(scope.modprobe, name) {
        let finding = takes_gpu(scope, name, "the root")?.evidence("/etc/modprobe.d");
        let blacklist = format!("put `blacklist {name}` in a .conf file under /etc/modprobe.d");
        return Ok(finding.fix(format!("{blacklist}, and {rebuild}")));
    }
    if let Some(initramfs) = scope.startup.initramfs.as_ref()?
        && initramfs.names.contains(name)
        && !stopped_by_modprobe(&initramfs.modprobe, name)
        && !(initramfs.is_dracut && stopped_by_arguments(scope, name, &["rd.driver.blacklist"]))
    {
        let finding = takes_gpu(scope, name, "the initramfs")?;
        return Ok(finding.evidence(&initramfs.path).fix(rebuild));
    }
    Ok(Finding::pass(name, "it is kept from loading"))
}

fn takes_gpu(scope: &Scope, name: &str, place: &str) -> Evidence<Finding> {
    scope.require_arguments()?;
    let message = format!(
        "{name} can take the GPU from {place}, and nvidia then fails with 'No such device'"
    );
    Ok(Finding::fault(name == NOUVEAU, name, message).expected(format!("blacklist {name}")))
}

fn stopped_by_modprobe(modprobe: &Modprobe, name: &str) -> bool {
    let plan = modprobe.plan_dependency(name);
    let mut inserts = plan.inserts.iter();
    let loads = inserts.any(|(it, options)| it == name && !stopped_by_options(name, options));
    modprobe.blacklisted(name).is_some() || !(loads || plan.opaque)
}

/// Whether every entry turns the driver off, or names it in one of these `blacklists`.
fn stopped_by_arguments(scope: &Scope, name: &str, blacklists: &[&str]) -> bool {
    !scope.entries.is_empty()
        && scope.entries.iter().all(|entry| {
            let mut listed = blacklists.iter().flat_map(|key| entry.modules_in(key));
            listed.any(|listed| listed == name)
                || stopped_by_options(name, &entry.options_of(name).collect_vec())
                || (name == NOUVEAU && entry.values("nomodeset").next().is_some())
        })
}

fn stopped_by_options(name: &str, options: &[String]) -> bool {
    name == NOUVEAU && values(options, "modeset").next_back() == Some("0")
}
