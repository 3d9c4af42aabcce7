//! The nominal lenses of common camera models, for recordings that have no calibration.

use super::sizes::Sizes;
use crate::geometry::{Calibration, DepthCamera, Intrinsics, Pose, Size};

/// A model of camera. Its lenses are nominal: one unit's differ from them by a percent or two.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CameraModel(&'static Model);

#[derive(Debug, PartialEq)]
struct Model {
    names: &'static [&'static str],
    /// As the device names itself, which chooses the preset of settings.
    title: &'static str,
    colour: Sensor,
    /// The depth sensor and its position in the colour camera's frame, if it is another.
    depth: Option<(Sensor, [f64; 3])>,
    depth_units_per_metre: f64,
}

/// A sensor's full size, and its focal length at that size.
#[derive(Debug, PartialEq)]
struct Sensor(Size, f64);

const D400_COLOUR: Sensor = Sensor(Size::new(1920, 1080), 1380.0);
const D400_WIDE: Sensor = Sensor(Size::new(1280, 800), 640.0);

const MODELS: &[Model] = &[
    Model {
        names: &["d405"],
        title: "Intel RealSense D405",
        colour: Sensor(Size::new(1280, 720), 650.0),
        depth: None,
        depth_units_per_metre: 10_000.0,
    },
    Model {
        names: &["d415"],
        title: "Intel RealSense D415",
        colour: D400_COLOUR,
        depth: Some((Sensor(Size::new(1920, 1080), 1350.0), [0.015, 0.0, 0.0])),
        depth_units_per_metre: 1000.0,
    },
    Model {
        names: &["d435", "d435i", "d435f"],
        title: "Intel RealSense D435",
        colour: D400_COLOUR,
        depth: Some((D400_WIDE, [0.015, 0.0, 0.0])),
        depth_units_per_metre: 1000.0,
    },
    Model {
        names: &["d455", "d456", "d457"],
        title: "Intel RealSense D455",
        colour: D400_WIDE,
        depth: Some((D400_WIDE, [-0.059, 0.0, 0.0])),
        depth_units_per_metre: 1000.0,
    },
    Model {
        names: &["kinect"],
        title: "Kinect for Xbox 360",
        colour: Sensor(Size::new(640, 480), 525.0),
        depth: Some((Sensor(Size::new(640, 480), 585.0), [-0.025, 0.0, 0.0])),
        depth_units_per_metre: 1000.0,
    },
];

impl Sensor {
    /// A mode scales the sensor until it covers the image, and crops the rest evenly.
    fn lens(&self, size: Size) -> Intrinsics {
        let Self(full, focal_px) = self;
        let [width, height] = [size.width, size.height].map(|side| side as f64);
        let focal_px = focal_px * f64::max(width / full.width as f64, height / full.height as f64);
        Intrinsics::pinhole(focal_px, focal_px, (width - 1.0) / 2.0, (height - 1.0) / 2.0)
    }
}

impl CameraModel {
    /// The model with this name, such as `d435`, in any case.
    pub fn named(name: &str) -> Option<Self> {
        let has_name =
            |model: &&Model| model.names.iter().any(|own| own.eq_ignore_ascii_case(name));
        MODELS.iter().find(has_name).map(Self)
    }

    /// One name of each model.
    pub fn names() -> impl Iterator<Item = &'static str> {
        MODELS.iter().map(|model| model.names[0])
    }

    /// Its full name.
    pub fn title(self) -> &'static str {
        self.0.title
    }

    pub(super) fn depth_units_per_metre(self) -> f64 {
        self.0.depth_units_per_metre
    }

    /// Its calibration for images of these sizes, with depth as the sensor gives it.
    pub(super) fn calibration(self, sizes: Sizes) -> Calibration {
        let Model { colour, depth, depth_units_per_metre, .. } = self.0;
        let (sensor, position_m) = depth.as_ref().map_or((colour, [0.0; 3]), |(s, at)| (s, *at));
        let colour_from_depth = Pose::new(position_m.into(), [0.0; 3].into());
        let camera = DepthCamera::new(sensor.lens(sizes.depth), &colour_from_depth);
        Calibration {
            depth: (depth.is_some() || !sizes.are_equal()).then_some(camera),
            ..Calibration::registered(colour.lens(sizes.colour), *depth_units_per_metre)
        }
    }
}
