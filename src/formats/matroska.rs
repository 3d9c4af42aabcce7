//! Indexes a Matroska file: its tracks, tags and attachments, and where each block lies.
//!
//! It steps over the blocks without reading them, and trusts no cue, so a cut file needs no repair.

use super::Parsed;
use crate::geometry::Size;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;
use webm_iterable::WebmIterator;
use webm_iterable::iterator::AllowableErrors;
use webm_iterable::matroska_spec::{Block, BlockLacing, EbmlTag, Master, MatroskaSpec as Tag};

pub const MAGIC: [u8; 4] = [0x1A, 0x45, 0xDF, 0xA3];
/// The most that is read of the tracks, the tags or the attachments.
const MAX_METADATA_BYTES: u64 = 16 << 20;
const MAX_BLOCK_BYTES: u64 = 512 << 20;
/// An element's ID and length, or a block's track, time and flags, take no more than this.
const HEADER_BYTES: usize = 12;

#[derive(Default)]
pub struct Track {
    pub number: u64,
    pub name: String,
    /// The code of its pixel format, if it is video.
    pub fourcc: String,
    pub size: Size,
    /// In the order of the file.
    pub blocks: Vec<BlockEntry>,
}

#[derive(Clone, Copy)]
pub struct BlockEntry {
    /// From the start of the file's clock.
    pub time_ns: i64,
    offset: u64,
    len: u64,
}

#[derive(Default)]
pub struct Matroska {
    pub tracks: Vec<Track>,
    pub tags: BTreeMap<String, String>,
    pub attachments: BTreeMap<String, Vec<u8>>,
    /// The byte at which the file is cut or damaged, if it is.
    pub damage_at: Option<u64>,
    tick_ns: i64,
    cluster_ticks: i64,
}

impl Matroska {
    pub fn index(path: &Path) -> std::io::Result<Self> {
        let mut file = File::open(path)?;
        let end = file.metadata()?.len();
        let mut index = Self { tick_ns: 1_000_000, ..Self::default() };
        let mut offset = 0;
        while offset < end {
            match index.step(&mut file, offset, end) {
                Some(next) => offset = next,
                None => {
                    index.damage_at = Some(offset);
                    break;
                }
            }
        }
        Ok(index)
    }

    pub fn track(&self, name: &str) -> Option<&Track> {
        self.tracks.iter().find(|track| track.name == name && !track.blocks.is_empty())
    }

    /// Takes in the element at `offset`, and returns the offset of the next.
    fn step(&mut self, file: &mut File, offset: u64, end: u64) -> Option<u64> {
        let header = read_padded(file, offset).ok()?;
        let (id, id_bytes) = variable_integer(&header)?;
        let (len, len_bytes) = variable_integer(&header[id_bytes..])?;
        // Unlike an ID, a length leaves out the bit that marks its own length.
        let len = len ^ 1 << (7 * len_bytes);
        let body = offset + (id_bytes + len_bytes) as u64;
        let is = |tags: &[Tag]| tags.iter().any(|tag| tag.get_id() == id);
        let masters = |kinds: &[fn(Master<Tag>) -> Tag]| {
            kinds.iter().any(|kind| kind(Master::Start).get_id() == id)
        };
        if masters(&[Tag::Segment, Tag::Cluster, Tag::BlockGroup]) {
            return Some(body);
        }
        let next = Some(body + len).filter(|&next| next <= end)?;
        if is(&[Tag::SimpleBlock(Vec::new()), Tag::Block(Vec::new())]) {
            let start = read_padded(file, body).ok()?;
            let block = Block::try_from(&start[..]).ok()?;
            let ticks = self.cluster_ticks.checked_add(block.timestamp.into())?;
            let entry = BlockEntry { time_ns: ticks.checked_mul(self.tick_ns)?, offset: body, len };
            let track = self.tracks.iter_mut().find(|track| track.number == block.track)?;
            track.blocks.push(entry);
        } else if is(&[Tag::Timestamp(0)])
            || masters(&[Tag::Info, Tag::Tracks, Tag::Tags, Tag::Attachments])
        {
            self.add_metadata(&read(file, offset, next - offset, MAX_METADATA_BYTES).ok()?)?;
        }
        Some(next)
    }

    fn add_metadata(&mut self, element: &[u8]) -> Option<()> {
        let mut tags = WebmIterator::with_capacity(element, &[], element.len() + HEADER_BYTES * 2);
        tags.set_max_allowable_tag_size(Some(element.len()));
        tags.allow_errors(&[AllowableErrors::InvalidTagIds, AllowableErrors::HierarchyProblems]);
        let mut key = String::new();
        for tag in tags {
            match (tag.ok()?, self.tracks.last_mut()) {
                (Tag::TimestampScale(tick_ns), _) => self.tick_ns = tick_ns.try_into().ok()?,
                (Tag::Timestamp(ticks), _) => self.cluster_ticks = ticks.try_into().ok()?,
                (Tag::TrackEntry(Master::Start), _) => self.tracks.push(Track::default()),
                (Tag::TrackNumber(number), Some(track)) => track.number = number,
                (Tag::Name(name), Some(track)) => track.name = name,
                (Tag::PixelWidth(width), Some(track)) => track.size.width = width as usize,
                (Tag::PixelHeight(height), Some(track)) => track.size.height = height as usize,
                // It is a `BITMAPINFOHEADER`.
                (Tag::CodecPrivate(header), Some(track)) => {
                    let fourcc = header.get(16..20).unwrap_or_default();
                    track.fourcc = String::from_utf8_lossy(fourcc).into();
                }
                (Tag::TagName(name) | Tag::FileName(name), _) => key = name,
                (Tag::TagString(value), _) => drop(self.tags.insert(key.clone(), value)),
                (Tag::FileData(data), _) => drop(self.attachments.insert(key.clone(), data)),
                _ => {}
            }
        }
        Some(())
    }
}

impl BlockEntry {
    /// The block's frames, one after the other.
    pub fn read(&self, file: &mut File) -> Parsed<Vec<u8>> {
        const DAMAGED: &str = "its block is damaged";
        let bytes = read(file, self.offset, self.len, MAX_BLOCK_BYTES)?;
        // The parser would index past the end of a shorter one.
        let (_, track_bytes) = variable_integer(&bytes).ok_or(DAMAGED)?;
        if bytes.len() < track_bytes + 4 {
            return Err(DAMAGED.into());
        }
        let block = Block::try_from(&bytes[..]).or(Err(DAMAGED))?;
        let Some(lacing) = block.lacing else { return Ok(block.raw_frame_data().to_vec()) };
        frames_after_lacing(block.raw_frame_data(), lacing).map(Vec::from).ok_or(DAMAGED.into())
    }
}

/// Skips the lengths that precede laced frames. They need not be summed, since none is read apart.
fn frames_after_lacing(laced: &[u8], lacing: BlockLacing) -> Option<&[u8]> {
    use BlockLacing::{Ebml, FixedSize, Xiph};
    let (&lengths, mut rest) = laced.split_first()?;
    for _ in 0..lengths {
        let bytes = match lacing {
            Xiph => 1 + rest.iter().position(|&byte| byte != 0xFF)?,
            Ebml => variable_integer(rest)?.1,
            FixedSize => 0,
        };
        rest = &rest[bytes..];
    }
    Some(rest)
}

/// The integer that begins `bytes`, with its marker bit, and how many bytes it takes.
fn variable_integer(bytes: &[u8]) -> Option<(u64, usize)> {
    let count = bytes.first().filter(|&&first| first != 0)?.leading_zeros() as usize + 1;
    Some((bytes.get(..count)?.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)), count))
}

/// The next few bytes, with zeros past the end of the file.
fn read_padded(file: &mut File, offset: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(HEADER_BYTES);
    file.seek(SeekFrom::Start(offset))?;
    file.take(HEADER_BYTES as u64).read_to_end(&mut bytes)?;
    bytes.resize(HEADER_BYTES, 0);
    Ok(bytes)
}

fn read(file: &mut File, offset: u64, len: u64, max_len: u64) -> Parsed<Vec<u8>> {
    if len > max_len {
        return Err(format!("it claims {len} bytes, which is too many"));
    }
    let mut bytes = vec![0; len as usize];
    let filled = file.seek(SeekFrom::Start(offset)).and_then(|_| file.read_exact(&mut bytes));
    filled.map(|()| bytes).map_err(|error| error.to_string())
}
