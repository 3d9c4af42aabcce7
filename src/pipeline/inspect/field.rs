//! A quantity at each pixel of a frame, rounded to what is worth showing.

use crate::geometry::Size;
use serde::{Deserialize, Serialize};

/// The first channel of a pixel that has no value holds this.
const MISSING: i16 = i16::MIN;

/// What a [`Field`] holds. Axes are the camera's: x right, y down, z forward.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Quantity {
    /// Depth in metres as it is tracked: registered to colour, and cleaned.
    Depth,
    /// The surface's unit normal, towards the camera.
    Normal,
    /// Each point's motion in metres since the frame before, as the moving camera sees it.
    SceneFlow,
    /// Scene flow without the camera's motion.
    ResidualFlow,
    /// Each pixel's motion since the frame before, in pixels of the image, where that is confident.
    /// Only a frame that needed optical flow has it.
    OpticalFlow,
    /// The probability of moving. Above a half is masked.
    Moving,
    /// What dense verify found, as an [`Agreement`].
    Agreement,
}

impl Quantity {
    /// Every quantity but [`Self::Agreement`], which belongs to a pair.
    pub const OF_A_FRAME: &[Self] = &[
        Self::Depth,
        Self::Normal,
        Self::SceneFlow,
        Self::ResidualFlow,
        Self::OpticalFlow,
        Self::Moving,
    ];

    /// The number of channels, and the step to which they are rounded.
    const fn layout(self) -> (usize, f32) {
        match self {
            Self::Depth => (1, 0.002),
            Self::Normal => (3, 1.0 / 32.0),
            Self::SceneFlow | Self::ResidualFlow => (3, 0.000_25),
            Self::OpticalFlow => (2, 1.0 / 16.0),
            Self::Moving => (1, 1.0 / 256.0),
            Self::Agreement => (1, 1.0),
        }
    }
}

/// What dense verify made of a pixel with depth, once warped into the other frame.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Agreement {
    /// It lies on the other's surface, and their intensities differ by this many grey levels.
    Agrees(u8),
    /// It lies where the other saw empty space, or faces the other way.
    Conflicts,
    /// It leaves the other's view, or is hidden there.
    Unseen,
    /// It is masked as moving in one of them, or the other has no depth there.
    LeftOut,
}

impl Agreement {
    /// Decodes a value of [`Quantity::Agreement`].
    pub fn from_value(value: f32) -> Self {
        match value as i16 {
            levels @ 0.. => Self::Agrees(levels as u8),
            -1 => Self::Conflicts,
            -2 => Self::Unseen,
            _ => Self::LeftOut,
        }
    }

    pub(in crate::pipeline) fn value(self) -> f32 {
        match self {
            Self::Agrees(levels) => levels.into(),
            Self::Conflicts => -1.0,
            Self::Unseen => -2.0,
            Self::LeftOut => -3.0,
        }
    }
}

/// A [`Quantity`] on a grid whose pixel (x, y) lies at the undistorted image's (x, y) times `step`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Field {
    quantity: Quantity,
    size: Size,
    step: usize,
    /// A plane for each channel, which compresses better than pixels do.
    planes: Vec<i16>,
}

impl Field {
    /// Of `value`'s three channels, as many are kept as the quantity has.
    pub(crate) fn from_fn(
        quantity: Quantity,
        size: Size,
        step: usize,
        value: impl Fn(usize, usize) -> Option<[f32; 3]>,
    ) -> Self {
        let (channels, unit) = quantity.layout();
        let mut planes = vec![MISSING; channels * size.area()];
        for y in 0..size.height {
            for x in 0..size.width {
                for (channel, value) in value(x, y).into_iter().flatten().take(channels).enumerate()
                {
                    let rounded = (value / unit + 0.5f32.copysign(value)) as i16;
                    planes[channel * size.area() + y * size.width + x] = rounded.max(MISSING + 1);
                }
            }
        }
        Self { quantity, size, step, planes }
    }

    /// What it holds.
    pub fn quantity(&self) -> Quantity {
        self.quantity
    }

    /// The size of its grid.
    pub fn size(&self) -> Size {
        self.size
    }

    /// How many pixels of the image lie between two of its own.
    pub fn step(&self) -> usize {
        self.step
    }

    /// The value at a pixel of its own grid, padded with zeros. `None` if there is none.
    pub fn at(&self, x: usize, y: usize) -> Option<[f32; 3]> {
        let index = y * self.size.width + x;
        let (_, unit) = self.quantity.layout();
        let plane = |channel: usize| self.planes.get(channel * self.size.area() + index).copied();
        let is_known = x < self.size.width && y < self.size.height && plane(0)? != MISSING;
        is_known.then(|| [0, 1, 2].map(|channel| f32::from(plane(channel).unwrap_or(0)) * unit))
    }

    /// The value nearest to a pixel of the image.
    pub fn under(&self, [x, y]: [f32; 2]) -> Option<[f32; 3]> {
        let own = |at: f32, side: usize| {
            ((at / self.step as f32 + 0.5) as usize).min(side.saturating_sub(1))
        };
        self.at(own(x, self.size.width), own(y, self.size.height))
    }
}
