//! Follows a shell script without running it. Conditions are not tested, so every branch is taken.

pub mod syntax;
pub mod tokens;
mod words;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use self::syntax::{Arm, Node};
use self::words::Variables;
use super::Walk;
use crate::base::Unreadable;
use crate::base::text::glob;
use crate::image::conf::require_small;
use crate::topics::startup::facts::starts::{Cause, When};

/// Of scripts, functions and blocks together.
const MAX_DEPTH: usize = 100;
/// What a step counts for, beside its text, against the limit on all scripts.
pub const STEP_BYTES: usize = 64;
const SCRIPTS: &str = "the boot scripts";

/// One shell process.
pub(super) struct Shell<'w, 'a> {
    walk: &'w mut Walk<'a>,
    variables: Variables,
    /// Each with the file that defines it.
    functions: HashMap<String, (Option<String>, Rc<[Node]>)>,
    /// The functions and sourced files that were followed, with their arguments.
    followed: BTreeSet<(Vec<String>, When)>,
}

/// Where commands are written, and how the boot gets there.
#[derive(Clone)]
struct Frame {
    /// `None` for the text of `sh -c`, whose place is already in the cause.
    file: Option<String>,
    cause: Cause,
}

/// How a list of commands ends.
#[derive(Clone, Copy, PartialEq)]
enum Flow {
    Continues,
    /// A guard such as `[ -x PROGRAM ] || exit 0` puts the rest on a branch.
    MayStop,
    Stops,
    /// It stops with an error, which guards nothing: it is not meant to happen.
    Fails,
}

impl Frame {
    fn on_branch(&self) -> Self {
        let cause = self.cause.clone().only(When::OnBranch);
        Self {
            cause,
            file: self.file.clone(),
        }
    }

    fn cause_at(&self, line: usize) -> Cause {
        match &self.file {
            Some(file) => self.cause.then(&format!("{file}:{line}")),
            None => self.cause.clone(),
        }
    }
}

impl<'w, 'a> Shell<'w, 'a> {
    /// The first argument is `$0`.
    pub fn new(walk: &'w mut Walk<'a>, arguments: &[String]) -> Self {
        let arguments = arguments.into();
        Self {
            walk,
            variables: Variables {
                arguments,
                ..Variables::default()
            },
            functions: HashMap::new(),
            followed: BTreeSet::new(),
        }
    }

    pub fn run_file(&mut self, path: &str, nodes: &[Node], cause: &Cause) {
        let (file, cause) = (Some(path.into()), cause.clone());
        self.list(nodes, Frame { file, cause });
    }

    pub fn run_inline(&mut self, nodes: &[Node], cause: &Cause) {
        self.list(
            nodes,
            Frame {
                file: None,
                cause: cause.clone(),
            },
        );
    }

    fn list(&mut self, nodes: &[Node], mut frame: Frame) -> Flow {
        let place = frame.file.clone().unwrap_or("sh -c".into());
        if self.walk.depth >= MAX_DEPTH {
            let cause = format!("scripts, functions and blocks nest more than {MAX_DEPTH} deep");
            self.walk.starts.note(Unreadable::new(place, cause));
            return Flow::Continues;
        }
        self.walk.depth += 1;
        let mut flow = Flow::Continues;
        for node in nodes {
            if !self.walk.spend(&place, STEP_BYTES) {
                break;
            }
            match self.node(node, &frame) {
                Flow::Continues => {}
                Flow::MayStop => (flow, frame) = (Flow::MayStop, frame.on_branch()),
                end => {
                    flow = end;
                    break;
                }
            }
        }
        self.walk.depth -= 1;
        flow
    }

    fn node(&mut self, node: &Node, frame: &Frame) -> Flow {
        match node {
            Node::Command {
                words,
                outputs,
                line,
            } => {
                return self.command(words, outputs, &frame.cause_at(*line));
            }
            Node::Branch(body) => return self.branch(body, frame),
            Node::Case { word, arms } => return self.case(word, arms, frame),
            Node::Subshell(body) => _ = self.list(body, frame.clone()),
            Node::For {
                variable,
                items,
                body,
            } => {
                for item in self.fields(items) {
                    if !self.walk.spend(SCRIPTS, variable.len()) {
                        break;
                    }
                    self.variables.values.insert(variable.clone(), item);
                    self.list(body, frame.clone());
                }
            }
            Node::Function { name, body } => {
                let function = (frame.file.clone(), body.clone());
                self.functions.insert(name.clone(), function);
            }
        }
        Flow::Continues
    }

    fn branch(&mut self, body: &[Node], frame: &Frame) -> Flow {
        match self.list(body, frame.on_branch()) {
            Flow::Stops | Flow::MayStop => Flow::MayStop,
            Flow::Continues | Flow::Fails => Flow::Continues,
        }
    }

    /// Only a choice by the first argument is decided: that is how a script tells start from stop.
    fn case(&mut self, word: &str, arms: &[Arm], frame: &Frame) -> Flow {
        if !self.walk.spend(SCRIPTS, word.len())
            || !arms.iter().all(|arm| self.walk.spend_on(&arm.patterns))
        {
            return Flow::Continues;
        }
        let value = self.variables.text(word);
        if (word.contains("$1") || word.contains("${1")) && !value.contains(['$', '`']) {
            let arm = arms.iter().find(|arm| self.matches(arm, &value));
            return arm.map_or(Flow::Continues, |arm| self.list(&arm.body, frame.clone()));
        }
        let mut flow = Flow::Continues;
        for arm in arms {
            if self.branch(&arm.body, frame) == Flow::MayStop {
                flow = Flow::MayStop;
            }
        }
        flow
    }

    fn matches(&self, arm: &Arm, value: &str) -> bool {
        let mut patterns = arm.patterns.iter();
        patterns.any(|pattern| glob(&self.variables.text(pattern), value))
    }

    fn command(&mut self, written: &[String], outputs: &[String], cause: &Cause) -> Flow {
        let size = written.iter().chain(&cause.chain).map(String::len).sum();
        self.walk.spend(SCRIPTS, size);
        let assignments = written.iter().take_while(|word| self.assign(word)).count();
        let written = &written[assignments..];
        let words = self.fields(written);
        let first = words.get(1).map(String::as_str);
        match words.first().map_or("", String::as_str) {
            "exit" | "return" if matches!(first, None | Some("0")) => return Flow::Stops,
            "exit" | "return" => return Flow::Fails,
            "export" | "local" | "readonly" | "declare" => {
                written.iter().for_each(|word| _ = self.assign(word));
            }
            "shift" => self.shift(first.and_then(|it| it.parse().ok()).unwrap_or(1)),
            "." | "source" => self.source(&words[1..], cause),
            name if self.functions.contains_key(name) => self.call(&words, cause),
            _ => {
                let outputs = self.fields(outputs);
                self.walk.run_redirected(&words, outputs, cause);
            }
        }
        Flow::Continues
    }

    fn assign(&mut self, word: &str) -> bool {
        let size = self.variables.assign(word);
        size.is_some_and(|size| self.walk.spend(SCRIPTS, size))
    }

    fn fields(&mut self, words: &[String]) -> Vec<String> {
        let mut all = Vec::new();
        for word in words {
            let fields = self.variables.fields(word);
            if !self.walk.spend_on(&fields) {
                break;
            }
            all.extend(fields);
        }
        all
    }

    fn shift(&mut self, count: usize) {
        let arguments = &mut self.variables.arguments;
        if count < arguments.len() {
            arguments.drain(1..=count);
        }
    }

    fn source(&mut self, words: &[String], cause: &Cause) {
        if let Some(path) = words.first()
            && let Some(nodes) = self.walk.script(path)
            && self.followed.insert((words.into(), cause.when))
        {
            self.run_file(path, &nodes, cause);
        }
    }

    fn call(&mut self, words: &[String], cause: &Cause) {
        if !self.followed.insert((words.into(), cause.when)) {
            return;
        }
        let (file, body) = self.functions[&words[0]].clone();
        let mut arguments = words.to_vec();
        arguments[0] = self
            .variables
            .arguments
            .first()
            .cloned()
            .unwrap_or_default();
        let outer = std::mem::replace(&mut self.variables.arguments, arguments);
        self.list(
            &body,
            Frame {
                file,
                cause: cause.clone(),
            },
        );
        self.variables.arguments = outer;
    }
}

impl Walk<'_> {
    /// Counts text that is read or expanded. False once there has been too much.
    pub(super) fn spend(&mut self, place: &str, bytes: usize) -> bool {
        self.script_bytes += bytes;
        let within_limit = require_small(place, self.script_bytes).map(|()| true);
        self.or_noted(within_limit)
    }

    pub(super) fn spend_on(&mut self, words: &[String]) -> bool {
        let size = words.iter().map(|word| word.len() + STEP_BYTES).sum();
        self.spend(SCRIPTS, size)
    }
}
