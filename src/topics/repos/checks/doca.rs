//! DOCA's repository: the one that an OFED BOM names, and none in an inbox image.

use itertools::Itertools;

use super::manager::{Manager, Source, with_manager};
use super::{apt, dnf, listed};
use crate::base::url::without_credentials;
use crate::base::version::{Scheme, is_ofed_version};
use crate::policy::bom::Stack;
use crate::report::{CheckId, Finding, Status};
use crate::topics::packages::facts::Packages;
use crate::topics::packages::facts::families::is_verbs;
use crate::topics::repos::facts::{Repos, Repository, is_doca};
use crate::topics::{Check, Context, Findings, Need};

pub const DOCA: Check = Check {
    id: CheckId::SourcesDoca,
    needs: Need::Repos,
    summary: "An OFED image has the BOM's DOCA repository, and an inbox image has none that would \
              replace its verbs",
    why: "DOCA ships rdma-core's packages under the distribution's names, with versions such as \
          2507mlnx58 or 2510.0.11 that outrank every inbox one. The next upgrade then mixes the \
          two stacks. A pin or a priority behind the distribution's, an exclude or a lock makes \
          the source harmless.",
    remedy: "remove the DOCA source, or pin its origin below 100 (apt), or give it priority=200 \
             (dnf)",
    run: doca,
};

fn doca(context: &Context) -> Findings {
    let bom = &context.policy.bom;
    if let Some(url) = &bom.doca_repository
        && bom.rdma.stack != Some(Stack::Inbox)
    {
        return Ok(named(
            url,
            &context.facts.repos,
            &context.facts.repositories()?,
        ));
    }
    with_manager(context, |manager| {
        let Some(packages) = context.packages()? else {
            return Ok(vec![]);
        };
        let is_inbox = match bom.rdma.stack {
            Some(stack) => stack == Stack::Inbox,
            None => looks_inbox(packages),
        };
        if !is_inbox {
            return Ok(vec![]);
        }
        let findings = match manager {
            Manager::Apt(apt) => apt::doca::leftovers(context, apt)?,
            Manager::Dnf(rpm) => dnf::doca::leftovers(rpm, packages),
        };
        manager.or_pass(findings, "the inbox image has no DOCA source")
    })
}

fn named(url: &str, repos: &Repos, repositories: &[Repository]) -> Vec<Finding> {
    let url = url.trim_end_matches('/');
    let shown = without_credentials(url);
    let mut required = listed::require(url, repositories);
    if required.status == Status::Fail {
        required = required.fix(match repos {
            Repos::Apt(_) => format!("add `deb [signed-by=KEYRING] {shown}/ ./`"),
            Repos::Dnf(_) => format!("add a .repo file with `baseurl={shown}/` and `enabled=1`"),
        });
    }
    let mut findings = vec![required];
    for other in repositories {
        if other.unusable.is_none() && is_doca(&other.name) && !other.matches(url) {
            let message = "a DOCA source other than the BOM's is enabled, and may outrank it";
            let finding = Finding::warn(&other.name, message)
                .expected(&shown)
                .evidence(&other.place)
                .fix("remove this source");
            findings.push(finding.follows(DOCA.id, &shown));
        }
    }
    findings
}

fn looks_inbox(packages: &Packages) -> bool {
    let scheme = packages.scheme;
    let has_ofed_modules = match scheme {
        Scheme::Debian => packages.get("mlnx-ofed-kernel-dkms").is_some(),
        Scheme::Rpm => packages
            .present()
            .any(|it| it.name.contains("mlnx-ofa_kernel")),
    };
    let verbs = packages.present().filter(|it| is_verbs(scheme, &it.name));
    let verbs = verbs.collect_vec();
    !has_ofed_modules && !verbs.is_empty() && !verbs.iter().any(|it| is_ofed_version(&it.version))
}

/// A DOCA source in an inbox image.
pub struct Leftover<'a> {
    pub source: Source<'a>,
    /// The names of the verbs packages that it would replace.
    pub replaced: String,
    /// Whether a pin may keep it out, which only its index could tell.
    pub may_be_pinned: bool,
    pub address: String,
    pub fix: String,
}

impl Leftover<'_> {
    pub fn judge(self) -> Finding {
        if self.replaced.is_empty() {
            let message = "a DOCA source is enabled, but cannot replace the inbox verbs";
            return Finding::pass(self.source, message).evidence(self.source.place());
        }
        let mut message = format!(
            "a DOCA source is left in an inbox image: its {} outrank the distribution's",
            self.replaced
        );
        if self.may_be_pinned {
            message += ", unless a pin by origin or label is for it; --online tells";
        }
        Finding::fault(!self.may_be_pinned, self.source, message)
            .expected("no DOCA source")
            .found(self.address)
            .evidence(self.source.place())
            .fix(self.fix)
    }
}
