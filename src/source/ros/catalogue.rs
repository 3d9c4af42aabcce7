//! What one pass over a recording keeps: its topics, where each image lies, and the calibration.

use super::container::{MAX_BYTES, Place, unzstd};
use super::error::Parsed;
use super::picture::Head;
use super::realsense;
use super::transforms::Transforms;
use super::wire::{Dialect, Wire};
use crate::geometry::Size;
use std::collections::{BTreeMap, HashMap};

/// Enough of a compressed message for an image's header.
const HEAD_BYTES: u64 = 1024;
/// Calibration is small. Point clouds are not.
const MAX_KEPT_BYTES: usize = 4096;

/// One image in the index.
#[derive(Debug, Clone, Copy)]
pub(super) struct Shot {
    pub stamp_ns: i64,
    /// When the recorder received it.
    pub log_ns: i64,
    /// Its own depth unit, or 0.
    pub unit_m: f32,
    pub file: u32,
    pub place: Place,
}

/// What the first image of a topic says of itself.
pub(super) struct Look {
    pub encoding: String,
    pub size: Option<Size>,
    pub frame: String,
}

pub(super) struct Topic {
    pub name: String,
    /// The message type without its package, such as `Image`.
    pub kind: String,
    /// `None` if its messages are not ROS's.
    pub dialect: Option<Dialect>,
    /// An MCAP channel's metadata, or the keys and values that a RealSense recording publishes.
    pub facts: BTreeMap<String, String>,
    pub count: usize,
    pub log_span_ns: [i64; 2],
    pub look: Option<Look>,
    pub shots: Vec<Shot>,
    /// A RealSense database's capture time and depth unit, by the time of their image's row.
    pub captures: HashMap<i64, (i64, f32)>,
    first: Option<Vec<u8>>,
}

impl Topic {
    pub fn is_compressed(&self) -> bool {
        self.kind == "CompressedImage"
    }

    /// Its first message, if that is small.
    pub fn first(&self) -> Option<Wire<'_>> {
        Wire::new(self.first.as_ref()?, self.dialect?).ok()
    }

    fn image(&mut self, mut shot: Shot, data: &[u8], dialect: Dialect) -> Parsed<()> {
        let mut wire = Wire::new(data, dialect)?;
        let head = Head::read(&mut wire, self.is_compressed())?;
        if dialect == Dialect::Packed && !self.is_compressed() {
            // The RealSense SDK appends the unit to the standard message.
            shot.unit_m = wire.bytes().and_then(|_| wire.f32()).unwrap_or(0.0);
        }
        self.shots.push(Shot { stamp_ns: head.stamp_ns, ..shot });
        self.look.get_or_insert_with(|| Look {
            encoding: head.encoding.into(),
            size: head.rows.map(|rows| rows.size),
            frame: head.frame.into(),
        });
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Catalogue {
    pub topics: Vec<Topic>,
    pub transforms: Transforms,
    pub warnings: Vec<String>,
    /// Messages that are damaged, or whose topic is.
    pub unreadable: usize,
    file: u32,
    /// Indices into `topics`, by the current file's own numbers.
    ids: HashMap<i64, usize>,
    by_name: HashMap<String, usize>,
}

impl Catalogue {
    pub fn begin_file(&mut self, file: u32) {
        self.file = file;
        self.ids.clear();
    }

    pub fn knows(&self, id: i64) -> bool {
        self.ids.contains_key(&id)
    }

    pub fn named(&self, name: &str) -> Option<&Topic> {
        self.by_name.get(name).map(|&index| &self.topics[index])
    }

    /// Declares a topic, which any number of files and publishers may share.
    pub fn topic(
        &mut self,
        id: i64,
        name: &str,
        kind: &str,
        dialect: Option<Dialect>,
        facts: &[(&str, &str)],
    ) {
        let name = format!("/{}", name.trim_start_matches('/'));
        let index = *self.by_name.entry(name.clone()).or_insert(self.topics.len());
        self.ids.insert(id, index);
        if index == self.topics.len() {
            self.topics.push(Topic {
                name,
                kind: kind.rsplit('/').next().unwrap_or_default().into(),
                dialect,
                facts: facts.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
                count: 0,
                log_span_ns: [i64::MAX, i64::MIN],
                look: None,
                shots: Vec::new(),
                captures: HashMap::new(),
                first: None,
            });
        }
    }

    pub fn message(&mut self, id: i64, log_ns: i64, place: Place, data: &[u8]) {
        self.unreadable += usize::from(self.take(id, log_ns, place, data).is_err());
    }

    fn take(&mut self, id: i64, log_ns: i64, place: Place, data: &[u8]) -> Parsed<()> {
        let topic = &mut self.topics[*self.ids.get(&id).ok_or("its topic is unknown")?];
        topic.count += 1;
        topic.log_span_ns = [topic.log_span_ns[0].min(log_ns), topic.log_span_ns[1].max(log_ns)];
        let Some(dialect) = topic.dialect else { return Ok(()) };
        let of_sdk = realsense::owns(&topic.name);
        let limit = match topic.kind.as_str() {
            "Image" | "CompressedImage" => HEAD_BYTES,
            "TFMessage" | "tfMessage" => MAX_BYTES,
            "String" | "KeyValue" if of_sdk => MAX_BYTES,
            _ if topic.first.is_none() && data.len() <= MAX_KEPT_BYTES => MAX_KEPT_BYTES as u64,
            _ => return Ok(()),
        };
        let unpacked = if dialect == Dialect::Cdr { unzstd(data, limit)? } else { None };
        let data = unpacked.as_deref().unwrap_or(data);
        let mut wire = Wire::new(data, dialect)?;
        match topic.kind.as_str() {
            "Image" | "CompressedImage" => {
                let shot = Shot { stamp_ns: 0, log_ns, unit_m: 0.0, file: self.file, place };
                topic.image(shot, data, dialect)?;
            }
            "TFMessage" | "tfMessage" => {
                self.transforms.add(wire, topic.name.ends_with("tf_static"))?;
            }
            "KeyValue" if of_sdk => {
                let (key, value) = (wire.text()?, wire.text()?);
                topic.facts.entry(key.into()).or_insert_with(|| value.into());
            }
            "String" if of_sdk => realsense::note(topic, log_ns, wire.text()?),
            _ => topic.first = Some(data.to_vec()),
        }
        Ok(())
    }
}
