//! Points that several pictures show, for a sparse model. The poses are known, so a keypoint's depth tells
//! where to look for it in each other picture.

use crate::geometry::{Pinhole, Pose, Rigid, Vec3};
use crate::util::parallel;
use nalgebra::{Matrix2x3, Matrix3, Vector2};

/// A match lies within this of where it is expected, and its descriptor within this of the first one.
const SEARCH_PX: f32 = 8.0;
const MAX_DESCRIPTOR_DISTANCE: u32 = 130;
/// An observation that misses the fitted point by more is an outlier. COLMAP's own limit is 4.
const MAX_ERROR_PX: f32 = 3.0;
/// The first keypoint's depth is taken to be as good as this share, where a pixel is the unit of the rest.
const DEPTH_SHARE: f32 = 0.02;

pub(crate) struct Keypoint {
    pub pixel: [f32; 2],
    pub depth_m: f32,
    pub colour: [u8; 3],
    pub descriptor: [u8; 128],
}

pub(crate) struct TiePoint {
    pub position_m: [f32; 3],
    pub colour: [u8; 3],
    /// The mean distance from its projections to its keypoints.
    pub error_px: f32,
    /// Each picture that shows it, with its keypoint there.
    pub track: Vec<[usize; 2]>,
}

/// Each picture has its camera, its `world_from_camera`, and its keypoints in order of their columns.
pub(crate) fn tie_points(pictures: &[(Pinhole, Pose, Vec<Keypoint>)]) -> Vec<TiePoint> {
    let poses = Vec::from_iter(pictures.iter().map(|own| Rigid::from(own.1.inverse())));
    let mut is_taken = Vec::from_iter(pictures.iter().map(|own| vec![false; own.2.len()]));
    let mut points = Vec::new();
    for (first, (camera, _, keypoints)) in pictures.iter().enumerate() {
        let follow = |(index, own): (usize, &Keypoint)| {
            let start = poses[first].inverse().apply(camera.unproject(
                own.pixel[0],
                own.pixel[1],
                own.depth_m,
            ));
            let later = (first + 1..pictures.len()).filter_map(|other| {
                let found = find(&pictures[other], poses[other].apply(start), own)?;
                (!is_taken[other][found]).then_some([other, found])
            });
            let mut track = Vec::from_iter([[first, index]].into_iter().chain(later));
            let miss = |point: Vec3, &[picture, keypoint]: &[usize; 2]| {
                let (camera, _, keypoints) = &pictures[picture];
                Vector2::from(keypoints[keypoint].pixel)
                    - Vector2::from(camera.project(poses[picture].apply(point)))
            };
            let fit = |track: &[[usize; 2]]| {
                let mut hessian = Matrix3::identity() * (DEPTH_SHARE * own.depth_m).powi(-2);
                let mut gradient = Vec3::zeros();
                for seen in track {
                    let (camera, pose) = (&pictures[seen[0]].0, &poses[seen[0]]);
                    let at = pose.apply(start);
                    let by_point = Matrix2x3::new(
                        camera.fx,
                        0.0,
                        -camera.fx * at.x / at.z,
                        0.0,
                        camera.fy,
                        -camera.fy * at.y / at.z,
                    );
                    let jacobian =
                        by_point * Matrix3::from_fn(|row, column| pose.0[row][column]) / at.z;
                    hessian += jacobian.tr_mul(&jacobian);
                    gradient += jacobian.tr_mul(&miss(start, seen));
                }
                Some(start + hessian.try_inverse()? * gradient)
            };
            let rough = fit(&track)?;
            track.retain(|seen| miss(rough, seen).norm() < MAX_ERROR_PX);
            let point = fit(&track).filter(|_| track.len() >= 2)?;
            let error_px =
                track.iter().map(|seen| miss(point, seen).norm()).sum::<f32>() / track.len() as f32;
            Some(TiePoint { position_m: point.into(), colour: own.colour, error_px, track })
        };
        let open = keypoints.iter().enumerate().filter(|own| !is_taken[first][own.0]);
        for point in
            parallel::map(Vec::from_iter(open).into_iter(), 16, follow).into_iter().flatten()
        {
            if point.track.iter().all(|&[picture, keypoint]| !is_taken[picture][keypoint]) {
                point
                    .track
                    .iter()
                    .for_each(|&[picture, keypoint]| is_taken[picture][keypoint] = true);
                points.push(point);
            }
        }
    }
    points
}

/// The keypoint of a picture that is most like `wanted`, near where it shows `point`.
fn find(
    (camera, _, keypoints): &(Pinhole, Pose, Vec<Keypoint>),
    point: Vec3,
    wanted: &Keypoint,
) -> Option<usize> {
    camera.nearest_pixel(point, 0)?;
    let [x, y] = camera.project(point);
    let first = keypoints.partition_point(|own| own.pixel[0] < x - SEARCH_PX);
    let column =
        keypoints.iter().enumerate().skip(first).take_while(|own| own.1.pixel[0] <= x + SEARCH_PX);
    let near = column.filter(|own| (own.1.pixel[1] - y).abs() <= SEARCH_PX).map(|(index, own)| {
        let squares = own
            .descriptor
            .iter()
            .zip(&wanted.descriptor)
            .map(|(a, b)| u32::from(a.abs_diff(*b)).pow(2));
        (squares.sum::<u32>(), index)
    });
    near.min().filter(|own| own.0 < MAX_DESCRIPTOR_DISTANCE.pow(2)).map(|own| own.1)
}
