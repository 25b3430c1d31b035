//! Which replacements an upgrade really makes: it removes nothing, so it keeps back whatever would break a package.
//!
//! A dependency on a package that is not installed is taken to be installable, which errs towards a move.

use std::collections::HashMap;

use super::catalogue::{Offer, Relation};

/// An installed package and the version that would replace it.
pub type Move<'a> = (&'a Offer, &'a Offer);

/// Keeping one package back can keep another back. Real chains are a few links long.
const MAX_ROUNDS: usize = 32;

/// `apt upgrade` and unattended-upgrades may install new packages; `apt-get upgrade` may not.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NewPackages {
    Allowed,
    Forbidden,
}

pub fn feasible<'a>(installed: &'a [Offer], mut moves: Vec<Move<'a>>, new: NewPackages) -> Vec<Move<'a>> {
    let present = System::new(installed.iter());
    for _ in 0..MAX_ROUNDS {
        let targets: HashMap<_, _> = moves.iter().map(|(from, to)| (identity(from), *to)).collect();
        if targets.is_empty() {
            break;
        }
        let future = System::new(installed.iter().map(|it| targets.get(&identity(it)).copied().unwrap_or(it)));
        let mut kept: Vec<_> = moves.iter().filter(|(_, to)| !future.fits(to, new)).map(|(from, _)| *from).collect();
        for staying in installed.iter().filter(|it| !targets.contains_key(&identity(it))) {
            for group in Relation::groups(&staying.depends) {
                let holders = || group.iter().flat_map(|relation| present.named(relation));
                let is_touched = holders().any(|holder| targets.contains_key(&identity(holder)));
                if is_touched && group.iter().all(|relation| future.satisfying(relation).next().is_none()) {
                    kept.extend(group.iter().flat_map(|relation| present.satisfying(relation)));
                }
            }
            kept.extend(future.broken_by(staying));
        }
        let before = moves.len();
        let kept: std::collections::HashSet<_> = kept.into_iter().map(identity).collect();
        moves.retain(|(from, _)| !kept.contains(&identity(from)));
        if moves.len() == before {
            break;
        }
    }
    moves
}

fn identity(offer: &Offer) -> (&str, &str) {
    (&offer.name, &offer.architecture)
}

/// A set of packages, by every name that they have or provide, with the version under that name.
struct System<'a>(HashMap<&'a str, Vec<(Option<&'a str>, &'a Offer)>>);

impl<'a> System<'a> {
    fn new(packages: impl Iterator<Item = &'a Offer>) -> Self {
        let mut names: HashMap<_, Vec<_>> = HashMap::new();
        for package in packages {
            names.entry(package.name.as_str()).or_default().push((Some(package.version.as_str()), package));
            for provided in Relation::all(&package.provides) {
                names.entry(provided.name).or_default().push((provided.version(), package));
            }
        }
        Self(names)
    }

    fn named(&self, relation: &Relation) -> impl Iterator<Item = &'a Offer> {
        self.0.get(relation.name).into_iter().flatten().map(|(_, package)| *package)
    }

    fn satisfying(&self, relation: &Relation) -> impl Iterator<Item = &'a Offer> {
        let named = self.0.get(relation.name).into_iter().flatten();
        named.filter(|(version, _)| relation.admits(*version)).map(|(_, package)| *package)
    }

    fn broken_by(&self, package: &Offer) -> Vec<&'a Offer> {
        let relations: Vec<_> = Relation::all(&package.breaks).collect();
        relations.iter().flat_map(|it| self.satisfying(it)).filter(|other| other.name != package.name).collect()
    }

    fn fits(&self, package: &Offer, new: NewPackages) -> bool {
        let is_met = |relation: &Relation| {
            self.satisfying(relation).next().is_some()
                || new == NewPackages::Allowed && self.named(relation).all(|other| other.name != relation.name)
        };
        Relation::groups(&package.depends).all(|group| group.iter().any(is_met)) && self.broken_by(package).is_empty()
    }
}
