//! `boot.modules`: what the real kernel makes of each module.

use itertools::{Itertools, chain};
use regex::regex;

use super::{once_up_on_target, unanswered};
use crate::base::text::list;
use crate::report::{CheckId, Finding};
use crate::topics::boot::facts::Boot;
use crate::topics::boot::facts::messages::Insertion;
use crate::topics::drivers::checks::as_warning;
use crate::topics::drivers::checks::scope::{Scope, on_target};
use crate::topics::drivers::facts::PEERMEM;
use crate::topics::drivers::facts::module::Module;
use crate::topics::drivers::facts::tree::Lookup;
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[Check {
    id: CheckId::BootModules,
    needs: Need::Boot,
    summary: "The booted kernel loads each module of the stack, and each that DKMS or OFED added",
    why: "A driver that answers 'No such device' was linked, and passes. A module that needs such \
          a driver is inserted without it: any objection but that driver's missing symbols fails, \
          and otherwise it is a skip. One that OFED displaces is tried if the boot asks for it, \
          and only warns. The guest trusts no key of the machine's owner, so a signed module \
          that Secure Boot refuses is a warning.",
    remedy: "build the module again for the target kernel, against the modules that are \
             installed now",
    run: |context| once_up_on_target(context, modules),
}];

/// How kmod words the kernel's refusals: of a signature, of a symbol, and of the file.
const BAD_SIGNATURE: [&str; 2] = ["Key was rejected by service", "Required key not available"];
const UNKNOWN_SYMBOL: &str = "Unknown symbol in module";
const BAD_FORMAT: [&str; 2] = ["Exec format error", "Invalid module format"];
const SHOWN_LINES: usize = 4;

/// Each after those that it needs. One that is missing, or that a modprobe rule turns off, is
/// tried only if it is required.
pub fn modules_to_load<'a>(scope: &'a Scope) -> Vec<(String, Option<&'a Module>)> {
    let judged = scope.judged_modules().into_iter();
    let judged = judged
        .filter(|(name, _)| !matches!(scope.find(name), Ok(Lookup::Disabled(_))))
        .map(|(name, module)| (name, module.ok()));
    let required = scope
        .wanted()
        .filter(|name| scope.requires(name) && !matches!(scope.find(name), Ok(Lookup::Builtin)));
    let bystanders = scope.loaded_bystanders().map(|it| (it.name(), Some(it)));
    let all = chain!(judged, required.map(|name| (name, None)), bystanders);
    all.unique_by(|(name, _)| name.clone()).collect()
}

fn modules(context: &Context, boot: &Boot) -> Findings {
    on_target(context, |scope| {
        let mut findings = Vec::new();
        let mut unsigned = Vec::new();
        for (name, module) in modules_to_load(scope) {
            let insertion = boot.answers.modules.get(&name);
            let finding = judge(scope, &name, module, insertion);
            findings.push(finding.evidence_from(module.map(|module| &module.path)));
            if matches!(insertion, Some(Insertion::Loaded | Insertion::NoDevice))
                && module.is_some_and(|module| module.signer.is_none())
            {
                unsigned.push(name);
            }
        }
        if context.policy.profile.secure_boot == Some(true) && !unsigned.is_empty() {
            let message = format!("under Secure Boot the kernel still took {}", list(unsigned));
            findings.push(Finding::pass("unsigned", message));
        }
        Ok(findings)
    })
}

fn judge(
    scope: &Scope,
    name: &str,
    module: Option<&Module>,
    insertion: Option<&Insertion>,
) -> Finding {
    let (error, kernel, without) = match insertion {
        None => return unanswered(name),
        Some(Insertion::Loaded) => return Finding::pass(name, "it loaded"),
        Some(Insertion::NoDevice) => {
            return Finding::pass(name, "it linked, and then found no device");
        }
        Some(Insertion::Failed {
            error,
            kernel,
            without,
        }) => (error, kernel, without),
    };
    let absent = scope.tree.indexed_modules();
    let absent = absent.filter(|it| without.contains(&it.path)).collect_vec();
    let kernel = kernel.iter().filter(|line| !is_for_want_of(&absent, line));
    let kernel = kernel.map(String::as_str).collect_vec();
    let has_link_error = kernel.iter().any(|line| is_link_error(line));
    if !absent.is_empty() && error.contains(UNKNOWN_SYMBOL) && !has_link_error {
        let names = list(absent.iter().map(|module| module.name()));
        let message = format!("it links to all but {names}, which does not stay without hardware");
        return Finding::skip(name, message);
    }
    let cause = kernel.iter().find(|line| is_link_error(line)).copied();
    let cause = cause.or(error.lines().next()).unwrap_or_default();
    let message = format!("{name} did not load: {cause}");
    let finding = if BAD_SIGNATURE.iter().any(|it| error.contains(it)) {
        refused_signature(name, module, message)
    } else if has_link_error || BAD_FORMAT.iter().any(|it| error.contains(it)) {
        Finding::fail(name, message)
    } else {
        Finding::fault(scope.requires(name), name, message)
    };
    let said = error.lines().take(SHOWN_LINES);
    let said = said.chain(kernel.into_iter().take(SHOWN_LINES)).join("\n");
    with_causes(scope, module, finding.found(said))
}

fn is_link_error(line: &str) -> bool {
    regex!("Unknown symbol|disagrees about version|no symbol version|version magic").is_match(line)
}

fn is_for_want_of(absent: &[&Module], line: &str) -> bool {
    let Some(found) = regex!(r"Unknown symbol (\S+) \(err -2\)").captures(line) else {
        return false;
    };
    absent.iter().any(|it| it.exports.contains_key(&found[1]))
}

fn refused_signature(name: &str, module: Option<&Module>, message: String) -> Finding {
    match module.and_then(|module| module.signer.as_ref()) {
        Some(signer) => Finding::warn(
            name,
            format!("{message}; the guest does not trust {signer}"),
        )
        .fix("enrol that key on the machine, with mokutil or in the image's UEFI settings")
        .follows(CheckId::ModulesSignature, "*"),
        None => Finding::fail(name, message)
            .fix("sign it with a key that the machine trusts")
            .follows(CheckId::ModulesSignature, "unsigned"),
    }
}

fn with_causes(scope: &Scope, module: Option<&Module>, mut finding: Finding) -> Finding {
    let name = finding.subject.clone();
    for path in module.iter().flat_map(|module| scope.tree.needs(module)) {
        if let Ok(Some(needed)) = scope.tree.file(path) {
            finding = finding.follows(CheckId::BootModules, needed.name());
        }
    }
    finding = finding
        .follows(CheckId::ModulesAvailable, &name)
        .follows(CheckId::ModulesLink, &name);
    if module.is_some_and(|module| scope.is_bystander(module)) {
        return as_warning(finding);
    }
    if name != PEERMEM {
        return finding;
    }
    scope.peermem_problem(finding.follows(CheckId::PeermemBuild, "*"))
}
