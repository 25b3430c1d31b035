//! Pure functions from a policy and facts to findings, listed in one table.

mod disk;
mod drivers;
mod inventory;
mod kernel;
mod lint;
mod live;
mod nccl_tests;
mod os;
mod packages;
mod rpm;
mod run;
mod soft_roce;
mod sources;
mod tcpx;
mod waivers;

pub use rpm::variant as rpm_variant;
pub use run::{judge, select, select_lint, select_with_logs};

use crate::model::capability::Capability;
use crate::model::evidence::Evidence;
use crate::model::facts::{Facts, Need};
use crate::model::finding::Finding;
use crate::model::packages::Packages;
use crate::model::policy::Policy;
use crate::model::report::Stage;
use crate::model::target_kernel::{self, Choice};

/// Every check, causes before what follows from them.
const TABLE: &[&[Check]] = &[
    // One area a line.
    disk::CHECKS,
    os::CHECKS,
    packages::CHECKS,
    kernel::CHECKS,
    drivers::boot::CHECKS,
    drivers::dkms::CHECKS,
    packages::STATE,
    drivers::index::CHECKS,
    drivers::stack::CHECKS,
    drivers::modules::CHECKS,
    drivers::signature::CHECKS,
    drivers::startup::CHECKS,
    drivers::peermem::CHECKS,
    drivers::initramfs::CHECKS,
    drivers::services::CHECKS,
    drivers::nvidia::CHECKS,
    drivers::verbs::CHECKS,
    drivers::capability::CHECKS,
    soft_roce::CHECKS,
    sources::CHECKS,
    lint::CHECKS,
    live::NICS,
    live::GPUS,
    live::MACHINE,
    live::ACCESS,
    live::PCI,
    live::GPUDIRECT,
    tcpx::CHECKS,
    tcpx::WORKLOAD,
    live::BANDWIDTH,
    nccl_tests::CHECKS,
    waivers::CHECKS,
];

pub fn all() -> impl Iterator<Item = &'static Check> {
    TABLE.iter().copied().flatten()
}

/// An `Err` becomes one `unknown` finding. No findings at all means that nothing asks for the check.
pub type Outcome = Evidence<Vec<Finding>>;

pub struct Check {
    /// `area.name`, the same in code, tests, docs and waivers.
    pub id: &'static str,
    pub stage: Stage,
    /// Empty for a check that a list of packages is enough for.
    pub needs: &'static [Need],
    /// What holds when the check passes, in one line.
    pub summary: &'static str,
    /// What goes wrong on the node otherwise, and how the check decides.
    pub why: &'static str,
    /// Also the fix of a finding that gives none of its own.
    pub remedy: &'static str,
    pub run: fn(&Context) -> Outcome,
}

pub struct Context<'a> {
    pub policy: &'a Policy,
    pub facts: &'a Facts,
    pub target: Evidence<Choice>,
}

impl<'a> Context<'a> {
    pub fn new(policy: &'a Policy, facts: &'a Facts) -> Self {
        Self { policy, facts, target: target_kernel::choose(policy, facts) }
    }

    pub fn packages(&self) -> Evidence<Option<&'a Packages>> {
        Ok(self.facts.packages.as_ref()?.as_ref())
    }

    /// The target kernel's release, if it is installed.
    pub fn target_release(&self) -> Evidence<Option<&str>> {
        Ok(self.target.as_ref()?.release())
    }

    /// The target kernel, if it is not this release.
    pub fn other_kernel_than(&self, running: &str) -> Option<&str> {
        match &self.target {
            Ok(Choice::Chosen { release, .. }) => Some(release.as_str()).filter(|release| *release != running),
            Ok(Choice::Missing { wanted }) => Some(wanted.as_str()).filter(|wanted| *wanted != running),
            Err(_) if self.policy.names_a_kernel() => Some("which could not be found out"),
            _ => None,
        }
    }

    /// Whether a capability is asked for, or is peermem on an image that loads it at boot.
    pub fn requires(&self, capability: Capability) -> bool {
        self.policy.asks_for(capability) || (capability == Capability::Peermem && drivers::loads_peermem(self))
    }
}
