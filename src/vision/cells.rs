//! A part of the image, as cells of a coarse grid. It is small enough to be a kernel's argument.

use super::frame::Keypoint;
use crate::geometry::{Pinhole, Size};
use bytemuck::{Pod, Zeroable};

const SIDE: usize = u32::BITS as usize;

/// A word for each row of the grid, and a bit for each cell. Twin of `Cells` in `cells.cuh`.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Cells([u32; SIDE]);

impl Cells {
    /// The cells that are at most `reach` cells from one that holds a keypoint.
    pub fn around<'a>(
        camera: &Pinhole,
        keypoints: impl IntoIterator<Item = &'a Keypoint>,
        reach: usize,
    ) -> Self {
        let mut rows = [0_u32; SIDE];
        for keypoint in keypoints {
            let [column, line] = [(keypoint.x, camera.width), (keypoint.y, camera.height)]
                .map(|(at, len)| ((at * SIDE as f32 / len as f32) as u32 as usize).min(SIDE - 1));
            rows[line] |= 1 << column;
        }
        for _ in 0..reach {
            let wider = rows.map(|row| row | row << 1 | row >> 1);
            let beside =
                |line: usize| wider[line.saturating_sub(1)] | wider[(line + 1).min(SIDE - 1)];
            rows = std::array::from_fn(|line| wider[line] | beside(line));
        }
        Self(rows)
    }

    pub fn without(self, others: Self) -> Self {
        Self(std::array::from_fn(|line| self.0[line] & !others.0[line]))
    }

    /// Whether they hold each of `N` pixels from `[x, y]` rightwards, in an image of this `size`. It is
    /// `None` if they hold nothing of that row.
    #[inline(always)]
    pub(super) fn hold<const N: usize>(&self, [x, y]: [usize; 2], size: Size) -> Option<[bool; N]> {
        let row = self.0[y * SIDE / size.height];
        let cell = |lane: usize| ((x + lane) * SIDE / size.width).min(SIDE - 1);
        (row != 0).then(|| std::array::from_fn(|lane| row >> cell(lane) & 1 != 0))
    }

    /// An irregular pattern over the whole image.
    #[cfg(all(test, feature = "cuda"))]
    pub fn patchwork() -> Self {
        Self(std::array::from_fn(|row| 0x0f3c_00f1_u32.rotate_left(row as u32)))
    }
}
