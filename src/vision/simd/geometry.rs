//! Points, cameras and texels, sixteen at a time. Each rounds as its scalar form does.

use super::gather::gather;
use super::vector::{
    AlignedFloats, Constructors, Flags, Floats, Ints, LANES, columns, first_or, records, store,
    to_float, truncate, widened, zero_unless,
};
use crate::geometry::{DepthNoise, Pinhole, Rigid, Vec3};
use crate::vision::texel::{NORMAL_SCALE, Odds, Texel};
use bytemuck::Zeroable;
use fearless_simd::prelude::*;

#[derive(Clone, Copy)]
pub(crate) struct Points<S: Simd> {
    pub x: Floats<S>,
    pub y: Floats<S>,
    pub z: Floats<S>,
}

impl<S: Simd> Points<S> {
    #[inline(always)]
    pub fn splat(simd: S, point: Vec3) -> Self {
        Self { x: simd.floats(point.x), y: simd.floats(point.y), z: simd.floats(point.z) }
    }

    #[inline(always)]
    pub fn load(simd: S, [x, y, z]: &[AlignedFloats; 3]) -> Self {
        Self { x: simd.vector(x), y: simd.vector(y), z: simd.vector(z) }
    }

    #[inline(always)]
    pub fn stored(self) -> [AlignedFloats; 3] {
        [self.x.into(), self.y.into(), self.z.into()]
    }

    #[inline(always)]
    pub fn zero_unless(self, flags: Flags<S>) -> Self {
        Self {
            x: zero_unless(flags, self.x),
            y: zero_unless(flags, self.y),
            z: zero_unless(flags, self.z),
        }
    }

    /// The product of the matrix that has these `rows`, and the point.
    #[inline(always)]
    pub fn times_rows(self, rows: &[Self; 3]) -> Self {
        Self { x: self.dot(rows[0]), y: self.dot(rows[1]), z: self.dot(rows[2]) }
    }

    /// The product of the matrix that has these `columns`, and the point.
    #[inline(always)]
    pub fn times_columns(self, columns: &[Self; 3]) -> Self {
        columns[0] * self.x + columns[1] * self.y + columns[2] * self.z
    }

    #[inline(always)]
    pub fn unprojected(camera: &Pinhole, [x, y]: [Floats<S>; 2], depth_m: Floats<S>) -> Self {
        let (x, y) = ((x - camera.cx) / camera.fx, (y - camera.cy) / camera.fy);
        Self { x: x * depth_m, y: y * depth_m, z: depth_m }
    }

    /// Unprojects the sixteen pixels from column `x` of row `y`.
    #[inline(always)]
    pub fn of_row(camera: &Pinhole, [x, y]: [usize; 2], depth_m: Floats<S>) -> Self {
        let simd = depth_m.simd;
        Self::unprojected(camera, [to_float(simd.iota(x)), simd.floats(y as f32)], depth_m)
    }

    #[inline(always)]
    pub fn projected(self, camera: &Pinhole) -> [Floats<S>; 2] {
        let inverse_z = 1.0 / self.z;
        [self.x * camera.fx * inverse_z + camera.cx, self.y * camera.fy * inverse_z + camera.cy]
    }

    /// The pixel nearest to each point's projection, and whether it is `margin` pixels inside the
    /// image.
    #[inline(always)]
    pub fn nearest_pixels(self, camera: &Pinhole, margin: i32) -> ([Ints<S>; 2], Flags<S>) {
        let [x, y] = self.projected(camera);
        let (x, y) = (x + 0.5, y + 0.5);
        let inside = self.z.simd_gt(0.0)
            & x.simd_ge(margin as f32)
            & y.simd_ge(margin as f32)
            & x.simd_lt((camera.width - margin) as f32)
            & y.simd_lt((camera.height - margin) as f32);
        ([truncate(x), truncate(y)], inside)
    }

    #[inline(always)]
    pub fn rotated(self, Rigid([x, y, z]): &Rigid) -> Self {
        Self { x: self.dot_row(x), y: self.dot_row(y), z: self.dot_row(z) }
    }

    #[inline(always)]
    pub fn transformed(self, rigid: &Rigid) -> Self {
        let Self { x, y, z } = self.rotated(rigid);
        let Rigid(rows) = rigid;
        Self { x: x + rows[0][3], y: y + rows[1][3], z: z + rows[2][3] }
    }

    #[inline(always)]
    fn dot_row(self, row: &[f32; 4]) -> Floats<S> {
        self.x * row[0] + self.y * row[1] + self.z * row[2]
    }

    #[inline(always)]
    pub fn dot(self, other: Self) -> Floats<S> {
        self.x * other.x + self.y * other.y + self.z * other.z
    }

    #[inline(always)]
    pub fn cross(self, other: Self) -> Self {
        Self {
            x: self.y * other.z - self.z * other.y,
            y: self.z * other.x - self.x * other.z,
            z: self.x * other.y - self.y * other.x,
        }
    }
}

impl<S: Simd> std::ops::Add for Points<S> {
    type Output = Self;

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        Self { x: self.x + other.x, y: self.y + other.y, z: self.z + other.z }
    }
}

impl<S: Simd> std::ops::Mul<Floats<S>> for Points<S> {
    type Output = Self;

    #[inline(always)]
    fn mul(self, factor: Floats<S>) -> Self {
        Self { x: self.x * factor, y: self.y * factor, z: self.z * factor }
    }
}

impl<S: Simd> std::ops::Sub for Points<S> {
    type Output = Self;

    #[inline(always)]
    fn sub(self, other: Self) -> Self {
        Self { x: self.x - other.x, y: self.y - other.y, z: self.z - other.z }
    }
}

#[inline(always)]
pub(crate) fn depth_sigma_m<S: Simd>(noise: &DepthNoise, depth_m: Floats<S>) -> Floats<S> {
    depth_m * noise.at_1m_m * depth_m + noise.floor_m
}

#[derive(Clone, Copy)]
pub(crate) struct Texels<S: Simd> {
    pub depth_m: Floats<S>,
    pub intensity: Floats<S>,
    /// The normal and the free-space depth, as four 16-bit fields.
    pub packed: [Ints<S>; 2],
}

impl<S: Simd> Texels<S> {
    /// The size of a texel in 32-bit words.
    const WORDS: i32 = (size_of::<Texel>() / size_of::<f32>()) as i32;

    #[inline(always)]
    fn new(depth_m: Floats<S>, intensity: Floats<S>, low: Floats<S>, high: Floats<S>) -> Self {
        Self { depth_m, intensity, packed: [low.bitcast(), high.bitcast()] }
    }

    /// Loads the first sixteen texels. If the slice is too short, the rest have no depth.
    #[inline(always)]
    pub fn load(simd: S, texels: &[Texel]) -> Self {
        first_or!(let texels: &[_; LANES] = texels, Texel::zeroed());
        let mut vectors = [simd.floats(0.0); 4];
        for (index, vector) in vectors.iter_mut().enumerate() {
            *vector = simd.load(bytemuck::cast_slice(texels), index * LANES);
        }
        let [depth_m, intensity, low, high] = columns(vectors);
        Self::new(depth_m, intensity, low, high)
    }

    #[inline(always)]
    pub fn gather(texels: &[Texel], indices: Ints<S>) -> Self {
        let [depth_m, intensity, low, high] =
            gather(bytemuck::cast_slice(texels), indices * Self::WORDS);
        Self::new(depth_m, intensity, low, high)
    }

    /// Gathers the texels at `indices`, and the right neighbour of each.
    #[inline(always)]
    pub fn gather_pairs(texels: &[Texel], indices: Ints<S>) -> [Self; 2] {
        let [a, b, c, d, e, f, g, h] = gather(bytemuck::cast_slice(texels), indices * Self::WORDS);
        [Self::new(a, b, c, d), Self::new(e, f, g, h)]
    }

    #[inline(always)]
    pub fn gather_depths_m(texels: &[Texel], indices: Ints<S>) -> Floats<S> {
        gather::<S, 1>(bytemuck::cast_slice(texels), indices * Self::WORDS)[0]
    }

    /// Whether the moving mask's log-odds are positive, for sixteen pixels from the start of
    /// `odds`. The mask is on the dense grid, so the thumbnail takes every second value.
    #[inline(always)]
    pub fn masked(simd: S, odds: &[Odds], is_thumbnail: bool) -> Flags<S> {
        if is_thumbnail {
            first_or!(let odds: &[_; 2 * LANES] = odds, 0);
            let (low, high) =
                fearless_simd::i16x16::load_array(simd, bytemuck::cast(*odds)).widen();
            (low.combine(high) << 24).simd_gt(0)
        } else {
            first_or!(let odds: &[_; LANES] = odds, 0);
            widened(simd, *odds).simd_gt(0)
        }
    }

    /// Writes as many texels as `out` has room for.
    #[inline(always)]
    pub fn store(self, out: &mut [Texel]) {
        let Self { depth_m, intensity, packed: [low, high] } = self;
        store(bytemuck::cast(records([depth_m, intensity, low.bitcast(), high.bitcast()])), out);
    }

    #[inline(always)]
    pub fn select(flags: Flags<S>, yes: Self, no: Self) -> Self {
        Self {
            depth_m: flags.select(yes.depth_m, no.depth_m),
            intensity: flags.select(yes.intensity, no.intensity),
            packed: [
                flags.select(yes.packed[0], no.packed[0]),
                flags.select(yes.packed[1], no.packed[1]),
            ],
        }
    }

    /// Multiplies the free-space depth by `factor`, which must not be negative.
    #[inline(always)]
    pub fn with_free_times(self, factor: Floats<S>) -> Self {
        let [low, high] = self.packed;
        let free_mm = truncate((to_float((high >> 16) & 0xffff) * factor).min(f32::from(u16::MAX)));
        Self { packed: [low, (high & 0xffff) | (free_mm << 16)], ..self }
    }

    #[inline(always)]
    pub fn normal(&self) -> Points<S> {
        let [xy, z] = self.packed;
        let scale = 1.0 / NORMAL_SCALE;
        Points {
            x: to_float(xy << 16 >> 16) * scale,
            y: to_float(xy >> 16) * scale,
            z: to_float(z << 16 >> 16) * scale,
        }
    }

    #[inline(always)]
    pub fn free_m(&self) -> Floats<S> {
        to_float((self.packed[1] >> 16) & 0xffff) * 0.001
    }
}
