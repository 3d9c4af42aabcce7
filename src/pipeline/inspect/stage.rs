//! The inspect stage: turns a tracked frame's buffers into its [`Inspection`](super::Inspection).

use super::{Agreement, Comparison, Fate, Field, Line, Mark, Matching, Pictures, Quantity};
use crate::geometry::{Rigid, Size};
use crate::image::RgbdImage;
use crate::map::FrameId;
use crate::pipeline::messages::{Pair, Passing, Shared};
use crate::pipeline::{FrameReport, Setup};
use crate::vision::backend::Methods;
use crate::vision::device::{Device, Result};
use crate::vision::flow::Flow;
use crate::vision::frame::{Odds, Texel, probability};
use crate::vision::matching::Match;
use crate::vision::pool::Pooled;
use crate::vision::pyramid::{Pyramid, level_at_least};
use crate::vision::scene_flow::{FlowVector, Validity};
use crate::vision::verify::thumbnails::{Meeting, Thumbnail, Warp};
use crossbeam::channel::{Receiver, Select};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Depth is shown on the coarsest level that is at least this wide.
const DEPTH_WIDTH: usize = 320;
/// With this many frames waiting only notable ones get pictures, and with the second none does.
const BEHIND: [usize; 2] = [2, 6];
/// About the most frames that this stage holds.
pub(in crate::pipeline) const HELD_FRAMES: usize = 2 * BEHIND[1];
/// Ordinary frames get pictures no more often, since copying them contends with tracking's own
/// transfers, and no viewer would show more.
const PICTURE_PERIOD: Duration = Duration::from_millis(10);

/// A frame's report, and its buffers if it is to be inspected.
pub(in crate::pipeline) struct Reported<D: Device> {
    pub report: FrameReport,
    pub exhibit: Option<Exhibit<D>>,
    pub spent: Option<Arc<RgbdImage>>,
}

impl<D: Device> From<FrameReport> for Reported<D> {
    fn from(report: FrameReport) -> Self {
        Self { report, exhibit: None, spent: None }
    }
}

/// Handles to what the stages made of a frame.
pub(in crate::pipeline) struct Exhibit<D: Device> {
    pub image: Arc<RgbdImage>,
    pub pyramid: Arc<Pooled<Pyramid<D>>>,
    /// As it was taken and matched, and straightened with its final mask.
    pub matched: Shared<D>,
    pub settled: Shared<D>,
    pub keypoint_odds: Vec<Odds>,
    pub flow: Option<Pooled<D::Array<FlowVector>>>,
    pub optical_flow: Option<Flow>,
    pub pairs: Vec<Pair<D>>,
    /// The targets that are keyframes, and those that were refined.
    pub keyframes: Vec<FrameId>,
    pub refined: Vec<FrameId>,
}

pub(in crate::pipeline) struct InspectStage<'a, M: Methods> {
    pub setup: &'a Setup<M>,
    reader: M::Reader,
    next_pictures: Instant,
}

impl<'a, M: Methods> InspectStage<'a, M> {
    /// Enough that the accumulate stage never waits for this one.
    pub const ROOM: usize = 4 * BEHIND[1];

    pub fn new(setup: &'a Setup<M>) -> Result<Self> {
        Ok(Self { setup, reader: setup.device.reader()?, next_pictures: Instant::now() })
    }

    pub fn run(
        &mut self,
        reported: Reported<M>,
        waiting: &Receiver<Passing<Reported<M>>>,
    ) -> Result<FrameReport> {
        let Reported { mut report, exhibit, .. } = reported;
        let is_notable = report.is_notable();
        if let (Some(exhibit), Some(inspection)) = (exhibit, &mut report.inspection) {
            inspection.matching = Some(Arc::new(self.matching(&exhibit)));
            if waiting.len() < BEHIND[usize::from(is_notable)]
                && (is_notable || self.has_turn(waiting))
            {
                self.next_pictures = Instant::now() + PICTURE_PERIOD;
                inspection.pictures = Some(Arc::new(self.pictures(&exhibit)?));
                inspection.image = Some(exhibit.image);
            }
        }
        Ok(report)
    }

    /// Waits out the period, unless a newer frame comes. So the last before a pause has pictures.
    fn has_turn<T>(&self, waiting: &Receiver<T>) -> bool {
        let mut newer = Select::new();
        newer.recv(waiting);
        _ = newer.ready_deadline(self.next_pictures);
        waiting.is_empty() || Instant::now() >= self.next_pictures
    }

    fn matching(&self, exhibit: &Exhibit<M>) -> Matching {
        let marks = exhibit.matched.frame.found.iter().zip(&exhibit.keypoint_odds);
        let marks = marks.chain(exhibit.pairs.iter().flat_map(|pair| {
            pair.followed.iter().flat_map(|[own, _]| own).zip(&pair.followed_odds)
        }));
        let keypoints = marks.map(|(point, &odds)| Mark {
            pixel: [point.x, point.y],
            scale_px: point.scale_px,
            is_moving: odds > 0,
        });
        let pairs = exhibit.pairs.iter().map(|pair| self.comparison(exhibit, pair));
        Matching { keypoints: keypoints.collect(), pairs: pairs.collect() }
    }

    fn comparison(&self, exhibit: &Exhibit<M>, pair: &Pair<M>) -> Comparison {
        let (result, camera) = (&pair.result, &self.setup.layout.grids.full);
        let [own, other] = pair.points(&exhibit.matched.frame);
        let first = if pair.report.by_flow { exhibit.settled.frame.found.len() as u16 } else { 0 };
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
                _ if pair.is_moving(found, &exhibit.keypoint_odds) => Fate::Moving,
                _ => Fate::Kept,
            },
        };
        let squared_miss = |found: &Match| {
            let point = own[usize::from(found.source)].point(camera);
            let [x, y] = camera.project(result.rigid.target_from_source.apply(point));
            let [u, v] = target_pixel(found);
            (x - u).powi(2) + (y - v).powi(2)
        };
        let total: f32 = pair.inliers.iter().map(squared_miss).sum();
        let (verify, id) = (&self.setup.settings.verify, pair.target.label.id);
        Comparison {
            report: pair.report,
            is_keyframe: exhibit.keyframes.contains(&id),
            checks: verify.checks(result.sorted, &result.rigid, &result.dense).collect(),
            matches: result.matches().iter().map(line).collect(),
            residual_px: Some((total / pair.inliers.len() as f32).sqrt()).filter(|r| r.is_finite()),
            is_refined: exhibit.refined.contains(&id),
        }
    }

    fn pictures(&mut self, exhibit: &Exhibit<M>) -> Result<Pictures> {
        let Setup { layout, .. } = self.setup;
        let grid = |level: usize| (layout.levels[level].camera.size(), 1 << level);
        let field = |quantity, level, value: &dyn Fn(usize) -> Option<[f32; 3]>| {
            let (size, step) = grid(level);
            Field::from_fn(quantity, size, step, |x, y| value(y * size.width + x))
        };
        let (depth_level, dense_level) =
            (level_at_least(&layout.levels, DEPTH_WIDTH), layout.dense_level);
        let texels = M::read(&mut self.reader, &exhibit.settled.frame.dense)?.to_vec();
        let odds = M::read(&mut self.reader, &exhibit.settled.mask.pixels)?.to_vec();
        let depths_m = M::read(&mut self.reader, &exhibit.pyramid.depth_m)?;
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
        if let Some(flow) = &exhibit.flow {
            let (flow, level) = (M::read(&mut self.reader, flow)?, self.setup.flow_level());
            let shown = level.max(dense_level);
            let ((size, step), (solved, solved_step)) = (grid(shown), grid(level));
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
        fields.extend(exhibit.optical_flow.iter().map(|flow| {
            field(Quantity::OpticalFlow, dense_level, &|i| {
                let [u, v] = flow.vectors_px.pixels()[i].map(|px| -px * (1 << dense_level) as f32);
                flow.confident.pixels()[i].then_some([u, v, 0.0])
            })
        }));

        let own = self.thumbnail(&exhibit.matched)?;
        let agreement = exhibit.pairs.iter().map(|pair| {
            let rigid = &pair.result.rigid;
            if rigid.inliers < self.setup.settings.verify.min_inliers {
                return Ok(None);
            }
            let (other, grid) = (self.thumbnail(&pair.target)?, grid(dense_level + 1));
            Ok(Some([
                self.agreement([&own, &other], &rigid.target_from_source, grid),
                self.agreement([&other, &own], &rigid.target_from_source.inverse(), grid),
            ]))
        });
        Ok(Pictures { fields, agreement: agreement.collect::<Result<_>>()? })
    }

    fn thumbnail(&mut self, of: &Shared<M>) -> Result<(Vec<Texel>, Vec<Odds>)> {
        let texels = M::read(&mut self.reader, &of.frame.thumbnail)?.to_vec();
        Ok((texels, M::read(&mut self.reader, &of.mask.pixels)?.to_vec()))
    }

    fn agreement(
        &self,
        views: [&(Vec<Texel>, Vec<Odds>); 2],
        to_from_from: &Rigid,
        (size, step): (Size, usize),
    ) -> Field {
        let (verifier, views) =
            (self.setup.verifier(), views.map(|(texels, odds)| Thumbnail { texels, odds }));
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
