//! `imgvet report`

use std::path::PathBuf;
use std::process::ExitCode;

use super::input;
use super::output::Output;
use crate::model::fleet::{self, Fleet};
use crate::model::saved::{self, Saved};
use crate::model::text::decode;
use crate::report::{Render, Reopened};

#[derive(clap::Args)]
pub struct Arguments {
    /// A saved JSON report
    file: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub fn run(arguments: &Arguments) -> miette::Result<ExitCode> {
    arguments.output.validate()?;
    let (name, bytes) =
        (arguments.file.display().to_string(), input::read("report", &arguments.file, saved::MAX_BYTES)?);
    let text = decode(&bytes);
    let saved = Saved::new(&name, &text)?;
    let known: Box<dyn Render> = match saved.kind() {
        Some(fleet::KIND) => Box::new(Fleet::open(&saved)?),
        _ => Box::new(saved.report()?),
    };
    arguments.output.deliver(&Reopened { known, whole: saved.whole()? })
}
