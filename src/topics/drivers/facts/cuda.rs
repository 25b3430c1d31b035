//! Which release of CUDA came with which branch of the driver, by the table of driver versions in
//! the toolkit's release notes. 12.7 had no toolkit, and is only what driver 565 reports.

use crate::base::version::major;

#[rustfmt::skip]
pub const RELEASES: &[(&str, u32)] = &[
    ("9.0", 384), ("9.1", 390), ("9.2", 396),
    ("10.0", 410), ("10.1", 418), ("10.2", 440),
    ("11.0", 450), ("11.1", 455), ("11.2", 460), ("11.3", 465), ("11.4", 470), ("11.5", 495),
    ("11.6", 510), ("11.7", 515), ("11.8", 520),
    ("12.0", 525), ("12.1", 530), ("12.2", 535), ("12.3", 545), ("12.4", 550), ("12.5", 555),
    ("12.6", 560), ("12.7", 565), ("12.8", 570), ("12.9", 575),
    ("13.0", 580), ("13.1", 590), ("13.2", 595), ("13.3", 610),
];

/// Any minor version runs on the branch that its major version came with.
pub fn least_branch(cuda: &str) -> Option<u32> {
    let (_, branch) = RELEASES.iter().find(|row| major(row.0) == major(cuda))?;
    Some(*branch)
}

/// The least and the greatest version of CUDA that a branch may be of. They differ only for a
/// branch outside the table.
pub fn of_branch(branch: u32) -> [&'static str; 2] {
    let least = RELEASES.iter().rfind(|row| row.1 <= branch);
    let greatest = RELEASES.iter().find(|row| row.1 >= branch);
    [
        least.map_or("0", |row| row.0),
        greatest.map_or("999", |row| row.0),
    ]
}
