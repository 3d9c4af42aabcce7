//! The library's tracker, for any number of Python's threads.

use crate::arrays::{Object, Pixels, PoseArgument, matrix};
use crate::dense::Volume;
use crate::errors::{failure, invalid, of_pipeline};
use crate::frame::Images;
use crate::reports::{self, Report};
use crate::setup::{Backend, CalibrationArgument, Settings};
use bundleflow::geometry::OdometryCalibration;
use bundleflow::{
    Calibration, ImuCalibration, ImuSample, LiveVolume, OdometrySample, Options, PushError,
    SavedMap, Size, Stamp, World,
};
use numpy::PyReadonlyArrayDyn;
use parking_lot::Mutex;
use pyo3::prelude::*;
use pythonize::depythonize;
use std::path::PathBuf;
use std::time::Duration;

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct OptionsArgument<'py> {
    realtime: bool,
    masks: bool,
    dense: bool,
    level: bool,
    map: Option<PathBuf>,
    localize_only: bool,
    start_near: Option<PoseArgument>,
    save_map: Option<PathBuf>,
    ignore: Option<PyReadonlyArrayDyn<'py, bool>>,
    base_from_camera: Option<PoseArgument>,
    wheels_from_camera: Option<PoseArgument>,
    /// Its extrinsics and its noise.
    imu: Option<(Option<PoseArgument>, Object<'py>)>,
}

impl OptionsArgument<'_> {
    fn options(self, py: Python<'_>) -> PyResult<Options> {
        let pose = |given: Option<PoseArgument>| given.map(|own| own.0);
        let mut options = Options::default();
        options.realtime = self.realtime;
        options.masks = self.masks;
        options.dense = self.dense.then(LiveVolume::default);
        options.world = if self.level { World::Level } else { World::Camera };
        options.map = py.detach(|| self.map.map(SavedMap::open).transpose()).map_err(failure)?;
        options.localize_only = self.localize_only;
        options.start_near = pose(self.start_near);
        options.save_map = self.save_map;
        options.ignore =
            self.ignore.map(|own| Pixels::of(&own)?.mapped(|pixel| pixel)).transpose()?;
        options.base_from_camera = pose(self.base_from_camera);
        options.odometry = Some(OdometryCalibration::new(pose(self.wheels_from_camera)));
        if let Some((colour_from_imu, noise)) = self.imu {
            let mut imu = ImuCalibration::new(pose(colour_from_imu));
            imu.noise = depythonize(&noise).map_err(invalid)?;
            options.imu = Some(imu);
        }
        Ok(options)
    }
}

#[pyclass(frozen)]
pub struct Tracker {
    /// It is only locked without the GIL. It is `None` once it has finished.
    inner: Mutex<Option<bundleflow::Tracker>>,
    calibration: Calibration,
    size: Size,
    dense: Option<LiveVolume>,
}

impl Drop for Tracker {
    fn drop(&mut self) {
        // The last solve may take seconds.
        if let Some(tracker) = self.inner.get_mut().take() {
            Python::try_attach(|py| py.detach(|| drop(tracker)));
        }
    }
}

fn finished() -> PyErr {
    failure("the tracker has finished; start another")
}

fn refused(error: PushError) -> PyErr {
    if error == PushError::Stopped { failure(error) } else { invalid(error) }
}

impl Tracker {
    fn with<R: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut bundleflow::Tracker) -> R + Send,
    ) -> PyResult<R> {
        py.detach(|| self.inner.lock().as_mut().map(work)).ok_or_else(finished)
    }
}

#[pymethods]
impl Tracker {
    #[new]
    fn new(
        py: Python<'_>,
        calibration: CalibrationArgument,
        size: [usize; 2],
        backend: &Backend,
        settings: &Settings,
        options: OptionsArgument<'_>,
    ) -> PyResult<Self> {
        let (calibration, size) = (calibration.0, Size::new(size[0], size[1]));
        let options = options.options(py)?;
        let dense = options.dense.clone();
        let start =
            || bundleflow::Tracker::start(calibration, size, &backend.0, &settings.0, options);
        let tracker = py.detach(start).map_err(of_pipeline)?;
        Ok(Self { inner: Mutex::new(Some(tracker)), calibration, size, dense })
    }

    fn track(&self, py: Python<'_>, stamp_ns: i64, images: Images<'_>) -> PyResult<Report> {
        let stamp = Stamp::from_nanos(stamp_ns);
        let report =
            if let Some((colour, depth, delay_s)) = images.plain(&self.calibration, self.size) {
                self.with(py, |own| own.track_copy(stamp, colour, depth, delay_s))?
            } else {
                let image = images.copied(py, &self.calibration, self.size)?;
                self.with(py, |own| own.track(stamp, image))?
            };
        report.map(Report::from).map_err(refused)
    }

    /// Tracks arrays that need no checks or changes in Python, which take longer than their copy does.
    /// Any others give `None`.
    fn track_if_plain(
        &self,
        py: Python<'_>,
        stamp_ns: i64,
        rgb: &Object<'_>,
        depth: &Object<'_>,
    ) -> PyResult<Option<Report>> {
        let Some(images) = Images::if_packed(rgb, depth) else { return Ok(None) };
        let is_plain = images.plain(&self.calibration, self.size).is_some();
        is_plain.then(|| self.track(py, stamp_ns, images)).transpose()
    }

    fn push(&self, py: Python<'_>, stamp_ns: i64, images: Images<'_>) -> PyResult<()> {
        let image = images.copied(py, &self.calibration, self.size)?;
        self.with(py, |own| own.push(Stamp::from_nanos(stamp_ns), image))?.map_err(refused)
    }

    fn push_imu(
        &self,
        py: Python<'_>,
        stamp_ns: i64,
        gyro: Option<[f64; 3]>,
        accel: Option<[f64; 3]>,
    ) -> PyResult<()> {
        self.with(py, |own| own.push_imu(ImuSample::new(Stamp::from_nanos(stamp_ns), gyro, accel)))
    }

    fn push_odometry(&self, py: Python<'_>, stamp_ns: i64, pose: PoseArgument) -> PyResult<()> {
        self.with(py, |own| {
            own.push_odometry(OdometrySample::new(Stamp::from_nanos(stamp_ns), pose.0))
        })
    }

    fn latest_odometry<'py>(&self, py: Python<'py>) -> PyResult<Option<(i64, Object<'py>)>> {
        let latest = self.with(py, |own| own.latest_odometry())?;
        latest.map(|(stamp, pose)| Ok((stamp.nanos, matrix(py, &pose)?))).transpose()
    }

    fn poll(&self, py: Python<'_>, timeout_s: f64) -> PyResult<Option<Report>> {
        let timeout = Duration::try_from_secs_f64(timeout_s).map_err(invalid)?;
        let wait = self.with(py, |own| own.report_waiter())?;
        py.detach(|| wait(timeout));
        match self.with(py, |own| (own.has_stopped(), own.poll()))? {
            (true, None) => Err(refused(PushError::Stopped)),
            (_, report) => Ok(report.map(Report::from)),
        }
    }

    fn wait(&self, py: Python<'_>) -> PyResult<Option<Report>> {
        self.with(py, |own| own.wait().map(Report::from))
    }

    fn missed_reports(&self, py: Python<'_>) -> PyResult<usize> {
        self.with(py, |own| own.missed_reports())
    }

    fn volume(&self, py: Python<'_>) -> PyResult<Volume> {
        let dense =
            self.dense.as_ref().ok_or_else(|| failure("start the tracker with dense=True"))?;
        Ok(Volume(py.detach(|| dense.now())))
    }

    fn save_map(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        self.with(py, |own| own.save_map(path))?.map_err(of_pipeline)
    }

    fn reset<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        reports::outcome(py, self.with(py, |own| own.reset())?)
    }

    fn finish<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let outcome = py.detach(|| self.inner.lock().take().map(bundleflow::Tracker::finish));
        reports::outcome(py, outcome.ok_or_else(finished)?)
    }
}
