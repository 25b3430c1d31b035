//! The kernel's parameters that the boot sets.

use crate::base::Evidence;
use crate::image::Image;
use crate::image::conf::{Texts, everywhere, lines};
use crate::topics::settings::facts::environment::Variable;
use crate::topics::settings::facts::sysctl_name;
use crate::topics::startup::facts::boot::Entry;
use crate::topics::startup::facts::starts::{Command, Starts, When};
use crate::topics::startup::facts::units::Service;

/// systemd reads it only through a link in sysctl.d.
const SYSCTL_CONF: &str = "/etc/sysctl.conf";

/// The kernel's arguments, then sysctl.d, then commands. A name may be a glob.
pub fn read(image: &Image, starts: &Starts, entries: &[&Entry]) -> Evidence<Vec<Variable>> {
    let texts = &Texts::new(image);
    let mut values = Vec::new();
    for argument in entries.iter().flat_map(|entry| entry.options_of("sysctl")) {
        values.extend(assignment(&argument, "the kernel's arguments"));
    }
    let service = starts.units.get(Service::SystemdSysctl.name());
    if service.is_none_or(|unit| !unit.masked) {
        values.extend(from_drop_ins(texts)?);
    }
    for command in &starts.commands {
        let is_conditional = command.cause.when != When::Always;
        let set = set_by(texts, command)?.into_iter();
        values.extend(set.map(|value| Variable {
            is_conditional,
            ..value
        }));
    }
    Ok(values)
}

fn from_drop_ins(texts: &Texts) -> Evidence<Vec<Variable>> {
    let files = texts.drop_ins(&everywhere("sysctl.d"), ".conf")?;
    let mut values: Vec<_> = files
        .iter()
        .flat_map(|(path, text)| assignments(path, text))
        .collect();
    // A name that is written out outranks a glob, whichever comes first.
    values.sort_by_key(|value| !value.name.contains('*'));
    Ok(values)
}

fn set_by(texts: &Texts, command: &Command) -> Evidence<Vec<Variable>> {
    let place = command.cause.chain.last().map_or("", String::as_str);
    if command.runs("echo") {
        let value = command.operands().collect::<Vec<_>>().join(" ");
        let names = command
            .outputs
            .iter()
            .filter_map(|it| it.strip_prefix("/proc/sys/"));
        return Ok(names
            .map(|name| Variable::new(&sysctl_name(name), &value, place))
            .collect());
    }
    if !command.runs("sysctl") {
        return Ok(Vec::new());
    }
    if command.has_argument("--system") {
        return Ok([from_drop_ins(texts)?, from_file(texts, SYSCTL_CONF)?].concat());
    }
    if command.has_argument("-p") || command.has_argument("--load") {
        return from_file(texts, command.operands().next().unwrap_or(SYSCTL_CONF));
    }
    Ok(command
        .operands()
        .filter_map(|it| assignment(it, place))
        .collect())
}

fn from_file(texts: &Texts, path: &str) -> Evidence<Vec<Variable>> {
    let text = texts.read(path)?.unwrap_or_default();
    Ok(assignments(path, &text).collect())
}

fn assignments<'a>(path: &'a str, text: &'a str) -> impl Iterator<Item = Variable> {
    lines(path, text).filter_map(|(line, place)| assignment(line, &place))
}

fn assignment(text: &str, place: &str) -> Option<Variable> {
    let (name, value) = text.split_once('=')?;
    let name = sysctl_name(name.trim().trim_start_matches('-'));
    Some(Variable::new(&name, value.trim(), place))
}
