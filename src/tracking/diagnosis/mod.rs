//! What is wrong with the input, said once and in plain words.

mod calibration_warning;
mod outlines;

use crate::estimator::{SensorEstimate, is_motion};
use crate::geometry::Pose;
use crate::map::MaskedFrame;
use crate::optim::displacement_m;
use crate::tracking::frames::MatchedFrame;
use crate::tracking::health::FrameQuality;
use crate::tracking::state::Caveat;
use crate::vision::device::{Device, Result};
use crate::vision::frame::Grids;
use outlines::OutlineCheck;

/// The outlines are checked in so many frames at the start, and then once in so many while they fit.
const CHECKED_FRAMES: usize = 10;
/// After a longer step, the velocity is too rough to undo even a real camera's delay of depth.
const MAX_CHECKED_STEP_M: f64 = 0.15;
/// A camera whose images change in so many frames at rest has noise, and repeats none unless it is frozen.
const NOISY_FRAMES: usize = 30;
/// A smaller share of the view that is fixed to the camera is left out without a word.
const NOTABLE_SHARE: f32 = 0.02;
/// An early estimate of the calibration may be far off, so a correction must last this many frames.
const LASTING_FRAMES: usize = 300;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Finding {
    FixedPart,
    Dots,
    /// Depth and colour do not fit each other, or the calibration.
    Misfit,
}

pub(super) struct Diagnosis<D: Device> {
    reader: D::Reader,
    grids: Grids,
    outlines: OutlineCheck,
    offered_frames: usize,
    /// The step to the latest frame that was no repeat.
    last_step: Pose,
    /// In how many frames in a row the images have changed at rest. It stops at the limit.
    restless_frames: usize,
    /// For how many frames the calibration has been corrected by much.
    corrected_frames: usize,
    said: Vec<(Finding, String)>,
}

impl<D: Device> Diagnosis<D> {
    pub fn new(device: &D, grids: Grids) -> Result<Self> {
        Ok(Self {
            reader: device.reader()?,
            grids,
            outlines: OutlineCheck::default(),
            offered_frames: 0,
            last_step: Pose::identity(),
            restless_frames: 0,
            corrected_frames: 0,
            said: Vec::new(),
        })
    }

    /// Whether depth has lately not shown what colour shows.
    pub fn is_contradicted(&self) -> bool {
        self.outlines.is_contradicted()
    }

    /// Why the pose of a frame with this `quality` is suspect, if it is.
    pub fn caveat(&self, matched: &MatchedFrame<D>, quality: FrameQuality) -> Option<Caveat> {
        let cannot_repeat = is_motion(&self.last_step) || self.restless_frames == NOISY_FRAMES;
        if matched.prepared.screened.is_repeat && cannot_repeat {
            return Some(Caveat::Frozen);
        }
        (quality.is_good() && self.is_contradicted()).then_some(Caveat::Contradicted)
    }

    /// Takes in a corrected frame that has both depth and texture.
    pub fn offer(&mut self, images: &MaskedFrame<D>) -> Result<()> {
        if displacement_m(&self.last_step) > MAX_CHECKED_STEP_M {
            return Ok(());
        }
        self.offered_frames += 1;
        if self.is_contradicted()
            || self.offered_frames < CHECKED_FRAMES
            || self.offered_frames.is_multiple_of(CHECKED_FRAMES)
        {
            let odds = D::read(&mut self.reader, &images.mask.pixels)?.to_vec();
            let texels = D::read(&mut self.reader, &images.frame.dense)?;
            self.outlines.add(self.grids.dense.size(), texels, &odds);
        }
        Ok(())
    }

    /// The warnings that are due at this frame.
    pub fn news(&mut self, matched: &MatchedFrame<D>, sensor: &SensorEstimate) -> Vec<String> {
        let known = self.said.len();
        if !matched.prepared.screened.is_repeat {
            self.last_step = matched.step.previous_from_frame;
            if self.restless_frames < NOISY_FRAMES {
                let is_at_rest = matched.step.is_measured && !is_motion(&self.last_step);
                self.restless_frames = if is_at_rest { self.restless_frames + 1 } else { 0 };
            }
        }
        let share = matched.known.found_share;
        if share >= NOTABLE_SHARE {
            self.say(Finding::FixedPart, || {
                format!(
                    "about {:.0}% of the view travels with the camera, like a part of a robot or dirt on the lens, and is \
                     left out; `Options::ignore` leaves it out from the first frame",
                    100.0 * share
                )
            });
        }
        if matched.prepared.screened.had_dots {
            self.say(Finding::Dots, || {
                "the images show a projector's dots, which travel with the camera and are taken out; \
                 that costs detail, so record colour or switch the projector off"
                    .into()
            });
        }
        if self.is_contradicted() {
            self.say(Finding::Misfit, || {
                "depth does not show what colour shows, so poses are suspect; depth is probably of \
                 another moment than its stamp says, or not registered to colour. Check the streams' \
                 stamps and the calibration"
                    .into()
            });
        }
        let correction = calibration_warning::warning(sensor.stated(), &sensor.model);
        self.corrected_frames = if correction.is_some() { self.corrected_frames + 1 } else { 0 };
        if let Some(text) = correction.filter(|_| self.corrected_frames >= LASTING_FRAMES) {
            self.say(Finding::Misfit, || text);
        }
        self.said[known..].iter().map(|(_, text)| text.clone()).collect()
    }

    /// The warning that is due only because a run ends with this `sensor`.
    pub fn last_news(&self, sensor: &SensorEstimate) -> Option<String> {
        let last = calibration_warning::warning(sensor.stated(), &sensor.model);
        last.filter(|_| !self.has_said(Finding::Misfit))
    }

    fn has_said(&self, finding: Finding) -> bool {
        self.said.iter().any(|said| said.0 == finding)
    }

    fn say(&mut self, finding: Finding, text: impl FnOnce() -> String) {
        if !self.has_said(finding) {
            self.said.push((finding, text()));
        }
    }
}
