//! The manual's commands, and what every later release must still accept. Add to `schema-1/`; never
//! change it.

#[path = "../support/mod.rs"]
pub mod support;

mod commands;
mod layers;
mod listing;
mod pages;
mod reader;
mod released;
mod saved;

fn stored(name: &str) -> String {
    format!(
        "{}/tests/manual/schema-1/{name}",
        env!("CARGO_MANIFEST_DIR")
    )
}
