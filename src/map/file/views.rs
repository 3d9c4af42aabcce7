//! `views.bfscan`: the frames that a run keeps beside its keyframes, for a better surface.
//! `docs/export.md` specifies it.

use super::photo::{EncodedPhoto, encode_photo};
use super::sections::{self, FRAMING_BYTES, Payload, PayloadReader, Stored, Tag};
use super::{MapFault, Result, require};
use crate::geometry::{Calibration, Size, Stamp};
use crate::image::{Image, RgbdImage};
use crate::vision::frame::Odds;
use parking_lot::Mutex;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;
use std::sync::Arc;

/// The magic, and version 1.
pub(crate) const VIEWS_PREAMBLE: &[u8; 12] = b"\x89BFSCN\r\n\x01\0\0\0";
const FRAME: Tag = *b"FRAM";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct KeptFrame {
    pub stamp: Stamp,
    pub image: Arc<RgbdImage>,
    /// The final motion mask, which covers the undistorted and corrected image.
    pub odds: Image<Odds>,
}

impl KeptFrame {
    /// Its whole section.
    pub fn encode(&self, calibration: &Calibration) -> io::Result<Vec<u8>> {
        let Size { width, height } = self.odds.size();
        let mut payload = Payload::default()
            .with([self.stamp.nanos])
            .with([width as u32, height as u32])
            .with(self.odds.pixels().iter().copied());
        payload.0.extend(encode_photo(&self.image, calibration, None)?);
        let mut section = Vec::new();
        sections::write(&mut section, FRAME, &payload.0).map(|_| section)
    }

    /// Returns it with the calibration that its run was given.
    pub fn decode(stored: &Stored) -> Result<(Self, Calibration)> {
        let payload = stored.payload()?;
        let mut fields = PayloadReader(&payload);
        let stamp = Stamp::from_nanos(fields.one()?);
        let size = Size::new(fields.count()?, fields.count()?);
        require(size.width > 0 && size.height > 0, "a mask is empty")?;
        let odds = Image::from_pixels(size, fields.many(size.width.saturating_mul(size.height))?);
        let (image, calibration) = EncodedPhoto::new(fields)?.images()?;
        Ok((
            Self { stamp, image: Arc::new(image), odds: odds.expect("it was read to size") },
            calibration,
        ))
    }

    /// The stamp and the section of each frame in a file.
    pub fn list(path: &Path) -> Result<Vec<(Stamp, Stored)>> {
        let open = || File::open(path).map_err(MapFault::Read);
        let (file, mut from) = (Arc::new(Mutex::new(open()?)), BufReader::new(open()?));
        let length = from.get_ref().metadata().map_err(MapFault::Read)?.len();
        let mut preamble = [0; VIEWS_PREAMBLE.len()];
        from.read_exact(&mut preamble).map_err(MapFault::Read)?;
        require(preamble[..8] == VIEWS_PREAMBLE[..8], "it does not begin as a file of views does")?;
        if preamble != *VIEWS_PREAMBLE {
            return Err(MapFault::TooNew("a later version".into()));
        }
        let (mut frames, mut payload, mut offset) = (Vec::new(), Vec::new(), preamble.len() as u64);
        while offset < length {
            let (tag, sum) = sections::read(&mut from, length - offset, &mut payload)?;
            let bytes = FRAMING_BYTES + payload.len() as u64;
            if tag == FRAME {
                let stamp = Stamp::from_nanos(PayloadReader(&payload).one()?);
                frames.push((stamp, Stored { file: file.clone(), offset, bytes, sum }));
            }
            offset += bytes;
        }
        Ok(frames)
    }
}
