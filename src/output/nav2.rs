//! Exports an occupancy grid as Nav2's map server reads it.

use super::error::{OutputError, writing};
use super::text_file::write_text;
use crate::dense::{Cell, OccupancyGrid};
use crate::util::atomic::write_atomically;
use std::path::Path;

/// Writes the YAML file at `path`, and its image beside it as PGM.
pub fn write_nav2_map(path: impl AsRef<Path>, grid: &OccupancyGrid) -> Result<(), OutputError> {
    let (path, size) = (path.as_ref(), grid.cells.size());
    let image = path.with_extension("pgm");
    let levels = grid.cells.pixels().chunks(size.width).rev().flatten().map(|cell| match cell {
        Cell::Occupied => 0,
        Cell::Unknown => 205,
        Cell::Free => 254,
    });
    let mut bytes = format!("P5\n{} {}\n255\n", size.width, size.height).into_bytes();
    bytes.extend(levels);
    write_atomically(&image, |file| file.write_all(&bytes)).map_err(writing(&image))?;
    // A string of JSON is one of YAML.
    let name = serde_json::Value::from(image.file_name().unwrap_or_default().to_string_lossy());
    let [x, y] = grid.origin_m;
    let text = format!(
        "image: {name}\nmode: trinary\nresolution: {}\norigin: [{x:.4}, {y:.4}, 0.0]\nnegate: 0\n\
         occupied_thresh: 0.65\nfree_thresh: 0.196\n",
        grid.cell_m
    );
    write_text(path, &text)
}
