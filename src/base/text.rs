//! Small helpers for text that comes from people and images.

use std::borrow::Cow;
use std::fmt::Display;

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use itertools::Itertools;
use regex::regex;
use wildmatch::WildMatch;

/// Decodes a file as editors save it: UTF-8 or UTF-16, with or without a byte-order mark.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    let (encoding, mark) = encoding_of(bytes);
    encoding.decode_without_bom_handling(&bytes[mark..]).0
}

/// By the first four bytes, with the length of the byte-order mark.
pub(super) fn encoding_of(bytes: &[u8]) -> (&'static Encoding, usize) {
    Encoding::for_bom(bytes).unwrap_or(match bytes {
        [1..=127, 0, 1..=127, 0, ..] => (UTF_16LE, 0),
        [0, 1..=127, 0, 1..=127, ..] => (UTF_16BE, 0),
        _ => (UTF_8, 0),
    })
}

/// For text that may be UTF-8 with a byte-order mark, and nothing else.
pub fn without_mark(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

/// Whether it is a control character, a line separator or a bidirectional override.
pub fn is_control(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes control characters, so that text cannot drive a terminal or forge a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(is_control) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        if is_control(c) {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// A line on which Azure Pipelines, GitHub Actions and TeamCity will not act.
pub fn without_commands(line: &str) -> String {
    let line = regex!(r"(##[a-z]*)\[").replace_all(line, r"$1\[");
    if line.trim_start().starts_with("::") {
        format!("\\{line}")
    } else {
        line.into()
    }
}

/// Whether `text` matches a pattern with `*` and `?`.
pub fn glob(pattern: &str, text: &str) -> bool {
    let Some(first) = pattern.find(['*', '?']) else {
        return pattern == text;
    };
    // Most texts are ruled out by a literal part, which spares compiling the pattern.
    text.starts_with(&pattern[..first])
        && pattern.split(['*', '?']).all(|part| text.contains(part))
        && WildMatch::new(pattern).matches(text)
}

/// Joins items with commas, stopping at five.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(5).join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// At least three significant digits, and no exponent.
pub fn figure(value: f64) -> String {
    if !value.is_normal() {
        return format!("{value:.0}");
    }
    let decimals = (2.0 - value.abs().log10().floor()).clamp(1.0, 9.0);
    format!("{value:.*}", decimals as usize)
}

/// "1 warning", "2 warnings".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The known word that `word` is most likely a typo of.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    known
        .into_iter()
        .map(|candidate| (strsim::jaro_winkler(&word, candidate), candidate))
        .filter(|(similarity, _)| *similarity > 0.75)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, candidate)| candidate)
}

/// Quotes a word from an image for a shell command that a fix suggests.
pub fn shell_word(word: &str) -> Cow<'_, str> {
    let mut chars = word.chars();
    if !word.is_empty() && chars.all(|c| c.is_ascii_alphanumeric() || "+,-./:=@_".contains(c)) {
        return word.into();
    }
    shlex::try_quote(word).unwrap_or(Cow::Borrowed("''"))
}

pub fn non_empty(text: String) -> Option<String> {
    if text.is_empty() { None } else { Some(text) }
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Implements serde's traits and a JSON Schema for a type that files hold as a string.
macro_rules! written_as_string {
    ($type:ident) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(generator: &mut schemars::SchemaGenerator) -> schemars::Schema {
                String::json_schema(generator)
            }
        }
    };
}
pub(crate) use written_as_string;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decodes_what_windows_editors_save() {
        for bytes in [
            &b"\xef\xbb\xbf{}"[..],
            b"\xff\xfe{\0}\0",
            b"\xfe\xff\0{\0}",
            b"{\0}\0",
            b"\0{\0}",
        ] {
            assert_eq!(decode(bytes), "{}");
        }
    }

    #[test]
    fn escapes_cannot_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}"), "a\\u{1b}[2J\\nb\\u{202e}");
    }

    #[test]
    fn long_lists_stop_at_five() {
        assert_eq!(list(1..=5), "1, 2, 3, 4, 5");
        assert_eq!(list(1..=7), "1, 2, 3, 4, 5 and 2 more");
    }

    #[test]
    fn a_word_in_a_suggested_command_stays_one_word() {
        assert_eq!(shell_word("libcap2=1:2.66-5+b1"), "libcap2=1:2.66-5+b1");
        assert_eq!(shell_word("a; reboot"), "'a; reboot'");
    }
}
