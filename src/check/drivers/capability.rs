//! `capability.*`: each part of each capability, read from symbols and judged apart.

use super::scope::{Scope, on_target};
use super::{nvidia, peermem, verbs};
use crate::check::{Check, Context, Outcome};
use crate::model::capability::{Capability, State};
use crate::model::drivers::library::Library;
use crate::model::drivers::module::Module;
use crate::model::drivers::{PEERMEM, nic_modules};
use crate::model::evidence::Unreadable;
use crate::model::facts::Need;
use crate::model::finding::{Finding, Status};
use crate::model::report::Stage;
use crate::model::text::list;
use crate::model::version::major;

pub const CHECKS: &[Check] = &[
    Check {
        id: "capability.peermem",
        stage: Stage::Image,
        needs: &[Need::Drivers],
        summary: "GPUDirect RDMA through nvidia-peermem has all its parts",
        why: "`kernel`: the RDMA modules load, and something exports the peer-memory API. `verbs`: libibverbs and \
              the NIC's provider load. `gpu`: the real nvidia-peermem loads. For every capability, a missing part \
              fails if the capability is required and is skipped otherwise.",
        remedy: "install OFED, or a kernel with the peer-memory API, and then the GPU driver",
        run: |context| {
            parts(
                context,
                Capability::Peermem,
                &[("kernel", peermem_kernel), ("verbs", any_verbs), ("gpu", peermem_gpu)],
            )
        },
    },
    Check {
        id: "capability.dmabuf",
        stage: Stage::Image,
        needs: &[Need::Drivers],
        summary: "GPUDirect RDMA through dma-buf has all its parts",
        why: "`kernel`: the NIC's driver imports dma-buf registration, and for mlx5 on-demand paging too. `verbs`: \
              libibverbs has ibv_reg_dmabuf_mr. `gpu`: the NVIDIA module is the open one, and libcuda has \
              cuMemGetHandleForAddressRange.",
        remedy: "use Linux 5.12, rdma-core 34 and the open NVIDIA driver 515, or newer",
        run: |context| {
            parts(
                context,
                Capability::Dmabuf,
                &[("kernel", dmabuf_kernel), ("verbs", dmabuf_verbs), ("gpu", dmabuf_gpu)],
            )
        },
    },
    Check {
        id: "capability.data_direct",
        stage: Stage::Image,
        needs: &[Need::Drivers],
        summary: "ConnectX-8's direct path to the GPU has all its parts",
        why: "`kernel`: mlx5_ib or mlx5_core holds the data_direct driver. `verbs`: libmlx5 has \
              mlx5dv_reg_dmabuf_mr and mlx5dv_get_data_direct_sysfs_path. `gpu`: dma-buf works, on driver 570 or \
              newer for its PCIe mapping. Where a part is missing NCCL takes the slower path without a word.",
        remedy: "use Linux 6.12, rdma-core 54 and the open NVIDIA driver 570, or newer; or DOCA-OFED for the first two",
        run: |context| {
            parts(
                context,
                Capability::DataDirect,
                &[("kernel", direct_kernel), ("verbs", direct_verbs), ("gpu", direct_gpu)],
            )
        },
    },
    Check {
        id: "capability.sharp",
        stage: Stage::Image,
        needs: &[Need::Drivers],
        summary: "SHARP's library is there, with a NCCL plugin that is linked to it",
        why: "`library`: libsharp_coll loads. `plugin`: a libnccl-net.so needs it and loads; the plugin also builds \
              without SHARP. Both are looked for on the loader's path and where DOCA and HPC-X install them. The \
              fabric's side cannot be seen in an image.",
        remedy: "install HPC-X, or SHARP from DOCA and nccl-rdma-sharp-plugins built --with-sharp",
        run: |context| parts(context, Capability::Sharp, &[("library", sharp_library), ("plugin", sharp_plugin)]),
    },
    Check {
        id: "kernel.config",
        stage: Stage::Image,
        needs: &[Need::Drivers],
        summary: "A kernel that must do dma-buf has the options that are recommended for it",
        why: "CONFIG_PCI_P2PDMA and CONFIG_DMABUF_MOVE_NOTIFY are often recommended for GPUDirect through dma-buf. \
              That they are needed is not established, so lacking one is only a warning.",
        remedy: "measure dma-buf on the real machine, or use a kernel with those options",
        run: |context| on_target(context, config),
    },
];

/// Why a part is not known to be there.
enum Lack {
    Missing(Box<Finding>),
    Unreadable(Unreadable),
    NoKernel,
}

/// What shows that the part is there, and the file that does.
type Part = Result<(String, String), Lack>;
type Judge = fn(&Context) -> Part;

impl From<Finding> for Lack {
    fn from(finding: Finding) -> Self {
        Self::Missing(finding.into())
    }
}

impl From<Unreadable> for Lack {
    fn from(cause: Unreadable) -> Self {
        Self::Unreadable(cause)
    }
}

impl From<&Unreadable> for Lack {
    fn from(cause: &Unreadable) -> Self {
        cause.clone().into()
    }
}

fn missing(message: impl std::fmt::Display) -> Finding {
    Finding::fail("", message)
}

fn parts(context: &Context, capability: Capability, parts: &[(&str, Judge)]) -> Outcome {
    let required = context.requires(capability);
    let judge = |(subject, judge): &(&str, Judge)| {
        let (finding, state) = match judge(context) {
            Ok((message, path)) => (Finding::pass("", message).evidence(path), State::Present),
            Err(Lack::Missing(finding)) if required => (*finding, State::Absent),
            Err(Lack::Missing(finding)) => (Finding { status: Status::Skip, fix: None, ..*finding }, State::Absent),
            Err(Lack::Unreadable(cause)) if required => (Finding::unreadable("", &cause), State::Unknown),
            Err(Lack::Unreadable(cause)) => {
                (Finding { status: Status::Warn, ..Finding::unreadable("", &cause) }, State::Unknown)
            }
            Err(Lack::NoKernel) => {
                let finding = Finding::new(
                    if required { Status::Unknown } else { Status::Skip },
                    "",
                    "there is no kernel to show it",
                );
                let finding = if required { finding.fix("check the whole image, with its kernel") } else { finding };
                (finding.follows("kernel.target", "*").follows("kernel.files", "*"), State::Unknown)
            }
        };
        Finding { subject: subject.to_string(), ..finding.shows(capability, state) }
    };
    Ok(parts.iter().map(judge).collect())
}

fn scope<'a>(context: &'a Context<'a>) -> Result<Scope<'a>, Lack> {
    Scope::target(context)?.ok_or(Lack::NoKernel)
}

/// The module that registers the NIC's memory, once it and ib_uverbs are known to load.
fn nic<'a>(scope: &Scope<'a>) -> Result<Option<&'a Module>, Lack> {
    scope.load("ib_uverbs")??;
    let names = nic_modules(scope.context.policy.profile.nic_driver());
    Ok(scope.load(names.last().map_or("", String::as_str))??)
}

/// Where the NIC's driver is built in, only what vmlinux exports can speak for it.
fn uses(scope: &Scope, nic: Option<&Module>, prefix: &str) -> Result<(bool, String), Lack> {
    if let Some(module) = nic {
        return Ok((module.imports.keys().any(|symbol| symbol.starts_with(prefix)), module.path.clone()));
    }
    let absent = || {
        Unreadable::new(
            scope.tree.absolute("build/Module.symvers"),
            "the NIC's driver is built in, and this is not there",
        )
    };
    let table = scope.tree.symbols.as_ref()?.as_ref().ok_or_else(absent)?;
    Ok((table.exports.keys().any(|symbol| symbol.starts_with(prefix)), table.path.clone()))
}

fn peermem_kernel(context: &Context) -> Part {
    let scope = scope(context)?;
    nic(&scope)?;
    let absent = missing("no RDMA module exports the peer-memory API")
        .evidence_from(scope.module("ib_uverbs")?.map(|module| &module.path))
        .follows("peermem.build", &scope.tree.release)
        .follows("modules.link", PEERMEM);
    Ok(("the peer-memory API is exported".into(), scope.peer_memory_exporter()?.ok_or(absent)?.into()))
}

fn any_verbs(context: &Context) -> Part {
    let verbs = verbs::working(context)?.map_err(|finding| finding.follows("rdma.provider", "*"))?;
    Ok(("libibverbs and the NIC's provider load".into(), verbs.library.path.clone()))
}

fn peermem_gpu(context: &Context) -> Part {
    let scope = scope(context)?;
    let module = scope.load(PEERMEM)??.filter(|module| peermem::is_real(module));
    let module =
        module.ok_or_else(|| missing("nvidia-peermem is a stub").follows("peermem.build", &scope.tree.release))?;
    libcuda(context)?;
    Ok(("the real nvidia-peermem loads".into(), module.path.clone()))
}

fn libcuda<'a>(context: &Context<'a>) -> Result<&'a Library, Lack> {
    let absent = || {
        missing("the loader finds no libcuda.so.1")
            .evidence("/etc/ld.so.cache")
            .fix("install the NVIDIA driver's libraries")
    };
    let following = |finding: Finding| finding.follows("nvidia.version", "libcuda");
    let library = context.drivers()?.cuda.libcuda.as_ref()?.as_ref().ok_or_else(|| following(absent()))?;
    nvidia::unusable("libcuda", library).map_or(Ok(library), |finding| Err(following(finding).into()))
}

fn dmabuf_kernel(context: &Context) -> Part {
    let scope = scope(context)?;
    let (nic, driver) = (nic(&scope)?, context.policy.profile.nic_driver());
    let paging = (driver == "mlx5")
        .then_some(("ib_umem_odp_", "was built without on-demand paging, which its dma-buf support needs"));
    let mut shown = String::new();
    for (prefix, lack) in [("ib_umem_dmabuf_get", "cannot register dma-buf memory")].into_iter().chain(paging) {
        let is_used;
        (is_used, shown) = uses(&scope, nic, prefix)?;
        if !is_used {
            return Err(missing(format!("the {driver} driver {lack}: 'Operation not supported'"))
                .evidence(shown)
                .into());
        }
    }
    Ok((format!("the {driver} driver registers dma-buf memory"), shown))
}

fn exporting(library: &Library, name: &str, symbols: &[&str]) -> Result<(String, String), Finding> {
    let lacking: Vec<_> = symbols.iter().filter(|symbol| !library.exports.contains(**symbol)).collect();
    match lacking.is_empty() {
        true => Ok((format!("{name} has {}", list(symbols)), library.path.clone())),
        false => Err(missing(format!("{name} lacks {}", list(lacking))).evidence(&library.path)),
    }
}

fn dmabuf_verbs(context: &Context) -> Part {
    let verbs = verbs::working(context)?.map_err(|finding| finding.follows("rdma.provider", "*"))?;
    Ok(exporting(&verbs.library, "libibverbs", &["ibv_reg_dmabuf_mr"])?)
}

/// The open kernel module, with a libcuda that can export its memory.
fn exporting_driver<'a>(context: &'a Context<'a>) -> Result<&'a Module, Lack> {
    let library = || Ok::<_, Lack>(exporting(libcuda(context)?, "libcuda", &["cuMemGetHandleForAddressRange"])?);
    let scope = scope(context).or_else(|lack| library().and(Err(lack)))?;
    let module =
        scope.load("nvidia")?.map_err(|finding| finding.follows("capability.peermem", "gpu"))?.ok_or(Lack::NoKernel)?;
    if !module.is_gpl_compatible() {
        return Err(missing("the NVIDIA kernel module is the proprietary one, which cannot export dma-buf")
            .expected("license=Dual MIT/GPL")
            .found(format!("license={}", module.value("license").unwrap_or_default()))
            .evidence(&module.path)
            .fix("install the open kernel modules instead")
            .into());
    }
    library().map(|_| module)
}

fn dmabuf_gpu(context: &Context) -> Part {
    Ok(("the open driver exports dma-buf".into(), exporting_driver(context)?.path.clone()))
}

fn direct_kernel(context: &Context) -> Part {
    let scope = scope(context)?;
    scope.load("ib_uverbs")??;
    let (ib, core) = (scope.load("mlx5_ib")??, scope.load("mlx5_core")??);
    let (imports, path) = uses(&scope, ib, "ib_umem_dmabuf_get_pinned_with_dma_device")?;
    if imports || ib.into_iter().chain(core).any(|module| module.has_data_direct) {
        return Ok(("the mlx5 driver has data_direct".into(), path));
    }
    Err(missing("the mlx5 driver has no data_direct")
        .evidence(path)
        .fix("use Linux 6.12 or newer, or DOCA-OFED")
        .into())
}

fn direct_verbs(context: &Context) -> Part {
    let verbs = verbs::working(context)?.map_err(|finding| finding.follows("rdma.provider", "*"))?;
    let absent = || missing("the loader finds no libmlx5.so.1").evidence("/etc/ld.so.cache");
    let library = verbs.mlx5.as_ref()?.as_ref().filter(|library| library.error.is_none()).ok_or_else(absent)?;
    let symbols = ["mlx5dv_reg_dmabuf_mr", "mlx5dv_get_data_direct_sysfs_path"];
    exporting(library, "libmlx5", &symbols).map_err(|finding| {
        let fix = match direct_kernel(context) {
            Ok(_) => "install rdma-core 54 or newer; the kernel half is there, so a container with a newer libmlx5 would work",
            Err(_) => "install rdma-core 54 or newer",
        };
        Finding { message: format!("libmlx5 has no data_direct: it{}", &finding.message["libmlx5".len()..]), ..finding.fix(fix) }.into()
    })
}

fn direct_gpu(context: &Context) -> Part {
    let module = exporting_driver(context).map_err(|lack| match lack {
        Lack::Missing(finding) => finding.follows("capability.dmabuf", "gpu").into(),
        other => other,
    })?;
    // The mapping is a flag and not a symbol, so only the version can tell.
    let version = module.value("version").unwrap_or_default();
    if major(version) >= Some(570) {
        return Ok((format!("driver {version} maps dma-buf over PCIe"), module.path.clone()));
    }
    let finding = missing(format!("driver {version} cannot map dma-buf over PCIe, which came with CUDA 12.8"));
    Err(finding
        .expected("570 or newer")
        .found(version)
        .evidence(&module.path)
        .fix("install the open driver 570 or newer")
        .into())
}

fn first_that_loads<'a>(libraries: impl Iterator<Item = &'a Library> + Clone, name: &str, absent: Finding) -> Part {
    match (libraries.clone().find(|library| library.error.is_none()), libraries.clone().next()) {
        (Some(library), _) => Ok((format!("{name} loads"), library.path.clone())),
        (None, Some(Library { error: Some(error), path, .. })) => {
            Err(missing(format!("{name} does not load: {error}")).evidence(path).into())
        }
        _ => Err(absent.into()),
    }
}

fn sharp_library(context: &Context) -> Part {
    let libraries = context.drivers()?.sharp.as_ref()?.libraries.iter();
    first_that_loads(libraries, "libsharp_coll", missing("there is no libsharp_coll").evidence("/opt/mellanox/sharp"))
}

fn sharp_plugin(context: &Context) -> Part {
    let plugins = &context.drivers()?.sharp.as_ref()?.plugins;
    let linked = plugins.iter().filter(|plugin| plugin.needed.iter().any(|name| name.starts_with("libsharp_coll.")));
    let absent = missing(if plugins.is_empty() {
        "there is no libnccl-net.so"
    } else {
        "libnccl-net.so was built without SHARP"
    });
    first_that_loads(linked, "the NCCL plugin", absent.evidence_from(plugins.iter().map(|plugin| &plugin.path)))
        .map_err(|lack| match lack {
            Lack::Missing(finding) => finding.follows("capability.sharp", "library").into(),
            other => other,
        })
}

fn config(scope: &Scope) -> Outcome {
    let release = &scope.tree.release;
    if ![Capability::Dmabuf, Capability::DataDirect].into_iter().any(|capability| scope.context.requires(capability)) {
        return Ok(vec![Finding::skip(release, "nothing requires dma-buf")]);
    }
    let Some(config) = scope.tree.config.as_ref()? else {
        return Ok(vec![Finding::skip(release, "the kernel's configuration is not in the image")]);
    };
    let off: Vec<_> = ["CONFIG_PCI_P2PDMA", "CONFIG_DMABUF_MOVE_NOTIFY"]
        .into_iter()
        .filter(|it| !config.enabled.contains(*it))
        .collect();
    let finding = match off.is_empty() {
        true => Finding::pass(release, "the recommended options are on"),
        false => {
            Finding::warn(release, format!("the kernel lacks {}, often recommended for dma-buf", off.join(" and ")))
        }
    };
    Ok(vec![finding.evidence(&config.path)])
}
