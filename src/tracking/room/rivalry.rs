//! The rigid bodies of a pair that has taken something else for the room, and which pixels are whose.

use super::pixel_votes::{Tally, ThumbnailPair, Vote};
use crate::geometry::{Pinhole, Pose, Rigid, Vec3};
use crate::image::Image;
use crate::optim::displacement_m;
use crate::tracking::known_odds::MOVING;
use crate::util::quantile;
use crate::vision::frame::{IGNORED, Keypoint, ODDS_SCALE, Odds};
use crate::vision::verify::Verifier;
use nalgebra::{Matrix2, Vector2};

/// A body's far end is this quantile of its keypoints' depths.
pub(super) const FAR_QUANTILE: f32 = 0.8;
/// One body is about as far as another from this share of its far end on.
pub(super) const AS_FAR_SHARE: f32 = 0.9;
/// A rival that may be the room has this share of the winner's votes among the pixels, and at least so many.
const CONTESTING_SHARE: f32 = 0.3;
const CONTESTING_VOTES: usize = 30;
/// The winner must have this share of all pixels. Two like pictures fit both motions, but for a few.
const OWNED_SHARE: f32 = 0.1;
/// A body flanks another by this share of its own extent. Two of one extent would otherwise do so by chance.
const FLANK_SHARE: f32 = 0.05;
/// A pixel belongs with the nearest of up to this many keypoints of each body, if that is within this
/// share of its depth.
const LABELLED_KEYPOINTS: usize = 96;
const LABEL_REACH: f32 = 0.25;
/// A keypoint is alone without this many others of its body within that reach.
const MIN_NEIGHBOURS: usize = 2;
/// A pixel is behind a body from this ratio to its far end on.
const BEHIND_RATIO: f32 = 1.1;
/// Two depths are clearly apart from this ratio on.
const STRAY_RATIO: f32 = 1.25;

/// The keypoints of a source that share a rigid motion.
pub(super) struct Body {
    pub target_from_source: Rigid,
    pub keypoints: Vec<Keypoint>,
}

impl Body {
    pub fn depth_m(&self, share: f32) -> f32 {
        quantile(self.keypoints.iter().map(|own| own.depth_m), share).unwrap_or(0.0)
    }

    pub fn far_m(&self) -> f32 {
        self.depth_m(FAR_QUANTILE)
    }

    /// Whether it has keypoints left and right of `other`, or above and below it.
    pub fn flanks(&self, other: &Self) -> bool {
        self.is_either_side_of(other) || self.encloses(other, |own| own.y)
    }

    pub fn is_either_side_of(&self, other: &Self) -> bool {
        self.encloses(other, |own| own.x)
    }

    fn encloses(&self, other: &Self, axis: fn(&Keypoint) -> f32) -> bool {
        const ENDS: [f32; 2] = [0.1, 0.9];
        let [[first, last], [others_first, others_last]] = [self, other].map(|body| {
            ENDS.map(|share| quantile(body.keypoints.iter().map(axis), share).unwrap_or(f32::NAN))
        });
        let margin = FLANK_SHARE * (last - first);
        first + margin < others_first && last - margin > others_last
    }

    /// It grows as the area that the keypoints cover in the image.
    pub fn width(&self) -> f32 {
        let pixels = self.keypoints.iter().map(|own| Vector2::new(own.x, own.y));
        let count = self.keypoints.len() as f32;
        let mean = pixels.clone().sum::<Vector2<f32>>() / count;
        let scatter: Matrix2<f32> = pixels.map(|own| (own - mean) * (own - mean).transpose()).sum();
        (scatter / count).determinant().max(0.0).sqrt()
    }
}

/// A pair whose best motion seems not to be the room's.
pub(super) struct Rivalry {
    pub winner: Body,
    pub rival: Body,
    /// What else moves in front of the rival. The mask is made anew, and each would be the next winner.
    pub others: Vec<Body>,
    /// Whether the rival surrounds the winner, and is no farther.
    pub is_around: bool,
    /// Whether the rival is the room. If not, it may be.
    pub is_decided: bool,
}

impl Rivalry {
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
        // A screen's own pixels are as far as the wall around it.
        let behind_m = if self.is_around { BEHIND_RATIO * self.winner.far_m() } else { 0.0 };
        let near_m = self.rival.depth_m(0.5).max(behind_m);
        let motions = [&self.rival.target_from_source, &self.winner.target_from_source];
        let far = (0..pixels.now.len()).filter(|&at| pixels.now[at].depth_m >= near_m);
        let weight = |at: usize| match pixels.vote(at, motions) {
            Vote::First => pixels.now[at].depth_m.powi(2),
            Vote::Second => -pixels.now[at].depth_m.powi(2),
            Vote::Neither => 0.0,
        };
        far.map(weight).sum::<f32>() >= 0.0
    }

    /// Whether each of the two has pixels of its own, and those that are as far as the rival do not clearly
    /// side with the winner. Matches that have slipped by a period have none.
    pub fn is_left_open_by(&self, pixels: &ThumbnailPair<'_>) -> bool {
        let motions = [&self.rival, &self.winner].map(|body| body.target_from_source);
        let Tally { votes, compared, .. } = pixels.tally(&motions);
        let near_m = AS_FAR_SHARE * self.rival.depth_m(0.5);
        let [own, other] = votes.each_ref().map(|votes| {
            let depths_m = votes.iter().map(|&at| pixels.now[at].depth_m);
            depths_m
                .filter(|&depth_m| depth_m >= near_m)
                .map(|depth_m| depth_m.powi(2))
                .sum::<f32>()
        });
        votes.iter().all(|own| own.len() >= CONTESTING_VOTES)
            && votes[1].len() as f32 >= OWNED_SHARE * compared.len() as f32
            && own >= CONTESTING_SHARE * other
    }

    /// `cells` with the rival's pixels marked as still, and those of every other body as moving.
    pub fn label(
        &self,
        verifier: &Verifier,
        pixels: &ThumbnailPair<'_>,
        cells: &Image<Odds>,
    ) -> Image<Odds> {
        let moving = [&self.winner].into_iter().chain(&self.others);
        let moving = moving.map(|body| (self.without_strays(&verifier.grids.full, body), MOVING));
        let labelled = moving
            .chain([(self.rival.keypoints.clone(), -ODDS_SCALE as Odds)])
            .flat_map(|(all, odds)| {
                let step = all.len().div_ceil(LABELLED_KEYPOINTS).max(1);
                let some = all.into_iter().step_by(step);
                some.map(move |own| (own.point(&verifier.grids.full), odds))
            });
        let labelled: Vec<(Vec3, Odds)> = labelled.collect();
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

    /// The keypoints of a moving `body`, but for those that are alone, or far behind it among the room's.
    /// A few false matches fit any motion, and each would mark all the room around it.
    fn without_strays(&self, camera: &Pinhole, body: &Body) -> Vec<Keypoint> {
        let from_m = (STRAY_RATIO * body.far_m()).max(self.rival.depth_m(0.5) / STRAY_RATIO);
        let points = Vec::from_iter(body.keypoints.iter().map(|own| own.point(camera)));
        let has_company = |own: &Keypoint| {
            let (point, reach_m) = (own.point(camera), LABEL_REACH * own.depth_m);
            let mut near = points.iter().filter(|&other| (other - point).norm() < reach_m);
            near.nth(MIN_NEIGHBOURS).is_some()
        };
        let kept = body.keypoints.iter().filter(|own| own.depth_m < from_m && has_company(own));
        kept.copied().collect()
    }
}
