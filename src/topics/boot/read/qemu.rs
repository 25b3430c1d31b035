//! QEMU as a process that cannot outlive imgvet, and its console.

use std::convert::Infallible;
use std::env;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, parent_id};
use std::process::{self, Command, ExitCode};
use std::time::{Duration, Instant};

use rustix::process::{
    Resource, Rlimit, Signal, getrlimit, set_parent_process_death_signal, setrlimit,
};

use super::machine::Machine;
use crate::base::child::{self, Child};
use crate::topics::boot::facts::signs::{self, Cause};

pub const SUBCOMMAND: &str = "--internal-qemu";
pub const MAX_CONSOLE: usize = 16 << 20;
/// Bounds what a guest can write to its overlay.
const MAX_FILE: u64 = 8 << 30;
/// How much of the console's end is searched for signs.
const WINDOW: usize = 32 << 10;
const KVM_PROBE_TIMEOUT: Duration = Duration::from_secs(10);
pub const TICK: Duration = Duration::from_millis(250);

pub struct Qemu {
    child: Child,
    /// With QEMU's own messages.
    console: Vec<u8>,
    log: Option<File>,
    pub ending: Option<child::Ending>,
}

impl Qemu {
    pub fn start(machine: &Machine, disks: Vec<String>, log: Option<File>) -> io::Result<Self> {
        let parent = process::id().to_string();
        let mut arguments = vec![SUBCOMMAND.into(), parent.into(), machine.qemu.clone()];
        arguments.extend(machine.arguments().into_iter().chain(disks).map(Into::into));
        log::debug!("{arguments:?}");
        let command = duct::cmd("/proc/self/exe", arguments).stderr_to_stdout();
        Ok(Self {
            child: Child::start("QEMU", &command, Duration::MAX)?,
            console: Vec::new(),
            log,
            ending: None,
        })
    }

    /// Takes in the console for this long, or until QEMU ends or the console is over its limit.
    pub fn listen(&mut self, time: Duration) -> io::Result<()> {
        let deadline = Instant::now() + time;
        let start = self.console.len();
        let mut buffer = [0; 4096];
        while self.ending.is_none()
            && !self.is_flooded()
            && let Some(rest) = deadline.checked_duration_since(Instant::now())
        {
            match self.child.read_within(&mut buffer, rest)? {
                Some(0) => self.ending = Some(self.child.output(0)?.1),
                Some(length) => self.console.extend(&buffer[..length]),
                None => {}
            }
        }
        match &mut self.log {
            Some(log) => log.write_all(&self.console[start..]),
            None => Ok(()),
        }
    }

    pub fn is_flooded(&self) -> bool {
        self.console.len() > MAX_CONSOLE
    }

    pub fn printed(&self) -> usize {
        self.console.len()
    }

    /// The end of the console, as plain text.
    pub fn screen(&self) -> String {
        signs::plain(&self.console[self.console.len().saturating_sub(WINDOW)..])
    }
}

/// /dev/kvm may open where no guest can run, so the firmware is given a run with no disk.
pub fn kvm_works(machine: &Machine) -> bool {
    let is_allowed = env::var_os("IMGVET_KVM").is_none_or(|value| value != "0");
    let probe = machine.kvm_probe();
    is_allowed && probe.is_some_and(|probe| firmware_runs(&probe).unwrap_or(false))
}

fn firmware_runs(machine: &Machine) -> io::Result<bool> {
    let mut qemu = Qemu::start(machine, Vec::new(), None)?;
    let started = Instant::now();
    while qemu.ending.is_none() && started.elapsed() < KVM_PROBE_TIMEOUT {
        qemu.listen(TICK)?;
        if let Some(cause) = signs::cause(&qemu.screen()) {
            return Ok(cause == Cause::NoBootloader);
        }
    }
    Ok(false)
}

/// In the child, whose arguments are its parent's id and QEMU's command line.
pub fn main() -> ExitCode {
    let Err(error) = become_qemu();
    eprintln!("{error}");
    ExitCode::FAILURE
}

fn become_qemu() -> io::Result<Infallible> {
    let arguments = Vec::from_iter(env::args_os().skip(2));
    let [parent, program, arguments @ ..] = &arguments[..] else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    // The kernel sends this however the parent ends, unless it has ended already.
    set_parent_process_death_signal(Some(Signal::KILL))?;
    if *parent != *parent_id().to_string() {
        return Err(io::Error::other("imgvet has ended"));
    }
    let current = getrlimit(Resource::Fsize).current;
    let limit = Some(current.map_or(MAX_FILE, |current| current.min(MAX_FILE)));
    let (current, maximum) = (limit, limit);
    setrlimit(Resource::Fsize, Rlimit { current, maximum })?;
    Err(Command::new(program).args(arguments).exec())
}
