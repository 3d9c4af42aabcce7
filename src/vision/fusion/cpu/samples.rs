//! Sampling a frame on the CPU. Twin of `fusion_sample.cu`.

use crate::geometry::{Intrinsics, Vec3};
use crate::util::parallel;
use crate::vision::correction::Correction;
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::Keypoint;
use crate::vision::fusion::{Sample, SampleInput, Sampling, TakeSamples};
use bytemuck::Zeroable;
use rayon::prelude::*;

/// The cosine of the largest angle of incidence at which depth is reliable.
const MIN_FACING: f32 = 0.12;
/// At a depth edge, a normal is taken from this many pixels to each side.
const NORMAL_REACH: i32 = 4;
/// The depths of two nearby pixels of one surface differ by less than this share.
const SURFACE_SHARE: f32 = 0.1;

/// Where the images as they were taken show a point of the corrected frame.
#[derive(Clone, Copy, Default)]
struct Lookup {
    expected_m: f32,
    depth_shift: [f32; 2],
    colour_shift: [f32; 2],
    /// The corrected depth over the measured one.
    stretch: f32,
}

/// What the samples around one texel share.
#[derive(Clone, Copy, Default)]
struct Cell {
    lookup: Lookup,
    normal: Vec3,
    free: u16,
    is_masked: bool,
}

/// A surface point's corrected depth, and its pixels in the depth and the colour image.
#[derive(Clone, Copy)]
struct Observation {
    depth_m: f32,
    depth_pixel: [i32; 2],
    colour_pixel: [i32; 2],
}

pub(crate) struct CpuSampler {
    sampling: Sampling,
    lens: Vec<u32>,
    cells: Vec<Cell>,
}

impl TakeSamples<Cpu> for CpuSampler {
    fn new(_: &Cpu, sampling: &Sampling, lens: &Intrinsics) -> Result<Self> {
        let cells = vec![Cell::default(); sampling.dense.size().area()];
        Ok(Self { sampling: *sampling, lens: sampling.lens_table(lens), cells })
    }

    fn run(&mut self, input: &SampleInput<'_, Cpu>, samples: &mut Vec<Sample>) -> Result<f32> {
        let sampling = &self.sampling;
        let frame = Frame { sampling, input, lens: &self.lens };
        let rows = self.cells.chunks_mut(sampling.dense.size().width).enumerate();
        parallel::for_each(rows, 8, |(y, row)| {
            (0..).zip(row).for_each(|(x, cell)| *cell = frame.cell([x, y as i32]));
        });
        let nearest = |at: i32, len: i32| {
            ((at + (1 << sampling.dense_level) / 2) >> sampling.dense_level).min(len - 1)
        };
        let rows = samples.par_chunks_mut(sampling.grid.size().width).enumerate();
        let deepest = rows.with_min_len(16).map(|(row, samples)| {
            let y = row as i32 * sampling.stride;
            let cells =
                &self.cells[(nearest(y, sampling.dense.height) * sampling.dense.width) as usize..];
            for (x, sample) in (0..).map(|at| at * sampling.stride).zip(&mut *samples) {
                let cell = &cells[nearest(x, sampling.dense.width) as usize];
                *sample = Sample::zeroed();
                sample.free = cell.free;
                if !cell.is_masked {
                    frame.fill_surface(cell, [x, y], sample);
                }
            }
            samples.iter().map(|own| own.depth.max(own.free)).max().unwrap_or(0)
        });
        Ok(sampling.model.reach_m(deepest.max().unwrap_or(0)))
    }
}

struct Frame<'a> {
    sampling: &'a Sampling,
    input: &'a SampleInput<'a, Cpu>,
    lens: &'a [u32],
}

impl Frame<'_> {
    fn cell(&self, [x, y]: [i32; 2]) -> Cell {
        let Sampling { dense, model, dense_level, .. } = self.sampling;
        let rows_around = |reach: i32| {
            let (left, right) = ((x - reach).max(0), (x + reach + 1).min(dense.width));
            ((y - reach).max(0)..(y + reach + 1).min(dense.height))
                .map(move |y| (y * dense.width + left) as usize..(y * dense.width + right) as usize)
        };
        // The mask is least reliable at its edges.
        let is_masked = rows_around(self.sampling.mask_margin)
            .any(|row| self.input.odds[row].iter().any(|&odds| odds > 0));
        // There is no free space beside a hole, since the depth filter leaves one at every depth edge.
        let around = rows_around(1).flat_map(|row| &self.input.texels[row]);
        let seen_m = f32::from(around.map(|texel| texel.free_mm).min().unwrap_or(0)) * 1e-3;
        let free_m = seen_m
            - self.sampling.free_floor_m
            - self.sampling.free_sigmas * model.noise.sigma_m(seen_m);
        let texel = &self.input.texels[(y * dense.width + x) as usize];
        Cell {
            lookup: self.lookup([x << dense_level, y << dense_level], texel.depth_m),
            normal: texel.normal(),
            free: (free_m / model.unit_m()) as u16,
            is_masked,
        }
    }

    fn lookup(&self, [x, y]: [i32; 2], expected_m: f32) -> Lookup {
        if expected_m <= 0.0 {
            return Lookup::default();
        }
        let ideal = Keypoint { x: x as f32, y: y as f32, depth_m: expected_m, scale_px: 0.0 };
        let [colour, depth] =
            Correction::measured(&self.input.correction, &self.sampling.full, &ideal);
        Lookup {
            expected_m,
            depth_shift: [depth.x - ideal.x, depth.y - ideal.y],
            colour_shift: [colour.x - ideal.x, colour.y - ideal.y],
            stretch: expected_m / depth.depth_m,
        }
    }

    /// Leaves `sample` as it is where depth is missing or unreliable.
    #[inline(always)]
    fn fill_surface(&self, cell: &Cell, pixel: [i32; 2], sample: &mut Sample) -> Option<()> {
        let Sampling { full, model, .. } = self.sampling;
        let (seen, normal, is_at_edge) = match self.observe(&cell.lookup, pixel) {
            Some(seen) if cell.normal != Vec3::zeros() => (seen, cell.normal, false),
            // At a depth edge the texel has no normal, or that of another surface.
            _ => {
                let seen = self.observe(&self.lookup(pixel, self.depth_m(pixel)), pixel)?;
                (seen, self.normal(seen.depth_pixel)?, true)
            }
        };
        let ray = full.unproject(pixel[0] as f32, pixel[1] as f32, 1.0);
        let facing = -normal.dot(&ray);
        if facing >= MIN_FACING * ray.dot(&ray).sqrt() && seen.depth_m <= model.max_depth_m {
            sample.set_surface((seen.depth_m / model.unit_m() + 0.5) as u16, facing, is_at_edge);
            let at = (seen.colour_pixel[1] * full.width + seen.colour_pixel[0]) as usize;
            sample.colour = self.input.pyramid.colour.as_ref()?
                [self.lens.get(at).map_or(at, |&raw| raw as usize)];
        }
        Some(())
    }

    /// The filtered depth of a pixel before correcting.
    #[inline(always)]
    fn depth_m(&self, [x, y]: [i32; 2]) -> f32 {
        self.input.pyramid.depth_m[(y * self.sampling.full.width + x) as usize]
    }

    /// Returns `None` unless the depth that is found is about the expected one.
    #[inline(always)]
    fn observe(&self, lookup: &Lookup, pixel: [i32; 2]) -> Option<Observation> {
        let full = &self.sampling.full;
        let shifted = |shift: [f32; 2]| {
            let (x, y) = (pixel[0] as f32 + shift[0] + 0.5, pixel[1] as f32 + shift[1] + 0.5);
            let is_inside = x >= 0.0 && y >= 0.0 && x < full.width as f32 && y < full.height as f32;
            is_inside.then_some([x as i32, y as i32])
        };
        let (depth_pixel, colour_pixel) =
            (shifted(lookup.depth_shift)?, shifted(lookup.colour_shift)?);
        let depth_m = self.depth_m(depth_pixel) * lookup.stretch;
        is_same_surface(depth_m, lookup.expected_m).then_some(Observation {
            depth_m,
            depth_pixel,
            colour_pixel,
        })
    }

    /// The normal, from the furthest neighbours within [`NORMAL_REACH`] on the pixel's own surface.
    fn normal(&self, pixel: [i32; 2]) -> Option<Vec3> {
        let (full, depth_m) = (&self.sampling.full, self.depth_m(pixel));
        let furthest = |[right, down]: [i32; 2]| {
            let line =
                (1..=NORMAL_REACH).map(|steps| [pixel[0] + steps * right, pixel[1] + steps * down]);
            let on_surface = line.take_while(|&[x, y]| {
                (0..full.width).contains(&x)
                    && (0..full.height).contains(&y)
                    && is_same_surface(depth_m, self.depth_m([x, y]))
            });
            let [x, y] = on_surface.last().unwrap_or(pixel);
            full.unproject(x as f32, y as f32, self.depth_m([x, y]))
        };
        let normal =
            (furthest([0, 1]) - furthest([0, -1])).cross(&(furthest([1, 0]) - furthest([-1, 0])));
        let length = normal.dot(&normal).sqrt();
        (length > 0.0).then(|| normal * (1.0 / length))
    }
}

#[inline(always)]
fn is_same_surface(depth_m: f32, other_m: f32) -> bool {
    (depth_m - other_m).abs() < SURFACE_SHARE * depth_m
}
