//! The `[fusion]` and `[dense]` tables of settings.

use crate::geometry::NoiseSettings;
use crate::util::settings::settings;
use crate::vision::fusion::Model;

settings! {
    /// TSDF fusion. The band is the truncation distance.
    FusionSettings in "fusion" {
        voxel_m: f32 = 0.0005..=1.0,
        max_depth_m: f32 = 0.1..=60.0,
        band_voxels: f32 = 1.5..=16.0,
        band_sigmas: f32 = 0.0..=16.0,
        min_views: u8 = 1..=100,
        max_through_share: f32 = 0.0..=1.0,
        mask_margin: usize = 0..=16,
        max_memory_mb: usize = 1..=1_000_000,
    }
}

settings! {
    /// The live volume, and the frames that are kept to correct it and to export.
    DenseSettings in "dense" {
        voxel_m: f32 = 0.005..=1.0,
        max_memory_mb: usize = 32..=1_000_000,
        correction_budget: usize = 1..=100_000_000,
        view_spacing_m: f64 = 0.0..=100.0,
        views_per_keyframe: usize = 1..=100,
    }
}

impl FusionSettings {
    /// The model of a volume that shows only what never moved.
    pub(crate) fn model(&self, noise: &NoiseSettings) -> Model {
        Model {
            noise: noise.depth(),
            voxel_m: self.voxel_m,
            band_m: self.band_voxels * self.voxel_m,
            band_sigmas: self.band_sigmas,
            max_depth_m: self.max_depth_m,
            min_frames: self.min_views.into(),
            max_through_share: self.max_through_share,
            is_live: 0,
        }
    }
}
