//! The rows that time the live volume, at the poses that tracking found.

use super::clip::Clip;
use super::error::{BenchError, require};
use super::timing::Row;
use crate::dense::{LiveFrame, LiveFusion, MapChange, Moment};
use crate::geometry::Pose;
use crate::map::MapPose;
use crate::output::Percentiles;
use crate::pipeline::{Settings, Setup};
use crate::vision::backend::Methods;
use crate::vision::correction::Correction;
use crate::vision::frame::{Frame, Mask};
use crate::vision::fusion::SampleInput;
use crate::vision::prepare::Prepare;
use crate::vision::pyramid::Pyramid;
use std::time::Instant;

const FRAMES: usize = 100;
/// One frame's depths are looked up at about this many pixels, to check the result and to time queries.
const QUERIES: usize = 100;

/// `poses` has the `world_from_camera` of each frame of the clip that has one.
pub(super) fn time<M: Methods>(
    clip: &Clip,
    poses: &[Option<Pose>],
    setup: &Setup<M>,
    settings: &Settings,
) -> Result<Vec<Row>, BenchError> {
    let row = |key: &str, times: Vec<_>, work: &str| Row {
        key: key.into(),
        milliseconds: Percentiles::of(times).median,
        work: work.into(),
    };
    let [integrate, mesh, distances] = time_at(0.05, clip, poses, setup, settings)?;
    let [fine, ..] = time_at(0.01, clip, poses, setup, settings)?;
    Ok(vec![
        row("integrate_5cm", integrate, "a prepared frame's depth and colour into the live volume"),
        row("integrate_1cm", fine, "the same at 1 cm"),
        row("mesh_5cm", mesh, "the mesh of what one frame changed, on the host"),
        row(
            "distances_5cm",
            distances,
            &format!("{QUERIES} distances after that, which need no other update"),
        ),
    ])
}

fn time_at<M: Methods>(
    voxel_m: f32,
    clip: &Clip,
    poses: &[Option<Pose>],
    setup: &Setup<M>,
    settings: &Settings,
) -> Result<[Vec<std::time::Duration>; 3], BenchError> {
    let (Setup { device, layout, .. }, mut dense) = (setup, settings.dense);
    dense.voxel_m = voxel_m;
    let (mut fusion, mut prepare) =
        (LiveFusion::new(setup, &settings.fusion, &dense)?, setup.prepare()?);
    let mut pyramid = Pyramid::with_colour(device, &layout.levels)?;
    let (mut frame, mask) = (Frame::zeroed(device, layout)?, Mask::zeroed(device, layout)?);
    let origin = MapPose { segment: 0, world_from_camera: Pose::identity() };
    fusion.follow(&MapChange { keyframes: [(0, origin)].into(), ..MapChange::default() })?;
    let (mut times, mut misses) = (<[Vec<_>; 3]>::default(), Vec::new());
    let posed = clip.frames.iter().zip(poses).filter_map(|(frame, pose)| Some((frame, (*pose)?)));
    for (&(stamp, ref image), key_from_camera) in posed.take(FRAMES) {
        prepare.run(image, &mut pyramid, &mut frame)?;
        let input = SampleInput {
            pyramid: &pyramid,
            texels: &frame.dense,
            odds: &mask.pixels,
            correction: Correction::none(),
        };
        let moment = Moment { frame: 0, stamp, keyframe: 0, key_from_camera, moving_share: 0.0 };
        let began = Instant::now();
        fusion.integrate(&LiveFrame { input, moment })?;
        times[0].push(began.elapsed());
        let began = Instant::now();
        let volume = fusion.volume()?;
        times[1].push(began.elapsed());
        let keypoints =
            frame.found.iter().cycle().take(QUERIES).map(|own| own.point(&layout.grids.full));
        let points = Vec::from_iter(
            keypoints.map(|own| key_from_camera.cast() * nalgebra::Point3::from(own)),
        );
        let began = Instant::now();
        misses.extend(points.iter().map(|own| {
            volume.distance((*own).into(), 2.0).is_none_or(|to| to.metres.abs() > 0.05)
        }));
        times[2].push(began.elapsed());
    }
    let missed = misses.iter().filter(|own| **own).count();
    require(2 * missed <= misses.len(), || {
        format!("{missed} of {} keypoints are not on the fused surface", misses.len())
    })?;
    Ok(times)
}
