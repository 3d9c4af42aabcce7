//! The levels of a solve and their parameters, computed once for both backends.

use super::SceneFlowSettings;
use crate::geometry::{DepthNoise, NoiseSettings, Pinhole, Size};
use crate::vision::pyramid::Level;
use bytemuck::{Pod, Zeroable};
use std::ops::Range;

/// Stands in for a missing depth where only a scale is needed.
pub(super) const TYPICAL_DEPTH_M: f32 = 2.0;

/// A coarser level with a side under this is mostly border, and is left out.
const MIN_SIDE: i32 = 10;

/// The parameters of one level. Twin of `LevelParams` in `scene_flow.cuh`.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct LevelParams {
    pub camera: Pinhole,
    pub noise: DepthNoise,
    /// Where the level starts in a pyramid.
    pub offset: u32,
    /// The weights of the total variation of u, v and w.
    pub smoothness: [f32; 3],
    /// The scales of the primal steps of u, v and w. The dual steps shrink by the same factors.
    pub step: [f32; 3],
    /// The dual step sizes of the total variation of u, v and w.
    pub dual_step: [f32; 3],
    pub depth_weight: f32,
    pub stillness: f32,
    pub seed_error_m: f32,
    pub seed_error_rad: f32,
    pub seed_error_share: f32,
    padding: u32,
}

const _: () = assert!(size_of::<LevelParams>() == 96);

impl LevelParams {
    #[inline(always)]
    pub fn size(&self) -> Size {
        self.camera.size()
    }

    pub fn range(&self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.size().area()
    }
}

/// The levels to solve, finest first.
pub(super) fn level_params(
    levels: &[Level],
    finest: usize,
    settings: &SceneFlowSettings,
    noise: &NoiseSettings,
) -> Vec<LevelParams> {
    let of_level = |level: &Level| {
        // A step in depth covers the same 3D distance as a step across the image.
        let step_m = settings.step_px * TYPICAL_DEPTH_M / level.camera.fx;
        let step = [settings.step_px, settings.step_px, step_m];
        LevelParams {
            camera: level.camera,
            noise: noise.depth(),
            padding: 0,
            offset: level.offset as u32,
            smoothness: [
                settings.flow_smoothness,
                settings.flow_smoothness,
                settings.depth_smoothness,
            ],
            step,
            dual_step: step.map(|step| 0.5 / step),
            depth_weight: settings.depth_weight,
            stillness: settings.stillness,
            seed_error_m: settings.seed_error_m,
            seed_error_rad: settings.seed_error_rad,
            seed_error_share: settings.seed_error_share,
        }
    };
    let useful = |level: &&Level| level.camera.width.min(level.camera.height) >= MIN_SIDE;
    let coarser = levels[finest + 1..].iter().take_while(useful);
    let all = std::iter::once(&levels[finest]).chain(coarser);
    all.take(settings.max_levels.max(1)).map(of_level).collect()
}
