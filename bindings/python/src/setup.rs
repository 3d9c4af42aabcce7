//! The backend, the settings and the calibration.

use crate::arrays::{Object, PoseArgument};
use crate::errors::{failure, invalid, of_source};
use bundleflow::geometry::DepthCamera;
use bundleflow::{Calibration, Intrinsics, source};
use pyo3::prelude::*;
use pythonize::{depythonize, pythonize};
use std::path::PathBuf;

#[pyclass(frozen)]
pub struct Backend(pub bundleflow::Backend);

#[pymethods]
impl Backend {
    /// The CUDA device with this index, or without one the CPU.
    #[new]
    fn new(py: Python<'_>, cuda_device: Option<u32>) -> PyResult<Self> {
        // It fails if they are running already.
        _ = start_threads(0);
        let open =
            || cuda_device.map_or(Ok(bundleflow::Backend::cpu()), bundleflow::Backend::cuda_device);
        py.detach(open).map(Self).map_err(failure)
    }

    fn name(&self) -> &'static str {
        self.0.name()
    }

    fn device(&self) -> String {
        self.0.device()
    }
}

/// A count of 0 means one for each core. Without names, a profiler would take them for Python's.
fn start_threads(count: usize) -> Result<(), rayon::ThreadPoolBuildError> {
    let builder = rayon::ThreadPoolBuilder::new().num_threads(count);
    builder.thread_name(|index| format!("bundleflow-{index}")).build_global()
}

#[pyfunction]
pub fn set_threads(count: usize) -> PyResult<()> {
    start_threads(count)
        .map_err(|error| failure(format!("set the threads once, before any other call ({error})")))
}

#[pyclass(frozen)]
pub struct Settings(pub bundleflow::Settings);

#[pymethods]
impl Settings {
    /// The defaults, under the preset of a camera, a file, and then assignments.
    #[new]
    fn new(
        camera: Option<&str>,
        file: Option<PathBuf>,
        assignments: Vec<String>,
    ) -> PyResult<Self> {
        let mut settings = camera.and_then(bundleflow::Settings::preset).unwrap_or_default().1;
        file.map_or(Ok(()), |file| settings.merge_file(file)).map_err(invalid)?;
        settings.set(&assignments).map_err(invalid)?;
        Ok(Self(settings))
    }

    #[staticmethod]
    fn has_preset(camera: &str) -> bool {
        bundleflow::Settings::preset(camera).is_some()
    }

    fn tables<'py>(&self, py: Python<'py>) -> PyResult<Object<'py>> {
        Ok(pythonize(py, &self.0)?)
    }
}

/// A dictionary with the keys of `calibration.toml`.
pub struct CalibrationArgument(pub Calibration);

impl<'py> FromPyObject<'_, 'py> for CalibrationArgument {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        depythonize(&object).map(Self).map_err(|error| invalid(format!("the calibration: {error}")))
    }
}

#[pyfunction]
pub fn read_calibration(py: Python<'_>, path: PathBuf) -> PyResult<Object<'_>> {
    Ok(pythonize(py, &source::read_calibration(path).map_err(of_source)?)?)
}

/// The translation and the rotation by which a calibration states this pose.
#[pyfunction]
pub fn depth_camera(colour_from_depth: PoseArgument) -> [[f64; 3]; 2] {
    let camera = DepthCamera::new(Intrinsics::pinhole(1.0, 1.0, 0.0, 0.0), &colour_from_depth.0);
    [camera.translation_m, camera.rotation_rad]
}
