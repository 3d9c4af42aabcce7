//! Sets a RealSense camera's options.

use super::sdk::SdkSensor;
use crate::source::camera::{Control, Preset};
use realsense_rust::kind::{Rs2Option, Rs2StreamKind};
use realsense_rust::sensor::Sensor;
use std::time::Duration;

/// Sets the controls, and returns a warning for each that the camera refuses.
pub(super) fn apply(sensors: &mut [SdkSensor], controls: &[Control]) -> Vec<String> {
    let [colour, depth] = [Rs2StreamKind::Color, Rs2StreamKind::Depth]
        .map(|kind| sensors.iter().position(|s| s.profiles.iter().any(|mode| mode.kind() == kind)));
    let mut warnings = Vec::new();
    for control in controls {
        let switch = |option, on: bool| vec![(option, f32::from(on))];
        // A model that lacks an option behaves as its default, so setting that may be skipped.
        let (name, sensor, options, is_default) = match *control {
            Control::Preset(preset) => (
                "depth preset",
                depth,
                vec![(Rs2Option::VisualPreset, preset_value(preset))],
                false,
            ),
            Control::Emitter(on) => ("emitter", depth, switch(Rs2Option::EmitterEnabled, on), on),
            Control::DepthExposure(time) => {
                ("depth exposure", depth, exposure(time, 1.0), time.is_none())
            }
            // The D405 takes its colour from the stereo module, which has one exposure.
            Control::ColourExposure(None) if colour == depth => continue,
            Control::ColourExposure(time) => {
                let step_us = if colour == depth { 1.0 } else { 100.0 };
                ("colour exposure", colour, exposure(time, step_us), time.is_none())
            }
            Control::AutoExposurePriority(on) => {
                let options = switch(Rs2Option::AutoExposurePriority, on);
                ("auto-exposure priority", colour, options, !on)
            }
        };
        let Some(sensor) = sensor.map(|index| &mut sensors[index].options) else { continue };
        if is_default && !sensor.supports_option(options[0].0) {
            continue;
        }
        if let Err(cause) = options.iter().try_for_each(|&(option, to)| set(sensor, option, to)) {
            warnings.push(format!("the camera's {name} could not be set: {cause}"));
        }
    }
    warnings
}

/// Has every sensor stamp by the global clock, so that the IMU and the images share one whatever
/// the last program chose. If one refuses, the session notices the two clocks.
pub(super) fn share_clock(sensors: &mut [SdkSensor]) {
    for SdkSensor { options, .. } in sensors {
        if options.supports_option(Rs2Option::GlobalTimeEnabled) {
            _ = set(options, Rs2Option::GlobalTimeEnabled, 1.0);
        }
    }
}

fn set(sensor: &mut Sensor, option: Rs2Option, value: f32) -> Result<(), String> {
    sensor.set_option(option, value).map_err(|error| error.to_string())
}

/// The options for an exposure `time`, on a sensor that counts in steps of `step_us`.
fn exposure(time: Option<Duration>, step_us: f32) -> Vec<(Rs2Option, f32)> {
    let steps = time.map(|time| (time.as_micros() as f32 / step_us).round().max(1.0));
    let automatic = (Rs2Option::EnableAutoExposure, f32::from(time.is_none()));
    [automatic].into_iter().chain(steps.map(|steps| (Rs2Option::Exposure, steps))).collect()
}

fn preset_value(preset: Preset) -> f32 {
    use realsense_sys as sys;
    (match preset {
        Preset::Default => sys::rs2_rs400_visual_preset_RS2_RS400_VISUAL_PRESET_DEFAULT,
        Preset::HighAccuracy => sys::rs2_rs400_visual_preset_RS2_RS400_VISUAL_PRESET_HIGH_ACCURACY,
        Preset::HighDensity => sys::rs2_rs400_visual_preset_RS2_RS400_VISUAL_PRESET_HIGH_DENSITY,
        Preset::MediumDensity => {
            sys::rs2_rs400_visual_preset_RS2_RS400_VISUAL_PRESET_MEDIUM_DENSITY
        }
    }) as f32
}
