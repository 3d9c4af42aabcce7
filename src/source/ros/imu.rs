//! Chooses a bag's IMU, and puts the samples of other streams on the frames' clock.

use super::calibration::imu_extrinsics;
use super::index::BagIndex;
use super::pairing::ImagePair;
use super::topic::Topic;
use crate::geometry::{ImuCalibration, ImuNoise, ImuSample, Stamp};
use crate::source::StreamKind;
use crate::source::sdk::SLACK_NS;
use std::collections::HashMap;

/// How the stamps of the colour images were corrected, so that other streams can follow.
pub(super) struct FrameClock {
    /// For each frame, in order of arrival: the time of that, its stamp, and the correction in it.
    frames: Vec<[i64; 3]>,
}

impl FrameClock {
    /// There is at least one of `pairs`.
    pub fn new(colour: &Topic, pairs: &[ImagePair]) -> Self {
        let stated: HashMap<_, _> =
            colour.images.iter().map(|image| (image.log_ns, image.stamp_ns)).collect();
        let frame = |pair: &ImagePair| {
            let (log_ns, stamp_ns) = (pair.colour.log_ns, pair.colour.stamp_ns);
            [
                log_ns,
                stamp_ns,
                stamp_ns.saturating_sub(stated.get(&log_ns).copied().unwrap_or(stamp_ns)),
            ]
        };
        let mut frames: Vec<_> = pairs.iter().map(frame).collect();
        frames.sort_unstable();
        Self { frames }
    }

    /// The corrected stamp of a sample that arrived at `log_ns`. If its own stamp is on another
    /// clock, the error has the one that its arrival implies.
    pub fn correct(&self, stamp_ns: i64, log_ns: i64) -> Result<Stamp, Stamp> {
        let after = self.frames.partition_point(|frame| frame[0] < log_ns);
        // The clock may have stepped between the frames on either side.
        let around = &self.frames[after.saturating_sub(1)..(after + 1).min(self.frames.len())];
        let [arrived_ns, taken_ns, _] = around[0];
        let by_arrival_ns = taken_ns.saturating_add(log_ns.saturating_sub(arrived_ns));
        let candidates = around.iter().map(|frame| stamp_ns.saturating_add(frame[2]));
        let nearest = candidates.min_by_key(|ns| ns.abs_diff(by_arrival_ns));
        let plausible = nearest.filter(|ns| ns.abs_diff(by_arrival_ns) < SLACK_NS as u64);
        plausible.map(Stamp::from_nanos).ok_or(Stamp::from_nanos(by_arrival_ns))
    }
}

/// The IMU whose name is nearest to the camera's. One topic with both sensors comes before two.
pub(super) fn read(
    index: &BagIndex,
    colour: &Topic,
    clock: &FrameClock,
    warnings: &mut Vec<String>,
) -> (ImuCalibration, Vec<ImuSample>) {
    let nearest = |kinds: &[StreamKind]| {
        let topics =
            index.topics.iter().filter(|t| !t.imu.is_empty() && kinds.contains(&t.stream_kind()));
        topics.max_by_key(|t| {
            (t.shared_name_parts(colour), t.stream_kind() == StreamKind::Imu, &t.name)
        })
    };
    let Some(main) =
        nearest(&[StreamKind::Imu, StreamKind::Gyro]).or_else(|| nearest(&[StreamKind::Accel]))
    else {
        return Default::default();
    };
    let accel =
        if main.stream_kind() == StreamKind::Gyro { nearest(&[StreamKind::Accel]) } else { None };
    let mut is_on_other_clock = false;
    let samples =
        [main].into_iter().chain(accel).flat_map(|topic| &topic.imu).map(|&(log_ns, sample)| {
            let stamp = clock.correct(sample.stamp.nanos, log_ns);
            is_on_other_clock |= stamp.is_err();
            ImuSample { stamp: stamp.unwrap_or_else(|by_arrival| by_arrival), ..sample }
        });
    let samples = samples.collect();
    if is_on_other_clock {
        let name = &main.name;
        warnings
            .push(format!("{name} is not on the images' clock, so its times of arrival are used"));
    }
    let noise = ImuNoise::from_named(|key| main.metadata.get(key)?.parse().ok());
    (ImuCalibration { colour_from_imu: imu_extrinsics(index, colour, main), noise }, samples)
}
