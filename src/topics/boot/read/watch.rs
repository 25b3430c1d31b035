//! Runs the guest until it has answered, or until it is clear that it will not.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use rustix::io::{FdFlags, fcntl_setfd};

use super::machine::{Bus, Machine};
use super::mailbox::Mailbox;
use super::nbd;
use super::qemu::{Qemu, TICK};
use crate::base::progress::Progress;
use crate::image::disk::device::Shared;
use crate::topics::boot::facts::signs::{self, Cause};
use crate::topics::boot::facts::{Answers, Ending};

/// For the lines that follow a sign, which often say most.
const LAST_WORDS: Duration = Duration::from_secs(2);
const ATTEMPTS: usize = 3;

pub struct Guest {
    pub machine: Machine,
    pub bus: Bus,
    pub disk: Shared,
    pub mailbox: Mailbox,
    /// For the boot, and then again for what is tried after it.
    pub timeout: Duration,
}

pub struct Outcome {
    pub ending: Ending,
    pub last_lines: Vec<String>,
    pub answers: Answers,
}

impl Guest {
    /// An error is the host's fault, and says nothing of the image.
    pub fn run(&mut self, log: Option<&File>) -> io::Result<Outcome> {
        for _ in 0..ATTEMPTS {
            let outcome = self.run_once(log.map(File::try_clone).transpose()?)?;
            match outcome.ending {
                Ending::Stopped(Cause::Kvm) if self.machine.has_kvm => self.machine.has_kvm = false,
                Ending::Stopped(Cause::Starved) => {}
                _ => return Ok(outcome),
            }
            self.mailbox.clear()?;
        }
        Err(io::Error::other(Cause::Starved.to_string()))
    }

    fn run_once(&self, log: Option<File>) -> io::Result<Outcome> {
        let (ours, theirs) = UnixStream::pair()?;
        for inherited in [theirs.as_fd(), self.mailbox.file.as_fd()] {
            fcntl_setfd(inherited, FdFlags::empty())?;
        }
        let mailbox = self.mailbox.file.as_raw_fd();
        let disks = self.bus.disks(theirs.as_raw_fd(), mailbox);
        let mut qemu = Qemu::start(&self.machine, disks, log)?;
        drop(theirs);
        let disk = self.disk.clone();
        let server = thread::spawn(move || nbd::serve(disk.as_ref(), ours));

        let ending = self.watch(&mut qemu, || server.is_finished())?;
        let last_lines = signs::last_lines(&qemu.screen());
        let failure = qemu.ending.filter(|ending| !ending.is_success());
        drop(qemu);
        if let Ok(Err(error)) = server.join() {
            return Err(error);
        }
        if let Some(failure) = failure {
            let last = last_lines.last().map_or("", String::as_str);
            return Err(io::Error::other(format!("QEMU {failure}: {last}")));
        }
        Ok(Outcome {
            ending,
            last_lines,
            answers: self.mailbox.answers()?,
        })
    }

    fn watch(&self, qemu: &mut Qemu, has_lost_disk: impl Fn() -> bool) -> io::Result<Ending> {
        let mut progress = Progress::time("booting");
        let mut since = Instant::now();
        let mut step = None;
        let mut searched = 0;
        loop {
            qemu.listen(TICK)?;
            let answers = self.mailbox.answers()?;
            if answers.has_ended {
                return Ok(Ending::Answered);
            }
            if qemu.printed() > searched && stopped(qemu, &answers).is_some() {
                qemu.listen(LAST_WORDS)?;
                if let Some(cause) = stopped(qemu, &answers) {
                    return Ok(Ending::Stopped(cause));
                }
            }
            searched = qemu.printed();
            if qemu.ending.is_some() || has_lost_disk() {
                qemu.listen(LAST_WORDS)?;
                return Ok(Ending::PoweredOff);
            }
            if qemu.is_flooded() {
                return Ok(Ending::Flooded);
            }
            if answers.step.is_some() && answers.step != step {
                if step.is_none() {
                    since = Instant::now();
                }
                step = answers.step;
                progress = Progress::time(step.as_deref().unwrap_or_default());
            }
            if since.elapsed() > self.timeout {
                return Ok(Ending::TimedOut(self.timeout));
            }
            progress.advance(TICK.as_millis() as u64);
        }
    }
}

/// Once imgvet runs in the guest, the bootloader and the root are behind it, and it sees an
/// emergency for itself.
fn stopped(qemu: &Qemu, answers: &Answers) -> Option<Cause> {
    let cause = signs::cause(&qemu.screen())?;
    (answers.kernel.is_none() || matches!(cause, Cause::Panic | Cause::Kvm)).then_some(cause)
}
