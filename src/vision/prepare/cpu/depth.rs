//! From raw depth to filtered metres on the colour camera's undistorted grid.

use super::lens::{BAND_ROWS, Run, runs};
use crate::geometry::{Pinhole, Size, Vec3};
use crate::util::parallel;
use crate::vision::prepare::{DepthParams, FILTER_RADIUS, Registration, Sensor};
use crate::vision::simd::*;
use fearless_simd::u16x16;
use std::ops::Range;

const SIDE: usize = 2 * FILTER_RADIUS + 1;
/// A missing depth before filtering. It is near no other depth, and loses every z-buffer test.
const MISSING_M: f32 = f32::INFINITY;

/// Where each pixel's raw depth comes from.
enum DepthSource {
    SamePixel,
    /// For each row, the nearest raw pixels, which may be out of range. Interpolating would invent
    /// surfaces at depth edges.
    Nearest(Vec<Vec<Run>>),
    /// With the runs of depth pixels that can land in each thread's band of rows.
    OtherCamera(Registration, Vec<Range<usize>>),
}

pub(super) struct CpuDepth {
    params: DepthParams,
    camera: Pinhole,
    source: DepthSource,
    /// Undistorted depth before filtering, with a border of missing pixels.
    padded_m: Vec<f32>,
}

fn stride(width: usize) -> usize {
    width.next_multiple_of(LANES) + 2 * FILTER_RADIUS
}

impl CpuDepth {
    pub fn new(sensor: &Sensor, camera: Pinhole) -> Self {
        let Size { width, height } = camera.size();
        let nearest = |seen: [f32; 2]| {
            let [x, y] = seen.map(|v| v + 0.5);
            let inside = x >= 0.0 && y >= 0.0 && x < width as f32 && y < height as f32;
            if inside { y as u32 * width as u32 + x as u32 } else { u32::MAX }
        };
        let source = match (&sensor.registration, &sensor.lens) {
            (Some(registration), _) => DepthSource::OtherCamera(
                registration.clone(),
                bands(registration, &sensor.depth, &camera),
            ),
            (None, Some(lens)) => DepthSource::Nearest(runs(lens, width, nearest)),
            (None, None) => DepthSource::SamePixel,
        };
        let padded_m = vec![MISSING_M; stride(width) * (height + 2 * FILTER_RADIUS)];
        Self { params: sensor.depth, camera, source, padded_m }
    }

    pub fn run(&mut self, raw: &[u16], depth_m: &mut [f32]) {
        let Self { params, camera, source, padded_m } = self;
        let Size { width, height } = camera.size();
        let inside = &mut padded_m[FILTER_RADIUS * (stride(width) + 1)..][..height * stride(width)];
        if let DepthSource::OtherCamera(registration, bands) = source {
            let rows = height.div_ceil(bands.len());
            let bands = inside.chunks_mut(rows * stride(width)).zip(&*bands).enumerate();
            parallel::for_each(bands, 1, |(band, (out_m, run))| {
                out_m.fill(MISSING_M);
                let pixels = (&raw[run.clone()], &registration.rays[run.clone()]);
                on_simd!(simd => register(simd, pixels, params, registration, camera, (band * rows, out_m)));
            });
        } else {
            let rows = inside.chunks_mut(stride(width)).enumerate();
            parallel::for_each(rows, BAND_ROWS, |(y, row)| {
                rectify_row(raw, params, source, y, &mut row[..width])
            });
        }
        let rows = depth_m.chunks_mut(width).enumerate();
        let ranges_m = || [(); 2].map(|()| vec![0.0; stride(width)]);
        parallel::for_each_with(rows, BAND_ROWS, ranges_m, |ranges_m, (y, row)| {
            find_ranges(&padded_m[y * stride(width)..], ranges_m);
            filter_row(&padded_m[y * stride(width)..], ranges_m, params, row)
        });
    }
}

/// For each of a few equal bands of rows, a run that has every depth pixel which can land there.
fn bands(registration: &Registration, params: &DepthParams, camera: &Pinhole) -> Vec<Range<usize>> {
    const MAX_BANDS: usize = 6;
    const PIECE_PIXELS: usize = 256;
    let height = camera.size().height;
    let count = rayon::current_num_threads().min(MAX_BANDS);
    let (rows, margin_px) = (height.div_ceil(count), registration.reach_px + 1.0);
    let reached = |&[x, y]: &[f32; 2]| {
        // A ray's image lies between those of its ends, unless it passes behind the camera.
        let ends = [params.min_m, params.max_m]
            .map(|z| registration.colour_from_depth.apply(Vec3::new(x, y, 1.0) * z));
        let [near, far] = ends.map(|point| camera.project(point)[1]);
        match ends.iter().all(|point| point.z > 0.0) {
            true => [near.min(far) - margin_px, near.max(far) + margin_px],
            false => [0.0, height as f32],
        }
    };
    let both = |a: [f32; 2], b: [f32; 2]| [a[0].min(b[0]), a[1].max(b[1])];
    let pieces = registration.rays.chunks(PIECE_PIXELS);
    let spans = parallel::map(pieces, 64, |rays| rays.iter().map(reached).reduce(both));
    let mut runs = vec![0..0; count];
    for (span, first) in spans.into_iter().flatten().zip((0..).step_by(PIECE_PIXELS)) {
        let [top, bottom] = span.map(|row| (row as usize / rows).min(count - 1));
        let end = registration.rays.len().min(first + PIECE_PIXELS);
        for run in runs.iter_mut().take(bottom + 1).skip(top) {
            *run = if run.end == 0 { first } else { run.start }..end;
        }
    }
    runs
}

/// The first sixteen depths in metres, and which of them are valid.
#[inline(always)]
fn metres<S: Simd>(simd: S, params: &DepthParams, raw: &[u16]) -> (Floats<S>, Flags<S>) {
    first_or!(let raw: &[_; LANES] = raw, 0);
    let (low, high) = u16x16::load_array_ref(simd, raw).widen();
    let raw = low.combine(high).cast_signed();
    let depth_m = to_float(raw) * params.metres_per_unit;
    let is_valid = raw.simd_ne(i32::from(u16::MAX))
        & depth_m.simd_gt(0.0)
        & depth_m.simd_ge(params.min_m)
        & depth_m.simd_le(params.max_m);
    (depth_m, is_valid)
}

fn rectify_row(raw: &[u16], params: &DepthParams, source: &DepthSource, y: usize, out: &mut [f32]) {
    #[inline(always)]
    fn convert<S: Simd>(simd: S, params: &DepthParams, raw: &[u16], out: &mut [f32]) {
        let (depth_m, is_valid) = metres(simd, params, raw);
        store(is_valid.select(depth_m, simd.floats(MISSING_M)).to_array(), out);
    }
    on_simd!(simd => if let DepthSource::Nearest(runs) = source {
        for run in &runs[y] {
            let raw = raw.get(run.source as usize..).unwrap_or(&[0; LANES]);
            convert(simd, params, raw, &mut out[run.column as usize..]);
        }
    } else {
        for x in (0..out.len()).step_by(LANES) {
            convert(simd, params, &raw[y * out.len() + x..], &mut out[x..]);
        }
    })
}

/// The first pixel that a depth at `centre` covers along an axis, and the one after its last.
#[inline(always)]
fn span<S: Simd>(centre: Floats<S>, reach_px: f32, [low, high]: [usize; 2]) -> (Ints<S>, Ints<S>) {
    let (first, end) = ((centre - reach_px).ceil(), (centre + reach_px).floor() + 1.0);
    (truncate(clamp(first, low as f32, high as f32)), truncate(clamp(end, low as f32, high as f32)))
}

/// Splats each depth pixel into the colour camera's rows from `top` on, with a z-buffer.
#[inline(always)]
fn register<S: Simd>(
    simd: S,
    (raw, rays): (&[u16], &[[f32; 2]]),
    params: &DepthParams,
    registration: &Registration,
    camera: &Pinhole,
    (top, out_m): (usize, &mut [f32]),
) {
    let width = camera.size().width;
    let rows = [top, top + out_m.len() / stride(width)];
    // Writes are queued and then made in one loop, whose end is the only branch to mispredict.
    const QUEUE: usize = 512;
    let mut places = [0; QUEUE + LANES];
    let mut depths_m = [0.0; QUEUE + LANES];
    let mut queued = 0;
    let mut draw = |places: &[i32], depths_m: &[f32]| {
        for (&place, &depth_m) in places.iter().zip(depths_m) {
            let kept_m = &mut out_m[place as usize];
            *kept_m = std::hint::select_unpredictable(depth_m < *kept_m, depth_m, *kept_m);
        }
    };
    let stride = stride(width) as i32;
    for (raw, rays) in raw.chunks(LANES).zip(rays.chunks(LANES)) {
        let (z, is_valid) = metres(simd, params, raw);
        let [x, y] = simd.load_pairs(rays);
        let point = Points { x: x * z, y: y * z, z }.transformed(&registration.colour_from_depth);
        let [u, v] = point.projected(camera);
        let (left, right) = span(u, registration.reach_px, [0, width]);
        let (mut row, bottom) = span(v, registration.reach_px, rows);
        let drawn = is_valid & point.z.simd_gt(0.0) & left.simd_lt(right);
        while (drawn & row.simd_lt(bottom)).any_true() {
            let mut column = left;
            let mut covered = drawn & row.simd_lt(bottom);
            while covered.any_true() {
                ((row - top as i32) * stride + column)
                    .compress(covered)
                    .store_slice(&mut places[queued..][..LANES]);
                point.z.compress(covered).store_slice(&mut depths_m[queued..][..LANES]);
                queued += covered.to_bitmask().count_ones() as usize;
                if queued >= QUEUE {
                    draw(&places[..std::mem::take(&mut queued)], &depths_m);
                }
                column += 1;
                covered &= column.simd_lt(right);
            }
            row += 1;
        }
    }
    draw(&places[..queued], &depths_m);
}

/// Replaces each depth by the mean of the neighbours on its surface, and drops it if they are few.
/// `padded_m` starts at the top left of the first pixel's window.
fn filter_row(padded_m: &[f32], ranges_m: &[Vec<f32>; 2], params: &DepthParams, out: &mut [f32]) {
    let stride = stride(out.len());
    let needed = params.min_support * (SIDE * SIDE) as f32;
    on_simd!(simd => for (x, out) in (0..).step_by(LANES).zip(out.chunks_mut(LANES)) {
        let centre = simd.load(padded_m, FILTER_RADIUS * (stride + 1) + x);
        let is_present = centre.simd_lt(MISSING_M);
        if is_present.all_false() {
            store([0.0; LANES], out);
            continue;
        }
        let mut rows = [padded_m; SIDE];
        for (j, row) in rows.iter_mut().enumerate() {
            *row = &padded_m[j * stride + x..][..LANES + SIDE - 1];
        }
        let gate_m = depth_sigma_m(&params.noise, centre) * params.same_surface_sigmas;
        // Most windows lie on one surface, and need no test of each depth. The sum is the same.
        let (mut nearest, mut farthest) = (simd.load(&ranges_m[0], x), simd.load(&ranges_m[1], x));
        for i in 1..SIDE {
            nearest = lesser(nearest, simd.load(&ranges_m[0], x + i));
            farthest = greater(farthest, simd.load(&ranges_m[1], x + i));
        }
        let is_whole = (centre - nearest).simd_le(gate_m) & (farthest - centre).simd_le(gate_m);
        let (sum, count) = match (is_present & !is_whole).all_false() {
            true => (sum_of_all(simd, rows), simd.floats((SIDE * SIDE) as f32)),
            false => sum_of_near(rows, centre, gate_m),
        };
        store(zero_unless(is_present & count.simd_ge(needed), sum / count).to_array(), out);
    })
}

/// Fills in the least and the largest depth of each column of the windows' rows.
fn find_ranges(padded_m: &[f32], [nearest_m, farthest_m]: &mut [Vec<f32>; 2]) {
    let stride = nearest_m.len();
    on_simd!(simd => for x in (0..stride).step_by(LANES) {
        let x = x.min(stride - LANES);
        let mut nearest = simd.load(padded_m, x);
        let mut farthest = nearest;
        for j in 1..SIDE {
            let other = simd.load(padded_m, j * stride + x);
            (nearest, farthest) = (lesser(nearest, other), greater(farthest, other));
        }
        nearest.store_slice(&mut nearest_m[x..x + LANES]);
        farthest.store_slice(&mut farthest_m[x..x + LANES]);
    })
}

#[inline(always)]
fn sum_of_all<S: Simd>(simd: S, rows: [&[f32]; SIDE]) -> Floats<S> {
    let mut sum = simd.floats(0.0);
    for row in rows {
        for i in 0..SIDE {
            sum += simd.load(row, i);
        }
    }
    sum
}

/// The sum and the number of the depths in each lane's window that are within `gate_m` of its `centre`.
#[inline(always)]
fn sum_of_near<S: Simd>(
    rows: [&[f32]; SIDE],
    centre: Floats<S>,
    gate_m: Floats<S>,
) -> (Floats<S>, Floats<S>) {
    let simd = centre.simd;
    let (mut sum, mut count) = (simd.floats(0.0), simd.ints(0));
    for row in rows {
        for i in 0..SIDE {
            let other = simd.load(row, i);
            let near = (other - centre).abs().simd_le(gate_m);
            sum += zero_unless(near, other);
            count = counted(near, count);
        }
    }
    (sum, to_float(count))
}
