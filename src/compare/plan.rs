//! A BOM as one side of a comparison, before anything is built.

use std::path::{Path, PathBuf};

use miette::bail;

use super::Side;
use super::targets::is_image;
use crate::base::text::shell_word;
use crate::base::version::{Scheme, upstream};
use crate::engine::{self, Subject, Terms};
use crate::policy::bom::{Bom, Stack};
use crate::policy::load;
use crate::policy::requirement::Requirement;
use crate::report::inventory::Inventory;
use crate::report::{Capability, Report, Status};
use crate::topics::packages::facts::families::{RDMA_CORE, is_driver};

pub struct Plan {
    pub bom: Bom,
    /// What the profile and `--require` ask for.
    pub also_required: Vec<Capability>,
    /// The report of each `--container`, checked alone.
    pub containers: Vec<Report>,
    /// The command that checks the image once it is built.
    pub command: String,
}

/// `bom` is the one among the paths that is known to be a BOM.
pub fn sides(
    bom: &Path,
    baseline: &[PathBuf],
    candidate: &[PathBuf],
    terms: &Terms,
) -> miette::Result<[Side; 2]> {
    let (before, after) = match (baseline, candidate) {
        ([before], [after]) if !is_image(before) && !is_image(after) => (before, after),
        _ => bail!(
            "{} is a BOM, which compares only with one other BOM: to hold images to it, use --bom",
            bom.display()
        ),
    };
    if terms.bom.is_some() {
        bail!("--bom is for images, and the sides are BOMs");
    }
    let baseline = side("baseline", before, terms)?;
    let mut candidate = side("candidate", after, terms)?;
    if let Some(plan) = &mut candidate.plan {
        plan.add_containers(terms)?;
    }
    Ok([baseline, candidate])
}

/// The side's findings are the problems that `lint` finds.
fn side(role: &str, path: &Path, terms: &Terms) -> miette::Result<Side> {
    let (bom, file) = load::bom(path)?;
    let mut request = terms.request(Subject::Bom(None));
    request.policy.bom = bom.clone();
    let by_profile = request.policy.profile.capabilities.clone();
    let mut report = engine::run(request)?;
    report.findings.retain(|it| it.own_status() > Status::Pass);
    let plan = Plan {
        bom,
        also_required: by_profile.union(&terms.require).copied().collect(),
        containers: Vec::new(),
        command: format!(
            "imgvet check IMAGE --bom {}{}",
            shell_word(&file.path),
            terms.profile_flag()
        ),
    };
    report.inventory = plan.inventory();
    let mut side = Side::new(role, vec![(file, report)])?;
    side.plan = Some(plan);
    Ok(side)
}

impl Plan {
    fn add_containers(&mut self, terms: &Terms) -> miette::Result<()> {
        for path in &terms.containers {
            let report = engine::run(terms.request(Subject::Container(path.clone())))?;
            for container in &report.containers {
                self.command += &format!(" --container {}", shell_word(&container.name));
            }
            self.containers.push(report);
        }
        Ok(())
    }

    pub fn requires(&self, capability: Capability) -> bool {
        self.bom.capabilities.contains(&capability) || self.also_required.contains(&capability)
    }

    pub fn stack(&self) -> Option<Stack> {
        let has_ofed = self.bom.packages.contains_key("doca-ofed");
        self.bom.rdma.stack.or(has_ofed.then_some(Stack::Ofed))
    }

    pub fn kernel_pin(&self) -> Option<&str> {
        self.bom.kernel.as_ref()?.pin.as_deref()
    }

    /// The first package that states the driver's version.
    pub fn driver(&self) -> Option<(&String, &Requirement)> {
        self.bom.packages.iter().find(|(name, wanted)| {
            let written = wanted.to_string();
            let version = written.trim_start_matches(|c: char| !c.is_ascii_digit());
            is_driver(Scheme::Debian, name, version)
        })
    }

    /// The first package that states rdma-core's version.
    pub fn rdma_core(&self) -> Option<(&String, &Requirement)> {
        let mut packages = self.bom.packages.iter();
        packages
            .find(|(name, wanted)| RDMA_CORE.contains(&name.as_str()) && wanted.to_string() != "*")
    }

    /// Such as `ubuntu 24.04`. AgentBaker's BOMs have it only in the URL of DOCA's repository.
    pub fn os(&self) -> Option<String> {
        if let (Some(id), Some(version)) = (&self.bom.os.id, &self.bom.os.version) {
            return Some(format!("{} {version}", id.to_lowercase()));
        }
        let url = self.bom.doca_repository.as_ref()?;
        let found = regex::regex!(r"/(ubuntu|debian)([0-9.]+)/").captures(url)?;
        Some(format!("{} {}", &found[1], &found[2]))
    }

    fn inventory(&self) -> Inventory {
        let bom = &self.bom;
        let kernel = bom.kernel.as_ref().map(|spec| {
            let package = spec.package.as_deref().unwrap_or("kernel");
            match (&spec.pin, &spec.min) {
                (Some(pin), _) => format!("{package} {pin}"),
                (None, Some(min)) => format!("{package}, floating from {min}"),
                (None, None) => format!("{package}, floating"),
            }
        });
        let driver = self.driver().map(|(_, wanted)| match wanted.exact() {
            Some(version) => upstream(version).into(),
            None => wanted.to_string(),
        });
        let packages = bom.packages.iter();
        Inventory {
            os: bom.os.id.as_ref().and(self.os()),
            arch: bom.os.arch.clone(),
            kernel,
            stack: self.stack().map(|it| it.to_string().to_lowercase()),
            driver,
            packages: Some(
                packages
                    .map(|(name, it)| (name.clone(), it.to_string()))
                    .collect(),
            ),
            ..Inventory::default()
        }
    }
}
