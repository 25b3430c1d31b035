//! Reads the configuration of containerd, docker and NVIDIA's toolkit, and the CDI specs.

mod cdi;
mod containerd;
mod docker;
mod toolkit;

use serde::de::DeserializeOwned;

use super::facts::{Program, Rejected, Runtime};
use crate::base::text::file_name;
use crate::base::version::upstream;
use crate::base::{Evidence, Unreadable};
use crate::image::Image;
use crate::image::conf::MAX_CONFIG;
use crate::policy::bom::Engine;
use crate::report::TargetKind;
use crate::topics::Context;
use crate::topics::startup::facts::units::Service;
use crate::topics::startup::read::find_program;

const HAS_MARK: &str = "it starts with a byte-order mark, which this release does not skip";

pub fn read(image: &Image, context: &Context) -> Runtime {
    Runtime {
        engines: [
            (Engine::Containerd, containerd::read(image, context)),
            (Engine::Docker, docker::read(image, context)),
        ],
        toolkit: toolkit::read(image),
        specs: cdi::read(image, context.facts.kind == TargetKind::Live),
    }
}

/// Either imgvet cannot read a configuration, or its program would not.
enum Fault {
    Unreadable(Unreadable),
    Rejected(Rejected),
}

impl From<Unreadable> for Fault {
    fn from(unreadable: Unreadable) -> Self {
        Self::Unreadable(unreadable)
    }
}

impl From<Rejected> for Fault {
    fn from(rejected: Rejected) -> Self {
        Self::Rejected(rejected)
    }
}

/// Only what is unreadable is an error: a rejection is a fact about the image.
fn verdict<T>(result: Result<T, Fault>) -> Evidence<Result<T, Rejected>> {
    match result {
        Ok(value) => Ok(Ok(value)),
        Err(Fault::Rejected(rejected)) => Ok(Err(rejected)),
        Err(Fault::Unreadable(unreadable)) => Err(unreadable),
    }
}

/// A daemon as its unit starts it.
struct Daemon {
    arguments: Vec<String>,
    /// Its first three numbers, if a package installed it.
    version: Option<[u32; 3]>,
}

impl Daemon {
    /// `None` if the program is not installed.
    fn find(
        image: &Image,
        context: &Context,
        service: Service,
        program: &str,
        packages: &[&str],
    ) -> Evidence<Option<Self>> {
        let unit = context
            .starts()
            .ok()
            .and_then(|it| it.units.get(service.name()));
        let mut commands = unit
            .iter()
            .flat_map(|it| it.commands())
            .map(|it| it.command_line());
        let command =
            commands.find(|words| words.first().is_some_and(|it| file_name(it) == program));
        let arguments = command.unwrap_or(vec![program.into()]);
        let Some(path) = find_program(image, &arguments[0])? else {
            return Ok(None);
        };
        context.starts()?;
        let mut version = None;
        if let Some(installed) = context.facts.installed()
            && !path.starts_with("/usr/local/")
            && let Some(package) = packages.iter().find_map(|name| installed.get(name))
        {
            version = numbers(upstream(&package.version));
        }
        Ok(Some(Self { arguments, version }))
    }

    /// The values of a flag, given as `--flag VALUE` or `--flag=VALUE`.
    fn values(&self, flag: &str) -> Vec<&str> {
        let mut values = Vec::new();
        let mut arguments = self.arguments.iter().map(String::as_str);
        while let Some(argument) = arguments.next() {
            match argument.split_once('=') {
                Some((name, value)) if name == flag => values.push(value),
                None if argument == flag => values.extend(arguments.next()),
                _ => {}
            }
        }
        values
    }
}

fn numbers(version: &str) -> Option<[u32; 3]> {
    let mut parts = version
        .split(|c: char| !c.is_ascii_digit())
        .map(|it| it.parse().ok());
    Some([
        parts.next()??,
        parts.next()??,
        parts.next().flatten().unwrap_or(0),
    ])
}

fn program(image: &Image, name: &str) -> Evidence<Program> {
    let is_installed = find_program(image, name)?.is_some();
    Ok(Program {
        name: name.into(),
        is_installed,
    })
}

fn parse_toml<T: DeserializeOwned>(path: &str, text: &str) -> Result<T, Rejected> {
    toml::from_str(text).map_err(|error| {
        let before = &text.as_bytes()[..error.span().map_or(0, |span| span.start)];
        let line = before.iter().filter(|byte| **byte == b'\n').count() + 1;
        Rejected::new(&format!("{path}:{line}"), error.message())
    })
}
