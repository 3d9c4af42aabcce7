//! What a view shows behind its matches. The backdrop is the part of that which hides nothing itself, and so
//! is no thing in the room, but the room.

use crate::geometry::{DepthNoise, Size};
use crate::image::Image;
use crate::vision::frame::{IGNORED, Odds, Texel};

/// A surface ends at a step of this share of its depth, plus so many standard deviations.
const STEP_SHARE: f32 = 0.04;
const STEP_SIGMAS: f32 = 3.0;
/// A gap in depth of over this share of a line may be something beyond the camera's range.
const GAP_SHARE: f32 = 0.1;
/// What is in front is blurred into so many pixels around it, whose edge would travel with it.
const BLUR_PX: usize = 2;

/// A thumbnail with depth only behind the matches.
pub(super) struct Behind {
    pub texels: Vec<Texel>,
    /// The depths of the whole thumbnail.
    depths_m: Vec<f32>,
    size: Size,
}

impl Behind {
    /// Keeps the pixels from `from_m` on that are not ignored in `cells`.
    pub fn new(texels: &[Texel], cells: &Image<Odds>, from_m: f32) -> Self {
        let is_left_out = |(own, &odds): (&Texel, &Odds)| {
            odds == IGNORED || own.depth_m > 0.0 && own.depth_m < from_m
        };
        let left_out = Vec::from_iter(texels.iter().zip(cells.pixels()).map(is_left_out));
        let (depths_m, size) = (texels.iter().map(|own| own.depth_m).collect(), cells.size());
        Self { texels: without(texels, size, &left_out), depths_m, size }
    }

    /// The indices of those that are kept.
    pub fn pixels(&self) -> impl Iterator<Item = usize> {
        (0..self.texels.len()).filter(|&at| self.texels[at].depth_m > 0.0)
    }

    /// The share of the view that they fill.
    pub fn share(&self) -> f32 {
        self.pixels().count() as f32 / self.texels.len() as f32
    }

    /// Its texels, with depth only in the backdrop.
    pub fn backdrop(&self, noise: &DepthNoise) -> Vec<Texel> {
        let Size { width, height } = self.size;
        let mut hides = vec![false; self.texels.len()];
        let rows = (0..height).map(|y| (y * width, 1, width));
        for (first, stride, len) in rows.chain((0..width).map(|x| (x, width, height))) {
            let depth_m = |at: usize| self.depths_m[first + at * stride];
            for_each_occluder(len, depth_m, noise, |at| hides[first + at * stride] = true);
        }
        without(&self.texels, self.size, &hides)
    }
}

/// `texels` with no depth at the border, where they are `left_out`, or near that.
fn without(texels: &[Texel], Size { width, height }: Size, left_out: &[bool]) -> Vec<Texel> {
    let blank = |own: &Texel| Texel { depth_m: 0.0, free_mm: 0, ..*own };
    let mut kept = Vec::from_iter(texels.iter().map(blank));
    let is_clear = |at: usize| !left_out[at - BLUR_PX..=at + BLUR_PX].contains(&true);
    for y in BLUR_PX..height.saturating_sub(BLUR_PX) {
        for at in y * width + BLUR_PX..(y + 1) * width - BLUR_PX {
            if [at, at - BLUR_PX * width, at + BLUR_PX * width].into_iter().all(is_clear) {
                kept[at] = texels[at];
            }
        }
    }
    kept
}

/// Calls `mark` along each stretch of a line of `len` pixels that hides something at one of its ends.
fn for_each_occluder(
    len: usize,
    depth_m: impl Fn(usize) -> f32,
    noise: &DepthNoise,
    mut mark: impl FnMut(usize),
) {
    let is_gap = |pixels: usize| pixels as f32 > GAP_SHARE * len as f32;
    let mut seen = (0..len).filter(|&at| depth_m(at) > 0.0);
    let Some(mut start) = seen.next() else { return };
    let (mut last, mut hides) = (start, is_gap(start));
    for at in seen {
        let step_m = depth_m(at) - depth_m(last);
        let limit_m = STEP_SHARE * depth_m(at) + STEP_SIGMAS * noise.sigma_m(depth_m(at));
        let follows_gap = is_gap(at - last);
        if follows_gap || step_m.abs() > limit_m {
            if hides || follows_gap || step_m > 0.0 {
                (start..=last).for_each(&mut mark);
            }
            (start, hides) = (at, follows_gap || step_m < 0.0);
        }
        last = at;
    }
    if hides || is_gap(len - last) {
        (start..=last).for_each(mark);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use bytemuck::Zeroable;

    /// The columns of the middle row that are kept, where each column has the depth that `of` gives.
    fn kept(of: impl Fn(usize) -> f32) -> Vec<usize> {
        let size = Size::new(40, 9);
        let texels = Image::from_fn(size, |x, _| Texel { depth_m: of(x), ..Texel::zeroed() });
        let cells = Image::from_fn(size, |_, _| 0);
        let kept = Behind::new(texels.pixels(), &cells, 1.5).backdrop(&DepthNoise::zeroed());
        (0..40).filter(|x| kept[4 * 40 + x].depth_m > 0.0).collect()
    }

    #[test]
    fn a_slanted_wall_is_backdrop_but_for_a_margin_beside_a_door() {
        assert!(kept(|x| if x < 20 { 1.0 } else { 2.0 + 0.05 * x as f32 }).into_iter().eq(22..38));
    }

    #[test]
    fn a_person_is_none_though_far_and_half_hidden() {
        let person = |behind_m| move |x| [1.0, 2.5, behind_m, behind_m][x / 10];
        assert!(kept(person(3.0)).into_iter().eq(22..38));
        assert!(kept(person(0.0)).is_empty(), "the wall is out of range");
    }
}
