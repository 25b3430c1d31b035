//! The locked memory that logins, containers and Slurm jobs get.

use itertools::Itertools;

use super::units::settings;
use crate::base::text::decode;
use crate::base::units::Size;
use crate::base::version::natural;
use crate::base::{Evidence, Unreadable};
use crate::image::Image;
use crate::image::conf::{MAX_CONFIG, drop_ins, everywhere, lines};
use crate::topics::packages::facts::Packages;
use crate::topics::startup::facts::starts::Starts;
use crate::topics::startup::facts::units::{Limit, MemlockLimit, Service, Setting, Units};

/// systemd's default, and the kernel's since 5.16.
const DEFAULT: Limit = Limit::Bytes(Size(8 << 20));
const DOCKER_CONFIG: &str = "/etc/docker/daemon.json";
const MAX_PAM_DEPTH: usize = 3;
const MAX_PAM_INCLUDES: usize = 10;

/// `None` where the service is not installed, or nobody can log in.
type Memlock = Evidence<Option<MemlockLimit>>;

/// A soft limit, and the hard limit that caps it.
#[derive(Clone)]
struct Limits {
    soft: MemlockLimit,
    hard: Limit,
}

impl Limits {
    fn built_in(limit: Limit) -> Self {
        let soft = MemlockLimit::new(limit, None);
        Self { soft, hard: limit }
    }

    /// systemd ignores a value that it cannot parse.
    fn parse(Setting { value, place, .. }: &Setting) -> Option<Self> {
        let (soft, hard) = value.split_once(':').unwrap_or((value, value));
        let soft = MemlockLimit::new(systemd_limit(soft)?, Some(place));
        let hard = systemd_limit(hard)?;
        (soft.limit <= hard).then_some(Self { soft, hard })
    }
}

pub fn read(
    image: &Image,
    packages: Option<&Packages>,
    starts: &Evidence<Starts>,
) -> Vec<(&'static str, Memlock)> {
    use Service::{Containerd, Docker, Slurmd};
    let default = systemd_default(image);
    vec![
        ("login", login(image, packages, &default)),
        (Containerd.name(), service(Containerd, starts, &default)),
        (Docker.name(), docker(image, starts, &default)),
        (Slurmd.name(), service(Slurmd, starts, &default)),
    ]
}

fn systemd_default(image: &Image) -> Evidence<Limits> {
    let directories = everywhere("systemd/system.conf.d");
    let files = with_drop_ins(image, "/etc/systemd/system.conf", &directories)?;
    let mut stated = files
        .iter()
        .flat_map(|(path, text)| settings(path, text))
        .filter(|setting| setting.is("Manager", "DefaultLimitMEMLOCK"))
        .filter_map(|setting| Limits::parse(&setting));
    Ok(stated.next_back().unwrap_or(Limits::built_in(DEFAULT)))
}

/// The path and the text of a file, and then of its drop-ins.
fn with_drop_ins(image: &Image, path: &str, places: &[String]) -> Evidence<Vec<(String, String)>> {
    let mut files = drop_ins(image, places, ".conf")?;
    if let Some(text) = image.read_text_up_to(path, MAX_CONFIG)? {
        files.insert(0, (path.into(), text));
    }
    Ok(files)
}

/// Unlike PAM, systemd does not know the word `unlimited`.
fn systemd_limit(text: &str) -> Option<Limit> {
    match text.trim() {
        "infinity" => Some(Limit::Unlimited),
        size if size.ends_with(|c: char| c.is_ascii_digit() || "KMGT".contains(c)) => {
            size.parse().ok().map(Limit::Bytes)
        }
        _ => None,
    }
}

fn service(service: Service, starts: &Evidence<Starts>, default: &Evidence<Limits>) -> Memlock {
    let unit = starts.as_ref()?.units.get(service.name());
    let Some(unit) = unit.filter(|unit| !unit.masked) else {
        return Ok(None);
    };
    let stated = unit.all("Service", "LimitMEMLOCK");
    match stated.into_iter().rev().find_map(Limits::parse) {
        Some(own) => Ok(Some(own.soft)),
        None => Ok(Some(default.clone()?.soft)),
    }
}

fn docker(image: &Image, starts: &Evidence<Starts>, default: &Evidence<Limits>) -> Memlock {
    let Some(daemon) = service(Service::Docker, starts, default)? else {
        return Ok(None);
    };
    let own = docker_default(image, &starts.as_ref()?.units)?;
    // With no default of its own, a container inherits from containerd, which starts it.
    let inherited = service(Service::Containerd, starts, default)?;
    Ok(own.or(inherited).or(Some(daemon)))
}

/// The default ulimit in daemon.json, or else on dockerd's command line.
fn docker_default(image: &Image, units: &Units) -> Memlock {
    let bytes = image.read(DOCKER_CONFIG, MAX_CONFIG)?.unwrap_or_default();
    let text = decode(&bytes);
    if !text.trim().is_empty() {
        let config: serde_json::Value =
            serde_json::from_str(&text).map_err(|error| Unreadable::new(DOCKER_CONFIG, error))?;
        let memlock = config["default-ulimits"]["memlock"].as_object();
        let mut limits = memlock.into_iter().flatten();
        if let Some((_, soft)) = limits.find(|(key, _)| key.eq_ignore_ascii_case("soft"))
            && let Some(bytes) = soft.as_i64()
        {
            return Ok(Some(docker_limit(bytes, DOCKER_CONFIG)));
        }
    }
    let unit = units.get(Service::Docker.name());
    let mut commands = unit.iter().flat_map(|unit| unit.commands());
    Ok(commands.find_map(|command| {
        let (_, limits) = command.value.split_once("memlock=")?;
        let soft = limits.split([':', ' ', '"']).next()?;
        Some(docker_limit(soft.parse().ok()?, &command.place))
    }))
}

fn docker_limit(bytes: i64, place: &str) -> MemlockLimit {
    let limit = u64::try_from(bytes).map_or(Limit::Unlimited, |bytes| Limit::Bytes(Size(bytes)));
    MemlockLimit::new(limit, Some(place))
}

/// What pam_limits gives a user whom no line names.
fn login(image: &Image, packages: Option<&Packages>, default: &Evidence<Limits>) -> Memlock {
    let mut limits = default.clone()?;
    let service = if image.exists("/etc/pam.d/sshd")? {
        "sshd"
    } else if image.exists("/etc/pam.d/login")? {
        "login"
    } else {
        return Ok(None);
    };
    let Some(line) = pam_limits(image, service, 0)? else {
        return Ok(Some(limits.soft));
    };
    // With set_all it starts from the limits of process 1. Debian and Ubuntu made that the default
    // until PAM 1.7.
    let pam = packages.and_then(|packages| packages.get("libpam-modules"));
    let copies_init =
        line.contains("set_all") || pam.is_some_and(|pam| natural(&pam.version, "1.7").is_lt());
    if copies_init && image.exists("/lib/systemd/systemd")? {
        limits = Limits::built_in(Limit::EighthOfMemory);
    }
    let directories = ["/etc/security/limits.d".into()];
    for (path, text) in with_drop_ins(image, "/etc/security/limits.conf", &directories)? {
        for (line, place) in lines(&path, &text) {
            apply_limits_conf(&mut limits, line, &place);
        }
    }
    limits.soft.limit = limits.soft.limit.min(limits.hard);
    Ok(Some(limits.soft))
}

fn apply_limits_conf(limits: &mut Limits, line: &str, place: &str) {
    let (line, _comment) = line.split_once('#').unwrap_or((line, ""));
    let line = line.to_ascii_lowercase();
    let Some(["*", kind, "memlock", value]) = line.split_whitespace().next_array() else {
        return;
    };
    let limit = match (value, value.parse::<u64>()) {
        ("unlimited" | "infinity" | "-1", _) => Limit::Unlimited,
        (_, Ok(kibibytes)) => Limit::Bytes(Size(kibibytes.saturating_mul(1024))),
        _ => return,
    };
    if matches!(kind, "soft" | "-") {
        limits.soft = MemlockLimit::new(limit, Some(place));
    }
    if matches!(kind, "hard" | "-") {
        limits.hard = limit;
    }
}

/// The line that puts pam_limits in a service's session.
fn pam_limits(image: &Image, service: &str, depth: usize) -> Evidence<Option<String>> {
    if depth > MAX_PAM_DEPTH {
        return Ok(None);
    }
    let path = format!("/etc/pam.d/{service}");
    let text = image
        .read_text_up_to(&path, MAX_CONFIG)?
        .unwrap_or_default();
    let mut includes = Vec::new();
    for (line, _) in lines(&path, &text) {
        match line.split_whitespace().collect_vec()[..] {
            ["@include", other, ..] => includes.push(other),
            ["session", "include" | "substack", other, ..] => includes.push(other),
            ["session" | "-session", ..] if line.contains("pam_limits.so") => {
                return Ok(Some(line.into()));
            }
            _ => {}
        }
    }
    for other in includes.into_iter().take(MAX_PAM_INCLUDES) {
        if let Some(line) = pam_limits(image, other, depth + 1)? {
            return Ok(Some(line));
        }
    }
    Ok(None)
}
