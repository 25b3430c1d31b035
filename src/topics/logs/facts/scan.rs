//! What the parsers share: a log's lines, words and figures.

use std::io::{self, BufRead};

use anstream::adapter::strip_str;
use memchr::memchr2;
use regex::{Regex, regex};

/// No line of a table is near this long, and the rest of a longer one is ignored.
const MAX_LINE: usize = 4096;

/// Without colours, and with one plain space between words.
pub struct Line {
    pub number: usize,
    pub text: String,
    pub lower: String,
    /// Whether it ends the log with no newline, so that its last word may have lost digits.
    pub is_cut_off: bool,
}

/// Each line that is not blank, whatever ends it.
pub struct Lines<R> {
    reader: R,
    number: usize,
    bytes: Vec<u8>,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self {
            reader,
            number: 1,
            bytes: Vec::new(),
        }
    }

    pub fn read(&mut self) -> io::Result<Option<Line>> {
        loop {
            let number = self.number;
            let ending = self.fill()?;
            self.number += usize::from(ending == Some(b'\n'));
            let text: String = strip_str(&String::from_utf8_lossy(&self.bytes)).collect();
            let text = single_spaced(text);
            if !text.trim().is_empty() {
                return Ok(Some(Line {
                    number,
                    lower: text.to_ascii_lowercase(),
                    text,
                    is_cut_off: ending.is_none(),
                }));
            }
            if ending.is_none() {
                return Ok(None);
            }
        }
    }

    /// Takes the next line's bytes, and gives the one that ends it.
    fn fill(&mut self) -> io::Result<Option<u8>> {
        self.bytes.clear();
        loop {
            let buffer = self.reader.fill_buf()?;
            let length = memchr2(b'\n', b'\r', buffer).unwrap_or(buffer.len());
            let ending = buffer.get(length).copied();
            let room = MAX_LINE - self.bytes.len();
            self.bytes.extend(&buffer[..length.min(room)]);
            self.reader.consume(length + usize::from(ending.is_some()));
            if ending.is_some() || length == 0 {
                return Ok(ending);
            }
        }
    }
}

fn single_spaced(text: String) -> String {
    // Nearly all of a long log is single-spaced already.
    if text.contains("  ") || text.contains('\t') || !text.is_ascii() {
        return regex!(r"[ \t\xa0]+").replace_all(&text, " ").into();
    }
    text
}

/// The words of a line in lower case, after any launcher's label or pipeline's timestamp.
pub fn words(lower: &str) -> Vec<&str> {
    lower
        .split_whitespace()
        .skip_while(|word| word.ends_with([':', ']', 'z']))
        .collect()
}

/// Words of a log for a report, which a line of any length must not swell.
pub fn excerpt(text: &str) -> String {
    let text = text.trim();
    text[..text.floor_char_boundary(300)].into()
}

pub fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("it is a valid pattern")
}

/// A finite number that is not negative.
pub fn number(word: &str) -> Option<f64> {
    let number: f64 = word.parse().ok()?;
    (number.is_finite() && number >= 0.0).then_some(number)
}

/// Gives a small figure, printed with two decimals, the digits of a computed one that agrees.
pub fn refined(printed: f64, computed: f64) -> f64 {
    let is_coarse = printed < 1.0 && (printed * 100.0).round() / 100.0 == printed;
    let agrees = computed > 0.0 && (computed - printed).abs() <= 0.0051;
    if is_coarse && agrees {
        computed
    } else {
        printed
    }
}
