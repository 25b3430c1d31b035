//! Compressed streams, told apart by their first bytes.

use std::io::{self, BufRead, Read};

/// The most that a decoder may allocate for its window, whatever the stream's header asks for.
const MAX_WINDOW_LOG: u32 = 27;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Compression {
    Gzip,
    Xz,
    Lzma,
    Zstd,
    /// Framed, or in the legacy format that the kernel uses.
    Lz4,
}

impl Compression {
    pub fn of(start: &[u8]) -> Option<Self> {
        Some(match start {
            [0x1f, 0x8b, ..] => Self::Gzip,
            [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => Self::Xz,
            [0x5d, 0, 0, ..] => Self::Lzma,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => Self::Zstd,
            [0x04, 0x22, 0x4d, 0x18, ..] | [0x02, 0x21, 0x4c, 0x18, ..] => Self::Lz4,
            _ => return None,
        })
    }

    /// Decodes one stream, and leaves `input` at whatever follows it.
    pub fn decoder<'a>(self, input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
        use liblzma::bufread::XzDecoder;
        use liblzma::stream::Stream;
        let memory = 2 << MAX_WINDOW_LOG;
        Ok(match self {
            Self::Gzip => Box::new(flate2::bufread::GzDecoder::new(input)),
            Self::Xz => Box::new(XzDecoder::new_stream(input, Stream::new_stream_decoder(memory, 0)?)),
            Self::Lzma => Box::new(XzDecoder::new_stream(input, Stream::new_lzma_decoder(memory)?)),
            Self::Zstd => {
                let mut decoder = zstd::Decoder::with_buffer(input)?.single_frame();
                decoder.window_log_max(MAX_WINDOW_LOG)?;
                Box::new(decoder)
            }
            Self::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
        })
    }
}

/// The content of a stream that may or may not be compressed. The caller bounds what it reads.
pub fn reader<'a>(mut input: impl BufRead + 'a) -> io::Result<Box<dyn Read + 'a>> {
    match Compression::of(input.fill_buf()?) {
        Some(compression) => compression.decoder(input),
        None => Ok(Box::new(input)),
    }
}

/// The content of bytes that may or may not be compressed, if it is at most `limit` bytes.
pub fn bytes(input: Vec<u8>, limit: u64) -> io::Result<Vec<u8>> {
    match Compression::of(&input) {
        Some(compression) => super::read_bounded(compression.decoder(&input[..])?, 4 * input.len() as u64, limit),
        None => Ok(input),
    }
}
