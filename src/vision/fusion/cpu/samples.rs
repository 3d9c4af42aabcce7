//! Sampling a frame on the CPU. Twin of `fusion_sample.cu`.

use crate::geometry::{Intrinsics, Pinhole, Vec3};
use crate::util::parallel;
use crate::vision::correction::Correction;
use crate::vision::device::{Cpu, Result};
use crate::vision::frame::Keypoint;
use crate::vision::fusion::voxel::{AT_EDGE, FACING_SCALE};
use crate::vision::fusion::{Sample, SampleInput, Sampling, TakeSamples};
use crate::vision::simd::*;
use bytemuck::{Pod, Zeroable, cast, cast_slice};

/// The cosine of the largest angle of incidence at which depth is reliable.
const MIN_FACING: f32 = 0.12;
/// At a depth edge, a normal is taken from this many pixels to each side.
const NORMAL_REACH: i32 = 4;
/// The depths of two nearby pixels of one surface differ by less than this share.
const SURFACE_SHARE: f32 = 0.1;

/// Where the images as they were taken show a point of the corrected frame.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Lookup {
    expected_m: f32,
    depth_shift: [f32; 2],
    colour_shift: [f32; 2],
    /// The corrected depth over the measured one.
    stretch: f32,
}

/// What the samples around one texel share.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Cell {
    lookup: Lookup,
    free: u32,
    is_masked: u32,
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
        let rows = samples.chunks_mut(sampling.grid.size().width).enumerate();
        let deepest = parallel::map(rows, 16, |(row, samples)| {
            frame.fill_row(&self.cells, row as i32 * sampling.stride, samples);
            samples.iter().map(|own| own.depth.max(own.free)).max().unwrap_or(0)
        });
        Ok(sampling.model.reach_m(deepest.into_iter().max().unwrap_or(0)))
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
            free: ((free_m / model.unit_m()) as u16).into(),
            is_masked: is_masked.into(),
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

    /// Fills the samples on row `y` of the full image.
    fn fill_row(&self, cells: &[Cell], y: i32, samples: &mut [Sample]) {
        on_simd!(simd => for (first, samples) in (0..).step_by(LANES).zip(samples.chunks_mut(LANES)) {
            let x = simd.iota(first) * self.sampling.stride;
            let at_edge = self.fill_smooth(cells, (x, y), samples);
            for lane in set_bits(at_edge & ((1 << samples.len()) - 1)) {
                self.fill_edge([x[lane], y], &mut samples[lane]);
            }
        })
    }

    /// Fills sixteen samples by their cells. Returns a bit for each that is left to [`Self::fill_edge`].
    #[inline(always)]
    fn fill_smooth<S: Simd>(
        &self,
        cells: &[Cell],
        (x, y): (Ints<S>, i32),
        samples: &mut [Sample],
    ) -> u64 {
        let Sampling { full, dense, model, dense_level, .. } = self.sampling;
        let (simd, level) = (x.simd, *dense_level as u32);
        let row = ((y + (1 << level) / 2) >> level).min(dense.height - 1);
        let cell = ((x + (1 << level) / 2) >> level).min(dense.width - 1) + row * dense.width;
        let [expected_m, depth_x, depth_y, colour_x, colour_y, stretch, free, is_masked] =
            gather(cast_slice(cells), cell << 3);
        let texel = Texels::gather(self.input.texels, cell);
        let has_normal = (texel.packed[0] | (texel.packed[1] & 0xffff)).simd_ne(0);

        // This is `observe` in lanes.
        let pixel = [to_float(x), simd.floats(y as f32)];
        let (in_depth, has_depth) = shifted(full, pixel, [depth_x, depth_y]);
        let (in_colour, has_colour) = shifted(full, pixel, [colour_x, colour_y]);
        let depths_m = &self.input.pyramid.depth_m;
        let depth_m = gather::<S, 1>(depths_m, in_depth)[0] * stretch;
        let is_expected = (depth_m - expected_m).abs().simd_lt(depth_m * SURFACE_SHARE);
        let is_smooth = has_normal & has_depth & has_colour & is_expected;

        let ray = Points::unprojected(full, pixel, simd.floats(1.0));
        let facing = -texel.normal().dot(ray);
        let is_still = is_masked.bitcast::<Ints<S>>().simd_eq(0);
        let is_kept = is_still
            & is_smooth
            & facing.simd_ge(ray.dot(ray).sqrt() * MIN_FACING)
            & depth_m.simd_le(model.max_depth_m);
        let depth = truncate(zero_unless(is_kept, depth_m / model.unit_m() + 0.5));
        let facing = truncate(zero_unless(is_kept, facing * FACING_SCALE + 0.5));
        let depths = depth | (free.bitcast::<Ints<S>>() << 16);
        let facing = facing.min(i32::from(AT_EDGE - 1)) << 24;
        store(cast(records::<S, 2>([depths.bitcast(), facing.bitcast()])), samples);
        let (kept, in_colour) = (is_kept.to_bitmask(), in_colour.to_array());
        for (lane, sample) in samples.iter_mut().enumerate() {
            if kept >> lane & 1 == 1 {
                sample.colour = self.colour(in_colour[lane]);
            }
        }

        let at_edge = is_still & !is_smooth;
        if at_edge.all_false() {
            return 0;
        }
        (at_edge & gather::<S, 1>(depths_m, x + y * full.width)[0].simd_gt(0.0)).to_bitmask()
    }

    /// At a depth edge the texel has no normal, or that of another surface, so the pixel is looked up
    /// alone. `sample` is left as it is where depth is unreliable.
    #[inline(never)]
    fn fill_edge(&self, pixel: [i32; 2], sample: &mut Sample) -> Option<()> {
        let Sampling { full, model, .. } = self.sampling;
        let seen = self.observe(&self.lookup(pixel, self.depth_m(pixel)), pixel)?;
        let ray = full.unproject(pixel[0] as f32, pixel[1] as f32, 1.0);
        let facing = -self.normal(seen.depth_pixel)?.dot(&ray);
        if facing >= MIN_FACING * ray.dot(&ray).sqrt() && seen.depth_m <= model.max_depth_m {
            sample.set_edge((seen.depth_m / model.unit_m() + 0.5) as u16, facing);
            sample.colour = self.colour(seen.colour_pixel[1] * full.width + seen.colour_pixel[0]);
        }
        Some(())
    }

    /// The colour at an index into the undistorted image.
    #[inline(always)]
    fn colour(&self, at: i32) -> [u8; 3] {
        let at = self.lens.get(at as usize).map_or(at as usize, |&raw| raw as usize);
        self.input.pyramid.colour.as_ref().map_or([0; 3], |colour| colour[at])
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
            let [mut x, mut y] = pixel;
            for _ in 0..NORMAL_REACH {
                let next = [x + right, y + down];
                let is_inside =
                    (0..full.width).contains(&next[0]) && (0..full.height).contains(&next[1]);
                if !is_inside || !is_same_surface(depth_m, self.depth_m(next)) {
                    break;
                }
                [x, y] = next;
            }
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

/// The index of the pixel nearest to `pixel` plus `shift`, and whether that is in the image.
#[inline(always)]
fn shifted<S: Simd>(
    camera: &Pinhole,
    pixel: [Floats<S>; 2],
    shift: [Floats<S>; 2],
) -> (Ints<S>, Flags<S>) {
    let (x, y) = (pixel[0] + shift[0] + 0.5, pixel[1] + shift[1] + 0.5);
    let is_inside = x.simd_ge(0.0)
        & y.simd_ge(0.0)
        & x.simd_lt(camera.width as f32)
        & y.simd_lt(camera.height as f32);
    (truncate(y) * camera.width + truncate(x), is_inside)
}
