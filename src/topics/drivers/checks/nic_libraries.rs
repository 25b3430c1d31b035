//! `rdma.libraries`: what NCCL needs beside libibverbs to reach a family of NICs.

use super::or_unknown;
use crate::base::Evidence;
use crate::base::text::list;
use crate::policy::nic::{FAMILIES, NicFamily, NicLibrary};
use crate::report::{CheckId, Finding};
use crate::topics::drivers::facts::library::LD_CACHE;
use crate::topics::drivers::facts::nic_libraries::{NicBuild, NicLibraries};
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[Check {
    id: CheckId::RdmaLibraries,
    needs: Need::Drivers,
    summary: "For EFA, libfabric has its efa provider, and aws-ofi-nccl loads",
    why: "NCCL reaches EFA only through both, and otherwise falls back to sockets. They are looked \
          for on the loader's path and where AWS installs them. An image with a container runtime \
          and no NCCL, as EKS's, may leave them to its containers.",
    remedy: "run AWS's EFA installer without --minimal, or build aws-ofi-nccl against a libfabric \
             that has the efa provider",
    run: libraries,
}];

const SOCKETS: &str = "so NCCL will fall back to sockets";

fn libraries(context: &Context) -> Findings {
    let mut findings = Vec::new();
    for family in FAMILIES.iter().filter(|it| is_in_use(context, it)) {
        if context.has_containers() {
            findings.push(Finding::skip(
                family.driver,
                "the containers bring their own",
            ));
            continue;
        }
        let all = &context.drivers()?.nic_libraries;
        for wanted in family.libraries {
            findings.push(or_unknown(wanted.name, || library(all, family, wanted)));
        }
    }
    Ok(findings)
}

/// Whether the profile names the family, or names none and the running machine has it.
fn is_in_use(context: &Context, family: &NicFamily) -> bool {
    if family.libraries.is_empty() {
        return false;
    }
    match (&context.policy.profile.nics.driver, &context.facts.live) {
        (Some(driver), _) => NicFamily::of(driver) == family,
        (None, Ok(live)) => live.ports.iter().any(|port| port.family() == family),
        (None, Err(_)) => false,
    }
}

fn library(all: &NicLibraries, family: &NicFamily, wanted: &NicLibrary) -> Evidence<Finding> {
    let name = wanted.name;
    let failure = match all.found[name].as_ref()? {
        Some(build) if build.is_for_family => return Ok(loads(family, wanted, build)),
        _ if all.is_container_host.clone()? => {
            let message = "the image runs containers and has no NCCL, so they must bring it";
            return Ok(Finding::skip(name, message));
        }
        Some(NicBuild { library, .. }) => {
            let message = format!("{} is not built for {}", library.path, family.driver);
            Finding::fail(name, format!("{message}, {SOCKETS}"))
                .expected(format!("a build that links to {}", wanted.links_to))
                .found(format!("one that links to {}", list(&library.needed)))
                .evidence(&library.path)
        }
        None => Finding::fail(name, format!("the image has no {name}, {SOCKETS}"))
            .expected(wanted.files[0])
            .evidence(LD_CACHE)
            .evidence_from(wanted.directories),
    };
    Ok(failure)
}

fn loads(family: &NicFamily, wanted: &NicLibrary, build: &NicBuild) -> Finding {
    let (name, path) = (wanted.name, &build.library.path);
    let Some(error) = &build.library.error else {
        let message = if build.is_on_path {
            format!("{path} loads")
        } else {
            format!("{path} loads, if the job's environment points to it")
        };
        return Finding::pass(name, message).evidence(path);
    };
    let mut failure = Finding::fail(name, format!("{name} does not load ({error}), {SOCKETS}"))
        .evidence(path)
        .follows(CheckId::RdmaProvider, family.driver);
    for linked in family.libraries.iter().take_while(|it| *it != wanted) {
        failure = failure.follows(CheckId::RdmaLibraries, linked.name);
    }
    failure
}
