//! Exports a textured mesh as GLB or OBJ.

use super::error::{OutputError, writing};
use super::text_file::write_text;
use crate::dense::TexturedMesh;
use crate::formats::{glb, obj};
use crate::image;
use crate::util::atomic::write_atomically;
use std::io;
use std::path::{Path, PathBuf};

/// Writes a mesh and its texture as one binary glTF file. Viewers take its y to be up.
pub fn write_glb(path: impl AsRef<Path>, mesh: &TexturedMesh) -> Result<(), OutputError> {
    let path = path.as_ref();
    write_atomically(path, |file| glb::write(file, mesh, &jpeg(mesh)?)).map_err(writing(path))
}

/// Writes a mesh as OBJ, and its [`obj_companions`].
pub fn write_obj(path: impl AsRef<Path>, mesh: &TexturedMesh) -> Result<(), OutputError> {
    let path = path.as_ref();
    let name = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let [material, texture] = obj_companions(path);
    write_atomically(&texture, |file| file.write_all(&jpeg(mesh)?)).map_err(writing(&texture))?;
    write_text(&material, &obj::material(&name(&texture)))?;
    write_atomically(path, |file| obj::write(file, mesh, &name(&material))).map_err(writing(path))
}

/// The material and the texture of the OBJ file at `path`. That format cannot quote a name, so theirs have
/// `_` for all but letters and digits.
pub fn obj_companions(path: &Path) -> [PathBuf; 2] {
    let stem = path
        .file_stem()
        .unwrap_or_default()
        .to_string_lossy()
        .replace(|own: char| !own.is_alphanumeric(), "_");
    ["mtl", "jpg"].map(|extension| path.with_file_name(format!("{stem}.{extension}")))
}

fn jpeg(mesh: &TexturedMesh) -> io::Result<Vec<u8>> {
    image::jpeg(mesh.texture.size(), mesh.texture.pixels().as_flattened()).map_err(io::Error::other)
}
