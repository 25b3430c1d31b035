//! A workload's NCCL settings, from a file of variables or from Kubernetes' YAML or JSON.

mod env_file;
mod pod;

use std::collections::BTreeMap;

use itertools::Itertools;
use miette::{bail, miette};
use regex::{Regex, regex};
use serde_json::Value;

use crate::base::document::Document;
use crate::base::text::decode;
use crate::base::{Evidence, Unreadable};
use crate::policy::nccl::variable_name;

const MAX_WORKLOADS: usize = 256;
/// Far more than a list of interfaces or CPUs takes.
const MAX_VALUE: usize = 4096;
/// What references may add to one workload's values, since a few bytes can stand for a whole one.
const MAX_EXPANSION: usize = 256 << 10;

/// One file of variables, or one container.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Workload {
    /// The container's name. Empty for a file of variables.
    pub name: String,
    pub file: String,
    /// `Err` says why the value is known only when the workload starts.
    variables: BTreeMap<String, Result<String, String>>,
    /// Whether it takes further variables from a ConfigMap or a Secret.
    has_env_from: bool,
    /// The bytes that references have stood for.
    expanded: usize,
}

impl Workload {
    fn new(file: &str) -> Self {
        Self {
            file: file.into(),
            ..Self::default()
        }
    }

    /// `None` if it is certainly not set.
    pub fn get(&self, name: &str) -> Evidence<Option<&str>> {
        let why = match self.variables.get(name) {
            Some(Ok(value)) if !value.is_empty() => return Ok(Some(value)),
            Some(Err(why)) => why,
            None if self.has_env_from => {
                "may come from envFrom, whose contents are not in the file"
            }
            Some(Ok(_)) | None => return Ok(None),
        };
        Err(Unreadable::new(&self.file, format!("{name} {why}")))
    }

    /// Names a variable in a finding.
    pub fn subject(&self, variable: &str) -> String {
        if self.name.is_empty() {
            variable.into()
        } else {
            format!("{}: {variable}", self.name)
        }
    }

    fn sets_nccl(&self) -> bool {
        self.variables.keys().any(|name| name.starts_with("NCCL_"))
    }

    /// Fills in references to earlier variables.
    fn expand(&mut self, text: &str, reference: &Regex) -> Result<String, String> {
        let mut value = String::new();
        let mut done = 0;
        for found in reference.captures_iter(text) {
            let (_, [name]) = found.extract();
            let Some(Ok(known)) = self.variables.get(name) else {
                return Err("is computed when the workload starts".into());
            };
            self.expanded += known.len();
            if self.expanded > MAX_EXPANSION {
                let why = format!("comes after references to more than {MAX_EXPANSION} bytes");
                return Err(why);
            }
            value.extend([&text[done..found.get_match().start()], known]);
            done = found.get_match().end();
        }
        value += &text[done..];
        if value.len() > MAX_VALUE {
            return Err(format!("is longer than {MAX_VALUE} bytes"));
        }
        Ok(value)
    }
}

/// The workloads that set anything for NCCL. If none does, one that is empty stands for them.
pub fn parse(file: &str, bytes: &[u8]) -> miette::Result<Vec<Workload>> {
    let text = decode(bytes);
    if file.ends_with("nccl.conf") {
        distinct(file, [env_file::parse_nccl_conf(file, bytes)?])
    } else if text.trim_start().starts_with(['{', '[', '/']) {
        let document = Document::new(file, bytes)?;
        // Kubernetes keeps the spaces around a value, which a document would lose.
        let json = serde_json::from_str(&text).or_else(|_| document.read())?;
        of_manifests(file, &json)
    } else if regex!(r"(?imR)^(- +)?( *apiVersion|kind|spec|containers) *:").is_match(&text) {
        let documents = serde_saphyr::from_multiple(&text).map_err(|error| {
            let error = error.to_string();
            miette!(
                "{file} is not valid YAML: {}",
                error.lines().next().unwrap_or_default()
            )
        })?;
        of_manifests(file, &Value::Array(documents))
    } else {
        distinct(file, [env_file::parse(file, &text)?])
    }
}

fn of_manifests(file: &str, manifests: &Value) -> miette::Result<Vec<Workload>> {
    let containers = pod::containers(file, manifests)?;
    let workloads = containers.iter().map(|it| pod::workload(file, it));
    workloads.process_results(|all| distinct(file, all))?
}

fn require_nccls_spelling(name: &str) -> miette::Result<()> {
    match variable_name(name) {
        Some(meant) if meant != name => bail!("NCCL would not read {name:?}: write {meant:?}"),
        _ => Ok(()),
    }
}

/// The pods of one job are all alike.
fn distinct(file: &str, all: impl IntoIterator<Item = Workload>) -> miette::Result<Vec<Workload>> {
    let mut workloads = Vec::new();
    let mut empty = Workload::new(file);
    for workload in all {
        empty.has_env_from |= workload.has_env_from;
        if workload.sets_nccl() && !workloads.contains(&workload) {
            workloads.push(workload);
        }
        if workloads.len() > MAX_WORKLOADS {
            bail!(
                "{file} has more than {MAX_WORKLOADS} different containers that set NCCL variables"
            );
        }
    }
    if workloads.is_empty() {
        workloads.push(empty);
    }
    Ok(workloads)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn value(text: &str) -> Evidence<Option<String>> {
        let workloads = parse("f", text.as_bytes()).unwrap();
        Ok(workloads[0].get("NCCL_A")?.map(String::from))
    }

    fn error(file: &str, text: &str) -> String {
        parse(file, text.as_bytes()).unwrap_err().to_string()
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
        assert_eq!(value("export NCCL_A=eth0;"), Ok(Some("eth0".into())));
        let script = "LAUNCH=mpirun -x NCCL_A=1\nexport B=a;b\nNCCL_A='$B'";
        assert_eq!(value(script), Ok(Some("$B".into())));
        let pod = r#"{"Containers": [{"Env": [{"Name": "NCCL_A", "Value": "eth0 "}]}]}"#;
        assert_eq!(value(pod), Ok(Some("eth0 ".into())));
    }

    #[test]
    fn yaml_is_read_as_kubernetes_reads_it() {
        let manifests = "# a job\n---\napiVersion: v1\nkind: Service\n---\nkind: Job\nspec:\n  \
            template:\n    spec:\n      containers:\n      - args:\n        - |\n          \
            NCCL_A=no\n        env:\n        - {name: C, value: &cpus '1-2'}\n        \
            - name: NCCL_A\n          value: VALUE\n---\n";
        for (written, read) in [
            ("a:$(C);b # why", "a:1-2;b"),
            ("*cpus", "1-2"),
            ("\"1\"", "1"),
        ] {
            let text = manifests.replace("VALUE", written);
            assert_eq!(value(&text), Ok(Some(read.into())), "{written}");
        }
        let pod = "apiVersion: v1\ncontainers:\n- env: [{name: NCCL_A, value: a}]\n";
        let indented = format!("  {}", pod.replace('\n', "\r\n  "));
        for text in [indented, pod.replace(":\n", " :\n"), pod.to_uppercase()] {
            assert!(value(&text).unwrap().is_some(), "{text}");
        }
        for name in ["nccl_a", "'NCCL_A '"] {
            assert!(error("f", &pod.replace("NCCL_A", name)).ends_with("write \"NCCL_A\""));
        }
        let number = value(&manifests.replace("VALUE", "1"));
        assert!(number.unwrap_err().cause.contains("not a string"));
        assert!(error("f", "kind: Pod\nspec: [").starts_with("f is not valid YAML: "));
    }

    #[test]
    fn nccls_own_file_is_read_as_nccl_reads_it() {
        for (text, value) in [
            (
                "#NCCL_A=no\n # NCCL_A=no\nother = 1\nNCCL_A=\"eth0\" # why",
                "\"eth0\" # why",
            ),
            ("NCCL_A=first\nNCCL_A=second", "first"),
            (
                &format!("NCCL_A=${}", "B".repeat(2000)),
                &format!("${}", "B".repeat(1022)),
            ),
        ] {
            let workloads = parse("/etc/nccl.conf", text.as_bytes()).unwrap();
            assert_eq!(workloads[0].get("NCCL_A"), Ok(Some(value)), "{text}");
        }
        for text in [
            "export NCCL_A=1",
            "NCCL_A = 1",
            "\u{feff}NCCL_A=1",
            "nccl_a=1",
            "NCCL_A=eth0\r\n",
            "N\0C\0",
        ] {
            let error = error("/etc/nccl.conf", text);
            assert!(error.starts_with("/etc/nccl.conf:1: NCCL "), "{text}");
        }
    }

    #[test]
    fn references_cannot_swell_a_file() {
        let long = "b".repeat(MAX_VALUE);
        let [within, beyond] = [63, 64].map(|copies| "C=$B\n".repeat(copies));
        let error = value(&format!("B={long}\n{beyond}NCCL_A=$B")).unwrap_err();
        assert!(error.cause.contains("references to more than"));
        let found = value(&format!("B={long}\n{within}NCCL_A=$B"));
        assert_eq!(found, Ok(Some(long)));
    }

    #[test]
    fn equal_containers_count_once_and_different_ones_are_limited() {
        for (count, kinds, kept) in [(1000, 2, Some(2)), (256, 256, Some(256)), (257, 257, None)] {
            let containers: Vec<_> = (0..count)
                .map(|at| json!({"env": [{"name": "NCCL_A", "value": (at % kinds).to_string()}]}))
                .collect();
            let pod = json!({ "containers": containers }).to_string();
            assert_eq!(parse("f", pod.as_bytes()).ok().map(|all| all.len()), kept);
        }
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
            "A=1\nexport B=1 NCCL_A=2",
            "A=1\nexport B='1' NCCL_A=2",
            "A=1\nexport NCCL_A=a:1-2;b:3-4",
        ] {
            assert!(error("f", text).starts_with("f:2: "), "{text}");
        }
    }

    #[test]
    fn mangled_files_never_panic() {
        let mut random = fastrand::Rng::with_seed(8);
        let pieces = [
            "NCCL_A",
            "=",
            "\"",
            "'",
            "$",
            "{",
            "}",
            "(",
            "é",
            " #",
            "\n",
            "[",
            r#"{"containers":["#,
            "]}",
        ];
        for _ in 0..5000 {
            let text: String = (0..random.usize(..12))
                .map(|_| pieces[random.usize(..pieces.len())])
                .collect();
            if let Ok(workloads) = parse("f", text.as_bytes()) {
                assert!(!workloads.is_empty(), "{text}");
            }
        }
    }
}
