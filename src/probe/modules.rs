//! The loaded RDMA and NVIDIA modules, and the files that would be loaded in their place today.

use std::collections::BTreeMap;

use object::Object;

use super::system::System;
use crate::image::decompress;
use crate::model::evidence::{Evidence, Unreadable};
use crate::model::live::hardware::{LoadedModule, ModuleFile};
use crate::model::text::{file_name, glob};

const OF_INTEREST: [&str; 7] = ["nvidia", "nvidia_peermem", "nvidia_uvm", "nv_peer_mem", "ib_*", "mlx*", "rdma_*"];
const MAX_MODULE: u64 = 512 << 20;
/// An ELF note's three lengths, and the name `GNU`.
const NOTE_HEADER: usize = 16;

pub fn read(system: &System, kernel: &str) -> Evidence<Vec<LoadedModule>> {
    let files = index(system, kernel);
    let mut modules = Vec::new();
    for name in system.files.list("/sys/module")? {
        let directory = format!("/sys/module/{name}");
        // A built-in module has no state.
        if OF_INTEREST.iter().any(|pattern| glob(pattern, &name))
            && system.files.exists(&format!("{directory}/initstate"))?
        {
            let note = system.files.read(&format!("{directory}/notes/.note.gnu.build-id"), 4096).ok().flatten();
            let file = files
                .as_ref()
                .map_err(Clone::clone)
                .and_then(|files| files.get(&name).map(|path| describe(system, path)).transpose());
            modules.push(LoadedModule {
                version: system.text(&format!("{directory}/version")),
                build_id: note.and_then(|note| Some(note.get(NOTE_HEADER..)?.to_vec())),
                file,
                name,
            });
        }
    }
    Ok(modules)
}

/// The file that modules.dep gives for each name.
fn index(system: &System, kernel: &str) -> Evidence<BTreeMap<String, String>> {
    let text = system.files.read_text(&format!("/lib/modules/{kernel}/modules.dep"))?.unwrap_or_default();
    let entry = |line: &str| {
        let path = line.split_once(':')?.0;
        // Debian calls NVIDIA's files nvidia-current-open-uvm.ko and the like.
        let name = file_name(path).split_once(".ko")?.0.replace('-', "_").replace("_current", "").replace("_open", "");
        Some((name, if path.starts_with('/') { path.into() } else { format!("/lib/modules/{kernel}/{path}") }))
    };
    Ok(text.lines().filter_map(entry).collect())
}

fn describe(system: &System, path: &str) -> Evidence<ModuleFile> {
    let bytes = system.files.read(path, MAX_MODULE)?.ok_or_else(|| Unreadable::new(path, "it is missing"))?;
    let bytes = decompress::bytes(bytes, MAX_MODULE).map_err(|error| Unreadable::new(path, error))?;
    let build_id =
        object::File::parse(&*bytes).and_then(|file| file.build_id()).map_err(|error| Unreadable::new(path, error))?;
    Ok(ModuleFile { path: path.into(), build_id: build_id.map(Vec::from) })
}
