//! A container's NCCL and its network plugins.

use itertools::Itertools;

use super::{Pair, on_each};
use crate::base::Evidence;
use crate::report::{Capability, CheckId, Finding};
use crate::topics::containers::facts::nccl::{Nccl, Plugin, interfaces};
use crate::topics::drivers::facts::library::Library;
use crate::topics::{Check, Findings, Need};

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::ContainerNccl,
        needs: Need::Containers,
        summary: "The container's NCCL loads",
        why: "That is the one in LD_PRELOAD, or else each that a wheel or conda installed, or else \
              the system's. Whether it is new enough is the `nccl` part of each capability.",
        remedy: "install the libraries that it needs, or an NCCL built for this distribution",
        run: |context| on_each(context, |pair| Ok(vec![loads(pair)?])),
    },
    Check {
        id: CheckId::ContainerPlugin,
        needs: Need::Containers,
        summary: "NCCL's network plugin in the container is found, loads, and fits that NCCL",
        why: "NCCL carries on without a plugin that it cannot use, over its own verbs code or over \
              sockets. The plugins are those of NCCL_NET_PLUGIN, or else libnccl-net.so. A broken \
              one fails if it is named, or if EFA, TCPX or SHARP needs it, and otherwise warns. \
              EFA needs one that is on a libfabric with the efa provider. TCPX's may be mounted \
              from the host.",
        remedy: "install the plugin with the libraries that it needs, and put their directories \
                 on LD_LIBRARY_PATH",
        run: |context| on_each(context, plugins),
    },
];

/// Such as `NCCL 2.27.3+cuda12.9`.
pub fn describe(nccl: &Nccl) -> String {
    match (&nccl.version, &nccl.cuda) {
        (Some(version), Some(cuda)) => format!("NCCL {version}+cuda{cuda}"),
        (Some(version), None) => format!("NCCL {version}"),
        (None, _) => "NCCL".into(),
    }
}

fn loads(pair: &Pair) -> Evidence<Finding> {
    let all = pair.container.nccl.as_ref()?;
    if all.is_empty() {
        return Ok(Finding::skip(pair.name, "the container has no libnccl"));
    }
    for nccl in all {
        if let Some(error) = &nccl.library.error {
            let message = format!("{} does not load: {error}", describe(nccl));
            return Ok(Finding::fail(pair.name, message).evidence(&nccl.library.path));
        }
    }
    let finding = Finding::pass(pair.name, all.iter().map(describe).unique().join(", "));
    Ok(finding.evidence_from(all.iter().map(|nccl| &nccl.library.path)))
}

/// Why NCCL would pass over a plugin that it finds.
pub fn unusable(pair: &Pair, plugin: &Library) -> Option<String> {
    if let Some(error) = &plugin.error {
        return Some(format!("the NCCL plugin does not load: {error}"));
    }
    let mut all = pair.container.nccl.iter().flatten();
    let nccl = all.find(|nccl| nccl.refuses(plugin))?;
    Some(format!(
        "the NCCL plugin has only version {} of the interface, which {} does not know",
        interfaces(plugin).iter().sorted().join(", "),
        describe(nccl)
    ))
}

fn plugins(pair: &Pair) -> Findings {
    let plugins = pair.container.plugins.as_ref()?;
    let mut findings = plugins.iter().map(|it| plugin(pair, it)).collect_vec();
    if needs_libfabric(pair) && !plugins.iter().any(may_reach_efa) {
        let message = "NCCL finds no plugin that reaches EFA, so it will fall back to sockets";
        let failure = Finding::fail(pair.name, message)
            .expected("aws-ofi-nccl, on a libfabric that links to libefa")
            .fix("install aws-ofi-nccl in the container, and put it on LD_LIBRARY_PATH")
            .follows(
                CheckId::ContainerSettings,
                format!("{} NCCL_NET_PLUGIN", pair.name),
            );
        return Ok(vec![failure]);
    }
    if findings.is_empty() {
        findings.push(Finding::skip(pair.name, "NCCL_NET_PLUGIN asks for none"));
    }
    Ok(findings)
}

fn needs_libfabric(pair: &Pair) -> bool {
    let has_nccl = pair.container.nccl.as_ref().is_ok_and(|it| !it.is_empty());
    has_nccl && pair.context.policy.profile.nic_driver() == "efa"
}

/// Whether it needs a libfabric that has the efa provider. One that does not load may, and has its
/// own finding.
fn may_reach_efa(plugin: &Plugin) -> bool {
    let Some(library) = &plugin.library else {
        return false;
    };
    let mut needed = library.all_needed.iter();
    library.error.is_some() || needed.any(|name| name.starts_with("libefa."))
}

fn plugin(pair: &Pair, plugin: &Plugin) -> Finding {
    let is_tcpx = pair.context.policy.profile.tcpx.is_some();
    let subject = match &plugin.named {
        Some(name) => format!("{} {name}", pair.name),
        None => pair.name.into(),
    };
    let Some(library) = &plugin.library else {
        return match &plugin.named {
            _ if is_tcpx => Finding::skip(subject, "the plugin must be mounted from the host"),
            Some(name) => {
                let message = format!("NCCL_NET_PLUGIN names {name}, which the loader cannot find");
                Finding::fail(subject, message).expected(format!("{name} or libnccl-net-{name}.so"))
            }
            None => Finding::skip(subject, "there is no libnccl-net.so on the loader's path"),
        };
    };
    let Some(why) = unusable(pair, library) else {
        return Finding::pass(subject, format!("{} loads", library.path));
    };
    let is_required = plugin.named.is_some()
        || is_tcpx
        || needs_libfabric(pair)
        || pair.context.requires(Capability::Sharp);
    Finding::fault(is_required, subject, why).evidence(&library.path)
}
