//! Undoing a lens's distortion, without gathering single pixels.
//!
//! A lens moves neighbours almost alike, so a row falls into runs whose sources lie side by side. Each run is
//! worked out as a whole vector, and the next one overwrites what that has too many.

use crate::geometry::Size;
use crate::util::parallel;
use crate::vision::simd::*;

/// The fewest rows that are worth a thread.
pub(super) const BAND_ROWS: usize = 32;

/// Up to sixteen pixels from the `column` on, which are read from the index `source` on.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub column: u32,
    pub source: u32,
}

/// The runs of each row. `source` gives the index for an entry of the `lens`, or `u32::MAX` for none.
pub(super) fn runs(
    lens: &[[f32; 2]],
    width: usize,
    source: impl Fn([f32; 2]) -> u32 + Sync,
) -> Vec<Vec<Run>> {
    parallel::map(lens.chunks(width), BAND_ROWS, |row| {
        let mut runs = Vec::<Run>::new();
        for (column, source) in (0..).zip(row.iter().copied().map(&source)) {
            let goes_on = |last: &Run| {
                let len = column - last.column;
                len < LANES as u32 && last.source.saturating_add(len) == source
            };
            if !runs.last().is_some_and(goes_on) {
                runs.push(Run { column, source });
            }
        }
        runs
    })
}

/// Bilinear sampling at the positions of a lens, with a replicated border.
pub(super) struct Undistorter {
    width: usize,
    /// Their sources are the top left ones of four pixels.
    runs: Vec<Vec<Run>>,
    /// How far right of that each position is, and how far below.
    fractions: [Vec<f32>; 2],
    /// The image to sample. It and the fractions end in a vector of padding.
    pub distorted: Vec<f32>,
}

impl Undistorter {
    pub fn new(lens: &[[f32; 2]], Size { width, height }: Size) -> Self {
        let split = |position: [f32; 2], axis: usize| {
            let last = [width, height][axis] - 1;
            let position = position[axis].max(0.0).min(last as f32);
            let index = (position as u32).min(last as u32 - 1);
            (index, position - index as f32)
        };
        let fractions = |axis| lens.iter().map(move |&own| split(own, axis).1).chain([0.0; LANES]);
        Self {
            width,
            runs: runs(lens, width, |own| split(own, 1).0 * width as u32 + split(own, 0).0),
            fractions: [0, 1].map(|axis| fractions(axis).collect()),
            distorted: vec![0.0; lens.len() + LANES],
        }
    }

    pub fn run(&self, out: &mut [f32]) {
        let rows = out.chunks_mut(self.width).enumerate();
        parallel::for_each(rows, BAND_ROWS, |(y, row)| self.fill_row(y, row));
    }

    fn fill_row(&self, y: usize, out: &mut [f32]) {
        let [rights, downs] = self.fractions.each_ref().map(|all| &all[y * self.width..]);
        let (upper, lower) = (&self.distorted[..], &self.distorted[self.width..]);
        on_simd!(simd => for run in &self.runs[y] {
            let (x, at) = (run.column as usize, run.source as usize);
            let (right, down) = (simd.load(rights, x), simd.load(downs, x));
            let (top_left, bottom_left) = (simd.load(upper, at), simd.load(lower, at));
            let top = top_left + right * (simd.load(upper, at + 1) - top_left);
            let bottom = bottom_left + right * (simd.load(lower, at + 1) - bottom_left);
            store((top + down * (bottom - top)).to_array(), &mut out[x..]);
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::image::Image;
    use crate::vision::verify::hash;

    #[test]
    fn runs_give_what_sampling_each_pixel_does() {
        let size = Size::new(67, 45);
        for (zoom, shear) in [(1.0, 0.0), (1.04, 0.03), (0.4, -0.7), (2.5, 0.2)] {
            let lens = Image::from_fn(size, |x, y| {
                let [x, y] = [x as f32 - 30.3, y as f32 - 20.6];
                if x * y > 800.0 { [f32::NAN; 2] } else { [33.0 + zoom * x, 22.0 + y + shear * x] }
            });
            let mut undistorter = Undistorter::new(lens.pixels(), size);
            (0..)
                .zip(&mut undistorter.distorted)
                .for_each(|(at, own)| *own = hash(at) as u8 as f32);
            let mut found = vec![0.0; size.area()];
            undistorter.run(&mut found);
            let plane = Plane { values: &undistorter.distorted, size, stride: size.width };
            let sampled = |&[x, y]: &[f32; 2]| on_simd!(simd => plane.bilinear(simd.floats(x), simd.floats(y))[0]);
            assert_eq!(found, Vec::from_iter(lens.pixels().iter().map(sampled)), "{zoom}");
        }
    }
}
