//! A check is a row of data and a pure function.

use super::Context;
use crate::base::Evidence;
use crate::report::{CheckId, Finding, Stage, Status};

/// An `Err` becomes one `unknown` finding. No findings at all means that nothing asks for the
/// check.
pub type Findings = Evidence<Vec<Finding>>;

/// Most checks judge an image. Those that judge findings or saved reports have another `Run`.
pub struct Check<Run = fn(&Context) -> Findings> {
    pub id: CheckId,
    pub needs: Need,
    /// What holds when the check passes, in one line.
    pub summary: &'static str,
    /// What goes wrong on the node otherwise, and how the check decides.
    pub why: &'static str,
    /// Also the fix of a problem that gives none of its own.
    pub remedy: &'static str,
    pub run: Run,
}

impl<Run> Check<Run> {
    /// The row without its function, so that checks of every kind fit in one list.
    pub fn row(&self) -> Check<()> {
        let Self {
            id,
            needs,
            summary,
            why,
            remedy,
            ..
        } = *self;
        Check {
            id,
            needs,
            summary,
            why,
            remedy,
            run: (),
        }
    }

    /// Makes a finding this check's own.
    pub fn sign(&self, mut finding: Finding) -> Finding {
        finding.check = self.id.to_string();
        if finding.status >= Status::Warn {
            finding.fix.get_or_insert_with(|| self.remedy.into());
        }
        finding
    }
}

/// What a check looks at. That decides which commands and stages run it, and what is gathered for
/// it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Need {
    /// The BOM alone. Only `lint` runs such a check.
    Bom,
    /// The profile alone, likewise.
    Profile,
    /// The waivers, whatever else is judged.
    Waivers,
    /// The disk, the OS, the packages and the list of kernels, which every run on an image reads.
    Inventory,
    /// The files that packages list.
    PackageFiles,
    /// Repositories, their keys and the package manager's settings.
    Repos,
    /// The same, for a check that `lint --online` also runs on the repositories that a build will
    /// use.
    PlannedRepos,
    /// Modules, libraries and boot configuration.
    Drivers,
    /// The same, for a check that makes do with a list of packages too.
    DriversIfAny,
    /// The workload's containers, and the host's GPU driver.
    Containers,
    /// A boot of the disk, and the drivers that its files show.
    Boot,
    /// The live hardware.
    Device,
    /// What GPUDirect-TCPX needs of the running system.
    Tcpx,
    /// The interfaces and CPUs that a workload's settings name.
    Workload,
    /// imgvet's own measurements.
    Bandwidth,
    /// Runs of nccl-tests. Given a log, such a check runs whatever the stages.
    NcclTests,
    /// Logs of perftest and nvbandwidth, likewise.
    BenchLogs,
    /// Saved reports, for `compare` and `fleet`.
    Reports,
}

impl Need {
    pub fn stage(self) -> Option<Stage> {
        use Need::*;
        match self {
            Bom | Profile | Waivers | Inventory | Repos | PlannedRepos | Drivers | DriversIfAny => {
                Some(Stage::Image)
            }
            PackageFiles | Containers => Some(Stage::Image),
            Boot => Some(Stage::Boot),
            Device | Tcpx | Workload => Some(Stage::Device),
            Bandwidth | NcclTests | BenchLogs => Some(Stage::Bandwidth),
            Reports => None,
        }
    }

    /// Whether all that it looks at came with the image.
    pub fn is_of_image(self) -> bool {
        use Need::*;
        matches!(
            self,
            Inventory | PackageFiles | Repos | PlannedRepos | Drivers | DriversIfAny | Containers
        )
    }

    /// Whether it takes the image's files, which a list of packages does not have.
    pub fn takes_files(self) -> bool {
        use Need::*;
        matches!(self, PackageFiles | Repos | PlannedRepos | Drivers)
    }
}
