//! The factory calibration of an Azure Kinect or a Femto, from its `calibration.json`.

use crate::formats::Parsed;
use crate::formats::yaml::{self, Yaml};
use crate::geometry::{Intrinsics, Pose, Size};
use crate::source::sdk::extrinsics;

/// Each mode of the depth camera: its size, the side of the binned sensor, and its corner on that.
const DEPTH_MODES: [(Size, f64, [f64; 2]); 4] = [
    (Size::new(320, 288), 512.0, [96.0, 90.0]),
    (Size::new(640, 576), 1024.0, [192.0, 180.0]),
    (Size::new(512, 512), 512.0, [0.0; 2]),
    (Size::new(1024, 1024), 1024.0, [0.0; 2]),
];

pub(super) struct Factory(Yaml);

impl Factory {
    pub fn parse(json: &[u8]) -> Parsed<Self> {
        let text = String::from_utf8_lossy(json);
        let document = yaml::parse(text.trim_end_matches('\0'));
        Ok(Self(document.map_err(|(_, cause)| format!("its calibration.json {cause}"))?))
    }

    /// The item of the list `sensors` whose `key` ends in `kind`.
    fn sensor(&self, sensors: &str, key: &str, kind: &str) -> Parsed<&Yaml> {
        let mut all = self.0["CalibrationInformation"][sensors].as_vec().into_iter().flatten();
        let found = all.find(|sensor| sensor[key].as_str().is_some_and(|own| own.ends_with(kind)));
        found.ok_or_else(|| format!("its calibration.json has no {kind} sensor"))
    }

    fn camera(&self, purpose: &str) -> Parsed<&Yaml> {
        self.sensor("Cameras", "Purpose", purpose)
    }

    pub fn depth_lens(&self, size: Size) -> Parsed<Intrinsics> {
        let mode = DEPTH_MODES.iter().find(|mode| mode.0 == size);
        let &(_, side, corner) = mode.ok_or_else(|| format!("no depth mode is {size}"))?;
        Ok(lens(self.camera("Depth")?, [side; 2])?.cropped(corner))
    }

    /// A mode has the sensor's whole width, and a wide one loses rows at the top and the bottom.
    pub fn colour_lens(&self, size: Size) -> Parsed<Intrinsics> {
        let camera = self.camera("PhotoVideo")?;
        let [width, height] = ["SensorWidth", "SensorHeight"].map(|key| yaml::number(&camera[key]));
        let aspect = height.zip(width).map_or(0.75, |(height, width)| height / width);
        let whole = [size.width as f64, size.width as f64 * aspect];
        Ok(lens(camera, whole)?.cropped([0.0, (whole[1] - size.height as f64) / 2.0]))
    }

    pub fn colour_from_depth(&self) -> Parsed<Pose> {
        sensor_from_depth(self.camera("PhotoVideo")?)
    }

    /// `gyro_from_depth` and `accelerometer_from_depth`.
    pub fn imu_from_depth(&self) -> Parsed<[Pose; 2]> {
        let pose = |kind| sensor_from_depth(self.sensor("InertialSensors", "SensorType", kind)?);
        Ok([pose("Gyro")?, pose("Accelerometer")?])
    }
}

/// The stated values are shares of the whole sensor, which has `sides` pixels in this mode.
fn lens(camera: &Yaml, [width, height]: [f64; 2]) -> Parsed<Intrinsics> {
    let parameters = yaml::numbers(&camera["Intrinsics"]["ModelParameters"]).unwrap_or_default();
    let [cx, cy, fx, fy, k1, k2, k3, k4, k5, k6, _, _, p2, p1, ..] = parameters[..] else {
        return Err("a lens in its calibration.json has under 14 parameters".into());
    };
    Ok(Intrinsics::pinhole(fx * width, fy * height, cx * width - 0.5, cy * height - 0.5)
        .with_distortion([k1, k2, p1, p2, k3])
        .with_denominator([k4, k5, k6]))
}

fn sensor_from_depth(sensor: &Yaml) -> Parsed<Pose> {
    let parts =
        yaml::array::<9>(&sensor["Rt"]["Rotation"]).zip(yaml::array(&sensor["Rt"]["Translation"]));
    let by_columns = |rows: [f64; 9]| std::array::from_fn(|at| rows[at % 3 * 3 + at / 3]);
    let pose = parts.and_then(|(rows, translation_m)| extrinsics(by_columns(rows), translation_m));
    pose.ok_or("a pose in its calibration.json is not rigid".into())
}
