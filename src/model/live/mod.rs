//! The running machine: what a profile asks of it, what was found on it, and what was measured.

pub mod floor;
pub mod hardware;
pub mod pci;
pub mod plan;
pub mod port;
pub mod spec;
pub mod test;
