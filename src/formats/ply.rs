//! Binary PLY, as Open3D, MeshLab, CloudCompare and Blender read it.

use crate::dense::Surface;
use std::io::{self, Write};

/// Writes a mesh, or a point cloud if the surface has no triangles.
pub fn write(file: &mut dyn Write, surface: &Surface) -> io::Result<()> {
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
        let floats = [vertex.position_m, vertex.normal].map(|v| v.map(f32::to_le_bytes));
        file.write_all(floats.as_flattened().as_flattened())?;
        file.write_all(&vertex.colour)?;
    }
    for triangle in &surface.triangles {
        file.write_all(&[3])?;
        file.write_all(triangle.map(u32::to_le_bytes).as_flattened())?;
    }
    Ok(())
}
