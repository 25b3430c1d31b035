//! Gathers the facts that the selected checks need, and runs nothing from an offline image.

use std::mem::take;

use miette::{IntoDiagnostic, miette};

use super::select::Selection;
use super::target::{self, Target};
use super::{Plan, Request, Subject, boot, containers};
use crate::base::console::timed;
use crate::base::sync::with_threads;
use crate::base::{Evidence, document};
use crate::image::{Image, prefetch};
use crate::policy::bom::Bom;
use crate::policy::{Policy, agentbaker};
use crate::report::{InputFile, Stage, TargetKind};
use crate::topics::drivers::facts::Drivers;
use crate::topics::facts::Facts;
use crate::topics::live::Peer;
use crate::topics::live::facts::Live;
use crate::topics::live::read::Measure;
use crate::topics::live::read::system::System;
use crate::topics::packages::read::{Inventory, PackageManager};
use crate::topics::repos::facts::Repos;
use crate::topics::repos::read::Base;
use crate::topics::startup::facts::{Startup, kernel};
use crate::topics::{
    Context, Need, drivers, live, logs, packages, repos, runtime, settings, startup, tcpx,
};

/// The target's name, and its facts. It also completes the request, as with the image's own BOM.
pub fn facts(request: &mut Request, selection: &Selection) -> miette::Result<(String, Facts)> {
    request.live.narrow(&mut request.policy.profile);
    // These come first, so that a mistake in them is reported before the long work.
    let workloads = match &request.nccl_env {
        Some(path) => tcpx::read::workloads(path)?,
        None => Vec::new(),
    };
    let peers = if selection.needs(Need::Bandwidth) {
        request.live.peers(request.run.slurm.as_mut())?
    } else {
        Vec::new()
    };

    let (name, mut facts) = match &request.subject {
        Subject::Image { path, partition } => {
            let mut target = timed("opening the target", || {
                target::open(path.as_deref(), partition.as_deref())
            })?;
            if request.use_own_bom
                && let Some((bom, file)) = own_bom(&target.image)?
            {
                request.policy.bom = bom;
                request.run.bom = Some(file);
            }
            let (policy, partition) = (&request.policy, partition.as_deref());
            let facts = match &request.boot {
                Some(options) => boot::facts(&mut target, partition, policy, selection, options)?,
                None => files(&target, policy, selection),
            };
            (target.name, facts)
        }
        Subject::Container(path) => containers::alone(path, &request.policy, selection)?,
        Subject::Hardware(_) => (target::running_system().name, Facts::new(TargetKind::Live)),
        Subject::Bom(Some(plan)) => (String::new(), planned(plan, &request.policy)?),
        Subject::Bom(None) | Subject::Logs => (String::new(), Facts::new(TargetKind::Directory)),
    };
    let on_this_host = containers::read(&request.containers, &request.policy, &facts)?;
    facts.containers.extend(on_this_host);
    facts.logs = take(&mut request.logs);
    facts.workloads = workloads;

    let spec = request.policy.profile.tcpx.as_ref();
    if (spec.is_some() && selection.needs(Need::Tcpx)) || !facts.workloads.is_empty() {
        facts.tcpx = tcpx::read::host(spec);
    }
    if selection.needs(Need::Device) || selection.needs(Need::Bandwidth) {
        facts.live = timed("the live stages", || {
            hardware(request, selection, &facts, peers)
        })?;
    }
    if selection.needs(Need::NcclTests) && selection.stages.contains(&Stage::Bandwidth) {
        run_nccl_tests(&request.policy, &mut facts);
    }
    Ok((name, facts))
}

fn own_bom(image: &Image) -> miette::Result<Option<(Bom, InputFile)>> {
    for path in agentbaker::PATHS {
        if let Some(bytes) = image.read(path, document::MAX_BYTES).into_diagnostic()? {
            let bom = Bom::parse(path, &bytes)?;
            return Ok(Some((bom, InputFile::new(path, &bytes))));
        }
    }
    Ok(None)
}

/// What one image's files say.
pub fn files(target: &Target, policy: &Policy, selection: &Selection) -> Facts {
    if !target.is_remote() {
        return read_files(target, policy, selection);
    }
    let patterns = super::prefetch::patterns(selection);
    let mut facts = prefetch::beside(&target.image, &patterns, || {
        read_files(target, policy, selection)
    });
    if let (Some(disk), Some(file)) = (&mut facts.disk, &target.file) {
        disk.lost = file.failure();
    }
    facts
}

fn read_files(target: &Target, policy: &Policy, selection: &Selection) -> Facts {
    let image = &target.image;
    let inventory = timed("reading packages", || inventory(target, policy));
    let mut facts = Facts {
        disk: target.disk.clone(),
        os: inventory.os,
        packages: inventory.packages,
        ..Facts::new(target.kind)
    };
    if let Some(listing) = &target.listing {
        let mut kernels = kernel::from_packages(&listing.packages);
        for kernel in &mut kernels {
            kernel.is_default = listing.booted.as_ref() == Some(&kernel.release);
        }
        facts.kernels = Ok(kernels);
        return facts;
    }
    facts.kernels = match target.kind {
        // It runs on the host's, whatever it has installed.
        TargetKind::Container => Ok(Vec::new()),
        _ => timed("finding kernels", || {
            startup::read::kernels::read(image, facts.installed())
        }),
    };
    if let Ok(kernels) = &mut facts.kernels {
        startup::read::kernels::mark_defaults(image, &policy.profile.cpu, kernels);
    }
    if let (Ok(kernels), Some(booted)) = (&mut facts.kernels, &target.booted) {
        for kernel in kernels {
            kernel.is_default = kernel.release == *booted;
        }
    }

    // A container is held to the host's driver.
    let driver_needs = [
        Need::Drivers,
        Need::DriversIfAny,
        Need::Containers,
        Need::Boot,
    ];
    let needs_drivers = selection.judges_logs || driver_needs.iter().any(|it| selection.needs(*it));
    let wants_drivers = needs_drivers && target.kind != TargetKind::Container;
    let wants_repos = selection.needs(Need::Repos) || selection.needs(Need::PlannedRepos);
    let wants_files = selection.needs(Need::PackageFiles) && target.kind != TargetKind::Container;
    let (stack, (repos, package_files)) = in_parallel(
        || wants_drivers.then(|| driver_stack(image, policy, &facts)),
        || {
            rayon::join(
                || wants_repos.then(|| repositories(image, policy, &facts, inventory.manager)),
                || wants_files.then(|| packages::read::files::audit(image, facts.installed())),
            )
        },
    );
    if let Some(package_files) = package_files {
        facts.package_files = package_files;
    }
    if let Some((startup, drivers)) = stack {
        facts.startup = Ok(startup);
        facts.drivers = Ok(drivers);
        // These rest on what the boot starts.
        let context = Context::new(policy, &facts);
        (facts.settings, facts.runtime) = timed("reading settings", || {
            (
                Ok(settings::read::read(image, &context)),
                Ok(runtime::read::read(image, &context)),
            )
        });
    }
    if let Some(repos) = repos {
        facts.repos = repos;
    }
    facts
}

fn inventory(target: &Target, policy: &Policy) -> Inventory {
    match &target.listing {
        Some(listing) => packages::read::from_listing(listing),
        None => packages::read::read(&target.image, policy),
    }
}

fn driver_stack(image: &Image, policy: &Policy, facts: &Facts) -> (Startup, Drivers) {
    rayon::join(
        || {
            timed("reading the boot", || {
                startup::read::read(image, policy, facts)
            })
        },
        || {
            timed("reading drivers", || {
                drivers::read::read(image, policy, facts)
            })
        },
    )
}

fn repositories(image: &Image, policy: &Policy, facts: &Facts, manager: PackageManager) -> Repos {
    timed("reading repositories", || {
        repos::read::read(image, policy, facts.installed(), manager)
    })
}

/// Each thread may hold one unpacked module, so their number bounds the memory.
fn in_parallel<A: Send, B: Send>(
    a: impl FnOnce() -> A + Send,
    b: impl FnOnce() -> B + Send,
) -> (A, B) {
    const MAX_THREADS: usize = 4;
    with_threads(MAX_THREADS, || rayon::join(a, b))
}

/// The repositories of an image that is not built yet.
fn planned(plan: &Plan, policy: &Policy) -> miette::Result<Facts> {
    let target = target::open(plan.base.as_deref(), None)?;
    let base = match plan.base {
        Some(_) => Base::Image(inventory(&target, policy).packages.into_diagnostic()?),
        None => Base::Unknown,
    };
    let mut facts = Facts::new(TargetKind::Directory);
    facts.repos = repos::read::planned(&target.image, &base, &plan.sources, policy);
    Ok(facts)
}

fn hardware(
    request: &Request,
    selection: &Selection,
    facts: &Facts,
    peers: Vec<Peer>,
) -> miette::Result<Evidence<Live>> {
    let measure = match &request.subject {
        Subject::Hardware(orders) => Measure::Only(orders.clone()),
        _ if selection.needs(Need::Bandwidth) => Measure::Everything {
            required: Context::new(&request.policy, facts).required().collect(),
        },
        _ => Measure::Nothing,
    };
    let request = live::read::Request {
        profile: &request.policy.profile,
        options: &request.live,
        measure,
        peers,
    };
    live::read::observe(&request).map_err(|cause| miette!("{cause}"))
}

/// Measures the profile's floors on this machine, unless logs were given in their place.
fn run_nccl_tests(policy: &Policy, facts: &mut Facts) {
    let spec = &policy.profile.nccl;
    if !facts.logs.nccl.is_empty() || spec.floors.is_empty() {
        return;
    }
    let running = System::open().kernel().unwrap_or_default();
    let is_other = Context::new(policy, facts)
        .other_kernel_than(&running)
        .is_some();
    logs::run::nccl_tests(spec, is_other.then_some(&running), &mut facts.logs);
}
