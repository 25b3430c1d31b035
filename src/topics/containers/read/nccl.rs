//! The NCCL that a job in a container would use, and the plugins that it would open.

use std::collections::BTreeMap;

use itertools::{Itertools, chain};
use regex::bytes::regex;

use super::{Reader, few_entries};
use crate::base::Evidence;
use crate::base::text::{file_name, non_empty};
use crate::image::Image;
use crate::topics::containers::facts::CONFIGURATION;
use crate::topics::containers::facts::cuda::Cuda;
use crate::topics::containers::facts::nccl::{Nccl, Plugin};
use crate::topics::drivers::facts::library::Library;
use crate::topics::settings::facts::environment::{Variable, in_effect};
use crate::topics::settings::read::environment::{NCCL_CONF, nccl_conf};

const WHEELS: [&str; 2] = ["nvidia/nccl/lib/libnccl.so.2", "torch/lib/libnccl*.so.2"];

pub fn libraries(reader: &Reader) -> Evidence<Vec<Nccl>> {
    let mut found = Vec::new();
    for name in names(reader)? {
        if let Some(library) = reader.loader.open(&name, &[])? {
            found.push(identify(reader, library)?);
        }
    }
    Ok(found)
}

/// A framework opens the NCCL that was installed with it, whatever the system has. Only
/// `LD_PRELOAD` comes before that.
fn names(reader: &Reader) -> Evidence<Vec<String>> {
    let preloaded = reader.paths_in("LD_PRELOAD")?.into_iter();
    let preloaded = preloaded.filter(|path| file_name(path).starts_with("libnccl.so"));
    if let Some(path) = reader.files(preloaded.map(String::from))?.first() {
        return Ok(vec![path.clone()]);
    }
    let mut names = reader.in_prefixes("conda-meta/../lib/libnccl.so.2")?;
    for pattern in WHEELS {
        names.extend(reader.in_wheels(pattern)?);
    }
    if names.is_empty() {
        names.push("libnccl.so.2".into());
    }
    Ok(names)
}

/// People copy another build over a wheel's, so what the library says outranks any name.
fn identify(reader: &Reader, library: Library) -> Evidence<Nccl> {
    let data = reader.section(&library.path, ".rodata")?;
    let banner = regex!(r"(?-u)NCCL version (\d+\.\d+\.\d+)[!-~]*?\+cuda(\d+\.\d+)");
    let (version, cuda) = match banner.captures(&data).map(|it| it.extract()) {
        Some((_, [version, cuda])) => (
            Some(String::from_utf8_lossy(version).into()),
            Some(String::from_utf8_lossy(cuda).into()),
        ),
        None => (named_version(reader, &library)?, None),
    };
    Ok(Nccl {
        library,
        version,
        cuda,
    })
}

/// From the file's name, or that of its wheel's `nvidia_nccl_cu12-2.27.3.dist-info`.
fn named_version(reader: &Reader, library: &Library) -> Evidence<Option<String>> {
    let Some((packages, _)) = library.path.split_once("/nvidia/nccl/") else {
        return Ok(library.version().map(String::from));
    };
    let names = reader.image.list(packages)?;
    let wheels = names.iter().filter(|name| name.starts_with("nvidia_nccl"));
    let mut versions = wheels.filter_map(|it| it.strip_suffix(".dist-info")?.split_once('-'));
    Ok(versions.next().map(|(_, version)| version.into()))
}

/// Each name once, with the value that NCCL would take.
pub fn settings(image: &Image, env: &BTreeMap<String, String>) -> Evidence<Vec<Variable>> {
    let set = env
        .iter()
        .map(|(name, value)| Variable::new(name, value, CONFIGURATION));
    let own = env.get("NCCL_CONF_FILE").filter(|path| !path.is_empty());
    let own = nccl_conf(image, own.map_or("/root/.nccl.conf", String::as_str))?;
    let all = chain!(set, own, nccl_conf(image, NCCL_CONF)?);
    Ok(all.unique_by(|variable| variable.name.clone()).collect())
}

pub fn plugins(
    reader: &Reader,
    settings: &Evidence<Vec<Variable>>,
    cuda: &Cuda,
) -> Evidence<Vec<Plugin>> {
    let setting = in_effect(settings.as_ref()?, "NCCL_NET_PLUGIN");
    // By then the framework has loaded its own libcudart, which a plugin may need.
    let runtimes = cuda.runtimes.iter().flatten();
    let loaded: Vec<String> = runtimes
        .filter_map(|runtime| Some(runtime.place.rsplit_once('/')?.0.into()))
        .collect();
    let Some(setting) = setting.and_then(|it| non_empty(it.value.clone())) else {
        return Ok(vec![Plugin {
            named: None,
            library: reader.loader.open("libnccl-net.so", &loaded)?,
        }]);
    };
    if setting.eq_ignore_ascii_case("none") {
        return Ok(Vec::new());
    }
    let mut plugins = Vec::new();
    let names = setting.split(',').filter(|name| !name.is_empty());
    for name in few_entries("NCCL_NET_PLUGIN", names)? {
        let library = match reader.loader.open(name, &loaded)? {
            Some(library) => Some(library),
            None => reader
                .loader
                .open(&format!("libnccl-net-{name}.so"), &loaded)?,
        };
        plugins.push(Plugin {
            named: Some(name.into()),
            library,
        });
    }
    Ok(plugins)
}
