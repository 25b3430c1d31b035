//! A container's libcudart, and the libcuda that the loader would pick once the host's is mounted.

use regex::bytes::regex;

use super::Reader;
use crate::base::Evidence;
use crate::base::version::natural;
use crate::image::conf::expand;
use crate::topics::containers::facts::Stated;
use crate::topics::containers::facts::cuda::{Cuda, Libcuda, Rank};

const LIBCUDA: &str = "libcuda.so.1";
/// NGC's images keep it in `lib.real`, and their entry point links it where it fits.
const COMPAT: [&str; 2] = [
    "/usr/local/cuda/compat/libcuda.so.*.*",
    "/usr/local/cuda/compat/lib.real/libcuda.so.*.*",
];
const WHEEL_RUNTIMES: [&str; 2] = ["nvidia/cu*/lib/libcudart.so.*", "torch/lib/libcudart*.so.*"];

pub fn read(reader: &Reader) -> Cuda {
    Cuda {
        baked_in: baked_in(reader),
        compat: compat(reader),
        runtimes: runtimes(reader),
    }
}

fn baked_in(reader: &Reader) -> Evidence<Option<(Libcuda, Rank)>> {
    let system = system_directory(reader)?;
    let (path, rank) = match before_the_hosts(reader, &system)? {
        Some(path) => (Some(path), Rank::Before),
        None => in_system_directory(reader, &system)?,
    };
    match path {
        Some(path) => Ok(Some((libcuda(reader, path)?, rank))),
        None => Ok(None),
    }
}

/// Where the toolkit mounts the host's libraries.
fn system_directory(reader: &Reader) -> Evidence<String> {
    for directory in reader.loader.system_directories() {
        if let Some(real) = reader.image.resolve(directory)? {
            return Ok(real);
        }
    }
    Ok("/usr/lib64".into())
}

fn before_the_hosts(reader: &Reader, system: &str) -> Evidence<Option<String>> {
    let on_path = reader.loader.library_path()?.iter().map(|it| (it, LIBCUDA));
    // ldconfig goes by the soname inside a file, so the toolkit's stub libcuda.so counts too.
    let configured = reader.loader.configured_directories()?;
    for (directory, name) in on_path.chain(configured.iter().map(|it| (it, "libcuda.so*"))) {
        if reader.image.resolve(directory)?.as_deref() == Some(system) {
            break;
        }
        if let Some(path) = newest(reader, &format!("{directory}/{name}"))? {
            return Ok(Some(path));
        }
    }
    Ok(None)
}

fn in_system_directory(reader: &Reader, system: &str) -> Evidence<(Option<String>, Rank)> {
    let soname = format!("{system}/{LIBCUDA}");
    // ldconfig repoints a link of that name, but leaves a file.
    if newest(reader, &soname)?.as_ref() == Some(&soname) {
        return Ok((Some(soname), Rank::Before));
    }
    let path = newest(reader, &format!("{system}/libcuda.so.*"))?;
    let directory = path.as_deref().and_then(|it| it.rsplit_once('/'));
    if directory.is_some_and(|(directory, _)| directory == system) {
        return Ok((path, Rank::Beside));
    }
    Ok((path, Rank::Behind))
}

/// `docker commit` leaves an empty file where a library was mounted, which ldconfig passes over.
fn newest(reader: &Reader, pattern: &str) -> Evidence<Option<String>> {
    let mut paths = expand(reader.image, pattern)?;
    paths.sort_by(|a, b| natural(b, a));
    for path in paths {
        if reader.image.stat(&path)?.is_some_and(|it| it.size > 0) {
            return reader.image.resolve(&path);
        }
    }
    Ok(None)
}

fn compat(reader: &Reader) -> Evidence<Option<Libcuda>> {
    for pattern in COMPAT {
        if let Some(path) = newest(reader, pattern)? {
            return Ok(Some(libcuda(reader, path)?));
        }
    }
    Ok(None)
}

fn libcuda(reader: &Reader, path: String) -> Evidence<Libcuda> {
    let note = reader.section(&path, ".note.cuda.fwd_compatibility")?;
    let listed = regex!(r#"(?i)"driver"\s*:\s*(\[[0-9,\s]*\])"#).captures(&note);
    Ok(Libcuda {
        branches: listed.and_then(|listed| serde_json::from_slice(&listed[1]).ok()),
        path,
    })
}

fn runtimes(reader: &Reader) -> Evidence<Vec<Stated>> {
    let mut paths = reader.files(["/usr/local/cuda/lib64/libcudart.so.*".into()])?;
    paths.extend(reader.loader.cached("libcudart.so.")?);
    let directories = reader.loader.library_path()?.iter();
    paths.extend(directories.map(|it| format!("{it}/libcudart.so.*")));
    paths.extend(reader.in_prefixes("conda-meta/../lib/libcudart.so.*")?);
    for pattern in WHEEL_RUNTIMES {
        paths.extend(reader.in_wheels(pattern)?);
    }
    let mut runtimes = Vec::new();
    for path in reader.files(paths)? {
        if let Some((_, version)) = path.rsplit_once(".so.") {
            runtimes.push(Stated::new(version, &path));
        }
    }
    Ok(runtimes)
}
