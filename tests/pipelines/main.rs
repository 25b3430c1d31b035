//! Profiles, fleets, Packer, Slurm and the released packages.

#[path = "../support/mod.rs"]
pub mod support;

#[path = "../live/machine.rs"]
pub mod machine;

mod examples;
mod fleet;
mod packer;
mod profiles;
mod release;
mod slurm;
mod soft_roce;
mod tcpx;
mod workspace;
