//! The parsers as functions of bytes, for `scripts/fuzz` and for a seeded test of the same.

mod apt;
mod report;
mod root;
#[cfg(test)]
mod seeded;

use std::io::Read;
use std::sync::Arc;

use crate::collect::apt::release;
use crate::collect::drivers::{cache, grub, index, initramfs, loader, module};
use crate::collect::openpgp::Keyring;
use crate::collect::rpm;
use crate::image::disk;
use crate::model::bom::Bom;
use crate::model::listing::Listing;
use crate::model::logs::Logs;
use crate::model::profile::Profile;
use crate::model::rpm::Manager;
use crate::model::text::decode;
use crate::model::{nccl_env, slurm, waiver};

/// Says whether it accepted the input. None may panic, hang or exhaust memory.
pub type Parser = fn(&[u8]) -> bool;

/// Each has its samples in the directory of its name under `tests/fuzz/seeds`.
pub const PARSERS: &[(&str, Parser)] = &[
    ("apt", apt::any),
    ("disk", disk),
    ("document", document),
    ("grub", |bytes| grub::run(&decode(bytes), &Default::default(), &[]).is_ok()),
    ("initramfs", |bytes| initramfs::parse("initrd", "6.1", bytes).is_ok()),
    ("library", |bytes| loader::parse(bytes).is_ok() | cache::parse(bytes).is_ok()),
    ("listing", |bytes| Listing::parse("list", &decode(bytes)).is_ok()),
    ("log", log),
    ("module", |bytes| module::parse("a.ko", bytes).is_ok() | index::parse(bytes).is_ok()),
    ("openpgp", |bytes| Keyring::parse(bytes).is_ok() | release::clearsigned(String::new(), bytes, &[]).is_ok()),
    ("report", report::reopen),
    ("root", root::judge),
    ("rpm", rpm),
];

fn disk(bytes: &[u8]) -> bool {
    _ = disk::fstab::parse(&decode(bytes)).iter().filter_map(|it| disk::fstab::Selector::parse(&it.source)).count();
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
    outcomes.iter().filter_map(|outcome| outcome.as_ref().err()).for_each(|error| _ = format!("{error:?}"));
    outcomes.iter().any(Result::is_ok)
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
