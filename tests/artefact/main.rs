//! Targets other than a Debian root: disks, URLs, lists of packages and RPM images.

#[path = "../support/mod.rs"]
pub mod support;

#[path = "../apt/gpg.rs"]
#[allow(dead_code, reason = "the apt tests use the rest")]
mod gpg;
#[path = "../apt/server.rs"]
#[allow(dead_code, reason = "the apt tests use the rest")]
mod repository_server;

mod azure;
mod containers;
mod damage;
mod http;
mod layouts;
mod listings;
mod make;
mod rpm;
mod server;
