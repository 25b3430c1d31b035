//! NVIDIA's container toolkit, and the CDI specs that it writes.

use itertools::Itertools;

use crate::base::Evidence;
use crate::base::text::{count, list};
use crate::base::version::{natural, upstream};
use crate::report::{CheckId, Finding, Status};
use crate::topics::drivers::checks::nvidia::driver;
use crate::topics::runtime::facts::{Spec, TOOLKIT_CONFIG, Toolkit};
use crate::topics::startup::facts::starts::Command;
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::RuntimeToolkit,
        needs: Need::Drivers,
        summary: "The parts of NVIDIA's container toolkit are all there, and of one version",
        why: "The runtime runs the hook, the hook runs nvidia-container-cli, and each passes flags \
              that an older one refuses. The toolkit's config.toml must parse, and the programs \
              that it names must exist.",
        remedy: "install nvidia-container-toolkit, its -base, libnvidia-container-tools and \
                 libnvidia-container1 at one version",
        run: toolkit,
    },
    Check {
        id: CheckId::RuntimeCdi,
        needs: Need::Drivers,
        summary: "NVIDIA's CDI specs are for the installed driver",
        why: "A spec names each library with the driver's version, so a new driver leaves it stale, \
              and a container that asks for its devices fails with \"no such file or directory\". \
              It is a failure if the BOM's runtime has CDI on, and no fault \
              if the boot makes a new spec.",
        remedy: "run `nvidia-ctk cdi generate` at each boot, and remove the old spec",
        run: cdi,
    },
];

/// Each runs or loads the next.
const PACKAGES: [&str; 4] = [
    "nvidia-container-toolkit-base",
    "nvidia-container-toolkit",
    "libnvidia-container-tools",
    "libnvidia-container1",
];

/// What makes a CDI spec at boot.
pub fn spec_generator<'a>(context: &Context<'a>) -> Evidence<Option<&'a Command>> {
    context.starts()?.command(|command| {
        command.runs("nvidia-ctk")
            && command.has_argument("cdi")
            && command.has_argument("generate")
    })
}

fn toolkit(context: &Context) -> Findings {
    let Some(toolkit) = context.runtime()?.toolkit.as_ref()? else {
        return Ok(Vec::new());
    };
    let required = context.policy.bom.containers.runtime.is_some();
    let mut findings = vec![parts(toolkit, required)];
    findings.extend(versions(context, required)?);
    Ok(findings)
}

fn parts(toolkit: &Toolkit, required: bool) -> Finding {
    let needs = match &toolkit.needs {
        Ok(needs) => needs,
        Err(rejected) => {
            let message = format!(
                "the toolkit will refuse its configuration: {}",
                rejected.reason
            );
            let fault = Finding::fault(required, "programs", message).evidence(&rejected.place);
            return fault
                .fix("correct the file, or write it anew with `nvidia-ctk config default`");
        }
    };
    let missing = list(
        needs
            .iter()
            .filter(|it| !it.is_installed)
            .map(|it| &it.name),
    );
    if missing.is_empty() {
        return Finding::pass("programs", "what the toolkit runs is installed");
    }
    let message =
        format!("containers with a GPU will fail to start: the toolkit cannot run {missing}");
    let fault = Finding::fault(required, "programs", message)
        .expected(missing)
        .found("nothing");
    fault.evidence(TOOLKIT_CONFIG)
}

fn versions(context: &Context, required: bool) -> Evidence<Option<Finding>> {
    let Some(packages) = context.packages()? else {
        return Ok(None);
    };
    let installed = PACKAGES
        .iter()
        .filter_map(|name| packages.get(name))
        .collect_vec();
    let versions = installed
        .iter()
        .map(|it| upstream(&it.version))
        .dedup()
        .collect_vec();
    let mut finding = match versions[..] {
        [] => return Ok(None),
        [version] => return Ok(Some(Finding::pass("version", version))),
        _ => {
            // A newer part still takes the flags of an older one that runs it.
            let is_harmful = versions
                .windows(2)
                .any(|pair| natural(pair[0], pair[1]).is_gt());
            Finding::fault(
                required && is_harmful,
                "version",
                "the toolkit's parts are of several versions",
            )
        }
    };
    for package in &installed {
        finding = finding.follows(CheckId::PackagesVersion, &package.name);
    }
    let found = list(
        installed
            .iter()
            .map(|it| format!("{} {}", it.name, it.version)),
    );
    Ok(Some(
        finding
            .expected("one version")
            .found(found)
            .evidence(&packages.path),
    ))
}

fn cdi(context: &Context) -> Findings {
    let specs = context.runtime()?.specs.as_ref()?;
    specs.iter().map(|spec| judge_spec(context, spec)).collect()
}

fn judge_spec(context: &Context, spec: &Spec) -> Evidence<Finding> {
    let path = &spec.path;
    let Some(mut fault) = spec_fault(context, spec)? else {
        return Ok(Finding::pass(path, "the files that it names are there"));
    };
    if let Some(command) = spec_generator(context)? {
        let message = format!(
            "it is out of date, but a new one is made by {}",
            command.cause
        );
        return Ok(Finding::pass(path, message));
    }
    if context.policy.driver_comes_at_boot() {
        return Ok(Finding::skip(
            path,
            "the driver that it names is to come at boot",
        ));
    }
    if !is_relied_on(context)? {
        fault.status = Status::Warn;
    }
    Ok(fault.evidence(path).follows(CheckId::GpuDriver, "*"))
}

fn spec_fault(context: &Context, Spec { path, files }: &Spec) -> Evidence<Option<Finding>> {
    let files = match files {
        Ok(files) => files,
        Err(rejected) => {
            let message = format!("its devices will be \"unresolvable\": {}", rejected.reason);
            return Ok(Some(Finding::fail(path, message)));
        }
    };
    let version = files
        .keys()
        .filter_map(|file| Some(file.split_once("/libcuda.so.")?.1))
        .max_by_key(|it| it.len());
    if let Some(version) = version.filter(|version| version.contains('.'))
        && let Some(driver) = driver(context)?
        && version != driver.version
    {
        let message = format!(
            "it is for driver {version}, and the image has {}: containers that use it will not get a \
             working libcuda",
            driver.version
        );
        return Ok(Some(
            Finding::fail(path, message)
                .expected(driver.version)
                .found(version),
        ));
    }
    let missing = files
        .iter()
        .filter(|(_, is_there)| !**is_there)
        .map(|(file, _)| file)
        .collect_vec();
    if missing.is_empty() {
        return Ok(None);
    }
    let message = format!(
        "it names {} that the image lacks: containers will fail with \"no such file or directory\"",
        count(missing.len(), "file")
    );
    Ok(Some(
        Finding::fail(path, message)
            .expected(list(missing))
            .found("nothing"),
    ))
}

/// Whether the BOM's runtime reads CDI specs.
fn is_relied_on(context: &Context) -> Evidence<bool> {
    for (engine, installed) in &context.runtime()?.engines {
        if context.policy.bom.containers.runtime == Some(*engine)
            && let Some(installed) = installed.as_ref()?
        {
            let Ok(config) = &installed.config else {
                return Ok(false);
            };
            return Ok(config.has_cdi || context.runtime()?.has_only_cdi(config)?);
        }
    }
    Ok(false)
}
