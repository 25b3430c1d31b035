//! What every other folder builds on: evidence, units, text, versions, HTTP.

pub mod budget;
pub mod child;
pub mod console;
pub mod document;
mod evidence;
pub mod globs;
pub mod hostlist;
pub mod http;
pub mod input;
pub mod progress;
pub mod stream;
pub mod sync;
pub mod text;
pub mod units;
pub mod url;
pub mod version;

pub use self::evidence::{Evidence, Unreadable, not_collected, unsupported};

/// The architecture that imgvet was built for, as `uname -m` names it.
pub const OWN_ARCH: &str = std::env::consts::ARCH;
