//! Serialised ROS 2 messages.

use crate::arrays::{Object, channels, matrix, plane};
use crate::errors::invalid;
use bundleflow::source::{ImageMessage, MessageLens};
use bundleflow::{Pose, Size};
use pyo3::prelude::*;
use pythonize::pythonize;

#[pyfunction]
pub fn image_header(cdr: &[u8], is_compressed: bool) -> PyResult<(i64, &str)> {
    let message = ImageMessage::parse(cdr, is_compressed).map_err(invalid)?;
    Ok((message.stamp().nanos, message.frame_id()))
}

/// Decodes depth if it has a scale, and otherwise colour.
#[pyfunction]
pub fn decode_image<'py>(
    py: Python<'py>,
    cdr: &[u8],
    is_compressed: bool,
    depth_scale: Option<f64>,
) -> PyResult<Object<'py>> {
    let message = ImageMessage::parse(cdr, is_compressed).map_err(invalid)?;
    match depth_scale {
        Some(scale) => plane(py, py.detach(|| message.depth(scale)).map_err(invalid)?),
        None => channels(py, py.detach(|| message.colour()).map_err(invalid)?),
    }
}

#[pyfunction]
pub fn read_lens<'py>(
    py: Python<'py>,
    cdr: &[u8],
    topic: &str,
    size: [usize; 2],
    is_rectified: bool,
) -> PyResult<(Object<'py>, Object<'py>, Vec<String>)> {
    let lens = MessageLens::parse(cdr, topic, Size::new(size[0], size[1]), is_rectified)
        .map_err(invalid)?;
    let image_from_frame = Pose::from_parts(Default::default(), lens.image_from_frame);
    Ok((pythonize(py, &lens.intrinsics)?, matrix(py, &image_from_frame)?, lens.warnings))
}
