//! `modules.boot` and `modules.options`: what is loaded at boot, and with which options.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::gpu::NOT_IN_IMAGE;
use super::load_errors::Load;
use super::ofed::OPENIBD_MODULES;
use super::or_unknown;
use super::scope::{Scope, no_kernel};
use crate::base::Evidence;
use crate::report::{CheckId, Finding};
use crate::topics::drivers::facts::boot_modules;
use crate::topics::drivers::facts::modprobe::{Modprobe, Rule, Verb};
use crate::topics::drivers::facts::module::{Module, canonical, name_of_file};
use crate::topics::drivers::facts::tree::Indexed;
use crate::topics::startup::facts::boot::{Autoload, Initramfs, setting, values};
use crate::topics::{Check, Context, Findings, Need};

pub const CHECKS: &[Check] = &[
    Check {
        id: CheckId::ModulesBoot,
        needs: Need::Drivers,
        summary: "Each of `boot.modules` is loaded at boot",
        why: "It counts if modules-load.d, /etc/modules, a kernel argument, a udev rule, a \
              started service or a script that the boot runs asks for it or for a module that needs \
              it, or if udev loads it for a device. What only a script's branch loads counts, and \
              the finding says so. A softdep does not: it fires before the RDMA stack is up. Nor does a list \
              entry for a blacklisted module.",
        remedy: "put its name, alone on a line, in a .conf file under /etc/modules-load.d",
        run: boot,
    },
    Check {
        id: CheckId::ModulesOptions,
        needs: Need::Drivers,
        summary: "Each of `boot.module_options` reaches its module",
        why: "Options come from modprobe.d and then from the kernel's arguments, and the last \
              value wins. They are followed through install rules to a renamed file. A module that \
              the initramfs holds needs them there too, and a module ignores an option that it \
              does not have.",
        remedy: "add an `options` line under /etc/modprobe.d, and rebuild the initramfs",
        run: options,
    },
];

pub enum AtBoot {
    LoadedBy(String),
    /// With the reason.
    NotLoaded(String),
}

/// What the boot inserts, worked out once for all the modules that are asked about.
#[derive(Default)]
pub(super) struct BootLoads {
    /// The most certain first.
    asked: Vec<Autoload>,
    /// Where in `asked` a module's file is inserted, by its path.
    inserting: HashMap<String, Vec<usize>>,
    /// Where a line has more than a module's name, by that name.
    misspelt: HashMap<String, usize>,
    /// The paths of the files that udev inserts.
    by_udev: HashSet<String>,
}

impl Scope<'_> {
    pub fn at_boot(&self, name: &str, module: &Module) -> Evidence<AtBoot> {
        let loads = self
            .boot_loads
            .get_or_init(|| self.follow_boot())
            .as_ref()?;
        let mut blocked = loads.misspelt.get(name).map(|at| {
            let cause = &loads.asked[*at].cause;
            format!("nothing asks for it, as {cause} has more than its name")
        });
        for at in loads.inserting.get(&module.path).into_iter().flatten() {
            let autoload @ Autoload { cause, .. } = &loads.asked[*at];
            match self.blacklisting(&autoload.module) {
                Some(blacklist) if autoload.heeds_blacklist => {
                    blocked = Some(format!("{cause} lists it, but {blacklist} blacklists it"));
                }
                _ => return Ok(AtBoot::LoadedBy(cause.to_string())),
            }
        }
        if loads.by_udev.contains(&module.path) {
            return Ok(AtBoot::LoadedBy("udev, when its device appears".into()));
        }
        if OPENIBD_MODULES.contains(&name) && self.starts_openibd()? {
            return Ok(AtBoot::LoadedBy("openibd".into()));
        }
        self.require_arguments()?;
        self.context.starts()?.require_readable()?;
        let softdep = self.modprobe.mentioning(Verb::Softdep, name).next();
        Ok(AtBoot::NotLoaded(match (blocked, softdep) {
            (Some(why), _) => why,
            (None, Some(Rule { place, .. })) => {
                format!("only the softdep at {place} names it, which fires too early")
            }
            (None, None) => "nothing asks for it".into(),
        }))
    }

    fn follow_boot(&self) -> Evidence<BootLoads> {
        let mut loads = BootLoads {
            asked: self.startup.asked_at_boot(&self.entries)?,
            ..BootLoads::default()
        };
        for (at, autoload) in loads.asked.iter().enumerate() {
            if autoload.first_word() != autoload.module {
                loads.misspelt.insert(autoload.first_word().into(), at);
            }
            for path in self.inserted_by(&autoload.module) {
                loads.inserting.entry(path).or_default().push(at);
            }
        }
        for module in self.tree.indexed_modules().filter(|it| self.udev_loads(it)) {
            let entry = self.tree.entry_of(&module.path).into_iter();
            loads
                .by_udev
                .extend(entry.flat_map(|it| self.pulled_in_by(it)));
        }
        Ok(loads)
    }

    /// Whether `modprobe NAME` inserts `module`.
    pub fn inserts(&self, name: &str, module: &Module) -> bool {
        self.inserted_by(name).contains(&module.path)
    }

    fn inserted_by(&self, name: &str) -> Vec<String> {
        let plan = self.modprobe.plan(name);
        let entries = plan.files().filter_map(|file| self.tree.indexed(file));
        entries.flat_map(|entry| self.pulled_in_by(entry)).collect()
    }

    /// The paths of a module's own file and of its dependencies.
    fn pulled_in_by(&self, entry: &Indexed) -> impl Iterator<Item = String> {
        entry.with_needs().map(|path| self.tree.absolute(path))
    }

    fn udev_loads(&self, module: &Module) -> bool {
        let mut aliases = module.values("alias");
        aliases.any(|alias| alias.starts_with("pci:") || alias.starts_with("auxiliary:"))
            && name_of_file(&module.path).is_some_and(|file| self.blacklisting(&file).is_none())
    }

    /// The value that a module's option would have, for each way in which the kernel may start.
    pub fn option_values(
        &self,
        modprobe: &Modprobe,
        name: &str,
        module: Option<&Module>,
        key: &str,
    ) -> Vec<Option<String>> {
        let file = module.and_then(|module| name_of_file(&module.path));
        let mut inserts = modprobe.plan(name).inserts.into_iter();
        let insert = inserts.find(|(inserted, _)| Some(inserted) == file.as_ref());
        let configured = insert.and_then(|(_, options)| last_value(&options, key));
        if self.entries.is_empty() {
            return vec![configured];
        }
        let by_entry = self.entries.iter().map(|entry| {
            let arguments: Vec<_> = entry.options_of(name).collect();
            last_value(&arguments, key).or(configured.clone())
        });
        by_entry.collect()
    }

    /// The initramfs if it holds the module, which it then loads by its own modprobe.d.
    pub fn initramfs_with(&self, module: &Module) -> Evidence<Option<&Initramfs>> {
        let file = name_of_file(&module.path).unwrap_or_default();
        let initramfs = self.startup.initramfs.as_ref()?.as_ref();
        Ok(initramfs.filter(|it| it.names.contains(&file)))
    }
}

fn last_value(options: &[String], key: &str) -> Option<String> {
    values(options, key).next_back().map(String::from)
}

/// Judges each thing that is asked for. None can hold where there is no kernel to load anything.
fn each_asked<T>(
    context: &Context,
    asked: BTreeSet<T>,
    judge: impl Fn(&Scope, &T) -> Finding,
) -> Findings {
    if asked.is_empty() {
        return Ok(Vec::new());
    }
    match Scope::target(context)? {
        Some(scope) => Ok(asked.iter().map(|item| judge(&scope, item)).collect()),
        None if context.policy.names_a_kernel() => no_kernel(context),
        None => {
            let message = "modules are asked for, but the image has no kernel with any";
            let fix = "check the whole image, with its kernel";
            Ok(vec![Finding::unknown("kernel", message).fix(fix)])
        }
    }
}

fn boot(context: &Context) -> Findings {
    each_asked(context, boot_modules(context.policy), |scope, name| {
        or_unknown(name, || loaded_at_boot(scope, name))
    })
}

pub fn loaded_at_boot(scope: &Scope, name: &str) -> Evidence<Finding> {
    if scope.comes_with_driver(name) {
        return Ok(Finding::skip(name, NOT_IN_IMAGE));
    }
    let module = match scope.load(name)? {
        Load::Inserts(module) => module,
        Load::Builtin => return Ok(Finding::pass(name, "built into the kernel")),
        Load::Fails(failure) => return Ok(*failure),
    };
    Ok(match scope.at_boot(name, module)? {
        AtBoot::LoadedBy(loader) => Finding::pass(name, format!("loaded by {loader}")),
        AtBoot::NotLoaded(why) => {
            scope.context.starts()?.require_all_read()?;
            let message = format!("{name} is not loaded at boot: {why}");
            Finding::fail(name, message).evidence("/etc/modules-load.d")
        }
    })
}

fn options(context: &Context) -> Findings {
    let mut asked = BTreeSet::new();
    for boot in context.policy.boot() {
        for (name, options) in &boot.module_options {
            asked.extend(options.iter().map(|option| (canonical(name), option)));
        }
    }
    each_asked(context, asked, |scope, (name, wanted)| {
        let (key, _) = setting(wanted);
        let mut finding = or_unknown(name, || option(scope, name, wanted));
        finding.subject = format!("{name}.{key}");
        finding
    })
}

pub fn option(scope: &Scope, name: &str, wanted: &str) -> Evidence<Finding> {
    if scope.comes_with_driver(name) {
        return Ok(Finding::skip(name, NOT_IN_IMAGE));
    }
    let (key, value) = setting(wanted);
    let found = scope.find(name)?;
    if let Some(error) = scope.lookup_error(name, found) {
        return Ok(error.follows(CheckId::ModulesAvailable, name));
    }
    if let Some(module) = found.module()
        && !module.has_parameter(key)
    {
        let message = format!("{name} has no option {key}, and would ignore it");
        return Ok(option_failure(scope, wanted, message)
            .evidence(&module.path)
            .fix("correct the option's name, or install a release of the module that has it"));
    }
    scope.require_arguments()?;
    for given in scope.option_values(scope.modprobe, name, found.module(), key) {
        let Some(given) = given else {
            let message = format!("{name} would be loaded without {wanted}");
            return Ok(option_failure(scope, wanted, message).found("not set"));
        };
        if given != value {
            let message = format!("{name} would get {key}={given}");
            return Ok(option_failure(scope, wanted, message).found(format!("{key}={given}")));
        }
    }
    if let Some(module) = found.module()
        && let Some(initramfs) = scope.initramfs_with(module)?
    {
        let early = scope.option_values(&initramfs.modprobe, name, Some(module), key);
        if early.iter().any(|given| given.as_deref() != Some(value)) {
            let message = format!("the initramfs holds {name}, and would load it without {wanted}");
            let failure = option_failure(scope, wanted, message).evidence(&initramfs.path);
            return Ok(failure.fix(scope.rebuild_initramfs()));
        }
    }
    Ok(Finding::pass(name, wanted))
}

/// It cites every `options` line that mentions the key.
fn option_failure(scope: &Scope, wanted: &str, message: String) -> Finding {
    let key = canonical(setting(wanted).0);
    let rules = scope.modprobe.mentioning(Verb::Options, &key);
    Finding::fail(wanted, message)
        .expected(wanted)
        .evidence_from(rules.map(|rule| &rule.place))
}
