//! Scene flow as a picture.

use super::{FlowVector, Validity};
use crate::image::Image;

/// Shows x, y and z of each pixel's `vector` as red, green and blue.
///
/// No motion is mid grey, a channel saturates at `full_scale_m` either way, and a pixel without
/// depth is black.
pub(crate) fn colour_code(
    field: &Image<FlowVector>,
    vector: impl Fn(&FlowVector) -> [f32; 3],
    full_scale_m: f32,
) -> Image<[u8; 3]> {
    let channel = |metres: f32| (128.5 + 127.0 * (metres / full_scale_m).clamp(-1.0, 1.0)) as u8;
    field.map(|pixel| match pixel.validity {
        Validity::NO_DEPTH => [0; 3],
        _ => vector(pixel).map(channel),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Size;
    use bytemuck::Zeroable;

    #[test]
    fn each_axis_has_its_channel_and_holes_are_black() {
        let hole = FlowVector::zeroed();
        let seen = FlowVector { motion_m: [0.05, 0.0, -0.3], validity: Validity::SEEN, ..hole };
        let field = Image::from_pixels(Size::new(2, 1), vec![seen, hole]).unwrap();
        let picture = colour_code(&field, |pixel| pixel.motion_m, 0.1);
        assert_eq!(picture.pixels(), [[192, 128, 1], [0, 0, 0]]);
    }
}
