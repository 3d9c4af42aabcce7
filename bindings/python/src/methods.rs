//! The methods alone.

use crate::arrays::{Object, Pixels, channels, dict, matrix, plane, rows, vector};
use crate::errors::{failure, invalid, of_pipeline};
use crate::frame::Images;
use crate::setup::{Backend, CalibrationArgument, Settings};
use bundleflow::pipeline::{self, Feature, Seed};
use bundleflow::vision::{self, FlowError, FlowMethod, StereoError};
use bundleflow::{Calibration, RgbdImage, SavedMap, Size};
use numpy::PyReadonlyArrayDyn;
use parking_lot::Mutex;
use pyo3::prelude::*;
use std::path::PathBuf;

/// What the methods on RGB-D frames need beside those.
#[derive(FromPyObject)]
pub struct Context<'py>(CalibrationArgument, [usize; 2], PyRef<'py, Backend>, PyRef<'py, Settings>);

impl Context<'_> {
    fn parts(&self) -> (&Calibration, &bundleflow::Backend, &bundleflow::Settings) {
        (&self.0.0, &self.2.0, &self.3.0)
    }

    fn image(&self, images: &Images<'_>) -> PyResult<RgbdImage> {
        let (calibration, size) = (&self.0.0, Size::new(self.1[0], self.1[1]));
        pipeline::check(&self.3.0, calibration, size).map_err(of_pipeline)?;
        images.copied(self.2.py(), calibration, size)
    }
}

fn feature_arrays<'py>(py: Python<'py>, found: &[Feature]) -> PyResult<Object<'py>> {
    Ok(dict!(py, {
        pixels: rows(py, found.iter().map(|own| own.pixel))?,
        scales_px: vector(py, found.iter().map(|own| own.scale_px)),
        points_m: rows(py, found.iter().map(|own| own.point_m))?,
        descriptors: rows(py, found.iter().map(|own| own.descriptor))?,
    }))
}

#[pyfunction]
pub fn features<'py>(
    py: Python<'py>,
    frame: Images<'_>,
    context: Context<'_>,
) -> PyResult<Object<'py>> {
    let (frame, (calibration, backend, settings)) = (context.image(&frame)?, context.parts());
    let found = py.detach(|| pipeline::features(&frame, calibration, backend, settings));
    feature_arrays(py, &found.map_err(of_pipeline)?)
}

#[pyfunction]
pub fn pair_match<'py>(
    py: Python<'py>,
    first: Images<'_>,
    second: Images<'_>,
    context: Context<'_>,
) -> PyResult<Object<'py>> {
    let frames = [context.image(&first)?, context.image(&second)?];
    let (calibration, backend, settings) = context.parts();
    let pair =
        py.detach(|| pipeline::pair_match(frames.each_ref(), calibration, backend, settings));
    let pair = pair.map_err(of_pipeline)?;
    let motion = pair.second_from_first.as_ref();
    Ok(dict!(py, {
        first: feature_arrays(py, &pair.features[0])?,
        second: feature_arrays(py, &pair.features[1])?,
        pairs: rows(py, pair.matches.iter().map(|own| [own.first as i64, own.second as i64]))?,
        is_inlier: vector(py, pair.matches.iter().map(|own| own.is_inlier)),
        second_from_first: motion.ok().map(|own| matrix(py, own)).transpose()?,
        rejection: motion.err().map(ToString::to_string),
    }))
}

#[pyfunction]
pub fn pair_flow<'py>(
    py: Python<'py>,
    first: Images<'_>,
    second: Images<'_>,
    seed: &str,
    context: Context<'_>,
) -> PyResult<Object<'py>> {
    let seed = match seed {
        "none" => Seed::None,
        "camera" => Seed::Camera,
        "flow" => Seed::Flow,
        _ => {
            return Err(invalid(format!("the seed is {seed:?}, but must be camera, flow or none")));
        }
    };
    let frames = [context.image(&first)?, context.image(&second)?];
    let (calibration, backend, settings) = context.parts();
    let flow =
        py.detach(|| pipeline::pair_flow(frames.each_ref(), calibration, seed, backend, settings));
    let flow = flow.map_err(of_pipeline)?;
    Ok(dict!(py, {
        motion_m: channels(py, flow.motion_m())?,
        residual_m: channels(py, flow.residual_m())?,
        flow_px: channels(py, flow.flow_px())?,
        seen: plane(py, flow.seen())?,
        moving: plane(py, flow.moving())?,
        second_from_first: matrix(py, &flow.second_from_first())?,
    }))
}

#[pyfunction]
pub fn merge_maps(
    py: Python<'_>,
    maps: [PathBuf; 2],
    out: PathBuf,
    backend: &Backend,
    settings: &Settings,
) -> PyResult<usize> {
    py.detach(|| {
        let [first, second] = maps.map(|path| SavedMap::open(path).map_err(failure));
        let merged = pipeline::merge(&first?, &second?, &out, &backend.0, &settings.0);
        Ok(merged.map_err(of_pipeline)?.joints)
    })
}

type Bytes<'py> = PyReadonlyArrayDyn<'py, u8>;

/// It is only locked without the GIL.
#[pyclass(frozen)]
pub struct OpticalFlow(Mutex<vision::OpticalFlow>);

fn of_flow(error: FlowError) -> PyErr {
    if matches!(error, FlowError::Backend(_)) { failure(error) } else { invalid(error) }
}

#[pymethods]
impl OpticalFlow {
    #[new]
    fn new(backend: &Backend, settings: &Settings) -> PyResult<Self> {
        Ok(Self(Mutex::new(
            vision::OpticalFlow::new(&backend.0, &settings.0.flow).map_err(of_flow)?,
        )))
    }

    fn run<'py>(
        &self,
        py: Python<'py>,
        first: Bytes<'_>,
        second: Bytes<'_>,
        method: &str,
    ) -> PyResult<Object<'py>> {
        let method = match method {
            "both" => FlowMethod::Both,
            "patchmatch" => FlowMethod::PatchMatch,
            "deepflow" => FlowMethod::DeepFlow,
            _ => {
                return Err(invalid(format!(
                    "the method is {method:?}, but must be both, patchmatch or deepflow"
                )));
            }
        };
        let (first, second) = (Pixels::of(&first)?, Pixels::of(&second)?);
        let flow = py.detach(|| {
            self.0.lock().run(&first.copied()?, &second.copied()?, method).cloned().map_err(of_flow)
        })?;
        Ok(
            dict!(py, { vectors_px: channels(py, flow.vectors_px)?, confident: plane(py, flow.confident)? }),
        )
    }
}

/// It is only locked without the GIL.
#[pyclass(frozen)]
pub struct StereoMatcher(Mutex<vision::StereoMatcher>);

fn of_stereo(error: StereoError) -> PyErr {
    if matches!(error, StereoError::Vision(_)) { failure(error) } else { invalid(error) }
}

#[pymethods]
impl StereoMatcher {
    #[new]
    fn new(
        py: Python<'_>,
        size: [usize; 2],
        backend: &Backend,
        settings: &Settings,
    ) -> PyResult<Self> {
        let make = || {
            vision::StereoMatcher::new(&backend.0, Size::new(size[0], size[1]), &settings.0.stereo)
        };
        Ok(Self(Mutex::new(py.detach(make).map_err(of_stereo)?)))
    }

    /// The images are grey or RGB.
    fn disparity_px<'py>(
        &self,
        py: Python<'py>,
        left: Bytes<'_>,
        right: Bytes<'_>,
    ) -> PyResult<Object<'py>> {
        let (left, right) = (Pixels::of(&left)?, Pixels::of(&right)?);
        plane(
            py,
            py.detach(|| {
                self.0.lock().disparity_px(&left.grey()?, &right.grey()?).map_err(of_stereo)
            })?,
        )
    }
}
