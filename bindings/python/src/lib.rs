//! The native half of the Python package. It converts values, releases the GIL, and calls the library.
//!
//! The Python half has the documented names and checks each array. Results go to it as dictionaries,
//! whose keys are the fields of its dataclasses.

mod arrays;
mod dense;
mod dlpack;
mod errors;
mod evaluation;
mod frame;
mod log;
mod messages;
mod methods;
mod reports;
mod setup;
mod sources;
mod tracker;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        arrays::pose_matrix, arrays::pose_vector, dense::Occupancy, dense::Volume,
        dlpack::download, evaluation::evaluate, evaluation::read_keyframes,
        evaluation::read_trajectory, evaluation::reference, evaluation::write_trajectory,
        log::take_log, messages::decode_image, messages::image_header, messages::read_lens,
        methods::OpticalFlow, methods::StereoMatcher, methods::features, methods::merge_maps,
        methods::pair_flow, methods::pair_match, reports::Report, setup::Backend, setup::Settings,
        setup::depth_camera, setup::read_calibration, setup::set_threads, sources::Source,
        tracker::Tracker,
    };

    #[pymodule_init]
    fn init(module: &pyo3::Bound<'_, pyo3::types::PyModule>) -> pyo3::PyResult<()> {
        super::log::start();
        pyo3::types::PyModuleMethods::add(module, "VERSION", env!("CARGO_PKG_VERSION"))
    }
}
