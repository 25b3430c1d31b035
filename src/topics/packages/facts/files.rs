//! The files that packages list.

use itertools::Itertools;
use regex::regex;

use crate::base::Evidence;

/// In all of an image's GPU and RDMA packages together. The whole CUDA toolkit has under 2,000.
pub const MAX_BINARIES: usize = 50_000;

/// The kinds of file without which a package does not work.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Binary {
    Library,
    Program,
    Module,
}

impl Binary {
    pub fn at(path: &str) -> Option<Self> {
        if path.starts_with("/usr/share/") || path.starts_with("/usr/src/") {
            return None;
        }
        if regex!(r"\.so(\.[0-9]+)*$").is_match(path) {
            return Some(Self::Library);
        }
        if regex!(r"\.ko(\.(xz|zst|gz))?$").is_match(path) {
            return Some(Self::Module);
        }
        regex!(r"/s?bin/[^/]+$")
            .is_match(path)
            .then_some(Self::Program)
    }
}

/// What has become of one package's binaries.
#[derive(Debug, Default)]
pub struct Audit {
    pub listed: usize,
    /// Deleted, or emptied.
    pub missing: Vec<String>,
}

/// By the name of each GPU and RDMA package.
pub type Audits = Vec<(String, Evidence<Audit>)>;

/// The releases of the kernel images, plain or unified, among a package's files. `None` if it has
/// no files.
pub fn kernels_among(paths: impl IntoIterator<Item = impl AsRef<str>>) -> Option<Vec<String>> {
    let mut paths = paths.into_iter().peekable();
    paths.peek()?;
    let releases = paths.filter_map(|path| kernel_in(path.as_ref()).map(String::from));
    Some(releases.unique().collect())
}

fn kernel_in(path: &str) -> Option<&str> {
    // A kernel's package lists thousands of modules, and these patterns are slow to capture with.
    if path.contains("/kernel/") {
        return None;
    }
    let by_name =
        regex!(r"^/(?:boot|usr/lib/linux/efi)/(?:vmlinu[xz]|Image|kernel\.efi)-([0-9][^/]*)$");
    let by_directory = regex!(r"^(?:/usr)?/lib/modules/([0-9][^/]*)/vmlinuz(?:-[a-z]+\.efi)?$");
    let found = by_name
        .captures(path)
        .or_else(|| by_directory.captures(path))?;
    let (_, [release]) = found.extract();
    let is_companion = regex!(r"\.(sig|hmac|signed|gz|xz)$").is_match(release);
    (!is_companion).then_some(release)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kernel_image_is_known_by_its_path() {
        for path in [
            "/boot/vmlinuz-6.6.1-1.azl3",
            "/lib/modules/6.6.1-1.azl3/vmlinuz",
            "/usr/lib/modules/6.6.1-1.azl3/vmlinuz-uki.efi",
            "/usr/lib/linux/efi/kernel.efi-6.6.1-1.azl3",
        ] {
            assert_eq!(kernel_in(path), Some("6.6.1-1.azl3"));
        }
        for path in [
            "/boot/.vmlinuz-6.6.1-1.azl3.hmac",
            "/boot/vmlinuz-6.6.1-1.azl3.sig",
            "/usr/lib/debug/boot/vmlinux-6.6.1-1.azl3",
            "/usr/share/cloud-hypervisor/vmlinux.bin",
        ] {
            assert_eq!(kernel_in(path), None);
        }
    }
}
