//! The table of GPU models, and what each asks of its driver.
//!
//! `least_driver` is the first data centre release of NVIDIA/open-gpu-kernel-modules to list the
//! model's PCI id, in README.md or g_nv_name_released.h, unless the row has a note. Volta's last
//! branch is from NVIDIA's "CUDA Toolkit, Driver, and Architecture Matrix". The firmware is from
//! nv-firmware.h.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use self::Architecture::{Ada, Ampere, Blackwell, Hopper, Turing, Volta};
use self::Modules::{Open, Proprietary};
use self::Nvlink::{MultiNode, Nvswitch};
use crate::base::text::written_as_string;

const TU10X: Option<&str> = Some("gsp_tu10x.bin");
const GA10X: Option<&str> = Some("gsp_ga10x.bin");

#[rustfmt::skip]
pub const MODELS: &[Model] = &[
    //    name     architecture  least driver  only modules       firmware  widest NVLink
    // These four predate that source. They have the branch that came with the first CUDA for their
    // chip, by the toolkit's release notes: 9.0, 10.0, 11.1 and 11.0.
    model("V100",  Volta,        "384",        Some(Proprietary), None,     Nvswitch),
    model("T4",    Turing,       "410",        None,              TU10X,    Nvlink::None),
    model("A10",   Ampere,       "455",        None,              GA10X,    Nvlink::None),
    model("A100",  Ampere,       "450",        None,              TU10X,    Nvswitch),

    model("H100",  Hopper,       "520.56.06",  None,              GA10X,    Nvswitch),
    model("L4",    Ada,          "525.78.01",  None,              GA10X,    Nvlink::None),
    model("L40S",  Ada,          "535.104.05", None,              GA10X,    Nvlink::None),
    model("GH200", Hopper,       "535.129.03", Some(Open),        GA10X,    MultiNode),
    // Listed from 550.90.07 on. But it is H100's chip, the driver binds to ids that it does not
    // list, and users report it at work on this release, on 535.274 and on 550.54.15.
    model("H200",  Hopper,       "535.247.01", None,              GA10X,    Nvswitch),
    model("B200",  Blackwell,    "570.86.15",  Some(Open),        GA10X,    Nvswitch),
    model("GB200", Blackwell,    "570.124.04", Some(Open),        GA10X,    MultiNode),
    model("B300",  Blackwell,    "580.82.07",  Some(Open),        GA10X,    Nvswitch),
    model("GB300", Blackwell,    "580.82.07",  Some(Open),        GA10X,    MultiNode),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Model {
    pub name: &'static str,
    pub architecture: Architecture,
    pub least_driver: &'static str,
    /// `None` if both kinds drive it.
    pub only_modules: Option<Modules>,
    /// Its GSP firmware, by the name that it has from driver 530 on.
    pub firmware: Option<&'static str>,
    /// The widest that a machine with it has.
    pub nvlink: Nvlink,
}

impl Model {
    /// Whether it is joined to a Grace CPU, as all are whose NVLink leaves the node.
    pub fn is_grace(self) -> bool {
        self.nvlink == MultiNode
    }
}

const fn model(
    name: &'static str,
    architecture: Architecture,
    least_driver: &'static str,
    only_modules: Option<Modules>,
    firmware: Option<&'static str>,
    nvlink: Nvlink,
) -> Model {
    Model {
        name,
        architecture,
        least_driver,
        only_modules,
        firmware,
        nvlink,
    }
}

/// Oldest first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display)]
pub enum Architecture {
    Volta,
    Turing,
    Ampere,
    Ada,
    Hopper,
    Blackwell,
}

impl Architecture {
    /// The last driver branch for it, once NVIDIA has dropped it.
    pub fn last_branch(self) -> Option<u32> {
        (self == Volta).then_some(580)
    }

    /// The last major version of CUDA for it, likewise.
    pub fn last_cuda(self) -> Option<u32> {
        (self == Volta).then_some(12)
    }

    /// Whether its NVSwitches are managed over InfiniBand, by NVLSM.
    pub fn has_subnet_manager(self) -> bool {
        self >= Blackwell
    }
}

/// The two kinds of NVIDIA's kernel modules.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Display)]
#[strum(serialize_all = "lowercase")]
pub enum Modules {
    Open,
    Proprietary,
}

impl Modules {
    pub fn by_licence(is_gpl_compatible: bool) -> Self {
        if is_gpl_compatible { Open } else { Proprietary }
    }
}

/// How a machine's GPUs reach each other.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Nvlink {
    /// Over PCIe alone.
    None,
    /// By links from GPU to GPU, which need no service.
    Direct,
    /// Through switches on the board, which need fabric manager.
    Nvswitch,
    /// Through the rack's switches, to other nodes too, which needs IMEX.
    MultiNode,
}

/// Where a node's GPU driver comes from.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema, clap::ValueEnum,
)]
#[serde(rename_all = "snake_case")]
pub enum DriverSource {
    /// The image has it
    #[value(alias = "in_image")]
    InImage,
    /// An installer brings it when the node first starts
    #[value(alias = "at_boot")]
    AtBoot,
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.name)
    }
}

impl FromStr for Model {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        match MODELS.iter().find(|it| it.name.eq_ignore_ascii_case(name)) {
            Some(model) => Ok(*model),
            None => {
                let known = MODELS.iter().join(", ");
                Err(format!("unknown GPU {name:?}: expected one of {known}"))
            }
        }
    }
}

written_as_string!(Model);

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::Policy;
    use crate::policy::bom::Bom;
    use crate::policy::profile::Profile;

    fn profile(gpus: &str) -> miette::Result<Profile> {
        let text = format!(r#"{{ "schema": 1, "gpus": {gpus} }}"#);
        Profile::parse("profile", text.as_bytes())
    }

    #[test]
    fn a_model_is_named_in_any_case_and_is_inherited() {
        let parent = profile(r#"{ "model": "gb300", "nvlink": "multi_node" }"#).unwrap();
        let child = profile(r#"{ "count": 2 }"#).unwrap().over(&parent).unwrap();
        assert_eq!(child.gpus.model.unwrap().name, "GB300");
        assert_eq!(child.gpus.nvlink, Some(Nvlink::MultiNode));
    }

    #[test]
    fn an_unknown_model_is_refused_with_the_known_ones() {
        let error = profile(r#"{ "model": "H1000" }"#).unwrap_err().to_string();
        assert!(
            error.contains("H1000") && error.contains("H100, "),
            "{error}"
        );
    }

    #[test]
    fn the_flag_outranks_the_bom_on_where_the_driver_comes_from() {
        let text = br#"{ "schema": 1, "gpu": { "driver": "at_boot" } }"#;
        let mut policy = Policy::default();
        assert!(!policy.driver_comes_at_boot());
        policy.bom = Bom::parse("bom", text).unwrap();
        assert!(policy.driver_comes_at_boot());
        policy.gpu_driver = Some(DriverSource::InImage);
        assert!(!policy.driver_comes_at_boot());
    }
}
