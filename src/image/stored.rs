//! Pixels as files store them, before they are fitted into 8 bits of colour and 16 of depth.

use super::Image;

/// How many low bits a 16-bit channel loses to fit a byte. Sensors fill 10 or 12 of the 16, at
/// either end, so a recording has its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct DroppedBits(u32);

impl DroppedBits {
    pub const LOW_BYTE: Self = Self(8);

    /// The fewest with which all but the highlights of an image fit. `decode` is tried with several.
    /// Returns `None` if it fails.
    pub fn fitting(decode: impl Fn(Self) -> Option<Image<[u8; 3]>>) -> Option<Self> {
        let mut dropped = Self::LOW_BYTE;
        let mut image = decode(dropped)?;
        loop {
            let unused = highlight(&image).leading_zeros().min(dropped.0);
            if unused == 0 {
                return Some(dropped);
            }
            let fewer = Self(dropped.0 - unused);
            let brighter = decode(fewer)?;
            // The channels then have only 8 bits, or the image is black.
            if brighter == image {
                return Some(dropped);
            }
            (dropped, image) = (fewer, brighter);
        }
    }

    pub fn apply(self, level: u16) -> u8 {
        (level >> self.0).min(255) as u8
    }
}

/// The level that one channel in 200 exceeds.
fn highlight(image: &Image<[u8; 3]>) -> u8 {
    let levels = image.pixels().as_flattened();
    let mut counts = [0; 256];
    levels.iter().for_each(|&level| counts[usize::from(level)] += 1);
    let mut brighter = 0;
    let is_reached = |level: &u8| {
        brighter += counts[usize::from(*level)];
        brighter > levels.len() / 200
    };
    (0..=255).rev().find(is_reached).unwrap_or(0)
}

/// A depth image in its file's own numbers.
pub(crate) enum StoredDepth {
    Steps(Image<u16>),
    Floats(Image<f64>),
}

impl StoredDepth {
    /// Multiplies each value by `gain`. One that then does not fit 16 bits becomes missing.
    pub fn quantised(self, gain: f64) -> Image<u16> {
        match self {
            Self::Steps(depth) if gain == 1.0 => depth,
            Self::Steps(depth) => depth.map(|&raw| match raw {
                u16::MAX => 0,
                _ => quantise_depth(f64::from(raw) * gain),
            }),
            Self::Floats(depth) => depth.map(|value| quantise_depth(value * gain)),
        }
    }

    /// The median of the values that are not missing, if they are floats. It is 0 if all are missing.
    pub fn float_median(&self) -> Option<f64> {
        let Self::Floats(depth) = self else { return None };
        let mut valid = depth.pixels().to_vec();
        valid.retain(|value| value.is_finite() && *value > 0.0);
        valid.sort_by(f64::total_cmp);
        Some(valid.get(valid.len() / 2).copied().unwrap_or(0.0))
    }
}

/// Rounds to 16 bits. A value that does not fit becomes 0 (missing), since clamping or wrapping
/// would invent a surface.
#[inline]
pub(crate) fn quantise_depth(value: f64) -> u16 {
    if (0.0..65534.5).contains(&value) { (value + 0.5) as u16 } else { 0 }
}
