//! Everything that a run is asked to hold the target to.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::bom::{Bom, BootSpec};
use super::capability::Capability;
use super::profile::Profile;
use super::report::Stage;

#[derive(Debug, Default)]
pub struct Policy {
    /// Empty when none was given.
    pub bom: Bom,
    /// Empty when none was given.
    pub profile: Profile,
    /// `--require`
    pub require: BTreeSet<Capability>,
    /// `--kernel`
    pub kernel: Option<String>,
    /// `--stage`. A stage named there may not come up empty.
    pub named_stages: Vec<Stage>,
    /// `--online`
    pub online: bool,
    /// `--nccl-env`
    pub nccl_env: Vec<super::nccl_env::Workload>,
    pub now: Timestamp,
}

impl Policy {
    /// Whether the BOM, the profile or the command line asks for a capability.
    pub fn asks_for(&self, capability: Capability) -> bool {
        [&self.bom.capabilities, &self.profile.capabilities, &self.require].iter().any(|set| set.contains(&capability))
    }

    /// The BOM's boot requirements and the profile's. Both must hold.
    pub fn boot(&self) -> [&BootSpec; 2] {
        [&self.bom.boot, &self.profile.boot]
    }

    /// Whether anything says that the target must have a kernel.
    pub fn names_a_kernel(&self) -> bool {
        self.kernel.is_some() || self.bom.kernel.is_some() || self.profile.kernel.flavour.is_some()
    }
}
