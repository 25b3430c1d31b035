//! What the boot starts: services, commands and modules, each with the chain that leads to it.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::io::ErrorKind;

use super::boot::Autoload;
use super::units::{Units, full_name};
use crate::base::text::{file_name, glob};
use crate::base::{Evidence, Unreadable};

/// A longer chain loses links from its middle.
const MAX_LINKS: usize = 8;

/// The one answer to "will it start?". A question that finds nothing gives an `Err` if a file that
/// might have changed the answer is unreadable.
#[derive(Debug)]
pub struct Starts {
    pub units: Units,
    /// What units, udev rules, hooks and the scripts that they call run.
    pub commands: Vec<Command>,
    /// Each path that a command makes, with the certainty and the index of the most certain one.
    pub made: BTreeMap<String, (When, usize)>,
    /// What lists and commands ask for by name.
    pub modules: Evidence<Vec<Autoload>>,
    /// The first file that could not be followed.
    pub unreadable: Option<Unreadable>,
    /// The first program that this user may not read. Hardened images have some.
    pub private: Option<Unreadable>,
}

/// How the boot comes to do something.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Cause {
    /// Units' names and `file:line`s, from the first cause to the last.
    pub chain: Vec<String>,
    pub when: When,
}

/// From the most certain to the least.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum When {
    #[default]
    Always,
    /// If a device appears that a udev rule or a unit is for.
    OnDevice,
    /// If a script takes a certain branch.
    OnBranch,
}

#[derive(Debug, Clone)]
pub struct Command {
    /// Empty for a bare redirection. A variable whose value is not known stays as written.
    pub program: String,
    pub arguments: Vec<String>,
    /// The files that its output is redirected to.
    pub outputs: Vec<String>,
    pub cause: Cause,
}

impl Starts {
    pub fn add(&mut self, command: Command) {
        let maker = (command.cause.when, self.commands.len());
        for path in command.made_paths() {
            let best = self.made.entry(path.into()).or_insert(maker);
            *best = maker.min(*best);
        }
        self.commands.push(command);
    }

    /// What starts a unit. `None` also if it is masked, or its condition does not hold.
    pub fn service(&self, name: &str) -> Evidence<Option<&Cause>> {
        let Some(unit) = self.units.get(name) else {
            return Ok(None);
        };
        if unit.masked || unit.unmet_condition.is_some() {
            return Ok(None);
        }
        self.unless_unreadable(self.units.started.get(&full_name(name)))
    }

    /// Why `service` finds nothing, as a clause.
    pub fn why_not(&self, name: &str) -> String {
        match self.units.get(name) {
            None => "its unit is not installed".into(),
            Some(unit) if unit.masked => "its unit is masked".into(),
            Some(unit) => match &unit.unmet_condition {
                Some(needed) if needed.is_requirement() => {
                    format!(
                        "it requires {}, which is masked or not installed",
                        needed.value
                    )
                }
                Some(condition) => format!("{}={} does not hold", condition.key, condition.value),
                None => "nothing starts it".into(),
            },
        }
    }

    /// What starts a daemon: its unit, or a command that runs the program of the same name.
    pub fn daemon(&self, name: &str) -> Evidence<Option<&Cause>> {
        match self.command(|command| command.runs(name)) {
            Ok(Some(command)) if !self.units.starts(name) => Ok(Some(&command.cause)),
            _ => self.service(name),
        }
    }

    /// The most certain of the commands that match.
    pub fn command(&self, matches: impl Fn(&Command) -> bool) -> Evidence<Option<&Command>> {
        let matching = self.commands.iter().filter(|command| matches(command));
        self.unless_unreadable(matching.min_by_key(|command| command.cause.when))
    }

    /// What makes a device node, a file or a link whose path matches a glob.
    pub fn maker_of(&self, pattern: &str) -> Evidence<Option<&Cause>> {
        let maker = if pattern.contains(['*', '?']) {
            let matching = self.made.iter().filter(|(path, _)| glob(pattern, path));
            matching.map(|(_, maker)| maker).min()
        } else {
            self.made.get(pattern)
        };
        self.unless_unreadable(maker.map(|(_, index)| &self.commands[*index].cause))
    }

    /// For a result that rests on what the boot does not do.
    pub fn require_readable(&self) -> Evidence<()> {
        self.unreadable.clone().map_or(Ok(()), Err)
    }

    /// The same for a failure, which must not rest on what only root can read either.
    pub fn require_all_read(&self) -> Evidence<()> {
        self.require_readable()?;
        self.private.clone().map_or(Ok(()), Err)
    }

    /// Keeps the error of a program or a script for the questions that it bears on.
    pub fn note(&mut self, unreadable: Unreadable) {
        match unreadable.kind {
            ErrorKind::PermissionDenied => self.private.get_or_insert(unreadable),
            _ => self.unreadable.get_or_insert(unreadable),
        };
    }

    fn unless_unreadable<T>(&self, found: Option<T>) -> Evidence<Option<T>> {
        if found.is_none() {
            self.require_readable()?;
        }
        Ok(found)
    }
}

impl Cause {
    pub fn at(place: &str) -> Self {
        Self::default().then(place)
    }

    /// The chain with one more link.
    pub fn then(&self, link: &str) -> Self {
        let mut longer = self.clone();
        if longer.chain.len() >= MAX_LINKS {
            longer.chain.remove(MAX_LINKS / 2);
        }
        longer.chain.push(link.into());
        longer
    }

    /// The same chain, and no more certain than `when`.
    pub fn only(mut self, when: When) -> Self {
        self.when = self.when.max(when);
        self
    }

    /// The `file:line`s of the chain, for a finding's evidence.
    pub fn places(&self) -> impl Iterator<Item = &String> {
        self.chain.iter().filter(|link| link.starts_with('/'))
    }
}

/// Follows "started by" or "loaded by".
impl Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let condition = match self.when {
            When::Always => "",
            When::OnDevice => ", when its device appears",
            When::OnBranch => ", but only on a branch of a script",
        };
        write!(formatter, "{}{condition}", self.chain.join(" -> "))
    }
}

impl Command {
    pub fn runs(&self, program: &str) -> bool {
        file_name(&self.program) == program
    }

    pub fn has_argument(&self, argument: &str) -> bool {
        self.arguments.iter().any(|given| given == argument)
    }

    /// The arguments that are not options.
    pub fn operands(&self) -> impl DoubleEndedIterator<Item = &str> {
        let arguments = self.arguments.iter().map(String::as_str);
        arguments.filter(|argument| !argument.starts_with('-'))
    }

    /// Whether it makes a node, a file or a link whose path matches a glob.
    pub fn makes(&self, pattern: &str) -> bool {
        self.made_paths().any(|path| glob(pattern, path))
    }

    fn made_paths(&self) -> impl Iterator<Item = &str> {
        let count = match file_name(&self.program) {
            "mknod" | "mkdir" | "touch" | "tee" => usize::MAX,
            "ln" | "cp" | "mv" | "install" => 1,
            _ => 0,
        };
        let last_operands = self.operands().rev().take(count);
        last_operands.chain(self.outputs.iter().map(String::as_str))
    }
}
