//! Whether the versions that the BOM asks for can still be installed.

use super::index::INDEX;
use super::keys::{KEYRING, SIGNATURE};
use super::{NEEDS, with_apt};
use crate::check::{Check, Context, Outcome};
use crate::model::apt::Apt;
use crate::model::apt::catalogue::{Catalogue, Offer};
use crate::model::finding::Finding;
use crate::model::os::canonical_arch;
use crate::model::report::Stage;
use crate::model::requirement::Requirement;
use crate::model::text::list;
use crate::model::version::Scheme;

pub const SERVED: Check = Check {
    id: "sources.served",
    stage: Stage::Image,
    needs: NEEDS,
    summary: "Each version that the BOM pins is still served by a repository",
    why: "Repositories drop old versions, and the next build then fails with \"Version ... was not found\". It needs \
          `--online`. While any repository is unread, a version that was not found is unknown.",
    remedy: "pin a version that is served, or add the repository or snapshot that has this one",
    run: served,
};

fn served(context: &Context) -> Outcome {
    let bom = &context.policy.bom;
    let kernel = bom.kernel.as_ref().and_then(|it| Some((it.package.clone()?, it.pin.as_ref()?.parse().ok()?)));
    let stated = bom.packages.clone().into_iter().filter(|(_, wanted)| wanted.to_string() != "*");
    let pins: Vec<(String, Requirement)> = stated.chain(kernel).collect();
    if pins.is_empty() {
        return Ok(vec![]);
    }
    with_apt(context, |apt| {
        if !context.policy.online {
            return Ok(vec![Finding::skip(
                "apt",
                "no server was asked; --online looks for each version that the BOM pins",
            )]);
        }
        let catalogue = apt.catalogue.as_ref()?;
        let judge = |(name, wanted): &(String, Requirement)| {
            judge(apt, catalogue, name, wanted).evidence_from(bom.places.get(name))
        };
        Ok(pins.iter().map(judge).collect())
    })
}

fn judge(apt: &Apt, catalogue: &Catalogue, name: &str, wanted: &Requirement) -> Finding {
    let (bare, architecture) = name.split_once(':').map_or((name, None), |(name, it)| (name, Some(canonical_arch(it))));
    let state = |offer: &Offer| apt.sources.get(catalogue.source_of(offer)?).filter(|state| state.is_current());
    let suits = |offer: &&Offer| match architecture.as_deref() {
        Some("any") => true,
        Some(architecture) => offer.architecture == architecture,
        None => offer.architecture == apt.native() || apt.is_partial,
    };
    let offers = catalogue.offers_of(bare).iter().filter(suits);
    let mut offers: Vec<_> = offers.filter_map(|offer| Some((offer.version.as_str(), &state(offer)?.source))).collect();
    offers.sort_by(|(a, _), (b, _)| Scheme::Debian.compare(b, a));
    offers.dedup_by_key(|(version, _)| *version);
    if let Some((version, source)) = offers.iter().find(|(version, _)| wanted.allows(Scheme::Debian, version)) {
        return Finding::pass(name, format!("{version} is served by {source}"));
    }
    let unread = list(apt.sources.iter().filter(|state| !state.is_current()).map(|state| &state.source));
    let finding = if !unread.is_empty() {
        let finding = Finding::unknown(name, format!("{wanted} was not found, but {unread} could not be read"));
        [INDEX.id, KEYRING.id, SIGNATURE.id].into_iter().fold(finding, |finding, check| finding.follows(check, "*"))
    } else if !offers.is_empty() {
        Finding::fail(name, format!("{name} {wanted} is no longer served")).found(list(offers.iter().map(|(it, _)| it)))
    } else if apt.is_partial {
        Finding::unknown(name, format!("none of the repositories that are known here has {name}"))
            .fix("name the build's other repositories with --source, or its base image with --base")
    } else {
        Finding::fail(name, format!("no source of the image serves {name}")).found("no version")
    };
    finding.expected(wanted)
}
