//! A workload's NCCL settings, from a file of variables or from Kubernetes' JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use miette::{bail, miette};
use regex::Regex;
use serde_json::Value;

use super::document;
use super::evidence::{Evidence, Unreadable};
use super::text::decode;

const MAX_WORKLOADS: usize = 256;
/// Far more than a list of interfaces or CPUs takes.
const MAX_VALUE: usize = 4096;

/// One file of variables, or one container.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Workload {
    /// The container's name. Empty for a file of variables.
    pub name: String,
    pub file: String,
    /// `Err` says why the value is known only when the workload starts.
    variables: BTreeMap<String, Result<String, String>>,
    /// Whether it takes further variables from a ConfigMap or a Secret.
    imports: bool,
}

impl Workload {
    /// `None` if it is certainly not set.
    pub fn get(&self, name: &str) -> Evidence<Option<&str>> {
        let unknown = |why: &str| Unreadable::new(&self.file, format!("{name} {why}"));
        match self.variables.get(name) {
            Some(Ok(value)) => Ok(Some(value.as_str()).filter(|value| !value.is_empty())),
            Some(Err(why)) => Err(unknown(why)),
            None if self.imports => Err(unknown("may come from envFrom, whose contents are not in the file")),
            None => Ok(None),
        }
    }

    /// Names a variable in a finding.
    pub fn subject(&self, variable: &str) -> String {
        if self.name.is_empty() { variable.into() } else { format!("{}: {variable}", self.name) }
    }

    fn sets_nccl(&self) -> bool {
        self.variables.range("NCCL_".to_owned()..).next().is_some_and(|(name, _)| name.starts_with("NCCL_"))
    }

    /// Fills in references to earlier variables.
    fn expand(&self, text: &str, reference: &Regex) -> Result<String, String> {
        let (mut value, mut done) = (String::new(), 0);
        for found in reference.captures_iter(text) {
            let (whole, [name]) = (found.get_match(), found.extract().1);
            let known = self.variables.get(name).and_then(|value| value.as_deref().ok());
            value.extend([&text[done..whole.start()], known.ok_or("is computed when the workload starts")?]);
            done = whole.end();
            if value.len() > MAX_VALUE {
                break;
            }
        }
        value += &text[done..];
        if value.len() > MAX_VALUE { Err(format!("is longer than {MAX_VALUE} bytes")) } else { Ok(value) }
    }
}

/// The workloads that set anything for NCCL. If none does, one that is empty stands for them.
pub fn parse(file: &str, bytes: &[u8]) -> miette::Result<Vec<Workload>> {
    let text = decode(bytes);
    let is_json = text.trim_start().starts_with(['{', '[', '/']);
    let mut workloads = if is_json { containers(file, bytes)? } else { vec![variables(file, &text)?] };
    let imports = workloads.iter().any(|workload| workload.imports);
    workloads.retain(Workload::sets_nccl);
    // The pods of one job are all alike.
    let mut seen = BTreeSet::new();
    workloads.retain(|workload| seen.insert((workload.name.clone(), workload.variables.clone(), workload.imports)));
    if workloads.len() > MAX_WORKLOADS {
        bail!("{file} has more than {MAX_WORKLOADS} different containers that set NCCL variables");
    }
    workloads.extend(workloads.is_empty().then(|| Workload { file: file.into(), imports, ..Workload::default() }));
    Ok(workloads)
}

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("it is a valid pattern")
}

/// What `env`, `export -p`, Docker's `--env-file` and nccl.conf hold.
fn variables(file: &str, text: &str) -> miette::Result<Workload> {
    static ASSIGNMENT: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"(?i)^(?:export\s+|declare\s+-x\s+)?([a-z_][a-z0-9_]*)\s*=\s*(.*)$"));
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{([^{}]*)\}|\$(\w+)|(\$\(|`)"));
    let mut workload = Workload { file: file.into(), ..Workload::default() };
    for (index, line) in text.replace("\r\n", "\n").split(['\n', '\r']).map(str::trim).enumerate() {
        let reject = |cause: &str| miette!("{file}:{}: {cause}", index + 1);
        let Some((_, [name, value])) = ASSIGNMENT.captures(line).map(|found| found.extract()) else {
            // `env` prints other programs' values over several lines, which do no harm.
            if line.starts_with("apiVersion:") {
                return Err(reject("this is YAML: give the output of `kubectl get pod NAME -o json`"));
            } else if !line.starts_with('#') && line.contains("NCCL_") {
                return Err(reject("expected NAME=VALUE, one on each line"));
            }
            continue;
        };
        if name.to_uppercase().starts_with("NCCL_") && name != name.to_uppercase() {
            return Err(reject(&format!("NCCL would not read {name}: write {}", name.to_uppercase())));
        }
        let value = match unquote(value) {
            Some((Some('\''), inner)) if inner.len() <= MAX_VALUE => Ok(inner.to_owned()),
            Some((None, bare)) if bare.contains(" NCCL_") && name.starts_with("NCCL_") => {
                return Err(reject("expected NAME=VALUE, one on each line"));
            }
            Some((_, inner)) => workload.expand(inner, &REFERENCE),
            None if name.starts_with("NCCL_") => return Err(reject("the value's quotes do not end with the line")),
            None => Err("is quoted in a way that cannot be followed".into()),
        };
        workload.variables.insert(name.into(), value);
    }
    if workload.variables.is_empty() {
        bail!("{file} sets no variable: expected lines of NAME=VALUE, or a Pod as JSON");
    }
    Ok(workload)
}

/// The quote, if any, and the value without it and without a comment.
fn unquote(value: &str) -> Option<(Option<char>, &str)> {
    let Some(quote) = value.chars().next().filter(|c| matches!(c, '"' | '\'')) else {
        let comment = [" #", "\t#"].into_iter().filter_map(|mark| value.find(mark)).min();
        return Some((None, value[..comment.unwrap_or(value.len())].trim_end()));
    };
    let (inner, after) = value[1..].split_once(quote)?;
    let after = after.trim_start_matches([' ', '\t', ';']);
    (after.is_empty() || after.starts_with('#')).then_some((Some(quote), inner))
}

/// From a Pod, a list of them, or anything with a Pod's template in it.
fn containers(file: &str, bytes: &[u8]) -> miette::Result<Vec<Workload>> {
    let whole: Value = document::parse(file, bytes)?;
    let (mut pending, mut found) = (vec![&whole], Vec::new());
    while let Some(value) = pending.pop() {
        match value {
            Value::Object(members) => match members.get("containers") {
                Some(Value::Array(containers)) => found.extend(containers.iter().map(|it| container(file, it))),
                _ => pending.extend(members.values().rev()),
            },
            Value::Array(items) => pending.extend(items.iter().rev()),
            _ => {}
        }
    }
    if found.is_empty() {
        bail!("{file} has no \"containers\": give the output of `kubectl get pod NAME -o json`");
    }
    Ok(found)
}

fn container(file: &str, container: &Value) -> Workload {
    static REFERENCE: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\((\w+)\)"));
    let mut workload = Workload {
        name: container["name"].as_str().unwrap_or_default().into(),
        file: file.into(),
        imports: container["envFrom"].as_array().is_some_and(|sources| !sources.is_empty()),
        ..Workload::default()
    };
    for entry in container["env"].as_array().into_iter().flatten() {
        let value = match &entry["value"] {
            Value::String(text) => workload.expand(text, &REFERENCE),
            Value::Null if entry["valueFrom"].is_null() => Ok(String::new()),
            Value::Null => Err("comes from valueFrom, whose contents are not in the file".into()),
            _ => Err("is not a string, so Kubernetes would refuse the Pod".into()),
        };
        workload.variables.insert(entry["name"].as_str().unwrap_or_default().into(), value);
    }
    workload
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(text: &str) -> Evidence<Option<String>> {
        Ok(parse("f", text.as_bytes()).unwrap()[0].get("NCCL_A")?.map(String::from))
    }

    #[test]
    fn every_way_of_writing_a_variable_gives_its_value() {
        for text in [
            "NCCL_A=a:1-2;b",
            "# NCCL_A=no\r\n\r\n  export NCCL_A=\"a:1-2;b\"; # why\r\n",
            "\u{feff}declare -x NCCL_A='a:1-2;b'",
            "NCCL_A=old\rNCCL_A = a:1-2;b # why",
            "CPUS=1-2\nNCCL_A=\"a:${CPUS};b\"\nPS1=\"two\nlines\"",
            r#"{"spec": {"containers": [{"name": "sidecar"}, {"env": [
                {"name": "C", "value": "1-2"}, {"name": "NCCL_A", "value": "a:$(C);b"}]}]}}"#,
        ] {
            assert_eq!(value(text), Ok(Some("a:1-2;b".into())), "{text}");
        }
        assert_eq!(value("NCCL_A==eth0"), Ok(Some("=eth0".into())));
        assert_eq!(value("NCCL_B=1"), Ok(None));
    }

    #[test]
    fn a_value_that_the_file_does_not_hold_is_not_taken_for_unset() {
        for text in [
            "NCCL_A=$(ls)",
            "NCCL_A=${ELSEWHERE}",
            r#"{"containers": [{"env": [{"name": "NCCL_A", "valueFrom": {}}]}]}"#,
            r#"{"containers": [{"envFrom": [{}]}]}"#,
            &format!("A=1\n{}NCCL_A=$A", "A=$A$A\n".repeat(100)),
        ] {
            assert!(value(text).is_err(), "{text}");
        }
    }

    #[test]
    fn what_is_in_doubt_names_its_line() {
        for text in [
            "A=1\nNCCL_A eth0",
            "A=1\nnccl_a=1",
            "A=1\r\nNCCL_A=\"eth0",
            "A=1\nNCCL_A=1 NCCL_B=2",
            "---\napiVersion: v1",
        ] {
            assert!(parse("f", text.as_bytes()).unwrap_err().to_string().starts_with("f:2: "), "{text}");
        }
    }

    #[test]
    fn mangled_files_never_panic() {
        let mut random = fastrand::Rng::with_seed(8);
        let pieces = ["NCCL_A", "=", "\"", "'", "$", "{", "}", "(", "é", " #", "\n", "[", r#"{"containers":["#, "]}"];
        let mangled = |_| (0..random.usize(..12)).map(|_| pieces[random.usize(..pieces.len())]).collect::<String>();
        assert!((0..5000).map(mangled).filter_map(|text| parse("f", text.as_bytes()).ok()).all(|all| !all.is_empty()));
    }
}
