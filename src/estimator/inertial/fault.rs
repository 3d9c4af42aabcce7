//! What can be wrong with an IMU, in plain words.

use std::fmt;

/// One of an IMU's two sensors.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Sensor {
    Gyro,
    Accel,
}

impl fmt::Display for Sensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Gyro => "gyro",
            Self::Accel => "accelerometer",
        })
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Fault {
    Degrees,
    UnitsOfG,
    /// The sensor's axes that fit, written as `y, x, -z`.
    Axes(Sensor, String),
    /// The stated rotation to the camera is off by this.
    Rotation {
        rad: f64,
    },
    /// The IMU's stamps are later than the images' by this.
    Clock {
        offset_s: f64,
    },
    Gap(Sensor),
    Frozen(Sensor),
    Saturated(Sensor),
    /// No correction makes it fit the camera's motion.
    Unfit(Sensor),
    /// The camera's motion has kept contradicting its predictions.
    Restless,
    /// No rotation to the camera is stated, and the motion has not shown it.
    Unaligned,
}

impl Fault {
    /// Whether saying both would say one thing twice.
    pub fn repeats(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Axes(one, _), Self::Axes(other, _))
            | (Self::Unfit(one), Self::Unfit(other) | Self::Frozen(other)) => one == other,
            (Self::Restless, Self::Unfit(_) | Self::Frozen(_))
            | (Self::Gap(_), Self::Frozen(_)) => true,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BRIDGED: &str = "the images alone carry the pose meanwhile";
        const CHECK: &str = "check its units, its stamps and its transform to the camera";
        f.write_str("the IMU")?;
        match self {
            Self::Degrees => {
                f.write_str("'s gyro gives degrees a second, not radians; that is corrected")
            }
            Self::UnitsOfG => f.write_str("'s accelerometer gives g, not m/s²; that is corrected"),
            Self::Axes(sensor, axes) => write!(
                f,
                "'s {sensor} has swapped axes or a wrong sign: its x, y, z fit the camera's motion \
                 only as {axes}, and are taken so; check its transform to the camera"
            ),
            Self::Rotation { rad } => write!(
                f,
                " is turned by {:.0} degrees from what its transform to the camera states; that is \
                 corrected",
                rad.to_degrees()
            ),
            Self::Clock { offset_s } => write!(
                f,
                "'s clock is about {:.0} ms {} that of the images; that is corrected",
                1e3 * offset_s.abs(),
                if *offset_s > 0.0 { "ahead of" } else { "behind" }
            ),
            Self::Gap(sensor) => {
                write!(f, "'s {sensor} has a gap, or is not on the images' clock; {BRIDGED}")
            }
            Self::Frozen(sensor) => write!(f, "'s {sensor} is frozen at one value; {BRIDGED}"),
            Self::Saturated(sensor) => {
                write!(f, "'s {sensor} is saturated; {BRIDGED}. Choose a wider range")
            }
            Self::Unfit(sensor) => write!(
                f,
                "'s {sensor} does not fit the camera's motion, and is left out until it does; {CHECK}"
            ),
            Self::Restless => write!(
                f,
                " keeps contradicting the camera's motion, and is left out while it does; {CHECK}"
            ),
            Self::Unaligned => f.write_str(
                " was left out: its rotation to the camera is not stated, and finding it takes \
                 turns about two axes",
            ),
        }
    }
}
