//! containerd's config.toml, loaded as `LoadConfig` of the installed release would.

use std::collections::{BTreeMap, VecDeque};

use itertools::Itertools;
use serde::Deserialize;
use toml::{Table, Value};

use super::{Daemon, Fault, HAS_MARK, MAX_CONFIG, parse_toml, program, verdict};
use crate::base::budget::Budget;
use crate::base::{Evidence, Unreadable};
use crate::image::Image;
use crate::image::conf::expand;
use crate::topics::Context;
use crate::topics::runtime::facts::{Config, Installed, Rejected};
use crate::topics::startup::facts::units::Service;

const DEFAULT_PATH: &str = "/etc/containerd/config.toml";
const PACKAGES: [&str; 4] = [
    "containerd",
    "containerd.io",
    "moby-containerd",
    "containerd2",
];
const MAX_FILES: usize = 100;
/// The plugin that holds the runtimes, in versions 1, 2 and 3 of the file.
const CRI: [&str; 3] = [
    "cri",
    "io.containerd.grpc.v1.cri",
    "io.containerd.cri.v1.runtime",
];
/// The keys that the structs below read.
const KEYS: [&str; 10] = [
    "version",
    "imports",
    "disabled_plugins",
    "plugins",
    "enable_cdi",
    "containerd",
    "default_runtime_name",
    "runtimes",
    "options",
    "BinaryName",
];

// The releases in which loading changed.
const REFUSES_NEWER_FILES: Release = [1, 7, 17];
/// It also turned CDI on, added version 3, and moved to version 2 of go-toml.
const MERGES_PLUGINS: Release = [2, 0, 0];
/// It also added version 4, and refuses an import of a newer version than the main file's.
const MIGRATES_EACH_FILE: Release = [2, 3, 0];

type Release = [u32; 3];

#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    #[serde(skip)]
    path: String,
    version: u32,
    imports: Vec<String>,
    disabled_plugins: Vec<String>,
    plugins: BTreeMap<String, Table>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cri {
    enable_cdi: Option<bool>,
    containerd: Runtimes,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Runtimes {
    default_runtime_name: Option<String>,
    runtimes: BTreeMap<String, Runtime>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Runtime {
    options: Options,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Options {
    #[serde(rename = "BinaryName", alias = "binaryName", alias = "Runtime")]
    binary_name: String,
}

pub fn read(image: &Image, context: &Context) -> Evidence<Option<Installed>> {
    let Some(daemon) = Daemon::find(image, context, Service::Containerd, "containerd", &PACKAGES)?
    else {
        return Ok(None);
    };
    let stated = [daemon.values("--config"), daemon.values("-c")].concat();
    let path = stated.first().copied().unwrap_or(DEFAULT_PATH);
    let config = verdict(load(image, path, daemon.version))?;
    Ok(Some(Installed {
        path: path.into(),
        config,
    }))
}

fn load(image: &Image, path: &str, release: Option<Release>) -> Result<Config, Fault> {
    let files = with_imports(image, path, release)?;
    let version = files
        .iter()
        .rev()
        .map(|file| file.version)
        .find(|it| *it > 0)
        .unwrap_or(1);
    // With no package to tell, it is taken to be a release that the file was written for.
    let release = release.unwrap_or(match files.iter().map(|file| file.version).max() {
        Some(4..) => MIGRATES_EACH_FILE,
        Some(3) => MERGES_PLUGINS,
        _ => REFUSES_NEWER_FILES,
    });
    for file in &files {
        validate(file, files[0].version, version, release)?;
    }
    let section = Value::Table(cri_section(&files, version, release));
    let cri: Cri = section
        .try_into()
        .map_err(|error: toml::de::Error| Rejected::new(path, error.message()))?;

    let mut disabled = files.iter().flat_map(|file| &file.disabled_plugins);
    let mut config = Config {
        default_runtime: cri.containerd.default_runtime_name.unwrap_or("runc".into()),
        has_cdi: cri.enable_cdi.unwrap_or(release >= MERGES_PLUGINS),
        is_cri_disabled: disabled.any(|plugin| CRI.contains(&plugin.as_str())),
        ..Config::default()
    };
    let mut runtimes = cri.containerd.runtimes;
    // Before 2.0, a table of runtimes replaces the built-in one.
    if runtimes.is_empty() || release >= MERGES_PLUGINS {
        runtimes.entry("runc".into()).or_default();
    }
    for (name, runtime) in runtimes {
        let binary = runtime.options.binary_name;
        config.runtimes.insert(
            name,
            program(image, if binary.is_empty() { "runc" } else { &binary })?,
        );
    }
    if config.nvidia_runtime().is_none() {
        config.ignored = ignored_runtime(&files, version, release);
    }
    Ok(config)
}

/// The main file and then its imports, breadth first. No main file means the defaults.
fn with_imports(image: &Image, main: &str, release: Option<Release>) -> Result<Vec<File>, Fault> {
    let bytes = Budget::new(MAX_CONFIG as usize, "bytes of containerd's configuration");
    let mut files: Vec<File> = Vec::new();
    let mut pending = VecDeque::from([main.to_owned()]);
    while let Some(path) = pending.pop_front() {
        if files.iter().any(|file| file.path == path) {
            continue;
        }
        let Some(text) = image.read_text_up_to(&path, MAX_CONFIG)? else {
            if path == DEFAULT_PATH {
                break;
            }
            return Err(Rejected::new(main, format!("{path} does not exist")).into());
        };
        bytes.spend(text.len(), &path)?;
        let file = parse(&path, &text, release)?;
        for import in &file.imports {
            pending.extend(imported(image, &path, import)?);
            if file.imports.len().max(files.len() + pending.len()) > MAX_FILES {
                let cause = format!("it imports more than {MAX_FILES} files");
                return Err(Unreadable::new(main, cause).into());
            }
        }
        files.push(File { path, ..file });
    }
    Ok(files)
}

fn parse(path: &str, text: &str, release: Option<Release>) -> Result<File, Rejected> {
    let table: Table = parse_toml(path, text)?;
    let has_new_parser = match release {
        Some(release) => release >= MERGES_PLUGINS,
        None => table.get("version").and_then(Value::as_integer) >= Some(3),
    };
    if has_new_parser && text.starts_with('\u{feff}') {
        return Err(Rejected::new(path, HAS_MARK));
    }
    respelt(table, has_new_parser)
        .try_into()
        .map_err(|error: toml::de::Error| Rejected::new(path, error.to_string().lines().join(" ")))
}

/// Version 2 of go-toml takes a key in any letter case, and version 1 all in upper or lower case.
fn respelt(table: Table, takes_any_case: bool) -> Table {
    let mut result = Table::new();
    for (key, mut value) in table {
        if let Value::Table(inner) = value {
            value = respelt(inner, takes_any_case).into();
        }
        let is_taken = takes_any_case || key == key.to_lowercase() || key == key.to_uppercase();
        let name = match KEYS.iter().find(|it| it.eq_ignore_ascii_case(&key)) {
            Some(known) if is_taken => known.to_string(),
            _ => key,
        };
        result.insert(name, value);
    }
    result
}

fn imported(image: &Image, parent: &str, import: &str) -> Evidence<Vec<String>> {
    let (directory, _) = parent.rsplit_once('/').unwrap_or_default();
    let path = match import.strip_prefix('/') {
        Some(_) => import.to_owned(),
        None => format!("{directory}/{}", import.trim_start_matches("./")),
    };
    if path.contains('*') {
        expand(image, &path)
    } else {
        Ok(vec![path])
    }
}

/// `merged` is the version of all the files together: that of the last which states one.
fn validate(file: &File, main: u32, merged: u32, release: Release) -> Result<(), Rejected> {
    let newest = match release {
        _ if release >= MIGRATES_EACH_FILE => 4,
        _ if release >= MERGES_PLUGINS => 3,
        _ if release >= REFUSES_NEWER_FILES => 2,
        _ => u32::MAX,
    };
    let version = file.version;
    if version == merged && version > newest {
        let reason =
            format!("it is of version {version}, and this release reads none after {newest}");
        return Err(Rejected::new(&file.path, reason));
    }
    if release >= MIGRATES_EACH_FILE && main > 0 && version > main {
        let reason =
            format!("drop-in config version {version} higher than root config version {main}");
        return Err(Rejected::new(&file.path, reason));
    }
    let mut plugins = file.disabled_plugins.iter().collect::<Vec<_>>();
    let mut needs_full_names = version >= 2;
    if release < MERGES_PLUGINS {
        plugins.extend(file.plugins.keys());
        needs_full_names = merged >= 2;
    }
    if needs_full_names && let Some(short) = plugins.iter().find(|it| !it.contains('.')) {
        let reason = format!("invalid plugin URI {short:?}, expect io.containerd.x.vx");
        return Err(Rejected::new(&file.path, reason));
    }
    Ok(())
}

/// The settings that the CRI plugin ends up with.
fn cri_section(files: &[File], merged: u32, release: Release) -> Table {
    if release < MERGES_PLUGINS {
        let name = if merged < 2 { CRI[0] } else { CRI[1] };
        let last = files.iter().rev().find_map(|file| file.plugins.get(name));
        return last.cloned().unwrap_or_default();
    }
    let mut section = Table::new();
    for file in files {
        let version = if release >= MIGRATES_EACH_FILE {
            file.version
        } else {
            merged
        };
        let oldest = match (file.version, version) {
            (..2, _) => 0,
            (_, ..3) => 1,
            _ => 2,
        };
        for settings in CRI[oldest..]
            .iter()
            .filter_map(|name| file.plugins.get(*name))
        {
            merge(&mut section, settings);
        }
    }
    section
}

fn merge(into: &mut Table, from: &Table) {
    for (key, value) in from {
        match (into.get_mut(key), value) {
            (Some(Value::Table(old)), Value::Table(new)) => merge(old, new),
            _ => _ = into.insert(key.clone(), value.clone()),
        }
    }
}

/// Explains an NVIDIA runtime that a file has and the result lacks.
fn ignored_runtime(files: &[File], version: u32, release: Release) -> Option<Rejected> {
    for file in files {
        for (plugin, settings) in &file.plugins {
            let runtimes = settings.get("containerd").and_then(|it| it.get("runtimes"));
            if runtimes.and_then(|it| it.get("nvidia")).is_none() {
                continue;
            }
            let expected = if release < MERGES_PLUGINS {
                version.min(2)
            } else {
                version.min(3)
            };
            let reason = if plugin != CRI[expected as usize - 1] {
                format!("its runtime is under {plugin:?}, which is not read in version {version}")
            } else if release < MERGES_PLUGINS && files.len() > 1 {
                "before containerd 2.0, an imported file replaces the plugin's whole section".into()
            } else {
                "its runtime \"nvidia\" does not name NVIDIA's program in BinaryName".into()
            };
            return Some(Rejected::new(&file.path, reason));
        }
    }
    None
}
