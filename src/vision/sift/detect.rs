//! The scale space and its extrema, on the CPU.
//!
//! A band of rows is blurred and scanned in one pass, so that its differences stay in the cache.
//! Only the three blurs that descriptors read are kept.

use super::fit::Peak;
use super::{BLURS, BORDER, MAX_RADIUS, Plan, RADII};
use crate::geometry::Size;
use crate::vision::frame::Keypoint;
use crate::vision::simd::*;

/// The blurs in which keypoints lie: 1 to 3.
pub(super) const LAYERS: usize = BLURS - 3;
const DIFFERENCES: usize = BLURS - 1;

/// A sample of the differences of Gaussians.
#[derive(Debug, Clone, Copy)]
pub(super) struct Site {
    pub octave: usize,
    pub layer: usize,
    pub x: usize,
    pub y: usize,
}

impl Site {
    /// A key that sorts by `strength`, which is positive, and that no other site shares.
    pub fn key(self, strength: f32) -> u64 {
        let place = self.octave << 30 | self.layer << 28 | self.y << 14 | self.x;
        u64::from(strength.to_bits()) << 32 | place as u64
    }

    pub fn from_key(key: u64) -> (Self, f32) {
        let field = |shift: u32, bits: u32| (key >> shift & ((1 << bits) - 1)) as usize;
        let site =
            Self { octave: field(30, 2), layer: field(28, 2), y: field(14, 14), x: field(0, 14) };
        (site, f32::from_bits((key >> 32) as u32))
    }
}

/// What a band reads.
#[derive(Clone, Copy)]
pub(super) struct Input<'a> {
    pub plan: &'a Plan,
    pub octave: usize,
    /// The octave's level of the pyramid, and at least a vector more.
    pub image: &'a [f32],
    /// On the full grid.
    pub depth_m: &'a [f32],
}

/// The scratch and the findings of some rows of an octave.
pub(super) struct Band {
    size: Size,
    /// For each blur, a row that is blurred down the columns only, with a block on either side.
    columns: Vec<AlignedFloats>,
    /// The last three rows, by their number modulo three.
    differences: [Vec<[AlignedFloats; DIFFERENCES]>; 3],
    /// For each layer and block of a row, a bit for each extremum.
    extrema: Vec<u16>,
    /// With their keys.
    pub found: Vec<(u64, Keypoint)>,
}

impl Band {
    pub fn new(size: Size) -> Self {
        let blocks = size.width.div_ceil(LANES);
        Self {
            size,
            columns: vec![AlignedFloats::ZERO; BLURS * (blocks + 2)],
            differences: [(); 3].map(|()| vec![[AlignedFloats::ZERO; DIFFERENCES]; blocks + 1]),
            extrema: vec![0; LAYERS * blocks.next_multiple_of(4)],
            found: Vec::new(),
        }
    }

    /// Fills `blurs` from row `top` on, each row with its [`LAYERS`] in turn.
    pub fn run(&mut self, input: Input<'_>, top: usize, blurs: &mut [AlignedFloats]) {
        let (height, row_len) = (self.size.height, LAYERS * self.size.width.div_ceil(LANES));
        let bottom = top + blurs.len() / row_len;
        self.found.clear();
        for y in top.saturating_sub(1)..(bottom + 1).min(height) {
            let kept = y.checked_sub(top).and_then(|row| blurs.chunks_mut(row_len).nth(row));
            self.blur(input, y, kept);
            if y > top.max(BORDER) && y + BORDER <= height {
                self.scan(input, y - 1);
                self.fit(input, y - 1);
            }
        }
    }

    fn blur(&mut self, input: Input<'_>, y: usize, kept: Option<&mut [AlignedFloats]>) {
        on_simd!(simd => {
            self.blur_down(simd, input, y);
            self.blur_across(simd, &input.plan.taps, y, kept);
        })
    }

    /// The blurs share each pair of rows.
    #[inline(always)]
    fn blur_down<S: Simd>(&mut self, simd: S, Input { plan, image, .. }: Input<'_>, y: usize) {
        let Size { width, height } = self.size;
        let (blocks, taps) = (width.div_ceil(LANES), plan.taps);
        let columns = &mut self.columns[..BLURS * (blocks + 2)];
        let row = |y: usize| &image[y.min(height - 1) * width..].as_chunks::<LANES>().0[..blocks];
        let rows: [_; MAX_RADIUS + 1] =
            std::array::from_fn(|k| [row(y.saturating_sub(k)), row(y + k)]);
        for block in 0..blocks {
            let mut pairs = [Floats::load_array_ref(simd, &rows[0][0][block]); MAX_RADIUS + 1];
            for k in 1..MAX_RADIUS + 1 {
                pairs[k] = Floats::load_array_ref(simd, &rows[k][0][block])
                    + Floats::load_array_ref(simd, &rows[k][1][block]);
            }
            macro_rules! blurs {
                ($($blur:literal)*) => {$(
                    let mut sum = pairs[0] * taps[$blur][0];
                    for k in 1..RADII[$blur] + 1 {
                        sum += pairs[k] * taps[$blur][k];
                    }
                    columns[$blur * (blocks + 2) + 1 + block] = sum.into();
                )*};
            }
            blurs!(0 1 2 3 4 5);
        }
        for row in columns.chunks_mut(blocks + 2) {
            let row: &mut [f32] = bytemuck::cast_slice_mut(row);
            simd.floats(row[LANES]).store_slice(&mut row[..LANES]);
            simd.floats(row[LANES + width - 1]).store_slice(&mut row[LANES + width..][..LANES]);
        }
    }

    #[inline(always)]
    fn blur_across<S: Simd>(
        &mut self,
        simd: S,
        taps: &[[f32; MAX_RADIUS + 1]; BLURS],
        y: usize,
        mut kept: Option<&mut [AlignedFloats]>,
    ) {
        let blocks = self.size.width.div_ceil(LANES);
        let differences = &mut self.differences[y % 3][..blocks];
        // A blur at a time, so that its taps stay in registers.
        macro_rules! blurs {
            ($($blur:literal)*) => {$(
                let (row, own) = (&self.columns[$blur * (blocks + 2)..][..blocks + 2], taps[$blur]);
                let layer = ($blur as usize).checked_sub(1).filter(|&layer| layer < LAYERS);
                let wanted = kept.as_deref_mut().zip(layer);
                let wanted = wanted.map_or(&mut [][..], |(kept, layer)| &mut kept[layer * blocks..]);
                for (block, (around, out)) in row.windows(3).zip(&mut *differences).enumerate() {
                    let sum = blurred::<S, { RADII[$blur] }>(simd, around, &own);
                    if let Some(narrower) = ($blur as usize).checked_sub(1) {
                        out[narrower] = (sum - simd.vector(&out[narrower])).into();
                    }
                    if let Some(next) = out.get_mut($blur) {
                        *next = sum.into();
                    }
                    if let Some(kept) = wanted.get_mut(block) {
                        *kept = sum.into();
                    }
                }
            )*};
        }
        blurs!(0 1 2 3 4 5);
    }

    fn scan(&mut self, input: Input<'_>, y: usize) {
        on_simd!(simd => self.mark_extrema(simd, input.plan.min_contrast, y))
    }

    #[inline(always)]
    fn mark_extrema<S: Simd>(&mut self, simd: S, min_contrast: f32, y: usize) {
        let (blocks, stride) = (self.size.width.div_ceil(LANES), self.extrema.len() / LAYERS);
        let [a, b, c] = self.differences.each_ref().map(|row| &row[..blocks + 1]);
        let level = &self.differences[y % 3][..blocks];
        let mut here = extremes(simd, [&a[0], &b[0], &c[0]]);
        let mut before = here;
        for block in 0..blocks {
            let after = extremes(simd, [&a[block + 1], &b[block + 1], &c[block + 1]]);
            for layer in 0..LAYERS {
                let ([high, low], [left, right]) = (here[layer], [before[layer], after[layer]]);
                let highest = high.max(left[0].slide::<15>(high)).max(high.slide::<1>(right[0]));
                let lowest = low.min(left[1].slide::<15>(low)).min(low.slide::<1>(right[1]));
                let value = simd.vector(&level[block][layer + 1]);
                let is_extreme = value.simd_ge(highest.max(min_contrast))
                    | value.simd_le(lowest.min(-min_contrast));
                self.extrema[layer * stride + block] = is_extreme.to_bitmask() as u16;
            }
            (before, here) = (here, after);
        }
    }

    fn fit(&mut self, Input { plan, octave, depth_m, .. }: Input<'_>, y: usize) {
        let rows = [y - 1, y, y + 1].map(|y| &self.differences[y % 3][..]);
        for (layer, bits) in (1..).zip(self.extrema.chunks(self.extrema.len() / LAYERS)) {
            for (first, &bits) in (0..).step_by(64).zip(bits.as_chunks::<4>().0) {
                for x in set_bits(bytemuck::cast(bits)).map(|bit| first + bit) {
                    if x < BORDER || x + BORDER >= self.size.width {
                        continue;
                    }
                    let at = |right: isize, down: isize, wider: isize| {
                        let x = x.wrapping_add_signed(right);
                        rows[(1 + down) as usize][x / LANES][(layer + wider) as usize].0[x % LANES]
                    };
                    let site = Site { octave, layer: layer as usize, x, y };
                    let keypoint = Peak::of(plan, at).and_then(|peak| peak.at(plan, site, depth_m));
                    self.found.extend(keypoint.map(|found| (site.key(at(0, 0, 0).abs()), found)));
                }
            }
        }
    }
}

/// The middle of three blocks, blurred across.
#[inline(always)]
fn blurred<S: Simd, const RADIUS: usize>(
    simd: S,
    around: &[AlignedFloats],
    taps: &[f32],
) -> Floats<S> {
    let [before, here, after] = [&around[0], &around[1], &around[2]];
    let (before, here, after) = (simd.vector(before), simd.vector(here), simd.vector(after));
    let (values, mut sum) = (bytemuck::cast_slice(around), here * taps[0]);
    macro_rules! taps {
        ($($k:literal)*) => {$(if $k <= RADIUS {
            // A load of a whole cache line's width is slow unless aligned; a narrower one is not.
            let pair = if S::f32s::LEN == LANES {
                before.slide::<{ LANES - $k }>(here) + here.slide::<$k>(after)
            } else {
                simd.load(values, LANES - $k) + simd.load(values, LANES + $k)
            };
            sum += pair * taps[$k];
        })*};
    }
    taps!(1 2 3 4 5 6 7 8 9);
    sum
}

/// For each layer, the highest and the lowest of a column's three rows in it and in those beside it.
#[inline(always)]
fn extremes<S: Simd>(
    simd: S,
    rows: [&[AlignedFloats; DIFFERENCES]; 3],
) -> [[Floats<S>; 2]; LAYERS] {
    let (a, b, c) = (simd.vectors(rows[0]), simd.vectors(rows[1]), simd.vectors(rows[2]));
    let (mut high, mut low) = (a, a);
    for layer in 0..DIFFERENCES {
        high[layer] = a[layer].max(b[layer]).max(c[layer]);
        low[layer] = a[layer].min(b[layer]).min(c[layer]);
    }
    let mut found = [[a[0]; 2]; LAYERS];
    for (i, found) in found.iter_mut().enumerate() {
        *found =
            [high[i].max(high[i + 1]).max(high[i + 2]), low[i].min(low[i + 1]).min(low[i + 2])];
    }
    found
}
