//! Counts the images that association by time leaves unpaired.

/// How many of the colour and of the depth `images` are in none of the `pairs`. A healthy
/// recording has a few, so this warns only if they are over a tenth of a stream.
pub(super) fn count(
    images: [usize; 2],
    pairs: usize,
    max_diff_s: f64,
    warnings: &mut Vec<String>,
) -> [usize; 2] {
    for (noun, other, all) in [("colour", "depth", images[0]), ("depth", "colour", images[1])] {
        if pairs * 10 < all * 9 {
            warnings.push(format!(
                "{} of {all} {noun} images have no {other} image within {max_diff_s:.3} s and are \
                 left out",
                all - pairs
            ));
        }
    }
    images.map(|all| all - pairs)
}
