//! How dnf reads a pattern such as `kernel*` or `kernel-0:5.14.0-1.el9.*`.

use std::collections::HashMap;

use crate::model::apt::pattern::Pattern;
use crate::model::packages::{Package, Packages};
use crate::model::text::glob;
use crate::model::version::Parts;

/// Which parts follow the name.
#[derive(Clone, Copy, PartialEq)]
pub enum Form {
    Name,
    Arch,
    Version,
    Release,
    Full,
    /// The last resort: one glob over `name-version-release.arch`.
    Unsplit,
}

/// One reading of a pattern. A part that it leaves out matches anything.
#[derive(Clone, Copy, Default)]
pub struct Spec<'a> {
    name: &'a str,
    epoch: Option<&'a str>,
    version: Option<&'a str>,
    release: Option<&'a str>,
    arch: Option<&'a str>,
    is_unsplit: bool,
}

fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

fn fits(pattern: &str, text: &str) -> bool {
    if pattern.contains('[') { Pattern::new(pattern).matches(text) } else { glob(pattern, text) }
}

impl<'a> Spec<'a> {
    fn parse(mut rest: &'a str, form: Form) -> Option<Self> {
        if form == Form::Unsplit {
            return is_glob(rest).then_some(Self { name: rest, is_unsplit: true, ..Self::default() });
        }
        let mut spec = Self::default();
        let mut cut = |separator| {
            let (before, part) = rest.rsplit_once(separator)?;
            rest = before;
            Some(part).filter(|part| !part.is_empty() && !part.contains('-'))
        };
        if matches!(form, Form::Arch | Form::Full) {
            spec.arch = Some(cut('.')?);
        }
        if matches!(form, Form::Release | Form::Full) {
            spec.release = Some(cut('-')?);
        }
        if matches!(form, Form::Version | Form::Release | Form::Full) {
            let Parts { epoch, upstream, .. } = Parts::of(cut('-')?);
            (spec.epoch, spec.version) = (epoch, Some(upstream));
        }
        (!rest.is_empty() && !rest.contains(':')).then_some(Self { name: rest, ..spec })
    }

    /// The readings that dnf tries: each of `forms` in turn, until one names a known package.
    pub fn readings(pattern: &'a str, forms: &[Form], known: &[&Packages]) -> Vec<Self> {
        let mut readings = Vec::new();
        for spec in forms.iter().filter_map(|form| Self::parse(pattern, *form)) {
            readings.push(spec);
            if known.iter().any(|packages| spec.is_among(packages)) {
                break;
            }
        }
        readings
    }

    pub fn is_among(&self, packages: &Packages) -> bool {
        match is_glob(self.name) {
            true => packages.present().any(|package| self.matches(package)),
            false => packages.entries(&format!("{}:any", self.name)).any(|package| self.matches(package)),
        }
    }

    pub fn any_version(self) -> Self {
        Self { name: self.name, ..Self::default() }
    }

    fn matches(&self, package: &Package) -> bool {
        if self.is_unsplit {
            return fits(self.name, &format!("{}-{}.{}", package.name, package.version, package.arch));
        }
        let Parts { epoch, upstream, revision } = Parts::of(&package.version);
        let parts = [
            (Some(self.name), package.name.as_str()),
            (self.epoch, epoch.unwrap_or("0")),
            (self.version, upstream),
            (self.release, revision.unwrap_or_default()),
            (self.arch, &package.arch),
        ];
        parts.into_iter().all(|(pattern, part)| pattern.is_none_or(|pattern| fits(pattern, part)))
    }
}

/// A lock list often has a line for every installed package, so plain names are looked up.
#[derive(Default)]
pub struct Specs<'a> {
    by_name: HashMap<&'a str, Vec<Spec<'a>>>,
    globs: Vec<Spec<'a>>,
}

impl Specs<'_> {
    pub fn matches(&self, package: &Package) -> bool {
        let named = self.by_name.get(package.name.as_str()).into_iter().flatten();
        named.chain(&self.globs).any(|spec| spec.matches(package))
    }
}

impl<'a> FromIterator<Spec<'a>> for Specs<'a> {
    fn from_iter<I: IntoIterator<Item = Spec<'a>>>(all: I) -> Self {
        let mut specs = Self::default();
        for spec in all {
            if is_glob(spec.name) { &mut specs.globs } else { specs.by_name.entry(spec.name).or_default() }.push(spec);
        }
        specs
    }
}
