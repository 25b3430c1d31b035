//! A profile: what a kind of machine must have and deliver.
//!
//! Every field is an `Option` or a collection, so that a profile that extends another can omit it.

use std::collections::BTreeSet;
use std::str::FromStr;

use itertools::chain;
use schemars::{JsonSchema, Schema, schema_for};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::bom::{Bom, BootSpec};
use super::floor::{self, Floor};
use super::hardware::{Cpu, Gpus, Nics};
use super::nccl::{NcclFloor, NcclSpec};
use super::tcpx::TcpxSpec;
use crate::base::document::Document;
use crate::base::text::{glob, written_as_string};
use crate::base::units::Size;
use crate::report::Capability;

pub const SCHEMA: u32 = 1;

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Profile {
    /// The version of this format: 1.
    pub schema: u32,
    pub name: Option<String>,
    pub description: Option<String>,
    /// A semver range that imgvet's own version must be in.
    pub requires: Option<String>,
    /// A built-in profile's name, or a file's path relative to this one.
    pub extends: Option<String>,
    /// The architecture that the machine runs.
    pub arch: Option<String>,
    #[serde(default)]
    pub cpu: Cpu,
    #[serde(default)]
    pub disk: DiskSpec,
    #[serde(default)]
    pub kernel: KernelFlavour,
    #[serde(default)]
    pub capabilities: BTreeSet<Capability>,
    #[serde(default)]
    pub boot: BootSpec,
    #[serde(default)]
    pub nccl: NcclSpec,
    /// Whether the machine enforces module signatures.
    pub secure_boot: Option<bool>,
    /// The least locked memory that logins and services must get: a size, or `unlimited`.
    pub memlock: Option<Memlock>,
    #[serde(default)]
    pub gpus: Gpus,
    #[serde(default)]
    pub nics: Nics,
    /// What the bandwidth stage measures, and the figures that it must reach.
    #[serde(default)]
    pub floors: Vec<Floor>,
    /// For a machine that uses GPUDirect-TCPX in place of RDMA.
    pub tcpx: Option<TcpxSpec>,
}

/// A profile's `disk`.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct DiskSpec {
    /// The container that a disk must come in.
    pub format: Option<DiskFormat>,
    /// Whether a disk must have a bootloader.
    pub bootable: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum DiskFormat {
    /// A fixed VHD with a valid footer and a size in whole MiB.
    AzureVhd,
    /// Any container, with a warning for a VHD or VHDX that Azure would refuse.
    AzureIfVhd,
    /// Overrides the format of the profile that this one extends.
    Any,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct KernelFlavour {
    /// A glob on the kernel release, such as `*-azure`.
    pub flavour: Option<String>,
}

impl KernelFlavour {
    /// In any letter case. With no flavour, every release fits.
    pub fn fits(&self, release: &str) -> bool {
        let pattern = self.flavour.as_deref().unwrap_or("*");
        glob(&pattern.to_lowercase(), &release.to_lowercase())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
pub enum Memlock {
    #[strum(transparent)]
    Bytes(Size),
    #[strum(to_string = "unlimited")]
    Unlimited,
}

impl FromStr for Memlock {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.eq_ignore_ascii_case("unlimited") {
            return Ok(Self::Unlimited);
        }
        text.parse().map(Self::Bytes)
    }
}

written_as_string!(Memlock);

impl Profile {
    pub fn parse(name: &str, bytes: &[u8]) -> miette::Result<Self> {
        let document = Document::new(name, bytes)?;
        document.require_compatible(SCHEMA)?;
        let mut profile: Self = document.read()?;
        floor::validate(&profile.floors, &document)?;
        profile.nccl.validate(&document)?;
        profile.respell();
        Ok(profile)
    }

    /// Gives names the letter case in which the kernel, the firmware and NCCL have them.
    fn respell(&mut self) {
        let tcpx_driver = self.tcpx.as_mut().and_then(|it| it.nic_driver.as_mut());
        for driver in chain(&mut self.nics.driver, tcpx_driver) {
            driver.make_ascii_lowercase();
        }
        self.cpu.respell();
        self.nccl.floors.iter_mut().for_each(NcclFloor::respell);
    }

    /// Whether a file has keys that only a profile has, and none that only a BOM has.
    pub fn recognises(document: &Document) -> bool {
        let ours = top_level_keys(&schema_for!(Self));
        let boms = top_level_keys(&schema_for!(Bom));
        let keys: BTreeSet<_> = document.keys().map(|key| key.replace('-', "_")).collect();
        let has_own = ours.difference(&boms).any(|key| keys.contains(key));
        let has_other = boms.difference(&ours).any(|key| keys.contains(key));
        (has_own || document.place("kernel/flavour").is_some()) && !has_other
    }

    /// False for the empty one that stands in for none.
    pub fn is_given(&self) -> bool {
        self.schema != 0
    }

    /// The driver of the machine's RDMA NICs.
    pub fn nic_driver(&self) -> &str {
        self.nics.driver.as_deref().unwrap_or("mlx5")
    }

    /// Whether CUDA must start on the host itself. A TCPX host only keeps libcuda for its Pods.
    pub fn needs_host_cuda(&self) -> bool {
        self.gpus.are_required() && self.tcpx.is_none()
    }

    /// This profile laid over the one that it extends.
    pub fn over(&self, parent: &Self) -> serde_json::Result<Self> {
        let mut merged = serde_json::to_value(Self {
            name: None,
            description: None,
            ..parent.clone()
        })?;
        merge(&mut merged, serde_json::to_value(self)?);
        serde_json::from_value(merged)
    }
}

fn top_level_keys(schema: &Schema) -> BTreeSet<String> {
    let properties = schema.get("properties").and_then(Value::as_object);
    properties
        .into_iter()
        .flat_map(|it| it.keys().cloned())
        .collect()
}

/// Values replace, objects merge and lists add up. A floor replaces the one with the same method.
fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (_, Value::Null) => {}
        (Value::Object(base), Value::Object(over)) => {
            for (key, value) in over {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (Value::Array(base), Value::Array(over)) => {
            let replaced: Vec<_> = over.iter().map(identity).collect();
            base.retain(|item| !replaced.contains(&identity(item)));
            base.extend(over);
        }
        (base, over) => *base = over,
    }
}

/// An item of a list without its limits: for a floor, its method.
fn identity(item: &Value) -> Value {
    let mut item = item.clone();
    if let Value::Object(members) = &mut item {
        members.retain(|key, _| !matches!(key.as_str(), "min" | "max" | "advisory" | "source"));
    }
    item
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nccls_names_get_the_letter_case_that_it_reads() {
        let json = br#"{"schema": 1, "nccl": {"floors": [
            {"collective": "All_Reduce", "env": {"nccl_algo": "Ring", "http_proxy": "a"}}]}}"#;
        let floor = &Profile::parse("p", json).unwrap().nccl.floors[0];
        assert_eq!(floor.collective, "all_reduce");
        assert_eq!(
            Vec::from_iter(floor.env.keys()),
            ["NCCL_ALGO", "http_proxy"]
        );
    }
}
