//! One level's memory on the device.

use crate::gpu::{DeviceArray, DevicePtr, Gpu, GpuError};
use crate::vision::flow::plan::{FlowPlan, Step};
use bytemuck::{Pod, Zeroable};

/// The padding around the descriptor bytes, in pixels. It must match `flow.cuh`.
pub const BORDER: usize = 8;

/// Twin of `FlowLayer` in `flow.cuh`, which lists the planes of each array.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct FlowLayer {
    pub colour: DevicePtr,
    pub bytes: DevicePtr,
    pub best: DevicePtr,
    pub next_best: DevicePtr,
    pub field: DevicePtr,
    pub spare: DevicePtr,
    pub data_terms: DevicePtr,
    pub priors: DevicePtr,
    system: DevicePtr,
    pub width: i32,
    height: i32,
}

/// Twin of `GuideField` in `flow.cuh`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct GuideField {
    pub field: DevicePtr,
    pub width: i32,
    pub shift: i32,
}

impl FlowLayer {
    /// Returns the layer and the memory that it points into. Arrays that no step uses are empty.
    pub fn new(
        gpu: &Gpu,
        plan: &FlowPlan,
        level: usize,
    ) -> Result<(Self, DeviceArray<[f32; 4]>), GpuError> {
        let size = plan.sizes[level];
        let needs = |uses_it: fn(&Step) -> bool, len| len * usize::from(plan.has(level, uses_it));
        let bordered = (size.width + 2 * BORDER) * (size.height + 2 * BORDER);
        let bytes = needs(|step| matches!(step, Step::Describe), bordered.div_ceil(2));
        let best = needs(|step| matches!(step, Step::Search(_)), size.area());
        let field = needs(|step| matches!(step, Step::Median(_)), size.area());
        let plane = needs(|step| matches!(step, Step::Linearise), size.area());
        // Each array starts on a cache line.
        let lens = [2 * size.area(), bytes, best, best, field, field, 4 * plane, plane, 2 * plane]
            .map(|len| len.next_multiple_of(8));
        let memory = DeviceArray::zeroed(gpu, lens.iter().sum())?;
        let mut end = 0;
        let [colour, bytes, best, next_best, field, spare, data_terms, priors, system] =
            lens.map(|len| {
                end += len;
                memory.ptr_at(end - len)
            });
        let (width, height) = (size.width as i32, size.height as i32);
        let layer = Self {
            colour,
            bytes,
            best,
            next_best,
            field,
            spare,
            data_terms,
            priors,
            system,
            width,
            height,
        };
        Ok((layer, memory))
    }
}
