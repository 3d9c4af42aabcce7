//! What a robot's camera meets, as changes to the frames of any scene.

use super::flaws::value_noise;
use super::random::{hash, normal, uniform};
use super::sensor::UNITS_PER_METRE;
use crate::geometry::Pinhole;
use crate::image::{Image, RgbdImage};
use std::f32::consts::TAU;

/// How far the deck is below the camera.
const DECK_M: f32 = 0.15;
/// How far the projector is beside the camera, and the side of the cell that has one of its dots.
const PROJECTOR_M: f32 = 0.029;
const DOT_CELL_PX: f32 = 10.0;
/// The standard deviation of the lamp's beam, and how far the shadows go in a frame.
const BEAM_PX: f32 = 110.0;
const SHADOW_STEP_PX: f32 = 12.0;
/// The noise of a camera in the dark, and its black level.
const DARK_LEVELS: [f32; 2] = [2.0, 4.0];

/// A condition that misleads a tracker. The ground truth is unchanged by it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Hardship {
    /// A robot's deck, with a bold pattern, fills the bottom third of the view and travels with it.
    Deck,
    /// Colour is the infrared image of a stereo camera whose projector is on.
    ProjectorDots,
    /// Bands of 15% roll through colour, as under lamps that flicker.
    Flicker,
    /// Depth has ripples of 1 cm at 1 m, half of them fixed in the image.
    WavyDepth,
    /// Colour is only noise.
    Darkness,
    /// The only light is the beam of a lamp beside the camera.
    Headlamp,
    /// Hard shadows cross the view, as of a railing that the robot passes.
    Shadows,
}

impl Hardship {
    /// Each with its name.
    pub const ALL: [(&str, Self); 7] = [
        ("deck", Self::Deck),
        ("projector-dots", Self::ProjectorDots),
        ("flicker", Self::Flicker),
        ("wavy-depth", Self::WavyDepth),
        ("darkness", Self::Darkness),
        ("headlamp", Self::Headlamp),
        ("shadows", Self::Shadows),
    ];

    /// `key` is the frame's own.
    pub(super) fn inflict(self, camera: &Pinhole, frame: usize, key: u32, image: &mut RgbdImage) {
        let (colour, depth) = image.images_mut();
        let size = colour.size();
        // Patterns are sized for a width of 640.
        let scale = 640.0 / size.width as f32;
        let captured = Image::from_fn(size, |x, y| {
            let (rgb, depth_m) =
                (colour[[x, y]].map(f32::from), f32::from(depth[[x, y]]) / UNITS_PER_METRE);
            let grain = normal(hash(hash(key, y as u32), x as u32));
            let [x, y] = [x as f32, y as f32];
            let [u, v] = [x * scale, y * scale];
            match self {
                Self::Deck if 3.0 * y >= 2.0 * size.height as f32 => {
                    let pattern = 45.0
                        * (value_noise(1, u / 7.0, v / 7.0) + value_noise(2, u / 19.0, v / 19.0));
                    (
                        [128.0 + pattern + 2.0 * grain; 3],
                        DECK_M * camera.fy / (y - camera.cy) * (1.0 + 3e-4 * grain),
                    )
                }
                Self::Deck => (rgb, depth_m),
                Self::ProjectorDots => {
                    let lit_m = if depth_m > 0.0 { depth_m } else { 4.0 };
                    let dot = dot(x + camera.fx * PROJECTOR_M / lit_m, y);
                    (
                        [(rgb[0] + rgb[1] + rgb[2]) / 3.0 * (0.5 + 4.0 * dot / (lit_m * lit_m)); 3],
                        depth_m,
                    )
                }
                Self::Flicker => {
                    let phase = TAU * (3.0 * y / size.height as f32 + uniform(key));
                    (rgb.map(|level| level * (1.0 + 0.15 * phase.sin())), depth_m)
                }
                Self::WavyDepth => {
                    let waves =
                        value_noise(3, u / 48.0, v / 48.0) + value_noise(key, u / 16.0, v / 16.0);
                    (rgb, depth_m + 0.01 * waves * depth_m * depth_m)
                }
                Self::Headlamp => {
                    let [across, down] =
                        [x - camera.cx, y - camera.cy].map(|px| px * scale / BEAM_PX);
                    let beam = 1.2 * (-0.5 * (across * across + down * down)).exp();
                    (rgb.map(|level| level * beam + grain), depth_m)
                }
                Self::Shadows => {
                    let wave = ((0.8 * u + 0.6 * v + SHADOW_STEP_PX * frame as f32) / 50.0).sin();
                    (rgb.map(|level| level * (0.65 + 0.35 * (4.0 * wave).tanh())), depth_m)
                }
                Self::Darkness => ([DARK_LEVELS[1] + DARK_LEVELS[0] * grain; 3], depth_m),
            }
        });
        *colour = captured.map(|(rgb, _)| rgb.map(|level| (level + 0.5) as u8));
        *depth = captured.map(|(_, depth_m)| (depth_m * UNITS_PER_METRE + 0.5) as u16);
    }
}

/// The light of the projector's pattern, from 0 to 1.
fn dot(x: f32, y: f32) -> f32 {
    const RADIUS_PX: f32 = 2.0;
    let cell = hash(hash(4, (y / DOT_CELL_PX) as u32), (x / DOT_CELL_PX) as u32);
    let apart = |at: f32, bits: u32| {
        at % DOT_CELL_PX - RADIUS_PX - (DOT_CELL_PX - 2.0 * RADIUS_PX) * uniform(bits)
    };
    (1.0 - (apart(x, cell).hypot(apart(y, hash(cell, 1))) / RADIUS_PX).powi(2)).max(0.0)
}
