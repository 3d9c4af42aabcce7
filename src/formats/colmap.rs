//! A sparse model as COLMAP's text files. Its pixel centres lie at halves.

use crate::dense::{Keypoint, TiePoint};
use crate::geometry::{Pinhole, Pose};
use std::fmt::Write;

/// A photo's camera, its `world_from_camera`, and its keypoints.
pub type Photo = (Pinhole, Pose, Vec<Keypoint>);

/// The colour, the depth and the mask of a photo. A mask is named as COLMAP looks for it.
pub fn file_names(photo: usize) -> [String; 3] {
    [
        format!("images/{photo:05}.jpg"),
        format!("depth/{photo:05}.png"),
        format!("masks/{photo:05}.jpg.png"),
    ]
}

/// Each file's name and text. Only the keypoints of `points` are written.
pub fn model(photos: &[Photo], points: &[TiePoint]) -> [(&'static str, String); 3] {
    let mut seen = vec![Vec::new(); photos.len()];
    let mut points_text =
        String::from("# POINT3D_ID X Y Z R G B ERROR TRACK[] as (IMAGE_ID, POINT2D_IDX)\n");
    for (id, TiePoint { position_m: [x, y, z], colour: [r, g, b], error_px, track }) in
        (1..).zip(points)
    {
        _ = write!(points_text, "{id} {x} {y} {z} {r} {g} {b} {error_px}");
        for &[photo, keypoint] in track {
            _ = write!(points_text, " {} {}", photo + 1, seen[photo].len());
            let [u, v] = photos[photo].2[keypoint].pixel.map(|at| at + 0.5);
            seen[photo].push(format!("{u} {v} {id}"));
        }
        points_text.push('\n');
    }
    let mut cameras = Vec::<Pinhole>::new();
    let mut images = String::from(
        "# IMAGE_ID QW QX QY QZ TX TY TZ CAMERA_ID NAME\n# POINTS2D[] as (X, Y, POINT3D_ID)\n",
    );
    for (photo, ((camera, world_from_camera, _), seen)) in photos.iter().zip(seen).enumerate() {
        let known = cameras.iter().position(|own| own == camera);
        cameras.extend(known.is_none().then_some(camera));
        let (pose, camera) =
            (world_from_camera.inverse(), known.map_or(cameras.len(), |at| at + 1));
        let ([qx, qy, qz, qw], [x, y, z]): ([f64; 4], [f64; 3]) =
            (pose.rotation.coords.into(), pose.translation.vector.into());
        _ = writeln!(
            images,
            "{} {qw} {qx} {qy} {qz} {x} {y} {z} {camera} {photo:05}.jpg\n{}",
            photo + 1,
            seen.join(" ")
        );
    }
    let mut cameras_text = String::from("# CAMERA_ID MODEL WIDTH HEIGHT FX FY CX CY\n");
    for (id, Pinhole { fx, fy, cx, cy, width, height }) in (1..).zip(cameras) {
        _ = writeln!(
            cameras_text,
            "{id} PINHOLE {width} {height} {fx} {fy} {} {}",
            cx + 0.5,
            cy + 0.5
        );
    }
    [("cameras.txt", cameras_text), ("images.txt", images), ("points3D.txt", points_text)]
}
