//! Opens what the user named, telling its kind by content.

use std::path::Path;

use miette::{IntoDiagnostic, WrapErr, bail};

use super::Image;
use super::directory::Directory;
use crate::model::report::TargetKind;

pub struct Target {
    pub kind: TargetKind,
    /// How reports name it.
    pub name: String,
    pub image: Image,
}

/// With no path, the target is the running system.
pub fn open(path: Option<&Path>) -> miette::Result<Target> {
    let Some(path) = path else {
        return Ok(Target { kind: TargetKind::Live, name: "/".into(), image: Image::new(Directory("/".into())) });
    };
    let name = path.display().to_string();
    std::fs::read_dir(path).into_diagnostic().wrap_err_with(|| format!("cannot read the target {name}"))?;
    let image = Image::new(Directory(path.into()));
    if !["/etc", "/usr", "/lib", "/var"].iter().any(|directory| image.is_directory(directory) != Ok(false)) {
        bail!("{name} is not the root of an image: it has no etc, usr, lib or var");
    }
    Ok(Target { kind: TargetKind::Directory, name, image })
}
