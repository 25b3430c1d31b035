//! Specs of the Container Device Interface, which name each of the driver's files.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_saphyr::{Error, Options};

use super::{Fault, MAX_CONFIG, verdict};
use crate::base::budget::Budget;
use crate::base::{Evidence, Unreadable};
use crate::image::Image;
use crate::image::conf::{expand, require_small};
use crate::topics::runtime::facts::{Rejected, Spec};
use crate::topics::startup::read::is_made_at_boot;

const MAX_SPECS: usize = 100;
/// The parser's own limit on values, which stands for aliases and anchors too.
const MAX_VALUES: usize = 1_000_000;

#[derive(Deserialize)]
struct File {
    devices: Vec<Device>,
    #[serde(default, rename = "containeredits")]
    container_edits: Edits,
}

#[derive(Deserialize)]
struct Device {
    #[serde(default, rename = "containeredits")]
    container_edits: Edits,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Edits {
    mounts: Vec<HostFile>,
    hooks: Vec<HostFile>,
}

#[derive(Deserialize)]
struct HostFile {
    #[serde(alias = "hostpath")]
    path: String,
}

/// /var/run does not outlive a boot, so only a running system's is read.
pub fn read(image: &Image, is_running: bool) -> Evidence<Vec<Spec>> {
    let mut paths = expand(image, "/etc/cdi/*")?;
    if is_running {
        paths.extend(expand(image, "/var/run/cdi/*")?);
    }
    paths.retain(|path| path.ends_with(".yaml") || path.ends_with(".json"));
    let mut specs = Vec::new();
    let mut size = 0;
    let count = Budget::new(MAX_SPECS, "CDI specs for NVIDIA's GPUs");
    for path in paths {
        let text = image
            .read_text_up_to(&path, MAX_CONFIG)?
            .unwrap_or_default();
        size += text.len();
        require_small(&path, size)?;
        if text.contains("nvidia.com/gpu") {
            count.spend(1, &path)?;
            let files = verdict(host_files(image, &path, &text))?;
            specs.push(Spec { path, files });
        }
    }
    Ok(specs)
}

/// Every device may be an alias of one set of edits.
fn options() -> Options {
    serde_saphyr::options! {
        budget: serde_saphyr::budget! {
            max_aliases: MAX_VALUES,
            max_anchors: MAX_VALUES,
            max_merge_keys: MAX_VALUES,
            enforce_alias_anchor_ratio: false,
        },
    }
}

/// The parser's limits are not the runtime's, so a spec that passes one is unknown, and not wrong.
fn fault(path: &str, error: &Error) -> Fault {
    match error.original_error() {
        Error::Budget { .. }
        | Error::AliasReplayLimitExceeded { .. }
        | Error::AliasReplayStackDepthExceeded { .. } => {
            let cause =
                format!("expanded, it has more than {MAX_VALUES} values, 64 MiB or 64 levels");
            Unreadable::new(path, cause).into()
        }
        _ => Rejected::new(path, error.to_string().lines().next().unwrap_or_default()).into(),
    }
}

fn host_files(image: &Image, path: &str, text: &str) -> Result<BTreeMap<String, bool>, Fault> {
    // JSON is YAML too.
    let spec = serde_saphyr::from_str_with_options(text, options())
        .map_err(|error| fault(path, &error))?;
    let file = File::deserialize(folded(spec)).map_err(|error| Rejected::new(path, error))?;
    if file.devices.is_empty() {
        return Err(Rejected::new(path, "it has no devices").into());
    }
    let edits = file
        .devices
        .into_iter()
        .map(|device| device.container_edits);
    let mut files = BTreeMap::new();
    for Edits { mounts, hooks } in edits.chain([file.container_edits]) {
        for HostFile { path } in mounts.into_iter().chain(hooks) {
            if path.starts_with('/') && !is_made_at_boot(&path) {
                let is_there = image.exists(&path)?;
                files.insert(path, is_there);
            }
        }
    }
    Ok(files)
}

/// Go's decoder takes a key in any letter case, and null for a key that is left out.
fn folded(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(folded).collect(),
        Value::Object(members) => members
            .into_iter()
            .filter(|(_, value)| !value.is_null())
            .map(|(key, value)| (key.to_lowercase(), folded(value)))
            .collect(),
        other => other,
    }
}
