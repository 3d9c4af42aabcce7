//! The cost volume: the matching cost of each disparity of each pixel.

use super::layout::{BAND, Chunk, load_chunk, load_widened};
use crate::util::parallel;
use crate::vision::simd::*;
use crate::vision::stereo::{
    BRIGHTNESS_CAP, CHUNK, MAX_COST, OUTSIDE_COST, PADDING_COST, SOBEL_CAP, SgmParams,
};
use fearless_simd::{u8x32, u16x32};

/// The radius of the census window.
const RADIUS: usize = 2;
const SIDE: usize = 2 * RADIUS + 1;

/// The features of one row's pixels, with a plane for each byte.
///
/// For census they are 24 bits and the brightness. For the block cost they are the value, minimum
/// and maximum of the Sobel response within half a pixel, and then the same for the brightness.
struct RowFeatures {
    planes: [Vec<u8>; 6],
    /// The rows around this one, with their borders replicated.
    window: [Vec<u8>; SIDE],
}

impl RowFeatures {
    fn new(params: &SgmParams) -> Self {
        let row = vec![0; params.size().width + params.stride as usize];
        Self {
            planes: std::array::from_fn(|_| row.clone()),
            window: std::array::from_fn(|_| row.clone()),
        }
    }

    fn describe(&mut self, params: &SgmParams, image: &[u8], y: usize) {
        let width = params.size().width;
        let last_row = params.size().height - 1;
        for (j, padded) in self.window.iter_mut().enumerate() {
            let row = &image[(y + j).saturating_sub(RADIUS).min(last_row) * width..][..width];
            padded[..RADIUS].fill(row[0]);
            padded[RADIUS..][..width].copy_from_slice(row);
            padded[RADIUS + width..][..RADIUS].fill(row[width - 1]);
        }
        if params.block_cost != 0 {
            intervals(&self.window, width, &mut self.planes);
        } else {
            census(&self.window, width, &mut self.planes);
        }
    }
}

/// Computes `costs`. `spare` is as large as it, and is overwritten.
pub(super) fn fill(params: &SgmParams, pair: [&[u8]; 2], spare: &mut [Chunk], costs: &mut [Chunk]) {
    let width = params.size().width;
    let row_len = costs.len() / params.size().height;
    let pixel_costs = if params.block_cost != 0 { &mut *spare } else { &mut *costs };
    parallel::for_each_with(
        pixel_costs.chunks_mut(row_len).enumerate(),
        BAND,
        || (RowFeatures::new(params), RowFeatures::new(params)),
        |(left, right), (y, out)| {
            left.describe(params, pair[0], y);
            right.describe(params, pair[1], y);
            // The right row is mirrored, so that rising disparities lie at rising addresses.
            right.planes.iter_mut().for_each(|plane| plane[..width].reverse());
            on_simd!(simd => compare_row(simd, params, &left.planes, &right.planes, out));
        },
    );
    if params.block_cost != 0 {
        parallel::for_each_with(
            costs.chunks_mut(row_len).enumerate(),
            BAND,
            || vec![[0; CHUNK]; row_len],
            |columns, (y, out)| on_simd!(simd => average_row(simd, params, spare, y, columns, out)),
        );
    }
}

fn census(window: &[Vec<u8>; SIDE], width: usize, planes: &mut [Vec<u8>; 6]) {
    let centres = &window[RADIUS][RADIUS..][..width];
    let neighbours = (0..SIDE * SIDE).filter(|&k| k != SIDE * SIDE / 2);
    on_simd!(_simd => for (bit, k) in neighbours.enumerate() {
        let others = &window[k / SIDE][k % SIDE..];
        // Eight shifts push out whatever the plane held.
        for ((bits, &centre), &other) in planes[bit / 8].iter_mut().zip(centres).zip(others) {
            *bits = *bits << 1 | u8::from(other < centre);
        }
    });
    planes[3][..width].copy_from_slice(centres);
}

fn intervals(window: &[Vec<u8>; SIDE], width: usize, planes: &mut [Vec<u8>; 6]) {
    let [above, here, below] =
        [RADIUS - 1, RADIUS, RADIUS + 1].map(|row| &window[row][RADIUS - 1..][..width + 2]);
    for (x, out) in planes[0][..width].iter_mut().enumerate() {
        let dx = |row: &[u8]| i16::from(row[x + 2]) - i16::from(row[x]);
        let sobel = dx(above) + 2 * dx(here) + dx(below);
        *out = (sobel.clamp(-SOBEL_CAP, SOBEL_CAP) + SOBEL_CAP) as u8;
    }
    planes[3][..width].copy_from_slice(&here[1..=width]);
    for [values, lows, highs] in planes.as_chunks_mut().0 {
        let (values, lows, highs) = (&values[..width], &mut lows[..width], &mut highs[..width]);
        for x in 0..width {
            let value = values[x];
            let before = value.midpoint(values[x.saturating_sub(1)]);
            let after = value.midpoint(values[(x + 1).min(width - 1)]);
            lows[x] = value.min(before).min(after);
            highs[x] = value.max(before).max(after);
        }
    }
}

/// [`PADDING_COST`] in the unused lanes of a pixel's last chunk, and 0 in the others.
#[inline(always)]
fn padding<S: Simd>(simd: S, params: &SgmParams) -> u8x32<S> {
    let mut chunk = [0; CHUNK];
    chunk[CHUNK - (params.stride - params.disparities) as usize..].fill(PADDING_COST);
    u8x32::load_array(simd, chunk)
}

/// The distance from one pixel's value to the other's interval, whichever way round is less. Each
/// pixel is a value, a minimum and a maximum.
#[inline(always)]
fn birchfield_tomasi<S: Simd>(left: &[u8x32<S>], right: &[u8x32<S>]) -> u8x32<S> {
    let left_outside = left[0].saturating_sub(right[2]).max(right[1].saturating_sub(left[0]));
    let right_outside = right[0].saturating_sub(left[2]).max(left[1].saturating_sub(right[0]));
    left_outside.min(right_outside)
}

/// The first `N` features of a left pixel, and those of a chunk of right pixels.
#[inline(always)]
fn load_features<S: Simd, const N: usize>(
    simd: S,
    [left, mirrored]: [&[Vec<u8>; 6]; 2],
    [left_x, mirrored_x]: [usize; 2],
) -> [[u8x32<S>; N]; 2] {
    let mut features = [[u8x32::splat(simd, 0); N]; 2];
    for plane in 0..N {
        features[0][plane] = u8x32::splat(simd, left[plane][left_x]);
        features[1][plane] = load_chunk(simd, &mirrored[plane], mirrored_x);
    }
    features
}

#[inline(always)]
fn compare_row<S: Simd>(
    simd: S,
    params: &SgmParams,
    left: &[Vec<u8>; 6],
    mirrored: &[Vec<u8>; 6],
    out: &mut [Chunk],
) {
    let width = params.size().width;
    let padding = padding(simd, params);
    for (x, costs) in out.chunks_exact_mut(params.chunks()).enumerate() {
        for (chunk, costs) in costs.iter_mut().enumerate() {
            let at = [x, width - 1 - x + chunk * CHUNK];
            let cost = if params.block_cost != 0 {
                let [a, b] = load_features::<S, 6>(simd, [left, mirrored], at);
                birchfield_tomasi(&a[..3], &b[..3]) + (birchfield_tomasi(&a[3..], &b[3..]) >> 2)
            } else {
                let [a, b] = load_features::<S, 4>(simd, [left, mirrored], at);
                let hamming = (a[0] ^ b[0]).count_ones()
                    + (a[1] ^ b[1]).count_ones()
                    + (a[2] ^ b[2]).count_ones();
                let brightness = a[3].max(b[3]) - a[3].min(b[3]);
                hamming + (brightness.min(BRIGHTNESS_CAP) >> 2)
            };
            *costs = cost.to_array();
        }
        if x + 1 < params.disparities as usize {
            costs.as_flattened_mut()[x + 1..].fill(OUTSIDE_COST);
        }
        if let Some(last) = costs.last_mut() {
            *last = (u8x32::load_array_ref(simd, last) | padding).to_array();
        }
    }
}

/// Writes twice the mean cost over each pixel's block, with the image's border replicated.
#[inline(always)]
fn average_row<S: Simd>(
    simd: S,
    params: &SgmParams,
    pixel_costs: &[Chunk],
    y: usize,
    column_sums: &mut [[u16; CHUNK]],
    out: &mut [Chunk],
) {
    let size = params.size();
    let radius = params.block_radius_px as usize;
    let chunks = params.chunks();
    let padding = padding(simd, params);
    column_sums.fill([0; CHUNK]);
    for j in y..y + 2 * radius + 1 {
        let row = &pixel_costs[j.saturating_sub(radius).min(size.height - 1) * out.len()..];
        for (sums, costs) in column_sums.iter_mut().zip(row) {
            *sums = (u16x32::load_array_ref(simd, sums) + load_widened(simd, costs)).to_array();
        }
    }
    for (x, costs) in out.chunks_exact_mut(chunks).enumerate() {
        for (chunk, costs) in costs.iter_mut().enumerate() {
            let mut sum = u16x32::splat(simd, 0);
            for i in x..x + 2 * radius + 1 {
                let column = i.saturating_sub(radius).min(size.width - 1);
                sum += u16x32::load_array_ref(simd, &column_sums[column * chunks + chunk]);
            }
            let (low, high) = sum.widen();
            let low = (low * params.block_gain + (1 << 15)) >> 16;
            let high = (high * params.block_gain + (1 << 15)) >> 16;
            let (low, high) = low.narrow(high).min(u16::from(MAX_COST)).split();
            *costs = low.narrow(high).to_array();
        }
        let last = &mut costs[chunks - 1];
        *last = (u8x32::load_array_ref(simd, last) | padding).to_array();
    }
}
