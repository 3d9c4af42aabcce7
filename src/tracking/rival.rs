//! Which of two rigid motions is the room's.
//!
//! RANSAC takes the motion with the most matches, and the mask then hides all that contradicts it. So
//! a robot's deck, or something large and near, could be taken for the room for good. Here the matches
//! that are left over, masked or not, are fitted again. Their motion is the room's if it is the farther
//! and the wider, and nothing behind it says otherwise. What never moves in the image is held to be
//! part of the camera on weaker grounds.

use super::pixel_votes::{ThumbnailPair, Vote};
use crate::geometry::{Pose, Rigid, Vec3};
use crate::image::Image;
use crate::optim::displacement_m;
use crate::util::quantile;
use crate::vision::frame::{IGNORED, Keypoint, ODDS_SCALE, Odds};
use crate::vision::matching::{Match, PairResult};
use crate::vision::motion::MAX_ODDS;
use crate::vision::verify::{Verifier, cpu::fit_rigid};
use nalgebra::{Matrix2, Vector2};

/// The fewest matches of a rival, for each inlier that any pair needs.
const MATCHES_PER_INLIER: usize = 2;
/// Two motions are distinct if they put most of the winner's matches this many gates apart.
const DISTINCT_GATES: f32 = 1.5;
/// A body's far end is this quantile of its keypoints' depths.
const FAR_QUANTILE: f32 = 0.8;
/// What a rival needs of the winner's far end, and of that times its width in the image: against a
/// winner that moves in the image, and against one that does not.
const AGAINST_MOVING: [f32; 2] = [1.2, 1.5];
const AGAINST_RESTING: [f32; 2] = [0.9, 0.75];
/// A pixel belongs with the nearest of up to this many keypoints of each body, if that is within this
/// share of its depth.
const LABELLED_KEYPOINTS: usize = 96;
const LABEL_REACH: f32 = 0.25;

/// The keypoints of a source that share a rigid motion.
struct Body {
    target_from_source: Rigid,
    keypoints: Vec<Keypoint>,
}

impl Body {
    fn depth_m(&self, share: f32) -> f32 {
        quantile(self.keypoints.iter().map(|own| own.depth_m), share).unwrap_or(0.0)
    }

    fn far_m(&self) -> f32 {
        self.depth_m(FAR_QUANTILE)
    }

    /// It grows as the area that the keypoints cover in the image.
    fn width(&self) -> f32 {
        let pixels = self.keypoints.iter().map(|own| Vector2::new(own.x, own.y));
        let count = self.keypoints.len() as f32;
        let mean = pixels.clone().sum::<Vector2<f32>>() / count;
        let scatter: Matrix2<f32> = pixels.map(|own| (own - mean) * (own - mean).transpose()).sum();
        (scatter / count).determinant().max(0.0).sqrt()
    }
}

/// A pair whose best motion seems not to be the room's.
pub(super) struct Rivalry {
    winner: Body,
    rival: Body,
}

impl Rivalry {
    /// Looks for a rival to the motion in `result`, whose matches are between these `keypoints`.
    pub fn find(
        verifier: &Verifier,
        keypoints: [&[Keypoint]; 2],
        result: &PairResult,
    ) -> Option<Self> {
        let fewest = MATCHES_PER_INLIER * verifier.settings.min_inliers as usize;
        if (result.raw.saturating_sub(result.rigid.inliers) as usize) < fewest
            || result.rigid.inliers < verifier.settings.min_inliers
        {
            return None;
        }
        let ends = |found: &Match| {
            [&keypoints[0][usize::from(found.source)], &keypoints[1][usize::from(found.target)]]
        };
        let body = |target_from_source, matches: &[Match]| Body {
            target_from_source,
            keypoints: matches.iter().map(|found| *ends(found)[0]).collect(),
        };
        let gate_rad = verifier.gate_across_rad();
        let best = result.rigid.target_from_source;
        let all = result.matches().iter().chain(result.masked_matches());
        let (fitting, mut others): (Vec<Match>, Vec<Match>) =
            all.partition(|found| verifier.miss_rad(&best, ends(found)) < gate_rad);
        if others.len() < fewest {
            return None;
        }
        let shifts_rad = fitting.iter().map(|found| {
            let [source, target] = ends(found);
            (source.x - target.x).hypot(source.y - target.y) / verifier.grids.full.fx
        });
        let is_resting = quantile(shifts_rad, 0.5)? < 0.25 * gate_rad;
        let [farther, roomier] = if is_resting { AGAINST_RESTING } else { AGAINST_MOVING };
        let winner = body(best, &fitting);
        let winner_far_m = winner.far_m();
        let beyond = others.iter().filter(|found| ends(found)[0].depth_m >= farther * winner_far_m);
        if (beyond.count() as f32) < (1.0 - FAR_QUANTILE) * fewest as f32 {
            return None;
        }

        others.iter_mut().for_each(|found| found.inlier = 0);
        let fit = fit_rigid(verifier, keypoints, |_| 0.0, &mut others)?;
        others.retain(|found| found.inlier != 0);
        if others.len() < fewest || fit.conditioning > verifier.settings.max_conditioning {
            return None;
        }
        let rival = body(fit.target_from_source, &others);
        let misses_rad =
            fitting.iter().map(|found| verifier.miss_rad(&fit.target_from_source, ends(found)));
        let is_room = (is_resting || rival.width() >= winner.width())
            && rival.far_m() >= farther * winner_far_m
            && rival.far_m() * rival.width() >= roomier * winner_far_m * winner.width()
            && quantile(misses_rad, 0.5)? > DISTINCT_GATES * gate_rad;
        is_room.then_some(Self { winner, rival })
    }

    /// Whether the winner is nearer than the rival to where the camera's path puts the source. If not,
    /// the pair has slipped, as on a repeating texture, and the winner is nothing that moves.
    pub fn was_followed(&self, target_from_source: &Pose) -> bool {
        let off_m = |body: &Body| {
            displacement_m(&body.target_from_source.to_pose().inv_mul(target_from_source))
        };
        off_m(&self.winner) < off_m(&self.rival)
    }

    /// Whether the pixels that are as far as the rival, or farther, side with it. A crowd behind a
    /// desk is far and wide too, but the wall behind the crowd rests with the desk.
    pub fn is_upheld_by(&self, pixels: &ThumbnailPair<'_>) -> bool {
        let near_m = self.rival.depth_m(0.5);
        let motions = [&self.rival.target_from_source, &self.winner.target_from_source];
        let far = (0..pixels.now.len()).filter(|&at| pixels.now[at].depth_m >= near_m);
        let weight = |at: usize| match pixels.vote(at, motions) {
            Vote::First => pixels.now[at].depth_m.powi(2),
            Vote::Second => -pixels.now[at].depth_m.powi(2),
            Vote::Neither => 0.0,
        };
        far.map(weight).sum::<f32>() >= 0.0
    }

    /// `cells` with the winner's pixels marked as moving, and the rival's as still.
    pub fn label(
        &self,
        verifier: &Verifier,
        pixels: &ThumbnailPair<'_>,
        cells: &Image<Odds>,
    ) -> Image<Odds> {
        let labelled = [(&self.winner, MAX_ODDS), (&self.rival, -1.0)].map(|(body, odds)| {
            let some =
                body.keypoints.iter().step_by(body.keypoints.len().div_ceil(LABELLED_KEYPOINTS));
            some.map(move |own| (own.point(&verifier.grids.full), (odds * ODDS_SCALE) as Odds))
        });
        let labelled: Vec<(Vec3, Odds)> = labelled.into_iter().flatten().collect();
        Image::from_fn(cells.size(), |x, y| {
            let depth_m = pixels.now[y * cells.size().width + x].depth_m;
            let point = pixels.camera.unproject(x as f32, y as f32, depth_m);
            let mut nearest = ((LABEL_REACH * depth_m).powi(2), 0);
            for &(other, odds) in &labelled {
                let squared = (other - point).norm_squared();
                nearest = if squared < nearest.0 { (squared, odds) } else { nearest };
            }
            if cells[[x, y]] == IGNORED { IGNORED } else { nearest.1 }
        })
    }
}
