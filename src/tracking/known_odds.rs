//! What is known of a frame's pixels before the mask weighs its evidence.

use crate::geometry::Size;
use crate::image::Image;
use crate::vision::device::{Device, Result};
use crate::vision::frame::{Grids, IGNORED, ODDS_SCALE, Odds};
use crate::vision::motion::MAX_ODDS;

/// The odds of what is known to move.
pub(super) const MOVING: Odds = (MAX_ODDS * ODDS_SCALE) as Odds;

/// Log-odds of moving on the dense grid, or [`IGNORED`].
pub(crate) struct KnownOdds<D: Device> {
    pub host: Vec<Odds>,
    pub device: D::Array<Odds>,
    pub ignored_share: f32,
}

impl<D: Device> KnownOdds<D> {
    /// `cells` are on the thumbnail's grid.
    pub(super) fn new(device: &D, grids: &Grids, cells: &Image<Odds>) -> Result<Self> {
        let Size { width, height } = cells.size();
        let cell = |x: usize, y: usize| {
            cells[[x.div_ceil(2).min(width - 1), y.div_ceil(2).min(height - 1)]]
        };
        let host = Image::from_fn(grids.dense.size(), cell).pixels().to_vec();
        let ignored_share =
            host.iter().filter(|&&odds| odds == IGNORED).count() as f32 / host.len() as f32;
        Ok(Self { device: device.upload(&host)?, host, ignored_share })
    }
}
