//! Making sure that a frame's pairs follow the room, and matching it again if they do not.

use super::workload::Workload;
use super::{Associator, Matchers, Prediction};
use crate::geometry::Stamp;
use crate::map::MaskedFrame;
use crate::tracking::frames::Covered;
use crate::tracking::known_odds::KnownOdds;
use crate::tracking::matching::pair_matching::PairMatcher;
use crate::tracking::pair::Pair;
use crate::tracking::room::cover::{BEYOND_AFTER_TAKEOVER, Cover};
use crate::tracking::room::takeover::Takeover;
use crate::tracking::room::usurper::{Search, Verdict};
use crate::tracking::room::vigilance::Look;
use crate::tracking::state::Caveat;
use crate::vision::Filter;
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::Frame;
use crate::vision::motion::{Evidence, FindMotion};
use std::sync::Arc;

/// The motion that displaces a usurper may itself mix the room with another. So many are sought in a frame.
const MAX_USURPERS: usize = 2;

type PairsAndUsurper<M> = (Vec<Pair<M>>, Option<KnownOdds<M>>);

impl<M: Methods> Associator<M> {
    pub(super) fn find_cover(&mut self, frame: (&Frame<M>, Stamp)) -> Result<Option<Covered<M>>> {
        let reader = &mut self.matchers.pairs.reader;
        self.cover.find(&self.setup, reader, frame, self.fixed_parts.cells())
    }

    /// Follows the `cover`. If there is none and the step has gone over to one, `source` is matched again without that.
    pub(super) fn watch_cover(
        &mut self,
        cover: &mut Option<Covered<M>>,
        source: &mut MaskedFrame<M>,
        pairs: &mut Vec<Pair<M>>,
        prediction: &Prediction,
    ) -> Result<()> {
        let (PairMatcher { verifier, reader, .. }, Some(pair)) =
            (&mut self.matchers.pairs, pairs.first())
        else {
            return Ok(());
        };
        if cover.is_some() {
            self.cover.follow(verifier, source, pair, self.setup.settings.motion.settle_s.into());
        }
        // The masks of a cover would pass for evidence of the next one.
        if matches!(self.cover, Cover::Present(_)) {
            self.takeover = Takeover::default();
            return Ok(());
        }
        let found =
            self.takeover.detect(verifier, &source.frame, pair, prediction.previous_from_frame);
        let Some((depths_m, feedback)) = found.zip(self.feedback.as_ref()) else { return Ok(()) };
        let Some(oldest) = feedback.reference_frames.first() else { return Ok(()) };
        self.cover =
            Cover::arrived(reader, depths_m, &feedback.frame, (oldest, BEYOND_AFTER_TAKEOVER))?;
        *cover = self.find_cover((&source.frame, source.label.stamp))?;
        if let Some(Covered { odds, .. }) = cover {
            tracing::debug!(position = source.label.position, "the step went over to a cover");
            self.mask_only(source, Some(odds))?;
            *pairs = self.matchers.pairs.match_again(source, pairs, None)?;
        }
        Ok(())
    }

    /// Matches `source` again under another mask if its own has misled its `pairs`. If something else
    /// had been taken for the room, that is returned too.
    pub(super) fn match_with_the_room(
        &mut self,
        source: &mut MaskedFrame<M>,
        mut pairs: Vec<Pair<M>>,
        prediction: &Prediction,
        has_cover: bool,
    ) -> Result<PairsAndUsurper<M>> {
        let is_masked =
            |pair: &Pair<M>| pair.report.rejection.is_some_and(|own| own.filter == Filter::Mask);
        // The prediction that the mask was made from is wrong if the frame before does not match.
        // Whatever does move is still masked in the targets.
        if pairs.first().is_some_and(|pair| pair.target_from_source.is_none())
            && pairs.iter().any(is_masked)
            && !has_cover
        {
            let fixed = self.fixed_parts.known().cloned();
            self.mask_only(source, fixed.as_deref())?;
            pairs = self.matchers.pairs.match_again(source, &pairs, None)?;
        }
        let after_stall = prediction.follows_stall;
        self.matchers.pairs.mend_slips(source, &mut pairs, after_stall)?;
        let (mut usurper, mut look) = (None, self.vigilance.look(self.workload.is_still()));
        for _ in 0..MAX_USURPERS {
            let Some(found) = self.find_usurper(source, &pairs, prediction, look)? else { break };
            (self.workload, self.usurped) = (Workload::default(), Some(source.label.id));
            self.fixed_parts.unsettle();
            self.mask_only(source, Some(&found))?;
            pairs = self.matchers.pairs.match_again(source, &pairs, Some(&found))?;
            if after_stall {
                self.matchers.pairs.mend_slips(source, &mut pairs, after_stall)?;
            }
            (usurper, look) = (Some(found), Look::Thorough);
        }
        self.vigilance.count(prediction.is_tracking, usurper.is_some());
        Ok((pairs, usurper))
    }

    pub(super) fn find_usurper(
        &mut self,
        source: &MaskedFrame<M>,
        pairs: &[Pair<M>],
        prediction: &Prediction,
        look: Look,
    ) -> Result<Option<KnownOdds<M>>> {
        let Matchers { pairs: matcher, align_model, .. } = &mut self.matchers;
        let search = Search {
            verifier: &matcher.verifier,
            align_model,
            source,
            pairs,
            cells: self.fixed_parts.cells(),
            look,
            depth_noise: self.noise.latest(),
            motion_model: &self.motion_model,
            expected: &|target| self.keyframes.pose_of(target)?.between(&prediction.sound?),
        };
        let known = |cells| KnownOdds::new(&self.setup.device, &self.setup.layout.grids, &cells);
        match search.run(&mut matcher.reader)? {
            Verdict::Room => Ok(None),
            Verdict::NewBackdrop => {
                self.vigilance.note_new_backdrop();
                Ok(None)
            }
            Verdict::Contested => {
                self.vigilance.contest();
                Ok(None)
            }
            Verdict::Usurper(cells) => known(cells).map(Some),
        }
    }

    /// Why the frame's pairs may have followed something else, if they may.
    pub(super) fn doubt_of_the_room(&self, is_covered: bool) -> Option<Caveat> {
        let on_cover = (!is_covered && self.cover.has_settled()).then_some(Caveat::OnMovable);
        self.vigilance.is_contested().then_some(Caveat::Contested).or(on_cover)
    }

    /// Replaces the mask of `source` by what is `known`.
    fn mask_only(
        &mut self,
        source: &mut MaskedFrame<M>,
        known: Option<&KnownOdds<M>>,
    ) -> Result<()> {
        let evidence = Evidence::only(known.map(|known| &known.device));
        let mut mask = self.masks.take()?;
        self.matchers.motion.run(&source.frame, &evidence, &mut mask)?;
        source.mask = Arc::new(mask);
        Ok(())
    }
}
