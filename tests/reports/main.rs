//! The report formats, saved reports, comparisons, benchmark logs and `capture`.

#[path = "../support/mod.rs"]
pub mod support;

mod fixture;
mod formats;
mod saved;
mod schemas;
