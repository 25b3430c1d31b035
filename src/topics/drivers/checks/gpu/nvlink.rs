//! The services that NVLink needs: fabric manager, NVLSM and IMEX.

use super::{NOT_IN_IMAGE, origin};
use crate::base::Evidence;
use crate::policy::gpu::Nvlink;
use crate::report::{CheckId, Finding, Status, TargetKind};
use crate::topics::drivers::checks::autoload::{loaded_at_boot, option};
use crate::topics::drivers::checks::load_errors::Load;
use crate::topics::drivers::checks::scope::Scope;
use crate::topics::drivers::checks::{nvidia, or_unknown};
use crate::topics::drivers::facts::NVIDIA;
use crate::topics::drivers::facts::gpu::{IMEX_CHANNELS, NVLSM};
use crate::topics::drivers::facts::library::{DAEMONS, Daemon, FABRIC_MANAGER, IMEX, LD_CACHE};
use crate::topics::drivers::facts::modprobe::{Modprobe, Verb};
use crate::topics::drivers::facts::module::Module;
use crate::topics::startup::facts::starts::{Cause, Starts};
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::GpuNvlink,
        needs: Need::Drivers,
        summary: "On a machine with NVLink, no module option switches it off",
        why: "NVreg_NvLinkDisable=1 lets one GPU of a switched board run alone in a VM. Left in an \
              image for the whole board, it sends all traffic between GPUs over PCIe.",
        remedy: "remove the option, and rebuild the initramfs",
        run: is_left_on,
    },
    Check {
        id: CheckId::GpuFabricManager,
        needs: Need::DriversIfAny,
        summary: "For GPUs on NVSwitches, fabric manager is installed and starts at boot",
        why: "Until it has set the switches up, CUDA gives error 802, \"system not yet \
              initialized\". The check runs when `gpus.nvlink` is `nvswitch`. A driver that is \
              not in the image brings its own. `nvidia.version` judges its version.",
        remedy: "install nvidia-fabricmanager at the driver's version, and run `systemctl enable \
                 nvidia-fabricmanager`",
        run: fabric_manager,
    },
    Check {
        id: CheckId::GpuNvlsm,
        needs: Need::DriversIfAny,
        summary: "For Blackwell's NVSwitches, NVLSM is installed with all that it needs",
        why: "These switches are managed over InfiniBand. Fabric manager's start script gives up \
              without nvlsm, ibstat, libibumad, a port from mlx5_ib or a loaded ib_umad, and \
              CUDA then gives error 802. A driver that comes at boot brings all but the two \
              modules.",
        remedy: "install nvlsm and infiniband-diags, and put `ib_umad` in a .conf file under \
                 /etc/modules-load.d",
        run: subnet_manager,
    },
    Check {
        id: CheckId::GpuImex,
        needs: Need::DriversIfAny,
        summary: "For NVLink between nodes, IMEX is installed and has a channel",
        why: "Without them, GPUs of different nodes cannot map each other's memory. The check \
              runs when `gpus.nvlink` is `multi-node`. Its unit need not be enabled, since a \
              scheduler starts it with each job's nodes. A cluster driver can make the channel, \
              so lacking one is a warning.",
        remedy: "install nvidia-imex at the driver's version",
        run: imex,
    },
];

pub const FABRIC_MANAGER_UNIT: &str = "nvidia-fabricmanager";
const ERROR_802: &str = "CUDA will give error 802, \"system not yet initialized\"";
const CHANNEL_OPTION: &str = "NVreg_CreateImexChannel0=1";

fn comes_with_driver(subject: &str) -> Findings {
    Ok(vec![Finding::skip(subject, NOT_IN_IMAGE)])
}

fn is_listing(context: &Context) -> bool {
    context.facts.kind == TargetKind::Inventory
}

/// Its program or, in a list of packages, its package.
fn installed(context: &Context, daemon: Daemon) -> Evidence<Option<String>> {
    if is_listing(context) {
        let package = context.packages()?.and_then(|all| daemon.package(all));
        return Ok(package.map(|package| package.name.clone()));
    }
    let mut programs = DAEMONS.iter().zip(&context.drivers()?.cuda.daemons);
    match programs.find(|(known, _)| known.name == daemon.name) {
        Some((_, program)) => Ok(program.as_ref()?.as_ref().map(|it| it.path.clone())),
        None => Ok(None),
    }
}

fn not_installed(context: &Context, name: &str, symptom: &str) -> Finding {
    let failure = Finding::fail(name, format!("{name} is not installed, so {symptom}"));
    unless_no_driver(
        context,
        failure.expected("installed").found("not installed"),
    )
}

/// NVLink's services are set up with the driver, so an image that has no driver has one fault.
fn unless_no_driver(context: &Context, mut failure: Finding) -> Finding {
    if !matches!(nvidia::driver(context), Ok(None)) {
        return failure;
    }
    if is_listing(context) {
        failure.status = Status::Unknown;
    }
    failure.follows(CheckId::GpuDriver, NVIDIA)
}

fn is_left_on(context: &Context) -> Findings {
    let nvlink = context.policy.profile.gpus.nvlink;
    if nvlink.is_none_or(|it| it == Nvlink::None) {
        return Ok(Vec::new());
    }
    let Some(scope) = Scope::target(context)? else {
        return Ok(Vec::new());
    };
    let Some(module) = scope.module(NVIDIA)? else {
        return Ok(Vec::new());
    };
    scope.require_arguments()?;
    if let Some(failure) = switched_off(&scope, scope.modprobe, module) {
        return Ok(vec![failure]);
    }
    if let Some(initramfs) = scope.initramfs_with(module)?
        && let Some(failure) = switched_off(&scope, &initramfs.modprobe, module)
    {
        return Ok(vec![failure.fix(scope.rebuild_initramfs())]);
    }
    Ok(vec![Finding::pass(NVIDIA, "nothing switches NVLink off")])
}

fn switched_off(scope: &Scope, modprobe: &Modprobe, module: &Module) -> Option<Finding> {
    const KEY: &str = "NVreg_NvLinkDisable";
    let values = scope.option_values(modprobe, NVIDIA, Some(module), KEY);
    let value = values.iter().flatten().find(|value| *value != "0")?;
    let rules = modprobe.mentioning(Verb::Options, KEY);
    let failure = Finding::fail(NVIDIA, format!("{KEY}={value} switches NVLink off"))
        .expected(format!("{KEY}=0"))
        .found(format!("{KEY}={value}"));
    Some(failure.evidence_from(rules.map(|rule| &rule.place)))
}

fn fabric_manager(context: &Context) -> Findings {
    let name = FABRIC_MANAGER.name;
    if context.policy.profile.gpus.nvlink != Some(Nvlink::Nvswitch) {
        return Ok(Vec::new());
    }
    if !origin(context).is_image() {
        return comes_with_driver(name);
    }
    let finding = match installed(context, FABRIC_MANAGER)? {
        None => not_installed(context, name, ERROR_802),
        Some(package) if is_listing(context) => Finding::pass(name, package + " is listed"),
        Some(path) => started(context)?.evidence(path),
    };
    Ok(vec![finding])
}

fn started(context: &Context) -> Evidence<Finding> {
    const UNIT: &str = FABRIC_MANAGER_UNIT;
    let name = FABRIC_MANAGER.name;
    let starts = context.starts()?;
    let unit = starts.units.get(UNIT);
    let cause = match starts.service(UNIT)? {
        Some(cause) => Some(cause),
        None => started_without_unit(starts)?,
    };
    if let Some(cause) = cause {
        let pass = Finding::pass(name, format!("started by {cause}"));
        return Ok(pass.evidence_from(cause.places()));
    }
    starts.require_all_read()?;
    let why = starts.why_not(UNIT);
    let first = match unit {
        None => "install its unit, then ",
        Some(unit) if unit.masked => "unmask it, then ",
        Some(_) => "",
    };
    Ok(Finding::fail(
        name,
        format!("fabric manager is installed, but {why}, so {ERROR_802}"),
    )
    .expected("started at boot")
    .found(why)
    .evidence_from(unit.map(|unit| &unit.path))
    .fix(format!("{first}run `systemctl enable {UNIT}` in the image"))
    .follows(CheckId::OsServices, format!("{UNIT}*")))
}

/// A script may run the program itself, though also just to ask for its version.
fn started_without_unit(starts: &Starts) -> Evidence<Option<&Cause>> {
    let command = starts.command(|it| {
        it.runs(FABRIC_MANAGER.program) && !it.has_argument("--version") && !it.has_argument("-v")
    })?;
    Ok(command.map(|command| &command.cause))
}

fn subnet_manager(context: &Context) -> Findings {
    if !context.policy.profile.gpus.need_subnet_manager() {
        return Ok(Vec::new());
    }
    let mut findings = if origin(context).is_image() {
        subnet_manager_files(context)?
    } else {
        comes_with_driver("nvlsm")?
    };
    if !is_listing(context)
        && let Some(scope) = Scope::target(context)?
    {
        findings.push(or_unknown("mlx5_ib", || loads(&scope, "mlx5_ib")));
        findings.push(or_unknown("ib_umad", || umad(&scope)));
    }
    Ok(findings)
}

fn subnet_manager_files(context: &Context) -> Findings {
    if is_listing(context) {
        let packages = context.packages()?;
        let finding = match packages.and_then(|all| all.get("nvlsm")) {
            Some(package) => Finding::pass("nvlsm", format!("{} is listed", package.version)),
            None => not_installed(context, "nvlsm", ERROR_802),
        };
        return Ok(vec![finding]);
    }
    let files = context.drivers()?.gpu.subnet_manager.as_ref()?;
    let nvlsm = match &files.nvlsm {
        Some(path) => Finding::pass("nvlsm", path),
        None => not_installed(context, "nvlsm", ERROR_802).evidence(NVLSM),
    };
    let ibstat = match &files.ibstat {
        Some(path) => Finding::pass("ibstat", path),
        None => not_installed(context, "ibstat", ERROR_802).fix("install infiniband-diags"),
    };
    let libibumad = match &files.libibumad {
        Some(library) => nvidia::unusable("libibumad", library)
            .unwrap_or_else(|| Finding::pass("libibumad", &library.path)),
        None => not_installed(context, "libibumad", ERROR_802)
            .evidence(LD_CACHE)
            .fix("install libibumad3, or libibumad on RPM systems")
            .follows(CheckId::RdmaProvider, "libibumad*"),
    };
    Ok(vec![nvlsm, ibstat, libibumad])
}

fn loads(scope: &Scope, name: &str) -> Evidence<Finding> {
    Ok(match scope.load(name)? {
        Load::Fails(failure) => stops_fabric_manager(*failure),
        _ => Finding::pass(name, "it loads"),
    })
}

fn umad(scope: &Scope) -> Evidence<Finding> {
    const NAME: &str = "ib_umad";
    // An installer that brings fabric manager also loads the module.
    if !origin(scope.context).is_image() {
        return loads(scope, NAME);
    }
    let finding = loaded_at_boot(scope, NAME)?;
    if finding.status != Status::Fail {
        return Ok(finding);
    }
    let failure = stops_fabric_manager(finding).follows(CheckId::ModulesBoot, NAME);
    Ok(unless_no_driver(scope.context, failure))
}

fn stops_fabric_manager(mut failure: Finding) -> Finding {
    failure.message += &format!("; fabric manager cannot reach the switches, so {ERROR_802}");
    failure
}

fn imex(context: &Context) -> Findings {
    if context.policy.profile.gpus.nvlink != Some(Nvlink::MultiNode) {
        return Ok(Vec::new());
    }
    if !origin(context).is_image() {
        return comes_with_driver(IMEX.name);
    }
    let mut findings = vec![match installed(context, IMEX)? {
        Some(found) => Finding::pass(IMEX.name, found),
        None => not_installed(context, IMEX.name, "NVLink will not reach other nodes"),
    }];
    if !is_listing(context)
        && let Some(scope) = Scope::target(context)?
        && scope.module(NVIDIA)?.is_some()
    {
        findings.push(or_unknown("channel", || channel(&scope)));
    }
    Ok(findings)
}

fn channel(scope: &Scope) -> Evidence<Finding> {
    if *scope.drivers.gpu.has_imex_channel.as_ref()? {
        return Ok(Finding::pass("channel", format!("{IMEX_CHANNELS} has one")));
    }
    let option = option(scope, NVIDIA, CHANNEL_OPTION)?;
    if option.status == Status::Pass {
        return Ok(Finding::pass("channel", CHANNEL_OPTION));
    }
    let starts = scope.context.starts()?;
    let by_helper = starts.command(|it| {
        it.runs("nvidia-modprobe") && it.arguments.iter().any(|word| is_channel_option(word))
    })?;
    let by_hand = starts.maker_of(&format!("{IMEX_CHANNELS}/channel*"))?;
    if let Some(cause) = by_hand.or(by_helper.map(|command| &command.cause)) {
        let pass = Finding::pass("channel", format!("made by {cause}"));
        return Ok(pass.evidence_from(cause.places()));
    }
    let message = format!(
        "{}, so IMEX has no channel unless a cluster driver makes one: NCCL would say that \
         MNNVL \"is available but not working on this system\"",
        option.message
    );
    let fix = format!(
        "put `options nvidia {CHANNEL_OPTION}` in a .conf file under /etc/modprobe.d, and {}",
        scope.rebuild_initramfs()
    );
    Ok(Finding::warn("channel", message)
        .expected(CHANNEL_OPTION)
        .evidence_from(&option.evidence)
        .fix(fix)
        .follows(CheckId::ModulesOptions, "nvidia.NVreg_CreateImexChannel0"))
}

/// nvidia-modprobe's option that makes a channel's node.
fn is_channel_option(word: &str) -> bool {
    word.starts_with("-i") || word.starts_with("--nvidia-imex-channel")
}
