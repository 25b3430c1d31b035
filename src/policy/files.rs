//! The BOM's `files` and `sysctls`: what a team would otherwise assert in shell.

use std::collections::BTreeMap;

use itertools::Itertools;
use regex::{Regex, RegexBuilder, regex};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::base::document::Document;

/// With no keys, the path must exist.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct FileSpec {
    /// With `false`, nothing may be at the path.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exists: Option<bool>,
    /// Regular expressions that its text must match, each. `^` and `$` are the ends of a line.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub matches: Vec<String>,
    /// Regular expressions that its text may not match.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lacks: Vec<String>,
    /// Its permissions in octal, such as `0644`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
}

/// Text, or a whole number.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("type" = ["string", "integer"]))]
pub struct SysctlValue(Value);

impl FileSpec {
    pub fn judges_text(&self) -> bool {
        !self.matches.is_empty() || !self.lacks.is_empty()
    }

    pub fn permissions(&self) -> Option<u32> {
        let bits = u32::from_str_radix(self.mode.as_ref()?, 8).ok()?;
        (bits <= 0o7777).then_some(bits)
    }
}

impl SysctlValue {
    /// With one space between its words.
    pub fn text(&self) -> String {
        match &self.0 {
            Value::String(text) => text.split_whitespace().join(" "),
            // The BOM's reader gives a negative number as a float.
            number => number.to_string().trim_end_matches(".0").into(),
        }
    }
}

pub fn pattern(text: &str) -> Result<Regex, regex::Error> {
    RegexBuilder::new(text).multi_line(true).crlf(true).build()
}

pub fn validate_files(
    files: &BTreeMap<String, FileSpec>,
    document: &Document,
) -> miette::Result<()> {
    for (path, spec) in files {
        let member = format!("files/{path}");
        if !path.starts_with('/') {
            return Err(document.reject(&member, format!("{path:?} must start with /")));
        }
        if spec.exists == Some(false) && (spec.judges_text() || spec.mode.is_some()) {
            let message = "a file that must not exist can have no text or mode";
            return Err(document.reject(&member, message));
        }
        if spec.mode.is_some() && spec.permissions().is_none() {
            let message = r#"expected a mode in octal, such as "0644""#;
            return Err(document.reject(&format!("{member}/mode"), message));
        }
        validate_patterns(&spec.matches, document, &format!("{member}/matches"))?;
        validate_patterns(&spec.lacks, document, &format!("{member}/lacks"))?;
    }
    Ok(())
}

fn validate_patterns(patterns: &[String], document: &Document, list: &str) -> miette::Result<()> {
    for (index, text) in patterns.iter().enumerate() {
        let element = format!("{list}/{index}");
        if document.is_padded(&element) {
            let message = "a space at an end of a regular expression may be stray: remove it, or \
                           write it as [ ]";
            return Err(document.reject(&element, message));
        }
        if let Err(error) = pattern(text) {
            let message = format!("{text:?} is not a regular expression: {error}");
            return Err(document.reject(&element, message));
        }
    }
    Ok(())
}

pub fn validate_sysctls(
    sysctls: &BTreeMap<String, SysctlValue>,
    document: &Document,
) -> miette::Result<()> {
    for (name, SysctlValue(value)) in sysctls {
        let member = format!("sysctls/{name}");
        if !name.contains(['.', '/']) || name.contains([' ', '\t', '=', '*']) {
            return Err(document.reject(&member, format!("{name:?} is not a sysctl's name")));
        }
        // The parts between may name an interface, such as enP1s0.
        if regex!(r"^[^./]*[A-Z]|[A-Z][^./]*$").is_match(name) {
            let message = format!("the kernel has no {name}: write it in lower case");
            return Err(document.reject(&member, message));
        }
        if !value.is_string() && value.as_f64().is_none_or(|number| number.fract() != 0.0) {
            return Err(document.reject(&member, "expected text or a whole number"));
        }
    }
    Ok(())
}
