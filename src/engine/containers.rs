//! Containers in a run: opening them, judging one with no host, and summing them up.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use miette::{IntoDiagnostic, WrapErr};
use strum::IntoEnumIterator;

use super::select::Selection;
use super::target::{Target, display_name};
use super::{gather, summary};
use crate::base::console::timed;
use crate::base::text::non_empty;
use crate::image::container;
use crate::policy::Policy;
use crate::report::capability::{State, is_userspace};
use crate::report::{self, Capability, CapabilityState, CheckId, Finding, TargetKind};
use crate::topics::containers::checks::{cuda_version, starts_cuda, without_host};
use crate::topics::containers::facts::Container;
use crate::topics::facts::Facts;
use crate::topics::{Check, Context, Need, containers};

pub const MAX_CONTAINERS: usize = 32;

/// One at a time, so that several take no more memory than one.
pub fn read(names: &[PathBuf], policy: &Policy, host: &Facts) -> miette::Result<Vec<Container>> {
    let mut all = Vec::new();
    for path in names.iter().unique() {
        let name = display_name(path);
        let opened = open(path, &name, policy, host)?;
        all.push(timed("reading a container", || {
            containers::read::read(&name, &opened.image, &opened.config, policy)
        }));
    }
    Ok(all)
}

/// The name and the facts of a container that is the target.
pub fn alone(
    path: &Path,
    policy: &Policy,
    selection: &Selection,
) -> miette::Result<(String, Facts)> {
    let name = display_name(path);
    let opened = open(path, &name, policy, &Facts::new(TargetKind::Container))?;
    let container = containers::read::read(&name, &opened.image, &opened.config, policy);
    let target = Target::new(TargetKind::Container, &name, opened.image);
    let mut facts = gather::files(&target, policy, selection);
    facts.containers.push(container);
    Ok((name, facts))
}

fn open(
    path: &Path,
    name: &str,
    policy: &Policy,
    host: &Facts,
) -> miette::Result<container::Container> {
    let platform = host.platform(policy);
    timed("opening a container", || {
        container::open(path, platform.as_deref())
    })
    .into_diagnostic()
    .wrap_err_with(|| format!("cannot read the container {name}"))
}

/// What stands for a check that only a host can pass, where the target is a container. `None` for
/// a check that runs as usual.
pub fn in_place_of(check: &Check, context: &Context) -> Option<Finding> {
    let mut required = context.required().filter(|it| it.needs_the_host());
    if let Some(capability) = required.find(|it| it.check() == check.id) {
        return Some(without_host(capability));
    }
    let is_for_hosts = matches!(
        check.needs,
        Need::PackageFiles | Need::Drivers | Need::DriversIfAny
    ) || matches!(check.id.area(), "kernel" | "disk" | "gpu");
    if !is_for_hosts || check.id == CheckId::RdmaStack {
        return None;
    }
    let message = "this is for a host, and the target is a container";
    Some(Finding::skip("image", message))
}

pub fn summarize(context: &Context, findings: &[Finding]) -> Vec<report::Container> {
    let all = context.facts.containers.iter();
    all.map(|it| summary_of(it, context, findings)).collect()
}

fn summary_of(container: &Container, context: &Context, findings: &[Finding]) -> report::Container {
    let arch = container.arches.iter().flatten().next();
    let nccl = container.nccl.iter().flatten();
    let mut nccl = nccl.filter_map(|it| it.version.as_ref()).unique();
    let cuda = cuda_version(container).unwrap_or_default();
    let mut summary = report::Container {
        name: container.name.clone(),
        digest: container.digest.clone(),
        os: container.os.as_ref().map(summary::os_name),
        arch: arch.map(|it| it.value.clone()),
        rdma_core: container.rdma_core().map(String::from),
        nccl: non_empty(nccl.join(", ")),
        cuda: cuda.map(|it| it.value),
        ..report::Container::default()
    };
    let cuda = starts_cuda(context, container);
    for capability in Capability::iter() {
        let entry = CapabilityState {
            state: state(capability, &container.name, findings).max(cuda),
            required: context.requires(capability),
        };
        summary.capabilities.insert(capability.to_string(), entry);
    }
    summary
}

/// The worse of the container's parts and of those that it takes from the host.
fn state(capability: Capability, name: &str, findings: &[Finding]) -> State {
    let own = findings.iter();
    let own = own.filter(|it| it.container.as_deref() == Some(name));
    let own = summary::state(capability, capability.container_check(), own);
    if !capability.needs_the_host() {
        return own;
    }
    let hosts = findings.iter();
    let hosts = hosts.filter(|it| it.container.is_none() && !is_userspace(it));
    own.max(summary::state(capability, capability.check(), hosts))
}
