//! Recordings, the generated room and the camera.

use crate::arrays::{Object, channels, dict, numbers_of, plane};
use crate::errors::{failure, in_python, invalid, of_source};
use crate::log;
use crate::setup::{CalibrationArgument, Settings};
use bundleflow::source::camera::{self, Event, Request};
use bundleflow::source::{self, CalibrationOverride, CameraModel, Generated, SourceError, Topics};
use bundleflow::synth::{Imu, Scene};
use bundleflow::{ImuSample, Intrinsics, OdometrySample, RgbdImage, Size, Stamp, Tracker};
use parking_lot::Mutex;
use pyo3::exceptions::PyStopIteration;
use pyo3::prelude::*;
use pythonize::pythonize;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// Python sees a signal at least this often while a camera is silent.
const PATIENCE: Duration = Duration::from_millis(100);

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct Overrides {
    intrinsics: Option<[f64; 4]>,
    depth_scale: Option<f64>,
    calibration: Option<CalibrationArgument>,
    camera: Option<String>,
}

impl Overrides {
    fn over(self, settings: &bundleflow::Settings) -> PyResult<CalibrationOverride> {
        let model = |name: String| {
            let names = Vec::from_iter(CameraModel::names()).join(", ");
            CameraModel::named(&name)
                .ok_or(invalid(format!("`{name}` is not one of the cameras {names}")))
        };
        Ok(CalibrationOverride::NONE
            .with_intrinsics(
                self.intrinsics.map(|[fx, fy, cx, cy]| Intrinsics::pinhole(fx, fy, cx, cy)),
            )
            .with_depth_units_per_metre(self.depth_scale)
            .with_calibration(self.calibration.map(|own| own.0).or(settings.calibration))
            .with_camera(self.camera.map(model).transpose()?)
            .with_max_depth_m(Some(settings.depth.max_m.into())))
    }
}

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct CameraArgument {
    serial: Option<String>,
    size: Option<[usize; 2]>,
    rate_hz: Option<u32>,
    imu: bool,
    emitter: bool,
    stereo: bool,
    bag: Option<PathBuf>,
}

struct Frame {
    stamp: Stamp,
    image: RgbdImage,
    imu: Vec<ImuSample>,
    odometry: Vec<OdometrySample>,
}

/// It is only locked without the GIL, and is `None` once it is closed.
#[pyclass(frozen)]
pub struct Source(Mutex<Option<Box<dyn source::Source>>>, source::SourceInfo);

impl Source {
    fn of(source: Box<dyn source::Source>) -> Self {
        let info = source.info().clone();
        Self(Mutex::new(Some(source)), info)
    }

    /// Gives no position if there is no frame yet, and no frame if that was not read.
    fn read(&self, first: usize) -> PyResult<(Option<usize>, Option<Frame>)> {
        let mut guard = self.0.lock();
        let source = guard.as_mut().ok_or_else(|| PyStopIteration::new_err(()))?;
        if !source.wait(PATIENCE) {
            return Ok((None, None));
        }
        let frame = source.next_frame().ok_or_else(|| PyStopIteration::new_err(()))?;
        let (position, stamp) = (frame.position, frame.stamp);
        let image = match (position >= first).then(|| frame.decode()) {
            Some(Ok(image)) => image,
            Some(Err(gone @ SourceError::Changed(_))) => return Err(failure(gone)),
            Some(Err(error)) => {
                log::warn(format!("frame {position} is skipped: {error}"));
                return Ok((Some(position), None));
            }
            None => return Ok((Some(position), None)),
        };
        let until =
            Stamp::from_nanos(stamp.nanos.saturating_add((Tracker::SAMPLE_LEAD_S * 1e9) as i64));
        let (imu, odometry) = (source.take_imu(until), source.take_odometry(until));
        Ok((Some(position), Some(Frame { stamp, image, imu, odometry })))
    }
}

#[pymethods]
impl Source {
    #[staticmethod]
    fn open(
        py: Python<'_>,
        path: PathBuf,
        overrides: Overrides,
        settings: &Settings,
        topics: (Option<String>, Option<String>, bool),
    ) -> PyResult<Self> {
        let overrides = overrides.over(&settings.0)?;
        let stereo = topics.2 || settings.0.capture.stereo;
        let topics =
            Topics::default().with_colour(topics.0).with_depth(topics.1).with_stereo(stereo);
        py.detach(|| source::open_topics(path, &overrides, &topics))
            .map(Self::of)
            .map_err(of_source)
    }

    /// Also returns the true poses.
    #[staticmethod]
    fn demo(py: Python<'_>, size: [usize; 2]) -> PyResult<(Self, Object<'_>)> {
        let (scene, size) = (Scene::demo().with_imu(Imu::default()), Size::new(size[0], size[1]));
        let scene = scene.with_size(size);
        bundleflow::pipeline::check(&Default::default(), &scene.calibration(), size)
            .map_err(invalid)?;
        let truth = crate::reports::trajectory(py, scene.trajectory().poses())?;
        Ok((Self::of(Box::new(Generated::new(scene))), truth))
    }

    #[staticmethod]
    fn camera(py: Python<'_>, wanted: CameraArgument) -> PyResult<Self> {
        let mut request = Request::default();
        request.serial = wanted.serial;
        request.size = wanted.size.map(|[width, height]| Size::new(width, height));
        request.rate_hz = wanted.rate_hz;
        (request.imu, request.emitter, request.stereo) =
            (wanted.imu, wanted.emitter, wanted.stereo);
        let listen = |event| match event {
            Event::Warning(warning) => log::warn(warning),
            Event::Reconnected(after) => log::warn(format!("the camera is back after {after:.1?}")),
            _ => {}
        };
        let start =
            || camera::open(camera::realsense(wanted.bag.as_deref())?, &request)?.start(listen);
        Ok(Self::of(Box::new(py.detach(start).map_err(failure)?)))
    }

    fn info<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        let info = &self.1;
        let imu = |imu: bundleflow::ImuCalibration| {
            let colour_from_imu = imu.colour_from_imu.as_ref().map(numbers_of);
            PyResult::Ok(
                dict!(py, { colour_from_imu: colour_from_imu, noise: pythonize(py, &imu.noise)? }),
            )
        };
        Ok(dict!(py, {
            format: &info.format,
            size: (info.size.width, info.size.height),
            calibration: pythonize(py, &info.calibration)?,
            camera: &info.camera,
            frames: info.frames,
            imu: info.imu.map(imu).transpose()?,
            wheels_from_camera: info.odometry.and_then(|own| own.base_from_colour).as_ref().map(numbers_of),
            mounts: BTreeMap::from_iter(info.mounts.iter().map(|(name, pose)| (name, numbers_of(pose)))),
            warnings: Vec::from_iter(info.warnings.iter().map(in_python)),
        }))
    }

    /// Frames before the position `first` are passed over unread. It raises `StopIteration` at the end.
    fn next_frame<'py>(
        &self,
        py: Python<'py>,
        first: usize,
    ) -> PyResult<(Option<usize>, Option<Object<'py>>)> {
        let (position, frame) = py.detach(|| self.read(first))?;
        Ok((position, frame.map(|own| fields(py, own)).transpose()?))
    }

    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(self.0.lock().take()));
    }
}

fn fields(py: Python<'_>, frame: Frame) -> PyResult<Object<'_>> {
    let (pair, confidence) = (frame.image.pair().cloned(), frame.image.confidence().cloned());
    let depth_delay_s = frame.image.depth_delay_s();
    let (rgb, depth) = frame.image.into_images();
    let depth = match pair {
        Some(pair) => (plane(py, pair.left)?, plane(py, pair.right)?, pair.baseline_m)
            .into_pyobject(py)?
            .into_any(),
        None => plane(py, depth)?,
    };
    let imu = frame.imu.iter().map(|own| (own.stamp.nanos, own.gyro_rad_per_s, own.accel_m_per_s2));
    let odometry =
        frame.odometry.iter().map(|own| (own.stamp.nanos, numbers_of(&own.odometry_from_base)));
    Ok(dict!(py, {
        stamp_s: frame.stamp.nanos,
        rgb: channels(py, rgb)?,
        depth: depth,
        depth_delay_s: depth_delay_s,
        confidence: confidence.map(|own| plane(py, own)).transpose()?,
        imu: Vec::from_iter(imu),
        odometry: Vec::from_iter(odometry),
    }))
}
