//! What each colour means, in either viewer.

use crate::image::{Image, flow_colour};
use crate::pipeline::inspect::{Agreement, Fate, Field, Quantity};

type Rgb = [u8; 3];

const NOTHING: Rgb = [0, 0, 0];
// These follow the Okabe-Ito palette, whose colours stay distinct for the colour-blind.
const GREEN: Rgb = [0, 190, 135];
const YELLOW: Rgb = [240, 228, 66];
const ORANGE: Rgb = [230, 159, 0];
const RED: Rgb = [235, 70, 40];
const PURPLE: Rgb = [220, 121, 200];
const BLUE: Rgb = [86, 180, 233];
const GREY: Rgb = [130, 130, 130];

/// The colours of the map's lines.
pub mod map_colours {
    use super::{BLUE, ORANGE, Rgb};

    pub const LIVE: Rgb = ORANGE;
    pub const OPTIMISED: Rgb = [0, 210, 150];
    pub const REFERENCE: Rgb = [245; 3];
    pub const KEYFRAME: Rgb = BLUE;
    pub const LOOP: Rgb = [170, 140, 255];
}

const DEPTH: [Rgb; 5] =
    [[253, 231, 37], [94, 201, 98], [33, 145, 140], [59, 82, 139], [68, 20, 100]];
const MOVING: [Rgb; 3] = [[30, 70, 130], [150, 150, 150], RED];
/// The photometric error, in grey levels, at which dense verify's colour saturates.
const MAX_ERROR_LEVELS: f32 = 64.0;
/// Optical flow runs only where motion is large, so its colours saturate late.
const FAST_PX: f32 = 60.0;

/// The colour of a [state](crate::pipeline::Tracking::state).
pub fn state_colour(state: &str) -> Rgb {
    match state {
        "tracked" => GREEN,
        "weak" => YELLOW,
        "origin" => [240, 240, 240],
        "unlocalised" => [86, 180, 233],
        "suspect" => [255, 140, 190],
        "predicted" => ORANGE,
        "lost" => RED,
        "skipped" => PURPLE,
        _ => GREY,
    }
}

/// The name and colour of a match's fate.
pub fn fate_style(fate: Fate) -> (&'static str, Rgb) {
    match fate {
        Fate::Kept => ("kept", GREEN),
        Fate::Moving => ("moving", PURPLE),
        Fate::Rejected => ("fits, but the pair failed", YELLOW),
        Fate::Outlier => ("outlier", RED),
    }
}

/// Colours with their meanings.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub enum Legend {
    /// Evenly spaced colours, between the values that the ends stand for.
    Ramp(Vec<Rgb>, [String; 2]),
    /// Separate colours, each with its meaning.
    Swatches(Vec<(Rgb, String)>),
}

/// Turns fields into pictures. A pixel without a value is black.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct Palette {
    /// The depth at the far end of the ramp.
    pub far_m: f32,
    /// The motion in one frame at which a colour saturates.
    pub motion_m: f32,
}

impl Default for Palette {
    fn default() -> Self {
        Self { far_m: 5.0, motion_m: 0.03 }
    }
}

impl Palette {
    /// A quantity's name, and what it is.
    pub fn name(quantity: Quantity) -> (&'static str, &'static str) {
        match quantity {
            Quantity::Depth => ("Depth", "Depth as it is tracked: registered and cleaned"),
            Quantity::Normal => ("Normals", "The surface normal at each pixel"),
            Quantity::SceneFlow => ("Scene flow", "3D motion since the frame before"),
            Quantity::ResidualFlow => ("Residual flow", "Scene flow without the camera's motion"),
            Quantity::OpticalFlow => {
                ("Optical flow", "Motion in the image, on frames that needed it")
            }
            Quantity::Moving => ("Moving mask", "The probability of moving; over half is masked"),
            Quantity::Agreement => ("Dense verify", "Each pixel, warped into the other frame"),
        }
    }

    /// The picture of a field, on the field's own grid.
    pub fn paint(&self, field: &Field) -> Image<Rgb> {
        Image::from_fn(field.size(), |x, y| {
            field.at(x, y).map_or(NOTHING, |value| self.colour(field.quantity(), value))
        })
    }

    /// The colour of one value.
    pub fn colour(&self, quantity: Quantity, value: [f32; 3]) -> Rgb {
        let signed = |value: [f32; 3]| value.map(|part| (128.5 + 127.0 * part) as u8);
        match quantity {
            Quantity::Depth => ramp(&DEPTH, value[0] / self.far_m),
            Quantity::Normal => signed([value[0], -value[1], -value[2]]),
            Quantity::SceneFlow | Quantity::ResidualFlow => {
                signed(value.map(|metres| (metres / self.motion_m).clamp(-1.0, 1.0)))
            }
            Quantity::OpticalFlow => flow_colour([value[0], value[1]], FAST_PX),
            Quantity::Moving => ramp(&MOVING, value[0]),
            Quantity::Agreement => match Agreement::from_value(value[0]) {
                Agreement::Agrees(levels) => {
                    ramp(&[GREEN, YELLOW], f32::from(levels) / MAX_ERROR_LEVELS)
                }
                Agreement::Conflicts => RED,
                Agreement::Unseen => BLUE,
                Agreement::LeftOut => GREY,
            },
        }
    }

    /// What the colours of a quantity mean.
    pub fn legend(&self, quantity: Quantity) -> Legend {
        let named = |values: &[([f32; 3], &str)]| {
            let swatch = |&(value, name): &(_, &str)| (self.colour(quantity, value), name.into());
            Legend::Swatches(values.iter().map(swatch).collect())
        };
        match quantity {
            Quantity::Depth => {
                Legend::Ramp(DEPTH.into(), ["0".into(), format!("{} m", self.far_m)])
            }
            Quantity::Moving => Legend::Ramp(MOVING.into(), ["still".into(), "moving".into()]),
            Quantity::Normal => named(&[
                ([0.0, 0.0, -1.0], "faces the camera"),
                ([0.0, -1.0, 0.0], "up"),
                ([0.0, 1.0, 0.0], "down"),
                ([-1.0, 0.0, 0.0], "left"),
                ([1.0, 0.0, 0.0], "right"),
            ]),
            Quantity::SceneFlow | Quantity::ResidualFlow => {
                let full = self.motion_m;
                named(&[
                    ([0.0; 3], "still"),
                    ([-full, 0.0, 0.0], "left"),
                    ([full, 0.0, 0.0], "right"),
                    ([0.0, -full, 0.0], "up"),
                    ([0.0, full, 0.0], "down"),
                    ([0.0, 0.0, -full], "nearer"),
                    ([0.0, 0.0, full], "away"),
                ])
            }
            Quantity::OpticalFlow => named(&[
                ([0.0; 3], "still"),
                ([-FAST_PX, 0.0, 0.0], "left"),
                ([FAST_PX, 0.0, 0.0], "right"),
                ([0.0, -FAST_PX, 0.0], "up"),
                ([0.0, FAST_PX, 0.0], "down"),
            ]),
            Quantity::Agreement => Legend::Swatches(vec![
                (GREEN, "agrees".into()),
                (YELLOW, "agrees in depth only".into()),
                (RED, "conflicts".into()),
                (BLUE, "not seen".into()),
                (GREY, "left out".into()),
            ]),
        }
    }

    /// One value in words, with its unit.
    pub fn describe(quantity: Quantity, value: [f32; 3]) -> String {
        let [x, y, z] = value;
        match quantity {
            Quantity::Depth => format!("{x:.3} m"),
            Quantity::Normal => format!("x {x:+.2}  y {y:+.2}  z {z:+.2}"),
            Quantity::SceneFlow | Quantity::ResidualFlow => {
                let [x, y, z] = value.map(|metres| 1000.0 * metres);
                format!("x {x:+.1}  y {y:+.1}  z {z:+.1} mm")
            }
            Quantity::OpticalFlow => format!("x {x:+.1}  y {y:+.1} px"),
            Quantity::Moving => format!("{:.0}% moving", 100.0 * x),
            Quantity::Agreement => match Agreement::from_value(x) {
                Agreement::Agrees(levels) => format!("agrees, {levels} grey levels apart"),
                Agreement::Conflicts => "lies where the other frame saw empty space".into(),
                Agreement::Unseen => "hidden or outside in the other frame".into(),
                Agreement::LeftOut => "moving, or no depth in the other frame".into(),
            },
        }
    }
}

fn ramp(colours: &[Rgb], share: f32) -> Rgb {
    let at = share.clamp(0.0, 1.0) * (colours.len() - 1) as f32;
    let below = (at as usize).min(colours.len() - 2);
    [0, 1, 2].map(|channel| {
        let [from, to] = [below, below + 1].map(|index| f32::from(colours[index][channel]));
        (from + (to - from) * (at - below as f32)) as u8
    })
}
