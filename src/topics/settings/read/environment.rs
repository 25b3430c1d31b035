//! nccl.conf, and the files that set the environment of logins and services.

use std::collections::BTreeSet;

use crate::base::{Evidence, Unreadable};
use crate::image::Image;
use crate::image::conf::{drop_ins, everywhere};
use crate::topics::settings::facts::environment::{Variable, parse_nccl_conf};
use crate::topics::startup::read::starts::shell::syntax::{self, Node};
use crate::topics::startup::read::units::settings;

pub const NCCL_CONF: &str = "/etc/nccl.conf";
const PREFIXES: [&str; 3] = ["NCCL_", "UCX_", "FI_"];
const MAX_FILE: u64 = 1 << 20;

/// The variables of NCCL, UCX and libfabric, the strongest first.
pub fn read(image: &Image) -> Evidence<Vec<Variable>> {
    let mut variables = systemd_defaults(image)?;
    for (path, text) in files(image, &["/etc/environment"], &[], "")? {
        variables.extend(pam_environment(&path, &text));
    }
    let profiles = ["/etc/profile", "/etc/bash.bashrc", "/etc/bashrc"];
    for (path, text) in files(image, &profiles, &["/etc/profile.d".into()], ".sh")? {
        if PREFIXES.iter().any(|prefix| text.contains(prefix)) {
            variables.extend(exports(&path, &text)?);
        }
    }
    variables.retain(|it| PREFIXES.iter().any(|prefix| it.name.starts_with(prefix)));
    variables.reverse();
    let own = variables.iter().find(|it| it.name == "NCCL_CONF_FILE");
    if let Some(path) = own.map(|variable| variable.value.clone()) {
        variables.extend(nccl_conf(image, &path)?);
    }
    variables.extend(nccl_conf(image, NCCL_CONF)?);
    Ok(variables)
}

/// pam_env ends a value at `#`, and keeps the spaces and the carriage return at its end.
fn pam_environment(path: &str, text: &str) -> Vec<Variable> {
    let mut variables = Vec::new();
    for (line, number) in text.split('\n').zip(1..) {
        let (line, _comment) = line.split_once('#').unwrap_or((line, ""));
        let line = line.trim_start().trim_start_matches("export ");
        if let Some((name, value)) = line.split_once('=') {
            let value = value.trim_matches(['"', '\'']);
            variables.push(Variable::new(name, value, &format!("{path}:{number}")));
        }
    }
    variables
}

pub fn nccl_conf(image: &Image, path: &str) -> Evidence<Vec<Variable>> {
    let text = image.read_text_up_to(path, MAX_FILE)?.unwrap_or_default();
    Ok(parse_nccl_conf(path, &text))
}

/// The path and the text of each of some files, and then of the drop-ins in some directories.
fn files(
    image: &Image,
    paths: &[&str],
    directories: &[String],
    suffix: &str,
) -> Evidence<Vec<(String, String)>> {
    let mut files = Vec::new();
    for path in paths {
        let text = image.read_text_up_to(path, MAX_FILE)?;
        files.extend(text.map(|text| (path.to_string(), text)));
    }
    files.extend(drop_ins(image, directories, suffix)?);
    Ok(files)
}

fn systemd_defaults(image: &Image) -> Evidence<Vec<Variable>> {
    let directories = everywhere("systemd/system.conf.d");
    let mut variables = Vec::new();
    for (path, text) in files(image, &["/etc/systemd/system.conf"], &directories, ".conf")? {
        let mut defaults = settings(&path, &text);
        defaults.retain(|setting| setting.is("Manager", "DefaultEnvironment"));
        for setting in defaults {
            for word in shlex::split(&setting.value).unwrap_or_default() {
                if let Some((name, value)) = word.split_once('=') {
                    variables.push(Variable::new(name, value, &setting.place));
                }
            }
        }
    }
    Ok(variables)
}

/// The variables that a script exports with a value that is written out.
fn exports(path: &str, text: &str) -> Evidence<Vec<Variable>> {
    let nodes = syntax::parse(text).map_err(|error| Unreadable::new(path, error))?;
    let mut script = Script {
        path,
        assigned: Vec::new(),
        exported: BTreeSet::new(),
    };
    script.add(&nodes, false);
    script
        .assigned
        .retain(|it| script.exported.contains(&it.name) && !it.value.contains('$'));
    Ok(script.assigned)
}

struct Script<'a> {
    path: &'a str,
    assigned: Vec<Variable>,
    exported: BTreeSet<String>,
}

impl Script<'_> {
    fn add(&mut self, nodes: &[Node], is_conditional: bool) {
        for node in nodes {
            match node {
                Node::Command { words, line, .. } => self.command(words, *line, is_conditional),
                Node::Branch(body) | Node::For { body, .. } => self.add(body, true),
                Node::Case { arms, .. } => arms.iter().for_each(|arm| self.add(&arm.body, true)),
                Node::Subshell(_) | Node::Function { .. } => {}
            }
        }
    }

    fn command(&mut self, words: &[String], line: usize, is_conditional: bool) {
        let is_export = words.first().is_some_and(|word| word == "export");
        if !is_export && !words.iter().all(|word| word.contains('=')) {
            return;
        }
        for word in words {
            let (name, value) = word.split_once('=').unwrap_or((word, ""));
            if is_export {
                self.exported.insert(name.into());
            }
            if word.contains('=') {
                let place = format!("{}:{line}", self.path);
                let variable = Variable::new(name, value.trim_matches(['"', '\'']), &place);
                self.assigned.push(Variable {
                    is_conditional,
                    ..variable
                });
            }
        }
    }
}
