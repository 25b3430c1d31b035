//! The bill of materials: what an image is meant to hold.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::agentbaker;
use super::files::{self, FileSpec, SysctlValue};
use super::gpu::DriverSource;
use super::requirement::Requirement;
use super::waiver::{self, Waiver};
use crate::base::document::Document;
use crate::report::Capability;

pub const SCHEMA: u32 = 1;
/// Each is tried on every package.
const MAX_FORBIDDEN: usize = 10_000;

/// For `skip_serializing_if`, so that a written file holds only what it says.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bom {
    /// The version of this format: 1.
    pub schema: u32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// A semver range that imgvet's own version must be in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub os: OsSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub kernel: Option<KernelSpec>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rdma: RdmaSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpu: GpuSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub capabilities: BTreeSet<Capability>,
    /// Package names, with `:arch` for a foreign one, and the versions allowed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub packages: BTreeMap<String, Requirement>,
    /// Globs that no installed package may match.
    #[serde(default, skip_serializing_if = "is_default")]
    pub forbidden_packages: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub boot: BootSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub containers: ContainersSpec,
    /// Absolute paths, which may have `*` and `?`, and what must hold of each.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files: BTreeMap<String, FileSpec>,
    /// The kernel's parameters that the boot must set, and their values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sysctls: BTreeMap<String, SysctlValue>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sources: SourcesSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub waivers: Vec<Waiver>,

    /// AgentBaker's install order: the wave of each package. Empty for a native BOM.
    #[serde(skip)]
    pub waves: BTreeMap<String, u32>,
    /// AgentBaker's `doca-custom-repo`.
    #[serde(skip)]
    pub doca_repository: Option<String>,
    /// `file:line` of each package's entry, the kernel's among them.
    #[serde(skip)]
    pub places: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct OsSpec {
    /// `ID` in os-release.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    /// `VERSION_ID` in os-release. `9` also takes `9.4`.
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
    /// `amd64` or `arm64`; `x86_64` and `aarch64` mean the same.
    #[serde(skip_serializing_if = "is_default")]
    pub arch: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct KernelSpec {
    /// The kernel's package or metapackage.
    #[serde(skip_serializing_if = "is_default")]
    pub package: Option<String>,
    /// The exact package version. With none, the kernel floats.
    #[serde(skip_serializing_if = "is_default")]
    pub pin: Option<String>,
    /// The oldest version that a floating kernel may have.
    #[serde(skip_serializing_if = "is_default")]
    pub min: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RdmaSpec {
    #[serde(skip_serializing_if = "is_default")]
    pub stack: Option<Stack>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct GpuSpec {
    /// Where the driver comes from. The default is `in_image`.
    #[serde(skip_serializing_if = "is_default")]
    pub driver: Option<DriverSource>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Display, EnumString)]
#[strum(serialize_all = "snake_case")]
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Stack {
    Inbox,
    #[strum(serialize = "ofed", to_string = "OFED")]
    Ofed,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BootSpec {
    /// Modules that must be loaded at boot.
    #[serde(skip_serializing_if = "is_default")]
    pub modules: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub module_options: BTreeMap<String, Vec<String>>,
    #[serde(skip_serializing_if = "is_default")]
    pub kernel_arguments: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub services: BTreeMap<String, ServiceSpec>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ServiceSpec {
    Enabled,
    /// Does not start at boot: disabled, masked or not installed.
    Disabled,
    Masked,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ContainersSpec {
    /// It must be able to give a container a GPU.
    #[serde(skip_serializing_if = "is_default")]
    pub runtime: Option<Engine>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Display, Serialize, Deserialize, JsonSchema)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    Containerd,
    Docker,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SourcesSpec {
    /// Globs that the URL of an enabled repository must match, each.
    #[serde(skip_serializing_if = "is_default")]
    pub required: Vec<String>,
    /// Globs that no enabled repository's URL may match.
    #[serde(skip_serializing_if = "is_default")]
    pub forbidden: Vec<String>,
    /// Globs of URLs, each with the fingerprints or long key ids that the keyring of such a source
    /// must hold.
    #[serde(skip_serializing_if = "is_default")]
    pub fingerprints: BTreeMap<String, Vec<String>>,
}

impl Bom {
    /// The packages that state a version, the kernel among them.
    pub fn pins(&self) -> Vec<(String, Requirement)> {
        let mut pins = Vec::from_iter(self.packages.clone());
        pins.retain(|(_, wanted)| wanted.to_string() != "*");
        if let Some(kernel) = &self.kernel
            && let Some(package) = &kernel.package
            && let Some(Ok(pin)) = kernel.pin.as_deref().map(str::parse)
        {
            pins.push((package.clone(), pin));
        }
        pins
    }

    /// Whether it is meant as a BOM, and not as a report or a benchmark's JSON.
    pub fn recognises(bytes: &[u8]) -> bool {
        let Ok(document) = Document::new("", bytes) else {
            return false;
        };
        let is_report = document
            .keys()
            .any(|it| matches!(it, "verdict" | "findings"));
        agentbaker::recognises(&document) || (document.keys().contains("schema") && !is_report)
    }

    /// Reads a BOM in imgvet's format or in one of AgentBaker's.
    pub fn parse(name: &str, bytes: &[u8]) -> miette::Result<Self> {
        let document = Document::new(name, bytes)?;
        if agentbaker::recognises(&document) {
            return agentbaker::read(&document);
        }
        document.require_compatible(SCHEMA)?;
        let mut bom: Self = document.read()?;
        bom.validate(&document)?;
        bom.forbidden_packages = bom.forbidden_words().map(String::from).collect();
        waiver::validate(&mut bom.waivers, &document, "waivers/")?;
        for package in bom.packages.keys().cloned().collect_vec() {
            bom.record_place(&package, &document, &format!("packages/{package}"));
        }
        if let Some(package) = bom.kernel.as_mut().and_then(|it| it.package.as_mut()) {
            package.make_ascii_lowercase();
            let package = package.clone();
            bom.record_place(&package, &document, "kernel");
        }
        Ok(bom)
    }

    /// Records that `member` of the document is the entry of `package`.
    pub(super) fn record_place(&mut self, package: &str, document: &Document, member: &str) {
        if let Some(place) = document.place(member) {
            self.places.insert(package.into(), place);
        }
    }

    /// No package's name has a space, so a string with one is several patterns.
    fn forbidden_words(&self) -> impl Iterator<Item = &str> {
        let written = self.forbidden_packages.iter();
        written.flat_map(|text| text.split_whitespace())
    }

    fn validate(&self, document: &Document) -> miette::Result<()> {
        for name in self.packages.keys() {
            require_package_name(document, &format!("packages/{name}"), name)?;
        }
        if self.forbidden_words().count() > MAX_FORBIDDEN {
            let message = format!("there are more than {MAX_FORBIDDEN} patterns");
            return Err(document.reject("forbidden_packages", message));
        }
        if let Some(index) = self.forbidden_packages.iter().position(String::is_empty) {
            let member = format!("forbidden_packages/{index}");
            return Err(document.reject(&member, "an empty pattern forbids nothing"));
        }
        for (pattern, keys) in &self.sources.fingerprints {
            if keys.is_empty() || !keys.iter().all(|key| is_key_name(key)) {
                let message = "expected fingerprints, or key ids of 16 hexadecimal digits";
                return Err(document.reject(&format!("sources/fingerprints/{pattern}"), message));
            }
        }
        files::validate_files(&self.files, document)?;
        files::validate_sysctls(&self.sysctls, document)?;
        self.kernel.iter().try_for_each(|it| it.validate(document))
    }
}

impl KernelSpec {
    fn validate(&self, document: &Document) -> miette::Result<()> {
        if let Some(name) = &self.package {
            require_package_name(document, "kernel/package", name)?;
        }
        let (member, version) = match (&self.pin, &self.min) {
            (None, None) => return Ok(()),
            (Some(pin), None) => ("kernel/pin", pin),
            (None, Some(min)) => ("kernel/min", min),
            (Some(_), Some(_)) => {
                let message = r#"a kernel is pinned or floats: give "pin" or "min", not both"#;
                return Err(document.reject("kernel/min", message));
            }
        };
        match version.parse::<Requirement>() {
            Ok(parsed) if parsed.exact() == Some(version) => Ok(()),
            _ => Err(document.reject(member, format!("{version:?} is not a single version"))),
        }
    }
}

pub fn require_package_name(document: &Document, member: &str, name: &str) -> miette::Result<()> {
    let mut chars = name.chars();
    if name.is_empty() || !chars.all(|c| c.is_ascii_alphanumeric() || "+-._:".contains(c)) {
        return Err(document.reject(member, format!("{name:?} is not a package name")));
    }
    Ok(())
}

/// Whether `name` has the form of a fingerprint or a long key id.
fn is_key_name(name: &str) -> bool {
    let digits = key_digits(name);
    matches!(digits.len(), 16 | 40 | 64) && digits.bytes().all(|digit| digit.is_ascii_hexdigit())
}

/// A fingerprint or a key id, however it was typed.
pub fn key_digits(name: &str) -> String {
    let digits = name.replace(' ', "").to_ascii_uppercase();
    digits.trim_start_matches("0X").into()
}
