//! The sensor model: how a real camera differs from the pinhole that its calibration states.
//!
//! The *ideal camera* is that pinhole, with a global shutter and exact depth, at the moment when the
//! middle row of colour is exposed. Poses and landmarks belong to it.

use super::Pose;
use super::calibration::{
    BIAS_COLUMNS, BIAS_ROWS, Calibration, DepthCamera, MAX_BIAS_PER_M, MAX_TIMING_S, Timing,
};
use nalgebra::{SVector, Vector3, Vector6};
use std::ops::Range;

/// The parts of the model, each of which is learnt or left alone as a whole.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Part {
    /// The time from the top row to the bottom one, in seconds.
    Readout,
    /// How much later depth is taken than its stamp says, in seconds.
    DepthDelay,
    /// The true focal length over the stated one, less one.
    Focal,
    /// How much larger the depth image shows things than the colour image, as such a share.
    DepthFocal,
    /// The translation of `colour_from_depth` that registration has missed, in metres.
    Baseline,
    /// Its rotation, in radians.
    Rotation,
    /// What the sensor adds to inverse depth at each node of a grid over the image, in 1/m.
    DepthBias,
}

/// The parameters before the bias grid, on which every observation depends.
pub(crate) const SHARED_PARAMETERS: usize = 10;
pub(crate) const PARAMETERS: usize = SHARED_PARAMETERS + BIAS_COLUMNS * BIAS_ROWS;

impl Part {
    pub const ALL: [Self; 7] = [
        Self::Readout,
        Self::DepthDelay,
        Self::Focal,
        Self::DepthFocal,
        Self::Baseline,
        Self::Rotation,
        Self::DepthBias,
    ];

    /// Its place among the parameters.
    pub const fn range(self) -> Range<usize> {
        match self {
            Self::Readout => 0..1,
            Self::DepthDelay => 1..2,
            Self::Focal => 2..3,
            Self::DepthFocal => 3..4,
            Self::Baseline => 4..7,
            Self::Rotation => 7..SHARED_PARAMETERS,
            Self::DepthBias => SHARED_PARAMETERS..PARAMETERS,
        }
    }
}

/// The parameters of every [`Part`]. A faultless camera has zeros.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct SensorModel(pub SVector<f64, PARAMETERS>);

impl SensorModel {
    pub fn faultless() -> Self {
        Self(SVector::zeros())
    }

    /// The model of a camera that is as `calibration` says. Preparing a frame applies the lenses and
    /// the extrinsics, so only the timing and the bias are left.
    pub fn stated(calibration: &Calibration, timing: Timing) -> Self {
        let mut model = Self::faultless().with_timing(timing);
        if let Some(bias) = &calibration.depth_bias_per_m {
            model.0.as_mut_slice()[Part::DepthBias.range()].copy_from_slice(bias.as_flattened());
        }
        model
    }

    pub fn with_timing(mut self, timing: Timing) -> Self {
        self.0[Part::Readout.range().start] = timing.readout_s;
        self.0[Part::DepthDelay.range().start] = timing.depth_delay_s;
        self
    }

    pub fn part(&self, part: Part) -> &[f64] {
        &self.0.as_slice()[part.range()]
    }

    pub fn timing(&self) -> Timing {
        let [readout_s, depth_delay_s] =
            [Part::Readout, Part::DepthDelay].map(|part| self.part(part)[0]);
        Timing { readout_s, depth_delay_s }
    }

    /// Whether it changes the frames of a camera that stands still.
    pub fn bends_at_rest(&self) -> bool {
        self.with_timing(Timing::default()) != Self::faultless()
    }

    /// The factors on the stated focal length: of the colour image, and of the depth image.
    pub fn zooms(&self) -> [f64; 2] {
        let colour = 1.0 + self.part(Part::Focal)[0];
        [colour, colour + self.part(Part::DepthFocal)[0]]
    }

    pub fn vector(&self, part: Part) -> Vector3<f64> {
        Vector3::from_column_slice(self.part(part))
    }

    /// The `stated` calibration with this model taken into it.
    pub fn applied_to(&self, stated: &Calibration) -> Calibration {
        let [colour_zoom, depth_zoom] = self.zooms();
        let is_moved = |part| self.part(part).iter().any(|&value| value != 0.0);
        let has_depth_camera = stated.depth.is_some()
            || [Part::DepthFocal, Part::Baseline, Part::Rotation].into_iter().any(is_moved);
        let depth = has_depth_camera.then(|| {
            let old = stated.depth.unwrap_or(DepthCamera::new(stated.colour, &Pose::identity()));
            let missed = Pose::new(self.vector(Part::Baseline), self.vector(Part::Rotation));
            let lens = old.intrinsics.zoomed(depth_zoom);
            DepthCamera {
                size: old.size,
                ..DepthCamera::new(lens, &(missed * old.colour_from_depth()))
            }
        });
        // What is found must be within the limits of a calibration.
        let [readout_s, depth_delay_s] = [Part::Readout, Part::DepthDelay]
            .map(|part| self.part(part)[0].clamp(-MAX_TIMING_S, MAX_TIMING_S));
        let timing = Timing { readout_s, depth_delay_s };
        let bias =
            |node: usize| self.part(Part::DepthBias)[node].clamp(-MAX_BIAS_PER_M, MAX_BIAS_PER_M);
        let row = |row: usize| std::array::from_fn(|column| bias(row * BIAS_COLUMNS + column));
        Calibration {
            colour: stated.colour.zoomed(colour_zoom),
            depth,
            timing: (timing != Timing::default()).then_some(timing),
            depth_bias_per_m: is_moved(Part::DepthBias).then(|| std::array::from_fn(row)),
            ..*stated
        }
    }
}

/// The four nodes of the bias grid around a position, with their bilinear weights. The position is a
/// share of the image's width and height, and a node is an index into the parameters.
pub(crate) fn bias_nodes(shares: [f64; 2]) -> [(usize, f64); 4] {
    let [(column, right), (row, down)] =
        [(shares[0], BIAS_COLUMNS), (shares[1], BIAS_ROWS)].map(|(share, nodes)| {
            let position = share.clamp(0.0, 1.0) * (nodes - 1) as f64;
            let index = (position as usize).min(nodes - 2);
            (index, position - index as f64)
        });
    let first = SHARED_PARAMETERS + row * BIAS_COLUMNS + column;
    [
        (first, (1.0 - right) * (1.0 - down)),
        (first + 1, right * (1.0 - down)),
        (first + BIAS_COLUMNS, (1.0 - right) * down),
        (first + BIAS_COLUMNS + 1, right * down),
    ]
}

/// How the camera moved while it took a frame.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) struct CameraMotion {
    /// The twist in a second, in the camera's frame.
    pub velocity: Vector6<f64>,
    /// How much later than colour the depth image is stamped.
    pub stamped_delay_s: f64,
}
