//! Images and poses, to and from NumPy.

use crate::errors::invalid;
use bundleflow::nalgebra::{Matrix4, Matrix6, Quaternion, Rotation3, UnitQuaternion};
use bundleflow::{Image, Pose, Size};
use bytemuck::Pod;
use numpy::ndarray::ArrayD;
use numpy::prelude::*;
use numpy::{Element, PyArray1, PyArrayDyn, PyReadonlyArrayDyn};
use pyo3::prelude::*;

/// Any Python value, most often an array.
pub type Object<'py> = Bound<'py, PyAny>;

/// Makes a dictionary of values, whose expressions may use `?`.
macro_rules! dict {
    ($py:expr, { $($key:ident: $value:expr),* $(,)? }) => {{
        let dict = pyo3::types::PyDict::new($py);
        $(dict.set_item(pyo3::intern!($py, stringify!($key)), $value)?;)*
        dict.into_any()
    }};
}
pub(crate) use dict;

/// NumPy takes over the memory of `values`.
pub fn array<'py, T: Element>(
    py: Python<'py>,
    values: Vec<T>,
    shape: &[usize],
) -> PyResult<Object<'py>> {
    let shaped = ArrayD::from_shape_vec(shape, values).map_err(invalid)?;
    Ok(PyArrayDyn::from_owned_array(py, shaped).into_any())
}

pub fn vector<T: Element>(py: Python<'_>, values: impl IntoIterator<Item = T>) -> Object<'_> {
    PyArray1::from_vec(py, Vec::from_iter(values)).into_any()
}

pub fn rows<T: Element, const N: usize>(
    py: Python<'_>,
    rows: impl IntoIterator<Item = [T; N]>,
) -> PyResult<Object<'_>> {
    let rows = Vec::from_iter(rows);
    let shape = [rows.len(), N];
    array(py, rows.into_flattened(), &shape)
}

pub fn plane<T: Element>(py: Python<'_>, image: Image<T>) -> PyResult<Object<'_>> {
    let Size { width, height } = image.size();
    array(py, image.into_pixels(), &[height, width])
}

pub fn channels<T: Element, const N: usize>(
    py: Python<'_>,
    image: Image<[T; N]>,
) -> PyResult<Object<'_>> {
    let Size { width, height } = image.size();
    array(py, image.into_pixels().into_flattened(), &[height, width, N])
}

pub fn matrix<'py>(py: Python<'py>, pose: &Pose) -> PyResult<Object<'py>> {
    array(py, pose.to_homogeneous().transpose().as_slice().to_vec(), &[4, 4])
}

pub fn matrices(py: Python<'_>, poses: impl IntoIterator<Item = Pose>) -> PyResult<Object<'_>> {
    let by_rows = |pose: Pose| pose.to_homogeneous().transpose().data.0;
    let values = Vec::from_iter(poses.into_iter().flat_map(by_rows)).into_flattened();
    let count = values.len() / 16;
    array(py, values, &[count, 4, 4])
}

pub fn covariance<'py>(py: Python<'py>, matrix: &Matrix6<f64>) -> PyResult<Object<'py>> {
    array(py, matrix.transpose().as_slice().to_vec(), &[6, 6])
}

/// The pixels of an array, which can be read without the GIL.
#[derive(Clone, Copy)]
pub struct Pixels<'a, T> {
    size: Size,
    values: &'a [T],
}

impl<'a, T: Element + Copy> Pixels<'a, T> {
    pub fn of(array: &'a PyReadonlyArrayDyn<'_, T>) -> PyResult<Self> {
        let &[height, width, ..] = array.shape() else {
            return Err(invalid("an image has rows and columns"));
        };
        Ok(Self { size: Size::new(width, height), values: array.as_slice()? })
    }

    pub fn mapped<P>(self, convert: impl Fn(T) -> P) -> PyResult<Image<P>> {
        self.image(self.values.iter().map(|&value| convert(value)).collect())
    }

    /// A pixel `P` is one or more values.
    pub fn copied<P: Pod>(self) -> PyResult<Image<P>>
    where
        T: Pod,
    {
        self.image(bytemuck::try_cast_slice(self.values).unwrap_or_default().to_vec())
    }

    pub fn borrowed<P: Pod>(self, size: Size) -> Option<&'a [P]>
    where
        T: Pod,
    {
        bytemuck::try_cast_slice(self.values).ok().filter(|_| self.size == size)
    }

    fn image<P>(self, pixels: Vec<P>) -> PyResult<Image<P>> {
        Image::from_pixels(self.size, pixels)
            .ok_or_else(|| invalid("an image has the wrong channels"))
    }
}

impl Pixels<'_, u8> {
    /// They may be grey or RGB.
    pub fn grey(self) -> PyResult<Image<u8>> {
        self.copied().or_else(|_| Ok(self.copied::<[u8; 3]>()?.to_grey()))
    }
}

/// The 16 numbers of a matrix by rows, or the 7 of a position and a quaternion.
pub struct PoseArgument(pub Pose);

impl<'py> FromPyObject<'_, 'py> for PoseArgument {
    type Error = PyErr;

    fn extract(object: Borrowed<'_, 'py, PyAny>) -> PyResult<Self> {
        pose_of(object.extract::<PyReadonlyArrayDyn<'py, f64>>()?.as_slice()?).map(Self)
    }
}

pub fn pose_of(values: &[f64]) -> PyResult<Pose> {
    /// Allows for numbers that were typed with three decimals.
    const TOLERANCE: f64 = 1e-2;
    if !values.iter().all(|value| value.is_finite()) {
        return Err(invalid("a pose holds NaN or infinity"));
    }
    if let [x, y, z, qx, qy, qz, qw] = *values {
        let turn = Quaternion::new(qw, qx, qy, qz);
        let rotation = match (turn.norm() - 1.0).abs() {
            // One of the library's own keeps its bits, so that a replay repeats.
            ..1e-12 => UnitQuaternion::new_unchecked(turn),
            ..TOLERANCE => UnitQuaternion::new_normalize(turn),
            _ => return Err(invalid("the quaternion of a pose must have the length 1")),
        };
        return Ok(Pose::from_parts([x, y, z].into(), rotation));
    }
    let matrix = Matrix4::from_row_slice(<&[f64; 16]>::try_from(values).map_err(invalid)?);
    let turn = matrix.fixed_view::<3, 3>(0, 0).into_owned();
    if !turn.is_special_orthogonal(TOLERANCE) || matrix.row(3) != Matrix4::identity().row(3) {
        return Err(invalid(
            "a 4x4 pose must be a rotation and a translation, above the row 0 0 0 1",
        ));
    }
    let rotation = UnitQuaternion::from(Rotation3::from_matrix_unchecked(turn));
    Ok(Pose::from_parts(matrix.column(3).xyz().into(), UnitQuaternion::new_normalize(*rotation)))
}

pub fn numbers_of(pose: &Pose) -> [f64; 7] {
    let (at, turn) = (pose.translation, pose.rotation);
    [at.x, at.y, at.z, turn.i, turn.j, turn.k, turn.w]
}

#[pyfunction]
pub fn pose_matrix(py: Python<'_>, pose: PoseArgument) -> PyResult<Object<'_>> {
    matrix(py, &pose.0)
}

#[pyfunction]
pub fn pose_vector(pose: PoseArgument) -> [f64; 7] {
    numbers_of(&pose.0)
}
