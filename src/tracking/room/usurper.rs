//! The search of a frame's pairs for a usurper: something that has been taken for the room.
//!
//! The gyro is asked first, then the matches (`rival`), and last the pixels behind them (`dissent`).

use super::dissent::{Dissent, Hearing, Testimony};
use super::pixel_votes::ThumbnailPair;
use super::rival::{Contest, SHORT_GAP_FRAMES, fewest_matches};
use super::rivalry::Rivalry;
use super::suspect::{SKEW_S, Suspect};
use super::vigilance::Look;
use crate::geometry::{DepthNoise, NoiseSettings, Pose};
use crate::image::Image;
use crate::map::{FrameId, MaskedFrame};
use crate::tracking::pair::{Basis, Pair};
use crate::tracking::prediction::MotionModel;
use crate::util::parallel;
use crate::vision::align;
use crate::vision::device::{Device, Result};
use crate::vision::frame::Odds;
use crate::vision::verify::Verifier;

/// A frame and its pairs, and what helps to tell the room from the rest.
pub(in crate::tracking) struct Search<'a, D: Device> {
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
    pub expected: &'a (dyn Fn(FrameId) -> Option<Pose> + Sync),
}

/// What a frame's pairs have followed.
pub(in crate::tracking) enum Verdict {
    Room,
    /// Something behind which there is more than any earlier frame shows.
    NewBackdrop,
    /// One of two things that move apart. Either may be the room.
    Contested,
    /// Something else, in whole or in part, which these cells mark as moving.
    Usurper(Image<Odds>),
}

type Finding<'a, D> = (&'a Pair<D>, Rivalry);

impl<'a, D: Device> Search<'a, D> {
    pub fn run(&self, reader: &mut D::Reader) -> Result<Verdict> {
        if let Some(found) = self.by_gyro() {
            return self.weigh(reader, found, true);
        }
        // A brief look is over before another thread has woken.
        let (testimony, finding) = match self.look {
            Look::Brief => (self.by_backdrop(reader), self.by_matches()),
            _ => parallel::join(|| self.by_backdrop(reader), || self.by_matches()),
        };
        let by_matches = match finding {
            Some(found) => self.weigh(reader, found, false)?,
            None => Verdict::Room,
        };
        if matches!(by_matches, Verdict::Usurper(_)) {
            return Ok(by_matches);
        }
        match (testimony?, by_matches) {
            (Testimony::Dissent(Dissent { pair, near, room, is_decided }), _) => {
                let rivalry = Rivalry { is_decided, ..self.contest(pair).rivalry(near, room) };
                self.weigh(reader, (pair, rivalry), true)
            }
            (Testimony::NewBackdrop, Verdict::Room) => Ok(Verdict::NewBackdrop),
            (_, by_matches) => Ok(by_matches),
        }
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
        let (rivalry, undecided) = match self.contest(pair).among_the_rest() {
            Some(rivalry) if rivalry.is_decided => (Some(rivalry).filter(was_followed), None),
            undecided if self.look >= Look::Close => {
                let mixed = self.contest(pair).among_the_inliers();
                (
                    mixed.or_else(|| self.contest(pair).hidden_in(&self.previous()?.result)),
                    undecided,
                )
            }
            undecided => (None, undecided),
        };
        let older = self.fitted().find(|own| self.gap_frames(own) == SHORT_GAP_FRAMES);
        let older = older.filter(|&own| self.look == Look::Thorough && !std::ptr::eq(own, pair));
        let is_clear = |Rivalry { rival, winner, .. }: &Rivalry| {
            let motions = [rival.target_from_source, winner.target_from_source];
            self.suspect(pair).are_apart_at(&motions, winner.keypoints.iter(), SKEW_S)
        };
        rivalry
            .map(|own| (pair, own))
            .or_else(|| Some((older?, self.contest(older?).among_the_inliers()?)))
            .or_else(|| Some((pair, undecided.filter(is_clear)?)))
    }

    fn by_backdrop(&self, reader: &mut D::Reader) -> Result<Testimony<'a, D>> {
        let &Self { align_model: model, cells, depth_noise, .. } = self;
        let fewest = fewest_matches(self.verifier);
        let suspects = self
            .fitted()
            .filter(|pair| pair.inliers.len() >= fewest)
            .map(|pair| self.suspect(pair));
        let hearing = Hearing { model, cells, depth_noise };
        hearing.dissent(reader, suspects, self.look >= Look::Close)
    }

    /// Unless the finding `is_certain`, the pixels must uphold it.
    fn weigh(
        &self,
        reader: &mut D::Reader,
        (pair, rivalry): Finding<'_, D>,
        is_certain: bool,
    ) -> Result<Verdict> {
        let (source, grids) = (self.source, &self.verifier.grids);
        let now = D::read(reader, &source.frame.thumbnail)?.to_vec();
        let pixels = ThumbnailPair {
            camera: &grids.thumbnail,
            noise: self.depth_noise,
            now: &now,
            earlier: D::read(reader, &pair.target.frame.thumbnail)?,
            gain: source.frame.exposure.gain_to(&pair.target.frame.exposure, grids),
        };
        if !rivalry.is_decided {
            let is_contested = is_certain || rivalry.is_left_open_by(&pixels);
            return Ok(if is_contested { Verdict::Contested } else { Verdict::Room });
        }
        if !is_certain && !rivalry.is_upheld_by(&pixels) {
            return Ok(Verdict::Room);
        }
        tracing::debug!(position = source.label.position, "another motion is the room's");
        Ok(Verdict::Usurper(rivalry.label(self.verifier, &pixels, self.cells)))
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

    fn suspect(&self, pair: &'a Pair<D>) -> Suspect<'a, D> {
        let (model, target) = (self.motion_model, pair.target.label.id);
        Suspect {
            verifier: self.noisy_verifier(),
            source: &self.source.frame,
            pair,
            gap_frames: self.gap_frames(pair),
            by_path: (self.expected)(target),
            turning_rad_per_s: model.angular_speed_rad_per_s() + model.angular_speed_at(target),
        }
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
