//! Renders reports. Text from an image, a BOM or a log stays text in every format.

mod text;

use crate::model::report::{Report, Verdict};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    #[default]
    Text,
    Json,
}

impl Format {
    pub const EXTENSIONS: &[(&str, Self)] = &[("txt", Self::Text), ("log", Self::Text), ("json", Self::Json)];
}

/// What a command prints.
pub trait Render {
    /// `Format::Text` may hold colour, which the writer strips where it is not wanted, and ends in the verdict line.
    fn render(&self, format: Format, verbose: bool) -> String;
    fn verdict(&self) -> Verdict;
    fn verdict_line(&self) -> String;
}

impl Render for Report {
    fn render(&self, format: Format, verbose: bool) -> String {
        match format {
            Format::Text => text::render(self, verbose),
            Format::Json => json(self),
        }
    }

    fn verdict(&self) -> Verdict {
        self.verdict
    }

    fn verdict_line(&self) -> String {
        Report::verdict_line(self)
    }
}

pub fn json(value: &impl serde::Serialize) -> String {
    // Only a map whose keys are not strings can fail, and the model has none.
    serde_json::to_string_pretty(value).expect("the model serialises") + "\n"
}
