//! The model of a triangulating RGB-D sensor: noise, quantisation, dropouts and faults.

use super::projected::nearest_integer;
use super::random::{hash, normal, uniform};
use super::raycast::RayCast;
use super::texture::Rgb;
use crate::image::Image;
use crate::util::parallel;
use crate::vision::simd::on_simd;

pub(super) const UNITS_PER_METRE: f32 = 5000.0;
const RANGE_M: [f32; 2] = [0.3, 8.0];
/// Noise is constant in disparity, and so in inverse depth. With quantisation it is 1.5 mm at 1 m.
const INVERSE_DEPTH_SIGMA: f32 = 1.385e-3;
const INVERSE_DEPTH_STEP: f32 = 2e-3;
/// Depth fails at random between these cosines of the angle of incidence, and always below them.
const GRAZING: [f32; 2] = [0.08, 0.2];

/// Something wrong with one frame.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Colour has motion blur over 6% of the image's width and height, as by a jolt.
    Blur,
    /// The lenses are covered: colour is black but for noise, and there is no depth.
    Covered,
    /// Colour is as usual, and there is no depth.
    NoDepth,
}

/// The sensor's state for one frame.
#[derive(Clone, Copy)]
pub(super) struct SensorNoise {
    key: u32,
    exposure: f32,
}

impl SensorNoise {
    pub fn new(seed: u32, frame: usize) -> Self {
        let phase = frame as f64 / 30.0;
        let exposure = 1.0 + 0.03 * (0.9 * phase).sin() + 0.01 * (2.3 * phase).sin();
        Self { key: hash(hash(1, seed), frame as u32), exposure: exposure as f32 }
    }

    /// Independent noise and 3% less exposure, as no two cameras are quite alike.
    pub fn for_right_camera(self) -> Self {
        Self { key: hash(self.key, u32::MAX), exposure: 0.97 * self.exposure }
    }

    /// The key of the noise that is smooth across the image.
    pub fn smooth_key(self) -> u32 {
        hash(self.key, 5)
    }

    /// The key for one row of one of the independent fields of noise.
    #[inline(always)]
    fn row_key(self, field: u32, y: usize) -> u32 {
        hash(hash(self.key, field), y as u32)
    }
}

pub(super) fn capture_depth(
    view: &RayCast<'_>,
    noise: Option<SensorNoise>,
    fault: Option<Fault>,
) -> Image<u16> {
    let size = view.camera.size();
    let mut depth = Image::filled(size, 0);
    if !matches!(fault, Some(Fault::Covered | Fault::NoDepth)) {
        let rows = depth.pixels_mut().chunks_mut(size.width).enumerate();
        parallel::for_each(rows, 16, |(y, depth)| match noise {
            Some(noise) => on_simd!(_simd => triangulate(view, noise, y, depth)),
            None => {
                for (raw, &inverse) in depth.iter_mut().zip(&view.inverse_depths[y * size.width..])
                {
                    *raw = raw_depth(inverse);
                }
            }
        });
    }
    depth
}

pub(super) fn capture_colour(
    view: &RayCast<'_>,
    noise: Option<SensorNoise>,
    fault: Option<Fault>,
) -> Image<[u8; 3]> {
    let size = view.camera.size();
    let mut light = match fault {
        Some(Fault::Covered) => vec![0; size.area()],
        Some(Fault::Blur) => {
            let across = box_blur_and_transpose(&view.colours(), size.width);
            box_blur_and_transpose(&across, size.height)
        }
        _ => view.colours(),
    };
    let mut colour = Image::filled(size, [0; 3]);
    let rows = colour.pixels_mut().chunks_mut(size.width).zip(light.chunks_mut(size.width));
    parallel::for_each(rows.enumerate(), 16, |(y, (colour, light))| {
        if let Some(noise) = noise {
            on_simd!(_simd => expose(light, noise, y));
        }
        for (colour, light) in colour.iter_mut().zip(light) {
            colour.copy_from_slice(&light.to_le_bytes()[..3]);
        }
    });
    colour
}

#[inline(always)]
fn raw_depth(inverse_depth: f32) -> u16 {
    let in_range = (1.0 / RANGE_M[1]..=1.0 / RANGE_M[0]).contains(&inverse_depth);
    if in_range { nearest_integer(UNITS_PER_METRE / inverse_depth) as u16 } else { 0 }
}

#[inline(always)]
fn expose(light: &mut [Rgb], noise: SensorNoise, y: usize) {
    let key = noise.row_key(0, y);
    let gain = nearest_integer(noise.exposure * 1024.0);
    for (x, colour) in light.iter_mut().enumerate() {
        let bits = hash(key, x as u32);
        let channel = |c: u32| {
            // The difference of two five-bit numbers has a deviation of 13; this makes it 2 levels.
            let noise_levels =
                ((bits >> (10 * c) & 31) as i32 - (bits >> (10 * c + 5) & 31) as i32) * 157;
            let level = ((*colour >> (8 * c) & 255) as i32 * gain + noise_levels + 512) >> 10;
            (level.clamp(0, 255) as u32) << (8 * c)
        };
        *colour = channel(0) | channel(1) | channel(2);
    }
}

/// The first and last columns stay empty, as a matching window does not fit there.
#[inline(always)]
fn triangulate(view: &RayCast<'_>, noise: SensorNoise, y: usize, depths: &mut [u16]) {
    let camera = view.camera;
    let width = depths.len();
    let Some(count) = width.checked_sub(2) else { return };
    let run = |x: usize, y: usize| &view.inverse_depths[y * width + x..][..count];
    let (above, below) =
        (run(1, y.saturating_sub(1)), run(1, (y + 1).min(camera.size().height - 1)));
    let (left, here, right) = (run(0, y), run(1, y), run(2, y));
    let depths = &mut depths[1..][..count];
    // Matching windows overlap, so part of the error is shared by blocks of 2 and 4 pixels.
    let keys = [noise.row_key(1, y), noise.row_key(2, y / 2), noise.row_key(3, (y + 1) >> 2)];
    let dropout_key = noise.row_key(4, y / 2);
    let ray_y = (y as f32 - camera.cy) / camera.fy;
    for i in 0..count {
        let x = i as u32 + 1;
        let ray_x = (x as i32 as f32 - camera.cx) / camera.fx;
        // The gradients of inverse depth give the normal. A depth edge looks like a grazing
        // surface.
        let normal_x = (right[i] - left[i]) * (0.5 * camera.fx);
        let normal_y = (below[i] - above[i]) * (0.5 * camera.fy);
        let normal_z = here[i] - normal_x * ray_x - normal_y * ray_y;
        let lengths_squared = (normal_x * normal_x + normal_y * normal_y + normal_z * normal_z)
            * (ray_x * ray_x + ray_y * ray_y + 1.0);
        let min_cosine = GRAZING[0] + (GRAZING[1] - GRAZING[0]) * uniform(hash(dropout_key, x / 2));
        let returned = here[i] * here[i] > min_cosine * min_cosine * lengths_squared;

        let error = 0.64 * normal(hash(keys[0], x))
            + 0.6 * normal(hash(keys[1], x / 2))
            + 0.48 * normal(hash(keys[2], (x + 1) >> 2));
        let steps = nearest_integer((here[i] + INVERSE_DEPTH_SIGMA * error) / INVERSE_DEPTH_STEP);
        depths[i] = raw_depth(if returned { steps as f32 * INVERSE_DEPTH_STEP } else { 0.0 });
    }
}

fn box_blur_and_transpose(pixels: &[Rgb], width: usize) -> Vec<Rgb> {
    let height = pixels.len() / width;
    let reach = width * 3 / 100;
    let mut blurred = vec![0; pixels.len()];
    let mut sums = vec![[0u32; 4]; width + 1];
    for (y, row) in pixels.chunks(width).enumerate() {
        for (x, pixel) in row.iter().enumerate() {
            sums[x + 1] = std::array::from_fn(|c| sums[x][c] + u32::from(pixel.to_le_bytes()[c]));
        }
        for x in 0..width {
            let (start, end) = (x.saturating_sub(reach), (x + reach + 1).min(width));
            let mean = |c: usize| ((sums[end][c] - sums[start][c]) / (end - start) as u32) as u8;
            blurred[x * height + y] = u32::from_le_bytes(std::array::from_fn(mean));
        }
    }
    blurred
}
