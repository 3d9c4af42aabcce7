//! Finds the frames of a `.sens` file, and resynchronises after damage. Images are read only there.

use super::decode;
use super::header::{FileHeader, FrameHeader, read_at};
use crate::source::calibration::Sizes;
use std::fs::File;
use std::io;

const IMU_READING_BYTES: u64 = 128;
const SEARCH_BLOCK_BYTES: usize = 1 << 16;

pub(super) struct Index {
    pub header: FileHeader,
    pub frames: Vec<FrameHeader>,
    pub imu_readings: usize,
    /// What is wrong with the file, worded to follow its name.
    pub damage: Vec<String>,
}

impl Index {
    pub fn read(file: &mut File) -> io::Result<Self> {
        let file_bytes = file.metadata()?.len();
        let header = FileHeader::read(file)?;
        let stated = header.frame_count;
        let mut frames = Vec::<FrameHeader>::new();
        let mut damaged_offsets = Vec::new();
        let mut number = 0;
        let mut offset = header.first_frame_offset;
        // No byte is searched twice, or pixels that look like a frame could cause an endless loop.
        let mut searched_until = offset;
        while offset < file_bytes && (stated == 0 || u64::from(number) < stated) {
            let bytes = read_at(file, offset, FrameHeader::BYTES)?;
            if let Some(frame) = FrameHeader::parse(&bytes, offset, number, header.sizes)
                && frame.end_offset() <= file_bytes
            {
                offset = frame.end_offset();
                number += 1;
                frames.push(frame);
                continue;
            }
            // The fault may be in the previous frame's lengths, so the search starts inside it.
            let previous = frames.last().filter(|frame| frame.end_offset() == offset);
            let start = previous.map_or(offset, |frame| frame.images_offset).max(searched_until);
            let mut found = find_next_frame(file, start, header.sizes)?;
            if found == Some(offset) {
                found = find_next_frame(file, offset + 1, header.sizes)?;
            }
            let Some(found) = found else { break };
            damaged_offsets.push(offset);
            // A frame was lost here only if the previous one really ended here.
            let decodes = |frame| decode::images(file, &header, frame).is_ok();
            number += u32::from(found > offset && previous.is_none_or(decodes));
            offset = found;
            searched_until = found + 1;
        }

        let mut damage = Vec::new();
        if let Some(first) = damaged_offsets.first() {
            let places = damaged_offsets.len();
            damage.push(format!("is damaged in {places} place(s), the first at byte {first}"));
        }
        let found = frames.len() as u64;
        if found < stated {
            damage
                .push(format!("is cut short or damaged: {found} of its {stated} frames are left"));
        } else if stated == 0 {
            damage.push(format!("was never closed: {found} frames are left"));
        }
        if found == stated && find_next_frame(file, offset, header.sizes)?.is_some() {
            damage.push(format!(
                "holds more than the {stated} frames that it states, which are read"
            ));
        }
        let imu_readings = count_imu_readings(file, offset, file_bytes)?;
        Ok(Self { header, frames, imu_readings, damage })
    }
}

/// The offset of the first frame at or after `offset`, recognised by the last row of its pose.
fn find_next_frame(file: &mut File, mut offset: u64, sizes: Sizes) -> io::Result<Option<u64>> {
    let last_rows =
        [[0.0, 0.0, 0.0, 1.0], [f32::NEG_INFINITY; 4]].map(|row| row.map(f32::to_le_bytes));
    let is_frame = |bytes: &[u8]| {
        last_rows.iter().any(|row| bytes[48..64] == *row.as_flattened())
            && FrameHeader::parse(bytes, 0, 0, sizes)
                .is_some_and(|frame| frame.colour_bytes > 0 && frame.depth_bytes > 0)
    };
    loop {
        let bytes = read_at(file, offset, SEARCH_BLOCK_BYTES + FrameHeader::BYTES)?;
        match bytes.windows(FrameHeader::BYTES).position(is_frame) {
            None if bytes.len() > SEARCH_BLOCK_BYTES => offset += SEARCH_BLOCK_BYTES as u64,
            found => return Ok(found.map(|at| offset + at as u64)),
        }
    }
}

/// The count that follows the frames at `offset`, or 0 if the file has no room for that many.
fn count_imu_readings(file: &mut File, offset: u64, file_bytes: u64) -> io::Result<usize> {
    let count = read_at(file, offset, 8)?.try_into().map_or(0, u64::from_le_bytes);
    let room = file_bytes.saturating_sub(offset) / IMU_READING_BYTES;
    Ok(if count <= room { count as usize } else { 0 })
}
