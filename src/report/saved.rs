//! Opens a saved report. Fields that a later release has added are ignored.

use std::borrow::Cow;
use std::collections::BTreeMap;

use miette::{IntoDiagnostic, bail, miette};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::verdict::number;
use super::{AnyReport, Overview, Report, SCHEMA, Status, Verdict};
use crate::base::document;
use crate::base::text::printable;

/// A full sweep on eight NICs, with every package of a large image, is about 2 MiB.
pub const MAX_BYTES: u64 = 64 << 20;
/// A value takes far more memory than its shortest text. imgvet's own files stay under this.
const MAX_VALUES: usize = 3_000_000;

/// One JSON object from a file.
pub struct Saved<'a> {
    name: &'a str,
    json: Cow<'a, str>,
    head: Head,
}

/// What tells one kind of file from another.
#[derive(Deserialize)]
struct Head {
    schema: Option<Value>,
    verdict: Option<Value>,
    kind: Option<Value>,
}

impl<'a> Saved<'a> {
    pub fn new(name: &'a str, text: &'a str) -> miette::Result<Self> {
        if text.len() as u64 > MAX_BYTES {
            let limit = MAX_BYTES >> 20;
            bail!("{name} is larger than {limit} MiB, the limit for a report");
        }
        if text.matches(',').count() > MAX_VALUES {
            bail!("{name} holds more than {MAX_VALUES} values, the limit for a report");
        }
        let json = without_stderr(text);
        if !json.trim_start().starts_with(['{', '/']) {
            bail!("{name} is not a JSON report: save one with `--output FILE.json`");
        }
        let (head, json) = match serde_json::from_str(json) {
            Ok(head) => (head, json.into()),
            Err(error) if json.len() as u64 > document::MAX_BYTES => {
                bail!("{name} is not valid JSON: {error}")
            }
            // The slower parser takes comments and trailing commas, and points at the error.
            Err(_) => {
                let value: Value = document::parse(name, json.as_bytes())?;
                let head = Head::deserialize(&value).map_err(|error| miette!("{name}: {error}"))?;
                (head, format!("{value:#}").into())
            }
        };
        Ok(Self { name, json, head })
    }

    /// Whether imgvet wrote it.
    pub fn is_ours(&self) -> bool {
        self.head.schema.is_some() && self.head.verdict.is_some()
    }

    /// What made it, if that was not `check` or `bench`: `comparison`, for one.
    pub fn kind(&self) -> Option<&str> {
        self.head.kind.as_ref()?.as_str()
    }

    /// The file as it is, unknown fields too.
    pub fn whole(&self) -> &str {
        &self.json
    }

    /// As the report of one run, and no other kind.
    pub fn report(&self) -> miette::Result<Report> {
        if self.is_ours()
            && let Some(kind) = self.kind().map(printable)
        {
            bail!("{} is a saved {kind}, not the report of one run", self.name);
        }
        self.open()
    }

    pub fn open<T: AnyReport + DeserializeOwned>(&self) -> miette::Result<T> {
        let name = self.name;
        let (Some(schema), Some(_)) = (&self.head.schema, &self.head.verdict) else {
            bail!("{name} is not a report of imgvet's: it has no \"schema\" or no \"verdict\"");
        };
        if *schema != SCHEMA {
            let schema = printable(&schema.to_string()).into_owned();
            let version = env!("CARGO_PKG_VERSION");
            bail!("{name} has schema {schema}, and imgvet {version} reads {SCHEMA}");
        }
        require_lower_case(name, &self.json)?;
        let mut json = serde_json::Deserializer::from_str(&self.json);
        let report: T = serde_path_to_error::deserialize(&mut json)
            .map_err(|error| miette!("{name}: {}", printable(&error.to_string())))?;
        require_earned(name, &report.overview())?;
        Ok(report)
    }
}

/// An optional part in other letter case would be ignored, like a field of a later release.
fn require_lower_case(name: &str, json: &str) -> miette::Result<()> {
    let parts: BTreeMap<String, IgnoredAny> = serde_json::from_str(json).into_diagnostic()?;
    match parts.keys().find(|key| key.contains(char::is_uppercase)) {
        Some(key) => bail!("{name} has the key {key:?}: write it in lower case"),
        None => Ok(()),
    }
}

/// A file that was edited or merged must not pass on its word alone.
fn require_earned(name: &str, report: &Overview) -> miette::Result<()> {
    if report.verdict != Verdict::Pass {
        return Ok(());
    }
    let held = match Verdict::of(report.findings, report.run.strict) {
        Verdict::Fail => "a failure",
        _ if number(report.findings, Status::Unknown) > 0 => "an unknown",
        _ => return Ok(()),
    };
    bail!("{name} says that it passed, but holds {held}: it was changed after imgvet wrote it")
}

/// Whether it is a report in the text format, whose findings may quote a log and look like one.
pub fn is_text_report(text: &str) -> bool {
    before_verdict_line(text).is_some_and(|before| !before.trim_end().ends_with('}'))
}

/// A file made with `2>&1` has progress before the JSON and the verdict line after it.
fn without_stderr(text: &str) -> &str {
    match before_verdict_line(text) {
        Some(before) if !before.trim_end().ends_with('}') => text,
        Some(before) if before.starts_with('{') => before,
        Some(before) => &before[before.find("\n{").unwrap_or(0)..],
        None => text,
    }
}

fn before_verdict_line(text: &str) -> Option<&str> {
    let (before, last) = text.trim_end().rsplit_once('\n')?;
    last.starts_with("imgvet: ").then_some(before)
}
