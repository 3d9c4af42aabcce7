//! The scale space and its extrema.
//!
//! A band of rows is blurred and scanned in one pass, so that its differences stay in the cache.
//! Only the three blurs that descriptors read are kept.

use super::fit::{Extremum, SubPixelOffset};
use crate::geometry::Size;
use crate::vision::frame::Keypoint;
use crate::vision::sift::{BLURS, BORDER, MAX_RADIUS, RADII, SiftParams};
use crate::vision::simd::*;

/// The blurs in which keypoints lie: 1 to 3.
pub(super) const LAYERS: usize = BLURS - 3;
const DIFFERENCES: usize = BLURS - 1;

/// The inputs of one octave.
#[derive(Clone, Copy)]
pub(super) struct OctaveInput<'a> {
    pub params: &'a SiftParams,
    pub octave: usize,
    /// The octave's level of the pyramid, followed by at least one vector of padding.
    pub image: &'a [f32],
    /// The depth at full resolution.
    pub depth_m: &'a [f32],
}

/// The buffers and the keypoints of one thread's band of rows.
pub(super) struct Band {
    size: Size,
    /// For each blur, a row after the vertical pass, with a block of padding on either side.
    columns: Vec<AlignedFloats>,
    /// The last three rows of the differences of Gaussians, indexed by the row modulo three.
    differences: [Vec<[AlignedFloats; DIFFERENCES]>; 3],
    /// For each layer and block of a row, a bit for each extremum.
    extrema: Vec<u16>,
    /// The keypoints, each with its [key](Extremum::key).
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
    pub fn run(&mut self, input: OctaveInput<'_>, top: usize, blurs: &mut [AlignedFloats]) {
        let height = self.size.height;
        let row_len = LAYERS * self.size.width.div_ceil(LANES);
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

    fn blur(&mut self, input: OctaveInput<'_>, y: usize, kept: Option<&mut [AlignedFloats]>) {
        on_simd!(simd => {
            self.blur_down(simd, input, y);
            self.blur_across(simd, &input.params.taps, y, kept);
        })
    }

    /// The vertical pass. All blurs share the sums of the rows at equal distances above and below.
    #[inline(always)]
    fn blur_down<S: Simd>(
        &mut self,
        simd: S,
        OctaveInput { params, image, .. }: OctaveInput<'_>,
        y: usize,
    ) {
        let Size { width, height } = self.size;
        let blocks = width.div_ceil(LANES);
        let taps = params.taps;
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
        // One blur is done at a time, so that its taps stay in registers.
        macro_rules! blurs {
            ($($blur:literal)*) => {$(
                let row = &self.columns[$blur * (blocks + 2)..][..blocks + 2];
                let kernel = taps[$blur];
                let layer = ($blur as usize).checked_sub(1).filter(|&layer| layer < LAYERS);
                let wanted = kept.as_deref_mut().zip(layer);
                let wanted = wanted.map_or(&mut [][..], |(kept, layer)| &mut kept[layer * blocks..]);
                for (block, (around, out)) in row.windows(3).zip(&mut *differences).enumerate() {
                    let sum = blurred::<S, { RADII[$blur] }>(simd, around, &kernel);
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

    fn scan(&mut self, input: OctaveInput<'_>, y: usize) {
        on_simd!(simd => self.mark_extrema(simd, input.params.min_contrast, y))
    }

    #[inline(always)]
    fn mark_extrema<S: Simd>(&mut self, simd: S, min_contrast: f32, y: usize) {
        let blocks = self.size.width.div_ceil(LANES);
        let stride = self.extrema.len() / LAYERS;
        let [a, b, c] = self.differences.each_ref().map(|row| &row[..blocks + 1]);
        let level = &self.differences[y % 3][..blocks];
        let mut here = extremes(simd, [&a[0], &b[0], &c[0]]);
        let mut before = here;
        for block in 0..blocks {
            let after = extremes(simd, [&a[block + 1], &b[block + 1], &c[block + 1]]);
            for layer in 0..LAYERS {
                let [high, low] = here[layer];
                let [left, right] = [before[layer], after[layer]];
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

    fn fit(&mut self, OctaveInput { params, octave, depth_m, .. }: OctaveInput<'_>, y: usize) {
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
                    let extremum = Extremum { octave, layer: layer as usize, x, y };
                    let keypoint = SubPixelOffset::fit(params, at)
                        .and_then(|offset| offset.keypoint(params, extremum, depth_m));
                    self.found
                        .extend(keypoint.map(|found| (extremum.key(at(0, 0, 0).abs()), found)));
                }
            }
        }
    }
}

/// The horizontal pass on the middle one of three blocks.
#[inline(always)]
fn blurred<S: Simd, const RADIUS: usize>(
    simd: S,
    around: &[AlignedFloats],
    taps: &[f32],
) -> Floats<S> {
    let [before, here, after] = [&around[0], &around[1], &around[2]];
    let (before, here, after) = (simd.vector(before), simd.vector(here), simd.vector(after));
    let values = bytemuck::cast_slice(around);
    let mut sum = here * taps[0];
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

/// For each layer, each column's maximum and minimum over three rows and the three nearest layers.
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
