//! modprobe.d, and what `modprobe NAME` would do under it.

use super::module::canonical;
use crate::base::globs::GlobIndex;
use crate::base::text::{file_name, glob};
use crate::topics::startup::facts::boot;

/// How deep install commands may call modprobe again.
const MAX_DEPTH: usize = 8;
const MAX_CALLS: usize = 64;
/// Each call may repeat the options that it was given.
const MAX_OPTIONS: usize = 1000;
/// Programs of an install command that insert nothing, unless they are a `Call`.
const INERT_PROGRAMS: [&str; 7] = ["true", "false", ":", "exit", "echo", "logger", "modprobe"];
/// Flags with which modprobe inserts nothing.
const INERT_FLAGS: [(char, &str); 4] = [
    ('r', "--remove"),
    ('n', "--dry-run"),
    ('D', "--show-depends"),
    ('R', "--resolve-alias"),
];

#[derive(Debug, Clone, Default)]
pub struct Modprobe {
    pub rules: Vec<Rule>,
    names: GlobIndex,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Rule {
    pub verb: Verb,
    /// Canonical. It is a glob for an alias, an install command or a softdep.
    pub name: String,
    pub rest: String,
    /// `file:line`
    pub place: String,
}

impl Rule {
    /// The programs that an install rule runs by their paths, unless it first looks for them.
    pub fn programs(&self) -> impl Iterator<Item = &str> {
        let programs = commands(&self.rest).filter_map(|command| command.first().copied());
        programs.filter(|program| {
            program.starts_with('/')
                && !INERT_PROGRAMS.contains(&file_name(program))
                && !self.rest.contains(&format!("-x {program}"))
        })
    }

    fn applies_to(&self, name: &str) -> bool {
        match self.verb {
            Verb::Blacklist | Verb::Options => self.name == name,
            Verb::Alias | Verb::Install | Verb::Softdep => glob(&self.name, name),
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Alias,
    Blacklist,
    Install,
    Options,
    Softdep,
}

/// What modprobe would do for a name.
#[derive(Debug, Default)]
pub struct Plan<'a> {
    /// The name of each module file that would be inserted, with the options that it would get.
    pub inserts: Vec<(String, Vec<String>)>,
    /// The first alias or install rule that redirected the request.
    pub rule: Option<&'a Rule>,
    /// Whether an install command runs another program, which may insert any module.
    pub opaque: bool,
}

impl Plan<'_> {
    pub fn files(&self) -> impl Iterator<Item = &str> {
        self.inserts.iter().map(|(file, _)| file.as_str())
    }
}

impl Modprobe {
    /// Adds one file. As in kmod, an invalid line is ignored.
    pub fn add(&mut self, path: &str, text: &str) {
        let mut lines = text.split('\n').zip(1..);
        while let Some((first, number)) = lines.next() {
            let mut line = first.to_owned();
            while line.ends_with('\\') {
                line.pop();
                line.push_str(lines.next().map_or("", |(next, _)| next));
            }
            if let [verb, name, ref rest @ ..] = super::fields(&line)[..]
                && let Ok(verb) = verb.parse()
                && (verb == Verb::Blacklist || !rest.is_empty())
            {
                let name = canonical(name);
                self.names.add(&name);
                self.rules.push(Rule {
                    verb,
                    name,
                    rest: rest.join(" "),
                    place: format!("{path}:{number}"),
                });
            }
        }
    }

    pub fn matching(&self, verb: Verb, name: &str) -> impl Iterator<Item = &Rule> {
        let rules = self
            .names
            .candidates(name)
            .into_iter()
            .map(|at| &self.rules[at]);
        rules.filter(move |rule| rule.verb == verb && rule.applies_to(name))
    }

    /// The rules that have a canonical name anywhere in their arguments.
    pub fn mentioning(&self, verb: Verb, name: &str) -> impl Iterator<Item = &Rule> {
        let rules = self.rules.iter();
        rules.filter(move |rule| rule.verb == verb && canonical(&rule.rest).contains(name))
    }

    pub fn blacklisted(&self, name: &str) -> Option<&Rule> {
        self.matching(Verb::Blacklist, name).next()
    }

    pub fn plan(&self, name: &str) -> Plan<'_> {
        let mut planner = Planner::new(self);
        planner.request(&canonical(name), &[], false, 0);
        planner.plan
    }

    /// The plan for a dependency. Install rules apply to one, but aliases do not.
    pub fn plan_dependency(&self, name: &str) -> Plan<'_> {
        let mut planner = Planner::new(self);
        planner.insert(name, &[], false, 0);
        planner.plan
    }

    /// The options that are configured for a name, and then those that the caller gave.
    fn options(&self, name: &str, given: &[String]) -> Vec<String> {
        self.matching(Verb::Options, name)
            .flat_map(|rule| boot::words(&rule.rest))
            .chain(given.iter().cloned())
            .collect()
    }
}

/// Follows a request through aliases and install commands.
struct Planner<'a> {
    config: &'a Modprobe,
    plan: Plan<'a>,
    calls: usize,
}

impl<'a> Planner<'a> {
    fn new(config: &'a Modprobe) -> Self {
        Self {
            config,
            plan: Plan::default(),
            calls: 0,
        }
    }

    fn request(&mut self, name: &str, options: &[String], ignore_install: bool, depth: usize) {
        if self.calls > MAX_CALLS {
            return;
        }
        let mut aliases = self.config.matching(Verb::Alias, name).peekable();
        if aliases.peek().is_none() {
            return self.insert(name, options, ignore_install, depth);
        }
        let options = self.config.options(name, options);
        for alias in aliases.take(MAX_CALLS) {
            self.plan.rule.get_or_insert(alias);
            let module = canonical(alias.rest.split(' ').next().unwrap_or_default());
            self.insert(&module, &options, ignore_install, depth);
        }
    }

    fn insert(&mut self, name: &str, options: &[String], ignore_install: bool, depth: usize) {
        self.calls += 1;
        if depth > MAX_DEPTH || self.calls > MAX_CALLS {
            return;
        }
        let options = self.config.options(name, options);
        // A softdep outranks an install command.
        if !ignore_install
            && self.config.matching(Verb::Softdep, name).next().is_none()
            && let Some(rule) = self.config.matching(Verb::Install, name).next()
        {
            self.install(rule, &options, depth);
        } else {
            self.plan.inserts.push((name.into(), options));
        }
    }

    fn install(&mut self, rule: &'a Rule, options: &[String], depth: usize) {
        self.plan.rule.get_or_insert(rule);
        for command in commands(&rule.rest) {
            if let Some(call) = Call::parse(&command) {
                let options = call.expand_options(options);
                for module in &call.modules {
                    self.request(module, &options, call.ignores_install, depth + 1);
                }
            } else if let Some(program) = command.first() {
                self.plan.opaque |= !INERT_PROGRAMS.contains(&file_name(program));
            }
        }
    }
}

/// A shell command that loads modules with modprobe.
pub struct Call {
    /// Canonical.
    pub modules: Vec<String>,
    options: Vec<String>,
    ignores_install: bool,
    pub heeds_blacklist: bool,
}

impl Call {
    pub fn parse(command: &[&str]) -> Option<Self> {
        let program = command
            .iter()
            .position(|word| file_name(word) == "modprobe")?;
        let arguments = command[program + 1..].iter();
        let (flags, words): (Vec<&str>, Vec<&str>) =
            arguments.partition(|word| word.starts_with('-'));
        if words.is_empty() || INERT_FLAGS.iter().any(|flag| has_flag(&flags, *flag)) {
            return None;
        }
        let all_are_modules = has_flag(&flags, ('a', "--all"));
        let (modules, options) = words.split_at(if all_are_modules { words.len() } else { 1 });
        Some(Self {
            modules: modules.iter().map(|word| canonical(word)).collect(),
            options: options.iter().map(|word| word.to_string()).collect(),
            ignores_install: has_flag(&flags, ('i', "--ignore-install")),
            heeds_blacklist: has_flag(&flags, ('b', "--use-blacklist")),
        })
    }

    /// Its options, with `$CMDLINE_OPTS` replaced by those of the outer request.
    fn expand_options(&self, outer: &[String]) -> Vec<String> {
        let expanded = self.options.iter().flat_map(|word| {
            if word.contains("CMDLINE_OPTS") {
                outer
            } else {
                std::slice::from_ref(word)
            }
        });
        expanded.take(MAX_OPTIONS).cloned().collect()
    }
}

fn has_flag(flags: &[&str], (short, long): (char, &str)) -> bool {
    let mut shorts = flags.iter().filter(|flag| !flag.starts_with("--"));
    flags.contains(&long) || shorts.any(|group| group.contains(short))
}

/// The simple commands of a line of shell. Quotes are dropped, to show what `sh -c '...'` runs.
fn commands(line: &str) -> impl Iterator<Item = Vec<&str>> {
    line.split([';', '&', '|', '(', ')']).map(|command| {
        command
            .split([' ', '\t', '"', '\''])
            .filter(|word| !matches!(*word, "" | "{" | "}"))
            .take_while(|word| !word.starts_with('#') && !word.contains('>'))
            .collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inserts(config: &str, name: &str) -> Vec<String> {
        let mut modprobe = Modprobe::default();
        modprobe.add("test.conf", config);
        let inserts = modprobe.plan(name).inserts.into_iter();
        let lines = inserts.map(|(name, options)| [vec![name], options].concat().join(" "));
        lines.collect()
    }

    #[test]
    fn an_install_rule_leads_to_a_renamed_file_with_the_options_of_the_usual_name() {
        let config = "install nvidia modprobe -i nvidia-open $CMDLINE_OPTS\n\
                      options nvidia \\\n A=1\n\
                      install nvidia-uvm modprobe nvidia ; modprobe -i nvidia-open-uvm\n\
                      options nvidia_uvm lost=1\n";
        let expected = ["nvidia_open A=1", "nvidia_open_uvm"];
        assert_eq!(inserts(config, "nvidia-uvm"), expected);
    }

    #[test]
    fn a_softdep_outranks_an_install_rule() {
        assert!(inserts("install a /bin/false\n", "a").is_empty());
        let config = "install a /bin/false\nsoftdep a pre: b\n";
        assert_eq!(inserts(config, "a"), ["a"]);
    }

    #[test]
    fn rules_that_call_each_other_end() {
        let config = "install a modprobe b; modprobe b; modprobe b\ninstall b modprobe -a a a a\n";
        assert!(inserts(config, "a").is_empty());
    }
}
