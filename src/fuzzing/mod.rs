//! The parsers as functions of bytes, for `scripts/fuzz` and for a seeded test of the same.

mod root;

use std::io::Read;
use std::sync::Arc;

use clap::ValueEnum;

use crate::collect::drivers::{cache, grub, index, initramfs, loader, module};
use crate::collect::openpgp::Keyring;
use crate::collect::{apt, rpm};
use crate::image::disk;
use crate::model::bom::Bom;
use crate::model::listing::Listing;
use crate::model::logs::Logs;
use crate::model::profile::Profile;
use crate::model::report::Report;
use crate::model::rpm::Manager;
use crate::model::saved::Saved;
use crate::model::text::decode;
use crate::model::{nccl_env, slurm, waiver};
use crate::report::{Format, Render};

/// Says whether it accepted the input. None may panic, hang or exhaust memory.
pub type Parser = fn(&[u8]) -> bool;

/// Each has its samples in the directory of its name under `tests/fuzz/seeds`.
pub const PARSERS: &[(&str, Parser)] = &[
    ("disk", disk),
    ("document", document),
    ("grub", |bytes| grub::run(&decode(bytes), &Default::default(), &[]).is_ok()),
    ("initramfs", |bytes| initramfs::parse("initrd", "6.1", bytes).is_ok()),
    ("library", |bytes| loader::parse(bytes).is_ok() | cache::parse(bytes).is_ok()),
    ("listing", |bytes| Listing::parse("list", &decode(bytes)).is_ok()),
    ("log", log),
    ("module", |bytes| module::parse("a.ko", bytes).is_ok() | index::parse(bytes).is_ok()),
    ("openpgp", |bytes| Keyring::parse(bytes).is_ok() | apt::release::clearsigned(String::new(), bytes, &[]).is_ok()),
    ("report", |bytes| Saved::new("report", &decode(bytes)).and_then(|it| it.report()).map(|it| render(&it)).is_ok()),
    ("root", root::judge),
    ("rpm", rpm),
];

fn disk(bytes: &[u8]) -> bool {
    let Ok((_, image)) = disk::open(&(Arc::new(bytes.to_vec()) as _), Some("1")) else { return false };
    for name in image.list("/").unwrap_or_default().iter().take(20) {
        _ = image.list(name);
        if let Ok(Some(file)) = image.open(name) {
            _ = file.take(1 << 16).read_to_end(&mut Vec::new());
        }
    }
    true
}

fn document(bytes: &[u8]) -> bool {
    _ = slurm::hostlist::expand(&decode(bytes));
    let outcomes = [
        Bom::parse("file", bytes).map(drop),
        Profile::parse("file", bytes).map(drop),
        waiver::parse("file", bytes).map(drop),
        nccl_env::parse("file", bytes).map(drop),
    ];
    // Drawing a diagnostic uses its span.
    outcomes
        .iter()
        .filter_map(|outcome| outcome.as_ref().err())
        .map(|error| format!("{error:?}"))
        .collect::<Vec<_>>()
        .len()
        < 4
}

fn log(bytes: &[u8]) -> bool {
    let mut logs = Logs::default();
    let is_read = logs.add("log", &decode(bytes)).is_ok_and(|known| known);
    logs.nccl.iter().for_each(|run| _ = run.measurements());
    is_read
}

fn rpm(bytes: &[u8]) -> bool {
    _ = rpm::metadata::mirrors(bytes);
    _ = rpm::metadata::offers(bytes, &[&b"kernel"[..]].into());
    _ = rpm::ini::parse(&decode(bytes), Manager::Tdnf);
    rpm::header::Header::parse(bytes).is_some()
        | rpm::metadata::primary_of(bytes).is_ok()
        | rpm::ini::parse(&decode(bytes), Manager::Dnf).is_ok()
}

fn render(report: &Report) {
    for format in Format::value_variants() {
        let page = report.render(*format, true);
        assert!(!page.contains("<script") || !matches!(format, Format::Html | Format::Junit), "markup got through");
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    fn mangle(sample: &[u8], random: &mut fastrand::Rng) -> Vec<u8> {
        const PIECES: [&[u8]; 8] =
            [b"\n", b" ", b"\"", b"\xff\xff\xff\xff", b"\0\0\0\0", b"\xc3\xa9", b"99999999999999999999", b"<script>"];
        let mut bytes = sample.to_vec();
        for _ in 0..random.u8(1..5) {
            let (at, piece) = (random.usize(..=bytes.len()), PIECES[random.usize(..PIECES.len())]);
            let end = bytes.len().min(at + piece.len());
            match random.u8(..10) {
                0 => bytes.truncate(at),
                1 => drop(bytes.drain(at..end)),
                2 | 3 => drop(bytes.splice(at..at, piece.iter().copied())),
                4..=6 => bytes[at..end].copy_from_slice(&piece[..end - at]),
                _ => bytes[at..end].iter_mut().take(1).for_each(|byte| *byte = random.u8(..)),
            }
        }
        bytes
    }

    #[test]
    fn each_parser_takes_its_samples_and_survives_their_damage() {
        let mut random = fastrand::Rng::with_seed(9);
        for (name, parser) in PARSERS {
            let mut refused = 0;
            for entry in fs::read_dir(format!("{}/tests/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap() {
                let path = entry.unwrap().path();
                let sample = fs::read(&path).unwrap();
                // What the fuzzer once found need not be valid, nor need a bare container with no root in it.
                assert!(
                    parser(&sample) || ["found-", "bare-"].iter().any(|it| path.to_string_lossy().contains(it)),
                    "{}",
                    path.display()
                );
                refused += (0..150).filter(|_| !parser(&mangle(&sample, &mut random))).count();
            }
            assert!(refused > 0, "{name} refuses nothing");
        }
    }
}
