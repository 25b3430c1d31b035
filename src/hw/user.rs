//! Becoming another user, by the system's own name service.

use std::ffi::CString;
use std::io;

use super::Outcome;

/// Takes on a user's id and groups for good. The process must have one thread.
pub fn assume(name: &str) -> Outcome<()> {
    let unknown = || format!("there is no user {name}");
    let login = CString::new(name).map_err(|_| unknown())?;
    // SAFETY: the name ends in a NUL, and the entry is copied before any other lookup can overwrite it.
    let entry = unsafe { libc::getpwnam(login.as_ptr()).as_ref().map(|entry| (entry.pw_uid, entry.pw_gid)) };
    let (user, group) = entry.ok_or_else(unknown)?;
    if user == rustix::process::geteuid().as_raw() {
        return Ok(());
    }
    // SAFETY: the name ends in a NUL, and the other arguments are plain numbers.
    let changed =
        unsafe { libc::initgroups(login.as_ptr(), group) == 0 && libc::setgid(group) == 0 && libc::setuid(user) == 0 };
    changed.then_some(()).ok_or_else(|| format!("cannot become {name}: {}", io::Error::last_os_error()))
}
