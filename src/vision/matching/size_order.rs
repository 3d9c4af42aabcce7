//! Comparing only keypoints of about the same size in the world, which is their scale times their depth.
//!
//! That size is the same from any viewpoint, so it needs no prediction and holds for things that move.
//! The copies of a repeating pattern share it, and so stay each other's rivals in the ratio test.
//!
//! Bright blobs are kept apart from dark ones too, as SURF does by the sign of the Laplacian (Bay et al. 2008).

use crate::vision::frame::{Descriptor, Keypoint};
use std::ops::Range;

/// On real recordings 98 to 99% of true matches are within this ratio.
const MAX_SIZE_RATIO: f32 = 1.5;
/// A dark blob's size is multiplied by this, which puts it far from that of any bright one.
const DARK_FACTOR: f32 = 1e9;

/// A frame's keypoints in the order in which they are compared. An index into it is a place.
pub(super) struct SizeOrder {
    /// The bits of each size, above the keypoint's index.
    keys: Vec<u64>,
}

impl SizeOrder {
    /// Unless `by_size`, all are taken to be of one size. They then keep their order, and all may match.
    pub fn new(keypoints: &[Keypoint], descriptors: &[Descriptor], by_size: bool) -> Self {
        let key = |((keypoint, descriptor), index): ((&Keypoint, &Descriptor), u64)| {
            let factor = || [1.0, DARK_FACTOR][usize::from(is_dark(descriptor))];
            let size = if by_size { keypoint.scale_px * keypoint.depth_m * factor() } else { 1.0 };
            u64::from(size.to_bits()) << 32 | index
        };
        let mut keys = Vec::from_iter(keypoints.iter().zip(descriptors).zip(0..).map(key));
        keys.sort_unstable();
        Self { keys }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    /// The index of the keypoint at `place`.
    #[inline(always)]
    pub fn keypoint(&self, place: usize) -> usize {
        usize::from(self.keys[place] as u16)
    }

    /// Moves `alike` on to the places of the keypoints that are of about the size of those at `places`
    /// of `other`. It must be where earlier places left it, or empty at the start.
    #[inline(always)]
    pub fn advance(&self, alike: &mut Range<usize>, other: &Self, places: Range<usize>) {
        let size = |key: u64| f32::from_bits((key >> 32) as u32);
        let below = |from: usize, limit: f32| {
            from + self.keys[from..].iter().take_while(|&&key| size(key) < limit).count()
        };
        alike.start = below(alike.start, size(other.keys[places.start]) / MAX_SIZE_RATIO);
        alike.end =
            below(alike.end, size(other.keys[places.end - 1]) * MAX_SIZE_RATIO).max(alike.start);
    }
}

/// Whether the gradients around a keypoint point away from it. Saved keypoints have no sign of their own.
fn is_dark(descriptor: &Descriptor) -> bool {
    // For the middle two cells of the middle two rows, how far each bin points outwards.
    const OUTWARDS: [[i16; 16]; 2] = [
        [-2, -3, -2, 0, 2, 3, 2, 0, 2, 0, -2, -3, -2, 0, 2, 3],
        [-2, 0, 2, 3, 2, 0, -2, -3, 2, 3, 2, 0, -2, -3, -2, 0],
    ];
    let mut flux = 0;
    for (first, outwards) in [(40, OUTWARDS[0]), (72, OUTWARDS[1])] {
        for (&root, weight) in descriptor[first..first + 16].iter().zip(outwards) {
            flux += i32::from(u16::from(root).pow(2)) * i32::from(weight);
        }
    }
    flux > 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::synth::Scene;
    use crate::vision::device::Cpu;
    use crate::vision::testing::{Rig, SMALL};

    #[test]
    fn a_descriptor_tells_a_dark_blob_from_a_bright_one() {
        let frame = Rig::new(&Cpu, Scene::room().with_size(SMALL)).frame(0);
        let grey = |x: f32, y: f32| {
            let at = |v: f32, len: usize| ((v + 0.5) as usize).min(len - 1);
            frame.pyramid.intensity[at(y, SMALL.height) * SMALL.width + at(x, SMALL.width)]
        };
        let mean_around = |own: &Keypoint, scales: f32| {
            let ring = (0..16).map(|step| (step as f32 * std::f32::consts::FRAC_PI_8).sin_cos());
            let radius = scales * own.scale_px;
            ring.map(|(y, x)| grey(own.x + radius * x, own.y + radius * y)).sum::<f32>()
        };
        let all = frame.frame.found.iter().zip(&frame.frame.descriptors);
        let verdicts = Vec::from_iter(
            all.map(|(own, bins)| (is_dark(bins), mean_around(own, 0.7) < mean_around(own, 2.5))),
        );
        let right = verdicts.iter().filter(|(said, is)| said == is).count();
        let dark = verdicts.iter().filter(|own| own.1).count();
        assert!(dark > 50 && verdicts.len() - dark > 50, "{dark} of {}", verdicts.len());
        assert!(right * 10 >= verdicts.len() * 9, "{right} of {}", verdicts.len());
    }
}
