//! containerd and docker: each starts, and has a way to the GPU.

use super::toolkit::spec_generator;
use crate::base::Evidence;
use crate::base::text::list;
use crate::policy::bom::Engine;
use crate::report::{CheckId, Finding};
use crate::topics::runtime::facts::{Config, Installed, TOOLKIT_CONFIG};
use crate::topics::startup::facts::starts::Command;
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::RuntimeConfig,
        needs: Need::Drivers,
        summary: "containerd and docker accept their configuration, and the BOM's one is installed",
        why: "The files are loaded as the installed release would: with containerd's imports and \
              versions, and the flags in the unit. A default runtime that is not defined stops \
              docker, and containerd's plugin for Kubernetes. Each `runtime` check fails for the \
              BOM's `containers.runtime`, and otherwise warns.",
        remedy: "correct the file; `containerd config dump` and `dockerd --validate` try it",
        run: |context| each_engine(context, config),
    },
    Check {
        id: CheckId::RuntimePrograms,
        needs: Need::Drivers,
        summary: "The programs of the default runtime and of NVIDIA's are installed",
        why: "The daemon starts without them, and each container then fails with \"no such file or \
              directory\".",
        remedy: "install nvidia-container-toolkit and runc, or correct the path",
        run: |context| each_engine(context, programs),
    },
    Check {
        id: CheckId::RuntimeGpu,
        needs: Need::Drivers,
        summary: "Where NVIDIA's toolkit is installed, the runtime can give a container a GPU",
        why: "That takes NVIDIA's runtime in its configuration, or CDI with a spec, or for docker \
              the toolkit's hook. Installing the toolkit configures none of containerd, and its \
              containers start with no GPU and no libcuda.",
        remedy: "run `nvidia-ctk runtime configure --runtime=containerd --set-as-default` in the \
                 image, or the same for docker",
        run: |context| each_engine(context, gpu),
    },
];

struct Subject<'a> {
    context: &'a Context<'a>,
    engine: Engine,
    installed: Option<&'a Installed>,
    is_required: bool,
}

impl Subject<'_> {
    fn fault(&self, message: String) -> Finding {
        Finding::fault(self.is_required, self.engine, message)
    }

    /// The main file, and what it comes to.
    fn accepted(&self) -> Option<(&str, &Config)> {
        let installed = self.installed?;
        Some((&installed.path, installed.config.as_ref().ok()?))
    }

    /// An installer that brings the driver at boot brings the toolkit too.
    fn toolkit_comes_at_boot(&self) -> Evidence<bool> {
        let toolkit = self.context.runtime()?.toolkit.as_ref()?;
        Ok(toolkit.is_none() && self.context.policy.driver_comes_at_boot())
    }
}

fn each_engine(context: &Context, judge: fn(&Subject) -> Evidence<Option<Finding>>) -> Findings {
    let mut findings = Vec::new();
    for (engine, installed) in &context.runtime()?.engines {
        let finding = installed
            .as_ref()
            .map_err(Into::into)
            .and_then(|installed| {
                judge(&Subject {
                    context,
                    engine: *engine,
                    installed: installed.as_ref(),
                    is_required: context.policy.bom.containers.runtime == Some(*engine),
                })
            });
        findings.extend(finding.unwrap_or_else(|cause| Some(Finding::unreadable(engine, &cause))));
    }
    Ok(findings)
}

fn config(subject: &Subject) -> Evidence<Option<Finding>> {
    let engine = subject.engine;
    let Some(Installed { path, config }) = subject.installed else {
        let message = format!("the BOM names {engine}, which is not installed");
        let failure = subject.fault(message).fix(format!("install {engine}"));
        return Ok(subject.is_required.then_some(failure));
    };
    let config = match config {
        Ok(config) => config,
        Err(rejected) => {
            let message = format!(
                "{engine} will refuse its configuration: {}",
                rejected.reason
            );
            return Ok(Some(subject.fault(message).evidence(&rejected.place)));
        }
    };
    let default = &config.default_runtime;
    if !config.runtimes.contains_key(default) && !config.is_cri_disabled {
        let message = format!(
            "{engine} will run no container: its default runtime {default:?} is not defined"
        );
        let fault = subject
            .fault(message)
            .expected(default)
            .found(list(config.runtimes.keys()));
        return Ok(Some(fault.evidence(path)));
    }
    // One that is only disabled is no fault: a node's bootstrap, or a socket, often starts it.
    let unit = subject.context.starts()?.units.get(&engine.to_string());
    if subject.is_required
        && let Some(unit) = unit.filter(|unit| unit.masked)
    {
        let failure = subject.fault(format!("{engine} cannot start, as its unit is masked"));
        let failure = failure.fix(format!("run `systemctl unmask {engine}` in the image"));
        return Ok(Some(
            failure
                .evidence(&unit.path)
                .follows(CheckId::OsServices, format!("{engine}*")),
        ));
    }
    let message = format!(
        "its runtimes are {}; the default is {default}",
        list(config.runtimes.keys())
    );
    Ok(Some(Finding::pass(engine, message).evidence(path)))
}

fn programs(subject: &Subject) -> Evidence<Option<Finding>> {
    let Some((path, config)) = subject.accepted() else {
        return Ok(None);
    };
    let mut named = Vec::new();
    for (name, program) in &config.runtimes {
        if program.is_nvidia() && subject.toolkit_comes_at_boot()? {
            continue;
        }
        if program.is_nvidia() || (*name == config.default_runtime && !config.is_cri_disabled) {
            named.push(program);
        }
    }
    let missing: Vec<_> = named
        .iter()
        .filter(|it| !it.is_installed)
        .map(|it| &it.name)
        .collect();
    let finding = if !missing.is_empty() {
        let missing = list(missing);
        let message =
            format!("containers will fail to start: {missing}: no such file or directory");
        subject.fault(message).expected(missing).found("nothing")
    } else if named.is_empty() {
        return Ok(None);
    } else {
        Finding::pass(
            subject.engine,
            list(named.iter().map(|program| &program.name)),
        )
    };
    Ok(Some(finding.evidence(path)))
}

fn gpu(subject: &Subject) -> Evidence<Option<Finding>> {
    let Subject {
        context, engine, ..
    } = *subject;
    let Some((path, config)) = subject.accepted() else {
        return Ok(None);
    };
    let has_toolkit = context.runtime()?.toolkit.as_ref()?.is_some();
    if !subject.is_required && (!has_toolkit || config.is_cri_disabled) {
        return Ok(None);
    }
    if config.is_cri_disabled {
        let failure =
            subject.fault("containerd's CRI plugin is disabled, and its runtimes with it".into());
        return Ok(Some(
            failure
                .evidence(path)
                .fix("take \"cri\" out of disabled_plugins"),
        ));
    }
    if let Some(way) = way_to_gpu(subject, path, config)? {
        return Ok(Some(Finding::pass(engine, way).evidence(path)));
    }
    if context.policy.driver_comes_at_boot() {
        let message = "it has no way to the GPU yet: the driver's installer must configure one";
        return Ok(Some(Finding::skip(engine, message)));
    }
    if context.runtime()?.has_only_cdi(config)? {
        let message = format!(
            "{engine} cannot give a container a GPU: the toolkit's mode is \"cdi\" and there is no \
             spec, so it will fail with \"unresolvable CDI devices\""
        );
        let fault = subject.fault(message).evidence(TOOLKIT_CONFIG);
        let fix = "run `nvidia-ctk cdi generate` at each boot, or set the mode to \"auto\"";
        return Ok(Some(fault.fix(fix)));
    }
    let cdi = if config.has_cdi {
        "there is no CDI spec"
    } else {
        "CDI is off"
    };
    let mut message =
        format!("{engine} cannot give a container a GPU: it has no NVIDIA runtime, and {cdi}");
    if let Some(ignored) = &config.ignored {
        message += &format!("; {} has no effect: {}", ignored.place, ignored.reason);
    }
    let install = if has_toolkit {
        ""
    } else {
        "install nvidia-container-toolkit, then "
    };
    let fix =
        format!("{install}run `nvidia-ctk runtime configure --runtime={engine} --set-as-default`");
    let fault = subject
        .fault(message)
        .expected("a runtime that runs nvidia-container-runtime");
    let fault = fault
        .found(list(config.runtimes.keys()))
        .evidence(path)
        .fix(fix);
    Ok(Some(fault.follows(CheckId::RuntimeConfig, engine)))
}

fn way_to_gpu(subject: &Subject, path: &str, config: &Config) -> Evidence<Option<String>> {
    let context = subject.context;
    let runtime = context.runtime()?;
    if runtime.has_only_cdi(config)? {
        return way_by_cdi(context);
    }
    if let Some(name) = config.nvidia_runtime() {
        let which = if *name == config.default_runtime {
            "the default"
        } else {
            "a container must ask for it"
        };
        return Ok(Some(format!("through the runtime {name:?} ({which})")));
    }
    let toolkit = runtime.toolkit.as_ref()?.as_ref();
    if subject.engine == Engine::Docker && toolkit.is_some_and(|it| it.has_hook && !it.needs_spec) {
        return Ok(Some("through the toolkit's hook, with `--gpus`".into()));
    }
    if config.has_cdi
        && let Some(way) = way_by_cdi(context)?
    {
        return Ok(Some(way));
    }
    if toolkit.is_none() {
        return Ok(None);
    }
    let command = context
        .starts()?
        .command(|it| configures(it, subject.engine))?;
    Ok(command.map(|it| format!("{path} is configured at boot by {}", it.cause)))
}

fn way_by_cdi(context: &Context) -> Evidence<Option<String>> {
    if let Some(spec) = context.runtime()?.specs.as_ref()?.first() {
        return Ok(Some(format!("through CDI, with {}", spec.path)));
    }
    let generator = spec_generator(context)?;
    Ok(generator.map(|it| format!("through CDI, with a spec that is made by {}", it.cause)))
}

/// `nvidia-ctk runtime configure`, which is for docker unless it is told otherwise.
fn configures(command: &Command, engine: Engine) -> bool {
    // EKS's bootstrap writes all of config.toml, with NVIDIA's runtime if that is installed.
    if command.runs("nodeadm") && command.has_argument("init") {
        return engine == Engine::Containerd;
    }
    let is_for_containerd = command
        .arguments
        .iter()
        .any(|it| it.ends_with("containerd"));
    command.runs("nvidia-ctk")
        && command.has_argument("configure")
        && is_for_containerd == (engine == Engine::Containerd)
}
