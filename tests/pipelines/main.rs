//! Profiles, fleets, Packer, Slurm and the released packages.

#[path = "../support/mod.rs"]
pub mod support;

mod examples;
mod fleet;
mod packer;
mod release;
mod slurm;
mod soft_roce;
mod tcpx;
mod workspace;
