//! Reads a container image.

mod cuda;
mod nccl;

use itertools::{Itertools, chain};
use object::ReadCache;

use super::facts::{CONFIGURATION, Container, Stated};
use crate::base::{Evidence, Unreadable};
use crate::image::Image;
use crate::image::conf::expand;
use crate::image::container::Config;
use crate::policy::Policy;
use crate::topics::drivers::read::elf::Elf;
use crate::topics::drivers::read::loader::Loader;
use crate::topics::drivers::read::userspace;
use crate::topics::packages;
use crate::topics::packages::facts::Packages;

/// Where Python is installed, besides the environments that `PATH` leads to.
const PREFIXES: [&str; 8] = [
    "/usr",
    "/usr/local",
    "/opt/*",
    "/opt/*/envs/*",
    "/*env",
    "/app/.venv",
    "/workspace/.venv",
    "/root/.local",
];
/// How many entries of `PATH` or the like are followed.
const MAX_ENTRIES: usize = 200;

/// One container, while it is being read.
struct Reader<'a> {
    image: &'a Image,
    loader: Loader<'a>,
}

pub fn read(name: &str, image: &Image, config: &Config, policy: &Policy) -> Container {
    let inventory = packages::read::read(image, policy);
    let installed = inventory.packages.ok().flatten();
    let arches = arches(image, config, installed.as_ref());
    let arch = arches.iter().flatten().next().map(|it| it.value.clone());
    let reader = Reader {
        image,
        loader: Loader::new(image, arch.as_deref()).in_container(&config.env),
    };
    let cuda = cuda::read(&reader);
    let settings = nccl::settings(image, &config.env);
    Container {
        name: name.into(),
        digest: config.digest.clone(),
        os: inventory.os.ok().flatten(),
        arches,
        env: config.env.clone(),
        verbs: userspace::verbs(image, &reader.loader, policy.profile.nic_driver()),
        sharp: userspace::sharp(image, &reader.loader),
        nccl: nccl::libraries(&reader),
        plugins: nccl::plugins(&reader, &settings, &cuda),
        settings,
        cuda,
    }
}

fn arches(image: &Image, config: &Config, packages: Option<&Packages>) -> Evidence<Vec<Stated>> {
    const SHELL: &str = "/bin/sh";
    let mut arches = Vec::new();
    if let Some(packages) = packages
        && let Some(arch) = &packages.arch
    {
        arches.push(Stated::new(arch, &packages.path));
    }
    if let Some(arch) = &config.arch {
        arches.push(Stated::new(arch, CONFIGURATION));
    }
    if arches.is_empty()
        && let Some(source) = image.open(SHELL)?
    {
        let data = ReadCache::new(source);
        let shell = Elf::parse(&data).map_err(|cause| Unreadable::new(SHELL, cause))?;
        arches.extend(shell.map(|shell| Stated::new(shell.arch, SHELL)));
    }
    Ok(arches)
}

/// An entry that was passed over might be the one that counts, so too many are an error.
fn few_entries<'a>(
    variable: &str,
    entries: impl Iterator<Item = &'a str>,
) -> Evidence<Vec<&'a str>> {
    let entries = entries.take(MAX_ENTRIES + 1).collect_vec();
    if entries.len() > MAX_ENTRIES {
        let cause = format!("it has more than {MAX_ENTRIES} entries");
        return Err(Unreadable::new(variable, cause));
    }
    Ok(entries)
}

impl Reader<'_> {
    /// The absolute entries of a variable such as `PATH`.
    fn paths_in(&self, name: &str) -> Evidence<Vec<&str>> {
        let entries = self
            .loader
            .variable(name)
            .unwrap_or_default()
            .split([':', ' ']);
        few_entries(name, entries.filter(|it| it.starts_with('/')))
    }

    /// The files that match a pattern under any prefix, each once and with its links followed.
    fn in_prefixes(&self, pattern: &str) -> Evidence<Vec<String>> {
        let programs = self.paths_in("PATH")?.into_iter();
        let on_path = programs.filter_map(|it| it.trim_end_matches('/').strip_suffix("/bin"));
        let prefixes = chain!(on_path, self.paths_in("VIRTUAL_ENV")?, PREFIXES);
        self.files(prefixes.unique().map(|it| format!("{it}/{pattern}")))
    }

    /// The same, among the installed Python wheels.
    fn in_wheels(&self, pattern: &str) -> Evidence<Vec<String>> {
        let installed = self.in_prefixes(&format!("lib*/python3*/*-packages/{pattern}"))?;
        let directories = self.paths_in("PYTHONPATH")?.into_iter();
        let added = self.files(directories.map(|it| format!("{it}/{pattern}")))?;
        Ok(chain(added, installed).unique().collect())
    }

    fn files(&self, patterns: impl IntoIterator<Item = String>) -> Evidence<Vec<String>> {
        let mut files = Vec::new();
        for pattern in patterns {
            for path in expand(self.image, &pattern)? {
                files.extend(self.image.resolve(&path)?);
            }
        }
        Ok(files.into_iter().unique().collect())
    }

    /// A named section of an ELF file.
    fn section(&self, path: &str, name: &str) -> Evidence<Vec<u8>> {
        let Some(source) = self.image.open(path)? else {
            return Ok(Vec::new());
        };
        let data = ReadCache::new(source);
        let content = Elf::parse(&data).and_then(|file| match file {
            Some(file) => file.named(name),
            None => Ok(None),
        });
        let content = content.map_err(|cause| Unreadable::new(path, cause))?;
        Ok(content.unwrap_or_default().to_vec())
    }
}
