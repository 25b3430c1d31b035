//! A package manager's list of what is installed, alone or inside AgentBaker's release notes.
//!
//! Every line of the list must be understood: a package that was skipped could be a forbidden one.

mod rows;

use std::collections::HashMap;

use regex::regex;

use self::rows::{Format, Row};
use super::{Package, Packages};
use crate::base::version::Scheme;

pub const MAX_BYTES: u64 = 32 << 20;
const MAX_PACKAGES: usize = 100_000;
const FORMATS: &str = "`apt list --installed`, `dpkg -l`, `dpkg-query -W` or `rpm -qa`";

#[derive(Debug)]
pub struct Listing {
    pub packages: Packages,
    /// The text of os-release, where release notes quote it.
    pub os_release: Option<String>,
    /// The kernel that the image started on its builder, where release notes quote /proc/version.
    pub booted: Option<String>,
}

/// A line's number and its text.
type Line<'a> = (usize, &'a str);

impl Listing {
    pub fn parse(name: &str, text: &str) -> Result<Self, String> {
        let colour = regex!(r"\x1b\[[0-9;]*[mK]");
        let text = colour
            .replace_all(text, "")
            .replace("\r\n", "\n")
            .replace('\r', "\n");
        let lines = (1..)
            .zip(text.lines())
            .filter(|(_, line)| !line.trim().is_empty());
        let (format, packages) = match section(lines.clone(), "Installed Packages")? {
            Some(section) => packages(section)?,
            None => packages(lines.clone())?,
        };
        let os_release = section(lines, "os-release")?
            .map(|lines| lines.iter().flat_map(|(_, line)| [line, "\n"]).collect());
        let mut packages = Packages::new(format.scheme(), name, packages);
        packages.shows_epochs = false;
        let booted = regex!(r"Using\s+kernel:\s+.*Linux\s+version\s+([!-~]+)").captures(&text);
        Ok(Self {
            packages,
            os_release,
            booted: booted.map(|found| found[1].into()),
        })
    }
}

/// The lines between `=== TITLE Begin` and `=== TITLE End`.
///
/// A build log puts a time or a step's name before each line, as wide as what precedes the marker.
fn section<'a>(
    mut lines: impl Iterator<Item = Line<'a>>,
    title: &str,
) -> Result<Option<Vec<Line<'a>>>, String> {
    let [begin, end] = ["Begin", "End"].map(|edge| format!("=== {title} {edge}"));
    let Some((start, prefix)) = find_marker(&mut lines, &begin) else {
        return Ok(None);
    };
    let is_prefixed = !prefix.trim().is_empty();
    let width = if is_prefixed {
        prefix.chars().count()
    } else {
        0
    };
    let mut section = Vec::new();
    while let Some((number, line)) = lines.next() {
        if line.trim_end().ends_with(&end) {
            if let Some((again, _)) = find_marker(lines, &begin) {
                return Err(format!(
                    "lines {start} and {again} both say `{begin}`: keep one list"
                ));
            }
            return Ok(Some(section));
        }
        let first = line.char_indices().nth(width);
        section.push((number, first.map_or("", |(at, _)| &line[at..])));
    }
    Err(format!("it is cut short: no `{end}` follows line {start}"))
}

/// The next line that ends in `marker`, without it.
fn find_marker<'a>(mut lines: impl Iterator<Item = Line<'a>>, marker: &str) -> Option<Line<'a>> {
    lines.find_map(|(number, line)| Some((number, line.trim_end().strip_suffix(marker)?)))
}

fn packages<'a>(
    lines: impl IntoIterator<Item = Line<'a>>,
) -> Result<(Format, Vec<Package>), String> {
    let mut format = None;
    let mut packages = Vec::new();
    let mut seen = HashMap::new();
    for (number, line) in lines {
        if rows::is_noise(line.trim()) {
            continue;
        }
        let (found, row) = rows::parse(line)
            .filter(|(found, _)| format.is_none_or(|format| format == *found))
            .ok_or_else(|| unrecognised(number, format))?;
        format = Some(found);
        let package = match row {
            Row::Package(package) => package,
            Row::NotInstalled => continue,
            Row::Unclear(cause) => return Err(format!("line {number} {cause}")),
        };
        let name = &package.name;
        // Only RPM keeps several versions of one package.
        let key = match found.scheme() {
            Scheme::Rpm => format!("{name} {} {}", package.arch, package.version),
            Scheme::Debian => format!("{name} {}", package.arch),
        };
        match seen.get(&key) {
            Some(&(_, index)) if packages.get(index) == Some(&package) => {}
            Some((first, _)) => {
                return Err(format!("lines {first} and {number} disagree about {name}"));
            }
            None if packages.len() == MAX_PACKAGES => {
                return Err(format!("it lists over {MAX_PACKAGES} packages"));
            }
            None => {
                seen.insert(key, (number, packages.len()));
                packages.push(package);
            }
        }
    }
    match format {
        Some(format) if !packages.is_empty() => Ok((format, packages)),
        _ => Err(format!(
            "it lists no installed package; imgvet reads the output of {FORMATS}"
        )),
    }
}

/// The line is not quoted: the file may be anything, and hold a secret.
fn unrecognised(number: usize, format: Option<Format>) -> String {
    match format {
        Some(format) => format!("line {number} is not a line of `{format}`"),
        None => format!("it is not a disk, and line {number} is not a line of {FORMATS}"),
    }
}
