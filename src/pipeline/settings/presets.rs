//! Settings that suit particular cameras.

use super::Settings;

struct Preset {
    name: &'static str,
    /// A device whose name contains one of these gets the preset.
    models: &'static [&'static str],
    toml: &'static str,
}

const PRESETS: [Preset; 4] = [
    Preset {
        name: "d405",
        models: &["D405"],
        toml: include_str!("../../../config/presets/d405.toml"),
    },
    Preset {
        name: "d435",
        models: &["D415", "D435", "D436"],
        toml: include_str!("../../../config/presets/d435.toml"),
    },
    Preset {
        name: "d455",
        models: &["D455", "D456", "D457"],
        toml: include_str!("../../../config/presets/d455.toml"),
    },
    Preset {
        name: "l515",
        models: &["L515"],
        toml: include_str!("../../../config/presets/l515.toml"),
    },
];

impl Settings {
    /// The name of the preset for a device such as "Intel RealSense D435I", and the defaults with
    /// that preset applied.
    pub fn preset(camera: &str) -> Option<(&'static str, Self)> {
        let camera = camera.to_uppercase();
        let preset = PRESETS
            .iter()
            .find(|preset| preset.models.iter().any(|model| camera.contains(model)))?;
        let mut settings = Self::default();
        settings.merge_text(preset.toml).expect("presets hold valid settings");
        Some((preset.name, settings))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn presets_are_chosen_by_the_device_and_change_the_noise() {
        for (camera, expected) in [
            ("Intel RealSense D435I", "d435"),
            ("RealSense D455", "d455"),
            ("d405", "d405"),
            ("Intel RealSense L515", "l515"),
        ] {
            let (name, settings) = Settings::preset(camera).unwrap();
            assert_eq!(name, expected);
            assert_ne!(settings.noise, Settings::default().noise);
        }
        assert_eq!(Settings::preset("Kinect"), None);
    }
}
