//! The search of a frame's pairs for a usurper: something that has been taken for the room.
//!
//! The gyro is asked first, then the matches (`rival`), and last the pixels behind them (`dissent`).

use super::dissent::{Dissent, Hearing};
use super::pair::{Basis, Pair};
use super::pixel_votes::ThumbnailPair;
use super::prediction::MotionModel;
use super::rival::{Contest, SHORT_GAP_FRAMES, fewest_matches};
use super::rivalry::Rivalry;
use super::suspect::Suspect;
use super::vigilance::Look;
use crate::geometry::{DepthNoise, NoiseSettings, Pose};
use crate::image::Image;
use crate::map::{FrameId, MaskedFrame};
use crate::vision::align;
use crate::vision::device::{Device, Result};
use crate::vision::frame::Odds;
use crate::vision::verify::Verifier;

/// A frame and its pairs, and what helps to tell the room from the rest.
pub(super) struct Search<'a, D: Device> {
    pub verifier: &'a Verifier,
    pub align_model: &'a align::Model,
    pub source: &'a MaskedFrame<D>,
    pub pairs: &'a [Pair<D>],
    /// What is known of each pixel of the thumbnail.
    pub cells: &'a Image<Odds>,
    pub look: Look,
    /// The noise of depth as it has been measured. A gate for less would leave only what is near.
    pub depth_noise: DepthNoise,
    pub motion_model: &'a MotionModel,
    /// The predicted `target_from_source` of a keyframe.
    pub expected: &'a dyn Fn(FrameId) -> Option<Pose>,
}

type Finding<'a, D> = (&'a Pair<D>, Rivalry);

impl<'a, D: Device> Search<'a, D> {
    /// If a pair has taken something else for the room, in whole or in part, returns the cells with that
    /// marked as moving.
    pub fn run(&self, reader: &mut D::Reader) -> Result<Option<Image<Odds>>> {
        if let Some(found) = self.by_gyro() {
            return self.label(reader, found, true);
        }
        if let Some(found) = self.by_matches()
            && let Some(cells) = self.label(reader, found, false)?
        {
            return Ok(Some(cells));
        }
        self.by_backdrop(reader)?.map_or(Ok(None), |found| self.label(reader, found, true))
    }

    fn by_gyro(&self) -> Option<Finding<'a, D>> {
        let (pair, gyro) = self.previous().zip(self.motion_model.gyro_step())?;
        Some((pair, self.contest(pair).by_gyro(&gyro)?))
    }

    /// Searches the pair that leaves the most matches over, and in a thorough look an older one too.
    fn by_matches(&self) -> Option<Finding<'a, D>> {
        let pair = self.fitted().max_by_key(|pair| pair.report.raw - pair.report.rigid)?;
        let was_followed = |rivalry: &Rivalry| {
            (self.expected)(pair.target.label.id).is_none_or(|pose| rivalry.was_followed(&pose))
        };
        let rivalry = match self.contest(pair).among_the_rest() {
            Some(rivalry) => Some(rivalry).filter(was_followed),
            None if self.look >= Look::Close => self
                .contest(pair)
                .among_the_inliers()
                .or_else(|| self.contest(pair).hidden_in(&self.previous()?.result)),
            None => None,
        };
        let older = self.fitted().find(|own| self.gap_frames(own) == SHORT_GAP_FRAMES);
        let older = older.filter(|&own| self.look == Look::Thorough && !std::ptr::eq(own, pair));
        rivalry
            .map(|own| (pair, own))
            .or_else(|| Some((older?, self.contest(older?).among_the_inliers()?)))
    }

    fn by_backdrop(&self, reader: &mut D::Reader) -> Result<Option<Finding<'a, D>>> {
        let &Self { align_model: model, cells, depth_noise, motion_model, .. } = self;
        let suspect = |pair: &'a Pair<D>| Suspect {
            verifier: self.noisy_verifier(),
            source: &self.source.frame,
            pair,
            gap_frames: self.gap_frames(pair),
            by_path: (self.expected)(pair.target.label.id),
            turning_rad_per_s: motion_model.angular_speed_rad_per_s()
                + motion_model.angular_speed_at(pair.target.label.id),
        };
        let fewest = fewest_matches(self.verifier);
        let suspects = self.fitted().filter(|pair| pair.inliers.len() >= fewest).map(suspect);
        let hearing = Hearing { model, cells, depth_noise };
        let found = hearing.dissent(reader, suspects, self.look >= Look::Close)?;
        Ok(found.map(|Dissent { pair, near, room }| (pair, self.contest(pair).rivalry(near, room))))
    }

    /// Unless the finding `is_certain`, the pixels must uphold it.
    fn label(
        &self,
        reader: &mut D::Reader,
        (pair, rivalry): Finding<'_, D>,
        is_certain: bool,
    ) -> Result<Option<Image<Odds>>> {
        let (source, grids) = (self.source, &self.verifier.grids);
        let now = D::read(reader, &source.frame.thumbnail)?.to_vec();
        let pixels = ThumbnailPair {
            camera: &grids.thumbnail,
            noise: self.depth_noise,
            now: &now,
            earlier: D::read(reader, &pair.target.frame.thumbnail)?,
            gain: source.frame.exposure.gain_to(&pair.target.frame.exposure, grids),
        };
        if !is_certain && !rivalry.is_upheld_by(&pixels) {
            return Ok(None);
        }
        tracing::debug!(position = source.label.position, "another motion is the room's");
        Ok(Some(rivalry.label(self.verifier, &pixels, self.cells)))
    }

    /// The pairs whose matches have a motion.
    fn fitted(&self) -> impl Iterator<Item = &'a Pair<D>> + use<'a, D> {
        let min_inliers = self.verifier.settings.min_inliers;
        let is_fitted = move |pair: &&Pair<D>| {
            pair.basis == Basis::Matches && pair.result.rigid.inliers >= min_inliers
        };
        self.pairs.iter().filter(is_fitted)
    }

    /// The pair with the frame before, if it is one of those.
    fn previous(&self) -> Option<&'a Pair<D>> {
        self.fitted().next().filter(|&pair| std::ptr::eq(pair, &self.pairs[0]))
    }

    fn gap_frames(&self, pair: &Pair<D>) -> usize {
        match pair.target.label.is_loaded {
            true => usize::MAX,
            false => self.source.label.id.abs_diff(pair.target.label.id),
        }
    }

    fn noisy_verifier(&self) -> Verifier {
        let DepthNoise { floor_m: depth_floor_m, at_1m_m: depth_at_1m_m } = self.depth_noise;
        let noise = NoiseSettings { depth_floor_m, depth_at_1m_m, ..self.verifier.noise };
        Verifier { noise, ..*self.verifier }
    }

    fn contest(&self, pair: &'a Pair<D>) -> Contest<'a> {
        Contest {
            verifier: self.noisy_verifier(),
            keypoints: pair.points(&self.source.frame),
            result: &pair.result,
            gap_frames: self.gap_frames(pair),
        }
    }
}
