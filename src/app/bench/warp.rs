//! Checks a dense result without ground truth: warping by it must reduce the photometric error.

use super::error::{BenchError, require};
use crate::image::Image;

/// A pixel that differs by more grey levels than this has changed by more than noise.
const CHANGED: f32 = 20.0;

/// `flow_px` says where `second` shows a pixel of `first`. It must cover half of the pixels, remove
/// a third of the error where they changed, and leave the mean error no worse. Returns the figures.
pub(super) fn check(
    method: &str,
    [first, second]: [&Image<f32>; 2],
    flow_px: impl Fn([usize; 2]) -> Option<[f32; 2]>,
) -> Result<String, BenchError> {
    let size = first.size();
    let errors = |at: usize| {
        let pixel @ [x, y] = [at % size.width, at / size.width];
        let [u, v] = flow_px(pixel)?;
        let found = sample(second, x as f32 + u, y as f32 + v)?;
        Some([second[pixel], found].map(|grey| (grey - first[pixel]).abs()))
    };
    let errors: Vec<[f32; 2]> = (0..size.area()).filter_map(errors).collect();
    let changed: Vec<_> = errors.iter().copied().filter(|[before, _]| *before > CHANGED).collect();
    let means = |errors: &[[f32; 2]]| {
        [0, 1].map(|i| {
            errors.iter().map(|both| f64::from(both[i])).sum::<f64>() / errors.len() as f64
        })
    };
    let [before, after] = means(&errors);
    let [change, unexplained] = means(&changed);
    let evidence = format!(
        "{:.0}% of the pixels are followed, and differ by {after:.1} grey levels in place of {before:.1}",
        100.0 * errors.len() as f64 / size.area() as f64
    );
    let is_still = changed.len() * 200 < errors.len();
    let is_right = errors.len() * 2 > size.area()
        && after <= before + 0.5
        && (is_still || unexplained < change * 2.0 / 3.0);
    require(is_right, || format!("{method} did not bring the images together ({evidence})"))?;
    Ok(evidence)
}

/// Samples bilinearly, and returns `None` outside the image.
fn sample(image: &Image<f32>, x: f32, y: f32) -> Option<f32> {
    let (right, bottom) = (image.size().width - 1, image.size().height - 1);
    ((0.0..=right as f32).contains(&x) && (0.0..=bottom as f32).contains(&y)).then(|| {
        let row = |y: usize| {
            let [near, far] = [x as usize, (x as usize + 1).min(right)].map(|x| image[[x, y]]);
            near + x.fract() * (far - near)
        };
        let [near, far] = [y as usize, (y as usize + 1).min(bottom)].map(row);
        near + y.fract() * (far - near)
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::geometry::Size;

    #[test]
    fn only_the_true_flow_passes() {
        let wall = |x: usize, y: usize| ((x * x * 31 + x * y * 17 + y * y * 7) % 251) as f32;
        let [first, second] =
            [3, 0].map(|step| Image::from_fn(Size::new(64, 48), |x, y| wall(x + step, y)));
        let passes = |second, flow| check("it", [&first, second], |_| flow).is_ok();
        assert!(passes(&second, Some([3.0, 0.0])) && passes(&first, Some([0.0; 2])));
        for wrong in
            [None, Some([0.0; 2]), Some([-3.0, 0.0]), Some([f32::NAN; 2]), Some([60.0, 0.0])]
        {
            assert!(!passes(&second, wrong), "{wrong:?}");
        }
        assert!(!passes(&first, Some([3.0, 0.0])));
    }
}
