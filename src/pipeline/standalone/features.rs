//! SIFT, matching and the filters, on frames outside a run.

use super::prepare::prepare_each;
use crate::geometry::{Calibration, Pose};
use crate::image::RgbdImage;
use crate::pipeline::{PipelineError, Settings};
use crate::tracking::{AlgorithmSettings, Setup, StandaloneFrame, correspondences, inliers};
use crate::vision::align::{Align, Problem};
use crate::vision::backend::{Methods, on_device};
use crate::vision::device;
use crate::vision::matching::{MatchPairs, PairResult};
use crate::vision::{Backend, Check, Rejection};

/// A SIFT keypoint that has a depth.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Feature {
    /// Its column and row in the undistorted colour image.
    pub pixel: [f32; 2],
    /// The standard deviation of the Gaussian blur at which it was found.
    pub scale_px: f32,
    /// Where it is in the colour camera.
    pub point_m: [f32; 3],
    /// RootSIFT, with a length of about 320.
    pub descriptor: [u8; 128],
}

/// Two features that look alike.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct FeatureMatch {
    /// An index into the first frame's features.
    pub first: usize,
    /// An index into the second frame's features.
    pub second: usize,
    /// Whether it is an inlier of the pair's rigid motion, as RANSAC found that.
    pub is_inlier: bool,
}

/// How two frames match.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct PairMatch {
    /// The features of each frame, strongest first.
    pub features: [Vec<Feature>; 2],
    /// The matches, the most similar first.
    pub matches: Vec<FeatureMatch>,
    /// What each filter measured.
    pub checks: Vec<Check>,
    /// The camera's motion, refined by the matches and the pixels, or the first filter that failed.
    pub second_from_first: Result<Pose, Rejection>,
}

/// Finds a frame's features, strongest first.
pub fn features(
    frame: &RgbdImage,
    calibration: &Calibration,
    backend: &Backend,
    settings: &Settings,
) -> Result<Vec<Feature>, PipelineError> {
    on_device!(backend, device => {
        let setup = Setup::new(device, settings, calibration, frame.size())?;
        let [prepared] = prepare_each(&setup, [frame])?;
        Ok(described(&setup, &prepared)?)
    })
}

/// Matches two frames as tracking does, but with nothing masked as moving.
pub fn pair_match(
    frames: [&RgbdImage; 2],
    calibration: &Calibration,
    backend: &Backend,
    settings: &Settings,
) -> Result<PairMatch, PipelineError> {
    on_device!(backend, device => {
        compare(&Setup::new(device, settings, calibration, frames[0].size())?, frames)
    })
}

fn compare<M: Methods>(
    setup: &Setup<M>,
    frames: [&RgbdImage; 2],
) -> Result<PairMatch, PipelineError> {
    let [first, second] = &prepare_each(setup, frames)?;
    let AlgorithmSettings { verify, tracking, .. } = &setup.settings;
    let result = setup.matcher(1)?.run(first.view(), &[second.view()])?[0];
    let matches = result.matches().iter().map(|found| FeatureMatch {
        first: found.source.into(),
        second: found.target.into(),
        is_inlier: found.inlier != 0,
    });
    Ok(PairMatch {
        features: [described(setup, first)?, described(setup, second)?],
        matches: matches.collect(),
        checks: verify.checks(result.sorted, &result.rigid, &result.dense).collect(),
        second_from_first: match verify.judge(result.sorted, &result.rigid, &result.dense) {
            Ok(()) => Ok(refined(setup, [first, second], &result, tracking.dense)?),
            Err(rejection) => Err(rejection),
        },
    })
}

fn described<M: Methods>(
    setup: &Setup<M>,
    prepared: &StandaloneFrame<M>,
) -> device::Result<Vec<Feature>> {
    let described =
        prepared.frame.found.iter().zip(setup.device.download(&prepared.frame.descriptors)?);
    let features = described.map(|(keypoint, descriptor)| Feature {
        pixel: [keypoint.x, keypoint.y],
        scale_px: keypoint.scale_px,
        point_m: keypoint.point(&setup.layout.grids.full).into(),
        descriptor,
    });
    Ok(features.collect())
}

/// Refines a pair's rigid fit, and returns `second_from_first`.
pub(super) fn refined<M: Methods>(
    setup: &Setup<M>,
    [first, second]: [&StandaloneFrame<M>; 2],
    result: &PairResult,
    by_pixels_too: bool,
) -> device::Result<Pose> {
    let problem = Problem {
        depth_noise: setup.settings.noise.depth(),
        target: second.view(),
        target_from_source: result.rigid.target_from_source.to_pose(),
        correspondences: &correspondences(
            &inliers(result),
            &first.frame.found,
            &second.frame.found,
        ),
        dense: if by_pixels_too { 1.0 } else { 0.0 },
    };
    Ok(setup.aligner(1)?.run(first.view(), &[problem])?[0].target_from_source())
}
