//! DOCA's repository: the one that an OFED BOM names, and none in an inbox image.

use super::{NEEDS, each_source, listed, or_pass, with_apt};
use crate::check::{Check, Context, Outcome};
use crate::model::apt::catalogue::{Catalogue, Offer, Origin};
use crate::model::apt::{Apt, SourceState, watch};
use crate::model::bom::Stack;
use crate::model::finding::Finding;
use crate::model::report::Stage;
use crate::model::repository::{Repository, without_credentials};
use crate::model::text::{list, shell_word};
use crate::model::version::is_ofed_version;

pub const DOCA: Check = Check {
    id: "sources.doca",
    stage: Stage::Image,
    needs: NEEDS,
    summary: "An OFED image has the BOM's DOCA repository, and an inbox image has none that would replace its verbs",
    why: "DOCA ships libibverbs1 and its kin under the distribution's names, with versions such as 2507mlnx58 that \
          outrank every inbox one. The next upgrade then mixes the two stacks. A source that is pinned below the \
          distribution's is harmless.",
    remedy: "remove the DOCA source, or pin its origin below 100",
    run: doca,
};

/// Stands for whatever a DOCA repository serves, where its lists were cleaned.
const ANY_DOCA_VERSION: &str = "2507mlnx58-1";

fn doca(context: &Context) -> Outcome {
    let bom = &context.policy.bom;
    if let Some(url) = bom.doca_repository.as_ref().filter(|_| bom.rdma.stack != Some(Stack::Inbox)) {
        return Ok(named(url, context.facts.repositories.as_ref()?));
    }
    with_apt(context, |apt| {
        let Some(packages) = context.packages()? else { return Ok(vec![]) };
        let verbs = || packages.present().filter(|package| watch::is_verbs(&package.name));
        let looks_inbox = verbs().next().is_some() && !verbs().any(|package| is_ofed_version(&package.version));
        match bom.rdma.stack {
            Some(Stack::Inbox) => left_behind(apt),
            None if looks_inbox && packages.get("mlnx-ofed-kernel-dkms").is_none() => left_behind(apt),
            _ => Ok(vec![]),
        }
    })
}

pub fn is_doca(url: &str) -> bool {
    let url = url.to_ascii_lowercase();
    url.split(['/', ' ']).any(|part| part == "doca" || part.starts_with("doca-") || part.starts_with("mlnx_ofed"))
}

fn named(url: &str, repositories: &[Repository]) -> Vec<Finding> {
    let url = url.trim_end_matches('/');
    let shown = without_credentials(url);
    let required = listed::require(url, repositories).fix(format!("add `deb [signed-by=KEYRING] {shown}/ ./`"));
    let required = Finding { fix: required.fix.filter(|_| required.expected.is_some()), ..required };
    let others = repositories.iter().filter(|it| it.unusable.is_none() && is_doca(&it.name) && !it.matches(url));
    let rival = |other: &Repository| {
        Finding::warn(&other.name, "a DOCA source other than the BOM's is enabled, and may outrank it")
            .expected(&shown)
            .evidence(&other.place)
            .fix("remove this source")
            .follows(DOCA.id, &shown)
    };
    [required].into_iter().chain(others.map(rival)).collect()
}

fn left_behind(apt: &Apt) -> Outcome {
    // Which source is DOCA's can be told with no lists, so unreadable ones do not hide it.
    let unread = Catalogue { origins: vec![Origin::installed()], ..Catalogue::default() };
    let catalogue = apt.catalogue.as_ref().unwrap_or(&unread);
    let mut verbs: Vec<_> = catalogue.installed.iter().filter(|it| watch::is_verbs(&it.name)).cloned().collect();
    if verbs.is_empty() {
        let (version, architecture) = ("0".into(), apt.native().into());
        verbs.push(Offer {
            name: "libibverbs1".into(),
            source_name: "rdma-core".into(),
            version,
            architecture,
            ..Offer::default()
        });
    }
    let findings = each_source(apt, |state @ &SourceState { ref source, position, .. }| {
        let offered = |verb: &Offer| {
            let from_here = |it: &&Offer| catalogue.source_of(it) == Some(position) && is_ofed_version(&it.version);
            let offers = catalogue.offers_of(&verb.name).iter().filter(from_here);
            offers
                .filter_map(|offer| Some((catalogue.origins.get(offer.origin)?.clone(), offer.version.as_str())))
                .collect()
        };
        let has_ofed_verbs = verbs.iter().map(offered).any(|offers: Vec<_>| !offers.is_empty());
        if !has_ofed_verbs && (!is_doca(&source.to_string()) || state.unusable(&apt.architectures).is_some()) {
            return Ok(None);
        }
        let release = state.index().ok().flatten().map(|index| index.release.clone()).unwrap_or_default();
        let supposed = vec![(Origin::new(position, &source.first().uri.host, &release), ANY_DOCA_VERSION)];
        let is_taken = |verb: &&Offer| {
            let offers = if has_ofed_verbs { offered(verb) } else { supposed.clone() };
            offers.iter().any(|(origin, version)| apt.would_take(catalogue, verb, origin, version))
        };
        let taken = list(verbs.iter().filter(is_taken).map(|verb| &verb.name));
        Ok(Some(match taken.is_empty() {
            true => Finding::pass(source, "a DOCA source is enabled, but pins or holds keep the inbox verbs"),
            false => {
                let message =
                    format!("a DOCA source is left in an inbox image: its {taken} outrank the distribution's");
                Finding::fail(source, message)
                    .expected("no DOCA source")
                    .found(source)
                    .fix(format!("remove it from {}, or pin its origin below 100", shell_word(&source.first().at.path)))
            }
        }))
    })?;
    match &apt.catalogue {
        Err(cause) if findings.is_empty() => Err(cause.clone()),
        _ => or_pass(findings, "the inbox image has no DOCA source"),
    }
}
