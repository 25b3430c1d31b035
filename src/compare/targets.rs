//! Sides that are not saved runs: an image, which is checked first, or a BOM.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;

use crate::base::text::decode;
use crate::base::{document, input};
use crate::engine::{self, Terms};
use crate::image::container::is_container;
use crate::image::form::{self, Form};
use crate::policy::bom::Bom;
use crate::render::json;
use crate::report::{InputFile, Report};
use crate::topics::packages::facts::listing::{self, Listing};

/// Enough of a file to tell its form.
const HEAD: u64 = 4096;

/// Checks an image. Its digest in the comparison is that of its report.
pub fn check(path: &Path, terms: &Terms) -> miette::Result<(InputFile, Report)> {
    let report = engine::run(terms.for_image(Some(path.into()), None))?;
    let name = report.target.as_ref().and_then(|it| it.path.as_deref());
    let file = InputFile::new(name.unwrap_or_default(), json(&report).as_bytes());
    Ok((file, report))
}

/// Whether it is a URL, a container, a root directory or a disk.
pub fn is_image(path: &Path) -> bool {
    if is_container(path) {
        return true;
    }
    let Ok(kind) = path.metadata().map(|it| it.file_type()) else {
        return path.to_string_lossy().contains("://");
    };
    if kind.is_dir() {
        // A directory of runs may well have one of these.
        let directories = ["etc", "usr", "lib", "var"].into_iter();
        return directories.filter(|it| path.join(it).is_dir()).count() > 1;
    }
    kind.is_block_device() || (kind.is_file() && !is_text(path))
}

/// What cannot be read is left to the reader of runs to report.
fn is_text(path: &Path) -> bool {
    let Ok(head) = File::open(path).and_then(|file| input::read_bounded(file.take(HEAD), 0, HEAD))
    else {
        return true;
    };
    matches!(form::of_head(&head), Ok(Form::Text))
}

pub fn is_listing(path: &Path) -> bool {
    let bytes = content(path, listing::MAX_BYTES);
    bytes.is_some_and(|bytes| Listing::parse("", &decode(&bytes)).is_ok())
}

pub fn is_bom(path: &Path) -> bool {
    content(path, document::MAX_BYTES).is_some_and(|bytes| Bom::recognises(&bytes))
}

/// A pipe can be read only once, so it is not looked into.
fn content(path: &Path, limit: u64) -> Option<Vec<u8>> {
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > limit {
        return None;
    }
    input::read("file", path, limit).ok()
}
