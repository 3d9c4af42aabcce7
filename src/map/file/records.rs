//! The payloads of the head, keyframes, views and edges: their encoding, and the checks on reading.

use super::sections::{Payload, PayloadReader};
use super::{MapFault, Result, require};
use crate::geometry::{Pinhole, Pose, Stamp};
use crate::image::Image;
use crate::map::KeyframeId;
use crate::map::edge::EdgeKind;
use crate::map::gravity::{Gravity, GravitySource};
use crate::vision::frame::{DESCRIPTOR_NORM, Keypoint, ODDS_SCALE};
use crate::vision::host_keyframe::HostKeyframe;
use nalgebra::{Matrix6, Quaternion, UnitQuaternion, Vector3};

const MAX_KEYFRAMES: usize = 10_000_000;
const MAX_EDGES: usize = 100_000_000;
const MAX_KEYPOINTS: usize = 65_535;
const MAX_SIDE: u32 = 8192;
/// The largest coordinate, in metres or in pixels.
const MAX_LENGTH: f32 = 1e7;
const MAX_INFORMATION: f64 = 1e20;

/// Stands for RootSIFT as 128 bytes, scaled to a norm of 320.
const DESCRIPTOR_KIND: u32 = 1;
const INTENSITY_SCALE: f32 = 256.0;
// The format fixes these two scales. If the program's ever change, they must be converted here.
const _: () = assert!(DESCRIPTOR_NORM == 320.0 && ODDS_SCALE == 16.0);
/// The kinds of edge, indexed by their numbers in the file.
const KINDS: [EdgeKind; 3] = [EdgeKind::Pair, EdgeKind::Loop, EdgeKind::Chain];
/// The sources of gravity, likewise.
const SOURCES: [GravitySource; 2] = [GravitySource::Planes, GravitySource::Imu];

/// The file's header.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Head {
    /// The camera that the keypoints are in.
    pub camera: Pinhole,
    /// The camera of each keyframe's dense grid: its depth, intensity and motion mask.
    pub grid: Pinhole,
    pub keyframes: usize,
    pub edges: usize,
}

impl Head {
    pub(super) fn encode(&self) -> Payload {
        let counts = [self.keyframes as u32, self.edges as u32, DESCRIPTOR_KIND];
        [self.camera, self.grid].iter().fold(Payload::default().with(counts), |payload, lens| {
            let sides = [lens.width as u32, lens.height as u32];
            payload.with(sides).with([lens.fx, lens.fy, lens.cx, lens.cy])
        })
    }

    pub(super) fn decode(mut fields: PayloadReader<'_>) -> Result<Self> {
        let keyframes = fields.count()?;
        let edges = fields.count()?;
        let kind = fields.one::<u32>()?;
        if kind != DESCRIPTOR_KIND {
            return Err(MapFault::TooNew(format!("descriptors of kind {kind}")));
        }
        require(keyframes <= MAX_KEYFRAMES, "it is over the limit of 10 million keyframes")?;
        require(edges <= MAX_EDGES, "it is over the limit of 100 million edges")?;
        let (camera, grid) = (pinhole(&mut fields)?, pinhole(&mut fields)?);
        fields.end().map(|()| Self { camera, grid, keyframes, edges })
    }
}

fn pinhole(fields: &mut PayloadReader<'_>) -> Result<Pinhole> {
    let sides = fields.array::<u32, 2>()?;
    let [fx, fy, cx, cy] = fields.array::<f32, 4>()?;
    require(
        sides.iter().all(|side| (2..=MAX_SIDE).contains(side)),
        "a side is not from 2 to 8192",
    )?;
    let is_lens = [fx, fy].iter().all(|&focal| focal > 1e-3)
        && [fx, fy, cx, cy].iter().all(|value| value.is_finite());
    require(is_lens, "its camera is impossible")?;
    Ok(Pinhole { fx, fy, cx, cy, width: sides[0] as i32, height: sides[1] as i32 })
}

fn with_pose(payload: Payload, pose: &Pose) -> Payload {
    payload.with(pose.translation.vector.iter().chain(&pose.rotation.coords).copied())
}

fn pose(fields: &mut PayloadReader<'_>) -> Result<Pose> {
    let translation = fields.array::<f64, 3>()?;
    let [x, y, z, w] = fields.array::<f64, 4>()?;
    let rotation = Quaternion::new(w, x, y, z);
    let is_in_range = translation.iter().all(|metres| metres.abs() <= f64::from(MAX_LENGTH));
    require(is_in_range && (rotation.norm() - 1.0).abs() < 1e-3, "a pose is impossible")?;
    Ok(Pose::from_parts(translation.into(), UnitQuaternion::new_normalize(rotation)))
}

/// A keyframe of a saved map.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct SavedKeyframe {
    /// When the keyframe was taken, on the clock of the run that made it.
    pub stamp: Stamp,
    /// The keyframe's segment. Each segment has a world frame of its own.
    pub segment: usize,
    /// The keyframe's pose after the last optimisation.
    pub world_from_camera: Pose,
    /// Gravity in the frame of the keyframe's camera, if it was found there.
    pub gravity: Option<Gravity>,
}

pub(super) fn encode_gravity(gravity: &Gravity) -> Payload {
    let source = SOURCES.iter().position(|&source| source == gravity.source).unwrap_or_default();
    let payload = Payload::default().with(gravity.down.iter().copied());
    payload.with([gravity.sigma_rad]).with([source as u32])
}

pub(super) fn decode_gravity(mut fields: PayloadReader<'_>) -> Result<Gravity> {
    let down = Vector3::from(fields.array::<f64, 3>()?);
    let (sigma_rad, source) = (fields.one::<f64>()?, fields.count()?);
    let is_possible = (down.norm() - 1.0).abs() < 1e-3 && (1e-9..10.0).contains(&sigma_rad);
    require(is_possible && source < SOURCES.len(), "its gravity is impossible")?;
    fields.end().map(|()| Gravity { down, sigma_rad, source: SOURCES[source] })
}

impl SavedKeyframe {
    pub(super) fn encode(&self) -> Payload {
        let payload = Payload::default().with([self.stamp.nanos]).with([self.segment as u32]);
        with_pose(payload, &self.world_from_camera)
    }

    pub(super) fn decode(mut fields: PayloadReader<'_>) -> Result<Self> {
        let stamp = Stamp::from_nanos(fields.one()?);
        let segment = fields.count()?;
        require(segment <= i32::MAX as usize, "a segment's number is too large")?;
        let world_from_camera = pose(&mut fields)?;
        fields.end().map(|()| Self { stamp, segment, world_from_camera, gravity: None })
    }
}

/// An edge of the pose graph: a relative pose and its information matrix.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SavedEdge {
    pub source: KeyframeId,
    pub target: KeyframeId,
    pub kind: EdgeKind,
    pub overlap: f64,
    pub target_from_source: Pose,
    /// The information of the twist in `exp(twist) * target_from_source`.
    pub information: Matrix6<f64>,
}

fn upper_triangle() -> impl Iterator<Item = (usize, usize)> {
    (0..6).flat_map(|row| (row..6).map(move |column| (row, column)))
}

impl SavedEdge {
    pub(super) fn encode(&self) -> Payload {
        let kind = KINDS.iter().position(|&kind| kind == self.kind).expect("all kinds are listed");
        let numbers = [self.source, self.target, kind].map(|number| number as u32);
        let payload = Payload::default().with(numbers).with([self.overlap.min(1.0) as f32]);
        with_pose(payload, &self.target_from_source)
            .with(upper_triangle().map(|cell| self.information[cell]))
    }

    pub(super) fn decode(
        mut fields: PayloadReader<'_>,
        keyframes: &[SavedKeyframe],
    ) -> Result<Self> {
        let source = fields.count()?;
        let target = fields.count()?;
        let kind = fields.count()?;
        let are_valid_ends = target < source
            && keyframes.get(source).is_some_and(|key| key.segment == keyframes[target].segment);
        require(are_valid_ends, "an edge does not lead to an earlier keyframe of its segment")?;
        let overlap = f64::from(fields.one::<f32>()?).abs();
        let target_from_source = pose(&mut fields)?;
        let mut information = Matrix6::zeros();
        for ((row, column), value) in upper_triangle().zip(fields.array::<f64, 21>()?) {
            (information[(row, column)], information[(column, row)]) = (value, value);
        }
        let is_bounded = information.iter().all(|value| value.abs() <= MAX_INFORMATION);
        require(kind < KINDS.len() && overlap <= 1.0 && is_bounded, "an edge is impossible")?;
        let kind = KINDS[kind];
        fields.end().map(|()| Self {
            source,
            target,
            kind,
            overlap,
            target_from_source,
            information,
        })
    }
}

pub(super) fn encode_view(view: &HostKeyframe) -> Payload {
    let keypoints = view.keypoints.iter().flat_map(|at| [at.x, at.y, at.depth_m, at.scale_px]);
    Payload::default()
        .with([view.keypoints.len() as u32])
        .with(keypoints)
        .with(view.descriptors.as_flattened().iter().copied())
        .with(view.keypoint_odds.iter().copied())
        .with(view.depth_m.pixels().iter().copied())
        .with(view.intensity.pixels().iter().map(|grey| (grey * INTENSITY_SCALE + 0.5) as u16))
        .with(view.odds.pixels().iter().copied())
}

pub(super) fn decode_view(mut fields: PayloadReader<'_>, head: &Head) -> Result<HostKeyframe> {
    fn image<P>(head: &Head, pixels: Vec<P>) -> Image<P> {
        Image::from_pixels(head.grid.size(), pixels).expect("as many were read")
    }
    let count = fields.count()?;
    let area = head.grid.size().area();
    require(count <= MAX_KEYPOINTS, "a keyframe is over the limit of 65,535 keypoints")?;
    let numbers = fields.many::<f32>(4 * count)?;
    let keypoint = |&[x, y, depth_m, scale_px]: &[f32; 4]| Keypoint { x, y, depth_m, scale_px };
    let view = HostKeyframe {
        keypoints: numbers.as_chunks().0.iter().map(keypoint).collect(),
        descriptors: fields.many::<u8>(128 * count)?.as_chunks().0.to_vec(),
        keypoint_odds: fields.many(count)?,
        depth_m: image(head, fields.many(area)?),
        intensity: image(head, fields.many::<u16>(area)?).map(|&v| f32::from(v) / INTENSITY_SCALE),
        odds: image(head, fields.many(area)?),
    };
    let are_possible = numbers.iter().all(|value| value.abs() <= MAX_LENGTH)
        && view.keypoints.iter().all(|keypoint| keypoint.depth_m > 0.0)
        && view.descriptors.as_flattened().is_ascii()
        && view.depth_m.pixels().iter().all(|depth_m| (0.0..=MAX_LENGTH).contains(depth_m));
    require(are_possible, "a keyframe has an impossible keypoint or depth")?;
    fields.end().map(|()| view)
}
