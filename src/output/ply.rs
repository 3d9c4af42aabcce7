//! Binary PLY files, as Open3D, MeshLab, CloudCompare and Blender read them.

use super::OutputError;
use super::folder::writing;
use crate::util::atomic::write_atomically;
use crate::vision::Surface;
use std::path::Path;

/// Writes a mesh or a cloud. A file that is there is replaced, but only by a whole one.
pub fn write_ply(path: impl AsRef<Path>, surface: &Surface) -> Result<(), OutputError> {
    write_atomically(path.as_ref(), |file| {
        writeln!(file, "ply\nformat binary_little_endian 1.0\ncomment bundleflow, in metres")?;
        writeln!(file, "element vertex {}", surface.vertices.len())?;
        for name in ["x", "y", "z", "nx", "ny", "nz"] {
            writeln!(file, "property float {name}")?;
        }
        for name in ["red", "green", "blue"] {
            writeln!(file, "property uchar {name}")?;
        }
        if !surface.triangles.is_empty() {
            writeln!(file, "element face {}", surface.triangles.len())?;
            writeln!(file, "property list uchar int vertex_indices")?;
        }
        writeln!(file, "end_header")?;
        for vertex in &surface.vertices {
            let numbers = [vertex.position_m, vertex.normal].map(|v| v.map(f32::to_le_bytes));
            file.write_all(numbers.as_flattened().as_flattened())?;
            file.write_all(&vertex.colour)?;
        }
        for triangle in &surface.triangles {
            file.write_all(&[3])?;
            file.write_all(triangle.map(u32::to_le_bytes).as_flattened())?;
        }
        Ok(())
    })
    .map_err(writing(path.as_ref()))
}
