//! Converts between message structs and the bytes of ROS 1 and ROS 2.

use super::ros1;
use crate::formats::Parsed;
use re_cdr::{BigEndian, CdrSerializer, LittleEndian};
use serde::{Deserialize, Serialize};

/// The encapsulation header of little-endian CDR. Its second byte is 0 for big-endian.
const CDR_LITTLE_ENDIAN: [u8; 4] = [0, 1, 0, 0];

/// The wire format of a topic's messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Serialization {
    /// Little-endian, without padding.
    Ros1,
    /// The Common Data Representation, which ROS 2 uses.
    Cdr,
}

/// The fields of one serialised message, without CDR's encapsulation header.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    Ros1(&'a [u8]),
    CdrLittleEndian(&'a [u8]),
    CdrBigEndian(&'a [u8]),
}

impl<'a> Payload<'a> {
    pub fn new(message: &'a [u8], serialization: Serialization) -> Parsed<Self> {
        match (serialization, message) {
            (Serialization::Ros1, _) => Ok(Self::Ros1(message)),
            (Serialization::Cdr, [0, 1, _, _, fields @ ..]) => Ok(Self::CdrLittleEndian(fields)),
            (Serialization::Cdr, [0, 0, _, _, fields @ ..]) => Ok(Self::CdrBigEndian(fields)),
            _ => Err("the message is not in CDR".into()),
        }
    }

    pub fn bytes(self) -> &'a [u8] {
        let (Self::Ros1(bytes) | Self::CdrLittleEndian(bytes) | Self::CdrBigEndian(bytes)) = self;
        bytes
    }

    /// Decodes a `T` from the start of the payload. Any bytes after it are ignored.
    pub fn decode<T: Deserialize<'a>>(self) -> Parsed<T> {
        let decoded = match self {
            Self::Ros1(bytes) => return ros1::from_bytes(bytes),
            Self::CdrLittleEndian(bytes) => re_cdr::from_bytes::<T, LittleEndian>(bytes),
            Self::CdrBigEndian(bytes) => re_cdr::from_bytes::<T, BigEndian>(bytes),
        };
        match decoded {
            Ok((message, _)) => Ok(message),
            Err(re_cdr::Error::UnexpectedEof) => {
                Err(format!("more bytes are claimed than the message's {}", self.bytes().len()))
            }
            Err(error) => Err(error.to_string()),
        }
    }
}

/// Serialises a message as little-endian CDR, with its encapsulation header.
pub fn to_cdr(message: &impl Serialize) -> Vec<u8> {
    let mut bytes = CDR_LITTLE_ENDIAN.to_vec();
    let written = message.serialize(&mut CdrSerializer::<LittleEndian>::new(&mut bytes));
    written.expect("a message's sequences have known lengths");
    bytes
}
