//! Finding configuration files: drop-in directories, and globs.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::{Image, MAX_TEXT};
use crate::base::budget::Budget;
use crate::base::input::too_large;
use crate::base::text::glob;
use crate::base::{Evidence, Unreadable};

/// Where kmod, systemd and udev look, the strongest first. /run does not outlive a boot.
const ROOTS: [&str; 4] = ["/etc", "/usr/local/lib", "/usr/lib", "/lib"];
pub const MAX_CONFIG: u64 = 4 << 20;
const MAX_FILES: usize = 10_000;
/// How many files of one kind may be listed or read.
const MAX_VISITS: usize = 200_000;
const MAX_NAMES: usize = 1_000_000;
const MAX_WORDS: usize = 1_000_000;

/// `name` under each of the roots.
pub fn everywhere(name: &str) -> Vec<String> {
    ROOTS.iter().map(|root| format!("{root}/{name}")).collect()
}

/// Reads configuration files of one kind, within limits on all of them together. A file counts
/// each time that it is read, since many names, or many units, can lead to one.
pub struct Texts<'a> {
    image: &'a Image,
    files: Budget,
    /// Parsed, a word takes a hundred times the room of its text.
    words: Budget,
    bytes: Cell<usize>,
}

impl<'a> Texts<'a> {
    pub fn new(image: &'a Image) -> Self {
        Self {
            image,
            files: Budget::new(MAX_VISITS, "configuration files of one kind"),
            words: Budget::new(MAX_WORDS, "words in configuration files of one kind"),
            bytes: Cell::new(0),
        }
    }

    pub fn read(&self, path: &str) -> Evidence<Option<String>> {
        self.files.spend(1, path)?;
        self.words.spend(0, path)?;
        self.spend(path, 0)?;
        let Some(text) = self.image.read_text_up_to(path, MAX_CONFIG)? else {
            return Ok(None);
        };
        let words = text.as_bytes().split(|byte| b" \t\n;&|".contains(byte));
        self.words
            .spend(words.filter(|word| !word.is_empty()).count(), path)?;
        // Each line is kept with its place.
        self.spend(path, text.len() + text.lines().count() * path.len())?;
        Ok(Some(text))
    }

    pub fn list(&self, directory: &str) -> Evidence<Vec<String>> {
        let names = self.image.list(directory)?;
        self.files.spend(names.len(), directory)?;
        Ok(names)
    }

    /// Counts bytes that a file gives, such as those that it expands to.
    pub fn spend(&self, path: &str, bytes: usize) -> Evidence<()> {
        self.bytes.update(|spent| spent + bytes);
        require_small(path, self.bytes.get())
    }

    /// Paths and texts, sorted by name. Of two files with one name, the earlier directory's counts.
    pub fn drop_ins(
        &self,
        directories: &[String],
        suffix: &str,
    ) -> Evidence<Vec<(String, String)>> {
        let mut paths = BTreeMap::new();
        for directory in directories {
            for name in self.list(directory)? {
                if name.ends_with(suffix) && !name.starts_with('.') {
                    let path = format!("{directory}/{name}");
                    paths.entry(name).or_insert(path);
                }
            }
            require_few(directory, paths.len())?;
        }
        let mut files = Vec::new();
        for path in paths.into_values() {
            if !self.image.is_directory(&path)?
                && let Some(text) = self.read(&path)?
            {
                files.push((path, text));
            }
        }
        Ok(files)
    }
}

/// For drop-ins that are all the files of their kind.
pub fn drop_ins(
    image: &Image,
    directories: &[String],
    suffix: &str,
) -> Evidence<Vec<(String, String)>> {
    Texts::new(image).drop_ins(directories, suffix)
}

/// The paths that exist and match a pattern with `*` in any of its parts.
pub fn expand(image: &Image, pattern: &str) -> Evidence<Vec<String>> {
    let listed = Budget::new(MAX_NAMES, "names to try for one pattern");
    let mut paths = vec![String::new()];
    for part in pattern.split('/').filter(|part| !part.is_empty()) {
        let mut longer = Vec::new();
        for path in paths {
            if part.contains(['*', '?']) {
                let names = image.list(&path)?;
                listed.spend(names.len(), pattern)?;
                let matching = names.iter().filter(|name| glob(part, name));
                longer.extend(matching.map(|name| format!("{path}/{name}")));
            } else {
                longer.push(format!("{path}/{part}"));
            }
            require_few(pattern, longer.len())?;
        }
        paths = longer;
    }
    let mut existing = Vec::new();
    for path in paths {
        if image.exists(&path)? {
            existing.push(path);
        }
    }
    Ok(existing)
}

fn require_few(place: &str, files: usize) -> Evidence<()> {
    if files > MAX_FILES {
        let cause = format!("it has more than {MAX_FILES} files");
        return Err(Unreadable::new(place, cause));
    }
    Ok(())
}

/// Many names can lead to one large file, so the limit on a file is also that on a set of them.
pub fn require_small(place: &str, bytes: usize) -> Evidence<()> {
    if bytes as u64 > MAX_TEXT {
        let cause = format!("with the files of its kind, {}", too_large(MAX_TEXT));
        return Err(Unreadable::new(place, cause));
    }
    Ok(())
}

/// Each line that is neither blank nor a comment, trimmed, with its `file:line`.
pub fn lines<'a>(path: &'a str, text: &'a str) -> impl Iterator<Item = (&'a str, String)> {
    let numbered = text.lines().map(str::trim).zip(1..);
    numbered
        .filter(|(line, _)| !line.is_empty() && !line.starts_with(['#', ';']))
        .map(move |(line, number)| (line, format!("{path}:{number}")))
}
