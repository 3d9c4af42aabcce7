//! `demo`: tracks the generated room.

use super::BadUsage;
use bundleflow::source::{CalibrationOverride, Generated};
use bundleflow::synth::Scene;

pub fn run(args: super::track::Args) -> anyhow::Result<()> {
    let (settings, scene) = (args.settings()?, Scene::demo());
    let CalibrationOverride { intrinsics, depth_units_per_metre, calibration, .. } =
        args.common.calibration(&settings);
    if intrinsics.is_some()
        || depth_units_per_metre.is_some()
        || calibration.is_some_and(|given| given != scene.calibration())
    {
        anyhow::bail!(BadUsage("the demo has a camera of its own; to try another calibration, write it with `synth` and `replay` that".into()));
    }
    args.track(&mut Generated::new(scene.clone()), Some(&scene.trajectory()))
}
