//! Finds and links shared libraries as glibc's loader would.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use itertools::{Itertools, chain};
use object::read::elf::{Dyn, SectionHeader, Sym};
use object::{ReadCache, ReadRef, elf};

use super::cache::{self, Cache};
use super::elf::{Elf, Parsed, Symbol, damaged, string};
use crate::base::sync::lock;
use crate::base::{Evidence, Unreadable};
use crate::image::conf::{Texts, expand, lines};
use crate::image::{Image, MAX_TEXT};
use crate::topics::drivers::facts::library::{LD_CACHE, Library};
use crate::topics::packages::facts::os::machine;

const MAX_LIBRARIES: usize = 500;
const MAX_NAMES: usize = 100_000;
/// Only the stack's own entry points are ever asked about, so no other exports are kept.
const EXPORT_PREFIXES: [&str; 5] = ["ibv_", "verbs_", "mlx5dv_", "cuMem", "ncclNetPlugin_v"];
/// rdma-core adds private functions without a new symbol version, so these are looked up by name.
const VERBS_PREFIXES: [&str; 2] = ["ibv_", "verbs_"];
/// The GPU driver's libraries, which the container toolkit mounts into a container.
const MOUNTED_PREFIXES: [&str; 2] = ["libcuda.so", "libnvidia-"];
const LD_CONF: &str = "/etc/ld.so.conf";

pub struct Loader<'a> {
    image: &'a Image,
    /// `None` takes a library of any 64-bit architecture.
    arch: Option<&'a str>,
    cache: Evidence<Cache>,
    directories: Vec<String>,
    /// A container's environment. `None` on a host, where each login and service has its own.
    env: Option<&'a BTreeMap<String, String>>,
    /// `LD_LIBRARY_PATH`
    library_path: Vec<String>,
    files: Mutex<HashMap<String, Evidence<Option<Arc<Shared>>>>>,
}

#[derive(Default)]
pub struct Shared {
    arch: &'static str,
    exports: BTreeSet<String>,
    /// What it must have of libibverbs.
    verbs_imports: Vec<String>,
    needed: Vec<String>,
    /// `DT_RPATH`, which comes before `LD_LIBRARY_PATH` and is inherited.
    rpath: Option<String>,
    /// `DT_RUNPATH`, which comes after it, is not inherited, and turns `DT_RPATH` off.
    runpath: Option<String>,
    /// Symbol versions that it defines.
    versions: BTreeSet<String>,
    /// The library and the name of each symbol version that it needs.
    needed_versions: Vec<(String, String)>,
}

/// The path by which a library was found, and what it holds.
type Found = (String, Arc<Shared>);

impl<'a> Loader<'a> {
    pub fn new(image: &'a Image, arch: Option<&'a str>) -> Self {
        let arches = arch.map_or(vec!["amd64", "arm64"], |arch| vec![arch]);
        let directories = arches
            .into_iter()
            .map(|arch| format!("lib/{}-linux-gnu", machine(arch)))
            .chain(["lib64".into(), "lib".into()])
            .flat_map(|name| [format!("/{name}"), format!("/usr/{name}")]);
        Self {
            image,
            arch,
            cache: read_cache(image),
            directories: directories.collect(),
            env: None,
            library_path: Vec::new(),
            files: Mutex::default(),
        }
    }

    /// The loader of a container that has this environment, and is given the host's GPU driver.
    pub fn in_container(self, env: &'a BTreeMap<String, String>) -> Self {
        let entries = env.get("LD_LIBRARY_PATH").map_or("", String::as_str);
        let absolute = entries.split([':', ';']).filter(|it| it.starts_with('/'));
        Self {
            env: Some(env),
            library_path: absolute.take(MAX_LIBRARIES + 1).map(String::from).collect(),
            ..self
        }
    }

    pub fn variable(&self, name: &str) -> Option<&'a str> {
        self.env?.get(name).map(String::as_str)
    }

    pub fn library_path(&self) -> Evidence<&[String]> {
        require_few("LD_LIBRARY_PATH", self.library_path.len())?;
        Ok(&self.library_path)
    }

    /// Those that are searched last, the distribution's own first.
    pub fn system_directories(&self) -> &[String] {
        &self.directories
    }

    /// The cache's paths for each soname that starts so.
    pub fn cached(&self, prefix: &str) -> Evidence<Vec<String>> {
        let entries = self.cache.as_ref()?.iter();
        let matching = entries.filter(|(name, _)| name.starts_with(prefix));
        Ok(matching
            .flat_map(|(_, paths)| paths.clone())
            .sorted()
            .collect())
    }

    /// What `dlopen` would load for a name or a path. `extra` goes before `LD_LIBRARY_PATH`.
    pub fn open(&self, name: &str, extra: &[String]) -> Evidence<Option<Library>> {
        let preferred = [extra, self.library_path()?].concat();
        let Some((path, shared)) = self.locate(name, &preferred)? else {
            return Ok(None);
        };
        let mut loaded = HashMap::new();
        Ok(Some(Library {
            path: self.image.resolve(&path)?.unwrap_or_else(|| path.clone()),
            exports: shared.exports.clone(),
            needed: shared.needed.clone(),
            error: self.link((path, shared), &preferred, &mut loaded)?,
            all_needed: loaded.into_keys().sorted().collect(),
        }))
    }

    /// Where a library is, with every link followed. It is not read, so it may be of any size.
    pub fn path_of(&self, name: &str) -> Evidence<Option<String>> {
        let cached = self.cache.as_ref()?.get(name).into_iter().flatten();
        let usual = self.directories.iter().map(|it| format!("{it}/{name}"));
        match self.image.first_existing(cached.cloned().chain(usual))? {
            Some(path) => self.image.resolve(&path),
            None => Ok(None),
        }
    }

    /// A library that ld.so.conf leads to, whether or not ldconfig has run since.
    pub fn configured(&self, name: &str) -> Evidence<Option<String>> {
        let directories = self.configured_directories()?;
        let paths = directories.iter().map(|it| format!("{it}/{name}"));
        Ok(self.first(paths)?.map(|(path, _)| path))
    }

    /// The directories of ld.so.conf, in ldconfig's order.
    pub fn configured_directories(&self) -> Evidence<Vec<String>> {
        let mut directories = Vec::new();
        let mut included = BTreeSet::new();
        let (texts, mut count) = (Texts::new(self.image), 0);
        let mut pending = vec![format!("include {LD_CONF}")];
        while let Some(line) = pending.pop() {
            let words = line.split('#').next().unwrap_or_default().trim();
            let Some(pattern) = words.strip_prefix("include").map(str::trim) else {
                directories.push(words.to_owned());
                continue;
            };
            let base = if pattern.starts_with('/') {
                ""
            } else {
                "/etc/"
            };
            for file in expand(self.image, &format!("{base}{pattern}"))?
                .iter()
                .rev()
            {
                if included.insert(file.clone()) {
                    let text = texts.read(file)?.unwrap_or_default();
                    let entries = lines(file, &text).collect_vec();
                    count += entries.len();
                    require_few(LD_CONF, count)?;
                    pending.extend(entries.iter().rev().map(|(line, _)| line.to_string()));
                }
            }
        }
        directories.retain(|directory| directory.starts_with('/'));
        Ok(directories)
    }

    fn locate(&self, name: &str, preferred: &[String]) -> Evidence<Option<Found>> {
        if name.contains('/') {
            return self.first([name.to_owned()]);
        }
        let cached = self.cache.as_ref()?.get(name);
        self.first(chain!(
            preferred.iter().map(|it| format!("{it}/{name}")),
            cached.into_iter().flatten().cloned(),
            self.directories.iter().map(|it| format!("{it}/{name}")),
        ))
    }

    /// The first of these paths that is a library of the right architecture.
    fn first(&self, paths: impl IntoIterator<Item = String>) -> Evidence<Option<Found>> {
        for path in paths {
            if let Some(shared) = self.file(&path)?
                && self.arch.is_none_or(|arch| arch == shared.arch)
            {
                return Ok(Some((path, shared)));
            }
        }
        Ok(None)
    }

    fn file(&self, path: &str) -> Evidence<Option<Arc<Shared>>> {
        let Some(real) = self.image.resolve(path)? else {
            return Ok(None);
        };
        let mut files = lock(&self.files);
        let entry = files.entry(real);
        entry.or_insert_with_key(|real| self.read(real)).clone()
    }

    fn read(&self, path: &str) -> Evidence<Option<Arc<Shared>>> {
        let Some(source) = self.image.open(path)? else {
            return Ok(None);
        };
        let shared = parse(&ReadCache::new(source)).map_err(|cause| Unreadable::new(path, cause));
        Ok(shared?.map(Arc::new))
    }

    /// The loader's error for the first library, symbol version or verbs function that is missing.
    fn link(
        &self,
        top: Found,
        preferred: &[String],
        loaded: &mut HashMap<String, Found>,
    ) -> Evidence<Option<String>> {
        let mut queue = VecDeque::from([(top, Vec::new())]);
        while let Some(((path, shared), inherited)) = queue.pop_front() {
            let (rpath, directories) = match (&shared.runpath, &shared.rpath) {
                (Some(runpath), _) => (inherited, [preferred, &entries(runpath, &path)].concat()),
                (None, own) => {
                    let own = own.iter().flat_map(|it| entries(it, &path));
                    let rpath = own.chain(inherited).unique().collect_vec();
                    let directories = [&rpath, preferred].concat();
                    (rpath, directories)
                }
            };
            for name in &shared.needed {
                if self.is_provided(name) || loaded.contains_key(name) {
                    continue;
                }
                if loaded.len() == MAX_LIBRARIES {
                    let cause = format!("it needs more than {MAX_LIBRARIES} libraries");
                    return Err(Unreadable::new(path, cause));
                }
                let Some(found) = self.locate(name, &directories)? else {
                    let error = "cannot open shared object file";
                    return Ok(Some(format!("{name}: {error} (needed by {path})")));
                };
                queue.push_back((found.clone(), rpath.clone()));
                loaded.insert(name.clone(), found);
            }
            for (name, version) in &shared.needed_versions {
                if let Some((other, library)) = loaded.get(name)
                    && !library.versions.is_empty()
                    && !library.versions.contains(version)
                {
                    let error = format!("version `{version}' not found");
                    return Ok(Some(format!("{other}: {error} (required by {path})")));
                }
            }
            if let Some(name) = undefined_symbol(&shared, loaded) {
                return Ok(Some(format!("{path}: undefined symbol: {name}")));
            }
        }
        Ok(None)
    }

    /// The loader itself is there before any library asks for it.
    fn is_provided(&self, name: &str) -> bool {
        let is_mounted = starts_with_any(name, &MOUNTED_PREFIXES);
        name.starts_with("ld-linux")
            || name.starts_with("ld64.")
            || is_mounted && self.env.is_some()
    }
}

fn starts_with_any(name: &str, prefixes: &[&str]) -> bool {
    prefixes.iter().any(|prefix| name.starts_with(prefix))
}

/// A function of libibverbs that the one which was loaded does not have.
fn undefined_symbol<'a>(shared: &'a Shared, loaded: &HashMap<String, Found>) -> Option<&'a String> {
    loaded.get("libibverbs.so.1")?;
    let mut imports = shared.verbs_imports.iter();
    imports.find(|name| !loaded.values().any(|(_, it)| it.exports.contains(*name)))
}

/// The directories in a run path of the library at `path`.
fn entries(run_path: &str, path: &str) -> Vec<String> {
    let (origin, _) = path.rsplit_once('/').unwrap_or_default();
    let expanded = run_path
        .replace("${ORIGIN}", origin)
        .replace("$ORIGIN", origin);
    expanded.split(':').map(String::from).collect()
}

/// A directory that was passed over might be the one that counts, so too many are an error.
fn require_few(list: &str, entries: usize) -> Evidence<()> {
    if entries > MAX_LIBRARIES {
        let cause = format!("it has more than {MAX_LIBRARIES} entries");
        return Err(Unreadable::new(list, cause));
    }
    Ok(())
}

fn read_cache(image: &Image) -> Evidence<Cache> {
    match image.read(LD_CACHE, MAX_TEXT)? {
        Some(bytes) => cache::parse(&bytes).map_err(|cause| Unreadable::new(LD_CACHE, cause)),
        None => Ok(Cache::new()),
    }
}

/// `None` for a 32-bit library.
pub fn parse<'a>(data: impl ReadRef<'a>) -> Parsed<Option<Shared>> {
    let Some(file) = Elf::parse(data)? else {
        return Ok(None);
    };
    let endian = file.endian;
    let mut shared = Shared {
        arch: file.arch,
        ..Shared::default()
    };
    let symbols = file.symbols(elf::SHT_DYNSYM)?;
    let ours = symbols.filter(|symbol| starts_with_any(symbol.name, &EXPORT_PREFIXES));
    for Symbol { name, entry } in ours.take(MAX_NAMES) {
        if !entry.is_undefined(endian) {
            shared.exports.insert(name.into());
        } else if !entry.is_weak() && starts_with_any(name, &VERBS_PREFIXES) {
            shared.verbs_imports.push(name.into());
        }
    }

    let dynamic = file.with_strings(elf::SHT_DYNAMIC)?;
    let (section, strings) = dynamic.ok_or("it is not a shared library")?;
    let entries: &[elf::Dyn64<_>] = section.data_as_array(endian, data).map_err(damaged)?;
    for entry in entries.iter().take(MAX_LIBRARIES) {
        let value = string(strings, entry.val(endian));
        match entry.tag(endian) {
            elf::DT_NULL => break,
            elf::DT_NEEDED => shared.needed.push(value.into()),
            elf::DT_RPATH => shared.rpath = Some(value.into()),
            elf::DT_RUNPATH => shared.runpath = Some(value.into()),
            _ => {}
        }
    }
    add_versions(&file, &mut shared)?;
    Ok(Some(shared))
}

fn add_versions<'a>(file: &Elf<'a, impl ReadRef<'a>>, shared: &mut Shared) -> Parsed<()> {
    let Elf { endian, data, .. } = *file;
    if let Some((section, strings)) = file.with_strings(elf::SHT_GNU_VERDEF)?
        && let Some((definitions, _)) = section.gnu_verdef(endian, data).map_err(damaged)?
    {
        for definition in definitions.take(MAX_NAMES) {
            let (_, mut names) = definition.map_err(damaged)?;
            if let Some(name) = names.next().map_err(damaged)? {
                let name = string(strings, name.vda_name.get(endian).into());
                shared.versions.insert(name.into());
            }
        }
    }
    if let Some((section, strings)) = file.with_strings(elf::SHT_GNU_VERNEED)?
        && let Some((needs, _)) = section.gnu_verneed(endian, data).map_err(damaged)?
    {
        for need in needs.take(MAX_LIBRARIES) {
            let (need, versions) = need.map_err(damaged)?;
            let library = string(strings, need.vn_file.get(endian).into());
            for version in versions.take(MAX_NAMES / MAX_LIBRARIES) {
                let name = string(
                    strings,
                    version.map_err(damaged)?.vna_name.get(endian).into(),
                );
                shared.needed_versions.push((library.into(), name.into()));
            }
        }
    }
    Ok(())
}
