//! A textured mesh as Wavefront OBJ, with its material.

use crate::dense::TexturedMesh;
use std::io::{self, Write};

pub fn write(file: &mut dyn Write, mesh: &TexturedMesh, material_file: &str) -> io::Result<()> {
    writeln!(file, "# bundleflow, in metres\nmtllib {material_file}\nusemtl scan")?;
    for (vertex, [u, v]) in mesh.surface.vertices.iter().zip(&mesh.coordinates) {
        let ([x, y, z], [nx, ny, nz]) = (vertex.position_m, vertex.normal);
        writeln!(
            file,
            "v {x:.5} {y:.5} {z:.5}\nvn {nx:.3} {ny:.3} {nz:.3}\nvt {u:.6} {:.6}",
            1.0 - v
        )?;
    }
    for triangle in &mesh.surface.triangles {
        let [a, b, c] = triangle.map(|id| id + 1);
        writeln!(file, "f {a}/{a}/{a} {b}/{b}/{b} {c}/{c}/{c}")?;
    }
    Ok(())
}

pub fn material(texture_file: &str) -> String {
    format!("newmtl scan\nKa 0 0 0\nKd 1 1 1\nKs 0 0 0\nillum 1\nmap_Kd {texture_file}\n")
}
