//! The command line, BOMs and the image stage.

#[path = "../support/mod.rs"]
pub mod support;

mod packages;
