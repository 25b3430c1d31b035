//! An initramfs: cpio archives one after another, each compressed or not, read once as a stream.

mod links;

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Take};

use cpio::NewcReader;
use itertools::Itertools;

use self::links::{Links, without_usr};
use crate::base::input::read_bounded;
use crate::base::text::file_name;
use crate::base::units::Size;
use crate::base::{Evidence, Unreadable};
use crate::image::decompress::Compression;
use crate::image::{Image, MAX_TEXT, decompress};
use crate::topics::drivers::facts::is_stack_module;
use crate::topics::drivers::facts::module::{Module, name_of_file};
use crate::topics::drivers::facts::tree::Index;
use crate::topics::drivers::read::{index, module};
use crate::topics::startup::facts::boot::{BootFiles, Initramfs};
use crate::topics::startup::read::uki;

const MAX_UNPACKED: u64 = 2 << 30;
const MAX_MEMBERS: usize = 200_000;
/// A member's header and name.
const MAX_HEADER: u64 = 16 << 10;
const MAX_CONF: u64 = 1 << 20;
const BUFFER: usize = 128 << 10;
/// Most of what is unpacked is dropped unread, which costs least if it stays in the CPU's cache.
const UNPACKED_BUFFER: usize = 16 << 10;

pub fn read(image: &Image, files: &BootFiles, release: &str) -> Evidence<Option<Initramfs>> {
    let Some(path) = &files.initramfs else {
        return Ok(None);
    };
    let source: Option<Box<dyn Read>> = if files.is_initramfs_inside() {
        uki::initramfs(image, path)?.map(|section| Box::new(section) as _)
    } else {
        image.open(path)?.map(|file| file as _)
    };
    let input = source.map(|source| BufReader::with_capacity(BUFFER, source));
    input.map(|input| parse(path, release, input)).transpose()
}

pub fn parse(path: &str, release: &str, mut input: impl BufRead) -> Evidence<Initramfs> {
    let mut scan = Scan::default();
    scan.found.path = path.into();
    scan.release = release;
    match scan.archives(&mut input, true) {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
            Err(Unreadable::new(path, "it is cut short"))
        }
        Err(error) => Err(Unreadable::new(path, error)),
        Ok(()) if scan.found.members == 0 => Err(Unreadable::new(path, "it is empty")),
        Ok(()) => Ok(scan.finish()),
    }
}

/// The release, and the path below its directory.
fn below_modules(name: &str) -> Option<(&str, &str)> {
    name.strip_prefix("lib/modules/")?.split_once('/')
}

#[derive(Default)]
struct Scan<'a> {
    found: Initramfs,
    release: &'a str,
    unpacked: u64,
    /// By path. Other kernels' are here too, since dracut keeps weak-updates as links to them.
    modules: BTreeMap<String, Evidence<Module>>,
    /// The place and the text of each `.conf` file, by path.
    settings: BTreeMap<String, (String, String)>,
    links: Links,
    index: Option<Index>,
}

impl Scan<'_> {
    fn archives(&mut self, input: &mut dyn BufRead, outermost: bool) -> io::Result<()> {
        loop {
            let start = input.fill_buf()?;
            let padding = start.iter().take_while(|byte| **byte == 0).count();
            match start.first() {
                None => return Ok(()),
                Some(0) => {
                    input.consume(padding);
                    self.count(padding as u64)?;
                }
                Some(b'0') => self.member(input)?,
                Some(_) if outermost => self.compressed(input)?,
                Some(_) => {
                    let cause = "it holds something other than a cpio archive";
                    return Err(io::Error::other(cause));
                }
            }
        }
    }

    fn compressed(&mut self, input: &mut dyn BufRead) -> io::Result<()> {
        // The magic number may lie across two fills of the buffer.
        let mut magic = [0; 6];
        input.read_exact(&mut magic)?;
        let Some(compression) = Compression::of(&magic) else {
            let cause = "it is neither cpio nor compressed with gzip, zstd, xz, lzma or lz4";
            return Err(io::Error::other(cause));
        };
        let decoder = compression.decoder(magic.chain(input))?;
        self.count(MAX_HEADER)?;
        self.archives(
            &mut BufReader::with_capacity(UNPACKED_BUFFER, decoder),
            false,
        )
    }

    fn count(&mut self, bytes: u64) -> io::Result<()> {
        self.unpacked += bytes;
        if self.unpacked > MAX_UNPACKED || self.found.members > MAX_MEMBERS {
            let limits = format!("{} or {MAX_MEMBERS} files", Size(MAX_UNPACKED));
            let cause = format!("it unpacks to more than the limit of {limits}");
            return Err(io::Error::other(cause));
        }
        Ok(())
    }

    fn member(&mut self, input: &mut dyn BufRead) -> io::Result<()> {
        let mut header = (&mut *input).take(MAX_HEADER);
        let entry = NewcReader::new(&mut header)?.entry().clone();
        let size = u64::from(entry.file_size());
        self.found.members += usize::from(!entry.is_trailer());
        self.count(MAX_HEADER - header.limit() + size)?;
        let mut content = input.take(size);
        let name = entry.name().trim_start_matches(['.', '/']);
        self.found.has_init |= name == "init";
        self.found.is_dracut |= without_usr(name).starts_with("lib/dracut/");
        match entry.mode() & libc::S_IFMT {
            // A hard link has its content only under its last name.
            libc::S_IFREG if size == 0 && entry.nlink() > 1 => {
                self.found.names.extend(name_of_file(name))
            }
            libc::S_IFREG => self.file(name, &mut content)?,
            libc::S_IFLNK => self.link(name, &mut content)?,
            _ => {}
        }
        // What pads the content is skipped with the padding between archives.
        while content.limit() > 0 {
            match content.fill_buf()?.len() {
                0 => return Err(ErrorKind::UnexpectedEof.into()),
                length => content.consume(length),
            }
        }
        Ok(())
    }

    fn link(&mut self, name: &str, content: impl Read) -> io::Result<()> {
        if let Some(module) = self.own_path(without_usr(name)).and_then(name_of_file) {
            self.found.releases.insert(self.release.into());
            self.found.names.insert(module);
        } else if !name.ends_with(".conf") {
            return Ok(());
        }
        let target = read_bounded(content, 0, MAX_HEADER)?;
        self.links.add(name, &String::from_utf8_lossy(&target));
        Ok(())
    }

    /// A later member replaces an earlier one.
    fn file(&mut self, name: &str, content: &mut Take<&mut dyn BufRead>) -> io::Result<()> {
        let size = content.limit();
        let place = format!("{}!/{name}", self.found.path);
        let name = without_usr(name);
        if name.ends_with(".conf") && (size <= MAX_CONF || is_in_modprobe_d(name)) {
            let text = String::from_utf8_lossy(&read_bounded(content, size, MAX_CONF)?).into();
            self.settings.insert(name.into(), (place, text));
            return Ok(());
        }
        let Some((release, path)) = below_modules(name) else {
            return Ok(());
        };
        if path == "modules.dep.bin" && release == self.release {
            let index = index::parse(&read_bounded(content, size, MAX_TEXT)?)
                .map_err(|cause| io::Error::other(format!("its modules.dep.bin: {cause}")))?;
            self.index = Some(index);
        } else if let Some(module) = name_of_file(path) {
            let may_load = release == self.release || !path.starts_with("kernel/");
            if may_load && is_stack_module(&module) {
                let packed = read_bounded(content, size, module::MAX_UNPACKED)?;
                self.module(name, &place, packed)?;
            }
            self.found.releases.insert(release.into());
            self.found.names.insert(module);
        }
        Ok(())
    }

    /// A damaged module is unreadable on its own, and the rest of the archive still counts.
    fn module(&mut self, name: &str, place: &str, packed: Vec<u8>) -> io::Result<()> {
        let module = match decompress::bytes(packed, module::MAX_UNPACKED) {
            Ok(bytes) => {
                self.count(bytes.len() as u64)?;
                module::parse(place, &bytes[..]).map_err(|cause| Unreadable::new(place, cause))
            }
            Err(error) => {
                self.count(module::MAX_UNPACKED)?;
                Err(Unreadable::new(place, error))
            }
        };
        self.modules.insert(name.into(), module);
        Ok(())
    }

    /// The path below the target kernel's own directory of modules.
    fn own_path<'n>(&self, name: &'n str) -> Option<&'n str> {
        let (release, path) = below_modules(name)?;
        (release == self.release).then_some(path)
    }

    fn finish(mut self) -> Initramfs {
        for (name, path) in self.module_files() {
            if let Some(module) = self.modules.remove(&path) {
                self.found.modules.insert(name, module);
            }
        }
        for path in self.modprobe_files() {
            if let Some((place, text)) = self.settings.remove(&path) {
                self.found.modprobe.add(&place, &text);
            }
        }
        self.found
    }

    /// For each module, the file that modprobe would load, with links followed.
    fn module_files(&self) -> BTreeMap<String, String> {
        let mut files = BTreeMap::new();
        for member in self.modules.keys().chain(self.links.paths()).sorted() {
            let Some(path) = self.own_path(member) else {
                continue;
            };
            let name = name_of_file(path).unwrap_or_default();
            let wins = match self.index.as_ref().and_then(|index| index.get(&name)) {
                Some(entry) => entry.path.split(".ko").next() == path.split(".ko").next(),
                None => !path.starts_with("kernel/") || !files.contains_key(&name),
            };
            if wins {
                files.insert(name, self.links.resolve(member).into());
            }
        }
        files
    }

    /// In modprobe's order, with links followed. Of two files of one name, that in /etc counts.
    fn modprobe_files(&self) -> Vec<String> {
        let paths = self.settings.keys().chain(self.links.paths());
        paths
            .filter(|path| is_in_modprobe_d(path))
            .sorted_by_key(|path| (file_name(path), !path.starts_with("etc/")))
            .unique_by(|path| file_name(path))
            .map(|path| self.links.resolve(path).into())
            .collect()
    }
}

fn is_in_modprobe_d(path: &str) -> bool {
    path.rsplit('/').nth(1) == Some("modprobe.d")
}
