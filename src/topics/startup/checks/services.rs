//! Services that must or must not start at boot.

use crate::base::Evidence;
use crate::base::text::shell_word;
use crate::policy::bom::{ServiceSpec, Stack};
use crate::report::{CheckId, Finding};
use crate::topics::drivers::checks::{or_unknown, stack};
use crate::topics::startup::facts::OPENIB_CONF;
use crate::topics::startup::facts::boot::Loader;
use crate::topics::startup::facts::starts::{Starts, When};
use crate::topics::startup::facts::units::{Service, full_name, is_stack_unit};
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::OsServices,
        needs: Need::Drivers,
        summary: "Each of `boot.services` is enabled, disabled or masked as stated",
        why: "Enabled means that systemd starts it at boot: linked to a target, wanted by a unit \
              that is or by a udev rule, started by a script that the boot runs, or an init \
              script of runlevel 3. Disabled is anything else, masked and not installed included. \
              One that must be disabled, and that only a device or a script's branch would start, \
              is a warning.",
        remedy: "run `systemctl enable`, `disable` or `mask` in the image",
        run: services,
    },
    Check {
        id: CheckId::RdmaOpenibd,
        needs: Need::Drivers,
        summary: "openibd starts on an OFED image, and never on an inbox one",
        why: "openibd replaces the modules from the initramfs with OFED's and loads the rest. On \
              an inbox image it unloads the working modules and fails. Naming it in \
              `boot.services` takes the place of this check.",
        remedy: "run `systemctl enable openibd` on OFED, and `systemctl disable openibd` on inbox",
        run: openibd,
    },
];

#[derive(Clone, Copy, PartialEq, strum::Display)]
#[strum(serialize_all = "lowercase")]
enum State {
    Enabled,
    Disabled,
    Masked,
    #[strum(to_string = "not installed")]
    Absent,
}

fn services(context: &Context) -> Findings {
    let mut findings = Vec::new();
    for boot in context.policy.boot() {
        for (name, wanted) in &boot.services {
            let starts = context.starts()?;
            findings.push(match misspelt(starts, name) {
                Some(failure) => failure,
                None => or_unknown(name, || judge(starts, name, *wanted)),
            });
        }
    }
    Ok(findings)
}

/// A name in other letter case is not installed, and so would pass for disabled.
fn misspelt(starts: &Starts, name: &str) -> Option<Finding> {
    if starts.units.get(name).is_some() {
        return None;
    }
    let stated = full_name(&name.to_ascii_lowercase());
    let mut known = starts.units.known.iter();
    let (meant, unit) = known.find(|(it, _)| it.eq_ignore_ascii_case(&stated))?;
    let message = format!("there is no {name}, and {meant} differs only in letter case");
    let failure = Finding::fail(name, message).expected(name).found(meant);
    let fix = format!("write {meant} in `boot.services`");
    Some(failure.evidence(&unit.path).fix(fix))
}

fn openibd(context: &Context) -> Findings {
    let name = Service::Openibd.name();
    let boots = context.policy.boot();
    let mut stated = boots.iter().flat_map(|boot| boot.services.keys());
    if stated.any(|stated| stated.trim_end_matches(".service") == name) {
        return Ok(vec![Finding::skip(name, "os.services judges it")]);
    }
    let starts = context.starts()?;
    let Some(stack) = stack::of_kernel(context)? else {
        let message = "the target kernel has no RDMA modules";
        return Ok(vec![Finding::skip(name, message)]);
    };
    if stack == Stack::Ofed
        && starts.units.starts(name)
        && *context.startup()?.openibd_is_off.as_ref()?
    {
        let failure = Finding::fail(
            name,
            "openibd is enabled, but with ONBOOT=no it loads nothing",
        )
        .expected("ONBOOT=yes")
        .found("ONBOOT=no");
        return Ok(vec![failure.evidence(OPENIB_CONF).fix("set ONBOOT=yes")]);
    }
    if stack == Stack::Ofed && starts.units.get(name).is_none() && rdma_core_loads_modules(context)?
    {
        let message = "it is not installed, and the distribution's rdma-core loads the modules";
        return Ok(vec![Finding::skip(name, message)]);
    }
    let wanted = match stack {
        Stack::Ofed => ServiceSpec::Enabled,
        Stack::Inbox => ServiceSpec::Disabled,
    };
    let mut finding = judge(starts, name, wanted)?;
    // The service may be right for the stack that was meant, and the modules wrong.
    if stack == Stack::Inbox || context.policy.bom.rdma.stack == Some(Stack::Inbox) {
        finding = finding.follows(CheckId::RdmaStack, "*");
    }
    finding.message += &format!(" on an {stack} image");
    Ok(vec![finding])
}

/// Azure Linux packages OFED's modules apart from openibd.
fn rdma_core_loads_modules(context: &Context) -> Evidence<bool> {
    let mut autoloads = context.starts()?.modules.as_ref()?.iter();
    Ok(stack::of_userspace(context)? == Some(Stack::Inbox)
        && autoloads.any(|it| it.loader == Loader::RdmaCore && it.module == "ib_uverbs"))
}

fn judge(starts: &Starts, name: &str, wanted: ServiceSpec) -> Evidence<Finding> {
    let unit = starts.units.get(name);
    let cause = starts.units.started.get(&full_name(name));
    let found = match unit {
        None => State::Absent,
        Some(unit) if unit.masked => State::Masked,
        Some(_) if cause.is_some() => State::Enabled,
        Some(_) => State::Disabled,
    };
    let (expected, verb) = match wanted {
        ServiceSpec::Enabled => (State::Enabled, "enable"),
        ServiceSpec::Disabled => (State::Disabled, "disable"),
        ServiceSpec::Masked => (State::Masked, "mask"),
    };
    match (found, expected) {
        (State::Disabled, State::Enabled) => starts.require_all_read()?,
        (State::Disabled, State::Disabled) => starts.require_readable()?,
        _ => {}
    }
    // Another unit's condition may be for a file that the node's bootstrap brings.
    if (found, expected) == (State::Enabled, State::Enabled)
        && let Some(unmet) = unit.and_then(|unit| unit.unmet_condition.as_ref())
        && (unmet.is_requirement() || is_stack_unit(name))
    {
        let message = format!(
            "{name} is enabled, but will not start: {}",
            starts.why_not(name)
        );
        let failure = Finding::fail(name, message)
            .expected("started")
            .found("not started");
        return Ok(failure
            .evidence(&unmet.place)
            .fix("install what the unit asks for"));
    }
    // One link is the unit itself.
    let starter = cause.filter(|cause| cause.chain.len() > 1);
    let state = match starter {
        Some(cause) => format!("{found} (started by {cause})"),
        None => found.to_string(),
    };
    let finding = if found == expected || (expected == State::Disabled && found != State::Enabled) {
        Finding::pass(name, state)
    } else {
        let first = match (expected, found) {
            (State::Enabled, State::Masked) => "unmask it, then ",
            (State::Enabled, State::Absent) => "install it, then ",
            (State::Disabled, _) if starter.is_some() => "take it out of what starts it, then ",
            _ => "",
        };
        let command = format!("systemctl {verb} {}", shell_word(name));
        let may_hold =
            expected == State::Disabled && cause.is_some_and(|it| it.when != When::Always);
        Finding::fault(
            !may_hold,
            name,
            format!("{name} is {state}, and must be {expected}"),
        )
        .fix(format!("{first}run `{command}` in the image"))
    };
    let path = unit.map_or("/etc/systemd/system", |unit| &unit.path);
    let finding = finding.expected(expected).found(found).evidence(path);
    Ok(finding.evidence_from(starter.iter().flat_map(|cause| cause.places())))
}
