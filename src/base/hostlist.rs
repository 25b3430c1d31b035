//! Slurm's short form for a list of nodes: `gpu[01-04,07],login`.

use itertools::Itertools;

use super::text::without_mark;

pub const MAX_NODES: usize = 200_000;
const MAX_NAME: usize = 255;
const MAX_DIGITS: usize = 10;

/// The names in the order written. Commas and white space separate entries.
pub fn expand(text: &str) -> Result<Vec<String>, String> {
    let mut in_brackets = false;
    let entries = without_mark(text).split(|c: char| {
        in_brackets = (in_brackets || c == '[') && c != ']';
        !in_brackets && (c == ',' || c.is_whitespace())
    });
    let mut names = Vec::new();
    for entry in entries.filter(|entry| !entry.is_empty()) {
        names.extend(expand_entry(entry, MAX_NODES - names.len())?);
    }
    if names.is_empty() {
        return Err("it names no node".into());
    }
    Ok(names)
}

fn expand_entry(mut rest: &str, room: usize) -> Result<Vec<String>, String> {
    let mut names = vec![String::new()];
    while !rest.is_empty() {
        let choices = if let Some(bracketed) = rest.strip_prefix('[') {
            let (ranges, after) = bracketed.split_once(']').ok_or("a [ is not closed")?;
            rest = after;
            numbers(ranges)?
        } else {
            let (plain, after) = rest.split_at(rest.find('[').unwrap_or(rest.len()));
            if plain.contains(']') {
                return Err("a ] has no [".into());
            }
            rest = after;
            vec![plain.to_owned()]
        };
        if names.len().saturating_mul(choices.len()) > room {
            return Err(too_many());
        }
        if longest(&names) + longest(&choices) > MAX_NAME {
            return Err(format!("a name is longer than {MAX_NAME} bytes"));
        }
        let pairs = names.iter().cartesian_product(&choices);
        names = pairs.map(|(name, end)| format!("{name}{end}")).collect();
    }
    Ok(names)
}

fn longest(texts: &[String]) -> usize {
    texts.iter().map(String::len).max().unwrap_or(0)
}

fn numbers(ranges: &str) -> Result<Vec<String>, String> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (low, high) = match (number(first), number(last)) {
            (Some(low), Some(high)) if low <= high => (low, high),
            _ => {
                let expected = "a number or a rising range such as 01-16";
                return Err(format!("{range:?} is not {expected}"));
            }
        };
        if (high - low) as usize >= MAX_NODES - numbers.len() {
            return Err(too_many());
        }
        let width = first.len();
        numbers.extend((low..=high).map(|number| format!("{number:0width$}")));
    }
    Ok(numbers)
}

fn number(digits: &str) -> Option<u32> {
    if digits.starts_with('+') || digits.len() > MAX_DIGITS {
        return None;
    }
    digits.parse().ok()
}

fn too_many() -> String {
    format!("it names more than {MAX_NODES} nodes")
}

/// Sorts the names and folds those that differ in a final number, as Slurm's commands take them.
pub fn compress<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut entries = Vec::new();
    let mut numbered = Vec::new();
    for name in names.into_iter().unique() {
        let prefix = name.trim_end_matches(|c: char| c.is_ascii_digit());
        match &name[prefix.len()..] {
            digits if number(digits).is_some() => numbered.push((prefix, digits)),
            _ => entries.push(name.to_owned()),
        }
    }
    for (prefix, mut numbers) in numbered.into_iter().into_group_map() {
        numbers.sort_unstable_by_key(|digits| (digits.len(), *digits));
        entries.push(match numbers[..] {
            [only] => format!("{prefix}{only}"),
            _ => format!("{prefix}[{}]", ranges(&numbers)),
        });
    }
    entries.into_iter().sorted().dedup().join(",")
}

/// `1,9-11`. A range is padded to the width of its first number.
fn ranges(mut numbers: &[&str]) -> String {
    let mut ranges = Vec::new();
    while let [first, rest @ ..] = numbers {
        let width = first.len();
        let next = u64::from(number(first).unwrap_or_default()) + 1;
        let following = (next..)
            .zip(rest)
            .take_while(|(n, it)| format!("{n:0width$}") == **it);
        let (range, after) = rest.split_at(following.count());
        ranges.push(match range.last() {
            Some(last) => format!("{first}-{last}"),
            None => first.to_string(),
        });
        numbers = after;
    }
    ranges.join(",")
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn expands_ranges_padding_and_several_brackets() {
        assert_eq!(
            expand("n[08-10,3],login").unwrap(),
            ["n08", "n09", "n10", "n3", "login"]
        );
        assert_eq!(
            expand("r[1-2]n[9-10]-ib").unwrap(),
            ["r1n9-ib", "r1n10-ib", "r2n9-ib", "r2n10-ib"]
        );
        assert_eq!(
            expand("\u{feff} a\r\nb[1, 2],\n").unwrap(),
            ["a", "b1", "b2"]
        );
    }

    #[test]
    fn refuses_what_is_broken_or_huge() {
        let broken = ["", "n[1", "n1]", "n[]", "n[3-1]", "n[a]", "n[[1]]"];
        let huge = ["n[0-4294967295]", "n[0-999][0-999]"];
        for text in broken.iter().chain(&huge) {
            assert!(expand(text).is_err(), "{text}");
        }
    }

    #[test]
    fn folds_runs_of_equal_padding() {
        assert_eq!(
            compress(["n10", "n9", "n11", "login", "n1", "g01", "g02", "x7"]),
            "g[01-02],login,n[1,9-11],x7"
        );
    }

    #[test]
    fn mangled_lists_never_panic_and_good_ones_survive_folding() {
        let pieces = "n é [ ] , - 0 1 9 [8-11] [098-101]"
            .split(' ')
            .collect_vec();
        let mut random = fastrand::Rng::with_seed(8);
        let mut good = 0;
        for _ in 0..5000 {
            let text: String = (0..random.usize(..7))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            let Ok(names) = expand(&text) else { continue };
            let again = expand(&compress(names.iter().map(String::as_str))).unwrap();
            assert_eq!(
                BTreeSet::from_iter(again),
                BTreeSet::from_iter(names),
                "{text}"
            );
            good += 1;
        }
        assert!(good > 1000);
    }
}
