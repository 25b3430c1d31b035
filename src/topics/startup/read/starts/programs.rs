//! What running one command leads to: a unit that it starts, or a script to follow.

use std::io::Read;
use std::rc::Rc;

use regex::regex;

use super::Walk;
use super::shell::syntax::{self, Node};
use super::shell::{STEP_BYTES, Shell, tokens};
use crate::base::input::too_large;
use crate::base::text::file_name;
use crate::base::{Evidence, Unreadable};
use crate::image::{Image, Kind};
use crate::topics::startup::facts::starts::{Cause, Command};
use crate::topics::startup::facts::units::full_name;
use crate::topics::startup::read::{find_program, is_made_at_boot};

const MAX_SCRIPT: u64 = 1 << 20;
const SHELLS: [&str; 6] = ["sh", "bash", "dash", "ash", "ksh", "zsh"];
/// Programs that run the rest of their arguments, after options, numbers and assignments.
const WRAPPERS: [&str; 11] = [
    "sudo", "exec", "env", "nohup", "nice", "ionice", "setsid", "stdbuf", "time", "timeout",
    "daemon",
];
/// Commands that start nothing, and are too common to keep.
const INERT: [&str; 12] = [
    "", "[", "[[", ":", "test", "true", "false", "echo", "printf", "logger", "set", "cd",
];
const START_VERBS: [&str; 3] = ["start", "restart", "reload-or-restart"];

impl Walk<'_> {
    /// Runs a command line that no shell reads.
    pub(super) fn run_line(&mut self, line: &str, cause: &Cause) {
        self.run(&shlex::split(line).unwrap_or_default(), cause);
    }

    /// Runs shell that is part of another kind of file.
    pub(super) fn run_text(&mut self, path: &str, text: &str) {
        let nodes = self.parse(path, text);
        Shell::new(self, &[path.into()]).run_file(path, &nodes, &Cause::default());
    }

    pub(super) fn run(&mut self, words: &[String], cause: &Cause) {
        if self.spend_on(words) {
            self.run_redirected(words, Vec::new(), cause);
        }
    }

    pub(super) fn run_redirected(&mut self, words: &[String], outputs: Vec<String>, cause: &Cause) {
        let words = unwrapped(words);
        let command = Command {
            program: words.first().cloned().unwrap_or_default(),
            arguments: words.iter().skip(1).cloned().collect(),
            outputs,
            cause: cause.clone(),
        };
        for unit in units_started_by(&command) {
            self.request(full_name(unit), cause);
        }
        match file_name(&command.program) {
            name if INERT.contains(&name) && command.outputs.is_empty() => return,
            "systemctl" | "service" | "invoke-rc.d" => {}
            name if SHELLS.contains(&name) => self.run_shell(&command.arguments, cause),
            _ => self.run_program(words, cause),
        }
        self.starts.add(command);
    }

    /// `sh -c TEXT`, or `sh SCRIPT`, which need not be executable.
    fn run_shell(&mut self, arguments: &[String], cause: &Cause) {
        let options = arguments
            .iter()
            .take_while(|it| it.starts_with('-') || *it == "pipefail");
        let (options, words) = arguments.split_at(options.count());
        let Some(first) = words.first() else {
            return;
        };
        if !options
            .iter()
            .any(|it| it.contains('c') && !it.starts_with("--"))
        {
            return self.run_script(first, words, cause);
        }
        let place = cause.chain.last().map_or("sh -c", String::as_str);
        let nodes = self.parse(place, first);
        Shell::new(self, &words[1..]).run_inline(&nodes, cause);
    }

    fn run_program(&mut self, words: &[String], cause: &Cause) {
        if let Some(program) = words.first()
            && let Some(path) = self.or_noted(find_program(self.image, program))
        {
            self.run_script(&path, words, cause);
        }
    }

    fn run_script(&mut self, path: &str, words: &[String], cause: &Cause) {
        let mut arguments = words.to_vec();
        arguments[0] = path.into();
        if let Some(nodes) = self.script(path)
            && self.followed.insert((arguments.clone(), cause.when))
        {
            Shell::new(self, &arguments).run_file(path, &nodes, cause);
        }
    }

    /// Parses a file once. `None` if it is no shell script.
    pub(super) fn script(&mut self, path: &str) -> Option<Rc<[Node]>> {
        if !path.starts_with('/') || is_made_at_boot(path) {
            return None;
        }
        if let Some(script) = self.scripts.get(path) {
            return script.clone();
        }
        let mut script = None;
        if self.spend(path, 0)
            && let Some(text) = self.or_noted(script_text(self.image, path))
        {
            script = Some(self.parse(path, &text).into());
        }
        self.scripts.insert(path.into(), script.clone());
        script
    }

    fn parse(&mut self, path: &str, text: &str) -> Vec<Node> {
        let tokens = tokens::split(text);
        if !self.spend(path, text.len() + tokens.len() * STEP_BYTES) {
            return Vec::new();
        }
        let nodes = syntax::parse_tokens(tokens);
        self.or_noted(nodes.map_err(|error| Unreadable::new(path, error)))
    }
}

/// The command without `sudo`, `timeout 5` and their like before it.
fn unwrapped(mut words: &[String]) -> &[String] {
    while let Some((program, rest)) = words.split_first() {
        let program = file_name(program);
        let start = if WRAPPERS.contains(&program) {
            rest.iter().position(|word| !is_wrappers_own(word))
        } else if program == "start-stop-daemon" && rest.iter().any(|word| word == "--start") {
            rest.iter()
                .position(|word| word == "--exec")
                .map(|at| at + 1)
        } else {
            None
        };
        match start {
            Some(start) => words = &rest[start..],
            None => break,
        }
    }
    words
}

fn is_wrappers_own(word: &str) -> bool {
    word.contains('=') || word.starts_with(|c: char| c == '-' || c == '$' || c.is_ascii_digit())
}

fn units_started_by(command: &Command) -> Vec<&str> {
    let operands: Vec<_> = command.operands().collect();
    match (file_name(&command.program), &operands[..]) {
        ("systemctl", _) if command.has_argument("--user") => Vec::new(),
        ("systemctl", [verb, units @ ..]) if START_VERBS.contains(verb) => units.into(),
        ("systemctl", ["enable", units @ ..]) if command.has_argument("--now") => units.into(),
        ("service" | "invoke-rc.d", [unit, verb]) if START_VERBS.contains(verb) => vec![unit],
        (unit, [verb]) if command.program.contains("/init.d/") && START_VERBS.contains(verb) => {
            vec![unit]
        }
        _ => Vec::new(),
    }
}

/// `None` for a binary, or a script in another language.
fn script_text(image: &Image, path: &str) -> Evidence<Option<String>> {
    if image.stat(path)?.is_none_or(|stat| stat.kind != Kind::File) {
        return Ok(None);
    }
    let Some(mut file) = image.open(path)? else {
        return Ok(None);
    };
    let mut bytes = Vec::new();
    let head = file.by_ref().take(128).read_to_end(&mut bytes);
    head.map_err(|error| Unreadable::new(path, error))?;
    let head = String::from_utf8_lossy(&bytes);
    if !is_shell(&head) {
        return Ok(None);
    }
    if regex!(r"^(\x{feff}#!|#!.*\r\n)").is_match(&head) {
        let cause = "a byte-order mark or a carriage return spoils its #! line: save it as plain \
                     UTF-8 with LF line ends";
        return Err(Unreadable::new(path, cause));
    }
    let rest = file.take(MAX_SCRIPT).read_to_end(&mut bytes);
    rest.map_err(|error| Unreadable::new(path, error))?;
    // A self-extracting installer has an archive after its script.
    let text = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    if text.len() as u64 > MAX_SCRIPT {
        return Err(Unreadable::new(path, too_large(MAX_SCRIPT)));
    }
    Ok(Some(String::from_utf8_lossy(text).into()))
}

fn is_shell(head: &str) -> bool {
    let Some(line) = head.lines().next().and_then(|it| it.strip_prefix("#!")) else {
        return !head.contains(['\0', '\x7f']);
    };
    line.split_whitespace()
        .any(|word| SHELLS.contains(&file_name(word)))
}
