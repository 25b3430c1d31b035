//! Expands words as far as the script's own text tells. The rest stays as written.

use std::collections::HashMap;

use super::tokens::part_length;

/// A variable that is appended to itself doubles each time.
const MAX_VALUE: usize = 4096;

#[derive(Default)]
pub struct Variables {
    pub values: HashMap<String, String>,
    /// `$0`, `$1` and so on.
    pub arguments: Vec<String>,
}

impl Variables {
    /// The fields of one word.
    pub fn fields(&self, word: &str) -> Vec<String> {
        let bare = word.trim_matches('"');
        if matches!(bare, "$@" | "${@}" | "$*") {
            return self.arguments.iter().skip(1).cloned().collect();
        }
        let text = self.text(word);
        if bare.ends_with("[@]}") || (word.starts_with('$') && !text.contains("$(")) {
            return text.split_whitespace().map(String::from).collect();
        }
        vec![text]
    }

    /// One word without its quotes, and not split.
    pub fn text(&self, word: &str) -> String {
        let mut text = String::new();
        let mut is_quoted = false;
        let mut rest = word;
        while let Some(first) = rest.chars().next() {
            let mut length = first.len_utf8();
            match first {
                '"' => is_quoted = !is_quoted,
                '\'' if !is_quoted => {
                    length = part_length(rest.as_bytes());
                    text += rest[..length].trim_matches('\'');
                }
                '\\' => {
                    let escaped = rest.chars().nth(1);
                    length += escaped.map_or(0, char::len_utf8);
                    text.extend(escaped.filter(|c| *c != '\n'));
                }
                '$' | '`' => {
                    length = expansion_length(rest);
                    let written = &rest[..length];
                    let value = self
                        .value(written)
                        .filter(|it| text.len() + it.len() < MAX_VALUE);
                    text += value.unwrap_or(written);
                }
                _ => text.push(first),
            }
            rest = &rest[length..];
        }
        text
    }

    fn value<'a>(&'a self, expansion: &'a str) -> Option<&'a str> {
        if is_own_directory(expansion) {
            return Some(self.arguments.first()?.rsplit_once('/')?.0);
        }
        let name = expansion.strip_prefix('$')?;
        let Some(inner) = name.strip_prefix('{').and_then(|it| it.strip_suffix('}')) else {
            return self.get(name);
        };
        match inner.split_once(":-").or(inner.split_once(":=")) {
            Some((name, default)) => self.get(name).or(Some(default.trim_matches('"'))),
            None => self.get(inner.trim_end_matches("[@]")),
        }
    }

    fn get(&self, name: &str) -> Option<&str> {
        let value = match name.parse::<usize>() {
            Ok(position) => self.arguments.get(position),
            Err(_) => self.values.get(name),
        };
        value.map(String::as_str)
    }

    /// Carries out `NAME=value` or `NAME=(a b)`. Gives the value's length, or `None` if the word is
    /// neither.
    pub fn assign(&mut self, word: &str) -> Option<usize> {
        let (name, value) = word.split_once('=')?;
        if name.is_empty() || !name.chars().all(is_name_character) {
            return None;
        }
        let items = value.strip_prefix('(').and_then(|it| it.strip_suffix(')'));
        let value = self.text(items.unwrap_or(value));
        let length = value.len();
        self.values.insert(name.into(), value);
        Some(length)
    }
}

/// `$(dirname "$0")`, and the longer ways to say it.
fn is_own_directory(expansion: &str) -> bool {
    expansion.contains("dirname") && (expansion.contains("$0") || expansion.contains("BASH_SOURCE"))
}

fn expansion_length(text: &str) -> usize {
    match part_length(text.as_bytes()) {
        1 => {
            1 + text[1..]
                .chars()
                .take_while(|c| is_name_character(*c))
                .count()
        }
        length => length,
    }
}

fn is_name_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_'
}
