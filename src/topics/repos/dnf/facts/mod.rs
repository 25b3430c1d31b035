//! What dnf and tdnf are set up to do in an RPM image.

pub mod holds;
mod spec;

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::base::Evidence;
use crate::topics::packages::facts::Packages;
use crate::topics::packages::facts::os::canonical_arch;
use crate::topics::repos::facts::{Refusal, Repository};
use crate::topics::repos::openpgp::facts::{Key, Signature};

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Manager {
    Dnf,
    /// Azure Linux's.
    Tdnf,
}

#[derive(Debug)]
pub struct Rpm {
    /// Never empty. The distribution's own manager comes first.
    pub setups: Vec<Setup>,
    /// The keys in rpm's database.
    pub imported: Vec<Key>,
    /// By the id of each repository that any manager has enabled.
    pub surveys: BTreeMap<String, Survey>,
}

/// One manager's reading of the image. The two share their .repo files, and nothing else.
#[derive(Debug)]
pub struct Setup {
    pub manager: Manager,
    /// The enabled ones.
    pub repos: Vec<Repo>,
    pub problems: Vec<Problem>,
    /// Each id that is defined again, with the places of the first and the later definition.
    pub duplicates: Vec<(String, [String; 2])>,
    pub filter: Filter,
    /// The lines of dnf's versionlock list, or of tdnf's locks.d.
    pub locks: Vec<String>,
    /// The driver branch that the enabled stream of the `nvidia-driver` module keeps to.
    pub driver_branch: Option<u32>,
    pub automatic: Option<Automatic>,
}

/// dnf-automatic or tdnf-automatic, where it installs upgrades.
#[derive(Debug)]
pub struct Automatic {
    /// The link that enables it.
    pub timer: String,
    /// The manager's, with what its own settings add.
    pub filter: Filter,
}

#[derive(Debug)]
pub struct Problem {
    pub path: String,
    pub line: usize,
    pub cause: String,
    /// Whether the manager stops, rather than going on without the file or the repository.
    pub is_fatal: bool,
}

/// `excludepkgs` and `includepkgs`.
#[derive(Debug, Default)]
pub struct Filter {
    pub excludes: Vec<String>,
    pub includes: Vec<String>,
}

#[derive(Debug, Default)]
pub struct Repo {
    pub id: String,
    /// `file:line`
    pub place: String,
    /// Its base URLs and mirror lists, with variables filled in and secrets left out.
    pub urls: Vec<String>,
    /// `gpgcheck`
    pub checks_packages: bool,
    /// `repo_gpgcheck`
    pub checks_index: bool,
    /// `skip_if_unavailable`
    pub is_optional: bool,
    /// The lowest wins.
    pub priority: i64,
    pub filter: Filter,
}

/// A repository's keys and metadata: those served now, if it was asked, or else the cached ones.
#[derive(Debug)]
pub struct Survey {
    /// One for each `gpgkey`.
    pub key_files: Vec<KeyFile>,
    /// `None` if the repository was not asked.
    pub served: Option<Result<(), Refusal>>,
    pub index: Evidence<Option<Index>>,
    /// The versions of the packages that matter. `None` where there is no list of them.
    pub offers: Evidence<Option<Packages>>,
}

#[derive(Debug)]
pub struct KeyFile {
    pub location: String,
    /// `None` for a URL that was not fetched. The inner error completes "the key file ...".
    pub keys: Option<Evidence<Result<Vec<Key>, String>>>,
}

/// repomd.xml
#[derive(Debug)]
pub struct Index {
    pub location: String,
    /// `None` where no signature was cached or asked for.
    pub signatures: Option<Result<Vec<Signature>, String>>,
}

impl Rpm {
    pub fn own(&self) -> &Setup {
        &self.setups[0]
    }

    /// Each enabled repository once, with the first manager that has it enabled.
    pub fn repos(&self) -> impl Iterator<Item = (Manager, &Repo)> {
        self.setups
            .iter()
            .flat_map(|setup| setup.repos.iter().map(|repo| (setup.manager, repo)))
            .unique_by(|(_, repo)| &repo.id)
    }

    pub fn repositories(&self, arch: Option<&str>) -> Vec<Repository> {
        let own = self.own().manager;
        let repositories = self.repos().map(|(manager, repo)| Repository {
            unusable: match arch.and_then(|arch| repo.unusable(arch)) {
                None if manager != own => Some(format!("lacks `enabled=1`, which {own} needs")),
                cause => cause,
            },
            ..repo.repository()
        });
        repositories.collect()
    }
}

impl Survey {
    pub fn keys(&self) -> impl Iterator<Item = &Key> {
        self.key_files
            .iter()
            .flat_map(|file| file.keys.iter().flatten().flatten().flatten())
    }

    /// The first that was not fetched, or could not be read.
    pub fn unread_key_file(&self) -> Option<&KeyFile> {
        let mut files = self.key_files.iter();
        files.find(|file| !matches!(file.keys, Some(Ok(_))))
    }
}

impl Repo {
    /// Why it gives a `native` image nothing: all its URLs are for other architectures.
    pub fn unusable(&self, native: &str) -> Option<String> {
        let foreign = self.urls.iter().map(|url| foreign_arch(url, native));
        let foreign: Vec<_> = foreign.collect::<Option<_>>()?;
        Some(format!("is only for {}", foreign.first()?))
    }

    pub fn repository(&self) -> Repository {
        Repository {
            name: self.urls.first().unwrap_or(&self.id).clone(),
            urls: self.urls.clone(),
            place: self.place.clone(),
            unusable: None,
        }
    }

    pub fn is_local(&self) -> bool {
        self.urls.iter().all(|url| url.starts_with("file:"))
    }
}

/// The architecture that a URL names, unless it also names `native`.
fn foreign_arch(url: &str, native: &str) -> Option<&'static str> {
    let mut named = vec![
        "x86_64", "amd64", "aarch64", "arm64", "sbsa", "ppc64le", "s390x",
    ];
    named.retain(|arch| url.split(['/', '-', '=', '&']).any(|part| part == *arch));
    if named.iter().any(|arch| canonical_arch(arch) == native) {
        return None;
    }
    named.first().copied()
}
