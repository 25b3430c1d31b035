//! The JSON files that people write: BOMs, profiles and waivers.
//!
//! Comments, trailing commas, UTF-16, stray spaces and other letter case are all accepted. Anything
//! ambiguous is an error that points at its line.

mod de;

use std::collections::{BTreeMap, BTreeSet};

use itertools::chain;
use jsonc_parser::ast::{Object, ObjectProp, Value};
use jsonc_parser::common::{Range, Ranged};
use jsonc_parser::{CollectOptions, ParseOptions, ParseResult, parse_to_ast};
use miette::{Diagnostic, NamedSource, SourceSpan};
use regex::regex;
use semver::VersionReq;
use serde::de::DeserializeOwned;

use self::de::{Error, Node};
use super::text;

/// The largest file that is read. A BOM of every package of a large image is about 100 kB.
pub const MAX_BYTES: u64 = 8 << 20;
const MAX_DEPTH: usize = 32;
/// How much of a line an error shows before its place.
const CONTEXT_BYTES: usize = 80;
/// A message may quote a value of any length.
const MAX_MESSAGE_BYTES: usize = 600;

#[derive(Debug, thiserror::Error, Diagnostic)]
#[error("{name}:{line}: {message}")]
struct DocumentError {
    name: String,
    line: usize,
    message: String,
    #[source_code]
    text: NamedSource<String>,
    #[label("here")]
    span: SourceSpan,
}

/// Where each member is, by its path in lower case: `packages/rdma-core`, `floors/0`.
type Ranges = BTreeMap<String, Range>;

pub struct Document {
    name: String,
    text: String,
    members: Ranges,
    line_starts: Vec<usize>,
}

pub fn parse<T: DeserializeOwned>(name: &str, bytes: &[u8]) -> miette::Result<T> {
    Document::new(name, bytes)?.read()
}

impl Document {
    pub fn new(name: &str, bytes: &[u8]) -> miette::Result<Self> {
        let text = text::decode(bytes).replace("\r\n", "\n");
        let text = text.replace('\r', "\n");
        let after_newlines = text.match_indices('\n').map(|(offset, _)| offset + 1);
        let mut document = Self {
            name: name.into(),
            line_starts: chain([0], after_newlines).collect(),
            text,
            members: BTreeMap::new(),
        };
        let mut members = BTreeMap::new();
        index(&document.tree()?, "", 0, &mut members).map_err(|error| document.report(error))?;
        document.members = members;
        Ok(document)
    }

    pub fn read<T: DeserializeOwned>(&self) -> miette::Result<T> {
        self.deserialize(&self.tree()?)
    }

    /// The top-level keys, in lower case.
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        let paths = self.members.keys().map(String::as_str);
        paths.filter(|path| !path.contains('/'))
    }

    /// Reads the value of one top-level key.
    pub fn read_key<T: DeserializeOwned>(&self, key: &str) -> miette::Result<Option<T>> {
        let tree = self.tree()?;
        let Value::Object(object) = &tree else {
            return Err(self.report(Error::at(tree.range(), "expected a JSON object")));
        };
        let mut named = members(object).filter(|(name, _)| name.eq_ignore_ascii_case(key));
        match (named.next(), named.next()) {
            (_, Some((_, again))) => {
                Err(self.report(Error::duplicate_key(key).within(again.range)))
            }
            (Some((_, member)), _) => self.deserialize(&member.value).map(Some),
            _ => Ok(None),
        }
    }

    /// Whether an array's element is a string that loses white space when it is read.
    pub fn is_padded(&self, element: &str) -> bool {
        let Some(range) = self.members.get(&element.to_lowercase()) else {
            return false;
        };
        let written = serde_json::from_str::<String>(&self.text[range.start..range.end]);
        written.is_ok_and(|text| text != text.trim())
    }

    /// Checks `schema` and `requires` first: a file for a later imgvet should say so, not trip on
    /// a new key.
    pub fn require_compatible(&self, schema: u32) -> miette::Result<()> {
        let ours = env!("CARGO_PKG_VERSION");
        if let Some(found) = self.read_key::<u32>("schema")?
            && found != schema
        {
            let message = format!("schema {found} is unknown: imgvet {ours} reads {schema}");
            return Err(self.reject("schema", message));
        }
        let Some(range) = self.read_key::<Option<String>>("requires")?.flatten() else {
            return Ok(());
        };
        let message = match VersionReq::parse(&range) {
            Ok(range) if ours.parse().is_ok_and(|ours| range.matches(&ours)) => return Ok(()),
            Ok(_) => format!("this file needs imgvet {range}, and this is {ours}"),
            Err(error) => format!("{range:?} is not a semver range: {error}"),
        };
        Err(self.reject("requires", message))
    }

    /// `file:line` of a member, for a finding's evidence.
    pub fn place(&self, member: &str) -> Option<String> {
        let range = self.members.get(&member.to_lowercase())?;
        Some(format!("{}:{}", self.name, self.line(range.start)))
    }

    /// An error about a member that is well formed but makes no sense.
    pub fn reject(&self, member: &str, message: impl Into<String>) -> miette::Report {
        self.report(Error {
            message: message.into(),
            range: self.members.get(&member.to_lowercase()).copied(),
        })
    }

    fn tree(&self) -> miette::Result<Value<'_>> {
        let options = ParseOptions {
            allow_missing_commas: false,
            ..Default::default()
        };
        let error = match parse_to_ast(&self.text, &CollectOptions::default(), &options) {
            Ok(ParseResult {
                value: Some(tree), ..
            }) => return Ok(tree),
            Ok(_) => Error::at(Range::new(0, 0), "the file holds no JSON"),
            Err(error) if self.has_misspelt_keyword(error.range().start) => Error::at(
                error.range(),
                "not valid JSON: write true, false and null in lower case",
            ),
            Err(error) => Error::at(error.range(), format!("not valid JSON: {}", error.kind())),
        };
        Err(self.report(error))
    }

    fn has_misspelt_keyword(&self, offset: usize) -> bool {
        let rest = self.text.get(offset..).unwrap_or_default();
        regex!(r"^(True|TRUE|False|FALSE|Null|NULL)\b").is_match(rest)
    }

    fn deserialize<T: DeserializeOwned>(&self, value: &Value) -> miette::Result<T> {
        Node(value).read().map_err(|error| self.report(error))
    }

    fn line(&self, offset: usize) -> usize {
        self.line_starts.partition_point(|start| *start <= offset)
    }

    fn report(&self, error: Error) -> miette::Report {
        let range = error.range.unwrap_or(Range::new(0, 0));
        let start = self.text.floor_char_boundary(range.start);
        let end = self.text.floor_char_boundary(range.end).max(start);
        let line = self.line(start);
        // Lines are cut, since a program may have written the whole file as one.
        let line_start = self.line_starts[line - 1];
        let from = self
            .text
            .floor_char_boundary(start.saturating_sub(CONTEXT_BYTES));
        let from = from.max(line_start);
        let to = self.text.floor_char_boundary(start + 2 * CONTEXT_BYTES);
        let to = self.text[start..to].find('\n').map_or(to, |at| start + at);
        let mut excerpt = String::new();
        for before in self.text[..line_start].lines() {
            excerpt.extend(before.chars().take(CONTEXT_BYTES).map(mask));
            excerpt.push('\n');
        }
        let span = (excerpt.len() + start - from, end.min(to) - start);
        excerpt.extend(self.text[from..to].chars().map(mask));

        let mut message = error.message;
        if message.len() > MAX_MESSAGE_BYTES {
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            message += "...";
        }
        if from > line_start {
            let column = self.text[line_start..start].chars().count() + 1;
            message += &format!(" (column {column})");
        }
        let name = text::printable(&self.name).into_owned();
        miette::Report::new(DocumentError {
            text: NamedSource::new(&name, excerpt),
            name,
            line,
            message: text::printable(&message).into_owned(),
            span: span.into(),
        })
    }
}

/// The excerpt goes to a terminal. Masking byte for byte keeps the span in place.
fn mask(c: char) -> String {
    if text::is_control(c) && !matches!(c, '\n' | '\t') {
        return "?".repeat(c.len_utf8());
    }
    c.to_string()
}

/// The members of an object, without those whose key marks a comment.
fn members<'a>(object: &'a Object<'a>) -> impl Iterator<Item = (&'a str, &'a ObjectProp<'a>)> {
    let members = object.properties.iter();
    members
        .map(|member| (member.name.as_str().trim(), member))
        .filter(|(key, _)| !key.starts_with('_') && *key != "$schema")
}

/// Records the range of everything below `value`, and rejects deep nesting and duplicate keys.
fn index(value: &Value, prefix: &str, depth: usize, ranges: &mut Ranges) -> de::Result<()> {
    if depth > MAX_DEPTH {
        let message = format!("nested more than {MAX_DEPTH} deep");
        return Err(Error::at(value.range(), message));
    }
    if let Value::Array(array) = value {
        for (position, element) in array.elements.iter().enumerate() {
            let path = format!("{prefix}{position}");
            index(element, &format!("{path}/"), depth + 1, ranges)?;
            ranges.insert(path, element.range());
        }
    } else if let Value::Object(object) = value {
        let mut seen = BTreeSet::new();
        for (key, member) in members(object) {
            if !seen.insert(key) {
                return Err(Error::duplicate_key(key).within(member.range));
            }
            let path = format!("{prefix}{}", key.to_lowercase());
            index(&member.value, &format!("{path}/"), depth + 1, ranges)?;
            ranges.insert(path, member.range);
        }
    }
    Ok(())
}
