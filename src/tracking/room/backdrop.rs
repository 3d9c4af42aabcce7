//! What a view shows behind its matches. The backdrop is the part of that which hides nothing itself, and so
//! is no thing in the room, but the room.

use crate::geometry::{DepthNoise, Pinhole, Rigid, Size};
use crate::image::Image;
use crate::vision::frame::{IGNORED, Odds, Texel};

/// The far pixels must fill this share of the view.
const MIN_SHARE: f32 = 0.03;
/// An earlier view shows them if it shows the first share, and hides them if it hides the second, by a sample
/// of one in so many.
const SEEN_SHARE: f32 = 0.3;
const HIDDEN_SHARE: f32 = 0.6;
const SAMPLED_ONE_IN: usize = 7;
/// A surface hides a point from under this share of its depth.
const HIDING_RATIO: f32 = 0.8;
/// A surface ends at a step of this share of its depth, plus so many standard deviations.
const STEP_SHARE: f32 = 0.04;
const STEP_SIGMAS: f32 = 3.0;
/// A gap in depth of over this share of a line may be something beyond the camera's range.
const GAP_SHARE: f32 = 0.1;
/// What is in front is blurred into so many pixels around it, whose edge would travel with it.
const BLUR_PX: usize = 2;

/// A thumbnail, split at a depth.
pub(super) struct Layers<'a> {
    pub whole: &'a [Texel],
    /// It has depth only in the far pixels.
    pub far: Vec<Texel>,
    from_m: f32,
    size: Size,
}

impl<'a> Layers<'a> {
    /// The far pixels are those from `from_m` on that are not ignored in `cells`. There must be enough.
    pub fn new(whole: &'a [Texel], cells: &Image<Odds>, from_m: f32) -> Option<Self> {
        let is_enough = |texels: &[Texel]| {
            let count = texels.iter().filter(|own| own.depth_m >= from_m).count();
            count as f32 >= MIN_SHARE * texels.len() as f32
        };
        if !is_enough(whole) {
            return None;
        }
        let is_left_out = |(own, &odds): (&Texel, &Odds)| {
            (odds == IGNORED) | (own.depth_m > 0.0) & (own.depth_m < from_m)
        };
        let left_out = Vec::from_iter(whole.iter().zip(cells.pixels()).map(is_left_out));
        let far = without(whole, cells.size(), left_out);
        is_enough(&far).then_some(Self { whole, far, from_m, size: cells.size() })
    }

    pub fn far_pixels(&self) -> impl Iterator<Item = usize> {
        (0..self.far.len()).filter(|&at| self.far[at].depth_m > 0.0)
    }

    /// Whether enough of the far pixels are among those of an `earlier` thumbnail.
    pub fn are_seen_in(
        &self,
        earlier: &Layers<'_>,
        camera: &Pinhole,
        earlier_from_frame: &Rigid,
    ) -> bool {
        SEEN_SHARE
            <= self.share_on(&earlier.far, camera, earlier_from_frame, |ratio| {
                (HIDING_RATIO..1.0 / HIDING_RATIO).contains(&ratio)
            })
    }

    /// Whether enough of them are hidden in it.
    pub fn are_hidden_in(
        &self,
        earlier: &[Texel],
        camera: &Pinhole,
        earlier_from_frame: &Rigid,
    ) -> bool {
        HIDDEN_SHARE
            <= self.share_on(earlier, camera, earlier_from_frame, |ratio| {
                ratio > 0.0 && ratio < HIDING_RATIO
            })
    }

    /// The share of the far pixels that `counts`, which is given the depth that one falls on over its own.
    fn share_on(
        &self,
        earlier: &[Texel],
        camera: &Pinhole,
        earlier_from_frame: &Rigid,
        counts: fn(f32) -> bool,
    ) -> f32 {
        let width = self.size.width;
        let is_counted = |&at: &usize| {
            let point =
                camera.unproject((at % width) as f32, (at / width) as f32, self.far[at].depth_m);
            let point = earlier_from_frame.apply(point);
            let there = camera.nearest_pixel(point, 0);
            there.is_some_and(|[x, y]| counts(earlier[y * width + x].depth_m / point.z))
        };
        let sample = || self.far_pixels().step_by(SAMPLED_ONE_IN);
        sample().filter(is_counted).count() as f32 / sample().count() as f32
    }

    /// The thumbnail with depth only in the near pixels.
    pub fn near(&self) -> Vec<Texel> {
        let is_far = self.whole.iter().map(|own| own.depth_m >= self.from_m);
        without(self.whole, self.size, is_far.collect())
    }

    /// The thumbnail with depth only in the backdrop.
    pub fn backdrop(&self, noise: &DepthNoise) -> Vec<Texel> {
        let Size { width, height } = self.size;
        let mut hides = vec![false; self.whole.len()];
        let rows = (0..height).map(|y| (y * width, 1, width));
        for (first, stride, len) in rows.chain((0..width).map(|x| (x, width, height))) {
            let depth_m = |at: usize| self.whole[first + at * stride].depth_m;
            for_each_occluder(len, depth_m, noise, |at| hides[first + at * stride] = true);
        }
        without(&self.far, self.size, hides)
    }
}

/// `texels` with no depth at the border, where they are `left_out`, or near that.
fn without(texels: &[Texel], Size { width, height }: Size, mut left_out: Vec<bool>) -> Vec<Texel> {
    // Each pass spreads the marks by a pixel. Those that wrap around a row's end stay in the border.
    for stride in [[1, width]; BLUR_PX].into_iter().flatten() {
        let before = left_out.clone();
        left_out.iter_mut().zip(&before[stride..]).for_each(|(own, other)| *own |= other);
        left_out[stride..].iter_mut().zip(&before).for_each(|(own, other)| *own |= other);
    }
    left_out[..BLUR_PX * width].fill(true);
    left_out[(height - BLUR_PX) * width..].fill(true);
    for row in left_out.chunks_mut(width) {
        row[..BLUR_PX].fill(true);
        row[width - BLUR_PX..].fill(true);
    }
    let kept = |(own, is_left_out): (&Texel, bool)| {
        let blank = Texel { depth_m: 0.0, free_mm: 0, ..*own };
        std::hint::select_unpredictable(is_left_out, blank, *own)
    };
    texels.iter().zip(left_out).map(kept).collect()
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
        let follows_gap = is_gap(at - last - 1);
        if follows_gap || step_m.abs() > limit_m {
            if hides || follows_gap || step_m > 0.0 {
                (start..=last).for_each(&mut mark);
            }
            (start, hides) = (at, follows_gap || step_m < 0.0);
        }
        last = at;
    }
    if hides || is_gap(len - last - 1) {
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
        let kept =
            Layers::new(texels.pixels(), &cells, 1.5).unwrap().backdrop(&DepthNoise::zeroed());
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
