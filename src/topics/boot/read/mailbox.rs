//! The guest's second disk, and its only way to the host: a file with no name and a fixed size.
//! Its first MiB takes the guest's events, the second holds its orders, and imgvet itself follows.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use crate::image::scratch;
use crate::topics::boot::facts::Answers;
use crate::topics::boot::facts::messages::Orders;

const PART: usize = 1 << 20;

pub struct Mailbox {
    pub file: File,
}

impl Mailbox {
    pub fn new(orders: &Orders, mut binary: File) -> io::Result<Self> {
        let mut file = tempfile::tempfile_in(scratch::directory())?;
        let line = serde_json::to_string(orders)? + "\n";
        if line.len() > PART {
            return Err(io::Error::other("the list of modules is over 1 MiB"));
        }
        file.write_all_at(line.as_bytes(), PART as u64)?;
        file.seek(SeekFrom::Start(2 * PART as u64))?;
        binary.rewind()?;
        let size = io::copy(&mut binary, &mut file)?;
        file.set_len(2 * PART as u64 + size.next_multiple_of(PART as u64))?;
        Ok(Self { file })
    }

    /// Forgets what an earlier guest said.
    pub fn clear(&self) -> io::Result<()> {
        self.file.write_all_at(&vec![0; PART], 0)
    }

    pub fn answers(&self) -> io::Result<Answers> {
        let mut bytes = vec![0; PART];
        self.file.read_exact_at(&mut bytes, 0)?;
        let end = memchr::memchr(0, &bytes).unwrap_or(PART);
        Ok(Answers::parse(&String::from_utf8_lossy(&bytes[..end])))
    }
}
