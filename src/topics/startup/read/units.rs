//! systemd's unit files: which are enabled, what each wants, and with what settings.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::Evidence;
use crate::base::text::{file_name, without_mark};
use crate::image::conf::{Texts, everywhere, expand, lines};
use crate::image::{Image, NULL_DEVICE};
use crate::topics::startup::facts::units::{Setting, Unit, full_name};

/// What every ordinary boot reaches.
const TARGETS: [&str; 6] = [
    "default",
    "multi-user",
    "basic",
    "sysinit",
    "sockets",
    "timers",
];
/// How the names of targets start that no ordinary boot reaches.
const OTHER_TARGETS: [&str; 15] = [
    "shutdown",
    "reboot",
    "soft-reboot",
    "poweroff",
    "halt",
    "kexec",
    "final",
    "umount",
    "suspend",
    "hibernate",
    "hybrid-sleep",
    "sleep",
    "rescue",
    "emergency",
    "system-update",
];
/// The keys by which one unit starts another.
const DEPENDENCIES: [&str; 4] = ["Wants", "Requires", "BindsTo", "Upholds"];
/// Where a path that a condition names is the image's, and not made by the boot.
const STATIC_DIRECTORIES: [&str; 6] = ["/etc/", "/usr/", "/opt/", "/bin/", "/sbin/", "/lib/"];
const MAX_SECTION: usize = 64;

pub struct Reader<'a> {
    image: &'a Image,
    texts: Texts<'a>,
    /// Each name in systemd's directories with its paths, in order of precedence.
    names: BTreeMap<String, Vec<String>>,
    /// The units that the kernel's arguments mask.
    masked: BTreeSet<String>,
}

impl<'a> Reader<'a> {
    pub fn new(image: &'a Image, masked: BTreeSet<String>) -> Evidence<Self> {
        let mut names = BTreeMap::<_, Vec<_>>::new();
        let mut seen = BTreeSet::new();
        for directory in everywhere("systemd/system") {
            // /lib is usually a link to /usr/lib.
            if seen.insert(image.resolve(&directory)?) {
                for name in image.list(&directory)? {
                    let path = format!("{directory}/{name}");
                    names.entry(name).or_default().push(path);
                }
            }
        }
        Ok(Self {
            image,
            texts: Texts::new(image),
            names,
            masked,
        })
    }

    fn paths(&self, name: &str) -> &[String] {
        self.names.get(name).map_or(&[], Vec::as_slice)
    }

    /// The names of the installed services and init scripts, without templates.
    pub fn services(&self) -> Evidence<Vec<String>> {
        let scripts = self.image.list("/etc/init.d")?;
        let mut names: Vec<_> = scripts.iter().map(|name| full_name(name)).collect();
        names.extend(self.names.keys().cloned());
        names.retain(|name| name.ends_with(".service") && !name.contains("@."));
        Ok(names)
    }

    /// The devices for which units are enabled.
    pub fn devices(&self) -> impl Iterator<Item = &str> {
        let names = self
            .names
            .keys()
            .filter_map(|name| name.strip_suffix(".wants"));
        names.filter(|name| name.ends_with(".device"))
    }

    /// The boot's targets, whatever `systemctl enable` has linked, and init scripts with no unit.
    pub fn enabled(&self) -> Evidence<Vec<String>> {
        let mut names = Vec::from(TARGETS.map(|target| format!("{target}.target")));
        for (name, paths) in &self.names {
            let is_list = name.ends_with(".wants") || name.ends_with(".requires");
            if !is_list || OTHER_TARGETS.iter().any(|target| name.starts_with(target)) {
                continue;
            }
            for path in paths {
                if path.starts_with("/etc/") && path.contains(".target.") {
                    names.extend(self.links_in(path)?);
                }
            }
        }
        let links = self.image.list("/etc/rc3.d")?;
        for link in links.iter().filter_map(|link| link.strip_prefix('S')) {
            let name = full_name(link.trim_start_matches(|c: char| c.is_ascii_digit()));
            if self.paths(&name).is_empty() {
                names.push(name);
            }
        }
        Ok(names)
    }

    /// The units that starting this one starts. A target may have no file of its own.
    pub fn wanted_by(&self, name: &str, unit: Option<&Unit>) -> Evidence<Vec<String>> {
        let mut names = Vec::new();
        for kind in ["wants", "requires", "upholds"] {
            for directory in self.paths(&format!("{name}.{kind}")) {
                names.extend(self.links_in(directory)?);
            }
        }
        let Some(unit) = unit else {
            return Ok(names);
        };
        for setting in &unit.settings {
            if DEPENDENCIES.iter().any(|key| setting.is("Unit", key)) {
                names.extend(setting.value.split_whitespace().map(String::from));
            }
        }
        // An alias starts the unit that it is a link to.
        let real = file_name(&unit.path);
        if self.names.contains_key(real) && !real.contains("@.") {
            names.push(real.into());
        }
        Ok(names)
    }

    /// The names in a `.wants` directory, but for those that a link to /dev/null in /etc cancels.
    fn links_in(&self, directory: &str) -> Evidence<Vec<String>> {
        let overrides = format!("/etc/systemd/system/{}", file_name(directory));
        let mut names = Vec::new();
        for name in self.texts.list(directory)? {
            let link = self.image.read_link(&format!("{overrides}/{name}"))?;
            if link.as_deref() != Some(NULL_DEVICE) {
                names.push(name);
            }
        }
        Ok(names)
    }

    pub fn unit(&self, name: &str) -> Evidence<Option<Unit>> {
        let (stem, kind) = name.rsplit_once('.').unwrap_or((name, ""));
        let instance = stem.split_once('@');
        let template = instance.map(|(base, _)| format!("{base}@.{kind}"));
        let mut names = vec![name];
        names.extend(template.as_deref());
        let mut unit = Unit::default();
        let Some(path) = names.iter().find_map(|name| self.paths(name).first()) else {
            unit.path = format!("/etc/init.d/{stem}");
            let is_script = kind == "service" && self.image.exists(&unit.path)?;
            return Ok(is_script.then_some(unit));
        };
        let Some(real) = self.image.resolve(path)? else {
            return Ok(None);
        };
        let text = self.texts.read(&real)?.unwrap_or_default();
        unit.path = match real.as_str() {
            NULL_DEVICE => path.clone(),
            _ => real,
        };
        unit.masked = text.is_empty() || self.masked.contains(name);
        if unit.masked {
            return Ok(Some(unit));
        }
        unit.settings = settings(&unit.path, &text);
        // The drop-ins in a-.service.d apply to a-b.service, and those in service.d to all.
        let dashes = stem.rmatch_indices('-');
        let families: Vec<_> = dashes
            .map(|(at, _)| format!("{}-.{kind}", &stem[..at]))
            .collect();
        names.push(file_name(&unit.path));
        names.extend(families.iter().map(String::as_str));
        names.push(kind);
        let directories = names.iter().flat_map(|it| self.paths(&format!("{it}.d")));
        let directories: Vec<_> = directories.cloned().collect();
        for (path, text) in self.texts.drop_ins(&directories, ".conf")? {
            unit.settings.extend(settings(&path, &text));
        }
        if let Some((_, instance)) = instance {
            for setting in &mut unit.settings {
                let value = setting.value.replace("%I", "%i");
                let growth = value.matches("%i").count() * instance.len();
                self.texts.spend(&unit.path, growth)?;
                setting.value = value.replace("%i", instance);
            }
        }
        unit.unmet_condition = self
            .unmet_condition(&unit)
            .or_else(|| self.unmet_requirement(&unit));
        Ok(Some(unit))
    }

    /// A condition that the image's files rule out. Any other is taken to hold.
    fn unmet_condition(&self, unit: &Unit) -> Option<Setting> {
        let mut conditions = Vec::new();
        for setting in unit.settings.iter().filter(|it| it.section == "Unit") {
            if setting.key.starts_with("Condition") && setting.value.is_empty() {
                conditions.clear();
            } else if setting.key.starts_with("Condition") || setting.key.starts_with("Assert") {
                conditions.push(setting);
            }
        }
        // Of those that start with `|`, one is enough.
        let (alternatives, demands): (Vec<_>, Vec<_>) = conditions
            .into_iter()
            .partition(|it| it.value.starts_with('|'));
        if let Some(unmet) = demands.into_iter().find(|it| self.holds(it) == Some(false)) {
            return Some(unmet.clone());
        }
        if alternatives.iter().all(|it| self.holds(it) == Some(false)) {
            return alternatives.first().copied().cloned();
        }
        None
    }

    /// A `Requires=` of a service that is masked or not installed.
    fn unmet_requirement(&self, unit: &Unit) -> Option<Setting> {
        for setting in unit.settings.iter().filter(|it| it.is_requirement()) {
            if let Some(name) = setting
                .value
                .split_whitespace()
                .find(|it| self.cannot_start(it))
            {
                return Some(Setting {
                    value: name.into(),
                    ..setting.clone()
                });
            }
        }
        None
    }

    /// Generators make instances, and units of other kinds, so those are taken to be there.
    fn cannot_start(&self, name: &str) -> bool {
        let Some(stem) = name.strip_suffix(".service") else {
            return false;
        };
        match self.paths(name).first() {
            _ if name.contains(['@', '%']) => false,
            Some(path) => {
                let is_empty = self
                    .image
                    .stat(path)
                    .is_ok_and(|it| it.is_none_or(|it| it.size == 0));
                is_empty || self.masked.contains(name)
            }
            None => self.image.exists(&format!("/etc/init.d/{stem}")) == Ok(false),
        }
    }

    fn holds(&self, condition: &Setting) -> Option<bool> {
        let value = condition.value.trim_start_matches('|');
        let path = value.trim_start_matches('!');
        if path.contains('%') || !STATIC_DIRECTORIES.iter().any(|top| path.starts_with(top)) {
            return None;
        }
        let is_there = match condition
            .key
            .trim_start_matches("Condition")
            .trim_start_matches("Assert")
        {
            "PathExists" => self.image.exists(path).ok()?,
            "PathExistsGlob" => !expand(self.image, path).ok()?.is_empty(),
            "PathIsDirectory" => self.image.is_directory(path).ok()?,
            "FileNotEmpty" => self.image.stat(path).ok()?.is_some_and(|it| it.size > 0),
            "FileIsExecutable" => self
                .image
                .stat(path)
                .ok()?
                .is_some_and(|it| it.mode & 0o111 != 0),
            _ => return None,
        };
        Some(is_there != value.starts_with('!'))
    }
}

/// The assignments in a file of systemd's syntax.
pub fn settings(path: &str, text: &str) -> Vec<Setting> {
    let mut settings = Vec::new();
    let mut section = "";
    let mut lines = lines(path, without_mark(text));
    while let Some((line, place)) = lines.next() {
        if let Some(name) = line.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            section = name;
        } else if let Some((key, value)) = line.split_once('=') {
            let mut value = value.trim().to_owned();
            while value.ends_with('\\') {
                value.pop();
                value.extend([" ", lines.next().map_or("", |(line, _)| line)]);
            }
            settings.push(Setting {
                section: section.chars().take(MAX_SECTION).collect(),
                key: key.trim().into(),
                value,
                place,
            });
        }
    }
    settings
}
