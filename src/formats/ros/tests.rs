//! Checks the codecs against bytes that are spelled out by hand.

use super::messages::{Header, Image, ImagePrefix, TfMessage, Time};
use super::{Payload, Serialization, to_cdr};
use crate::formats::Parsed;
use serde::Deserialize;

const IMAGE: Image<'_> = Image {
    prefix: ImagePrefix {
        header: Header { stamp: Time { sec: 1, nanosec: 2 }, frame_id: "ir" },
        height: 1,
        width: 3,
        encoding: "mono8",
        is_bigendian: 0,
        step: 3,
    },
    data: b"xyz",
};

const CDR_LITTLE_ENDIAN: &[u8] = b"\0\x01\0\0\
    \x01\0\0\0\x02\0\0\0\x03\0\0\0ir\0\0\
    \x01\0\0\0\x03\0\0\0\x06\0\0\0mono8\0\0\0\x03\0\0\0\x03\0\0\0xyz";

/// The frame has a leading slash, and the encoding's length counts two NULs.
const CDR_BIG_ENDIAN: &[u8] = b"\0\0\0\0\
    \0\0\0\x01\0\0\0\x02\0\0\0\x04/ir\0\
    \0\0\0\x01\0\0\0\x03\0\0\0\x07mono8\0\0\0\0\0\0\x03\0\0\0\x03xyz";

const ROS1: &[u8] = b"\x09\0\0\0\
    \x01\0\0\0\x02\0\0\0\x02\0\0\0ir\
    \x01\0\0\0\x03\0\0\0\x05\0\0\0mono8\0\x03\0\0\0\x03\0\0\0xyz";

const ENCODED: [(&[u8], Serialization); 3] = [
    (CDR_LITTLE_ENDIAN, Serialization::Cdr),
    (CDR_BIG_ENDIAN, Serialization::Cdr),
    (ROS1, Serialization::Ros1),
];

fn decode<'a, T: Deserialize<'a>>(bytes: &'a [u8], serialization: Serialization) -> Parsed<T> {
    Payload::new(bytes, serialization)?.decode()
}

#[test]
fn an_image_is_written_as_little_endian_cdr() {
    assert_eq!(to_cdr(&IMAGE), CDR_LITTLE_ENDIAN);
}

#[test]
fn every_serialization_decodes_to_the_same_image() {
    for (bytes, serialization) in ENCODED {
        assert_eq!(decode(bytes, serialization), Ok(IMAGE));
    }
}

#[test]
fn a_cut_image_is_an_error_but_its_prefix_needs_no_pixels() {
    for (bytes, serialization) in ENCODED {
        for len in 0..bytes.len() {
            assert!(decode::<Image<'_>>(&bytes[..len], serialization).is_err(), "{len}");
        }
        let without_pixels = &bytes[..bytes.len() - IMAGE.data.len()];
        assert_eq!(decode(without_pixels, serialization), Ok(IMAGE.prefix));
    }
}

#[test]
fn an_array_longer_than_its_message_is_an_error() {
    for count in [1, 90_000_000, u32::MAX].map(u32::to_le_bytes) {
        assert!(decode::<TfMessage<'_>>(&count, Serialization::Ros1).is_err());
        let cdr = [[0, 1, 0, 0], count].concat();
        assert!(decode::<TfMessage<'_>>(&cdr, Serialization::Cdr).is_err());
    }
}
