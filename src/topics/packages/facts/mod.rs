//! The package database, whichever package manager or listing it came from.

pub mod families;
pub mod files;
pub mod listing;
pub mod os;

use std::borrow::Cow;
use std::cmp::Reverse;

use itertools::Itertools;

use self::os::canonical_arch;
use crate::base::globs::GlobIndex;
use crate::base::text::{glob, shell_word};
use crate::base::version::Scheme;
use crate::policy::requirement::Requirement;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Package {
    pub name: String,
    /// `[epoch:]version[-revision]`
    pub version: String,
    /// As the package manager names it. Empty where a listing does not say.
    pub arch: String,
    pub state: State,
    pub held: bool,
    /// Depends and Pre-Depends in Debian's syntax. Empty where they are not known.
    pub depends: String,
    /// The releases of the kernel images that it owns. `None` where no file of it is known: in a
    /// listing, and for a metapackage.
    pub kernels: Option<Vec<String>>,
    /// The libraries, programs and modules of a GPU or RDMA package, where the database itself lists
    /// them, as rpm's does.
    pub binaries: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum State {
    #[default]
    Installed,
    /// Its files are there, in dpkg's state of this name, such as `half-configured`.
    Unfinished(String),
    /// Only its configuration files are left.
    Removed,
}

#[derive(Debug, Clone)]
pub struct Packages {
    pub scheme: Scheme,
    /// The database or listing.
    pub path: String,
    /// The native architecture, by Debian's name.
    pub arch: Option<String>,
    /// Whether an RPM version with no epoch has the epoch 0. `rpm -qa` prints none.
    pub shows_epochs: bool,
    by_name: Vec<Package>,
}

impl Package {
    /// Whether its files are in the image, configured or not.
    pub fn is_present(&self) -> bool {
        self.state != State::Removed
    }

    pub fn is_for_any_arch(&self) -> bool {
        matches!(self.arch.as_str(), "" | "all" | "noarch" | "(none)")
    }

    /// The name of each package that it depends on, alternatives included.
    pub fn dependency_names(&self) -> impl Iterator<Item = &str> {
        self.depends
            .split([',', '|'])
            .filter_map(|term| term.trim().split([' ', '(', ':']).next())
            .filter(|name| !name.is_empty())
    }
}

impl Packages {
    pub fn new(scheme: Scheme, path: impl Into<String>, mut packages: Vec<Package>) -> Self {
        packages.sort_by(|a, b| {
            a.name
                .cmp(&b.name)
                .then_with(|| scheme.compare(&b.version, &a.version))
        });
        Self {
            scheme,
            path: path.into(),
            arch: native_arch(&packages),
            shows_epochs: true,
            by_name: packages,
        }
    }

    /// Every package whose files are in the image, by name and then newest first.
    pub fn present(&self) -> impl Iterator<Item = &Package> {
        self.by_name.iter().filter(|package| package.is_present())
    }

    /// Every entry for `name:arch`, or for a native `name`, in any state and newest first.
    pub fn entries<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Package> + use<'a> {
        let (name, arch) = match name.split_once(':') {
            Some((name, arch)) => (name, Some(canonical_arch(arch))),
            None => (name, None),
        };
        let entries = self.of_any_arch(name).iter();
        entries.filter(move |package| match arch.as_deref() {
            Some("any") => true,
            Some(arch) => {
                canonical_arch(&package.arch) == arch
                    || (package.is_for_any_arch() && self.is_native(arch))
            }
            None => !self.is_foreign(package),
        })
    }

    /// The newest present package of that name.
    pub fn get(&self, name: &str) -> Option<&Package> {
        self.entries(name).find(|package| package.is_present())
    }

    /// Whether one of these packages is at a version that a BOM allows.
    pub fn satisfies(&self, package: &Package, wanted: &Requirement) -> bool {
        if self.scheme == Scheme::Rpm && self.shows_epochs && !package.version.contains(':') {
            return wanted.allows(self.scheme, &format!("0:{}", package.version));
        }
        wanted.allows(self.scheme, &package.version)
    }

    /// The present packages that each pattern of `forbidden_packages` means.
    pub fn matching(&self, patterns: &[String]) -> Vec<Vec<&Package>> {
        let names = patterns.iter().map(|it| it.split(':').next().unwrap_or(it));
        let names = GlobIndex::from_iter(names.map(lowercase));
        let mut matching = vec![Vec::new(); patterns.len()];
        for package in self.present() {
            for at in names.candidates(&lowercase(&package.name)) {
                if self.is_meant(&patterns[at], package) {
                    matching[at].push(package);
                }
            }
        }
        matching
    }

    fn is_meant(&self, pattern: &str, package: &Package) -> bool {
        forbids(pattern, &package.name, Some(&package.arch))
            || package.is_for_any_arch() && forbids(pattern, &package.name, self.arch.as_deref())
    }

    /// The name that a BOM would use: with `:arch` only if foreign.
    pub fn qualified_name(&self, package: &Package) -> String {
        if self.is_foreign(package) {
            format!("{}:{}", package.name, package.arch)
        } else {
            package.name.clone()
        }
    }

    pub fn install_command(&self, name: &str, version: Option<&str>) -> String {
        let (command, separator) = match self.scheme {
            Scheme::Debian => ("apt-get install", '='),
            Scheme::Rpm => ("dnf install", '-'),
        };
        let wanted = version.map_or(name.into(), |version| format!("{name}{separator}{version}"));
        format!("{command} {}", shell_word(&wanted))
    }

    pub fn remove_command<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> String {
        let command = match self.scheme {
            Scheme::Debian => "apt-get purge",
            Scheme::Rpm => "dnf remove",
        };
        format!("{command} {}", names.into_iter().map(shell_word).join(" "))
    }

    fn is_foreign(&self, package: &Package) -> bool {
        !package.is_for_any_arch() && !self.is_native(&package.arch)
    }

    fn is_native(&self, arch: &str) -> bool {
        self.arch
            .as_ref()
            .is_none_or(|native| *native == canonical_arch(arch))
    }

    fn of_any_arch(&self, name: &str) -> &[Package] {
        // Debian's names are all lower case, and apt takes them in any.
        let name = match self.scheme {
            Scheme::Debian => name.to_ascii_lowercase(),
            Scheme::Rpm => name.into(),
        };
        let start = self.by_name.partition_point(|package| package.name < name);
        let end = self.by_name.partition_point(|package| package.name <= name);
        &self.by_name[start..end]
    }
}

/// Whether `glob` or `glob:arch`, in any letter case, matches a package. No `arch` matches any.
pub fn forbids(pattern: &str, name: &str, arch: Option<&str>) -> bool {
    let pattern = lowercase(pattern);
    let (of_name, of_arch) = pattern.split_once(':').unwrap_or((&pattern, "any"));
    if !glob(of_name, &lowercase(name)) {
        return false;
    }
    of_arch == "any"
        || arch.is_none_or(|it| glob(of_arch, it) || canonical_arch(of_arch) == canonical_arch(it))
}

/// Nearly all are in lower case already.
fn lowercase(text: &str) -> Cow<'_, str> {
    if text.bytes().any(|byte| byte.is_ascii_uppercase()) {
        return text.to_ascii_lowercase().into();
    }
    text.into()
}

/// That of the package manager's own package, or else the commonest.
fn native_arch(packages: &[Package]) -> Option<String> {
    let specific = packages
        .iter()
        .filter(|it| it.is_present() && !it.is_for_any_arch());
    if let Some(manager) = specific
        .clone()
        .find(|it| it.name == "dpkg" || it.name == "rpm")
    {
        return Some(canonical_arch(&manager.arch));
    }
    let counts = specific.counts_by(|package| &package.arch);
    let (arch, _) = counts
        .into_iter()
        .min_by_key(|&(arch, count)| (Reverse(count), arch))?;
    Some(canonical_arch(arch))
}
