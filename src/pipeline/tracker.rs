//! The way into the library: tracking frames from a camera of the caller's own.

use super::error::PipelineError;
use super::options::Options;
use super::outcome::Outcome;
use super::report::FrameReport;
use super::runtime::{PushedRun, RunSpec, image_to_come};
use super::settings::{CaptureSettings, Settings};
use crate::estimator::{ImuStream, MAX_OFFSET_S};
use crate::geometry::{Calibration, ImuSample, OdometrySample, Pose, Size, Stamp};
use crate::image::{Image, RgbdImage};
use crate::source::PendingFrame;
use crate::tracking::Samples;
use crate::vision::Backend;
use crate::vision::backend::on_device;
use crate::vision::device::Device;
use bytemuck::{cast_slice, cast_slice_mut};
use std::fmt;
use std::path::Path;
use std::time::Duration;

/// Why a frame was not taken. Unless tracking has stopped, the next one may be.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum PushError {
    /// Its images are not of the sizes that the tracker was started for.
    #[error("{0}; start another tracker for another size")]
    Size(String),
    /// Its stamp, the first value, is not after that of the frame before, the second.
    #[error("the stamp {0} s is not after {1} s; push frames in the order of their stamps")]
    Stamp(Stamp, Stamp),
    /// A stage has failed.
    #[error("tracking has stopped; `finish` gives the cause and the results so far")]
    Stopped,
}

/// Tracks an RGB-D camera and maps what it sees.
///
/// ```
/// use bundleflow::{Backend, Options, Settings, Size, Tracker};
///
/// // A generated room stands in for your camera.
/// let camera = bundleflow::synth::Scene::room().with_size(Size::new(320, 240));
/// let mut tracker = Tracker::start(
///     camera.calibration(),
///     camera.size(),
///     &Backend::cpu(),
///     &Settings::default(),
///     Options::default(),
/// )?;
/// for frame in 0..5 {
///     let report = tracker.track(camera.stamp(frame), camera.render(frame))?;
///     match report.tracking.estimate() {
///         Some(estimate) => println!("{}", estimate.world_from_camera),
///         None => println!("{}", report.tracking.reason().unwrap_or_default()),
///     }
/// }
/// assert_eq!(tracker.finish().segments[0].trajectory.poses().len(), 5);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
///
/// [`track`](Self::track) gives the lowest latency. For the highest rate, [`push`](Self::push) frames
/// and [`poll`](Self::poll) for their reports, so that the stages overlap. Either way the poses are
/// those of a replay of the same frames. With [`Options::realtime`] a push never waits for tracking,
/// and a frame that there is no time for is reported as dropped.
pub struct Tracker {
    spec: RunSpec,
    /// It is `None` only if a reset could not start the next run.
    run: Option<PushedRun>,
    /// Why it could not.
    restart_failure: Option<PipelineError>,
    last_stamp: Option<Stamp>,
    pushed: usize,
    /// What has been pushed since the last frame.
    samples: Samples,
    /// The IMU's latest readings, for poses between frames.
    imu: ImuStream,
}

impl Tracker {
    /// A frame is fused with the readings up to this long after its stamp, since an IMU's clock may be
    /// ahead. For the poses of a replay, push them that far before the frame.
    pub const SAMPLE_LEAD_S: f64 = MAX_OFFSET_S;

    /// Starts tracking a camera whose colour images are of `size`. The settings' choice of frames
    /// does not apply.
    pub fn start(
        calibration: Calibration,
        size: Size,
        backend: &Backend,
        settings: &Settings,
        options: Options,
    ) -> Result<Self, PipelineError> {
        let settings = Settings { capture: CaptureSettings::default(), ..settings.clone() };
        let spec = RunSpec { calibration, size, backend: backend.clone(), settings, options };
        let run = PushedRun::start(spec.clone())?;
        Ok(Self {
            spec,
            run: Some(run),
            restart_failure: None,
            last_stamp: None,
            pushed: 0,
            samples: Samples::default(),
            imu: ImuStream::default(),
        })
    }

    /// Tracks a frame whose colour was taken at `stamp`, and returns its report.
    ///
    /// The reports of frames that were pushed before it are left for [`Self::poll`].
    pub fn track(&mut self, stamp: Stamp, image: RgbdImage) -> Result<FrameReport, PushError> {
        self.push(stamp, image)?;
        self.newest_report()
    }

    /// As [`Self::track`], for pixels that stay the caller's, such as a driver's buffers. They are by
    /// rows from the top, and the depth was taken `depth_delay_s` after the colour.
    ///
    /// This is quicker than making an image of them: with a GPU, several cores copy them into memory
    /// that is used again, while the stages wake.
    pub fn track_copy(
        &mut self,
        stamp: Stamp,
        colour: &[[u8; 3]],
        depth: &[u16],
        depth_delay_s: f64,
    ) -> Result<FrameReport, PushError> {
        let sizes = [self.spec.size, self.spec.calibration.depth_size(self.spec.size)];
        for (part, len, size) in
            [("colour", colour.len(), sizes[0]), ("depth", depth.len(), sizes[1])]
        {
            if len != size.area() {
                return Err(PushError::Size(format!(
                    "{part} has {len} pixels where {size} is expected"
                )));
            }
        }
        let (on_copied, copied) = image_to_come();
        self.push_pending(PendingFrame::imminent(self.pushed, stamp, copied))?;
        let spent = self.run.as_ref().and_then(PushedRun::spent_image).map(RgbdImage::into_images);
        let (mut own_colour, mut own_depth) =
            spent.unwrap_or_else(|| (Image::filled(sizes[0], [0; 3]), Image::filled(sizes[1], 0)));
        on_device!(self.spec.backend, device => device.copy_all([
            (own_colour.pixels_mut().as_flattened_mut(), colour.as_flattened()),
            (cast_slice_mut(own_depth.pixels_mut()), cast_slice(depth)),
        ]));
        on_copied(RgbdImage::unregistered(own_colour, own_depth).with_depth_delay_s(depth_delay_s));
        self.newest_report()
    }

    /// Hands over a frame whose colour was taken at `stamp`, and waits only while the pipeline is
    /// full. The position in its report is the number of frames before it.
    pub fn push(&mut self, stamp: Stamp, image: RgbdImage) -> Result<(), PushError> {
        image.check_sizes(self.spec.size, &self.spec.calibration).map_err(PushError::Size)?;
        self.push_pending(PendingFrame::new(self.pushed, stamp, || Ok(image)))
    }

    fn push_pending(&mut self, frame: PendingFrame) -> Result<(), PushError> {
        let stamp = frame.stamp;
        if let Some(last) = self.last_stamp
            && last >= stamp
        {
            return Err(PushError::Stamp(stamp, last));
        }
        let samples = std::mem::take(&mut self.samples);
        if !self.run.as_ref().is_some_and(|run| run.push(frame, samples)) {
            return Err(PushError::Stopped);
        }
        self.last_stamp = Some(stamp);
        self.pushed += 1;
        Ok(())
    }

    /// Hands over a reading of the IMU, and never waits. [`Options::imu`] says how that is mounted.
    ///
    /// Push each sensor's readings in the order of their stamps, as they arrive. A frame is fused with
    /// those that were pushed before it, so they should reach its stamp.
    pub fn push_imu(&mut self, sample: ImuSample) {
        // One wild stamp must not make all later ones look old.
        if self.imu.newest().is_some_and(|newest| newest.seconds_since(sample.stamp) > 1.0) {
            self.imu = ImuStream::default();
        }
        self.imu.extend(&[sample]);
        self.imu.forget_old(sample.stamp);
        self.samples.imu.push(sample);
        self.samples.bound();
    }

    /// Likewise hands over a sample of the robot's own odometry. It is of the base that
    /// [`Options::base_from_camera`] names.
    pub fn push_odometry(&mut self, sample: OdometrySample) {
        self.samples.odometry.push(sample);
        self.samples.bound();
    }

    /// `odometry_from_base` at the newest reading of the IMU: that of the latest tracked frame, carried
    /// on by the readings since. It never waits, so it can be asked after each [`Self::push_imu`].
    ///
    /// There is none while the IMU is not being fused, or if no reading is later than that frame.
    pub fn latest_odometry(&self) -> Option<(Stamp, Pose)> {
        self.run.as_ref()?.extrapolator()?.latest(&self.imu)
    }

    /// The next report of a pushed frame, if it is ready.
    ///
    /// Reports are kept until they are taken, up to 256 MiB of them, which is most of an hour at
    /// 30 Hz without masks. Past that the oldest are dropped, and [`Self::missed_reports`] counts them.
    pub fn poll(&mut self) -> Option<FrameReport> {
        self.run.as_ref()?.reports().take_oldest()
    }

    /// Waits for the next report. There is none if every frame has had its own, or a stage failed.
    pub fn wait(&mut self) -> Option<FrameReport> {
        self.run.as_ref()?.reports().wait_for_any(self.pushed);
        self.poll()
    }

    /// A function that waits up to a time for a report that [`Self::poll`] can take, or for the run to
    /// end. It does not borrow the tracker, so one thread can wait while another pushes.
    pub fn report_waiter(&self) -> impl Fn(Duration) + Send + Sync + use<> {
        let reports = self.run.as_ref().map(|run| run.reports().clone());
        move |timeout| reports.iter().for_each(|own| own.wait_a_while(timeout))
    }

    /// Whether a stage has failed. [`Self::finish`] and [`Self::reset`] then give the cause.
    pub fn has_stopped(&self) -> bool {
        self.run.as_ref().is_none_or(|run| run.reports().is_closed())
    }

    /// How many reports were dropped because too many had not been taken.
    pub fn missed_reports(&self) -> usize {
        self.run.as_ref().map_or(0, |run| run.reports().dropped())
    }

    /// Writes the map to `path`, once the frames that are under way have been tracked. It replaces
    /// any file that is there, but may not be that of [`Options::map`].
    ///
    /// Tracking then goes on as if nothing had been saved, whether or not writing failed. The file
    /// has the keyframes' present poses; only [`Options::save_map`] gets those of the last solve.
    pub fn save_map(&mut self, path: impl AsRef<Path>) -> Result<(), PipelineError> {
        self.idle_run().ok_or(PipelineError::Stopped)?.save_map(path.as_ref())
    }

    /// Ends the run as [`Self::finish`] does, returns its results, and begins another with the same
    /// camera, settings and options. It also brings back a tracker that has stopped.
    ///
    /// The next frame is the first again: it may have any stamp, and starts a new map, or starts in
    /// [`Options::map`]. The new run's map replaces the file of [`Options::save_map`].
    ///
    /// If the new run cannot start, the tracker is stopped, as when a stage fails.
    pub fn reset(&mut self) -> Outcome {
        let outcome = self.end();
        self.last_stamp = None;
        self.pushed = 0;
        self.samples = Samples::default();
        self.imu = ImuStream::default();
        match PushedRun::start(self.spec.clone()) {
            Ok(run) => self.run = Some(run),
            Err(failure) => self.restart_failure = Some(failure),
        }
        outcome
    }

    /// Tracks the frames that are under way, optimises the whole map, and saves it if the options
    /// ask for that. Reports that were not taken are lost, so [`Self::wait`] for those first.
    ///
    /// Dropping the tracker does the same, but tells of no failure.
    pub fn finish(mut self) -> Outcome {
        self.end()
    }

    /// The run, once it has reported every frame. It is `None` if the run stopped first.
    fn idle_run(&self) -> Option<&PushedRun> {
        self.run.as_ref().filter(|run| run.reports().wait_for_all(self.pushed))
    }

    fn newest_report(&self) -> Result<FrameReport, PushError> {
        self.idle_run().and_then(|run| run.reports().take_newest()).ok_or(PushError::Stopped)
    }

    fn end(&mut self) -> Outcome {
        match self.run.take() {
            Some(run) => run.finish(),
            None => Outcome {
                failure: self.restart_failure.take(),
                stopped: true,
                ..Outcome::default()
            },
        }
    }
}

impl Drop for Tracker {
    fn drop(&mut self) {
        self.end();
    }
}

impl fmt::Debug for Tracker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tracker")
            .field("size", &self.spec.size)
            .field("backend", &self.spec.backend)
            .field("pushed", &self.pushed)
            .finish_non_exhaustive()
    }
}
