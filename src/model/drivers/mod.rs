//! What an image's files say of its driver stack: modules, libraries and how it boots.

pub mod boot;
pub mod depmod;
pub mod dkms;
pub mod library;
pub mod link;
pub mod modprobe;
pub mod module;
pub mod soft_roce;
pub mod tree;
pub mod units;

use std::collections::BTreeMap;

use self::boot::{Autoload, BootFiles, Bootloader, Initramfs};
use self::depmod::Depmod;
use self::dkms::Dkms;
use self::library::{Cuda, Sharp, Verbs};
use self::modprobe::Modprobe;
use self::tree::ModuleTree;
use self::units::{MemlockLimit, Units};
use super::evidence::Evidence;

pub const GPU_MODULES: [&str; 2] = ["nvidia", "nvidia_uvm"];
pub const PEERMEM: &str = "nvidia_peermem";
pub const RDMA_MODULES: [&str; 4] = ["ib_core", "ib_uverbs", "ib_umad", "rdma_ucm"];
pub const PEER_MEMORY_API: [&str; 2] = ["ib_register_peer_memory_client", "ib_unregister_peer_memory_client"];

#[derive(Debug)]
pub struct Drivers {
    pub modprobe: Evidence<Modprobe>,
    pub depmod: Evidence<Depmod>,
    /// By release, for each kernel that has a directory of modules.
    pub trees: BTreeMap<String, Evidence<ModuleTree>>,
    pub dkms: Evidence<Vec<Dkms>>,
    pub bootloader: Evidence<Option<Bootloader>>,
    /// The target kernel's, as is the initramfs.
    pub boot_files: Evidence<BootFiles>,
    pub initramfs: Evidence<Option<Initramfs>>,
    pub autoload: Evidence<Vec<Autoload>>,
    pub units: Evidence<Units>,
    pub memlock: Vec<(&'static str, Evidence<Option<MemlockLimit>>)>,
    pub verbs: Evidence<Option<Verbs>>,
    pub cuda: Cuda,
    pub sharp: Evidence<Sharp>,
    /// Read only where the profile's NIC driver is rxe.
    pub soft_roce: Evidence<soft_roce::SoftRoce>,
}

/// The modules behind a verbs provider, the one that registers memory last.
pub fn nic_modules(driver: &str) -> Vec<String> {
    match driver {
        "mlx4" | "mlx5" => vec![format!("{driver}_core"), format!("{driver}_ib")],
        "rxe" => vec!["rdma_rxe".into()],
        "mana" => vec!["mana_ib".into()],
        other => vec![module::canonical(other)],
    }
}

/// Every module that a GPU RDMA workload loads.
pub fn stack_modules(nic_driver: &str) -> Vec<String> {
    let named = GPU_MODULES.into_iter().chain([PEERMEM]).chain(RDMA_MODULES);
    named.map(String::from).chain(nic_modules(nic_driver)).collect()
}

/// Whether a module, by its canonical name, belongs to the GPU or RDMA stack.
pub fn is_stack_module(name: &str) -> bool {
    ["nvidia", "mlx", "ib_", "iw_cm", "rdma_"].iter().any(|prefix| name.starts_with(prefix))
}
