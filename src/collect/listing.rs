//! The facts that a list of packages holds.

use super::os;
use crate::model::facts::Facts;
use crate::model::kernel;
use crate::model::listing::Listing;
use crate::model::report::TargetKind;

pub fn facts(listing: &Listing) -> Facts {
    let packages = &listing.packages;
    Facts {
        os: listing.os_release.as_ref().map(|text| os::parse(&packages.path, text)).transpose(),
        packages: Ok(Some(packages.clone())),
        kernels: Ok(kernel::from_packages(packages)),
        ..Facts::new(TargetKind::Inventory)
    }
}
