//! `imgvet check --boot`, on real disks in QEMU.

mod agreement;
mod disk;
mod failures;
mod host;
mod hypervisor;
mod passes;
#[path = "../support/mod.rs"]
pub mod support;
