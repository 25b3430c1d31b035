//! Plain data and pure functions on it. Nothing here does I/O.

pub mod agentbaker;
pub mod bom;
pub mod capability;
pub mod disk;
pub mod document;
pub mod evidence;
pub mod facts;
pub mod finding;
pub mod fleet;
pub mod inventory;
pub mod kernel;
pub mod listing;
pub mod measurement;
pub mod os;
pub mod packages;
pub mod policy;
pub mod profile;
pub mod quantity;
pub mod report;
pub mod requirement;
pub mod saved;
pub mod slurm;
pub mod target_kernel;
pub mod text;
pub mod version;
