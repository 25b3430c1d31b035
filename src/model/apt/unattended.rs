//! What unattended-upgrades is allowed to touch.

use super::catalogue::Origin;
use super::config::Config;
use super::pattern::Pattern;
use super::upgrade::Move;
use crate::model::version::Scheme;

pub struct Unattended {
    /// Each is a set of conditions, by field name, that must all hold.
    origins: Vec<Vec<(String, Pattern)>>,
    blacklist: Vec<Pattern>,
    /// Only a strict one keeps other packages back.
    whitelist: Option<Vec<Pattern>>,
    allows_downgrades: bool,
}

impl Unattended {
    /// `None` unless apt's daily job is set to run it.
    pub fn from_config(config: &Config, distribution: &str, codename: &str) -> Option<Self> {
        let is_on =
            |name| config.get(name).is_some_and(|it| it == "always" || it.contains(|it| ('1'..='9').contains(&it)));
        if config.get("APT::Periodic::Enable") == Some("0") || !is_on("APT::Periodic::Unattended-Upgrade") {
            return None;
        }
        let list = |name: &str| config.list(&format!("Unattended-Upgrade::{name}"));
        let flag = |name: &str| config.flag(&format!("Unattended-Upgrade::{name}")) == Some(true);
        let pattern = |value: &str| {
            let value = value.replace("${distro_id}", distribution).replace("${distro_codename}", codename);
            Pattern::new(&value.trim().replace("%2C", ",").replace("%3A", ":"))
        };
        let pair = |text: &str| {
            let text = text.replace("\\:", "%3A");
            let (origin, suite) = text.split_once(':').or_else(|| text.split_once(' '))?;
            Some(vec![("o".into(), pattern(origin)), ("a".into(), pattern(suite))])
        };
        let conditions = |text: &str| {
            let condition = |it: &str| it.split_once('=').map(|(name, value)| (name.trim().into(), pattern(value)));
            text.replace("\\,", "%2C").split(',').map(condition).collect()
        };
        let pairs = list("Allowed-Origins").into_iter().filter_map(pair);
        let names = |name| list(name).iter().map(|it| Pattern::expression(&format!("^(?:{it})"))).collect();
        Some(Self {
            origins: pairs.chain(list("Origins-Pattern").into_iter().filter_map(conditions)).collect(),
            blacklist: names("Package-Blacklist"),
            whitelist: flag("Package-Whitelist-Strict").then(|| names("Package-Whitelist")),
            allows_downgrades: flag("Allow-downgrade"),
        })
    }

    pub fn allows_any_origin(&self) -> bool {
        !self.origins.is_empty()
    }

    pub fn allows_origin(&self, origin: &Origin) -> bool {
        let holds = |(field, pattern): &(String, Pattern)| match field.as_str() {
            "o" | "origin" => pattern.matches(&origin.origin),
            "l" | "label" => pattern.matches(&origin.label),
            "a" | "suite" | "archive" => pattern.matches(&origin.suite),
            "c" | "component" => pattern.matches(&origin.component),
            "n" | "codename" => pattern.matches(&origin.codename),
            "site" => pattern.matches(&origin.site),
            _ => false,
        };
        self.origins.iter().any(|conditions| conditions.iter().all(holds))
    }

    pub fn allows_package(&self, name: &str) -> bool {
        let is_in = |patterns: &[Pattern]| patterns.iter().any(|pattern| pattern.matches(name));
        !is_in(&self.blacklist) && self.whitelist.as_deref().is_none_or(is_in)
    }

    pub fn allows_move(&self, (from, to): &Move) -> bool {
        self.allows_package(&from.name)
            && (self.allows_downgrades || Scheme::Debian.compare(&to.version, &from.version).is_gt())
    }
}
