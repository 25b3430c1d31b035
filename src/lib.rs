//! imgvet says whether a GPU VM image will really do RDMA. Data flows one way: observe, judge, render.
//!
//! The product is the command. This library exists so that fuzzing can reach the parsers, and has no API.
#![doc(hidden)]

mod check;
mod cli;
mod collect;
#[cfg(any(test, fuzzing))]
pub mod fuzzing;
mod hw;
mod image;
mod interrupt;
mod model;
mod net;
mod online;
mod probe;
mod report;

pub use cli::main;
