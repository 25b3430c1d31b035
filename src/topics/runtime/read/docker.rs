//! docker's daemon.json, and the flags of its unit, by the rules of moby's daemon/config/config.go.

use std::collections::BTreeMap;

use encoding_rs::Encoding;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::{Daemon, Fault, HAS_MARK, MAX_CONFIG, program, verdict};
use crate::base::Evidence;
use crate::base::text::decode;
use crate::image::Image;
use crate::topics::Context;
use crate::topics::runtime::facts::{Config, Installed, Rejected};
use crate::topics::startup::facts::boot::setting;
use crate::topics::startup::facts::units::Service;

const DEFAULT_PATH: &str = "/etc/docker/daemon.json";
const PACKAGES: [&str; 4] = ["docker-ce", "moby-engine", "docker.io", "docker"];
// From Docker Engine's release notes.
const HAS_CDI: [u32; 3] = [25, 0, 0];
const HAS_CDI_ON: [u32; 3] = [28, 2, 0];
/// From this release on, daemon.json may be UTF-8 or UTF-16 with a byte-order mark.
const READS_MARKS: [u32; 3] = [23, 0, 0];
/// The flags whose key in the file is neither their name nor that with an `s`.
const KEYS_OF_FLAGS: [(&str, &str); 5] = [
    ("-D", "debug"),
    ("-H", "hosts"),
    ("-l", "log-level"),
    ("-s", "storage-driver"),
    ("--insecure-registry", "insecure-registries"),
];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
struct File {
    default_runtime: Option<String>,
    runtimes: Option<BTreeMap<String, Runtime>>,
    features: BTreeMap<String, bool>,
    #[serde(skip)]
    keys: BTreeMap<String, IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Runtime {
    /// Empty for one that is a shim of containerd's.
    #[serde(alias = "Path", alias = "PATH")]
    path: String,
}

pub fn read(image: &Image, context: &Context) -> Evidence<Option<Installed>> {
    let Some(daemon) = Daemon::find(image, context, Service::Docker, "dockerd", &PACKAGES)? else {
        return Ok(None);
    };
    let path = daemon.values("--config-file").pop().unwrap_or(DEFAULT_PATH);
    let config = verdict(load(image, path, &daemon))?;
    Ok(Some(Installed {
        path: path.into(),
        config,
    }))
}

fn load(image: &Image, path: &str, daemon: &Daemon) -> Result<Config, Fault> {
    let file = parse(image, path, daemon.version)?;
    let added = daemon.values("--add-runtime");
    let default = daemon.values("--default-runtime").pop();
    if let Some(key) = file.keys.keys().find(|key| is_also_a_flag(key, daemon)) {
        let reason = format!("{key} is specified both as a flag and in the configuration file");
        return Err(Rejected::new(path, reason).into());
    }
    let mut config = Config {
        default_runtime: default
            .or(file.default_runtime.as_deref())
            .unwrap_or("runc")
            .into(),
        has_cdi: has_cdi(&file, daemon),
        ..Config::default()
    };
    let mut runtimes = vec![("runc", "runc")];
    // The name of one of containerd's shims needs no entry.
    if config.default_runtime.starts_with("io.containerd.") {
        runtimes.push((&config.default_runtime, "runc"));
    }
    runtimes.extend(added.iter().filter_map(|it| it.split_once('=')));
    for (name, Runtime { path }) in file.runtimes.iter().flatten() {
        runtimes.push((name, if path.is_empty() { "runc" } else { path }));
    }
    for (name, path) in runtimes {
        config.runtimes.insert(name.into(), program(image, path)?);
    }
    Ok(config)
}

/// `runtimes` alone may be in both places, and its flag has another name, `--add-runtime`.
fn is_also_a_flag(key: &str, daemon: &Daemon) -> bool {
    daemon.arguments.iter().any(|argument| {
        let (flag, _) = setting(argument);
        let name = flag.strip_prefix("--");
        KEYS_OF_FLAGS.contains(&(flag, key))
            || name.is_some_and(|name| key == name || key.strip_suffix('s') == Some(name))
    })
}

fn has_cdi(file: &File, daemon: &Daemon) -> bool {
    if daemon.version.is_some_and(|version| version < HAS_CDI) {
        return false;
    }
    let mut features = daemon.values("--feature").into_iter().map(setting);
    match features.rfind(|(name, _)| *name == "cdi") {
        Some((_, value)) => !matches!(value, "false" | "0"),
        None => {
            let stated = file.features.get("cdi").copied();
            stated.unwrap_or(daemon.version >= Some(HAS_CDI_ON))
        }
    }
}

fn parse(image: &Image, path: &str, version: Option<[u32; 3]>) -> Result<File, Fault> {
    let bytes = image.read(path, MAX_CONFIG)?;
    if bytes.is_none() && path != DEFAULT_PATH {
        return Err(Rejected::new(path, "it does not exist").into());
    }
    let bytes = bytes.unwrap_or_default();
    if Encoding::for_bom(&bytes).is_some() && version.is_some_and(|it| it < READS_MARKS) {
        return Err(Rejected::new(path, HAS_MARK).into());
    }
    let text = decode(&bytes);
    if text.trim().is_empty() {
        return Ok(File::default());
    }
    let keys: BTreeMap<String, IgnoredAny> = parse_json(path, &text)?;
    // Each is the name of one of dockerd's flags.
    let mut names = keys.keys();
    if let Some(name) = names.find(|it| **it != it.trim().to_lowercase()) {
        let reason = format!("{name:?} is no directive: they are in lower case, with no spaces");
        return Err(Rejected::new(path, reason).into());
    }
    let file = parse_json(path, &text)?;
    Ok(File { keys, ..file })
}

fn parse_json<T: DeserializeOwned>(path: &str, text: &str) -> Result<T, Rejected> {
    serde_json::from_str(text)
        .map_err(|error| Rejected::new(&format!("{path}:{}", error.line()), error))
}
