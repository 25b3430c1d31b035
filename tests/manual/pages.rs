//! What the manual says of itself and of the code.

use std::fs;

use regex::{Regex, regex};

use crate::support::{Root, imgvet, repository};

pub fn files(directory: &str, pattern: &str) -> Vec<(String, String)> {
    let found = duct::cmd!("find", repository().join(directory), "-name", pattern)
        .read()
        .unwrap();
    assert!(!found.is_empty(), "{directory}");
    found
        .lines()
        .map(|path| (path.into(), fs::read_to_string(path).unwrap()))
        .collect()
}

/// Each page's path and text.
pub fn manual() -> Vec<(String, String)> {
    let mut pages = [files("README.md", "*"), files("docs", "*.md")].concat();
    pages.sort();
    pages
}

#[test]
fn the_readme_lists_every_page() {
    let readme = fs::read_to_string(repository().join("README.md")).unwrap();
    for (path, _) in files("docs", "*.md") {
        let name = path.rsplit('/').next().unwrap();
        assert!(readme.contains(&format!("(docs/{name})")), "{name}");
    }
}

#[test]
fn each_example_of_a_bom_a_profile_or_waivers_passes_lint() {
    let root = Root::debian();
    let bom = root.beside("bom.json", r#"{"schema": 1}"#);
    let mut examples = 0;
    for (path, text) in manual() {
        for block in regex!("(?s)```json\n(.*?)```").captures_iter(&text) {
            let file = root.beside("example.json", &block[1]);
            let run = if block[1].starts_with('[') {
                imgvet(["lint", &bom, "--waivers", &file])
            } else {
                imgvet(["lint", &file])
            };
            // With nothing in it for lint to judge, the run is incomplete.
            assert!(
                [0, 3].contains(&run.code),
                "{path}: {}{}",
                run.stdout,
                run.stderr
            );
            examples += 1;
        }
    }
    assert!(examples > 5);
}

#[test]
fn each_link_leads_to_a_file_and_its_heading() {
    let link = Regex::new(r"\]\(([^):#]*)#?([^):]*)\)").unwrap();
    let anchor = |heading: &str| {
        heading
            .to_lowercase()
            .replace([':', ',', '`', '\'', '.', '?'], "")
            .replace(' ', "-")
    };
    for (path, text) in manual() {
        for (whole, [file, heading]) in link.captures_iter(&text).map(|found| found.extract()) {
            let page = std::path::Path::new(&path);
            let target = if file.is_empty() {
                page.into()
            } else {
                page.with_file_name(file)
            };
            assert!(target.exists(), "{path}: {whole}");
            let text = fs::read_to_string(target).unwrap_or_default();
            let mut headings = text
                .lines()
                .filter_map(|line| line.strip_prefix('#')?.split_once(' '));
            assert!(
                heading.is_empty() || headings.any(|(_, it)| anchor(it) == heading),
                "{path}: {whole}"
            );
        }
    }
}
