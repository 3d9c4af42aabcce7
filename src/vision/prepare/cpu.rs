//! Preparing a frame on the CPU.

use super::{CLEAN_RADIUS, DepthModel, Prepare, Registration, Sensor};
use crate::geometry::{Pinhole, Size, Vec3};
use crate::image::RgbdImage;
use crate::vision::device::{Cpu, Result, vectorised};
use crate::vision::frame::{Exposure, Frame, Layout, NORMAL_SCALE, Texel};
use crate::vision::pyramid::{self, Pyramid};
use crate::vision::sample::{Plane, whole};
use crate::vision::sift::{SiftSettings, cpu::CpuSift};
use rayon::prelude::*;

/// Rows in a thread's smallest share.
const BAND: usize = 32;

pub(crate) struct CpuPrepare {
    layout: Layout,
    sensor: Sensor,
    sift: CpuSift,
    /// Intensity as the lens shows it.
    distorted: Vec<f32>,
    /// Undistorted depth before cleaning, in a border of missing pixels.
    padded_m: Vec<f32>,
}

impl Prepare<Cpu> for CpuPrepare {
    fn new(_: &Cpu, layout: &Layout, sensor: &Sensor, sift: &SiftSettings) -> Result<Self> {
        let size = layout.grids.full.size();
        Ok(Self {
            layout: layout.clone(),
            sensor: sensor.clone(),
            sift: CpuSift::new(layout, sift),
            distorted: vec![0.0; size.area()],
            padded_m: vec![0.0; (size.width + 2 * CLEAN_RADIUS) * (size.height + 2 * CLEAN_RADIUS)],
        })
    }

    fn run(
        &mut self,
        image: &RgbdImage,
        pyramid: &mut Pyramid<Cpu>,
        frame: &mut Frame<Cpu>,
    ) -> Result<()> {
        let Self { layout, sensor, distorted, padded_m, .. } = self;
        let (camera, finest) = (layout.grids.full, layout.levels[0].range());
        let (intensity, depth_m) =
            (&mut pyramid.intensity[finest.clone()], &mut pyramid.depth_m[finest]);
        rayon::join(
            || match &sensor.lens {
                Some(lens) => {
                    to_grey(image.colour().pixels(), distorted);
                    undistort(distorted, camera.size(), lens, intensity);
                }
                None => to_grey(image.colour().pixels(), intensity),
            },
            || {
                let raw = image.depth().pixels();
                match &sensor.registration {
                    Some(registration) => {
                        register(raw, &sensor.depth, registration, &camera, padded_m)
                    }
                    None => rectify_depth(raw, sensor, camera.size(), padded_m),
                }
                let rows =
                    depth_m.par_chunks_mut(camera.size().width).enumerate().with_min_len(BAND);
                rows.for_each(|(y, row)| clean_row(padded_m, &sensor.depth, y, row));
            },
        );
        pyramid::cpu::fill(&layout.levels, pyramid);
        for (step, texels) in [&mut frame.dense, &mut frame.thumbnail].into_iter().enumerate() {
            let level = layout.levels[layout.dense_level + step];
            let images = [&pyramid.intensity[level.range()], &pyramid.depth_m[level.range()]];
            let rows =
                texels.par_chunks_mut(level.camera.size().width).enumerate().with_min_len(BAND);
            rows.for_each(|(y, row)| texel_row(images, &level.camera, y, row));
        }
        frame.exposure = Exposure {
            pixels_with_depth: frame.thumbnail.iter().map(|t| u32::from(t.depth_m > 0.0)).sum(),
            intensity: frame.thumbnail.iter().map(|t| t.intensity as u32).sum(),
        };
        self.sift(pyramid, frame)
    }

    fn sift(&mut self, pyramid: &Pyramid<Cpu>, frame: &mut Frame<Cpu>) -> Result<()> {
        self.sift.run(pyramid, frame);
        Ok(())
    }
}

fn padded_index(width: usize, x: usize, y: usize) -> usize {
    (y + CLEAN_RADIUS) * (width + 2 * CLEAN_RADIUS) + x + CLEAN_RADIUS
}

vectorised! {
    fn to_grey(colour: &[[u8; 3]], grey: &mut [f32]) {
        for (grey, &[r, g, b]) in grey.iter_mut().zip(colour) {
            *grey = 0.299 * f32::from(r) + 0.587 * f32::from(g) + 0.114 * f32::from(b);
        }
    }

    fn undistort(distorted: &[f32], size: Size, lens: &[[f32; 2]], out: &mut [f32]) {
        let plane = Plane::new(distorted, size, size.width);
        for (out, &[x, y]) in out.iter_mut().zip(lens) {
            *out = plane.bilinear(x, y);
        }
    }

    /// Takes the nearest sample, since blending would invent surfaces at edges.
    fn rectify_depth(raw: &[u16], sensor: &Sensor, size: Size, padded_m: &mut [f32]) {
        for y in 0..size.height {
            let out = &mut padded_m[padded_index(size.width, 0, y)..][..size.width];
            let Some(lens) = &sensor.lens else {
                for (out, &raw) in out.iter_mut().zip(&raw[y * size.width..]) {
                    *out = sensor.depth.metres(raw);
                }
                continue;
            };
            for (out, seen) in out.iter_mut().zip(&lens[y * size.width..]) {
                let [x, y] = seen.map(|v| v + 0.5);
                let inside = x >= 0.0 && y >= 0.0 && x < size.width as f32 && y < size.height as f32;
                let at = whole(y) as usize * size.width + whole(x) as usize;
                *out = if inside { sensor.depth.metres(raw[at]) } else { 0.0 };
            }
        }
    }

    /// Draws each depth pixel into the colour camera, where the nearest wins.
    fn register(raw: &[u16], model: &DepthModel, registration: &Registration, camera: &Pinhole, padded_m: &mut [f32]) {
        const RUN: usize = 64;
        padded_m.fill(0.0);
        for (raw, rays) in raw.chunks(RUN).zip(registration.rays.chunks(RUN)) {
            // Projecting is vectorised; drawing is not.
            let (mut depths_m, [mut left, mut right, mut top, mut bottom]) = ([0.0; RUN], [[0; RUN]; 4]);
            for lane in 0..raw.len().min(rays.len()).min(RUN) {
                let (depth_m, [x, y]) = (model.metres(raw[lane]), rays[lane]);
                let point = registration.colour_from_depth.apply(Vec3::new(x * depth_m, y * depth_m, depth_m));
                let span = |centre: f32, len: i32| {
                    (whole((centre - registration.reach_px).ceil()), whole((centre + registration.reach_px).floor() + 1.0).min(len))
                };
                let [u, v] = camera.project(point);
                ((left[lane], right[lane]), (top[lane], bottom[lane])) = (span(u, camera.width), span(v, camera.height));
                depths_m[lane] = if depth_m > 0.0 { point.z } else { 0.0 };
            }
            for (lane, &depth_m) in depths_m.iter().enumerate().filter(|(_, depth_m)| **depth_m > 0.0) {
                for row in top[lane]..bottom[lane] {
                    for column in left[lane]..right[lane] {
                        let kept = &mut padded_m[padded_index(camera.size().width, column as usize, row as usize)];
                        // Positive floats sort as their bits do, and less one, 0 sorts last.
                        *kept = f32::from_bits(kept.to_bits().wrapping_sub(1).min(depth_m.to_bits() - 1) + 1);
                    }
                }
            }
        }
    }

    /// Averages the neighbours on a pixel's own surface, and drops it if they are few.
    fn clean_row(padded_m: &[f32], model: &DepthModel, y: usize, out: &mut [f32]) {
        const SIDE: usize = 2 * CLEAN_RADIUS + 1;
        const RUN: usize = 64;
        let stride = out.len() + 2 * CLEAN_RADIUS;
        for (run, out) in out.chunks_mut(RUN).enumerate() {
            let mut window = [[0.0; RUN + SIDE - 1]; SIDE];
            for (j, row) in window.iter_mut().enumerate() {
                let len = out.len() + SIDE - 1;
                row[..len].copy_from_slice(&padded_m[(y + j) * stride + run * RUN..][..len]);
            }
            let centre = &window[CLEAN_RADIUS][CLEAN_RADIUS..];
            let [mut gate_m, mut sum, mut count] = [[0.0; RUN]; 3];
            for x in 0..RUN {
                gate_m[x] = model.settings.same_surface_sigmas * model.noise.depth_sigma_m(centre[x]);
            }
            for row in &window {
                for i in 0..SIDE {
                    for x in 0..RUN {
                        let near = (row[x + i] > 0.0) & ((row[x + i] - centre[x]).abs() <= gate_m[x]);
                        sum[x] += if near { row[x + i] } else { 0.0 };
                        count[x] += if near { 1.0 } else { 0.0 };
                    }
                }
            }
            let needed = model.settings.min_support * (SIDE * SIDE) as f32;
            for x in 0..RUN {
                sum[x] = if (centre[x] > 0.0) & (count[x] >= needed) { sum[x] / count[x] } else { 0.0 };
            }
            out.copy_from_slice(&sum[..out.len()]);
        }
    }

    fn texel_row(images: [&[f32]; 2], camera: &Pinhole, y: usize, out: &mut [Texel]) {
        let ([intensity, depth_m], Size { width, height }) = (images, camera.size());
        for (x, texel) in out.iter_mut().enumerate() {
            let at = y * width + x;
            *texel = Texel { depth_m: depth_m[at], intensity: intensity[at], normal: [0; 3], free_mm: 0 };
            if x == 0 || y == 0 || x + 1 == width || y + 1 == height || texel.depth_m <= 0.0 {
                continue;
            }
            let patch = [at - width, at, at + width].map(|at| [depth_m[at - 1], depth_m[at], depth_m[at + 1]]);
            let nearer = |nearest: f32, &z: &f32| if z > 0.0 && z < nearest { z } else { nearest };
            texel.free_mm = (patch.as_flattened().iter().fold(texel.depth_m, nearer) * 1000.0) as u16;
            texel.normal = normal(camera, x as f32, y as f32, &patch).unwrap_or_default();
        }
    }
}

/// By central differences, and not across an edge.
#[inline(always)]
fn normal(camera: &Pinhole, x: f32, y: f32, patch: &[[f32; 3]; 3]) -> Option<[i16; 3]> {
    let [[_, up, _], [left, centre, right], [_, down, _]] = *patch;
    if [up, left, right, down].iter().any(|z| (z - centre).abs() > 0.08 * centre) {
        return None;
    }
    let across = camera.unproject(x + 1.0, y, right) - camera.unproject(x - 1.0, y, left);
    let along = camera.unproject(x, y + 1.0, down) - camera.unproject(x, y - 1.0, up);
    let normal = along.cross(&across);
    let scale = NORMAL_SCALE / normal.dot(&normal).sqrt();
    Some([normal.x, normal.y, normal.z].map(|n| (n * scale) as i16))
}
