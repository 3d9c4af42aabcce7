//! The inspect stage: turns a tracked frame's buffers into the debug data of its report.

use super::messages::{DebugBuffers, Reported};
use crate::geometry::{Rigid, Size};
use crate::map::MaskedFrame;
use crate::pipeline::FrameReport;
use crate::pipeline::inspect::{
    Agreement, Comparison, Fate, Field, Line, Mark, Matching, Pictures, Quantity,
};
use crate::tracking::{Pair, Setup, TrackedFrame};
use crate::vision::backend::Methods;
use crate::vision::device::Result;
use crate::vision::frame::{Odds, Texel, probability};
use crate::vision::matching::Match;
use crate::vision::pyramid::level_at_least;
use crate::vision::scene_flow::{FlowVector, Validity};
use crate::vision::verify::thumbnails::{Meeting, Thumbnail, Warp};
use std::sync::Arc;

/// Depth is shown on the coarsest level that is at least this wide.
const DEPTH_WIDTH: usize = 320;

pub(in crate::pipeline) struct InspectStage<'a, M: Methods> {
    setup: &'a Setup<M>,
    reader: M::Reader,
}

impl<'a, M: Methods> InspectStage<'a, M> {
    pub fn new(setup: &'a Setup<M>) -> Result<Self> {
        Ok(Self { setup, reader: setup.device.reader()? })
    }

    /// Goes on with other settings.
    pub fn reconfigure(&mut self, setup: &'a Setup<M>) {
        self.setup = setup;
    }

    /// `has_time_for_pictures` is asked after the matches have been filled in.
    pub fn run(
        &mut self,
        reported: Reported<M>,
        has_time_for_pictures: impl FnOnce() -> bool,
    ) -> Result<FrameReport> {
        let Reported { mut report, debug, .. } = reported;
        if let (Some(debug), Some(inspection)) = (debug, &mut report.inspection) {
            inspection.matching = Some(Arc::new(self.matching(&debug)));
            if has_time_for_pictures() {
                inspection.pictures = Some(Arc::new(self.pictures(&debug.frame)?));
                inspection.image = Some(debug.frame.matched.prepared.image);
            }
        }
        Ok(report)
    }

    fn matching(&self, debug: &DebugBuffers<M>) -> Matching {
        let frame = &debug.frame;
        let marks = frame.matched.source.frame.found.iter().zip(&frame.source.keypoint_odds);
        let marks = marks.chain(frame.matched.pairs.iter().flat_map(|pair| {
            pair.flow_points.iter().flat_map(|[own, _]| own).zip(&pair.flow_point_odds)
        }));
        let keypoints = marks.map(|(point, &odds)| Mark {
            pixel: [point.x, point.y],
            scale_px: point.scale_px,
            is_moving: odds > 0,
        });
        let pairs = frame.matched.pairs.iter().map(|pair| self.comparison(debug, pair));
        Matching { keypoints: keypoints.collect(), pairs: pairs.collect() }
    }

    fn comparison(&self, debug: &DebugBuffers<M>, pair: &Pair<M>) -> Comparison {
        let frame = &debug.frame;
        let result = &pair.result;
        let camera = &self.setup.layout.grids.full;
        let [own, other] = pair.points(&frame.matched.source.frame);
        let first =
            if pair.report.by_flow { frame.source.images.frame.found.len() as u16 } else { 0 };
        let target_pixel = |found: &Match| {
            let point = other[usize::from(found.target)];
            [point.x, point.y]
        };
        let line = |found: &Match| Line {
            keypoint: first + found.source,
            target_pixel: target_pixel(found),
            fate: match (found.inlier, pair.report.rejection) {
                (0, _) => Fate::Outlier,
                (_, Some(_)) => Fate::Rejected,
                _ if pair.is_moving(found, &frame.source.keypoint_odds) => Fate::Moving,
                _ => Fate::Kept,
            },
        };
        let masked =
            result.masked_matches().iter().map(|found| Line { fate: Fate::Moving, ..line(found) });
        let squared_error = |found: &Match| {
            let point = own[usize::from(found.source)].point(camera);
            let [x, y] = camera.project(result.rigid.target_from_source.apply(point));
            let [u, v] = target_pixel(found);
            (x - u).powi(2) + (y - v).powi(2)
        };
        let total: f32 = pair.inliers.iter().map(squared_error).sum();
        let verify = &self.setup.settings.verify;
        let id = pair.target.label.id;
        Comparison {
            report: pair.report,
            is_keyframe: debug.keyframe_targets.contains(&id),
            checks: pair.checks(verify).collect(),
            matches: result.matches().iter().map(line).chain(masked).collect(),
            residual_px: Some((total / pair.inliers.len() as f32).sqrt()).filter(|r| r.is_finite()),
            is_refined: frame.refined.contains(&id),
        }
    }

    fn pictures(&mut self, frame: &TrackedFrame<M>) -> Result<Pictures> {
        let Setup { layout, .. } = self.setup;
        let grid = |level: usize| (layout.levels[level].camera.size(), 1 << level);
        let field = |quantity, level, value: &dyn Fn(usize) -> Option<[f32; 3]>| {
            let (size, step) = grid(level);
            Field::from_fn(quantity, size, step, |x, y| value(y * size.width + x))
        };
        let depth_level = level_at_least(&layout.levels, DEPTH_WIDTH);
        let dense_level = layout.dense_level;
        let texels = M::read(&mut self.reader, &frame.source.images.frame.dense)?.to_vec();
        let odds = M::read(&mut self.reader, &frame.source.images.mask.pixels)?.to_vec();
        let depths_m = M::read(&mut self.reader, &frame.matched.prepared.pyramid.depth_m)?;
        let depths_m = &depths_m[layout.levels[depth_level].range()];
        let mut fields = vec![
            field(Quantity::Depth, depth_level, &|i| {
                (depths_m[i] > 0.0).then_some([depths_m[i]; 3])
            }),
            field(Quantity::Normal, dense_level, &|i| {
                (texels[i].normal != [0; 3]).then(|| texels[i].normal().into())
            }),
            field(Quantity::Moving, dense_level, &|i| {
                (texels[i].depth_m > 0.0).then(|| [probability(odds[i]); 3])
            }),
        ];
        if let Some(flow) = &frame.matched.flows.scene {
            let flow = M::read(&mut self.reader, flow)?;
            let level = self.setup.scene_flow_level();
            let shown = level.max(dense_level);
            let (size, step) = grid(shown);
            let (solved, solved_step) = grid(level);
            type Part = fn(&FlowVector) -> [f32; 3];
            let parts: [(_, Part); 2] = [
                (Quantity::SceneFlow, |vector| vector.motion_m),
                (Quantity::ResidualFlow, |vector| vector.residual_m),
            ];
            fields.extend(parts.map(|(quantity, part)| {
                Field::from_fn(quantity, size, step, |x, y| {
                    let vector = &flow[(y * solved.width + x) * (step / solved_step)];
                    // It was solved backwards in time.
                    (vector.validity != Validity::NO_DEPTH).then(|| part(vector).map(|m| -m))
                })
            }));
        }
        fields.extend(frame.matched.flows.optical.iter().map(|(flow, _)| {
            field(Quantity::OpticalFlow, dense_level, &|i| {
                let [u, v] = flow.vectors_px.pixels()[i].map(|px| -px * (1 << dense_level) as f32);
                flow.confident.pixels()[i].then_some([u, v, 0.0])
            })
        }));

        let own = self.thumbnail(&frame.matched.source)?;
        let agreement = frame.matched.pairs.iter().map(|pair| {
            let rigid = &pair.result.rigid;
            if pair.result.dense == Default::default() {
                return Ok(None);
            }
            let other = self.thumbnail(&pair.target)?;
            let grid = grid(dense_level + 1);
            Ok(Some([
                self.agreement([&own, &other], &rigid.target_from_source, grid),
                self.agreement([&other, &own], &rigid.target_from_source.inverse(), grid),
            ]))
        });
        Ok(Pictures { fields, agreement: agreement.collect::<Result<_>>()? })
    }

    fn thumbnail(&mut self, of: &MaskedFrame<M>) -> Result<(Vec<Texel>, Vec<Odds>)> {
        let texels = M::read(&mut self.reader, &of.frame.thumbnail)?.to_vec();
        Ok((texels, M::read(&mut self.reader, &of.mask.pixels)?.to_vec()))
    }

    fn agreement(
        &self,
        views: [&(Vec<Texel>, Vec<Odds>); 2],
        to_from_from: &Rigid,
        (size, step): (Size, usize),
    ) -> Field {
        let verifier = self.setup.verifier();
        let views = views.map(|(texels, odds)| Thumbnail { texels, odds });
        let meetings = Warp { verifier: &verifier, views, to_from_from }.picture();
        Field::from_fn(Quantity::Agreement, size, step, |x, y| {
            let agreement = match meetings[[x, y]] {
                Meeting::NoDepth => return None,
                Meeting::LeftOut => Agreement::LeftOut,
                Meeting::Unseen => Agreement::Unseen,
                Meeting::Conflicts => Agreement::Conflicts,
                Meeting::Agrees([own, other]) => Agreement::Agrees(own.abs_diff(other)),
            };
            Some([agreement.value(); 3])
        })
    }
}
