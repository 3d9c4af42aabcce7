//! What a scan reports: the channels of a bag, and its messages with their locations.

use super::chunk::Chunk;
use crate::formats::ros::Serialization;

/// A topic as one file declares it. ROS 1 calls this a connection.
pub struct Channel<'a> {
    /// The number by which this file's messages refer to it.
    pub id: i64,
    pub topic: &'a str,
    /// The message type, such as `sensor_msgs/msg/Image`.
    pub message_type: &'a str,
    /// `None` if the messages are not ROS messages.
    pub serialization: Option<Serialization>,
    /// Keys and values, which only MCAP has.
    pub metadata: &'a [(&'a str, &'a str)],
}

/// Where a message lies in its file.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Location {
    Uncompressed {
        offset: u64,
        len: u32,
    },
    /// `offset` counts from the start of the decompressed chunk.
    InChunk {
        chunk: Chunk,
        offset: u32,
        len: u32,
    },
    /// A row of a database, by its id.
    Row(i64),
    /// A row of a damaged database, by the file offset of its cell.
    Cell(u64),
}

impl Location {
    /// The location of the `len` bytes that end `end` bytes into the decompressed `chunk`.
    pub(super) fn in_chunk(chunk: Chunk, end: usize, len: usize) -> Self {
        let offset = (end - len) as u32;
        let len = len as u32;
        match chunk.offset_if_uncompressed() {
            Some(start) => Self::Uncompressed { offset: start + u64::from(offset), len },
            None => Self::InChunk { chunk, offset, len },
        }
    }
}

/// Receives the contents of a bag, in the order of its files.
pub trait Visitor {
    /// Starts the file with this index. The channel ids of the previous file no longer apply.
    fn begin_file(&mut self, file: u32);

    /// Declares a channel, possibly not for the first time.
    fn channel(&mut self, channel: Channel<'_>);

    /// Whether the current file has declared this channel.
    fn has_channel(&self, id: i64) -> bool;

    /// Delivers a serialised message, which the recorder received at `log_ns`.
    fn message(&mut self, channel_id: i64, log_ns: i64, location: Location, data: &[u8]);

    /// Reports data that is lost, in a sentence for the user.
    fn warn(&mut self, warning: String);
}
