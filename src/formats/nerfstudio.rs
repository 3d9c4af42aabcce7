//! nerfstudio's `transforms.json`. Its cameras have y up and z backward, and its pixel centres lie at halves.

use super::colmap::{Photo, file_names};
use nalgebra::{Matrix4, Vector4};
use serde_json::{Value, json};

pub fn transforms(photos: &[Photo], seed_points: &str) -> String {
    let frames = photos.iter().enumerate().map(|(photo, (camera, world_from_camera, _))| {
        let [colour, depth, mask] = file_names(photo);
        let matrix = world_from_camera.to_homogeneous()
            * Matrix4::from_diagonal(&Vector4::new(1.0, -1.0, -1.0, 1.0));
        json!({
            "file_path": colour,
            "depth_file_path": depth,
            "mask_path": mask,
            "transform_matrix": <[[f64; 4]; 4]>::from(matrix.transpose()),
            "fl_x": camera.fx, "fl_y": camera.fy, "cx": camera.cx + 0.5, "cy": camera.cy + 0.5,
            "w": camera.width, "h": camera.height,
        })
    });
    let frames = Vec::from_iter(frames);
    let mut all = json!({ "camera_model": "OPENCV", "ply_file_path": seed_points });
    // Many readers look for the lens only at the top.
    if photos.iter().all(|own| own.0 == photos[0].0)
        && let Some(first) = frames.first()
    {
        for key in ["fl_x", "fl_y", "cx", "cy", "w", "h"] {
            all[key] = first[key].clone();
        }
    }
    all["frames"] = Value::from(frames);
    format!("{all:#}\n")
}
