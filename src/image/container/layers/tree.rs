//! The tree that layers add up to, by the OCI image specification's rules for applying them.

use std::collections::HashSet;
use std::io;

use super::children::Children;
use super::listing::{BLOCK, Entry, Item, MAX_NAME_BYTES, MAX_NAMES};
use super::scan::Scanned;
use crate::base::budget::Budget;
use crate::base::unsupported;
use crate::image::container::{about, damaged};
use crate::image::disk::device::{Shared, Stream, slice};
use crate::image::{Kind, MAX_ENTRIES, MAX_LINKS, MAX_NAME, MAX_PATH, Source, Stat, Tree};

const WHITEOUT: &str = ".wh.";
const OPAQUE: &str = ".wh..wh..opq";
/// Directories are packed after each layer, and after at least this many new names of one.
const PACKING_INTERVAL: usize = 20_000;
const ROOT: usize = 0;
/// Of a directory that no entry describes.
const IMPLIED_MODE: u16 = 0o755;

pub struct Merged {
    /// Each directory's children, the root's first.
    directories: Vec<Children<Node>>,
    symlinks: Vec<Box<str>>,
    /// Each layer's plain tar.
    tars: Vec<Shared>,
    /// The directories in which a layer has hidden all that is lower, which need not be done twice.
    opaque: HashSet<(u8, usize)>,
    /// A short name can lead through 40 long links.
    followed: Budget,
}

/// Kept small, since an image can have a million.
#[derive(Clone, Copy)]
struct Node {
    content: Content,
    mode: u16,
    /// The last layer that wrote it, or anything below it.
    written_by: u8,
}

#[derive(Clone, Copy)]
enum Content {
    File { layer: u8, block: u32, size: u64 },
    Sparse { size: u64 },
    Directory(usize),
    Symlink(usize),
    Other,
}

impl Default for Merged {
    fn default() -> Self {
        Self {
            directories: vec![Children::new()],
            symlinks: Vec::new(),
            tars: Vec::new(),
            opaque: HashSet::new(),
            followed: Budget::new(MAX_NAME_BYTES, "bytes of links that lead to its entries"),
        }
    }
}

impl Merged {
    /// Puts a layer on top.
    pub fn apply(&mut self, scanned: Scanned) -> io::Result<()> {
        let layer = u8::try_from(self.tars.len()).map_err(io::Error::other)?;
        self.tars.push(scanned.tar);
        let mut next_packing = self.directories.len() + PACKING_INTERVAL;
        for (entry, number) in scanned.entries.read()?.zip(1..) {
            let entry = entry?;
            self.apply_entry(layer, &entry)
                .map_err(about(&entry.path))?;
            // One deep path can bring thousands of directories.
            let names = number + self.directories.len();
            if names >= next_packing {
                self.pack();
                // Packing takes as long as the tree is large, so the intervals grow with it.
                next_packing = names + PACKING_INTERVAL.max(names / 8);
            }
        }
        self.pack();
        Ok(())
    }

    fn pack(&mut self) {
        self.directories.iter_mut().for_each(Children::pack);
    }

    fn apply_entry(&mut self, layer: u8, entry: &Entry) -> io::Result<()> {
        let (directory, name) = entry.path.rsplit_once('/').unwrap_or_default();
        let parent = self.resolve(directory)?;
        if name.starts_with(WHITEOUT) {
            self.white_out(layer, &parent, name);
            return Ok(());
        }
        let parent = self.make_directories(layer, &parent)?;
        let existing = self.directories[parent].get(name);
        let mut mode = entry.mode;
        let content = match (&entry.item, existing.map(|node| node.content)) {
            (Item::Directory, Some(merged @ Content::Directory(_))) => merged,
            (Item::Directory, _) => Content::Directory(self.new_directory()?),
            (&Item::File { offset, size }, _) => {
                let block = u32::try_from(offset / BLOCK).map_err(io::Error::other)?;
                Content::File { layer, block, size }
            }
            (&Item::Sparse { size }, _) => Content::Sparse { size },
            (Item::Symlink(target), _) => {
                self.symlinks.push(target.clone());
                Content::Symlink(self.symlinks.len() - 1)
            }
            (Item::HardLink(target), _) => {
                let original = self.linked(target)?;
                mode = original.mode;
                original.content
            }
            (Item::Other, _) => Content::Other,
        };
        let node = Node {
            content,
            mode,
            written_by: layer,
        };
        self.directories[parent].open().insert(name.into(), node);
        Ok(())
    }

    /// What a hard link shares. It keeps that whatever later becomes of the first name.
    fn linked(&self, target: &str) -> io::Result<Node> {
        let (directory, name) = target.rsplit_once('/').unwrap_or_default();
        match self.find(&format!("{}/{name}", self.resolve(directory)?)) {
            Some(node) if !matches!(node.content, Content::Directory(_)) => Ok(node),
            _ => Err(damaged(format_args!(
                "it is a hard link to {target}, where there is no file"
            ))),
        }
    }

    /// A whiteout hides only what lower layers have, wherever in its own layer it stands.
    fn white_out(&mut self, layer: u8, parent: &str, marker: &str) {
        let Some(Content::Directory(parent)) = self.find(parent).map(|node| node.content) else {
            return;
        };
        if marker == OPAQUE {
            return self.hide_lower(layer, parent);
        }
        let name = &marker[WHITEOUT.len()..];
        let Some(&node) = self.directories[parent].get(name) else {
            return;
        };
        if node.written_by != layer {
            self.directories[parent].open().remove(name);
        } else if let Content::Directory(directory) = node.content {
            self.hide_lower(layer, directory);
        }
    }

    fn hide_lower(&mut self, layer: u8, directory: usize) {
        let mut pending = vec![directory];
        while let Some(directory) = pending.pop() {
            if !self.opaque.insert((layer, directory)) {
                continue;
            }
            let children = self.directories[directory].open();
            children.retain(|_, node| node.written_by == layer);
            pending.extend(children.values().filter_map(Node::directory));
        }
    }

    /// The path with its links followed, as after a chroot. What is not there stays as written.
    fn resolve(&self, path: &str) -> io::Result<String> {
        let mut real = String::new();
        // The directory at each depth of `real`, where there is one.
        let mut walked = Vec::new();
        let mut pending: Vec<_> = path.rsplit('/').collect();
        let mut links = 0;
        while let Some(part) = pending.pop() {
            if matches!(part, "" | ".") {
                continue;
            }
            if part == ".." {
                real.truncate(real.rfind('/').unwrap_or(0));
                walked.pop();
                continue;
            }
            let parent = walked.last().copied().unwrap_or(Some(ROOT));
            let node = parent.and_then(|parent| self.directories[parent].get(part));
            let Some(Content::Symlink(link)) = node.map(|node| node.content) else {
                real.extend(["/", part]);
                walked.push(node.and_then(Node::directory));
                continue;
            };
            links += 1;
            if links > MAX_LINKS || real.len() > MAX_PATH {
                return Err(damaged("the links that lead to it form a loop"));
            }
            let spent = self.followed.spend(self.symlinks[link].len(), path);
            spent.map_err(io::Error::other)?;
            if self.symlinks[link].starts_with('/') {
                real.clear();
                walked.clear();
            }
            pending.extend(self.symlinks[link].rsplit('/'));
        }
        Ok(real)
    }

    /// A tar need not list directories. In a running container, one hides a lower layer's file.
    fn make_directories(&mut self, layer: u8, path: &str) -> io::Result<usize> {
        let mut current = ROOT;
        for part in path.split('/').skip(1) {
            if let Some(node) = self.directories[current].get_mut(part)
                && let Some(directory) = node.directory()
            {
                node.written_by = layer;
                current = directory;
                continue;
            }
            if part.len() > MAX_NAME {
                return Err(damaged("a directory's name is too long"));
            }
            let directory = self.new_directory()?;
            let node = Node {
                content: Content::Directory(directory),
                mode: IMPLIED_MODE,
                written_by: layer,
            };
            self.directories[current].open().insert(part.into(), node);
            current = directory;
        }
        Ok(current)
    }

    fn new_directory(&mut self) -> io::Result<usize> {
        if self.directories.len() > MAX_NAMES {
            let message = format!("the image has more than {MAX_NAMES} directories");
            return Err(io::Error::other(message));
        }
        self.directories.push(Children::new());
        Ok(self.directories.len() - 1)
    }

    /// Follows no link.
    fn find(&self, path: &str) -> Option<Node> {
        let mut node = Node {
            content: Content::Directory(ROOT),
            mode: IMPLIED_MODE,
            written_by: 0,
        };
        for part in path.split('/').filter(|part| !part.is_empty()) {
            node = *self.directories[node.directory()?].get(part)?;
        }
        Some(node)
    }
}

impl Node {
    fn directory(&self) -> Option<usize> {
        match self.content {
            Content::Directory(directory) => Some(directory),
            _ => None,
        }
    }
}

impl Tree for Merged {
    fn stat(&self, path: &str) -> io::Result<Option<Stat>> {
        let Some(node) = self.find(path) else {
            return Ok(None);
        };
        let (kind, size) = match node.content {
            Content::File { size, .. } | Content::Sparse { size } => (Kind::File, size),
            Content::Directory(_) => (Kind::Directory, 0),
            Content::Symlink(link) => (Kind::Link, self.symlinks[link].len() as u64),
            Content::Other => (Kind::Other, 0),
        };
        Ok(Some(Stat::new(kind, size, node.mode.into())))
    }

    fn list(&self, path: &str) -> io::Result<Vec<String>> {
        let directory = self.find(path).and_then(|node| node.directory());
        let names = self.directories[directory.ok_or(io::ErrorKind::NotADirectory)?].names();
        let names = names.take(MAX_ENTRIES + 1);
        Ok(names.map(String::from).collect())
    }

    fn read_link(&self, path: &str) -> io::Result<String> {
        match self.find(path).map(|node| node.content) {
            Some(Content::Symlink(link)) => Ok(self.symlinks[link].to_string()),
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }

    fn open(&self, path: &str) -> io::Result<Box<dyn Source>> {
        match self.find(path).map(|node| node.content) {
            Some(Content::File { layer, block, size }) => {
                let tar = &self.tars[usize::from(layer)];
                let file = slice(tar, u64::from(block) * BLOCK, size);
                let file = file.ok_or_else(|| damaged("the file lies outside its tar"))?;
                Ok(Box::new(Stream::new(file)))
            }
            Some(Content::Sparse { .. }) => {
                let workaround = "make the tar without --sparse";
                Err(unsupported("a sparse file in a tar", workaround))
            }
            _ => Err(io::ErrorKind::InvalidInput.into()),
        }
    }
}
