//! What surfaces look like. Patterns are painted at their true size, so they never tile.
//!
//! Most are "dead leaves": overlapping shapes with an equal area at every scale, which gives a
//! detector corners and blobs from any distance.

use super::random::{HashRng, hash, normal};
use super::texture::{Rgb, mix};
use crate::geometry::Size;
use crate::image::Image;

/// The finish of a surface. Colours are red, green and blue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Material {
    /// One colour, with nothing to track.
    Plain([u8; 3]),
    /// Plaster or stone: cloudy, with sparse chips.
    Mottled([u8; 3]),
    /// A dense print in tones of one colour, different on every surface.
    Textured([u8; 3]),
    /// Planks with grain and knots.
    Wood([u8; 3]),
    /// Bricks of uneven length and shade.
    Brick([u8; 3]),
    /// A colourful picture. The same number at the same size gives the same picture.
    Poster(u32),
}

pub(super) const PALETTE: [[u8; 3]; 10] = [
    [28, 48, 78],
    [36, 122, 128],
    [232, 182, 72],
    [214, 96, 62],
    [240, 232, 214],
    [142, 44, 52],
    [112, 150, 104],
    [150, 190, 210],
    [40, 38, 42],
    [226, 204, 170],
];

impl Material {
    /// The size of a texel, which suits the finest detail of the pattern.
    pub(super) fn texel_m(self) -> f32 {
        match self {
            Self::Plain(_) => 0.02,
            Self::Mottled(_) | Self::Wood(_) | Self::Brick(_) => 0.005,
            Self::Textured(_) | Self::Poster(_) => 0.003,
        }
    }

    /// Paints the pattern, without lighting.
    pub(super) fn paint(self, size: Size, texel_m: f32, seed: u32) -> Image<Rgb> {
        let (ground, seed) = match self {
            Self::Poster(number) => (PALETTE[4], !number),
            Self::Plain(c)
            | Self::Mottled(c)
            | Self::Textured(c)
            | Self::Wood(c)
            | Self::Brick(c) => (c, seed),
        };
        let texels = Image::from_fn(size, |_, _| tone(ground, 1.0));
        let mut canvas = Canvas { texels, texel_m, rng: HashRng::new(seed) };
        match self {
            Self::Plain(_) => {}
            Self::Mottled(_) => {
                canvas.dead_leaves(0.045, 3, 0.035, |rng| tone(ground, rng.between(0.5, 1.15)));
                canvas.clouds(0.022, 1);
            }
            Self::Textured(_) => {
                canvas.dead_leaves(0.09, 4, 0.22, |rng| match rng.bits() % 6 {
                    0 => tone(rng.pick(&PALETTE), 1.0),
                    _ => tone(ground, rng.between(0.45, 1.55)),
                });
                canvas.clouds(0.03, 1);
            }
            Self::Wood(_) => {
                canvas.brickwork([1.1, 0.14], 0.004, tone(ground, 0.45), ground);
                canvas.dead_leaves(0.018, 2, 0.012, |rng| tone(ground, rng.between(0.45, 0.75)));
                canvas.clouds(0.05, 8);
            }
            Self::Brick(_) => {
                canvas.brickwork([0.23, 0.08], 0.011, tone([196, 188, 174], 1.0), ground);
                canvas.dead_leaves(0.02, 2, 0.03, |rng| tone(ground, rng.between(0.5, 1.4)));
                canvas.clouds(0.045, 1);
            }
            Self::Poster(_) => {
                let paints: [_; 4] = std::array::from_fn(|_| canvas.rng.pick(&PALETTE));
                let paints = [paints[0], paints[1], paints[2], paints[3], PALETTE[0], PALETTE[4]];
                let mut paint = |rng: &mut HashRng| tone(rng.pick(&paints), rng.between(0.85, 1.1));
                canvas.dead_leaves(0.2, 2, 1.0, &mut paint);
                canvas.dead_leaves(0.05, 3, 0.16, &mut paint);
                canvas.clouds(0.015, 1);
            }
        }
        canvas.texels
    }
}

fn tone([r, g, b]: [u8; 3], gain: f32) -> Rgb {
    brighten(u32::from_le_bytes([r, g, b, 0]), gain)
}

#[inline(always)]
pub(super) fn brighten(colour: Rgb, gain: f32) -> Rgb {
    let gain = u32::from((gain * 256.0) as u16);
    let channel = |shift: u32| (((colour >> shift & 255) * gain + 128) >> 8).min(255) << shift;
    channel(0) | channel(8) | channel(16)
}

struct Canvas {
    texels: Image<Rgb>,
    texel_m: f32,
    rng: HashRng,
}

impl Canvas {
    fn extent_m(&self) -> [f32; 2] {
        let size = self.texels.size();
        [size.width, size.height].map(|count| count as f32 * self.texel_m)
    }

    /// Paints a rotated rectangle whose corners are rounded by `roundness`, from 0 to 1.
    fn rounded_rectangle(
        &mut self,
        at_m: [f32; 2],
        half_m: [f32; 2],
        angle_rad: f32,
        roundness: f32,
        paint: Rgb,
    ) {
        let [at, half] = [at_m, half_m].map(|pair| pair.map(|v| v / self.texel_m));
        let (sin, cos) = angle_rad.sin_cos();
        let radius = roundness * half[0].min(half[1]);
        let span = |axis: usize, count: usize| {
            let reach = half[axis] * cos.abs() + half[1 - axis] * sin.abs() + 1.0;
            (at[axis] - reach) as usize..((at[axis] + reach) as usize).min(count)
        };
        let size = self.texels.size();
        for y in span(1, size.height) {
            for x in span(0, size.width) {
                let (dx, dy) = (x as f32 + 0.5 - at[0], y as f32 + 0.5 - at[1]);
                let a = (dx * cos + dy * sin).abs() - half[0] + radius;
                let b = (dy * cos - dx * sin).abs() - half[1] + radius;
                let outside = if a > 0.0 && b > 0.0 { (a * a + b * b).sqrt() } else { a.max(b) };
                let cover = (0.5 + radius - outside).clamp(0.0, 1.0) * 256.0;
                let texel = &mut self.texels[[x, y]];
                *texel = mix(*texel, paint, cover as u32);
            }
        }
    }

    /// Scatters shapes of halving radius, covering about `cover` of the area at each of `octaves`.
    fn dead_leaves(
        &mut self,
        radius_m: f32,
        octaves: u32,
        cover: f32,
        mut paint: impl FnMut(&mut HashRng) -> Rgb,
    ) {
        let extent = self.extent_m();
        for octave in 0..octaves {
            let radius = radius_m / (1 << octave) as f32;
            let expected = cover * extent[0] * extent[1] / (1.5 * radius * radius);
            for _ in 0..(expected + self.rng.between(0.0, 1.0)) as usize {
                let rng = &mut self.rng;
                let at = extent.map(|length| rng.between(0.0, length));
                let long = radius * rng.between(0.5, 1.0);
                let half = [long, long * rng.between(0.35, 1.1).min(1.0)];
                let angle_rad = rng.between(-1.6, 1.6);
                let roundness = rng.pick(&[0.0, 1.0, 1.0]);
                let paint = paint(rng);
                self.rounded_rectangle(at, half, angle_rad, roundness, paint);
            }
        }
    }

    /// Lays rows of blocks, each of its own length and shade.
    fn brickwork(&mut self, block_m: [f32; 2], joint_m: f32, joint: Rgb, colour: [u8; 3]) {
        self.texels.pixels_mut().fill(joint);
        let extent = self.extent_m();
        for row in 0..(extent[1] / block_m[1]).ceil() as usize {
            let mut x = -self.rng.between(0.0, block_m[0]);
            while x < extent[0] {
                let length = block_m[0] * self.rng.between(0.55, 1.3);
                let at = [x + length / 2.0, (row as f32 + 0.5) * block_m[1]];
                let half = [length, block_m[1]].map(|side| (side - joint_m) / 2.0);
                let paint = tone(colour, self.rng.between(0.72, 1.22));
                self.rounded_rectangle(at, half, 0.0, 0.0, paint);
                x += length;
            }
        }
    }

    /// Varies brightness by `contrast` an octave, in patches `stretch` times as long as wide.
    fn clouds(&mut self, contrast: f32, stretch: usize) {
        let size = self.texels.size();
        let columns = size.width / stretch + 2;
        let field = fractal(Size::new(columns, size.height), 6, self.rng.bits());
        let rows = self.texels.pixels_mut().chunks_mut(size.width);
        for (row, field) in rows.zip(field.chunks(columns)) {
            for (run, ends) in row.chunks_mut(stretch).zip(field.windows(2)) {
                let slope = (ends[1] - ends[0]) / stretch as f32;
                for (step, texel) in run.iter_mut().enumerate() {
                    *texel = brighten(*texel, 1.0 + contrast * (ends[0] + slope * step as f32));
                }
            }
        }
    }
}

/// Value noise: white noise plus the upsampled result of half the size, for `octaves` levels.
fn fractal(size: Size, octaves: u32, key: u32) -> Vec<f32> {
    let mut field: Vec<_> = (0..size.area() as u32).map(|i| normal(hash(key, i))).collect();
    if octaves > 1 {
        let half = Size::new(size.width / 2 + 2, size.height / 2 + 2);
        let coarse = fractal(half, octaves - 1, hash(key, u32::MAX));
        for (y, row) in field.chunks_mut(size.width).enumerate() {
            let [above, below] = [y / 2, y.div_ceil(2)].map(|y| &coarse[y * half.width..]);
            for (x, value) in row.iter_mut().enumerate() {
                let (left, right) = (x / 2, x.div_ceil(2));
                *value += 0.25 * (above[left] + above[right] + below[left] + below[right]);
            }
        }
    }
    field
}
