//! Which checks a request runs.

use miette::bail;

use super::{Request, Subject, table};
use crate::base::text::{glob, nearest};
use crate::report::{CheckId, Run, Stage};
use crate::topics::{Check, Need};

pub struct Selection {
    pub stages: Vec<Stage>,
    /// Whether logs were given, which are held to the image's driver.
    pub judges_logs: bool,
    checks: Vec<Check<()>>,
}

impl Selection {
    /// A pattern of `--only` or `--skip` that matches no check is an error.
    pub fn new(request: &Request) -> miette::Result<Self> {
        let mut stages = request.stages()?;
        let has_containers =
            !request.containers.is_empty() || matches!(request.subject, Subject::Container(_));
        let mut checks: Vec<_> = table::rows()
            .filter(|check| has_containers || check.needs != Need::Containers)
            .filter(|check| applies(check.needs, request, &stages))
            .collect();
        let Run { only, skip, .. } = &request.run;
        for pattern in only {
            if !checks.iter().any(|check| glob(pattern, check.id.name())) {
                bail!("--only {pattern} matches no check: {}", hint(pattern));
            }
        }
        // One command line may skip checks of a stage that only some of its runs have.
        for pattern in skip {
            if !table::names().any(|name| glob(pattern, name)) {
                bail!("--skip {pattern} matches no check: {}", hint(pattern));
            }
        }
        checks.retain(|check| {
            let is_wanted = only.is_empty() || is_among(check.id, only);
            check.id == CheckId::DiskRead || (is_wanted && !is_among(check.id, skip))
        });
        // Last, so that an `--only` for a whole pool is no error on its busy nodes. It is no
        // `--skip`, which a report would show as the user's own choice.
        if request.no_bandwidth {
            stages.retain(|stage| *stage != Stage::Bandwidth);
            checks.retain(|check| applies(check.needs, request, &stages));
        }
        Ok(Self {
            stages,
            judges_logs: !request.logs.is_empty(),
            checks,
        })
    }

    pub fn has(&self, id: CheckId) -> bool {
        self.checks.iter().any(|check| check.id == id)
    }

    pub fn has_checks_in(&self, stage: Stage) -> bool {
        self.checks.iter().any(|it| it.needs.stage() == Some(stage))
    }

    pub fn needs(&self, need: Need) -> bool {
        self.checks.iter().any(|check| check.needs == need)
    }
}

fn is_among(id: CheckId, patterns: &[String]) -> bool {
    patterns.iter().any(|pattern| glob(pattern, id.name()))
}

fn applies(need: Need, request: &Request, stages: &[Stage]) -> bool {
    match (&request.subject, need) {
        (Subject::Bom(_), Need::Bom) => request.run.bom.is_some() || request.run.profile.is_none(),
        (Subject::Bom(_), Need::Profile) => request.run.profile.is_some(),
        (Subject::Bom(_), Need::Waivers) => true,
        (Subject::Bom(plan), Need::PlannedRepos) => plan.is_some(),
        (_, Need::Bom | Need::Profile) => false,
        (_, Need::NcclTests | Need::BenchLogs) if !request.logs.is_empty() => true,
        _ => need.stage().is_some_and(|stage| stages.contains(&stage)),
    }
}

fn hint(pattern: &str) -> String {
    let Some(Check { id, needs, .. }) = table::rows().find(|check| glob(pattern, check.id.name()))
    else {
        return match nearest(pattern, table::names()) {
            Some(id) => format!("did you mean {id}?"),
            None => "`imgvet explain` lists them".into(),
        };
    };
    match needs.stage() {
        _ if needs == Need::Containers => format!("{id} needs --container, and the image stage"),
        Some(stage) if !matches!(needs, Need::Bom | Need::Profile) => {
            format!("{id} is in the {stage} stage, which this run leaves out")
        }
        _ => format!("{id} belongs to `imgvet lint`"),
    }
}
