//! What runs at every boot outside systemd's units: udev rules, network hooks, cron and cloud-init.

use std::io::ErrorKind;
use std::sync::LazyLock;

use itertools::Itertools;
use regex::Regex;

use super::Walk;
use crate::base::text::{file_name, without_mark};
use crate::image::conf::{drop_ins, everywhere, expand, lines};
use crate::topics::startup::facts::starts::{Cause, When};

/// Programs that are run if they are executable.
const PROGRAMS: [&str; 7] = [
    "/etc/rc.local",
    "/etc/rc.d/rc.local",
    "/etc/network/if-*up.d/*",
    "/etc/NetworkManager/dispatcher.d/*",
    "/etc/networkd-dispatcher/*.d/*",
    "/usr/lib/networkd-dispatcher/*.d/*",
    "/var/lib/cloud/scripts/per-boot/*",
];
/// Files that hold lines of shell.
const EMBEDDED: [(&str, ShellIn); 4] = [
    ("/etc/network/interfaces", interface_command),
    ("/etc/network/interfaces.d/*", interface_command),
    ("/etc/crontab", system_cron_command),
    ("/etc/cron.d/*", system_cron_command),
];
const ROOTS_CRONTABS: [&str; 2] = ["/var/spool/cron/crontabs/root", "/var/spool/cron/root"];
const CLOUD_INIT: [&str; 2] = ["/etc/cloud/cloud.cfg", "/etc/cloud/cloud.cfg.d/*.cfg"];

/// Finds the shell in a line of another kind of file.
type ShellIn = fn(&str) -> Option<&str>;

/// `KEY{attribute}`, an operator and a quoted value.
static UDEV_PAIR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([A-Z_]+(?:\{[^}]*\})?)\s*([=!+:-]?=)\s*e?"((?:[^"\\]|\\.)*)""#).unwrap()
});

impl Walk<'_> {
    pub(super) fn udev_rules(&mut self) {
        let files = drop_ins(self.image, &everywhere("udev/rules.d"), ".rules");
        for (path, text) in self.or_unreadable(files) {
            for (rule, place) in joined_lines(&path, &text) {
                if rule.contains("RUN") || rule.contains("SYSTEMD_WANTS") {
                    self.udev_rule(&rule, &Cause::at(&place).only(When::OnDevice));
                }
            }
        }
    }

    fn udev_rule(&mut self, rule: &str, cause: &Cause) {
        let pairs = UDEV_PAIR.captures_iter(rule).map(|it| it.extract().1);
        let pairs: Vec<[&str; 3]> = pairs.collect();
        if pairs.iter().any(is_for_removal) {
            return;
        }
        for [key, operator, value] in pairs {
            if !matches!(operator, "=" | "+=" | ":=") {
                continue;
            }
            match key {
                "RUN" | "RUN{program}" => self.run_line(&udev_program(value), cause),
                "RUN{builtin}" => {
                    if let Some(modules) = value.strip_prefix("kmod load ") {
                        self.run_line(&format!("modprobe -ab {modules}"), cause);
                    }
                }
                "ENV{SYSTEMD_WANTS}" => {
                    for unit in value.split_whitespace() {
                        self.request(unit.into(), cause);
                    }
                }
                _ => {}
            }
        }
    }

    pub(super) fn hooks(&mut self) {
        for pattern in PROGRAMS {
            for path in self.paths(pattern) {
                self.run(&[path], &Cause::default());
            }
        }
        for (pattern, command) in EMBEDDED {
            for path in self.paths(pattern) {
                self.embedded(&path, command);
            }
        }
        for path in ROOTS_CRONTABS {
            // Every system keeps this directory from its users, so it would put all in doubt.
            let stat = self.image.stat(path);
            if !stat.is_err_and(|error| error.kind == ErrorKind::PermissionDenied) {
                self.embedded(path, cron_command);
            }
        }
        for pattern in CLOUD_INIT {
            for path in self.paths(pattern) {
                let script = bootcmd(&self.text(&path));
                self.run_text(&path, &script);
            }
        }
    }

    /// Runs the shell in a file's lines as one script, whose line numbers are the file's.
    fn embedded(&mut self, path: &str, command: ShellIn) {
        let text = self.text(path);
        let mut is_continued = false;
        let mut script = String::new();
        for line in text.lines().map(str::trim) {
            let shell = if is_continued {
                line
            } else {
                command(line).unwrap_or_default()
            };
            is_continued = shell.ends_with('\\');
            script.extend([shell, "\n"]);
        }
        self.run_text(path, &script);
    }

    fn paths(&mut self, pattern: &str) -> Vec<String> {
        let mut paths = self.or_noted(expand(self.image, pattern));
        if self.or_noted(self.image.exists("/etc/debian_version")) {
            paths.retain(|path| !debian_ignores(path));
        }
        paths
    }

    /// Empty for a directory.
    fn text(&mut self, path: &str) -> String {
        if self.image.is_directory(path) == Ok(true) {
            return String::new();
        }
        let text = self.or_noted(self.hook_files.read(path));
        text.unwrap_or_default()
    }
}

fn is_for_removal(&[key, operator, value]: &[&str; 3]) -> bool {
    let mut actions = value.split('|');
    key == "ACTION" && operator == "==" && actions.all(|it| matches!(it, "remove" | "unbind"))
}

/// udev looks for a program without a path in its own directory.
fn udev_program(value: &str) -> String {
    let line = value.replace("\\\"", "\"");
    if line.starts_with('/') {
        line
    } else {
        format!("/lib/udev/{line}")
    }
}

fn interface_command(line: &str) -> Option<&str> {
    let (keyword, command) = line.split_once([' ', '\t'])?;
    matches!(keyword, "pre-up" | "up" | "post-up").then_some(command)
}

fn cron_command(line: &str) -> Option<&str> {
    line.strip_prefix("@reboot").map(str::trim)
}

/// The system's crontabs name a user before the command.
fn system_cron_command(line: &str) -> Option<&str> {
    let (_user, command) = cron_command(line)?.split_once([' ', '\t'])?;
    Some(command)
}

/// Debian's run-parts and cron leave out a name with other characters in it, such as `rxe.sh`.
fn debian_ignores(path: &str) -> bool {
    (path.starts_with("/etc/network/if-") || path.starts_with("/etc/cron.d/"))
        && file_name(path).contains(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))
}

/// Lines and their places, with those that end in a backslash joined to the next.
fn joined_lines(path: &str, text: &str) -> Vec<(String, String)> {
    let mut joined: Vec<(String, String)> = Vec::new();
    for (line, place) in lines(path, text) {
        match joined.last_mut() {
            Some((rule, _)) if rule.ends_with('\\') => {
                rule.pop();
                rule.extend([" ", line]);
            }
            _ => joined.push((line.into(), place)),
        }
    }
    joined
}

/// cloud-init's `bootcmd` as a script with the same line numbers. Its `runcmd` runs at the first
/// boot alone.
fn bootcmd(text: &str) -> String {
    let mut is_inside = false;
    let mut script = without_mark(text).lines().map(|line| {
        if line.starts_with(char::is_alphabetic) {
            is_inside = line.split([':', ' ']).next() == Some("bootcmd");
            return String::new();
        }
        if is_inside {
            list_item(line)
        } else {
            String::new()
        }
    });
    script.join("\n")
}

/// An item is a line of shell or a list of words. Anything else is a line of a longer script.
fn list_item(line: &str) -> String {
    let Some(item) = line.trim().strip_prefix("- ") else {
        return line.into();
    };
    if let Ok(words) = serde_saphyr::from_str::<Vec<String>>(item) {
        return shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    }
    serde_saphyr::from_str(item).unwrap_or_else(|_| item.into())
}
