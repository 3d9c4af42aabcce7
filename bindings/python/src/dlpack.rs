//! Arrays that another library has on a GPU, through DLPack.

use crate::arrays::{Object, dict, vector};
use crate::errors::{failure, invalid};
use bundleflow::Backend;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use std::slice::from_raw_parts;

/// No image that the library takes spans more.
const MAX_BYTES: i64 = 1 << 31;

/// `DLTensor`, with which a `DLManagedTensor` begins.
#[repr(C)]
struct Tensor {
    address: u64,
    _device_kind: i32,
    device: i32,
    dimensions: i32,
    kind: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    /// In elements. It is null for rows without gaps.
    strides: *const i64,
    offset_bytes: u64,
}

/// Copies the bytes that a tensor spans, and returns the arguments of `numpy.ndarray` for them. The
/// capsule is not consumed, so it frees the tensor.
#[pyfunction]
pub fn download<'py>(capsule: &Bound<'py, PyCapsule>) -> PyResult<Object<'py>> {
    let py = capsule.py();
    // SAFETY: by the protocol, a capsule of this name holds a tensor for as long as it lives, with a
    // length and any stride for each dimension.
    let (tensor, shape, strides) = unsafe {
        let tensor = capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref();
        let list = |of: *const i64| {
            (!of.is_null()).then(|| from_raw_parts(of, tensor.dimensions as usize))
        };
        (tensor, list(tensor.shape).unwrap_or_default(), list(tensor.strides))
    };
    let element_bytes = i64::from(tensor.bits / 8);
    let kind = match (tensor.kind, tensor.lanes) {
        (0, 1) => 'i',
        (1, 1) => 'u',
        (2, 1) => 'f',
        (6, 1) => 'b',
        _ => return Err(invalid("the array on the GPU has a type that NumPy lacks")),
    };
    let stride = |axis: usize| strides.map_or(shape[axis + 1..].iter().product(), |own| own[axis]);
    let strides = Vec::from_iter((0..shape.len()).map(|axis| element_bytes * stride(axis)));
    let reaches = || shape.iter().zip(&strides).map(|(len, stride)| (len - 1) * stride);
    let before: i64 = reaches().map(|reach| (-reach).max(0)).sum();
    let span = element_bytes + reaches().map(i64::abs).sum::<i64>();
    if shape.contains(&0) || span > MAX_BYTES {
        return Err(invalid(format!(
            "the array on the GPU has the shape {shape:?}, which is no image's"
        )));
    }
    let (device, first) =
        (tensor.device as u32, tensor.address + tensor.offset_bytes - before as u64);
    let mut bytes = vec![0; span as usize];
    // SAFETY: these bytes lie between two elements of the tensor, which the capsule keeps alive.
    py.detach(|| unsafe { Backend::read_cuda_memory(device, first, &mut bytes) })
        .map_err(failure)?;
    Ok(dict!(py, {
        shape: shape,
        dtype: format!("{kind}{element_bytes}"),
        buffer: vector(py, bytes),
        offset: before,
        strides: strides,
    }))
}
