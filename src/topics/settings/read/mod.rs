//! Reads the system's settings, once it is known what the boot starts.

pub mod environment;
mod references;
mod sysctls;

use std::collections::BTreeMap;

use self::references::Finder;
use super::facts::environment::Variable;
use super::facts::{File, Settings};
use crate::base::Evidence;
use crate::base::budget::Budget;
use crate::image::conf::expand;
use crate::image::{Image, MAX_TEXT};
use crate::policy::files::FileSpec;
use crate::topics::Context;

const MAX_MATCHES: usize = 200_000;

pub fn read(image: &Image, context: &Context) -> Settings {
    let finder = Finder {
        image,
        starts: context.starts().ok(),
    };
    let environment = environment::read(image);
    let modprobe = context
        .drivers()
        .and_then(|drivers| Ok(drivers.modprobe.as_ref()?));
    let paths = Budget::new(MAX_MATCHES, "paths that the BOM's files match");
    let bytes = Budget::new(MAX_TEXT as usize, "bytes of text for the BOM's files");
    let mut files = BTreeMap::new();
    for (pattern, spec) in &context.policy.bom.files {
        files.insert(
            pattern.clone(),
            matching_files(image, pattern, spec, &paths, &bytes),
        );
    }
    Settings {
        nccl_files: environment.clone().and_then(|it| finder.nccl_files(&it)),
        environment,
        unit_files: context.starts().and_then(|it| finder.unit_files(it)),
        install_programs: modprobe.and_then(|it| finder.install_programs(it)),
        library_directories: finder.library_directories(),
        files,
        sysctls: stated_sysctls(image, context),
    }
}

fn stated_sysctls(image: &Image, context: &Context) -> Evidence<Vec<Variable>> {
    if context.policy.bom.sysctls.is_empty() {
        return Ok(Vec::new());
    }
    let startup = context.startup()?;
    let entries = context
        .target_release()?
        .map(|release| startup.starting(release));
    sysctls::read(image, context.starts()?, &entries.unwrap_or_default())
}

fn matching_files(
    image: &Image,
    pattern: &str,
    spec: &FileSpec,
    all_paths: &Budget,
    all_bytes: &Budget,
) -> Evidence<Vec<File>> {
    all_paths.spend(0, pattern)?;
    let mut paths = expand(image, pattern)?;
    if paths.is_empty() && image.read_link(pattern)?.is_some() {
        paths.push(pattern.into());
    }
    all_paths.spend(paths.len(), pattern)?;
    let mut files = Vec::new();
    for path in paths {
        let mut text = String::new();
        if spec.judges_text() {
            all_bytes.spend(0, &path)?;
            text = image.read_text(&path)?.unwrap_or_default();
            all_bytes.spend(text.len(), &path)?;
        }
        let mode = image.stat(&path)?.map(|stat| stat.mode);
        files.push(File { path, mode, text });
    }
    Ok(files)
}
