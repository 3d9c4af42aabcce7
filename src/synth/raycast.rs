//! The ray caster: which surface each pixel sees, how far away, and in what colour.
//!
//! Each surface is tested only within its bounds on the screen, a row at a time, in loops that
//! are auto-vectorised. Only the nearest is shaded.

use super::projected::ProjectedSurface;
use super::texture::{LANES, Rgb, mix};
use super::world::{Shape, World};
use crate::geometry::{Pinhole, Pose};
use crate::util::parallel;
use crate::vision::simd::on_simd;

/// The rows in one parallel job.
const BAND: usize = 16;
/// The label of a pixel that sees no surface.
const NOTHING: u32 = u32::MAX;

/// The noise-free hit of the ray through the centre of each pixel of one camera.
pub(super) struct RayCast<'a> {
    world: &'a World,
    projected: Vec<ProjectedSurface>,
    /// Each pixel's index into `projected`.
    labels: Vec<u32>,
    pub camera: Pinhole,
    pub camera_from_parts: Vec<Pose>,
    /// The inverse depth of each pixel in 1/m, or 0 where nothing is seen.
    pub inverse_depths: Vec<f32>,
}

impl<'a> RayCast<'a> {
    pub fn new(world: &'a World, frame: usize, world_from_camera: &Pose, camera: Pinhole) -> Self {
        let camera_from_parts: Vec<_> = world
            .parts
            .iter()
            .map(|p| world_from_camera.inv_mul(&p.world_from_part(frame)))
            .collect();
        let projected: Vec<_> = (world.surfaces.iter().enumerate())
            .filter_map(|(i, s)| ProjectedSurface::new(i, s, &camera_from_parts[s.part], &camera))
            .collect();
        let size = camera.size();
        let mut inverse_depths = vec![0.0; size.area()];
        let mut labels = vec![NOTHING; size.area()];
        let band_len = BAND * size.width;
        let bands = inverse_depths.chunks_mut(band_len).zip(labels.chunks_mut(band_len));
        parallel::for_each(
            bands.enumerate(),
            1,
            |(band, (depths, labels))| on_simd!(_simd => cast(&projected, band * BAND, size.width, depths, labels)),
        );
        Self { world, projected, labels, camera, camera_from_parts, inverse_depths }
    }

    /// The part seen at the pixel with this index.
    pub fn part_at(&self, pixel: usize) -> Option<usize> {
        let projected = self.projected.get(self.labels[pixel] as usize)?;
        Some(self.world.surfaces[projected.surface].part)
    }

    /// The nearest inverse depth along the ray through any point of the image. Only the surfaces
    /// seen at the four pixels around it are tried.
    pub fn hit_between(&self, x: f32, y: f32) -> f32 {
        let size = self.camera.size();
        let (left, top) = ((x as usize).min(size.width - 1), (y as usize).min(size.height - 1));
        let (right, bottom) = ((left + 1).min(size.width - 1), (top + 1).min(size.height - 1));
        [[left, top], [right, top], [left, bottom], [right, bottom]]
            .iter()
            .filter_map(|[column, row]| {
                self.projected.get(self.labels[row * size.width + column] as usize)
            })
            .map(|projected| projected.hit(projected.shape, x, y))
            .fold(0.0, f32::max)
    }

    /// The colour image, before the sensor model.
    pub fn colours(&self) -> Vec<Rgb> {
        let width = self.camera.size().width;
        let mut colours = vec![0; self.labels.len()];
        parallel::for_each_with(
            colours.chunks_mut(width).enumerate(),
            BAND,
            || (vec![1.0; width + LANES], vec![0; width + LANES]),
            |(depths, shaded), (y, row)| {
                depths[..width].copy_from_slice(&self.inverse_depths[y * width..][..width]);
                on_simd!(_simd => shade_row(self, y, depths, shaded));
                row.copy_from_slice(&shaded[..width]);
            },
        );
        let rows = 0..self.camera.size().height;
        let outlines =
            parallel::map(rows, BAND, |y| on_simd!(_simd => antialias_edges(self, y, &colours)));
        for (pixel, colour) in outlines.into_iter().flatten() {
            colours[pixel] = colour;
        }
        colours
    }
}

#[inline(always)]
fn cast(
    projected: &[ProjectedSurface],
    top: usize,
    width: usize,
    depths: &mut [f32],
    labels: &mut [u32],
) {
    let bottom = top + depths.len() / width;
    for (label, projected) in (0..).zip(projected) {
        for y in projected.rows.start.max(top)..projected.rows.end.min(bottom) {
            let start = (y - top) * width;
            let (depths, labels) = (&mut depths[start..], &mut labels[start..]);
            // Passing the shape as a constant specialises the loop, which removes its branches.
            match projected.shape {
                Shape::Square => projected.draw(Shape::Square, label, y, depths, labels),
                Shape::Disc => projected.draw(Shape::Disc, label, y, depths, labels),
                Shape::Round(terms) => {
                    projected.draw(Shape::Round(terms), label, y, depths, labels)
                }
            }
        }
    }
}

/// `depths` and `colours` have `LANES` of padding, so that a run's last block may overshoot.
#[inline(always)]
fn shade_row(view: &RayCast<'_>, y: usize, depths: &[f32], colours: &mut [Rgb]) {
    let width = view.camera.size().width;
    let mut start = 0;
    for run in view.labels[y * width..][..width].chunk_by(|a, b| a == b) {
        let columns = start..start + run.len();
        start = columns.end;
        let Some(projected) = view.projected.get(run[0] as usize) else {
            colours[columns].fill(0);
            continue;
        };
        let texture = view.world.texture(projected.surface);
        for x in columns.step_by(LANES) {
            let depths = depths[x..].first_chunk().expect("the row is padded");
            colours[x..x + LANES].copy_from_slice(&projected.shade(texture, x, y, depths));
        }
    }
}

/// Antialiased colours for the pixels of a row that border on another surface. Each is blended with
/// its neighbour by the share of four sub-pixel rays that hit the neighbour's surface first.
#[inline(always)]
fn antialias_edges(view: &RayCast<'_>, y: usize, colours: &[Rgb]) -> Vec<(usize, Rgb)> {
    let size = view.camera.size();
    let mut smoothed = Vec::with_capacity(64);
    let rows = [y.saturating_sub(1), y, (y + 1).min(size.height - 1)].map(|y| y * size.width);
    let [above, here, below] = rows.map(|start| &view.labels[start..][..size.width]);
    for x in 1..size.width - 1 {
        let own = here[x];
        if (own ^ here[x - 1]) | (own ^ here[x + 1]) | (own ^ above[x]) | (own ^ below[x]) == 0 {
            continue;
        }
        let pixel = rows[1] + x;
        let neighbour = [pixel - 1, pixel + 1, rows[0] + x]
            .into_iter()
            .find(|&neighbour| view.labels[neighbour] != own)
            .unwrap_or(rows[2] + x);
        let [mut mine, mut theirs] = [[0.0; 4]; 2];
        for (hits, label) in [(&mut mine, own), (&mut theirs, view.labels[neighbour])] {
            if let Some(projected) = view.projected.get(label as usize) {
                *hits = match projected.shape {
                    Shape::Square => projected.hits_within(Shape::Square, x, y),
                    Shape::Disc => projected.hits_within(Shape::Disc, x, y),
                    Shape::Round(terms) => projected.hits_within(Shape::Round(terms), x, y),
                };
            }
        }
        let lost = (0..4).filter(|&i| theirs[i] >= mine[i]).count() as u32;
        smoothed.push((pixel, mix(colours[pixel], colours[neighbour], 64 * lost)));
    }
    smoothed
}
