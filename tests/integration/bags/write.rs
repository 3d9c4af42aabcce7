//! Writes ROS messages and the three containers, independently of the readers.

use bundleflow::geometry::{Intrinsics, Pose, Size};
use std::io::Write;
use std::ops::Range;
use std::path::Path;

/// A message being serialised, as CDR or as in ROS 1.
#[derive(Clone)]
pub struct Body {
    cdr: bool,
    pub bytes: Vec<u8>,
}

impl Body {
    pub fn new(cdr: bool) -> Self {
        Self { cdr, bytes: if cdr { vec![0, 1, 0, 0] } else { Vec::new() } }
    }

    pub fn put<const N: usize>(mut self, number: [u8; N]) -> Self {
        // The SDK's padding is not zero either.
        while self.cdr && !(self.bytes.len() - 4).is_multiple_of(N) {
            self.bytes.push(0xAA);
        }
        self.bytes.extend(number);
        self
    }

    pub fn count(self, count: usize) -> Self {
        self.put((count as u32).to_le_bytes())
    }

    pub fn floats(self, values: &[f64]) -> Self {
        values.iter().fold(self, |body, value| body.put(value.to_le_bytes()))
    }

    pub fn data(self, bytes: &[u8]) -> Self {
        let mut body = self.count(bytes.len());
        body.bytes.extend(bytes);
        body
    }

    pub fn text(self, text: &str) -> Self {
        let end = if self.cdr { "\0" } else { "" };
        self.data(format!("{text}{end}").as_bytes())
    }

    fn time(self, nanos: i64) -> Self {
        self.count((nanos / 1_000_000_000) as usize).count((nanos % 1_000_000_000) as usize)
    }

    pub fn header(self, nanos: i64, frame: &str) -> Self {
        if self.cdr { self } else { self.count(0) }.time(nanos).text(frame)
    }

    /// What follows the header of an `Image`.
    pub fn image(self, size: Size, encoding: &str, big_endian: bool, data: &[u8]) -> Self {
        let body = self.count(size.height).count(size.width).text(encoding);
        body.put([big_endian.into()]).count(data.len() / size.height).data(data)
    }

    /// What follows the header of a `CameraInfo`.
    pub fn lens(self, size: Size, lens: &Intrinsics, model: &str, distortion: &[f64]) -> Self {
        let body = self.count(size.height).count(size.width).text(model);
        (body.count(distortion.len()).floats(distortion))
            .floats(&[lens.fx, 0.0, lens.cx, 0.0, lens.fy, lens.cy, 0.0, 0.0, 1.0])
            .floats(&[0.0; 21])
    }

    pub fn transform(self, pose: &Pose) -> Self {
        self.floats(pose.translation.vector.as_slice()).floats(pose.rotation.coords.as_slice())
    }

    pub fn on(self, topic: &str, kind: &'static str, log_ns: i64) -> Message {
        Message { topic: topic.into(), kind, log_ns, data: self.bytes }
    }
}

#[derive(Clone)]
pub struct Message {
    pub topic: String,
    pub kind: &'static str,
    pub log_ns: i64,
    pub data: Vec<u8>,
}

/// The first message of each topic. Its position here is the topic's number.
fn topics<'a>(messages: impl IntoIterator<Item = &'a Message>) -> Vec<&'a Message> {
    let mut firsts: Vec<&Message> = Vec::new();
    for message in messages {
        if firsts.iter().all(|first| first.topic != message.topic) {
            firsts.push(message);
        }
    }
    firsts
}

fn number(topics: &[&Message], message: &Message) -> u32 {
    topics.iter().position(|first| first.topic == message.topic).unwrap() as u32
}

fn fields(fields: &[(&str, &[u8])]) -> Vec<u8> {
    let field = |body: Body, (name, value): &(&str, &[u8])| {
        body.data(&[name.as_bytes(), b"=", value].concat())
    };
    fields.iter().fold(Body::new(false), field).bytes
}

fn record(header: &[(&str, &[u8])], data: &[u8]) -> Vec<u8> {
    Body::new(false).data(&fields(header)).data(data).bytes
}

/// A file, and where in it each chunk lies.
pub struct Chunked {
    pub bytes: Vec<u8>,
    pub chunks: Vec<Range<usize>>,
}

pub fn ros1(chunks: &[Vec<Message>], compression: &str, closed: bool) -> Chunked {
    let topics = topics(chunks.iter().flatten());
    let connection = |message: &Message| {
        let id = number(&topics, message).to_le_bytes();
        let topic = message.topic.as_bytes();
        let data = fields(&[("type", message.kind.as_bytes())]);
        record(&[("op", &[7]), ("conn", &id), ("topic", topic)], &data)
    };
    let start = |index_at: usize| {
        let header = record(&[("op", &[3]), ("index_pos", &(index_at as u64).to_le_bytes())], b" ");
        [&b"#ROSBAG V2.0\n"[..], &header].concat()
    };
    let mut file = Chunked { bytes: start(0), chunks: Vec::new() };
    for chunk in chunks {
        let mut plain = Vec::new();
        for message in chunk {
            if topics.iter().any(|first| std::ptr::eq(*first, message)) {
                plain.extend(connection(message));
            }
            let id = number(&topics, message).to_le_bytes();
            let time = Body::new(false).time(message.log_ns).bytes;
            plain.extend(record(&[("conn", &id), ("op", &[2]), ("time", &time)], &message.data));
        }
        let packed = match compression {
            "lz4" => {
                let info = lz4_flex::frame::FrameInfo::new().content_checksum(true);
                let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(info, Vec::new());
                encoder.write_all(&plain).unwrap();
                encoder.finish().unwrap()
            }
            "bz2" => {
                let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(&plain).unwrap();
                encoder.finish().unwrap()
            }
            _ => plain.clone(),
        };
        let size = (plain.len() as u32).to_le_bytes();
        let at = file.bytes.len();
        let header = [("compression", compression.as_bytes()), ("op", &[5]), ("size", &size)];
        file.bytes.extend(record(&header, &packed));
        file.chunks.push(at..file.bytes.len());
        file.bytes.extend(record(&[("op", &[4]), ("count", &[1, 0, 0, 0])], &[0; 12]));
    }
    if closed {
        let start = start(file.bytes.len());
        file.bytes[..start.len()].copy_from_slice(&start);
        file.bytes.extend(topics.iter().flat_map(|first| connection(first)));
    }
    file
}

pub fn mcap(
    chunks: &[Vec<Message>],
    options: mcap::WriteOptions,
    facts: &[(&str, &str)],
) -> Chunked {
    let mut bytes = std::io::Cursor::new(Vec::new());
    let mut writer = options.create(&mut bytes).unwrap();
    let facts = facts.iter().map(|&(key, value)| (key.into(), value.into())).collect();
    for chunk in chunks {
        for message in chunk {
            let schema = writer.add_schema(message.kind, "ros2msg", b"").unwrap();
            let channel_id = writer.add_channel(schema, &message.topic, "cdr", &facts).unwrap();
            let log_time = message.log_ns as u64;
            let header =
                mcap::records::MessageHeader { channel_id, sequence: 0, log_time, publish_time: 0 };
            writer.write_to_known_channel(&header, &message.data).unwrap();
        }
        writer.flush().unwrap();
    }
    let chunks = writer.finish().unwrap().chunk_indexes.into_iter().map(|index| {
        index.chunk_start_offset as usize..(index.chunk_start_offset + index.chunk_length) as usize
    });
    let chunks = chunks.collect();
    drop(writer);
    Chunked { bytes: bytes.into_inner(), chunks }
}

/// Small pages give a short file the deep tree of a long one.
pub fn sqlite(path: &Path, chunks: &[Vec<Message>]) {
    let database = rusqlite::Connection::open(path).unwrap();
    let schema = "PRAGMA page_size = 512; PRAGMA synchronous = OFF;
        CREATE TABLE topics(id INTEGER PRIMARY KEY, name, type, serialization_format, qos);
        CREATE TABLE message_definitions(id INTEGER PRIMARY KEY, topic_type, encoding, text, hash);
        CREATE TABLE messages(id INTEGER PRIMARY KEY, topic_id, timestamp, data); BEGIN";
    database.execute_batch(schema).unwrap();
    let topics = topics(chunks.iter().flatten());
    for message in chunks.iter().flatten() {
        let id = number(&topics, message) + 1;
        let topic = "INSERT OR IGNORE INTO topics VALUES (?, ?, ?, 'cdr', '')";
        database.execute(topic, (id, &message.topic, message.kind)).unwrap();
        let definition =
            "INSERT OR IGNORE INTO message_definitions VALUES (?, ?, 'ros2msg', 'x', '')";
        database.execute(definition, (id, message.kind)).unwrap();
        let row = "INSERT INTO messages VALUES (NULL, ?, ?, ?)";
        database.execute(row, (id, message.log_ns, &message.data)).unwrap();
    }
    database.execute_batch("COMMIT").unwrap();
}
