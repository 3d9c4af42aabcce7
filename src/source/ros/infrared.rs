//! Finds a RealSense's infrared stereo pair, which can take the place of its depth.

use super::calibration::StatedCalibration;
use super::index::BagIndex;
use super::selection::Topics;
use super::topic::{ImageEntry, Topic};
use crate::eval::associate;
use crate::source::{BagFault, StreamKind};

/// The parts in which the left and right topics' names differ, for the SDK and for its ROS driver.
const LEFT_AND_RIGHT: [[&str; 2]; 2] = [["/Infrared_1/", "/Infrared_2/"], ["/infra1/", "/infra2/"]];
/// Both images are exposed together. This is under half a period at 300 Hz.
const MAX_SKEW_S: f64 = 0.0015;

/// A left and a right image that were exposed together.
struct Exposure {
    left: ImageEntry,
    right: ImageEntry,
}

pub(super) struct InfraredPair<'a> {
    pub left: &'a Topic,
    pub right: &'a Topic,
    /// Sorted by the left image's time of arrival.
    exposures: Vec<Exposure>,
}

impl<'a> InfraredPair<'a> {
    /// Returns the pair if stereo is requested, or if the bag has a pair but no depth.
    pub fn select(
        index: &'a BagIndex,
        requested: &Topics,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>, BagFault> {
        let has_depth = || requested.depth.is_some() || has_images(index, StreamKind::Depth);
        if !requested.stereo && has_depth() {
            return Ok(None);
        }
        let Some(pair) = Self::find(index, requested.depth.as_deref()) else {
            return if requested.stereo { Err(BagFault::NoInfraredPair) } else { Ok(None) };
        };
        if pair.exposures.is_empty() {
            return Err(pair.unusable("no two of their images were taken together"));
        }
        let unmatched = pair.left.images.len() + pair.right.images.len() - 2 * pair.exposures.len();
        if unmatched > 0 {
            warnings.push(format!("{unmatched} infrared image(s) lack the other of their pair"));
        }
        Ok(Some(pair))
    }

    /// The first pair whose left topic's name begins with `left_prefix`.
    pub fn find(index: &'a BagIndex, left_prefix: Option<&str>) -> Option<Self> {
        let [left, right] = find_topics(index, left_prefix)?;
        Some(Self { left, right, exposures: match_exposures(left, right) })
    }

    /// Requests the left topic as depth, and as colour too if the bag has none.
    pub fn replace_depth(&self, index: &BagIndex, requested: &Topics) -> Topics {
        let mut colour = requested.colour.clone();
        if colour.is_none() && !has_images(index, StreamKind::Colour) {
            colour = Some(self.left.name.clone());
        }
        Topics { colour, depth: Some(self.left.name.clone()), stereo: true }
    }

    /// The left images that have a right one.
    pub fn left_images(&self) -> Vec<ImageEntry> {
        self.exposures.iter().map(|exposure| exposure.left).collect()
    }

    /// `stated` must have been read with the right topic as colour and the left one as depth.
    pub fn into_right_camera(self, stated: &StatedCalibration) -> Result<RightCamera, BagFault> {
        let StatedCalibration { depth: left, colour: right, colour_from_depth, .. } = stated;
        if let (Ok(left), Ok(right)) = (left, right)
            && !left.stated.is_rectified_with(&right.stated)
        {
            return Err(self.unusable("they are not rectified; record them as Y8"));
        }
        // Some drivers give both cameras one tf frame, so the projection matrix is preferred.
        let from_projection = right.as_ref().ok().map(|right| right.stated.baseline_m);
        let from_extrinsics =
            colour_from_depth.as_ref().map(|(pose, _)| pose.translation.vector.norm());
        let mut baselines_m = from_projection.into_iter().chain(from_extrinsics);
        let Some(baseline_m) = baselines_m.find(|metres| (1e-4..1e3).contains(metres)) else {
            let cause = "their baseline is not stated; record the right one's camera_info";
            return Err(self.unusable(cause));
        };
        Ok(RightCamera { baseline_m, exposures: self.exposures })
    }

    fn unusable(&self, cause: &str) -> BagFault {
        BagFault::UnfitInfraredPair {
            left: self.left.name.clone(),
            right: self.right.name.clone(),
            cause: cause.into(),
        }
    }
}

fn has_images(index: &BagIndex, kind: StreamKind) -> bool {
    index.topics.iter().any(|topic| !topic.images.is_empty() && topic.stream_kind() == kind)
}

/// The first left and right topics by name, among those whose left name begins with `left_prefix`.
fn find_topics<'a>(index: &'a BagIndex, left_prefix: Option<&str>) -> Option<[&'a Topic; 2]> {
    let left_prefix = left_prefix.unwrap_or_default().trim_matches('/');
    let with_right = |left: &'a Topic| {
        let [from, to] = LEFT_AND_RIGHT.into_iter().find(|[part, _]| left.name.contains(part))?;
        Some([left, index.topic(&left.name.replace(from, to))?])
    };
    (index.topics.iter())
        .filter(|left| left.name[1..].starts_with(left_prefix))
        .filter_map(with_right)
        .filter(|pair| pair.iter().all(|topic| !topic.images.is_empty()))
        .min_by_key(|[left, _]| &left.name)
}

fn match_exposures(left: &Topic, right: &Topic) -> Vec<Exposure> {
    let [left, right] = [left, right].map(|topic| {
        let mut images = topic.images.clone();
        images.sort_by_cached_key(|image| image.stamp_ns);
        images
    });
    let stamp = ImageEntry::stamp;
    let matches = associate(left.iter().map(stamp), right.iter().map(stamp), MAX_SKEW_S);
    let mut exposures: Vec<_> =
        matches.into_iter().map(|(l, r)| Exposure { left: left[l], right: right[r] }).collect();
    exposures.sort_by_cached_key(|exposure| exposure.left.log_ns);
    exposures
}

/// The right camera's baseline and images.
pub(super) struct RightCamera {
    pub baseline_m: f64,
    exposures: Vec<Exposure>,
}

impl RightCamera {
    /// The partner of one of [`InfraredPair::left_images`]. It is found by arrival and location,
    /// since the left image's stamp may have been corrected.
    pub fn partner_of(&self, left: &ImageEntry) -> &ImageEntry {
        let start = self.exposures.partition_point(|exposure| exposure.left.log_ns < left.log_ns);
        let exposure = self.exposures[start..].iter().find(|exposure| {
            exposure.left.file == left.file && exposure.left.location == left.location
        });
        &exposure.expect("only left images with a partner are frames").right
    }
}
