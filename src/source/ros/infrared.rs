//! A RealSense's infrared pair, in place of its depth.

use super::calibration::Statements;
use super::catalogue::{Catalogue, Shot, Topic};
use super::topics::{Topics, role};
use crate::eval::associate;
use crate::geometry::Stamp;
use crate::source::BagFault;
use crate::source::StreamKind;

/// What tells the left camera's topic from the right one's, for the SDK and for its ROS driver.
const SIDES: [[&str; 2]; 2] = [["/Infrared_1/", "/Infrared_2/"], ["/infra1/", "/infra2/"]];
/// Both images are exposed together. This is under half a period at 300 Hz.
const MAX_SKEW_S: f64 = 0.0015;

/// The two topics, and the images that they took together.
pub(super) struct Infrared<'a> {
    pub topics: [&'a Topic; 2],
    /// By the left one's time of arrival.
    shots: Vec<[Shot; 2]>,
}

impl<'a> Infrared<'a> {
    /// The pair, if it was asked for or if there is no depth.
    pub fn choose(
        catalogue: &'a Catalogue,
        given: &Topics,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Self>, BagFault> {
        if !given.stereo && (given.depth.is_some() || has(catalogue, StreamKind::Depth)) {
            return Ok(None);
        }
        let named = given.depth.as_deref().unwrap_or_default().trim_matches('/');
        let pairs = catalogue.topics.iter().filter(|left| left.name[1..].starts_with(named));
        let pairs = pairs.filter_map(|left| {
            let [own, other] = SIDES.into_iter().find(|[own, _]| left.name.contains(own))?;
            Some([left, catalogue.named(&left.name.replace(own, other))?])
        });
        let pairs = pairs.filter(|pair| pair.iter().all(|topic| !topic.shots.is_empty()));
        let Some(topics) = pairs.min_by_key(|[left, _]| &left.name) else {
            return if given.stereo { Err(BagFault::NoInfraredPair) } else { Ok(None) };
        };
        let [left, right] = topics.map(|topic| {
            let mut shots = topic.shots.clone();
            shots.sort_by_key(|shot| shot.stamp_ns);
            shots
        });
        let stamp = |shot: &Shot| Stamp::from_nanos(shot.stamp_ns);
        let together = associate(left.iter().map(stamp), right.iter().map(stamp), MAX_SKEW_S);
        let mut shots: Vec<_> = together.into_iter().map(|(l, r)| [left[l], right[r]]).collect();
        shots.sort_by_key(|[left, _]| left.log_ns);
        let pair = Self { topics, shots };
        match left.len() + right.len() - 2 * pair.shots.len() {
            _ if pair.shots.is_empty() => {
                return Err(pair.unfit("no two of their images were taken together"));
            }
            0 => {}
            lone => warnings.push(format!("{lone} infrared image(s) lack the other of their pair")),
        }
        Ok(Some(pair))
    }

    /// The left camera stands for depth, and for colour too if there is none.
    pub fn in_place_of_depth(&self, catalogue: &Catalogue, given: &Topics) -> Topics {
        let left = Some(self.topics[0].name.clone());
        let grey = left.clone().filter(|_| !has(catalogue, StreamKind::Colour));
        Topics { colour: given.colour.clone().or(grey), depth: left, stereo: true }
    }

    /// The left images that have a right one.
    pub fn left_shots(&self) -> Vec<Shot> {
        self.shots.iter().map(|[left, _]| *left).collect()
    }

    /// `stated` takes the right camera for colour and the left one for depth.
    pub fn into_right(self, stated: &Statements) -> Result<RightCamera, BagFault> {
        let lenses = stated.depth.as_ref().ok().zip(stated.colour.as_ref().ok());
        if lenses.is_some_and(|(left, right)| !left.is_rectified_with(right)) {
            return Err(self.unfit("they are not rectified; record them as Y8"));
        }
        let placed =
            stated.colour_from_depth.as_ref().map(|(pose, _)| pose.translation.vector.norm());
        // Some drivers give both cameras one frame, so the projection comes first.
        let projected = stated.colour.as_ref().ok().map(|right| right.baseline_m);
        match projected.into_iter().chain(placed).find(|metres| (1e-4..1e3).contains(metres)) {
            Some(baseline_m) => Ok(RightCamera { baseline_m, shots: self.shots }),
            None => {
                Err(self.unfit("their baseline is not stated; record the right one's camera_info"))
            }
        }
    }

    fn unfit(&self, cause: &str) -> BagFault {
        let [left, right] = self.topics.map(|topic| topic.name.clone());
        BagFault::UnfitInfraredPair { left, right, cause: cause.into() }
    }
}

fn has(catalogue: &Catalogue, kind: StreamKind) -> bool {
    catalogue.topics.iter().any(|topic| !topic.shots.is_empty() && role(topic) == kind)
}

/// Where the right camera and its images are.
pub(super) struct RightCamera {
    pub baseline_m: f64,
    shots: Vec<[Shot; 2]>,
}

impl RightCamera {
    /// The image that goes with one of [`Infrared::left_shots`], whose stamp may have been mended.
    pub fn shot(&self, left: &Shot) -> &Shot {
        let later = &self.shots[self.shots.partition_point(|[own, _]| own.log_ns < left.log_ns)..];
        let pair = later.iter().find(|[own, _]| (own.file, own.place) == (left.file, left.place));
        &pair.expect("only left images with a partner are frames")[1]
    }
}
