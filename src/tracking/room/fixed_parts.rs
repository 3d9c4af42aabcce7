//! Parts that are fixed to the camera, such as a gripper or a deck. They are left out of the scene.
//!
//! Now and then a thumbnail is compared with one from before the camera moved. A surface that has
//! kept its depth in the image is fixed if its pixels clearly fit no motion better than the camera's.
//! A floor under a wheeled robot keeps its depth too, but its texture moves. A part is let go when
//! its pixels change.
//!
//! A spot on the lens, or text that is drawn over the image, has no depth of its own. It is found by
//! its keypoints, which keep their pixels while the camera's motion should have moved them.
//!
//! If people drag the pose of a camera at rest, the room itself seems fixed to it. So a part must be
//! near, and a spot no farther than what the camera's motion was measured on.

use super::pixel_votes::{ThumbnailPair, Vote};
use super::rival::room_from_m;
use crate::geometry::{DepthNoise, Pose, Rigid, Size};
use crate::image::Image;
use crate::optim::{LEVER_ARM_M, displacement_m};
use crate::tracking::frames::Step;
use crate::tracking::known_odds::KnownOdds;
use crate::tracking::pair::Pair;
use crate::tracking::setup::Setup;
use crate::util::quantile;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::{Exposure, Frame, Grids, IGNORED, Odds, Texel};
use crate::vision::verify::Verifier;
use std::cell::LazyCell;
use std::sync::Arc;

/// Two thumbnails are compared once the scene has moved by about this many of their pixels.
const MIN_SHIFT_PX: f64 = 1.5;
/// While nothing is in doubt, they are also at least this many frames apart.
const SETTLED_INTERVAL_FRAMES: usize = 8;
/// A depth is kept if it changes by under this many standard deviations.
const KEPT_SIGMAS: f32 = 2.0;
/// Neighbours whose depths differ by more than this share are on two surfaces.
const STEP_SHARE: f32 = 0.15;
/// A surface is fixed if this share of the image votes so, and this many times as much as against.
const MIN_VOTE_SHARE: f32 = 0.003;
const MIN_VOTE_RATIO: usize = 4;
/// Each comparison adds one to a pixel's score, or takes one. It is fixed from `FIXED_SCORE` on.
const FIXED_SCORE: u8 = 2;
const MAX_SCORE: u8 = 3;
/// So many pixels around a part are left out too: descriptors reach there, and corrections move it.
const MARGIN_PX: usize = 2;

/// A keypoint rests if it moves by under this share of RANSAC's gate, though it should move by over this.
const RESTING_GATES: f32 = 0.2;
const EXPECTED_GATES: f32 = 1.5;
/// It must also be within this quantile of the inliers' depths.
const SPOT_DEPTH_QUANTILE: f32 = 0.9;
/// A pixel is a spot after resting in so many frames. Once in so many, it has to rest again to stay one.
const SPOT_FRAMES: u8 = 3;
const SPOT_MEMORY_FRAMES: usize = 300;

/// The thumbnail that the next one is compared with.
struct Earlier {
    texels: Vec<Texel>,
    exposure: Exposure,
    earlier_from_latest: Pose,
    frames: usize,
}

pub(in crate::tracking) struct FixedParts<M: Methods> {
    device: M,
    reader: M::Reader,
    grids: Grids,
    noise: DepthNoise,
    /// The pixels that the caller has ruled out.
    given: Image<bool>,
    scores: Image<u8>,
    /// In how many frames a keypoint has rested at each pixel.
    rests: Image<u8>,
    frames: usize,
    earlier: Option<Earlier>,
    /// Whether few pixels are on their way to being fixed, or to being let go.
    is_settled: bool,
    cells: Image<Odds>,
    known: Option<Arc<KnownOdds<M>>>,
    found_share: f32,
}

impl<M: Methods> FixedParts<M> {
    pub fn new(setup: &Setup<M>) -> Result<Self> {
        let size = setup.layout.grids.thumbnail.size();
        let mut parts = Self {
            device: setup.device.clone(),
            reader: setup.device.reader()?,
            grids: setup.layout.grids,
            noise: setup.settings.noise.depth(),
            given: setup.ignored_on_thumbnail(),
            scores: Image::filled(size, 0),
            rests: Image::filled(size, 0),
            frames: 0,
            earlier: None,
            is_settled: false,
            cells: Image::filled(size, 0),
            known: None,
            found_share: 0.0,
        };
        parts.publish()?;
        Ok(parts)
    }

    pub fn reconfigure(&mut self, setup: &Setup<M>) {
        self.noise = setup.settings.noise.depth();
    }

    /// The pixels to leave out, if there are any.
    pub fn known(&self) -> Option<&Arc<KnownOdds<M>>> {
        self.known.as_ref()
    }

    /// The same on the thumbnail's grid.
    pub fn cells(&self) -> &Image<Odds> {
        &self.cells
    }

    /// The share of the view that was found to be fixed, and was not given.
    pub fn found_share(&self) -> f32 {
        self.found_share
    }

    /// Asks for the next comparison to come soon.
    pub fn unsettle(&mut self) {
        self.is_settled = false;
    }

    /// Takes in the `pair` of a frame with the one before, and the step that was measured from it.
    pub fn find_spots(
        &mut self,
        verifier: &Verifier,
        source: &Frame<M>,
        pair: &Pair<M>,
        step: &Step,
    ) -> Result<()> {
        self.frames += 1;
        let mut has_changed = self.frames.is_multiple_of(SPOT_MEMORY_FRAMES);
        if has_changed {
            self.rests.pixels_mut().iter_mut().for_each(|rests| *rests = rests.saturating_sub(1));
        }
        let mut outliers = pair.result.all_matches();
        outliers.retain(|found| found.inlier == 0);
        let [at_rest, by_step] = [Pose::identity(), step.previous_from_frame]
            .map(|motion| verifier.misses(&motion.into(), pair.points(source), &outliers));
        let gate_rad = verifier.gate_across_rad();
        let depths_m = || pair.inliers.iter().map(|found| pair.ends(source, found)[0].depth_m);
        let far_m = LazyCell::new(|| quantile(depths_m(), SPOT_DEPTH_QUANTILE).unwrap_or(0.0));
        let mut counted = Vec::new();
        for ((found, at_rest), by_step) in outliers.iter().zip(at_rest).zip(by_step) {
            let ends = pair.ends(source, found);
            if at_rest.across_rad < RESTING_GATES * gate_rad
                && by_step.across_rad > EXPECTED_GATES * gate_rad
                && ends[0].depth_m <= *far_m
                && let Some(at) =
                    self.grids.thumbnail.nearest_pixel(ends[0].point(&self.grids.full), 0)
                && self.rests[at] < SPOT_FRAMES
                && !counted.contains(&at)
            {
                counted.push(at);
                self.rests[at] += 1;
                has_changed |= self.rests[at] == SPOT_FRAMES;
            }
        }
        if has_changed { self.publish() } else { Ok(()) }
    }

    /// Takes in a frame as it was captured, in which a fixed part has not been moved by any correction.
    pub fn update(&mut self, frame: &Frame<M>, step: &Step) -> Result<()> {
        let mut earlier = self.earlier.take().filter(|_| step.is_measured);
        if let Some(earlier) = &mut earlier {
            earlier.earlier_from_latest *= step.previous_from_frame;
            earlier.frames += 1;
        }
        if earlier.as_ref().is_some_and(|earlier| !self.is_due(earlier)) {
            self.earlier = earlier;
            return Ok(());
        }
        if !frame.exposure.has_depth(&self.grids) {
            return Ok(());
        }
        let texels = M::read(&mut self.reader, &frame.thumbnail)?.to_vec();
        if let Some(earlier) = earlier {
            self.compare(&texels, frame.exposure, &earlier);
            self.publish()?;
        }
        let (exposure, earlier_from_latest) = (frame.exposure, Pose::identity());
        self.earlier = Some(Earlier { texels, exposure, earlier_from_latest, frames: 0 });
        Ok(())
    }

    fn is_due(&self, earlier: &Earlier) -> bool {
        let shift_px = displacement_m(&earlier.earlier_from_latest) / LEVER_ARM_M
            * f64::from(self.grids.thumbnail.fx);
        shift_px >= MIN_SHIFT_PX && (!self.is_settled || earlier.frames >= SETTLED_INTERVAL_FRAMES)
    }

    fn compare(&mut self, now: &[Texel], exposure: Exposure, earlier: &Earlier) {
        let pair = ThumbnailPair {
            camera: &self.grids.thumbnail,
            noise: self.noise,
            now,
            earlier: &earlier.texels,
            gain: exposure.gain_to(&earlier.exposure, &self.grids),
        };
        let change_sigmas = |at: usize| {
            let [now_m, earlier_m] = [now[at].depth_m, earlier.texels[at].depth_m];
            let is_known = now_m > 0.0 && earlier_m > 0.0;
            is_known.then(|| (now_m - earlier_m).abs() / self.noise.sigma_m(now_m))
        };
        let has_kept = |at: usize| change_sigmas(at).is_some_and(|sigmas| sigmas < KEPT_SIGMAS);
        let motions = [Pose::identity(), earlier.earlier_from_latest].map(Rigid::from);
        let fewest = (MIN_VOTE_SHARE * now.len() as f32) as usize;

        let room_m = room_from_m(now.iter().map(|texel| texel.depth_m));

        let before = self.scores.clone();
        let scores = self.scores.pixels_mut();
        for surface in surfaces(before.size(), now, has_kept) {
            if surface.len() < fewest {
                continue;
            }
            let votes = Vec::from_iter(surface.iter().map(|&at| pair.vote(at, motions.each_ref())));
            let [fixed, in_scene] = [Vote::First, Vote::Second]
                .map(|kind| votes.iter().filter(|&&own| own == kind).count());
            let depth_m = quantile(surface.iter().map(|&at| now[at].depth_m), 0.5);
            for at in surface {
                if depth_m < Some(room_m) && fixed >= fewest.max(MIN_VOTE_RATIO * in_scene) {
                    scores[at] = MAX_SCORE.min(scores[at] + 1);
                } else if in_scene >= fewest.max(fixed) {
                    scores[at] = scores[at].saturating_sub(1);
                }
            }
        }
        for (at, score) in scores.iter_mut().enumerate() {
            if *score > 0 && !has_kept(at) {
                *score -= 1;
            }
        }
        let in_doubt = scores.iter().filter(|&score| (1..FIXED_SCORE).contains(score)).count();
        let known = before.pixels().iter().filter(|&&score| score >= FIXED_SCORE).count();
        self.is_settled = in_doubt < fewest.max(known / 4);
    }

    /// Makes the odds anew if the scores have changed them.
    fn publish(&mut self) -> Result<()> {
        let size = self.scores.size();
        let mut cells = Image::filled(size, 0);
        let mut found = 0;
        for at @ [x, y] in (0..size.height).flat_map(|y| (0..size.width).map(move |x| [x, y])) {
            let is_part = self.scores[at] >= FIXED_SCORE;
            let is_spot = self.rests[at] == SPOT_FRAMES;
            found += usize::from((is_part || is_spot) && !self.given[at]);
            if is_part || self.given[at] {
                let around = |at: usize, len: usize| {
                    at.saturating_sub(MARGIN_PX)..len.min(at + MARGIN_PX + 1)
                };
                for row in around(y, size.height) {
                    cells.pixels_mut()[row * size.width..][around(x, size.width)].fill(IGNORED);
                }
            } else if is_spot {
                cells[at] = IGNORED;
            }
        }
        self.found_share = found as f32 / size.area() as f32;
        if cells != self.cells {
            let known = cells
                .pixels()
                .contains(&IGNORED)
                .then(|| KnownOdds::new(&self.device, &self.grids, &cells));
            self.known = known.transpose()?.map(Arc::new);
            self.cells = cells;
        }
        Ok(())
    }
}

/// The connected surfaces among the `chosen` pixels, each as its indices.
fn surfaces(size: Size, texels: &[Texel], chosen: impl Fn(usize) -> bool) -> Vec<Vec<usize>> {
    let mut is_free = Vec::from_iter((0..texels.len()).map(chosen));
    let mut surfaces = Vec::new();
    for seed in 0..texels.len() {
        if !std::mem::take(&mut is_free[seed]) {
            continue;
        }
        let mut surface = vec![seed];
        let mut visited = 0;
        while let Some(&at) = surface.get(visited) {
            visited += 1;
            let (x, y) = (at % size.width, at / size.width);
            let neighbours = [
                (x > 0).then(|| at - 1),
                (x + 1 < size.width).then_some(at + 1),
                (y > 0).then(|| at - size.width),
                (y + 1 < size.height).then_some(at + size.width),
            ];
            for next in neighbours.into_iter().flatten() {
                let step_m = (texels[next].depth_m - texels[at].depth_m).abs();
                if step_m < STEP_SHARE * texels[at].depth_m && std::mem::take(&mut is_free[next]) {
                    surface.push(next);
                }
            }
        }
        surfaces.push(surface);
    }
    surfaces
}
