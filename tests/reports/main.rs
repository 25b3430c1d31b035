//! The report formats, saved reports, comparisons, benchmark logs and `capture`.

#[path = "../support/mod.rs"]
pub mod support;

mod bench_logs;
mod browser;
mod capture;
mod compare;
mod compare_images;
mod compare_sides;
mod delivery;
mod fixture;
mod formats;
mod glance;
mod log_evidence;
mod nccl;
mod nccl_log;
mod nccl_program;
mod saved;
mod schemas;
mod snapshots;
mod stress;
mod variants;
