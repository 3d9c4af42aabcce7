//! Dense verification on the CPU: warps one thumbnail into another, and compares depth and normals.

use super::{DenseSums, Verifier};
use crate::geometry::Rigid;
use crate::image::Image;
use crate::vision::frame::{Odds, Texel};
use crate::vision::simd::*;

/// A thumbnail, with its motion mask on the dense grid.
#[derive(Clone, Copy)]
pub(crate) struct Thumbnail<'a> {
    pub texels: &'a [Texel],
    pub odds: &'a [Odds],
}

/// How a warped pixel compares with the pixel that it projects to.
#[derive(Clone, Copy)]
pub(crate) enum Meeting {
    NoDepth,
    /// Either pixel is masked as moving, or the other pixel has no depth.
    LeftOut,
    /// The pixel leaves the other view, or is occluded there.
    Unseen,
    /// The pixel lies in the other view's free space, or the normals are opposed.
    Conflicts,
    /// Depths and normals agree. It holds the pixel's intensity and the other pixel's.
    Agrees([u8; 2]),
}

/// The [`Meeting`]s of sixteen pixels.
struct LaneComparisons<S: Simd> {
    has_depth: Flags<S>,
    /// The pixels that have depth and are not left out.
    tested: Flags<S>,
    conflicts: Flags<S>,
    agrees: Flags<S>,
    /// The intensities on both sides, or zero where the pixels do not agree.
    intensities: [Ints<S>; 2],
}

/// The first thumbnail, warped into the second.
pub(crate) struct Warp<'a> {
    pub verifier: &'a Verifier,
    pub views: [Thumbnail<'a>; 2],
    pub to_from_from: &'a Rigid,
}

impl Warp<'_> {
    /// Adds the comparisons to `sums`, whose source is the second thumbnail if `swapped`.
    pub(super) fn add_to(&self, sums: &mut DenseSums, swapped: bool) {
        let size = self.verifier.grids.thumbnail.size();
        let [own, other, own_squared, other_squared, product] = on_simd!(simd => {
            // No thumbnail is so large that a lane overflows.
            let mut moments = [simd.ints(0); 5];
            for y in 0..size.height {
                for x in (0..size.width).step_by(LANES) {
                    let compared = self.compare(simd, [x, y]);
                    sums.tested += u64::from(compared.tested.to_bitmask().count_ones());
                    sums.conflicting += u64::from(compared.conflicts.to_bitmask().count_ones());
                    sums.agreeing += u64::from(compared.agrees.to_bitmask().count_ones());
                    let [a, b] = compared.intensities;
                    for (moment, &term) in moments.iter_mut().zip(&[a, b, a * a, b * b, a * b]) {
                        *moment += term;
                    }
                }
            }
            moments.map(|lanes| lanes.iter().map(|&sum| u64::from(sum as u32)).sum::<u64>())
        });
        let mut sides = [[own, own_squared], [other, other_squared]];
        sides.rotate_left(usize::from(swapped));
        sums.source += sides[0][0];
        sums.source_squared += sides[0][1];
        sums.target += sides[1][0];
        sums.target_squared += sides[1][1];
        sums.product += product;
    }

    /// The comparison of each pixel, for the inspector.
    pub fn picture(&self) -> Image<Meeting> {
        let size = self.verifier.grids.thumbnail.size();
        let mut picture = Image::filled(size, Meeting::NoDepth);
        for (y, row) in picture.pixels_mut().chunks_mut(size.width).enumerate() {
            on_simd!(simd => for (x, out) in (0..).step_by(LANES).zip(row.chunks_mut(LANES)) {
                let compared = self.compare(simd, [x, y]);
                for lane in set_bits(compared.has_depth.to_bitmask()) {
                    out[lane] = if compared.agrees.test(lane) {
                        Meeting::Agrees(compared.intensities.map(|grey| grey[lane] as u8))
                    } else if compared.conflicts.test(lane) {
                        Meeting::Conflicts
                    } else if compared.tested.test(lane) {
                        Meeting::Unseen
                    } else {
                        Meeting::LeftOut
                    };
                }
            });
        }
        picture
    }

    #[inline(always)]
    fn compare<S: Simd>(&self, simd: S, [x, y]: [usize; 2]) -> LaneComparisons<S> {
        let Self { verifier: Verifier { grids, settings, noise }, views: [from, to], .. } = self;
        let camera = &grids.thumbnail;
        let width = camera.size().width;
        let own = Texels::load(simd, &from.texels[y * width + x..(y + 1) * width]);
        let masked =
            Texels::masked(simd, &from.odds[2 * (y * grids.dense.size().width + x)..], true);
        let has_depth = own.depth_m.simd_gt(0.0);
        let point = Points::of_row(camera, [x, y], own.depth_m).transformed(self.to_from_from);
        let ([u, v], inside) = point.nearest_pixels(camera, 0);
        let other = Texels::gather(to.texels, v * camera.width + u);
        let is_static = gather_bytes(to.odds, (v * grids.dense.width + u) << 1).simd_le(0);
        let usable = other.depth_m.simd_gt(0.0) & is_static;
        let tested = has_depth & !masked & (usable | !inside);

        let gate_m = depth_sigma_m(&noise.depth(), point.z) * settings.gate_sigmas
            + settings.thumbnail_floor_m();
        let is_within_gate = (point.z - other.depth_m).abs().simd_le(gate_m);
        let normals_agree =
            own.normal().rotated(self.to_from_from).dot(other.normal()).simd_ge(0.0);
        let agrees = tested & inside & is_within_gate & normals_agree;
        let in_free_space = (point.z + gate_m).simd_lt(other.free_m());
        LaneComparisons {
            has_depth,
            tested,
            conflicts: tested & inside & !agrees & (is_within_gate | in_free_space),
            agrees,
            intensities: [
                truncate(zero_unless(agrees, own.intensity)).min(255),
                truncate(zero_unless(agrees, other.intensity)).min(255),
            ],
        }
    }
}
