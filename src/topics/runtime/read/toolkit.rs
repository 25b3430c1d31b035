//! NVIDIA's container toolkit: its programs, and those that its config.toml names.

use serde::Deserialize;

use super::{MAX_CONFIG, parse_toml, program};
use crate::base::Evidence;
use crate::image::Image;
use crate::topics::runtime::facts::{Program, TOOLKIT_CONFIG, Toolkit};

const RUNTIME: &str = "nvidia-container-runtime";
const HOOK: &str = "nvidia-container-runtime-hook";
const CLI: &str = "nvidia-container-cli";
const CTK: &str = "nvidia-ctk";
/// For devices of this kind, the runtime makes a spec as the container starts.
const AUTOMATIC_KIND: &str = "runtime.nvidia.com/gpu";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    nvidia_container_cli: Part,
    nvidia_container_runtime: Part,
    nvidia_container_runtime_hook: Part,
    nvidia_ctk: Part,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Part {
    path: String,
    mode: String,
    modes: Modes,
    runtimes: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Modes {
    cdi: Cdi,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct Cdi {
    default_kind: String,
}

impl Part {
    fn path_or<'a>(&'a self, default: &'a str) -> &'a str {
        if self.path.is_empty() {
            default
        } else {
            &self.path
        }
    }
}

pub fn read(image: &Image) -> Evidence<Option<Toolkit>> {
    let has_runtime = program(image, RUNTIME)?.is_installed;
    let has_hook = program(image, HOOK)?.is_installed;
    if !has_runtime && !has_hook && !program(image, CTK)?.is_installed {
        return Ok(None);
    }
    let text = image.read_text_up_to(TOOLKIT_CONFIG, MAX_CONFIG)?;
    let file = parse_toml(TOOLKIT_CONFIG, &text.unwrap_or_default());
    Ok(Some(Toolkit {
        has_hook,
        needs_spec: file.as_ref().is_ok_and(needs_spec),
        needs: match file {
            Ok(file) => Ok(needs(image, &file, has_runtime, has_hook)?),
            Err(rejected) => Err(rejected),
        },
    }))
}

fn needs_spec(file: &File) -> bool {
    let runtime = &file.nvidia_container_runtime;
    runtime.mode == "cdi" && runtime.modes.cdi.default_kind != AUTOMATIC_KIND
}

fn needs(image: &Image, file: &File, has_runtime: bool, has_hook: bool) -> Evidence<Vec<Program>> {
    let runtime = &file.nvidia_container_runtime;
    let mut needs = Vec::new();
    // The base package alone has no hook, and is whole for CDI.
    if has_hook || runtime.mode == "legacy" {
        needs.push(program(
            image,
            file.nvidia_container_runtime_hook.path_or(HOOK),
        )?);
        needs.push(program(image, file.nvidia_container_cli.path_or(CLI))?);
    }
    if !file.nvidia_ctk.path.is_empty() {
        needs.push(program(image, &file.nvidia_ctk.path)?);
    }
    // NVIDIA's runtime hands over to the first of these that it finds.
    if has_runtime && !runtime.runtimes.is_empty() {
        let mut is_installed = false;
        for name in &runtime.runtimes {
            is_installed |= program(image, name)?.is_installed;
        }
        needs.push(Program {
            name: runtime.runtimes.join(" or "),
            is_installed,
        });
    }
    Ok(needs)
}
