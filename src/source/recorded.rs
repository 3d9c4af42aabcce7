//! An opened recording of any format: frames that can be decoded in any order, and other streams.

use super::{PendingFrame, Raw, Source, SourceError, SourceInfo, StreamInfo, StreamKind};
use crate::geometry::{ImuCalibration, ImuSample, OdometrySample, Stamp};
use crate::image::RgbdImage;
use std::collections::VecDeque;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

type Decode = dyn Fn(usize) -> Result<RgbdImage, SourceError> + Send + Sync;
/// An infrared image that is yet to be decoded.
pub type PendingInfrared = (Stamp, Box<dyn FnOnce() -> Result<Raw, SourceError> + Send>);

pub struct Recorded {
    pub info: SourceInfo,
    /// Sorted by stamp.
    pub infrared: VecDeque<PendingInfrared>,
    /// Sorted by stamp.
    pub odometry: VecDeque<OdometrySample>,
    /// Whether its device wrote the calibration, which then needs no check against the images.
    pub is_calibrated_by_device: bool,
    stamps: Vec<Stamp>,
    decode: Arc<Decode>,
    imu: VecDeque<ImuSample>,
    next_position: usize,
    opened_at: SystemTime,
}

impl Recorded {
    /// `stamps` increase strictly, and `decode` takes a position among them.
    pub fn new(
        info: SourceInfo,
        stamps: Vec<Stamp>,
        decode: impl Fn(usize) -> Result<RgbdImage, SourceError> + Send + Sync + 'static,
    ) -> Self {
        Self {
            info: SourceInfo { frames: Some(stamps.len()), ..info },
            infrared: VecDeque::new(),
            odometry: VecDeque::new(),
            is_calibrated_by_device: false,
            stamps,
            decode: Arc::new(decode),
            imu: VecDeque::new(),
            next_position: 0,
            opened_at: SystemTime::now(),
        }
    }

    /// Gives it an IMU, unless there are no `samples`. They may come in any order.
    pub fn set_imu(&mut self, calibration: ImuCalibration, mut samples: Vec<ImuSample>) {
        samples.retain(|sample| sample.gyro_rad_per_s.or(sample.accel_m_per_s2).is_some());
        samples.sort_by_cached_key(|sample| sample.stamp);
        self.info.imu = (!samples.is_empty()).then_some(calibration);
        self.imu = samples.into();
    }

    /// As [`Self::set_imu`], and lists it among the streams. If it could not be read, that is only
    /// a warning, since the images are of use without it.
    pub fn add_imu_stream(&mut self, read: Result<(ImuCalibration, Vec<ImuSample>), SourceError>) {
        match read {
            Ok((calibration, samples)) => self.set_imu(calibration, samples),
            Err(error) => self.info.warnings.push(format!("the IMU is left out: {error}")),
        }
        if self.info.imu.is_some() {
            let with_gyro = self.imu.iter().filter(|sample| sample.gyro_rad_per_s.is_some());
            let stream = StreamInfo::new("imu", StreamKind::Imu);
            self.info.streams.push(stream.with_stamps(with_gyro.map(|sample| sample.stamp)));
        }
    }

    /// Decodes up to `count` frames that are spread over the recording, from its first on.
    pub fn samples(&self, count: usize) -> Vec<RgbdImage> {
        let step = self.stamps.len().div_ceil(count).max(1);
        (0..self.stamps.len()).step_by(step).filter_map(|at| (self.decode)(at).ok()).collect()
    }
}

/// The first of `count` frames that decodes, and its position. If none does, the error is the first's.
pub fn first_readable<T>(
    count: usize,
    decode: impl Fn(usize) -> Result<T, SourceError>,
) -> Result<(usize, T), SourceError> {
    let later = |error| (1..count).find_map(|at| Some((at, decode(at).ok()?))).ok_or(error);
    let found = decode(0).map(|first| (0, first)).or_else(later);
    found.map_err(|error| SourceError::NoReadableFrame(Box::new(error)))
}

impl Source for Recorded {
    fn info(&self) -> &SourceInfo {
        &self.info
    }

    fn next_frame(&mut self) -> Option<PendingFrame> {
        let position = self.next_position;
        let stamp = *self.stamps.get(position)?;
        self.next_position += 1;
        let decode = self.decode.clone();
        let opened_at = self.opened_at;
        Some(PendingFrame::stored(position, stamp, move || {
            decode(position).map_err(|error| unless_changed(error, opened_at))
        }))
    }

    fn take_imu(&mut self, until: Stamp) -> Vec<ImuSample> {
        let count = self.imu.partition_point(|sample| sample.stamp <= until);
        self.imu.drain(..count).collect()
    }

    fn take_odometry(&mut self, until: Stamp) -> Vec<OdometrySample> {
        let count = self.odometry.partition_point(|sample| sample.stamp <= until);
        self.odometry.drain(..count).collect()
    }

    fn take_infrared(&mut self, until: Stamp) -> Option<Result<Raw, SourceError>> {
        self.infrared.front().filter(|(stamp, _)| *stamp <= until)?;
        let (_, decode) = self.infrared.pop_front()?;
        Some(decode().map_err(|error| unless_changed(error, self.opened_at)))
    }
}

/// Tells a file that went or changed under the reader from one that was damaged all along.
fn unless_changed(error: SourceError, opened_at: SystemTime) -> SourceError {
    let path = match &error {
        SourceError::Image(image) => &image.path,
        SourceError::Open { path, .. }
        | SourceError::Bag { path, .. }
        | SourceError::Sens { path, .. }
        | SourceError::Video { path, .. } => path,
        _ => return error,
    };
    let has_changed = |path: &Path| match path.metadata().and_then(|found| found.modified()) {
        // A time in the future is that of another machine's clock.
        Ok(modified) => opened_at <= modified && modified <= SystemTime::now(),
        Err(error) => error.kind() == std::io::ErrorKind::NotFound,
    };
    // A bag may be a folder of parts.
    let mut parts = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
    if has_changed(path) || parts.any(|part| part.is_file() && has_changed(&part)) {
        return SourceError::Changed(path.clone());
    }
    error
}
