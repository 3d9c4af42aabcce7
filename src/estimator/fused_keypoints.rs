//! A keyframe's keypoints, averaged with their observations in the frames after it.
//!
//! Every later pair with a keyframe shares that keyframe's noise, so it is worth taking out.

use crate::geometry::{Pinhole, Pose, Rigid};
use crate::vision::frame::Keypoint;
use crate::vision::matching::Match;

/// An observation further off than this, in the image or as a share of the depth, is an outlier.
const GATE_PX: f32 = 2.0;
const GATE_DEPTH_SHARE: f32 = 0.03;

#[derive(Clone)]
pub(crate) struct FusedKeypoints {
    keypoints: Vec<Keypoint>,
    observations: Vec<f32>,
}

impl FusedKeypoints {
    pub fn new(own: &[Keypoint]) -> Self {
        Self { keypoints: own.to_vec(), observations: vec![1.0; own.len()] }
    }

    pub fn keypoints(&self) -> &[Keypoint] {
        &self.keypoints
    }

    /// Adds the observations of a frame, which has the keypoints `seen` and is the source of `matches`.
    pub fn add(
        &mut self,
        camera: &Pinhole,
        key_from_frame: &Pose,
        matches: &[Match],
        seen: &[Keypoint],
    ) {
        let key_from_frame = Rigid::from(*key_from_frame);
        for pair in matches {
            let point = key_from_frame.apply(seen[usize::from(pair.source)].point(camera));
            let mean = &mut self.keypoints[usize::from(pair.target)];
            let count = &mut self.observations[usize::from(pair.target)];
            let [x, y] = camera.project(point);
            let [right, down, further] = [x - mean.x, y - mean.y, point.z - mean.depth_m];
            if right * right + down * down < GATE_PX * GATE_PX
                && further.abs() < GATE_DEPTH_SHARE * mean.depth_m
            {
                *count += 1.0;
                mean.x += right / *count;
                mean.y += down / *count;
                mean.depth_m += further / *count;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::{Intrinsics, Size};

    #[test]
    fn observations_are_averaged_in_the_keyframe_and_outliers_are_not() {
        let camera =
            Pinhole::new(&Intrinsics::pinhole(500.0, 500.0, 320.0, 240.0), Size::new(640, 480));
        let at = |x, depth_m| Keypoint { x, y: 240.0, depth_m, scale_px: 2.0 };
        let mut fused = FusedKeypoints::new(&[at(321.0, 2.02)]);
        // From 10 cm to the right, the point at (320, 2 m) is seen 25 px to the left.
        for seen in [at(295.0, 2.0), at(300.0, 2.0), at(295.0, 2.5)] {
            fused.add(
                &camera,
                &Pose::translation(0.1, 0.0, 0.0),
                &[Match { source: 0, target: 0, inlier: 1 }],
                &[seen],
            );
        }
        let mean = fused.keypoints()[0];
        assert!((mean.x - 320.5).abs() < 1e-3 && (mean.depth_m - 2.01).abs() < 1e-5, "{mean:?}");
    }
}
