//! The hardware that a profile counts on.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::Display;

use super::gpu::{Architecture, Model, Nvlink};
use crate::base::units::Rate;

const GRACE_MANUFACTURER: &str = "NVIDIA";

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Gpus {
    /// The GPU that the driver must fit.
    pub model: Option<Model>,
    /// How the GPUs reach each other, which decides the services that they need.
    pub nvlink: Option<Nvlink>,
    /// The least number that CUDA must list.
    pub count: Option<usize>,
    /// Only these GPUs count, and each must exist. A name is a CUDA ordinal or a PCI address.
    #[serde(default)]
    pub devices: Vec<String>,
}

impl Gpus {
    /// Whether a machine with no GPU fails.
    pub fn are_required(&self) -> bool {
        let wants_gpus = match self.count {
            Some(count) => count > 0,
            None => self.model.is_some() || self.nvlink.is_some_and(|it| it != Nvlink::None),
        };
        wants_gpus || !self.devices.is_empty()
    }

    /// Whether they are on NVSwitches that NVLSM must manage.
    pub fn need_subnet_manager(&self) -> bool {
        let architecture = self.model.map(|model| model.architecture);
        self.nvlink == Some(Nvlink::Nvswitch)
            && architecture.is_some_and(Architecture::has_subnet_manager)
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Cpu {
    /// What SMBIOS gives as the processor's manufacturer, for a bootloader that asks.
    pub manufacturer: Option<String>,
}

impl Cpu {
    /// GRUB compares letter by letter, and takes its other branch for `Nvidia`.
    pub(super) fn respell(&mut self) {
        if let Some(name) = &mut self.manufacturer
            && name.eq_ignore_ascii_case(GRACE_MANUFACTURER)
        {
            *name = GRACE_MANUFACTURER.into();
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Nics {
    /// The least number of fabric ports. Where there are more, the best are judged.
    pub count: Option<usize>,
    /// Only ports of this driver count: `mlx5`, `efa`, `rxe` and so on.
    pub driver: Option<String>,
    /// Only ports of this kind count, which leaves out the Ethernet front end of an InfiniBand
    /// machine.
    pub link_layer: Option<LinkLayer>,
    /// The least rate that each port's link must have come up at.
    pub link: Option<Rate>,
    /// Only these ports count, and each must exist. A name is an RDMA device, an interface or a
    /// PCI address.
    #[serde(default)]
    pub devices: Vec<String>,
    /// Ports cabled back to back, for `two-port` floors. A machine with just two needs none.
    #[serde(default)]
    pub pairs: Vec<[String; 2]>,
    /// The oldest firmware that a port may have, such as `28.41.1000`.
    pub firmware: Option<Firmware>,
    /// The traffic class to measure in: on RoCE, DSCP times four, plus ECN. The default is
    /// `NCCL_IB_TC`, or else 0.
    pub traffic_class: Option<u8>,
    /// The service level to measure in, from 0 to 15. The default is `NCCL_IB_SL`, or else 0.
    pub service_level: Option<ServiceLevel>,
    /// Whether users other than root must be able to open the devices.
    pub ordinary_users: Option<bool>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "u8")]
pub struct ServiceLevel(pub u8);

impl TryFrom<u8> for ServiceLevel {
    type Error = String;

    fn try_from(level: u8) -> Result<Self, String> {
        if level > 15 {
            return Err(format!("a service level must be from 0 to 15, not {level}"));
        }
        Ok(Self(level))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Firmware(pub String);

impl TryFrom<String> for Firmware {
    type Error = String;

    fn try_from(version: String) -> Result<Self, String> {
        if version.split('.').any(|part| part.parse::<u32>().is_err()) {
            return Err(format!(
                "{version:?} is not a firmware version such as 28.41.1000"
            ));
        }
        Ok(Self(version))
    }
}

impl Nics {
    /// Every port that is asked for by name.
    pub fn named(&self) -> impl Iterator<Item = &String> {
        self.devices.iter().chain(self.pairs.iter().flatten())
    }

    /// Whether a machine with no RDMA port fails.
    pub fn are_required(&self) -> bool {
        let wants_ports = match self.count {
            Some(count) => count > 0,
            None => self.link.is_some(),
        };
        wants_ports || self.named().next().is_some()
    }
}

#[derive(
    Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display,
)]
#[serde(rename_all = "lowercase")]
pub enum LinkLayer {
    #[default]
    #[strum(to_string = "InfiniBand")]
    Infiniband,
    Ethernet,
    // What the kernel says of EFA. No profile asks for it.
    #[serde(skip)]
    Unknown,
}
