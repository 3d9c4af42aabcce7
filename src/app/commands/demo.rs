//! `demo`: tracks the generated room.

use super::BadUsage;
use super::launch::{self, Flags};
use super::track::Attempt;
use crate::app::job::Input;
use bundleflow::source::{CalibrationOverride, Generated};
use bundleflow::synth::Scene;

pub fn run(track: super::track::Args) -> anyhow::Result<()> {
    launch::run(Some(Input::Demo), Flags { track, ..Flags::default() })
}

pub fn track(attempt: &Attempt) -> anyhow::Result<()> {
    let args = &attempt.flags.track;
    let (settings, scene) = (attempt.settings()?, Scene::demo());
    let CalibrationOverride { intrinsics, depth_units_per_metre, calibration, .. } =
        args.common.calibration(&settings);
    if intrinsics.is_some()
        || depth_units_per_metre.is_some()
        || calibration.is_some_and(|given| given != scene.calibration())
    {
        anyhow::bail!(BadUsage("the demo has a camera of its own; to try another calibration, write it with `synth` and `replay` that".into()));
    }
    let source = if settings.capture.stereo { Generated::stereo } else { Generated::new };
    attempt.track(&mut source(scene.clone()), Some(scene.trajectory()))
}
