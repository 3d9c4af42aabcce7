//! Counts the images that pairing leaves without a partner.

/// How many of the colour and of the depth `images` are in none of the `pairs` that were made by time.
pub(super) fn count(
    images: [usize; 2],
    pairs: usize,
    max_diff_s: f64,
    warnings: &mut Vec<String>,
) -> [usize; 2] {
    warn(images, pairs, &format!("within {max_diff_s:.3} s"), warnings);
    images.map(|all| all - pairs)
}

/// A healthy recording has a few unpaired images, so this warns only of over a tenth of a stream.
/// `rule` says what a partner is.
pub(super) fn warn(images: [usize; 2], pairs: usize, rule: &str, warnings: &mut Vec<String>) {
    for (noun, other, all) in [("colour", "depth", images[0]), ("depth", "colour", images[1])] {
        if pairs * 10 < all * 9 {
            let count = all - pairs;
            warnings.push(format!(
                "{count} of {all} {noun} images have no {other} image {rule} and are left out"
            ));
        }
    }
}
