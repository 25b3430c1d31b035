//! Runs a grub.cfg offline. A condition that only the boot can decide is followed both ways.

mod condition;
mod script;
mod state;

use std::collections::{BTreeMap, BTreeSet};

use self::condition::Truth;
use self::script::{Branch, Piece, Result, Statement, Word, keyword};
pub use self::state::CPU_MANUFACTURER;
use self::state::{INITRD, LINUX, State, UNKNOWN, word_after};
use crate::topics::startup::facts::boot::Entry;

/// How many different paths through the script are followed at once.
const MAX_STATES: usize = 32;
const MAX_STEPS: usize = 200_000;
/// What a word takes in memory, beside its text.
const WORD_BYTES: usize = 64;

/// A Boot Loader Specification entry, with its keys turned into GRUB's commands.
pub struct BlsEntry {
    pub title: String,
    pub id: String,
    pub linux: String,
    pub initrd: String,
}

#[derive(Default)]
pub struct Menu {
    pub defaults: BTreeSet<Entry>,
    pub entries: Vec<Entry>,
}

/// A `menuentry` or `submenu` whose body has not run yet.
#[derive(Clone)]
struct Item<'a> {
    title: String,
    id: Option<String>,
    is_submenu: bool,
    body: &'a [Statement],
}

#[derive(Default)]
struct Interpreter<'a> {
    /// What `blscfg` adds to the menu.
    bls_items: Vec<Item<'a>>,
    /// The variables that tell two states apart: the default entry, and those on a kernel's line.
    decisive: BTreeSet<&'a str>,
    steps: usize,
}

pub fn run(text: &str, grubenv: &BTreeMap<String, String>, bls: &[BlsEntry]) -> Result<Menu> {
    let program = script::parse(text)?;
    let mut bodies = Vec::new();
    for BlsEntry { linux, initrd, .. } in bls {
        bodies.push([script::single(linux)?, script::single(initrd)?]);
    }
    let mut grub = Interpreter::default();
    grub.decisive.extend(["default", LINUX, INITRD]);
    grub.note_decisive(&program);
    for (entry, body) in bls.iter().zip(&bodies) {
        grub.note_decisive(body);
        grub.bls_items.push(Item {
            title: entry.title.clone(),
            id: Some(entry.id.clone()),
            is_submenu: false,
            body,
        });
    }

    let mut items = Vec::new();
    let states = grub.run(&program, vec![State::new(grubenv)], &mut items)?;
    let mut menu = Menu::default();
    for state in &states {
        let chosen = grub.choose(&items, state.get("default"), state)?;
        menu.defaults.extend(chosen);
    }
    grub.list(&items, &states[0], &mut menu.entries)?;
    Ok(menu)
}

impl<'a> Interpreter<'a> {
    fn note_decisive(&mut self, statements: &'a [Statement]) {
        for statement in statements {
            match statement {
                Statement::Command(words) if keyword(words).starts_with("linux") => {
                    let names = words.iter().flatten().filter_map(Piece::variable);
                    self.decisive.extend(names);
                }
                Statement::Command(_) => {}
                Statement::If(branches) => {
                    branches.iter().for_each(|it| self.note_decisive(&it.body));
                }
                Statement::Block(_, body) => self.note_decisive(body),
            }
        }
    }

    /// Adds what the statements put in the menu to `items`. At least one state comes back.
    fn run(
        &mut self,
        statements: &'a [Statement],
        mut states: Vec<State>,
        items: &mut Vec<Item<'a>>,
    ) -> Result<Vec<State>> {
        for statement in statements {
            self.step(states.len())?;
            match statement {
                Statement::Command(words) if matches!(keyword(words), "blscfg" | "bls_import") => {
                    self.step(self.bls_items.len())?;
                    items.extend_from_slice(&self.bls_items);
                }
                Statement::Command(words) => {
                    for state in &mut states {
                        state.execute(&self.expand(words, state)?);
                    }
                }
                Statement::If(branches) => states = self.branch(branches, states, items)?,
                Statement::Block(words, _) if keyword(words) == "function" => {}
                Statement::Block(words, body) => {
                    let arguments = self.expand(words, &states[0])?;
                    let joined = arguments.iter().find_map(|word| word.strip_prefix("--id="));
                    items.push(Item {
                        title: arguments.get(1).cloned().unwrap_or_default(),
                        id: word_after(&arguments, "--id").or(joined).map(String::from),
                        is_submenu: keyword(words) == "submenu",
                        body,
                    });
                }
            }
        }
        Ok(states)
    }

    fn step(&mut self, steps: usize) -> Result<()> {
        self.steps += steps;
        if self.steps > MAX_STEPS {
            return Err(format!("it takes more than {MAX_STEPS} steps to run"));
        }
        Ok(())
    }

    /// A short line can expand to megabytes, so each KiB that its words take is a step.
    fn expand(&mut self, words: &[Word], state: &State) -> Result<Vec<String>> {
        let expanded = state.expand(words);
        let sizes = expanded.iter().map(|word| word.len() + WORD_BYTES);
        self.step(sizes.sum::<usize>() / 1024)?;
        Ok(expanded)
    }

    fn branch(
        &mut self,
        branches: &'a [Branch],
        mut waiting: Vec<State>,
        items: &mut Vec<Item<'a>>,
    ) -> Result<Vec<State>> {
        let mut done = Vec::new();
        for branch in branches {
            self.step(waiting.len())?;
            let mut entering = Vec::new();
            for state in std::mem::take(&mut waiting) {
                match condition::evaluate(&self.expand(&branch.condition, &state)?) {
                    Truth::True => entering.push(state),
                    Truth::False => waiting.push(state),
                    Truth::Unknown => {
                        entering.push(state.clone());
                        waiting.push(state);
                    }
                }
            }
            if !entering.is_empty() {
                done.extend(self.run(&branch.body, entering, items)?);
                done = self.merge(done)?;
            }
        }
        self.merge([done, waiting].concat())
    }

    /// States that agree on what is decisive become one.
    fn merge(&self, states: Vec<State>) -> Result<Vec<State>> {
        let mut merged = Vec::new();
        for state in states {
            match merged.iter_mut().find(|other| self.agree(&state, other)) {
                Some(other) => other.merge(&state),
                None => merged.push(state),
            }
        }
        if merged.len() > MAX_STATES {
            return Err(format!("it has more than {MAX_STATES} outcomes"));
        }
        Ok(merged)
    }

    fn agree(&self, one: &State, other: &State) -> bool {
        let mut names = one.differences(other);
        !names.any(|name| self.decisive.contains(&**name))
    }

    /// The entry that a value of `default` picks. One that matches nothing picks the first.
    fn choose(&mut self, items: &[Item<'a>], default: &str, state: &State) -> Result<Vec<Entry>> {
        if default.contains(UNKNOWN) {
            return Ok(vec![Entry {
                title: "an entry that is chosen at boot".into(),
                ..Entry::default()
            }]);
        }
        let (name, rest) = default.split_once('>').unwrap_or((default, ""));
        let numbered = name.parse().ok().and_then(|at: usize| items.get(at));
        let named = items
            .iter()
            .find(|item| item.title == name || item.id.as_deref() == Some(name));
        let Some(item) = numbered.or(named).or(items.first()) else {
            return Ok(Vec::new());
        };
        let mut inner = Vec::new();
        let states = self.run(item.body, vec![state.clone()], &mut inner)?;
        if item.is_submenu {
            return self.choose(&inner, rest, &states[0]);
        }
        Ok(states.iter().map(|it| it.entry(&item.title)).collect())
    }

    fn list(&mut self, items: &[Item<'a>], state: &State, entries: &mut Vec<Entry>) -> Result<()> {
        for item in items {
            self.step(1)?;
            let mut inner = Vec::new();
            let states = self.run(item.body, vec![state.clone()], &mut inner)?;
            if !item.is_submenu {
                entries.push(states[0].entry(&item.title));
            }
            self.list(&inner, &states[0], entries)?;
        }
        Ok(())
    }
}
