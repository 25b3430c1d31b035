//! apt and dnf, and their sources, as the checks see either.

use std::fmt::{self, Display};

use super::dnf::DnfSource;
use crate::base::Evidence;
use crate::report::{CheckId, Finding};
use crate::topics::repos::apt::facts::{Apt, SourceState};
use crate::topics::repos::dnf::facts::Rpm;
use crate::topics::repos::facts::Repos;
use crate::topics::{Context, Findings};

#[derive(Clone, Copy)]
pub enum Manager<'a> {
    Apt(&'a Apt),
    /// dnf, tdnf or both.
    Dnf(&'a Rpm),
}

/// An enabled repository. It is shown as the subject of its findings.
#[derive(Clone, Copy)]
pub enum Source<'a> {
    Apt(&'a Apt, &'a SourceState),
    Dnf(DnfSource<'a>),
}

pub fn has_manager(context: &Context) -> Evidence<bool> {
    match &context.facts.repos {
        Repos::Apt(apt) => Ok(apt.as_ref()?.is_some()),
        Repos::Dnf(_) => Ok(true),
    }
}

/// Judges nothing where the image has no package manager. If its files cannot be read, the first
/// check that needs them says so for all.
pub fn with_manager<'a>(
    context: &Context<'a>,
    judge: impl FnOnce(Manager<'a>) -> Findings,
) -> Findings {
    let judged = match &context.facts.repos {
        Repos::Apt(_) => return with_apt(context, |apt| judge(Manager::Apt(apt))),
        Repos::Dnf(Ok(rpm)) => judge(Manager::Dnf(rpm)),
        Repos::Dnf(Err(cause)) => Err(cause.clone()),
    };
    judged.or_else(|cause| {
        let finding = Finding::unreadable(&cause.path, &cause)
            .follows(CheckId::PackagesState, &cause.path)
            .follows(CheckId::SourcesSyntax, &cause.path)
            .follows(CheckId::SourcesUpgrade, &cause.path);
        Ok(vec![finding])
    })
}

/// The same, for a check that only apt has.
pub fn with_apt<'a>(context: &Context<'a>, judge: impl FnOnce(&'a Apt) -> Findings) -> Findings {
    match &context.facts.repos {
        Repos::Apt(Ok(Some(apt))) => judge(apt),
        Repos::Apt(Ok(None)) | Repos::Dnf(_) => Ok(vec![]),
        Repos::Apt(Err(cause)) => Ok(vec![
            Finding::unreadable(&cause.path, cause).follows(CheckId::SourcesSyntax, "*"),
        ]),
    }
}

impl<'a> Manager<'a> {
    pub fn sources(self) -> Vec<Source<'a>> {
        match self {
            Self::Apt(apt) => apt.sources.iter().map(|it| Source::Apt(apt, it)).collect(),
            Self::Dnf(rpm) => DnfSource::all(rpm).map(Source::Dnf).collect(),
        }
    }

    /// At most one finding for each source, so that an unreadable one does not hide the others.
    pub fn each_source(
        self,
        judge: impl Fn(Source<'a>) -> Evidence<Option<Finding>>,
    ) -> Vec<Finding> {
        let sources = self.sources().into_iter();
        sources.filter_map(|it| it.finding(judge(it))).collect()
    }

    pub fn or_pass(self, mut findings: Vec<Finding>, message: impl Display) -> Findings {
        if findings.is_empty() {
            findings.push(Finding::pass(self, message));
        }
        Ok(findings)
    }
}

impl Source<'_> {
    /// `file:line` of its entry.
    pub fn place(self) -> String {
        match self {
            Self::Apt(_, state) => state.source.first().at.to_string(),
            Self::Dnf(source) => source.repo.place.clone(),
        }
    }

    /// What was judged of it, or why that could not be, with its entry as evidence.
    pub fn finding(self, judged: Evidence<Option<Finding>>) -> Option<Finding> {
        let finding = judged.unwrap_or_else(|cause| Some(Finding::unreadable(self, &cause)))?;
        Some(finding.evidence(self.place()))
    }

    /// Whether a pattern of the BOM's means it.
    pub fn matches(self, pattern: &str) -> bool {
        match self {
            Self::Apt(_, state) => state.source.repository().matches(pattern),
            Self::Dnf(source) => source.repo.repository().matches(pattern),
        }
    }

    /// Whether it is inside the image.
    pub fn is_local(self) -> bool {
        match self {
            Self::Apt(_, state) => state.source.first().uri.is_local(),
            Self::Dnf(source) => source.repo.is_local(),
        }
    }

    /// The option or setting, if any, under which it is used whatever its signature.
    pub fn unverified_by(self) -> Option<&'static str> {
        match self {
            Self::Apt(apt, state) => state.source.unverified_by(&apt.config),
            Self::Dnf(source) if source.repo.checks_packages || source.repo.checks_index => None,
            Self::Dnf(_) => Some("gpgcheck is off"),
        }
    }

    /// What becomes of the next update, if `cause` keeps it from using this source.
    pub fn update_fails(self, cause: impl Display) -> Finding {
        let Self::Dnf(DnfSource { manager, repo, .. }) = self else {
            return Finding::fail(self, format!("`apt-get update` will fail: {cause}"));
        };
        if repo.is_optional {
            return Finding::warn(self, format!("{manager} will skip it: {cause}"));
        }
        let message = format!("{manager} will fail to download its metadata: {cause}");
        Finding::fail(self, message)
    }
}

impl Display for Manager<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Apt(_) => f.write_str("apt"),
            Self::Dnf(rpm) => rpm.own().manager.fmt(f),
        }
    }
}

impl Display for Source<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Apt(_, state) => state.source.fmt(f),
            Self::Dnf(source) => f.write_str(&source.repo.id),
        }
    }
}
