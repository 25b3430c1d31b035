//! Reads an image's files into facts. Nothing here runs a program from the image.

mod dpkg;
mod kernels;
mod listing;
mod os;

use std::collections::BTreeSet;

use crate::image::target::Target;
use crate::model::facts::{Facts, Need};
use crate::model::policy::Policy;

pub fn facts(target: &Target, _policy: &Policy, _needs: &BTreeSet<Need>) -> Facts {
    if let Some(listing) = &target.listing {
        return listing::facts(listing);
    }
    let image = &target.image;
    let mut facts = Facts::new(target.kind);
    facts.disk = target.disk.clone();
    facts.os = os::read(image);
    facts.packages = dpkg::read(image);
    facts.kernels = kernels::read(image, facts.packages.as_ref().ok().and_then(Option::as_ref));
    facts
}
