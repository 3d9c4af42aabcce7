//! Levels a picture's colours to the mesh's own, which are a mean over all frames.
//!
//! Only the coarse differences are taken out, such as a sheen or a dark corner. So the detail stays, and
//! two pictures meet without a seam.

use super::picture::bilinear;
use crate::geometry::{Size, Vec3};
use crate::image::Image;

/// The nodes across an image.
const COLUMNS: usize = 32;
/// A node with fewer vertices near it than this is changed less.
const LEAST_WEIGHT: f32 = 0.5;

/// What to add to each of red, green and blue, on a coarse grid.
pub(super) struct ColourOffsets {
    nodes: Image<[f32; 3]>,
    node_px: f32,
}

impl ColourOffsets {
    /// Each of `misses` is a pixel, and how much brighter the mesh is there.
    pub fn new(size: Size, misses: impl Iterator<Item = ([f32; 2], Vec3)>) -> Self {
        let node_px = size.width as f32 / COLUMNS as f32;
        let grid = Size::new(COLUMNS + 2, (size.height as f32 / node_px) as usize + 2);
        let mut sums = Image::filled(grid, (Vec3::zeros(), 0f32));
        for (pixel, miss) in misses {
            let sum = &mut sums[pixel.map(|at| (at / node_px + 0.5) as usize)];
            *sum = (sum.0 + miss, sum.1 + 1.0);
        }
        let nodes = Image::from_fn(grid, |x, y| {
            let near = |at: usize, len: usize| {
                (at.saturating_sub(1)..len.min(at + 2))
                    .map(move |own| (own, if own == at { 1.0 } else { 0.4 }))
            };
            let (mut sum, mut weight) = (Vec3::zeros(), LEAST_WEIGHT);
            for (row, down) in near(y, grid.height) {
                for (column, across) in near(x, grid.width) {
                    let own = sums[[column, row]];
                    (sum, weight) = (sum + own.0 * (down * across), weight + own.1 * down * across);
                }
            }
            (sum / weight).into()
        });
        Self { nodes, node_px }
    }

    pub fn at(&self, pixel: [f32; 2]) -> Vec3 {
        bilinear(&self.nodes, pixel.map(|at| at / self.node_px)).into()
    }
}
