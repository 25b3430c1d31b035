//! What it takes to give a container a GPU, as the image's files have it.

use std::collections::BTreeMap;

use crate::base::Evidence;
use crate::base::text::file_name;
use crate::policy::bom::Engine;

pub const TOOLKIT_CONFIG: &str = "/etc/nvidia-container-runtime/config.toml";

#[derive(Debug)]
pub struct Runtime {
    /// `None` for one that is not installed.
    pub engines: [(Engine, Evidence<Option<Installed>>); 2],
    /// `None` if none of its programs is there.
    pub toolkit: Evidence<Option<Toolkit>>,
    /// NVIDIA's CDI specs.
    pub specs: Evidence<Vec<Spec>>,
}

#[derive(Debug)]
pub struct Installed {
    /// The main file of its configuration, which need not exist.
    pub path: String,
    pub config: Result<Config, Rejected>,
}

/// Why a program would refuse its configuration.
#[derive(Debug, Clone)]
pub struct Rejected {
    /// A file, or `file:line`.
    pub place: String,
    pub reason: String,
}

#[derive(Debug, Default)]
pub struct Config {
    pub default_runtime: String,
    /// By name.
    pub runtimes: BTreeMap<String, Program>,
    pub has_cdi: bool,
    /// Whether containerd's plugin for Kubernetes is off, as it is where only docker uses it.
    pub is_cri_disabled: bool,
    /// Why an NVIDIA runtime that is written in a file has no effect.
    pub ignored: Option<Rejected>,
}

/// A program that a configuration names.
#[derive(Debug, Clone)]
pub struct Program {
    /// A path, or a name to look for on the `PATH`.
    pub name: String,
    pub is_installed: bool,
}

#[derive(Debug)]
pub struct Toolkit {
    /// Whether nvidia-container-runtime-hook is there, which docker's `--gpus` runs.
    pub has_hook: bool,
    /// Whether its `mode` is `cdi`. Its runtime then takes GPUs from a spec alone, and its hook
    /// refuses to run.
    pub needs_spec: bool,
    /// What its parts run in turn.
    pub needs: Result<Vec<Program>, Rejected>,
}

#[derive(Debug)]
pub struct Spec {
    pub path: String,
    /// The host's files that it mounts or runs, and whether each is there.
    pub files: Result<BTreeMap<String, bool>, Rejected>,
}

impl Runtime {
    /// Whether the toolkit's mode leaves an engine a way to the GPU, but only with a CDI spec.
    pub fn has_only_cdi(&self, config: &Config) -> Evidence<bool> {
        let toolkit = self.toolkit.as_ref()?.as_ref();
        Ok(toolkit.is_some_and(|it| it.needs_spec)
            && (config.has_cdi || config.nvidia_runtime().is_some()))
    }
}

impl Rejected {
    pub fn new(place: &str, reason: impl ToString) -> Self {
        Self {
            place: place.into(),
            reason: reason.to_string(),
        }
    }
}

impl Program {
    /// `nvidia-container-runtime`, or its `.cdi` or `.legacy` form.
    pub fn is_nvidia(&self) -> bool {
        file_name(&self.name).starts_with("nvidia-container-runtime")
    }
}

impl Config {
    /// The name of a runtime that is NVIDIA's: the default one, if that is.
    pub fn nvidia_runtime(&self) -> Option<&String> {
        let nvidia = self
            .runtimes
            .iter()
            .filter(|(_, program)| program.is_nvidia());
        nvidia
            .map(|(name, _)| name)
            .max_by_key(|name| **name == self.default_runtime)
    }
}
