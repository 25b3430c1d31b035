//! One read-only file tree over a directory, a disk or a container image. No link leads out of it.

pub mod conf;
pub mod container;
pub mod decompress;
pub mod directory;
pub mod disk;
pub mod form;
pub mod packed;
pub mod prefetch;
pub mod scratch;

use std::collections::HashMap;
use std::io::{self, Read, Seek};
use std::path::PathBuf;
use std::sync::RwLock;

use self::directory::Directory;
use crate::base::input::{read_bounded, too_large};
use crate::base::{Evidence, Unreadable};

/// The largest configuration file or index that is read whole.
pub const MAX_TEXT: u64 = 64 << 20;
/// As many links as the kernel follows.
const MAX_LINKS: usize = 40;
/// The longest part of a path that Linux allows.
const MAX_NAME: usize = 255;
const MAX_PATH: usize = 4096;
/// The most entries that a directory may have.
pub const MAX_ENTRIES: usize = 500_000;
pub const NULL_DEVICE: &str = "/dev/null";

/// Where the files are. Paths are absolute, and no part of one but the last is a link.
pub trait Tree: Send + Sync {
    /// Does not follow a link. `None` if nothing is there.
    fn stat(&self, path: &str) -> io::Result<Option<Stat>>;
    /// The names in a directory, without `.` and `..`. It may stop after more than `MAX_ENTRIES`.
    fn list(&self, path: &str) -> io::Result<Vec<String>>;
    fn read_link(&self, path: &str) -> io::Result<String>;
    fn open(&self, path: &str) -> io::Result<Box<dyn Source>>;
}

pub trait Source: Read + Seek + Send {}
impl<T: Read + Seek + Send> Source for T {}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stat {
    pub kind: Kind,
    pub size: u64,
    /// The permission bits.
    pub mode: u32,
}

impl Stat {
    const DIRECTORY: Self = Self::new(Kind::Directory, 0, 0o755);
    const NULL_DEVICE: Self = Self::new(Kind::Other, 0, 0o666);

    const fn new(kind: Kind, size: u64, mode: u32) -> Self {
        Self { kind, size, mode }
    }

    fn is_directory(self) -> bool {
        self.kind == Kind::Directory
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    File,
    Directory,
    Link,
    Other,
}

pub struct Image {
    tree: Box<dyn Tree>,
    /// Directories already walked through, since most paths share most of their parts.
    directories: RwLock<HashMap<String, Stat>>,
}

impl Image {
    pub fn new(tree: impl Tree + 'static) -> Self {
        Self {
            tree: Box::new(tree),
            directories: RwLock::default(),
        }
    }

    /// The running system's own files.
    pub fn running_system() -> Self {
        Self::new(Directory(system_root()))
    }

    /// The path with every link followed, or `None` if nothing is there.
    pub fn resolve(&self, path: &str) -> Evidence<Option<String>> {
        Ok(self.walk(path, true)?.map(|(real, _)| real))
    }

    /// Follows links.
    pub fn stat(&self, path: &str) -> Evidence<Option<Stat>> {
        Ok(self.walk(path, true)?.map(|(_, stat)| stat))
    }

    pub fn exists(&self, path: &str) -> Evidence<bool> {
        Ok(self.stat(path)?.is_some())
    }

    pub fn first_existing(
        &self,
        paths: impl IntoIterator<Item = String>,
    ) -> Evidence<Option<String>> {
        for path in paths {
            if self.exists(&path)? {
                return Ok(Some(path));
            }
        }
        Ok(None)
    }

    pub fn is_directory(&self, path: &str) -> Evidence<bool> {
        Ok(self.stat(path)?.is_some_and(Stat::is_directory))
    }

    /// Refuses a tree that has nothing of a root.
    pub fn require_root(&self) -> io::Result<()> {
        for directory in ["/etc", "/usr", "/lib", "/var"] {
            // One that cannot be read may be there, and the checks will report it.
            if self.is_directory(directory).unwrap_or(true) {
                return Ok(());
            }
        }
        let message = "it is not the root of an image: it has no etc, usr, lib or var";
        Err(io::Error::other(message))
    }

    /// Where a link points, as written. `None` if the path is absent or not a link.
    pub fn read_link(&self, path: &str) -> Evidence<Option<String>> {
        match self.walk(path, false)? {
            Some((real, stat)) if stat.kind == Kind::Link => {
                Ok(Some(self.tree.read_link(&real).map_err(unreadable(path))?))
            }
            _ => Ok(None),
        }
    }

    /// The names in a directory, sorted. Empty if there is no directory.
    pub fn list(&self, path: &str) -> Evidence<Vec<String>> {
        let real = match self.walk(path, true)? {
            Some((real, stat)) if stat.is_directory() => real,
            _ => return Ok(Vec::new()),
        };
        let mut names = self.tree.list(&real).map_err(unreadable(path))?;
        if names.len() > MAX_ENTRIES {
            let cause = format!("it has more than {MAX_ENTRIES} entries");
            return Err(Unreadable::new(path, cause));
        }
        names.sort_unstable();
        Ok(names)
    }

    /// Opens a regular file, and never a FIFO or a device. A link to /dev/null reads as empty.
    pub fn open(&self, path: &str) -> Evidence<Option<Box<dyn Source>>> {
        Ok(self.open_sized(path)?.map(|(source, _)| source))
    }

    /// Reads a whole file of at most `limit` bytes.
    pub fn read(&self, path: &str, limit: u64) -> Evidence<Option<Vec<u8>>> {
        let Some((source, size)) = self.open_sized(path)? else {
            return Ok(None);
        };
        if size > limit {
            return Err(Unreadable::new(path, too_large(limit)));
        }
        let bytes = read_bounded(source, size, limit).map_err(unreadable(path))?;
        Ok(Some(bytes))
    }

    /// Reads a text file. Bytes that are not UTF-8 are replaced, but a NUL means that it is binary.
    pub fn read_text(&self, path: &str) -> Evidence<Option<String>> {
        self.read_text_up_to(path, MAX_TEXT)
    }

    pub fn read_text_up_to(&self, path: &str, limit: u64) -> Evidence<Option<String>> {
        let Some(bytes) = self.read(path, limit)? else {
            return Ok(None);
        };
        if let [0xff, 0xfe, ..] | [0xfe, 0xff, ..] = bytes[..] {
            return Err(Unreadable::new(path, "it is UTF-16: save it as UTF-8"));
        }
        if bytes.contains(&0) {
            let cause = "it should be text, but holds binary data";
            return Err(Unreadable::new(path, cause));
        }
        Ok(Some(match String::from_utf8(bytes) {
            Ok(text) => text,
            Err(error) => String::from_utf8_lossy(error.as_bytes()).into(),
        }))
    }

    fn open_sized(&self, path: &str) -> Evidence<Option<(Box<dyn Source>, u64)>> {
        let Some((real, stat)) = self.walk(path, true)? else {
            return Ok(None);
        };
        log::debug!("read {real}");
        let source: Box<dyn Source> = match stat.kind {
            _ if real == NULL_DEVICE => Box::new(io::empty()),
            Kind::File => self.tree.open(&real).map_err(unreadable(path))?,
            Kind::Directory => return Err(Unreadable::new(path, "it is a directory")),
            _ => return Err(Unreadable::new(path, "it is not a regular file")),
        };
        Ok(Some((source, stat.size)))
    }

    /// Resolves a path one component at a time, as the kernel would after a chroot.
    fn walk(&self, path: &str, follow_last: bool) -> Evidence<Option<(String, Stat)>> {
        let mut real = String::new();
        let mut stat = Stat::DIRECTORY;
        let mut pending: Vec<_> = components_reversed(path).collect();
        let mut links = 0;
        while let Some(part) = pending.pop() {
            if !stat.is_directory() {
                return Ok(None);
            }
            if part == ".." {
                real.truncate(real.rfind('/').unwrap_or(0));
                continue;
            }
            // A link to /dev/null masks a file, and an offline image's /dev is often empty.
            if real.is_empty() && part == "dev" && pending == ["null"] {
                return Ok(Some((NULL_DEVICE.into(), Stat::NULL_DEVICE)));
            }
            let next = format!("{real}/{part}");
            if next.len() > MAX_PATH {
                return Err(Unreadable::new(path, "the path is too long"));
            }
            let Some(found) = self.stat_cached(&next).map_err(unreadable(path))? else {
                // The name came from a listing or a link, so the file may exist under other bytes.
                if part.contains(char::REPLACEMENT_CHARACTER) {
                    let what = "a name that is not UTF-8";
                    return Err(Unreadable::unsupported(path, what, "rename the file"));
                }
                return Ok(None);
            };
            if found.kind != Kind::Link || (pending.is_empty() && !follow_last) {
                real = next;
                stat = found;
                continue;
            }
            links += 1;
            if links > MAX_LINKS {
                return Err(Unreadable::new(path, "its links form a loop"));
            }
            let destination = self.tree.read_link(&next).map_err(unreadable(path))?;
            if destination.starts_with('/') {
                real.clear();
            }
            pending.extend(components_reversed(&destination));
        }
        if real.is_empty() {
            real.push('/');
        }
        Ok(Some((real, stat)))
    }

    fn stat_cached(&self, path: &str) -> io::Result<Option<Stat>> {
        if let Ok(directories) = self.directories.read()
            && let Some(&stat) = directories.get(path)
        {
            return Ok(Some(stat));
        }
        let stat = self.tree.stat(path)?;
        if let Some(stat) = stat
            && stat.is_directory()
            && let Ok(mut directories) = self.directories.write()
        {
            directories.insert(path.into(), stat);
        }
        Ok(stat)
    }
}

fn components_reversed(path: &str) -> impl Iterator<Item = String> {
    path.rsplit('/')
        .filter(|part| !matches!(*part, "" | "."))
        .map(String::from)
}

fn unreadable(path: &str) -> impl Fn(io::Error) -> Unreadable {
    move |error| Unreadable::new(path, error)
}

/// `IMGVET_SYSTEM_ROOT` replaces `/` with another directory, which has its own sys, proc and dev.
pub fn system_root() -> PathBuf {
    std::env::var_os("IMGVET_SYSTEM_ROOT")
        .filter(|root| !root.is_empty())
        .unwrap_or("/".into())
        .into()
}
