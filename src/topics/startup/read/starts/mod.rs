//! Follows the boot from what is enabled, through units and scripts, to all that it starts.

mod hooks;
mod modules;
mod programs;
pub mod shell;

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::rc::Rc;

use strum::IntoEnumIterator;

use self::shell::syntax::Node;
use super::units::Reader;
use super::{find_program, is_local_program, is_made_at_boot};
use crate::base::text::file_name;
use crate::base::{Evidence, Unreadable};
use crate::image::Image;
use crate::image::conf::Texts;
use crate::policy::Policy;
use crate::topics::startup::facts::boot::Entry;
use crate::topics::startup::facts::starts::{Cause, Starts, When};
use crate::topics::startup::facts::units::{Service, Unit, Units, full_name, is_stack_unit};

const MAX_UNITS: usize = 20_000;
/// systemd takes no longer name.
const MAX_NAME: usize = 255;
const UNIT_DIRECTORY: &str = "/etc/systemd/system";

/// `entries` are those by which the target kernel starts.
pub fn read(image: &Image, policy: &Policy, entries: &[&Entry]) -> Evidence<Starts> {
    let reader = Reader::new(image, arguments(entries, "systemd.mask").collect())?;
    let mut walk = Walk::new(image);
    for name in reader.enabled()? {
        walk.request(name, &Cause::default());
    }
    for name in arguments(entries, "systemd.wants") {
        walk.request(name, &Cause::at("a kernel argument"));
    }
    walk.start_pending(&reader)?;
    for device in reader.devices() {
        let cause = Cause::at(device).only(When::OnDevice);
        for name in reader.wanted_by(device, None)? {
            walk.request(name, &cause);
        }
    }
    walk.udev_rules();
    walk.hooks();
    walk.start_pending(&reader)?;
    walk.add_judged_units(&reader, policy)?;

    let mut starts = walk.starts;
    starts.modules = modules::read(image, &starts);
    Ok(starts)
}

fn arguments(entries: &[&Entry], key: &str) -> impl Iterator<Item = String> {
    let values = entries.iter().flat_map(move |entry| entry.values(key));
    values.map(full_name)
}

struct Walk<'a> {
    image: &'a Image,
    starts: Starts,
    /// Units to start, each with what asks for it.
    pending: VecDeque<(String, Cause)>,
    /// The names that were asked for, each with the most certain request so far.
    requested: HashMap<String, When>,
    /// By path. `None` is a file that is no shell script.
    scripts: HashMap<String, Option<Rc<[Node]>>>,
    /// Scripts that were followed, with their arguments.
    followed: BTreeSet<(Vec<String>, When)>,
    /// How deep scripts, functions and blocks are nested now.
    depth: usize,
    /// Reads the files of cron, cloud-init and the network.
    hook_files: Texts<'a>,
    script_bytes: usize,
}

impl<'a> Walk<'a> {
    fn new(image: &'a Image) -> Self {
        Self {
            image,
            starts: Starts {
                units: Units::default(),
                commands: Vec::new(),
                made: BTreeMap::new(),
                modules: Ok(Vec::new()),
                unreadable: None,
                private: None,
            },
            pending: VecDeque::new(),
            requested: HashMap::new(),
            scripts: HashMap::new(),
            followed: BTreeSet::new(),
            depth: 0,
            hook_files: Texts::new(image),
            script_bytes: 0,
        }
    }

    /// Queues a unit, unless it has been asked for as certainly before.
    fn request(&mut self, name: String, asker: &Cause) {
        let earlier = self.requested.get(&name);
        let is_repeated = earlier.is_some_and(|when| *when <= asker.when);
        if is_repeated || name.len() > MAX_NAME || self.requested.len() > MAX_UNITS {
            return;
        }
        self.requested.insert(name.clone(), asker.when);
        self.pending.push_back((name, asker.clone()));
    }

    /// Breadth first, so that each unit gets its shortest chain.
    fn start_pending(&mut self, reader: &Reader) -> Evidence<()> {
        while let Some((name, asker)) = self.pending.pop_front() {
            if self.requested.len() > MAX_UNITS {
                let cause = format!("more than {MAX_UNITS} units start at boot");
                return Err(Unreadable::new(UNIT_DIRECTORY, cause));
            }
            self.start(reader, name, asker)?;
        }
        Ok(())
    }

    fn start(&mut self, reader: &Reader, name: String, asker: Cause) -> Evidence<()> {
        // Nearly every chain would start with the same targets.
        let is_plain_target = name.ends_with(".target") && asker.chain.is_empty();
        let cause = if is_plain_target {
            asker
        } else {
            asker.then(&name)
        };
        let unit = reader.unit(&name)?;
        if unit
            .as_ref()
            .map_or(name.ends_with(".target"), |unit| !unit.masked)
        {
            for wanted in reader.wanted_by(&name, unit.as_ref())? {
                self.request(wanted, &cause);
            }
        }
        let Some(unit) = unit else {
            return Ok(());
        };
        if !unit.masked {
            self.run_unit(&unit, &cause);
            self.starts.units.started.insert(name.clone(), cause);
        }
        self.starts.units.known.insert(name, unit);
        Ok(())
    }

    fn run_unit(&mut self, unit: &Unit, cause: &Cause) {
        if unit.unmet_condition.is_some() {
            return;
        }
        if unit.is_init_script() {
            self.run(&[unit.path.clone(), "start".into()], cause);
        }
        for command in unit.commands() {
            let words = command.command_line();
            if !command.may_fail() && words.first().is_some_and(|it| self.is_missing(it)) {
                return;
            }
            self.run(&words, &cause.then(&command.place));
        }
    }

    /// Whether a program cannot be run. Those of the system's own directories are taken on trust.
    fn is_missing(&self, program: &str) -> bool {
        is_local_program(program)
            && !is_made_at_boot(program)
            && find_program(self.image, program) == Ok(None)
            && !matches!(self.starts.maker_of(program), Ok(Some(_)))
    }

    /// Reads the units that a check or the policy names, though nothing starts them.
    fn add_judged_units(&mut self, reader: &Reader, policy: &Policy) -> Evidence<()> {
        let boots = policy.boot();
        let stated = boots.iter().flat_map(|boot| boot.services.keys());
        let mut names: Vec<_> = stated.map(|name| full_name(name)).collect();
        names.extend(Service::iter().map(|service| full_name(service.name())));
        names.extend(
            reader
                .services()?
                .into_iter()
                .filter(|it| is_stack_unit(it)),
        );
        let units = &mut self.starts.units;
        for name in names {
            if !units.known.contains_key(&name)
                && let Some(unit) = reader.unit(&name)?
            {
                // An alias starts if the unit that it is a link to does.
                if !unit.masked
                    && let Some(cause) = units.started.get(file_name(&unit.path))
                {
                    units.started.insert(name.clone(), cause.clone());
                }
                units.known.insert(name, unit);
            }
        }
        Ok(())
    }

    /// Keeps the error of a program or a script for later, and carries on.
    fn or_noted<T: Default>(&mut self, evidence: Evidence<T>) -> T {
        evidence.unwrap_or_else(|unreadable| {
            self.starts.note(unreadable);
            T::default()
        })
    }

    /// The same for what every user should be able to read.
    fn or_unreadable<T: Default>(&mut self, evidence: Evidence<T>) -> T {
        evidence.unwrap_or_else(|unreadable| {
            self.starts.unreadable.get_or_insert(unreadable);
            T::default()
        })
    }
}
