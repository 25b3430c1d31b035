//! Reads an image's files into facts. Nothing here runs a program from the image.

pub mod apt;
mod dpkg;
mod kernels;
mod listing;
mod openpgp;
mod os;
mod rpm;

use std::collections::BTreeSet;

use crate::image::target::Target;
use crate::model::facts::{Facts, Need};
use crate::model::policy::Policy;

pub fn facts(target: &Target, policy: &Policy, needs: &BTreeSet<Need>) -> Facts {
    if let Some(listing) = &target.listing {
        return listing::facts(listing);
    }
    let image = &target.image;
    let mut facts = Facts::new(target.kind);
    facts.disk = target.disk.clone();
    facts.os = os::read(image);
    facts.packages = dpkg::read(image);
    rpm::read(image, policy, needs.contains(&Need::Sources), &mut facts);
    facts.kernels = kernels::read(image, facts.packages.as_ref().ok().and_then(Option::as_ref));
    if needs.contains(&Need::Sources) && facts.rpm.is_none() {
        facts.apt = apt::read(image, policy, facts.packages.as_ref().ok().and_then(Option::as_ref));
        let apt = facts.apt.as_ref().map_err(Into::into);
        facts.repositories = apt.map(|apt| apt.iter().flat_map(|apt| apt.repositories()).collect());
    }
    facts
}
