//! The ray caster: which surface each pixel sees, how far away, and in what colour.
//!
//! Each surface is tested only within its bounds on the screen, a row at a time, in loops that
//! vectorise. Only the nearest is shaded.

use super::placed::Placed;
use super::texture::{LANES, Rgb, mix};
use super::world::{Shape, World};
use crate::geometry::{Pinhole, Pose};
use crate::vision::simd::on_simd;
use rayon::prelude::*;

/// Rows in one parallel job.
const BAND: usize = 16;
/// The label of a pixel that sees no surface.
const NOTHING: u32 = u32::MAX;

/// What one camera sees, exactly, through the centre of each pixel.
pub(super) struct View<'a> {
    world: &'a World,
    placed: Vec<Placed>,
    /// Indices into `placed`.
    labels: Vec<u32>,
    pub lens: Pinhole,
    pub camera_from_parts: Vec<Pose>,
    /// In 1/m; 0 where nothing is seen.
    pub inverse_depths: Vec<f32>,
}

impl<'a> View<'a> {
    pub fn new(world: &'a World, frame: usize, world_from_camera: &Pose, lens: Pinhole) -> Self {
        let camera_from_parts: Vec<_> = world
            .parts
            .iter()
            .map(|p| world_from_camera.inv_mul(&p.world_from_part(frame)))
            .collect();
        let placed: Vec<_> = (world.surfaces.iter().enumerate())
            .filter_map(|(i, s)| Placed::new(i, s, &camera_from_parts[s.part], &lens))
            .collect();
        let size = lens.size();
        let (mut inverse_depths, mut labels) = (vec![0.0; size.area()], vec![NOTHING; size.area()]);
        (inverse_depths.par_chunks_mut(BAND * size.width))
            .zip(labels.par_chunks_mut(BAND * size.width))
            .enumerate()
            .for_each(|(band, (depths, labels))| {
                on_simd!(_simd => cast(&placed, band * BAND, size.width, depths, labels))
            });
        Self { world, placed, labels, lens, camera_from_parts, inverse_depths }
    }

    /// The part seen at the pixel with this index.
    pub fn part_at(&self, pixel: usize) -> Option<usize> {
        let placed = self.placed.get(self.labels[pixel] as usize)?;
        Some(self.world.surfaces[placed.surface].part)
    }

    /// The nearest inverse depth along the ray through any point of the image. Only the surfaces
    /// seen at the four pixels around it are tried.
    pub fn hit_between(&self, x: f32, y: f32) -> f32 {
        let size = self.lens.size();
        let (left, top) = ((x as usize).min(size.width - 1), (y as usize).min(size.height - 1));
        let (right, bottom) = ((left + 1).min(size.width - 1), (top + 1).min(size.height - 1));
        [[left, top], [right, top], [left, bottom], [right, bottom]]
            .iter()
            .filter_map(|[column, row]| {
                self.placed.get(self.labels[row * size.width + column] as usize)
            })
            .map(|placed| placed.hit(placed.shape, x, y))
            .fold(0.0, f32::max)
    }

    /// The colour image, before the sensor.
    pub fn colours(&self) -> Vec<Rgb> {
        let width = self.lens.size().width;
        let mut colours = vec![0; self.labels.len()];
        colours.par_chunks_mut(width).enumerate().with_min_len(BAND).for_each_init(
            || (vec![1.0; width + LANES], vec![0; width + LANES]),
            |(depths, shaded), (y, row)| {
                depths[..width].copy_from_slice(&self.inverse_depths[y * width..][..width]);
                on_simd!(_simd => shade_row(self, y, depths, shaded));
                row.copy_from_slice(&shaded[..width]);
            },
        );
        let rows = (0..self.lens.size().height).into_par_iter().with_min_len(BAND);
        let outlines: Vec<_> =
            rows.map(|y| on_simd!(_simd => smooth_outlines(self, y, &colours))).collect();
        for (pixel, colour) in outlines.into_iter().flatten() {
            colours[pixel] = colour;
        }
        colours
    }
}

#[inline(always)]
fn cast(placed: &[Placed], top: usize, width: usize, depths: &mut [f32], labels: &mut [u32]) {
    let bottom = top + depths.len() / width;
    for (label, placed) in (0..).zip(placed) {
        for y in placed.rows.start.max(top)..placed.rows.end.min(bottom) {
            let start = (y - top) * width;
            let (depths, labels) = (&mut depths[start..], &mut labels[start..]);
            // Naming the shape gives each its own loop without branches.
            match placed.shape {
                Shape::Square => placed.draw(Shape::Square, label, y, depths, labels),
                Shape::Disc => placed.draw(Shape::Disc, label, y, depths, labels),
                Shape::Round(terms) => placed.draw(Shape::Round(terms), label, y, depths, labels),
            }
        }
    }
}

/// `depths` and `colours` have `LANES` to spare, so that a run's last block may overshoot.
#[inline(always)]
fn shade_row(view: &View<'_>, y: usize, depths: &[f32], colours: &mut [Rgb]) {
    let (width, mut start) = (view.lens.size().width, 0);
    for run in view.labels[y * width..][..width].chunk_by(|a, b| a == b) {
        let columns = start..start + run.len();
        start = columns.end;
        let Some(placed) = view.placed.get(run[0] as usize) else {
            colours[columns].fill(0);
            continue;
        };
        let texture = view.world.texture(placed.surface);
        for x in columns.step_by(LANES) {
            let depths = depths[x..].first_chunk().expect("the row is padded");
            colours[x..x + LANES].copy_from_slice(&placed.shade(texture, x, y, depths));
        }
    }
}

/// New colours for the pixels of a row that border on another surface: each takes on its
/// neighbour's colour by the share of it that the neighbour's surface wins.
#[inline(always)]
fn smooth_outlines(view: &View<'_>, y: usize, colours: &[Rgb]) -> Vec<(usize, Rgb)> {
    let (size, mut smoothed) = (view.lens.size(), Vec::with_capacity(64));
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
            if let Some(placed) = view.placed.get(label as usize) {
                *hits = match placed.shape {
                    Shape::Square => placed.hits_within(Shape::Square, x, y),
                    Shape::Disc => placed.hits_within(Shape::Disc, x, y),
                    Shape::Round(terms) => placed.hits_within(Shape::Round(terms), x, y),
                };
            }
        }
        let lost = (0..4).filter(|&i| theirs[i] >= mine[i]).count() as u32;
        smoothed.push((pixel, mix(colours[pixel], colours[neighbour], 64 * lost)));
    }
    smoothed
}
