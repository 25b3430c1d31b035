//! Many patterns with `*` and `?`, of which each text need be tried against only a few.

use std::collections::{BTreeMap, HashMap};

/// Enough of a pattern to tell it from the others.
const MAX_KEY: usize = 32;

/// The patterns' numbers by their longest literal part, which a text must contain to match. The
/// parts are grouped by length.
#[derive(Debug, Clone, Default)]
pub struct GlobIndex {
    numbers: BTreeMap<usize, HashMap<Vec<u8>, Vec<usize>>>,
    count: usize,
}

impl GlobIndex {
    /// Patterns are numbered from 0, as they are added.
    pub fn add(&mut self, pattern: &str) {
        let parts = pattern.split(['*', '?']).map(str::as_bytes);
        let longest = parts.max_by_key(|part| part.len()).unwrap_or_default();
        // Names of one family differ at their ends.
        let key = &longest[longest.len().saturating_sub(MAX_KEY)..];
        let of_length = self.numbers.entry(key.len()).or_default();
        of_length.entry(key.into()).or_default().push(self.count);
        self.count += 1;
    }

    /// The numbers of the patterns that might match, in order.
    pub fn candidates(&self, text: &str) -> Vec<usize> {
        let mut groups = Vec::new();
        for (&length, by_key) in self.numbers.range(..=text.len()) {
            for start in 0..=text.len() - length {
                groups.extend(by_key.get(&text.as_bytes()[start..start + length]));
            }
        }
        groups.sort_by_key(|numbers| numbers[0]);
        groups.dedup_by_key(|numbers| numbers[0]);
        let mut numbers: Vec<_> = groups.into_iter().flatten().copied().collect();
        numbers.sort_unstable();
        numbers
    }
}

impl<T: AsRef<str>> FromIterator<T> for GlobIndex {
    fn from_iter<I: IntoIterator<Item = T>>(patterns: I) -> Self {
        let mut index = Self::default();
        for pattern in patterns {
            index.add(pattern.as_ref());
        }
        index
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::text::glob;

    fn word(random: &mut fastrand::Rng, letters: &[&str]) -> String {
        let length = random.usize(..6);
        (0..length)
            .filter_map(|_| random.choice(letters.iter().copied()))
            .collect()
    }

    #[test]
    fn the_candidates_hold_every_match_once_and_in_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let letters = ["a", "é", "a_very_long_part_of_a_name", "*", "?"];
        let patterns: Vec<_> = (0..300).map(|_| word(&mut random, &letters)).collect();
        let index = GlobIndex::from_iter(&patterns);
        for _ in 0..100 {
            let text = word(&mut random, &letters[..3]);
            let (mut all, mut few) = (Vec::from_iter(0..patterns.len()), index.candidates(&text));
            all.retain(|number| glob(&patterns[*number], &text));
            few.retain(|number| glob(&patterns[*number], &text));
            assert_eq!(few, all, "{text}");
        }
    }

    #[test]
    fn a_pattern_with_a_part_that_the_text_lacks_is_no_candidate() {
        let index = GlobIndex::from_iter(["*doca*", "lib*", "*", "nvidia", "*verbs?"]);
        assert_eq!(index.candidates("libibverbs1"), [1, 2, 4]);
    }
}
