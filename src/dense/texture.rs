//! Texturing a mesh from pictures.
//!
//! Each triangle is taken from one picture that shows it well. The triangles of one tile of a picture make
//! a chart, and the charts are packed into one atlas. A triangle that no picture shows has a plain colour.

use super::levelling::ColourOffsets;
use super::picture::{Picture, bilinear};
use super::surface::Surface;
use crate::geometry::{Pinhole, Rigid, Size, Vec3};
use crate::image::Image;
use crate::util::sort_by_value;
use etagere::{AtlasAllocator, size2};
use rayon::prelude::*;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// A picture may be used for a triangle if it shows it at least this well, of the best that any does.
const GOOD_SHARE: f32 = 0.45;
/// A point is hidden if the picture's depth differs from its own by this, plus this share.
const HIDDEN_M: f32 = 0.03;
const HIDDEN_SHARE: f32 = 0.02;
const TILE_PX: f32 = 96.0;
/// The texels around a chart, for filtering and compression.
const PADDING: i32 = 2;
const ATLAS_SIDES: [i32; 3] = [1024, 2048, 4096];
/// Plain colours are rounded to so many levels, and each has a square of this side.
const PLAIN_LEVELS: u16 = 12;
const PLAIN_SIDE: i32 = 8;

/// A mesh with a texture.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct TexturedMesh {
    /// A vertex on a seam of the texture is there once for each side.
    pub surface: Surface,
    /// Each vertex's place in the texture, from (0, 0) at its top left corner to (1, 1).
    pub coordinates: Vec<[f32; 2]>,
    /// The atlas.
    pub texture: Image<[u8; 3]>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Source {
    /// A picture, and a tile of it.
    Tile(usize, [i32; 2]),
    Plain([u8; 3]),
}

struct Candidate {
    camera: Pinhole,
    camera_from_world: Rigid,
    /// The triangles that it shows, and how well.
    shown: Vec<(u32, f32)>,
    offsets: ColourOffsets,
}

impl Candidate {
    fn pixel(&self, position_m: [f32; 3]) -> [f32; 2] {
        self.camera.project(self.camera_from_world.apply(position_m.into()))
    }
}

struct Chart {
    source: Source,
    triangles: Vec<u32>,
    /// Its bounds in the picture.
    low: [f32; 2],
    extent: [f32; 2],
}

impl Chart {
    fn size(&self, scale: f32) -> [i32; 2] {
        match self.source {
            Source::Tile(..) => self.extent.map(|px| (px * scale).ceil() as i32 + 2 * PADDING + 1),
            Source::Plain(_) => [PLAIN_SIDE; 2],
        }
    }
}

/// Looks at each picture, then lays the charts out, and is then painted from each picture.
pub(crate) struct Texturing {
    mesh: Surface,
    candidates: Vec<Candidate>,
}

pub(crate) struct Atlas {
    pub mesh: TexturedMesh,
    /// Each with its corner in the texture.
    charts: Vec<(Chart, [i32; 2])>,
    /// Texels for each pixel.
    scale: f32,
    offsets: Vec<ColourOffsets>,
}

impl Texturing {
    pub fn new(mesh: Surface) -> Self {
        Self { mesh, candidates: Vec::new() }
    }

    pub fn look_at(&mut self, picture: &Picture) {
        let camera_from_world = Rigid::from(picture.world_from_camera.inverse());
        // `None` if the picture hides the point or lacks it, and else whether its depth confirms it.
        let test = |point: Vec3| {
            let pixel =
                picture.camera.nearest_pixel(point, 1).filter(|&at| picture.is_usable[at])?;
            let depth_m = picture.depth_m[pixel];
            (depth_m == 0.0 || depth_m > point.z - HIDDEN_M - HIDDEN_SHARE * point.z)
                .then_some(depth_m > 0.0)
        };
        let vertices = self.mesh.vertices.par_iter().with_min_len(4096).map(|vertex| {
            let point = camera_from_world.apply(vertex.position_m.into());
            let is_confirmed = test(point)?;
            // The pixels on a square metre.
            let density =
                -camera_from_world.rotate(vertex.normal.into()).dot(&point) / point.norm().powi(3);
            Some((point, is_confirmed, density))
        });
        let vertices: Vec<_> = vertices.collect();
        let shown = self.mesh.triangles.par_iter().with_min_len(4096).enumerate().filter_map(
            |(index, corners)| {
                let [a, b, c] = [
                    vertices[corners[0] as usize]?,
                    vertices[corners[1] as usize]?,
                    vertices[corners[2] as usize]?,
                ];
                let mut is_confirmed = a.1 || b.1 || c.1;
                for point in [
                    (a.0 + b.0) / 2.0,
                    (b.0 + c.0) / 2.0,
                    (c.0 + a.0) / 2.0,
                    (a.0 + b.0 + c.0) / 3.0,
                ] {
                    is_confirmed |= test(point)?;
                }
                let density = a.2 + b.2 + c.2;
                (is_confirmed && density > 0.0).then_some((index as u32, density))
            },
        );
        let misses = vertices.iter().zip(&self.mesh.vertices).filter_map(|(seen, vertex)| {
            let pixel = picture.camera.project(seen.filter(|own| own.1 && own.2 > 0.0)?.0);
            Some((
                pixel,
                Vec3::from(vertex.colour.map(f32::from))
                    - Vec3::from(bilinear(&picture.colour, pixel)),
            ))
        });
        let offsets = ColourOffsets::new(picture.camera.size(), misses);
        self.candidates.push(Candidate {
            offsets,
            camera: picture.camera,
            camera_from_world,
            shown: shown.collect(),
        });
    }

    /// There is none if the charts are too many for the largest atlas.
    pub fn lay_out(self) -> Option<Atlas> {
        let charts = self.charts();
        let [.., largest] = ATLAS_SIDES;
        let shrunk = (1..40).map(|step| (largest, 0.92f32.powi(step)));
        let mut attempts = ATLAS_SIDES.into_iter().map(|side| (side, 1.0)).chain(shrunk);
        let (side, scale, corners) =
            attempts.find_map(|(side, scale)| Some((side, scale, pack(&charts, side, scale)?)))?;

        let bottoms =
            charts.iter().zip(&corners).map(|(chart, corner)| corner[1] + chart.size(scale)[1]);
        let sides = [side as usize, (bottoms.max().unwrap_or(1) as usize).next_power_of_two()];
        let texture = Image::filled(Size::new(sides[0], sides[1]), [128; 3]);
        let mut mesh =
            TexturedMesh { surface: Surface::default(), coordinates: Vec::new(), texture };
        for (chart, corner) in charts.iter().zip(&corners) {
            let mut ids = FxHashMap::default();
            for &triangle in &chart.triangles {
                let corners = self.mesh.triangles[triangle as usize].map(|id| {
                    *ids.entry(id).or_insert_with(|| {
                        let vertex = self.mesh.vertices[id as usize];
                        let within = match chart.source {
                            Source::Tile(picture, _) => {
                                let pixel = self.candidates[picture].pixel(vertex.position_m);
                                [0, 1].map(|axis| {
                                    (pixel[axis] - chart.low[axis]) * scale + PADDING as f32 + 0.5
                                })
                            }
                            Source::Plain(_) => [0.5 * PLAIN_SIDE as f32; 2],
                        };
                        mesh.coordinates.push(
                            [0, 1].map(|axis| {
                                (corner[axis] as f32 + within[axis]) / sides[axis] as f32
                            }),
                        );
                        mesh.surface.vertices.push(vertex);
                        mesh.surface.vertices.len() as u32 - 1
                    })
                });
                mesh.surface.triangles.push(corners);
            }
            if let Source::Plain(colour) = chart.source {
                fill(&mut mesh.texture, *corner, [PLAIN_SIDE; 2], |_| colour);
            }
        }
        Some(Atlas {
            mesh,
            charts: charts.into_iter().zip(corners).collect(),
            scale,
            offsets: self.candidates.into_iter().map(|own| own.offsets).collect(),
        })
    }

    /// The picture of each triangle. Those that serve the most go first, so that the seams are few.
    fn choose_pictures(&self) -> Vec<Option<usize>> {
        let mut best = vec![0f32; self.mesh.triangles.len()];
        for &(triangle, score) in self.candidates.iter().flat_map(|own| &own.shown) {
            best[triangle as usize] = best[triangle as usize].max(score);
        }
        let mut chosen = vec![None; best.len()];
        let open = |picture: usize, chosen: &[Option<usize>]| {
            let shown = self.candidates[picture]
                .shown
                .iter()
                .map(|&(triangle, score)| (triangle as usize, score));
            let good =
                shown.filter(|&(at, score)| chosen[at].is_none() && score >= GOOD_SHARE * best[at]);
            Vec::from_iter(good.map(|own| own.0))
        };
        // A picture's count only falls, so one that is still the largest when it is renewed is the best.
        let mut queue = std::collections::BinaryHeap::from_iter(
            (0..self.candidates.len()).map(|at| (usize::MAX, at)),
        );
        while let Some((_, picture)) = queue.pop() {
            let triangles = open(picture, &chosen);
            if queue.peek().is_some_and(|next| next.0 > triangles.len()) {
                queue.push((triangles.len(), picture));
            } else {
                triangles.into_iter().for_each(|at| chosen[at] = Some(picture));
            }
        }
        chosen
    }

    fn charts(&self) -> Vec<Chart> {
        let mut groups = BTreeMap::<Source, Vec<u32>>::new();
        for ((index, corners), picture) in
            (0..).zip(&self.mesh.triangles).zip(self.choose_pictures())
        {
            let first = self.mesh.vertices[corners[0] as usize];
            let rounded = |level: u8| {
                ((u16::from(level) * (PLAIN_LEVELS - 1) + 127) / 255 * 255 / (PLAIN_LEVELS - 1))
                    as u8
            };
            let source = picture.map_or(Source::Plain(first.colour.map(rounded)), |picture| {
                Source::Tile(
                    picture,
                    self.candidates[picture]
                        .pixel(first.position_m)
                        .map(|at| (at / TILE_PX) as i32),
                )
            });
            groups.entry(source).or_default().push(index);
        }
        let chart = |(source, triangles): (Source, Vec<u32>)| {
            let (mut low, mut high) = ([f32::MAX; 2], [0f32; 2]);
            if let Source::Tile(picture, _) = source {
                for id in triangles.iter().flat_map(|&own| self.mesh.triangles[own as usize]) {
                    let pixel =
                        self.candidates[picture].pixel(self.mesh.vertices[id as usize].position_m);
                    (low, high) = (
                        [0, 1].map(|axis| low[axis].min(pixel[axis].floor())),
                        [0, 1].map(|axis| high[axis].max(pixel[axis])),
                    );
                }
            }
            Chart {
                source,
                triangles,
                low,
                extent: [0, 1].map(|axis| (high[axis] - low[axis]).max(0.0)),
            }
        };
        groups.into_iter().map(chart).collect()
    }
}

impl Atlas {
    /// Whether the picture with this number has any chart.
    pub fn needs(&self, number: usize) -> bool {
        self.charts
            .iter()
            .any(|own| matches!(own.0.source, Source::Tile(picture, _) if picture == number))
    }

    pub fn paint(&mut self, number: usize, picture: &Picture) {
        for (chart, corner) in &self.charts {
            if matches!(chart.source, Source::Tile(own, _) if own == number) {
                fill(&mut self.mesh.texture, *corner, chart.size(self.scale), |texel| {
                    let pixel = [0, 1]
                        .map(|axis| chart.low[axis] + (texel[axis] - PADDING) as f32 / self.scale);
                    let colour = Vec3::from(bilinear(&picture.colour, pixel))
                        + self.offsets[number].at(pixel);
                    colour.map(|level| (level + 0.5) as u8).into()
                });
            }
        }
    }
}

/// The corner of each chart in an atlas of this `side`, if they fit.
fn pack(charts: &[Chart], side: i32, scale: f32) -> Option<Vec<[i32; 2]>> {
    let sizes = Vec::from_iter(charts.iter().map(|own| own.size(scale)));
    let area: i64 = sizes.iter().map(|[width, height]| i64::from(width * height)).sum();
    let mut order = (area < i64::from(side * side)).then(|| Vec::from_iter(0..charts.len()))?;
    sort_by_value(&mut order, |&at| f64::from(-sizes[at][1]));
    let (mut atlas, mut corners) =
        (AtlasAllocator::new(size2(side, side)), vec![[0; 2]; charts.len()]);
    for at in order {
        corners[at] = atlas.allocate(sizes[at].into())?.rectangle.min.into();
    }
    Some(corners)
}

fn fill(
    texture: &mut Image<[u8; 3]>,
    corner: [i32; 2],
    size: [i32; 2],
    colour: impl Fn([i32; 2]) -> [u8; 3],
) {
    for y in 0..size[1] {
        for x in 0..size[0] {
            texture[[(corner[0] + x) as usize, (corner[1] + y) as usize]] = colour([x, y]);
        }
    }
}
